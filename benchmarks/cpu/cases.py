"""Each case makes its inputs, and gives three ways to compute one result."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
import scipy.sparse

import cutile as ct
from benchmarks.cpu import numba_kernels, tile_kernels

random = np.random.default_rng(0)


class Case(NamedTuple):
    size: str
    out: np.ndarray  # cutile and Numba write it
    cutile: Callable[[], None]
    numba: Callable[[], None]
    numpy: Callable[[], np.ndarray]  # or SciPy


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def numpy_softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def softmax():
    x = normal(4096, 1024)
    out = np.empty_like(x)
    return Case(
        "4096 x 1024",
        out,
        lambda: ct.launch(None, len(x), tile_kernels.softmax, (x, out, x.shape[1])),
        lambda: numba_kernels.softmax(x, out),
        lambda: numpy_softmax(x),
    )


def layer_norm():
    x, weight, bias = normal(4096, 1024), normal(1024), normal(1024)
    out = np.empty_like(x)

    def with_numpy():
        centred = x - x.mean(1, keepdims=True)
        return centred * (1 / np.sqrt((centred * centred).mean(1, keepdims=True) + 1e-5)) * weight + bias

    return Case(
        "4096 x 1024",
        out,
        lambda: ct.launch(None, len(x), tile_kernels.layer_norm, (x, weight, bias, out, x.shape[1])),
        lambda: numba_kernels.layer_norm(x, weight, bias, out),
        with_numpy,
    )


def cross_entropy():
    logits, labels, out = normal(512, 8192), random.integers(0, 8192, 512, np.int32), np.empty(512, np.float32)

    def with_numpy():
        top = logits.max(1)
        return np.log(np.exp(logits - top[:, None]).sum(1)) + top - logits[np.arange(len(labels)), labels]

    return Case(
        "512 x 8192",
        out,
        lambda: ct.launch(None, len(out), tile_kernels.cross_entropy, (logits, labels, out, logits.shape[1])),
        lambda: numba_kernels.cross_entropy(logits, labels, out),
        with_numpy,
    )


def stencil():
    x = normal(2048, 2048)
    out = np.empty_like(x)

    def with_numpy():
        padded = np.pad(x, 1)
        return 0.5 * x + 0.125 * (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:])

    return Case(
        "2048 x 2048",
        out,
        lambda: ct.launch(None, (2048 // 256, 2048 // 8), tile_kernels.stencil, (x, out, 8, 256)),
        lambda: numba_kernels.stencil(x, out),
        with_numpy,
    )


def n_body():
    positions, masses = normal(3, 4096), random.random(4096, np.float32)
    out = np.empty_like(positions)

    def with_numpy():
        """In strips that stay in the cache."""
        strips = []
        for own in np.split(positions, 256, axis=1):
            apart = positions[:, None] - own[:, :, None]
            inverse = 1 / np.sqrt(np.einsum("aij,aij->ij", apart, apart) + 0.01)
            strips.append(np.einsum("aij,ij->ai", apart, masses * inverse * inverse * inverse))
        return np.concatenate(strips, axis=1)

    return Case(
        "4096 bodies",
        out,
        lambda: ct.launch(None, 4096 // 16, tile_kernels.n_body, (positions, masses, out, 16, 128)),
        lambda: numba_kernels.n_body(positions, masses, out),
        with_numpy,
    )


def spmv():
    rows = 100_000
    starts = np.concatenate([[0], np.cumsum(random.integers(8, 57, rows))]).astype(np.int32)
    columns, values, x = random.integers(0, rows, starts[-1], np.int32), normal(starts[-1]), normal(rows)
    matrix, out = scipy.sparse.csr_array((values, columns, starts), (rows, rows)), np.empty_like(x)
    return Case(
        "100,000 rows of 8 to 56",
        out,
        lambda: ct.launch(None, rows, tile_kernels.spmv, (starts, columns, values, x, out, 32)),
        lambda: numba_kernels.spmv(starts, columns, values, x, out),
        lambda: matrix @ x,
    )


def histogram():
    keys, out = random.integers(0, 256, 1 << 22, np.int32), np.empty(256, np.int32)
    return Case(
        "4M keys, 256 bins",
        out,
        lambda: out.fill(0) or ct.launch(None, len(keys) // 1024, tile_kernels.histogram, (keys, out, 1024)),
        lambda: out.fill(0) or numba_kernels.histogram(keys, out, numba.get_num_threads()),
        lambda: np.bincount(keys, minlength=len(out)),
    )


def matmul():
    a, b = normal(1024, 1024), normal(1024, 1024)
    out = np.empty_like(a)
    return Case(
        "1024 cubed",
        out,
        lambda: ct.launch(None, (8, 8), tile_kernels.matmul, (a, b, out, 128, 128, 64)),
        lambda: numba_kernels.matmul(a, b, out),
        lambda: a @ b,
    )


def attention():
    q, k, v = normal(3, 8, 1024, 64)
    out = np.empty_like(q)
    return Case(
        "8 x 1024 x 64",
        out,
        lambda: ct.launch(None, (1024 // 128, 8), tile_kernels.attention, (q, k, v, out, 0.125, 128, 64, 64)),
        lambda: numba_kernels.attention(q, k, v, out, np.float32(0.125)),
        lambda: numpy_softmax(q * 0.125 @ k.swapaxes(1, 2)) @ v,
    )


CASES = {
    case.__name__: case
    for case in (softmax, layer_norm, cross_entropy, stencil, n_body, spmv, histogram, matmul, attention)
}
