"""Shapes that fill vectors badly: short rows, odd extents and rests. The interpreter gives the right answers."""

import numpy as np
import pytest

import cutile as ct

SHAPES = [(64, 2), (5, 7, 3), (3, 4, 1), (2, 77), (8, 8, 4)]


def compose(a1, b1, a2, b2):
    """Of affine maps, which do not commute."""
    return a1 * a2, b1 * a2 + b2


def assert_agree(function, x, rows):
    results = []
    for backend in ("cpu", "interpreter"):
        results.append(out := np.zeros((rows, x.size), x.dtype))
        ct.launch(None, 1, ct.kernel(function, backend=backend), (x, out))
    np.testing.assert_array_equal(*results)
    assert out.any(axis=1).all()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions_and_scans_along_every_axis(shape):
    def combine(x, out):
        tile = ct.load(x, (0,) * len(shape), shape)
        for axis in ct.static_iter(range(len(shape))):
            found = (
                tile - ct.sum(tile, axis, keepdims=True) + 1,
                ct.reduce((tile | 1, tile), axis, compose, (1, 0))[1],
                ct.scan((tile | 1, tile), axis, compose, (1, 0), reverse=axis == 1)[1],
                ct.sum(tile.astype(ct.float16), axis).astype(tile.dtype),
            )
            for row, result in ct.static_iter(enumerate(found)):
                ct.store(out, (4 * axis + row, 0), result.reshape((1, -1)))

    assert_agree(combine, np.random.default_rng(0).integers(-9, 10, shape, np.int32), 4 * len(shape))


@pytest.mark.parametrize("shape", [(1, 5, 70), (13, 1, 3), (7, 9, 1), (20, 33, 130)], ids=str)
def test_products_with_rests(machine, shape):
    m, k, n = shape

    def multiply(x, out):
        a, b = ct.load(x, (0, 0), (m, k)), ct.load(x, (0, 0), (n, k))
        ct.store(out, (0, 0), ct.mma(a, b.T + 1, ct.load(x, (0, 0), (m, n))).reshape((1, -1)))

    assert_agree(multiply, np.random.default_rng(0).integers(-9, 10, (130, 130)).astype(np.float32), 1)


def test_indices_that_are_mostly_consecutive(machine):
    def shift(x, out):
        i, last = ct.arange(100), x.shape[0] - 1
        ct.scatter(out, (0, (i + 7) % x.shape[0]), ct.gather(x, ct.minimum(i + 30, last)))
        ct.scatter(out, (1, last - i), ct.gather(x, (i - 3).astype(ct.int64), padding_value=-1))
        ct.scatter(out, (2, 2 * i), ct.gather(x, 3 * i + 1), mask=i != 5)

    assert_agree(shift, np.arange(1, 101, dtype=np.int16), 3)
    assert_agree(shift, np.arange(1, 101, dtype=np.float32), 3)


@pytest.mark.parametrize("shape", [(3, 64), (2, 77), (32, 2)], ids=str)
def test_slices_rotations_and_joins(machine, shape):
    def rearrange(x, out):
        tile, places = ct.load(x, (0, 0), shape), ct.arange(shape[1])[None]
        found = (
            tile[1:, :-1] - tile[:-1, 1:],
            tile[::-1, ::-3],
            ct.roll(tile, 5, 1) + ct.roll(tile, x[0, 0], 0),
            ct.take_along_axis(tile, places ^ 21) + ct.take_along_axis(tile, (places & 0x32) - 3),
            ct.take_along_axis(tile, places + (2**31 - 9)),
            np.stack((tile[0] > 0, tile[1] > 0, tile[0] < 3), -1)[: shape[1] // 2].astype(x.dtype),
            np.stack((tile[:, 0], tile[:, 1] + 1), -1),
        )
        for row, result in ct.static_iter(enumerate(found)):
            ct.store(out, (row, 0), result.reshape((1, -1)))

    assert_agree(rearrange, np.random.default_rng(0).integers(-99, 100, shape, np.int32), 7)
