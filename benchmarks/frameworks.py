"""The yardstick's GEMM and softmax inside `jax.jit` and `torch.compile`, against direct launches on the same data.

    python -m benchmarks.frameworks

The compiled function is one kernel, or a chain in which each feeds the next, as a model's layers do. It is called many
times without waiting, so the time holds all that a framework adds on the device, gaps included. "host" is the part of
it that the calling thread took: where that is nearly all, the figure is the framework's cost and not the GPU's.
"""

import os
import statistics
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import torch

import cutile as ct
import cutile.torch
from benchmarks.implementations import load_kernels

ROUNDS, LAUNCHES = 7, 96
DEPTHS = (8, 1)

kernels = load_kernels("benchmarks.yardstick.tile_kernels")


def matmul(a, b, out):
    return ct.cdiv(a.shape[0], 128) * ct.cdiv(b.shape[1], 256), kernels.matmul, (a, b, out, 128, 256, 64)


def softmax(x, out):
    return x.shape[0], kernels.softmax, (x, out, x.shape[1])


def randn(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def ways_to_run(launch_of, tensors, depth):
    """For each way, a call that gives the result, and a function that waits for that."""
    buffers = [torch.empty_like(tensors[0]) for _ in range(2)]

    def directly(x, *weights):
        for layer in range(depth):
            ct.launch(None, *launch_of(x, *weights, buffers[layer % 2]))
            x = buffers[layer % 2]
        return x

    def chain(x, *weights):
        for _ in range(depth):
            x = ct.call(*launch_of(x, *weights, ct.Output.like(x)))
        return x

    expected = directly(*tensors).clone()
    torch.cuda.synchronize()
    arrays = [jax.numpy.from_dlpack(tensor) for tensor in tensors]
    jitted, compiled = jax.jit(chain), torch.compile(chain, fullgraph=True, dynamic=False)
    assert torch.equal(torch.from_dlpack(jitted(*arrays).block_until_ready()), expected)
    assert torch.equal(compiled(*tensors), expected)
    return {
        "direct": (lambda: directly(*tensors), lambda _: torch.cuda.synchronize()),
        "jax.jit": (lambda: jitted(*arrays), jax.block_until_ready),
        "torch.compile": (lambda: compiled(*tensors), lambda _: torch.cuda.synchronize()),
    }


def times_us(call, wait, depth):
    """For one launch: in all, and on the host."""
    time.sleep(0.1)  # every timing starts from the same power state
    wait(call())  # and with the host awake
    start = time.perf_counter()
    for _ in range(LAUNCHES // depth):
        result = call()
    enqueued = time.perf_counter()
    wait(result)
    return [(end - start) / LAUNCHES * 1e6 for end in (time.perf_counter(), enqueued)]


def report(case, launch_of, tensors, depth):
    ways = ways_to_run(launch_of, tensors, depth)
    rounds = [{name: times_us(*way, depth) for name, way in ways.items()} for _ in range(ROUNDS)]
    medians = {name: [statistics.median(each[name][part] for each in rounds) for part in (0, 1)] for name in ways}
    figures = (
        f"{name} {total:.1f} µs ({total / medians['direct'][0] - 1:+.1%}, host {host:.0f})"
        for name, (total, host) in medians.items()
    )
    print(f"{case:11} x {depth}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, JAX {jax.__version__}")
    for depth in DEPTHS:
        report("matmul_4096", matmul, [randn(4096, 4096), randn(4096, 4096) / 64], depth)
        report("softmax", softmax, [randn(32768, 4096)], depth)
