"""Factories, shapes, subscripts and pieces."""

import numpy as np

import cutile as ct
from tests.language.support import check

X = np.arange(2 * 8 * 16, dtype=np.int32).reshape(2, 8, 16)
ONE = np.array(1, np.int32)  # a run-time scalar


def test_factories(run):
    cases = [
        (lambda one: ct.full((2, 2), 300, ct.int8), np.full((2, 2), 44, np.int8)),
        (lambda one: ct.full(4, one * 2.7, ct.int16), np.full(4, 2, np.int16)),
        (lambda one: ct.ones((), ct.bool_), np.True_),
        (lambda one: ct.arange(2, dtype=ct.bool_), [False, True]),
        (lambda one: ct.arange(4, dtype=ct.tfloat32).astype(ct.int32), np.int32([0, 1, 2, 3])),
        (lambda one: ct.arange(256, dtype=ct.uint8), np.arange(256, dtype=np.uint8)),
        (lambda one: ct.arange(8, dtype=ct.float16, start=one, step=0.5), np.arange(1, 5, 0.5, np.float16)),
        (lambda one: ct.arange(4, dtype=ct.int64, step=1 << 40), np.arange(4) << 40),
        (
            lambda one: ct.astile(((1, 2.5, one, True), (5, 6, 7, -one)), dtype=ct.int8),
            np.int8([[1, 2, 1, 1], [5, 6, 7, -1]]),
        ),
        (lambda one: ct.astile(((one,),), dtype=ct.float32), np.float32([[1]])),
    ]
    check(run, (ONE,), cases)


def test_shapes(run):
    cases = [
        (lambda x: x.reshape((4, -1)), X.reshape(4, -1)),
        (lambda x: x.permute((-1, 0, 1)), X.transpose(2, 0, 1)),
        (lambda x: x.transpose(0, -2), X.swapaxes(0, 1)),
        (lambda x: x.T, X.T),
        (lambda x: ct.broadcast_to(ct.expand_dims(x, 1), (1, 2, 2, 8, 16)), np.stack([X, X], 1)[None]),
        (lambda x: ct.cat((x,), 0), X),
        (lambda x: ct.cat((x, -x, x + 1, x * 2), -2), np.concatenate([X, -X, X + 1, X * 2], 1)),
    ]
    check(run, (X,), cases)


def test_subscripts(run):
    cases = [
        (lambda x, one: x[None, ..., None, :], X[None, ..., None, :]),
        (lambda x, one: x[1, -1, 3], X[1, -1, 3]),
        (lambda x, one: x[one, :, -one], X[1, :, -1]),
        (lambda x, one: x[:, :7][0, one.astype(ct.int64) << 32], X[0, 2**32 % 7]),
        (lambda x, one: x[..., 4:8], X[..., 4:8]),
        (lambda x, one: x[:, 3:7], X[:, 3:7]),
        (lambda x, one: x[0, ::4, 1::2], X[0, ::4, 1::2]),
        (lambda x, one: x[::-1, 6:2:-1, :12:3], X[::-1, 6:2:-1, :12:3]),
    ]
    check(run, (X, ONE), cases)


def replaced(key, value):
    result = X.copy()
    result[key] = value
    return result


def test_pieces(run):
    picks = np.int64([[[3, 0, -1, 3]], [[1, 2, 15, 4]]])
    cases = [
        (lambda x, one, p: x.extract((0, one, 3), (2, 4, 4)), X[:, 4:, 12:]),
        (lambda x, one, p: x.extract((one, 2, 3), ()), X[1, 2, 3]),
        (lambda x, one, p: x.insert((one, 0, 2), -x[:1, :, :4]), replaced(np.s_[1:, :, 8:12], -X[:1, :, :4])),
        (lambda x, one, p: x.insert((0, one, 5), -1), replaced((0, 1, 5), -1)),
        (lambda x, one, p: ct.take_along_axis(x, p), np.take_along_axis(X, picks, -1)),
        (lambda x, one, p: ct.flip(x), np.flip(X)),
        (lambda x, one, p: ct.flip(x, 1), np.flip(X, 1)),
        (lambda x, one, p: ct.roll(x, 19), np.roll(X, 19)),
        (lambda x, one, p: ct.roll(x, -one, axis=1), np.roll(X, -1, 1)),
    ]
    check(run, (X, ONE, picks), cases)
