"""Three kernels, checked against NumPy. They run on a GPU if CuPy is installed, and otherwise on the CPU."""

import importlib.util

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


def check(name, result, expected, tolerance):
    result = result if isinstance(result, np.ndarray) else result.get()
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)
    print(f"  {name:8} {result.shape!s:12} matches NumPy; the largest difference is {abs(result - expected).max():.1e}")


def main():
    xp = array_library()
    random = np.random.default_rng(0)

    x, y = random.standard_normal((2, 100_000), np.float32)
    out = xp.empty(x.shape, np.float32)
    ct.launch(None, ct.cdiv(x.size, 1024), add, (xp.asarray(x), xp.asarray(y), out, 1024))
    check("add", out, x + y, tolerance=0)

    x = random.standard_normal((256, 1000), np.float32)
    out = xp.empty(x.shape, np.float32)
    ct.launch(None, len(x), softmax, (xp.asarray(x), out, x.shape[1]))
    check("softmax", out, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), tolerance=1e-6)

    a, b = random.standard_normal((300, 200)).astype(np.float16), random.standard_normal((200, 400)).astype(np.float16)
    out = xp.empty((300, 400), np.float32)
    ct.launch(None, (ct.cdiv(300, 64), ct.cdiv(400, 64)), matmul, (xp.asarray(a), xp.asarray(b), out, 64))
    check("matmul", out, a.astype(np.float64) @ b.astype(np.float64), tolerance=1e-3)


if __name__ == "__main__":
    main()
