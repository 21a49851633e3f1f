"""Host microseconds for one warm launch of a tiny three-array kernel, by launcher and array library.

    python benchmarks/launch_cost.py [cutile cuda.tile]

It needs a GPU, PyTorch, Triton, CuPy and a C compiler; JAX and Numba are measured if they are installed.
Launchers are timed in alternation, and each figure is a median.
"""

import ctypes
import importlib
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cupy
import numpy as np
import torch
import triton
import triton.language as tl

N = 1024
ROUNDS = 25
CALLS = 300

RAW_ADD = """extern "C" __global__ void add(float* x, float* y, float* z) {
    z[threadIdx.x] = x[threadIdx.x] + y[threadIdx.x];
}"""

BARE_LOOP = """
typedef int Launch(void*, int, int, int, int, int, int, int, void*, void**, void**);
int repeat(Launch* launch, void* function, void* x, void* y, void* z, int threads, int calls) {
    void* parameters[] = {&x, &y, &z};
    int status = 0;
    while (calls--) status |= launch(function, 1, 1, 1, threads, 1, 1, 0, 0, parameters, 0);
    return status;
}"""


def tile_kernels(ct):
    @ct.kernel
    def add(x, y, out, n: ct.Constant[int]):
        i = ct.bid(0)
        ct.store(out, (i,), ct.load(x, (i,), (n,)) + ct.load(y, (i,), (n,)))

    @ct.kernel
    def matmul(a, b, out, tma: ct.Constant[bool]):
        i, j, acc = ct.bid(0), ct.bid(1), ct.zeros((64, 64), ct.float32)
        for k in range(ct.num_tiles(a, 1, (64, 64))):
            left, right = ct.load(a, (i, k), (64, 64), allow_tma=tma), ct.load(b, (k, j), (64, 64), allow_tma=tma)
            acc = ct.mma(left, right, acc)
        ct.store(out, (i, j), acc.astype(out.dtype), allow_tma=tma)

    return add, matmul


@triton.jit
def triton_add(x, y, out, n: tl.constexpr):
    i = tl.arange(0, n)
    tl.store(out + i, tl.load(x + i) + tl.load(y + i))


def vectors_by_library():
    host = np.ones(N, np.float32)
    vectors = {
        "torch": [torch.ones(N, device="cuda") for _ in range(3)],
        "cupy": [cupy.asarray(host) for _ in range(3)],
    }
    if importlib.util.find_spec("numba_cuda"):
        import numba.cuda

        vectors["numba"] = [numba.cuda.to_device(host) for _ in range(3)]
    if importlib.util.find_spec("jax"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax.numpy as jnp

        vectors["jax in, cupy out"] = [jnp.asarray(host), jnp.asarray(host), vectors["cupy"][2]]
    return vectors


def repeated(call):
    def batch():
        for _ in range(CALLS):
            call()

    return batch


def bare_batch(raw_kernel, vectors):
    """The floor: `cuLaunchKernel` in a C loop."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "bare.so")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", library], input=BARE_LOOP.encode(), check=True
        )
        repeat = ctypes.CDLL(library).repeat
    pointers = [ctypes.c_void_p(p) for p in (raw_kernel.kernel.ptr, *(vector.data.ptr for vector in vectors))]
    launch = ctypes.CDLL("libcuda.so.1").cuLaunchKernel

    def batch():
        if status := repeat(launch, *pointers, N, CALLS):
            raise RuntimeError(f"cuLaunchKernel failed with {status}")

    return batch


def batches(implementations):
    vectors, stream = vectors_by_library(), torch.cuda.current_stream()
    matrices = tuple(torch.ones(64, 64, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    raw_kernel = cupy.RawKernel(RAW_ADD, "add")
    yield "cuLaunchKernel from C", bare_batch(raw_kernel, vectors["cupy"])
    for name in implementations:
        ct = importlib.import_module(name)
        add, matmul = tile_kernels(ct)
        for library, three in vectors.items():
            if name == "cutile" or not library.startswith("jax"):  # NVIDIA's launcher hands JAX an invalid stream
                yield f"{name}, {library}", repeated(partial(ct.launch, stream, (1,), add, (*three, N)))
        for label, tma in ("matmul", True), ("matmul, no TMA", False):
            yield f"{name}, torch, {label}", repeated(partial(ct.launch, stream, (1, 1), matmul, (*matrices, tma)))
    x, y, out = vectors["torch"]
    yield "triton, torch", repeated(lambda: triton_add[(1,)](x, y, out, N))
    yield "torch.add(out=)", repeated(partial(torch.add, x, y, out=out))
    yield "cupy.RawKernel", repeated(partial(raw_kernel, (1,), (N,), tuple(vectors["cupy"])))


def microseconds(batch):
    torch.cuda.synchronize()
    time.sleep(0.005)  # lets the thread that releases an earlier batch's JAX capsules finish
    batch()
    torch.cuda.synchronize()
    start = time.perf_counter()
    batch()
    return (time.perf_counter() - start) / CALLS * 1e6


def main():
    working = {}
    for label, batch in batches(sys.argv[1:] or ["cutile"]):
        try:
            microseconds(batch)
            working[label] = batch
        except Exception as error:
            print(f"{label:34}{type(error).__name__}: {error}")
    samples = {label: [] for label in working}
    for _ in range(ROUNDS):
        for label, batch in working.items():
            samples[label].append(microseconds(batch))
    floor = statistics.median(next(iter(samples.values())))
    for label, times in samples.items():
        print(f"{label:34}{statistics.median(times):8.2f} us {statistics.median(times) / floor:6.2f}x")


if __name__ == "__main__":
    main()
