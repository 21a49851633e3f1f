"""Shapes that fill vectors badly: short rows, odd extents and rests. The interpreter gives the right answers."""

import functools

import numpy as np
import pytest
from ml_dtypes import bfloat16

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


@pytest.mark.parametrize(
    "shape", [(1, 5, 70), (13, 1, 3), (7, 9, 1), (20, 33, 130), (1, 32, 37), (2, 16, 3), (19, 48, 1)], ids=str
)
def test_products_with_rests(machine, shape):
    m, k, n = shape

    def multiply(x, out):
        a, b = ct.load(x, (0, 0), (m, k)), ct.load(x, (0, 0), (n, k))
        ct.store(out, (0, 0), ct.mma(a, b.T + 1, ct.load(x, (0, 0), (m, n))).reshape((1, -1)))

    assert_agree(multiply, np.random.default_rng(0).integers(-9, 10, (130, 130)).astype(np.float32), 1)


@pytest.mark.parametrize("live", [0, 1, 9, 19])
def test_rows_of_zeros_in_a_product_still_meet_infinities_and_signs(machine, live):
    @ct.kernel
    def multiply(a, b, acc):
        tiles = ct.load(a, (0, 0), (20, 16), padding_mode="ZERO"), ct.load(b, (0, 0), (16, 70))
        ct.store(acc, (0, 0), ct.mma(*tiles, ct.load(acc, (0, 0), (20, 70))))

    random = np.random.default_rng(0)
    a, b, acc = (random.integers(1, 9, shape).astype(np.float32) for shape in [(20, 16), (16, 70), (20, 70)])
    a[live:], a[0], b[:, 1], b[3, 2], b[5, 69], acc[:, :2] = 0, 0, -1, np.inf, np.nan, -0.0
    with np.errstate(invalid="ignore"):
        expected = functools.reduce(np.add, a.T[:, :, None] * b[:, None], acc)
    ct.launch(None, 1, multiply, (a[: max(live, 1)], b, acc))
    assert str(acc.tolist()) == str(expected.tolist())


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize("shape, whole", [((16, 4), (21, 3)), ((16, 3), (32, 3)), ((3, 50), (5, 70))], ids=str)
def test_short_rows_at_edges_and_in_wider_arrays(machine, shape, whole, dtype):
    @ct.kernel
    def shift(x, out):
        index = ct.bid(0), ct.bid(1)
        ct.store(out, index, ct.load(x, index, shape) + ct.load(x, index, shape, offset=(-1, -2), padding_mode="ZERO"))

    wide = np.random.default_rng(0).integers(1, 50, (whole[0], whole[1] + 2)).astype(dtype)
    for x in (wide[:, 2:], wide[:, 2:].copy()):
        out = np.zeros_like(wide)
        ct.launch(None, tuple(map(ct.cdiv, whole, shape)), shift, (x, out[:, 1:-1]))
        np.testing.assert_array_equal(out, np.pad(x + np.pad(x, ((1, 0), (2, 0)))[:-1, :-2], ((0, 0), (1, 1))))


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_rows_that_are_added_to_a_tally(machine, dtype):
    def add(x, rows, out):
        tile, row, column = ct.load(x, (0, 0), (8, 37)), ct.load(rows, 0, 8)[:, None], ct.arange(37)[None]
        ct.atomic_add(out, (row, column - 2), tile, mask=tile != 3)
        ct.atomic_add(out, (row, column // 3), tile)
        ct.atomic_add(out, (row, column * 0), tile)

    x, rows, outs = (
        np.arange(8 * 37).reshape(8, 37) % 7,
        np.int32([0, 3, 3, 9, 1, -1, 0, 2]),
        np.zeros((2, 4, 30), dtype),
    )
    ct.launch(None, 256, ct.kernel(add), (x.astype(dtype), rows, outs[0]))
    ct.launch(None, 1, ct.kernel(add, backend="interpreter"), (x.astype(dtype), rows, outs[1]))
    np.testing.assert_array_equal(outs[0], 256 * outs[1])


def test_a_broadcast_view_at_an_edge():
    def copy(x, out):
        ct.store(out, (0, 0), ct.load(x, (0, 0), (3, 50), padding_mode="ZERO").reshape((1, -1)))

    assert_agree(copy, np.broadcast_to(np.int16([[1], [2], [3]]), (3, 45)), 1)


def test_indices_that_are_mostly_consecutive(machine):
    def shift(x, out):
        i, last = ct.arange(100), x.shape[0] - 1
        ct.scatter(out, (0, (i + 7) % x.shape[0]), ct.gather(x, ct.minimum(i + 30, last)))
        ct.scatter(out, (1, last - i), ct.gather(x, (i - 3).astype(ct.int64), padding_value=-1))
        ct.scatter(out, (2, 2 * i), ct.gather(x, 3 * i + 1), mask=i != 5)

    assert_agree(shift, np.arange(1, 101, dtype=np.int16), 3)
    assert_agree(shift, np.arange(1, 101, dtype=np.float32), 3)


@pytest.mark.parametrize("annotation, size", [(ct.Array, 2**31 - 1), (ct.IndexedWithInt64, 2**33)])
@pytest.mark.parametrize("start, step", [(2**31 - 4, 1), (3 - 2**31, -1)])
def test_consecutive_indices_that_wrap_round(annotation, size, start, step):
    @ct.kernel
    def kernel(x: annotation, out, start):
        ct.store(out, 0, ct.gather(x, start + ct.arange(8) * step))

    ct.launch(None, 1, kernel, (np.broadcast_to(np.int8(1), size), out := np.empty(8, np.int8), start))
    indices = np.int32(start) + np.arange(8, dtype=np.int32) * step
    assert out.tolist() == [0 <= index < size for index in indices.tolist()]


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


@pytest.mark.parametrize(("wide", "narrow"), [(np.int64, np.int32), (np.int16, np.int8), (np.float32, bfloat16)])
def test_a_narrowed_store_of_one_lane_leaves_its_neighbours(machine, wide, narrow):
    @ct.kernel
    def first_only(x, out):
        ct.store(out.slice(0, 0, 1), 0, ct.load(x, 0, 16).astype(out.dtype))

    ct.launch(None, 1, first_only, (np.full(16, -3, wide), out := np.ones(4, narrow)))
    assert out.tolist() == [-3, 1, 1, 1]
