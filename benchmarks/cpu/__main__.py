"""Checks and times float32 kernels on the CPU back end, beside NumPy or SciPy and parallel Numba loops.

All three use the cores that the process may: `taskset -c 0,1 python -m benchmarks.cpu`. A time is the median of
several runs, after a rest that lets the others' threads fall asleep. A first call includes compiling, with no disk
cache, and the first of each library also includes loading LLVM.
"""

import argparse
import os
import statistics
import time
from unittest import mock

import numpy as np

from benchmarks.cpu.cases import CASES

REST_SEC = 0.12  # OpenBLAS's threads spin for a tenth of a second


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def steady_seconds(function, repeats):
    time.sleep(REST_SEC)
    return statistics.median([seconds_of(function) for _ in range(repeats + 1)][1:])


def checked_first_call(case, function, expected):
    case.out.fill(-1)
    seconds = seconds_of(function)
    tolerance = 1e-4 * np.abs(expected).max() if case.out.dtype.kind == "f" else 0
    np.testing.assert_allclose(case.out, expected, rtol=0, atol=tolerance)
    return seconds


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    os.environ["CUDA_TILE_CACHE_DIR"] = "off"

    print("| Case | Size | cutile, ms | Of NumPy's speed | Of Numba's | Of one thread's | First call, s | Numba's |")
    print("|---" * 8 + "|")
    rows = []
    for name in options.cases or CASES:
        case = CASES[name]()
        expected = case.numpy()
        first_calls = [checked_first_call(case, function, expected) for function in (case.cutile, case.numba)]
        ours, *others = (steady_seconds(each, options.repeats) for each in (case.cutile, case.numpy, case.numba))
        with mock.patch.dict(os.environ, CUTILE_NUM_THREADS="1"):
            others.append(steady_seconds(case.cutile, options.repeats))
        rows.append([*(seconds / ours for seconds in others), *first_calls])
        print(f"| {name} | {case.size} | {ours * 1e3:.2f} | {' | '.join(f'{figure:.2f}' for figure in rows[-1])} |")
    columns = list(zip(*rows, strict=True))
    summary = [*map(statistics.geometric_mean, columns[:3]), *map(statistics.median, columns[3:])]
    print(f"| geometric mean; median | | | {' | '.join(f'{figure:.2f}' for figure in summary)} |")


if __name__ == "__main__":
    main()
