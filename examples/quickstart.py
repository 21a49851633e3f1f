"""Three kernels, checked against NumPy. They run on a GPU if CuPy is installed, and otherwise on the CPU."""

import importlib.util
import timeit

import numpy as np

import cutile as ct


@ct.kernel
def add(x, y, out, tile: ct.Constant[int]):
    """Each block adds one tile. What lies past the end of an array is neither read nor written."""
    block = ct.bid(0)
    ct.store(out, block, ct.load(x, block, tile) + ct.load(y, block, tile))


@ct.kernel
def softmax(x, out, width: ct.Constant[int]):
    """Each block takes one row."""
    row = ct.load(x, (ct.bid(0), 0), (1, width))
    weights = ct.exp(row - ct.max(row))
    ct.store(out, (ct.bid(0), 0), weights / ct.sum(weights))


@ct.kernel
def matmul(a, b, out, tile: ct.Constant[int]):
    """Each block computes one square tile of the product, on the tensor cores."""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tile, tile), ct.float32)
    for k in range(ct.cdiv(a.shape[1], tile)):
        left = ct.load(a, (i, k), (tile, tile))
        right = ct.load(b, (k, j), (tile, tile))
        total = ct.mma(left, right, total)
    ct.store(out, (i, j), total)


def array_library():
    """The arrays decide where a kernel runs: CuPy's on their GPU, NumPy's on the CPU."""
    if importlib.util.find_spec("cupy"):
        import cupy

        if cupy.cuda.is_available():
            print(f"Running on the GPU ({cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}), on CuPy arrays")
            return cupy
    print("Running on the CPU, on NumPy arrays (a GPU and CuPy were not both found)")
    return np


def milliseconds(function):
    return 1e3 * min(timeit.repeat(function, number=1, repeat=5))


def run(kernel, grid, args, out, with_numpy, tolerance):
    """The first launch compiles. One on the CPU has finished on return, so it is easy to time."""
    ct.launch(None, grid, kernel, args)
    on_cpu = isinstance(out, np.ndarray)
    np.testing.assert_allclose(out if on_cpu else out.get(), with_numpy(), rtol=0, atol=tolerance)
    report = f"  {kernel.__name__:8} {out.shape!s:13} matches NumPy"
    if on_cpu:
        ours, numpys = milliseconds(lambda: ct.launch(None, grid, kernel, args)), milliseconds(with_numpy)
        report += f", in {ours:5.2f} ms against its {numpys:5.2f} ms"
    print(report)


def numpy_softmax(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def main():
    xp = array_library()
    random = np.random.default_rng(0)

    x, y = random.standard_normal((2, 4_000_000), np.float32)
    out = xp.empty(x.shape, np.float32)
    run(add, ct.cdiv(x.size, 1024), (xp.asarray(x), xp.asarray(y), out, 1024), out, lambda: x + y, tolerance=0)

    rows = random.standard_normal((4096, 1000), np.float32)
    out = xp.empty(rows.shape, np.float32)
    run(softmax, len(rows), (xp.asarray(rows), out, rows.shape[1]), out, lambda: numpy_softmax(rows), tolerance=1e-6)

    a, b = random.standard_normal((2, 700, 700)).astype(np.float16)
    out, grid = xp.empty((700, 700), np.float32), (ct.cdiv(700, 64), ct.cdiv(700, 64))
    run(matmul, grid, (xp.asarray(a), xp.asarray(b), out, 64), out, lambda: np.matmul(a, b, dtype=np.float32), 2e-3)


if __name__ == "__main__":
    main()
