"""Processor time to import cutile, to compile large kernels for sm_90, and to refuse oversized ones.

    python benchmarks/compile_time.py

It needs NVRTC, but no GPU.
"""

import io
import resource
import subprocess
import sys
import time

import numpy as np

import cutile as ct

IMPORT = """
import time, numpy
start = time.thread_time()  # NumPy's BLAS threads spin for a while after its import
import cutile
print(time.thread_time() - start)
"""


@ct.kernel
def unrolled(x, out, steps: ct.Constant[int]):
    tile = ct.load(x, (ct.bid(0), 0), (1, 512))
    for i in ct.static_iter(range(steps)):
        tile = ct.maximum(tile * 1.5 + i, -tile)
    ct.store(out, (ct.bid(0), 0), tile)


@ct.kernel
def unrolled_with_memory(x, out, steps: ct.Constant[int]):
    for i in ct.static_iter(range(steps)):
        tile = ct.load(x, (i, ct.bid(0)), (1, 512))
        ct.store(out, (i, ct.bid(0)), tile - ct.sum(tile))


@ct.kernel
def softmax(x, out, side: ct.Constant[int]):
    tile = ct.load(x, (ct.bid(0), 0), (side, side))
    powers = ct.exp(tile - ct.max(tile, axis=1, keepdims=True))
    ct.store(out, (ct.bid(0), 0), powers / ct.sum(powers, axis=1, keepdims=True))


def fib(tile, n):
    return tile if n < 2 else fib(tile, n - 1) + fib(tile, n - 2)


@ct.kernel
def inlined_fib(x, out, n: ct.Constant[int]):
    ct.store(out, (0, 0), fib(ct.load(x, (0, 0), (1, 512)), n))


def report(kernel, size):
    arguments = (*(np.zeros((512, 512), np.float32) for _ in range(2)), size)
    convention = ct.compilation.CallingConvention.cutile_python_v3()
    signature = ct.compilation.KernelSignature.from_kernel_args(kernel, arguments, convention, all_facts=True)
    start, outcome = time.process_time(), "compiled"
    try:
        ct.compilation.export_kernel(
            kernel, [signature], io.BytesIO(), gpu_code="sm_90", output_format="cubin", debug_info="none"
        )
    except (ct.TileUnsupportedFeatureError, ct.TileTypeError):
        outcome = "refused"
    seconds, peak_mib = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{f'{kernel.__name__}({size})':28}{outcome} in {seconds:5.2f} s; peak memory so far {peak_mib:.0f} MiB")


def main():
    seconds = min(float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5))
    print(f"import cutile, after NumPy: {seconds * 1e3:.0f} ms")
    report(unrolled, 1)  # imports the compiler
    report(inlined_fib, 40)
    for kernel, sizes in (unrolled, (100, 1000)), (unrolled_with_memory, (20, 200)), (softmax, (512, 2048, 4096)):
        for size in sizes:
            report(kernel, size)


if __name__ == "__main__":
    main()
