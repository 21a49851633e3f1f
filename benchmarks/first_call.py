"""The first call of an attention kernel in a new process: with an empty disk cache, and then with a filled one.

    python benchmarks/first_call.py

It needs a GPU and CuPy. The time runs from the launch to its end, so it includes importing the compiler.
"""

import compileall
import importlib.util
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3
HEADS, SEQUENCE, TILE = 2, 256, 128


def first_call_sec():
    import cupy

    import cutile as ct

    kernels = runpy.run_path(str(Path(__file__).parent / "yardstick" / "tile_kernels.py"), {"ct": ct})
    arrays = [cupy.zeros((HEADS, SEQUENCE, TILE), cupy.float16) for _ in range(4)]
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    ct.launch(None, (SEQUENCE // TILE, HEADS), kernels["attention"], (*arrays, 0.1, TILE, TILE, TILE, True))
    cupy.cuda.runtime.deviceSynchronize()
    return time.perf_counter() - start


def in_new_process(cache_directory):
    environment = os.environ | {"CUDA_TILE_CACHE_DIR": cache_directory}
    return float(subprocess.check_output([sys.executable, __file__, "--once"], env=environment))


def cold_and_cached_sec():
    with tempfile.TemporaryDirectory() as directory:
        return in_new_process(directory), in_new_process(directory)


def main():
    compileall.compile_dir(Path(importlib.util.find_spec("cutile").origin).parent, quiet=1)  # unless pip has
    cold, cached = map(statistics.median, zip(*(cold_and_cached_sec() for _ in range(ROUNDS)), strict=True))
    print(f"cold {cold * 1e3:.0f} ms, cached {cached * 1e3:.0f} ms: {cached / cold:.2f} of the cold time")


if __name__ == "__main__":
    print(first_call_sec()) if sys.argv[1:] == ["--once"] else main()
