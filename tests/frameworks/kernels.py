"""Kernels and ops for the tests of every framework. Worker processes import them by name."""

from dataclasses import dataclass

import cutile as ct

TILE = 8


@ct.kernel
def scale(x, out, factor, tile: ct.Constant[int] = TILE):
    ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), tile) * factor)


@ct.kernel
def accumulate(total, x):
    ct.store(total, ct.bid(0), ct.load(total, ct.bid(0), TILE) + ct.load(x, ct.bid(0), TILE))


@ct.kernel
def multiply(x, y, out):
    ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), TILE) * ct.load(y, ct.bid(0), TILE))


@ct.kernel
def count(keys, counts):
    ct.atomic_add(counts, ct.load(keys, ct.bid(0), 1), 1)


@ct.kernel
def matmul(a, b, c, tm: ct.Constant[int], tn: ct.Constant[int], tk: ct.Constant[int]):
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.cdiv(a.shape[1], tk)):
        left = ct.load(a, (ct.bid(0), k), (tm, tk), padding_mode=ct.PaddingMode.ZERO)
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (tk, tn), padding_mode=ct.PaddingMode.ZERO), total)
    ct.store(c, (ct.bid(0), ct.bid(1)), total.astype(c.dtype))


@dataclass(frozen=True)
class Affine:
    weight: object
    bias: float


@ct.kernel
def apply_affine(arrays, affine, dtype: ct.Constant):
    x, out = arrays
    result = ct.load(x, ct.bid(0), TILE) * ct.load(affine.weight, ct.bid(0), TILE) + affine.bias
    ct.store(out, ct.bid(0), result.astype(dtype).astype(out.dtype))


@ct.autotune({"tile": [8, 16]})
@ct.kernel
def tuned_scale(x, out, tile: ct.Constant[int], factor):
    ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), tile) * factor)


def blocks(x):
    return ct.cdiv(x.shape[0], TILE)


def scaled(x, factor):
    """It has no hand-written backward."""
    return ct.call(blocks(x), scale, (x, ct.Output.like(x), factor))


def tuned_scaled(x, factor):
    return ct.call(lambda config: ct.cdiv(x.shape[0], config.tile), tuned_scale, (x, ct.Output.like(x), factor))


def matrix_product(a, b):
    grid = ct.cdiv(a.shape[0], 64), ct.cdiv(b.shape[1], 64)
    return ct.call(grid, matmul, (a, b, ct.Output((a.shape[0], b.shape[1]), a.dtype), 64, 64, 64))


@ct.op
def product(x, y):
    return ct.call(blocks(x), multiply, (x, y, ct.Output.like(x)))


@product.backward
def product_backward(gradient, x, y):
    return product(gradient, y), product(gradient, x)


@ct.kernel
def multiply_in_place(x, y):
    ct.store(x, ct.bid(0), ct.load(x, ct.bid(0), TILE) * ct.load(y, ct.bid(0), TILE))


@ct.kernel
def flip_last_bit(x, out):
    """It has no derivative."""
    bits = ct.bitcast(ct.load(x, ct.bid(0), TILE), ct.int32)
    ct.store(out, ct.bid(0), ct.bitcast(bits ^ 1, ct.float32))


def times(x, y):
    """Its derivatives are derived."""
    return ct.call(blocks(x), multiply, (x, y, ct.Output.like(x)))


def times_in_place(x, y):
    return ct.call(blocks(x), multiply_in_place, (ct.InputOutput(x), y))


def with_rules(forward, backward=None, jvp=None, **options):
    op = ct.op(forward, **options)
    if backward:
        op.backward(backward)
    if jvp:
        op.jvp(jvp)
    return op
