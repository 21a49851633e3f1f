"""Seconds from a launch that must compile to its return, for cutile and Triton with the same tile sizes.

    python -m benchmarks.yardstick.compile_times [CASE ...]

Both have compiled the kernel before, and take turns. So neither pays for loading its compiler, nor Triton for building
the kernel's launcher: this is what one more tile size costs.
"""

import os
import statistics
import sys
import tempfile
import time

import torch
import triton

import cutile as ct
from benchmarks.implementations import integers_among
from benchmarks.yardstick import triton_kernels
from benchmarks.yardstick.cases import CASES

ROUNDS = 5
DEFAULT_CASES = ("matmul_4096", "attention", "attention_causal")


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def in_cutile(kernel, grid, args):
    with tempfile.TemporaryDirectory() as os.environ["CUDA_TILE_CACHE_DIR"]:
        return seconds(lambda: ct.launch(None, grid, kernel.replace_hints(), args))


def in_triton(name, call):
    getattr(triton_kernels, name).device_caches.clear()
    return seconds(call)


def main():
    torch.set_default_device("cuda")
    triton.knobs.compilation.always_compile = True
    print(f"{'':40}{'cutile':>8}{'Triton':>8}")
    for case_name in sys.argv[1:] or DEFAULT_CASES:
        case = CASES[case_name]()
        for kernel, grid, args in case.tile:
            tiles = integers_among(args)
            peer = next(call for call in case.triton if integers_among(call.args)[-len(tiles) :] == tiles)
            rounds = [(in_cutile(kernel, grid, args), in_triton(kernel.__name__, peer)) for _ in range(1 + ROUNDS)]
            ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
            print(f"{f'{case_name} {tiles}':40}{ours:8.2f}{theirs:8.2f}", flush=True)


if __name__ == "__main__":
    main()
