import numpy as np

import cutile as ct
from tests.language.support import check

X = np.random.default_rng(0).integers(-9, 9, (4, 2, 16)).astype(np.int32)
NAN, INF = np.nan, np.inf


def test_reductions(run):
    cases = [
        (lambda x: x.sum(), X.sum(dtype=np.int32)),
        (lambda x: ct.sum(x, (2, 0)), X.sum((0, 2), np.int32)),
        (lambda x: ct.sum(x, (0, 1), keepdims=True), X.sum((0, 1), np.int32, keepdims=True)),
        (lambda x: ct.sum(x, ()), X),
        (lambda x: ct.sum(x[0, 0, 0]), X[0, 0, 0]),
        (lambda x: ct.sum(x > 0, -1), (X > 0).sum(-1, np.int32)),
        (lambda x: x.astype(ct.int8).prod(0), X.astype(np.int8).prod(0, np.int8)),
        (lambda x: x.max(1), X.max(1)),
        (lambda x: x.astype(ct.uint16).min(2, keepdims=True), X.astype(np.uint16).min(2, keepdims=True)),
        (lambda x: x.argmax(), np.int32(X.argmax())),
        (lambda x: x.argmin(-1, keepdims=True), X.argmin(-1, keepdims=True).astype(np.int32)),
        (lambda x: ct.cumsum(x, 2, reverse=True), np.flip(np.flip(X, 2).cumsum(2, np.int32), 2)),
        (lambda x: ct.cumprod(x), X.cumprod(0, np.int32)),
    ]
    check(run, (X,), cases)


def test_nans_in_extrema(run):
    x = np.float32([[1, NAN, 3, NAN], [NAN, NAN, NAN, NAN], [NAN, -INF, -INF, NAN], [2, 5, 5, 2]])
    cases = [
        (lambda x: ct.max(x, 0), np.nanmax(x, 0)),
        (lambda x: ct.min(x, 1, propagate_nan=True), x.min(1)),
        (lambda x: ct.argmax(x, 1), np.int32([2, 0, 1, 1])),
        (lambda x: ct.argmin(x, 1), np.int32([0, 0, 1, 0])),
        (lambda x: ct.argmax(x, 1, propagate_nan=True), np.int32([1, 0, 0, 1])),
    ]
    check(run, (x,), cases)


def compose(scale_a, offset_a, scale_b, offset_b):
    """Affine maps, which do not commute."""
    return scale_a * scale_b, offset_a * scale_b + offset_b


def sum_and_max(sum_a, max_a, sum_b, max_b):
    return sum_a + sum_b, max(max_a, max_b)


def test_custom_reductions_and_scans(run):
    recurrence = X.copy()
    for i in range(1, 16):
        recurrence[..., i] += 2 * recurrence[..., i - 1]
    cases = [
        (lambda x: ct.reduce(x, -1, lambda a, b: a ^ b, 0), np.bitwise_xor.reduce(X, -1)),
        (
            lambda x: ct.reduce((x, x * 0.5), 0, sum_and_max, (0, -INF), keepdims=True)[1],
            X.max(0)[None].astype(np.float32) / 2,
        ),
        (
            lambda x: ct.reduce(abs(x), 2, lambda a, b: min(a + b, x[0, 0, 0] + 60), 0),
            np.minimum(abs(X).sum(2, np.int32), X[0, 0, 0] + 60),
        ),
        (lambda x: ct.scan((2, x), 2, compose, (1, 0))[1], recurrence),
        (lambda x: ct.scan(x, 0, ct.minimum, 99, reverse=True), np.minimum.accumulate(X[::-1])[::-1]),
    ]
    check(run, (X,), cases)
