"""Times a row softmax on the CPU back end against NumPy, and fails if it takes over 15 times as long."""

import sys
import time
import timeit
import tracemalloc

import numpy as np

import cutile as ct

ROWS, COLUMNS = 4096, 1024
LIMIT = 15


@ct.kernel
def softmax(x, out, N: ct.Constant[int]):
    r = ct.bid(0)
    row = ct.load(x, (r, 0), (1, N), padding_mode=ct.PaddingMode.NEG_INF).astype(ct.float32)
    e = ct.exp(row - ct.max(row, axis=1, keepdims=True))
    ct.store(out, (r, 0), (e / ct.sum(e, axis=1, keepdims=True)).astype(out.dtype))


def numpy_softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def best_seconds(*functions):
    """Processor time, taken in turns, so that other work on the machine weighs on all alike."""
    rounds = [[timeit.timeit(function, timer=time.process_time, number=1) for function in functions] for _ in range(9)]
    return np.min(rounds, axis=0)


def peak_kib(function):
    tracemalloc.start()
    function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 1024


def main():
    x = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32)
    out = np.empty_like(x)

    def launch(rows=ROWS):
        ct.launch(None, (rows,), softmax, (x, out, COLUMNS))

    launch()
    np.testing.assert_allclose(out, numpy_softmax(x), rtol=1e-5)
    ours, numpys = best_seconds(launch, lambda: numpy_softmax(x))
    print(f"softmax of {ROWS} x {COLUMNS} float32: {ours * 1e3:.0f} ms, NumPy {numpys * 1e3:.1f} ms")
    print(f"{ours / numpys:.1f} times NumPy's time")
    print(f"peak memory: {peak_kib(lambda: launch(256)):.0f} KiB for 256 blocks, {peak_kib(launch):.0f} KiB for {ROWS}")
    return int(ours > LIMIT * numpys)


if __name__ == "__main__":
    sys.exit(main())
