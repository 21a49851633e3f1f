import itertools

import numpy as np

import cutile as ct
from cutile.base.dtypes import BY_NAME
from tests.language.support import check, table, trace

RNG = np.random.default_rng(0)
A, B = RNG.integers(-3, 4, (2, 8, 32)).astype(np.float32), RNG.integers(-3, 4, (32, 4)).astype(np.float32)


def test_products(run):
    half, byte = (A @ B).astype(np.float16), A[0].astype(np.int8).view(np.uint8)
    cases = [
        (lambda a, b: a @ b, A @ B),
        (lambda a, b: a[0, 0] @ b, A[0, 0] @ B),
        (lambda a, b: a @ b[:, 0], A @ B[:, 0]),
        (lambda a, b: a[:, None] @ ct.cat((b[None], -b[None]), 0), A[:, None] @ np.stack([B, -B])),
        (lambda a, b: a.astype(ct.float16) @ b.astype(ct.int8), half),
        (lambda a, b: ct.mma(a[:1].astype(ct.bfloat16), b.astype(ct.bfloat16), a[:1, :, :4]), (A @ B + A[..., :4])[:1]),
        (
            lambda a, b: ct.mma(a[0].astype(ct.int8).astype(ct.uint8), b.astype(ct.int8), ct.zeros((8, 4), ct.int32)),
            byte @ B.astype(np.int32),
        ),
    ]
    check(run, (A, B), cases)


def scaled_product(a, b, a_scale, b_scale):
    a, b = a.astype(ct.float4_e2m1fn), b.astype(ct.float4_e2m1fn)
    a_scale, b_scale = a_scale.astype(ct.float8_e4m3fn), b_scale.astype(ct.float8_e4m3fn)
    return ct.mma_scaled(a, a_scale, b, b_scale, ct.ones((2, 8, 4), ct.float32))


def test_scaled_product(run):
    random = np.random.default_rng(1)
    a_scale, b_scale = (2 ** random.integers(0, 3, shape).astype(np.float32) for shape in ((2, 8, 2), (2, 4)))
    expected = (A * a_scale.repeat(16, -1)) @ (B * b_scale.repeat(16, 0)) + 1
    check(run, (A, B, a_scale, b_scale), [(scaled_product, expected)])


def accepts(inputs, accumulator):
    try:
        trace(lambda: ct.mma(ct.ones((2, 2), inputs), ct.ones((2, 2), inputs), ct.ones((2, 2), accumulator)))
    except ct.TileTypeError:
        return False
    return True


def test_accumulators_follow_the_table():
    pairs = itertools.product(BY_NAME, ("int32", "int64", "float16", "bfloat16", "float32", "float64"))
    accepted = {pair for pair in pairs if accepts(*map(BY_NAME.get, pair))}
    assert accepted == {(inputs, accumulator) for inputs, row in table("mma").items() for accumulator in row}
