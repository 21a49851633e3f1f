"""The yardstick's GEMM and softmax inside `jax.jit` and `torch.compile`, against direct launches on the same data.

    python -m benchmarks.frameworks

Each timing is of a run of calls that keeps the GPU's queue full, so it holds all that a framework adds on the device.
"""

import os
import statistics
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import torch

import cutile as ct
import cutile.torch
from benchmarks.yardstick.implementations import load_tile_kernels

ROUNDS, CALLS = 9, 100

kernels = load_tile_kernels("cutile")


def matmul(a, b):
    out = ct.Output((a.shape[0], b.shape[1]), a.dtype)
    return ct.cdiv(a.shape[0], 128) * ct.cdiv(b.shape[1], 256), kernels.matmul, (a, b, out, 128, 256, 64)


def softmax(x):
    return x.shape[0], kernels.softmax, (x, ct.Output.like(x), x.shape[1])


CASES = {
    "matmul_4096": (matmul, [(4096, 4096)] * 2),
    "matmul_8192": (matmul, [(8192, 8192)] * 2),
    "softmax": (softmax, [(32768, 4096)]),
}


def mean_us(call, wait):
    time.sleep(0.1)  # every timing starts from the same power state
    start = time.perf_counter()
    for _ in range(CALLS):
        result = call()
    wait(result)
    return (time.perf_counter() - start) / CALLS * 1e6


def measure(describe_launch, shapes):
    def function(*arrays):
        return ct.call(*describe_launch(*arrays))

    tensors = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]
    arrays = [jax.numpy.from_dlpack(tensor) for tensor in tensors]
    expected = function(*tensors)
    grid, kernel, args = describe_launch(*tensors)
    args = tuple(expected if isinstance(each, ct.Output) else each for each in args)
    jitted, compiled = jax.jit(function), torch.compile(function, fullgraph=True, dynamic=False)
    assert torch.equal(torch.from_dlpack(jitted(*arrays).block_until_ready()), expected)
    assert torch.equal(compiled(*tensors), expected)
    ways = {
        "direct": (lambda: ct.launch(None, grid, kernel, args), lambda _: torch.cuda.synchronize()),
        "jax.jit": (lambda: jitted(*arrays), jax.block_until_ready),
        "torch.compile": (lambda: compiled(*tensors), lambda _: torch.cuda.synchronize()),
    }
    rounds = [{name: mean_us(*way) for name, way in ways.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in ways}


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, JAX {jax.__version__}")
    for case, (describe_launch, shapes) in CASES.items():
        times_us = measure(describe_launch, shapes)
        figures = (f"{name} {us:.1f} µs ({us / times_us['direct'] - 1:+.1%})" for name, us in times_us.items())
        print(f"{case:12} {', '.join(figures)}", flush=True)
