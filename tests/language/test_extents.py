"""Tiles whose extents are not powers of two, and accesses at an element offset."""

import numpy as np
import pytest

import cutile as ct
from tests.language.support import check, printed

Int, ZERO = ct.Constant[int], ct.PaddingMode.ZERO


def integers(*shape, dtype=np.int32):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def test_rearranging(run):
    x, y = np.arange(60, dtype=np.int32).reshape(6, 10), integers(6, 3)
    check(run, (x, y), [
        (lambda x, y: x.reshape((4, 15)).T, x.reshape(4, 15).T),
        (lambda x, y: (x * 2)[1:-1, 3:], 2 * x[1:-1, 3:]),
        (lambda x, y: x[::-2, ::3], x[::-2, ::3]),
        (lambda x, y: x[ct.bid(0) - 2], x[-2]),
        (lambda x, y: ct.cat((y, x, y), 1), np.concatenate((y, x, y), 1)),
        (lambda x, y: ct.extract(x, (ct.bid(0) + 1, 1), (3, 5)), x[3:, 5:]),
        (lambda x, y: ct.roll(x, -13, 1), np.roll(x, -13, 1)),
        (lambda x, y: ct.roll(x, ct.int64(2**32), 1), np.roll(x, 2**32, 1)),
        (lambda x, y: ct.take_along_axis(x, y, 1), np.take_along_axis(x, y, 1)),
        (lambda x, y: ct.astile((4, 5, 6, 7, 8), dtype=ct.int32), np.arange(4, 9, dtype=np.int32)),
        (lambda x, y: ct.pack_to_bytes(y), y.ravel().view(np.uint8)),
    ])  # fmt: skip


def test_reductions_scans_and_sorts(run):
    x, nans = integers(3, 21) - 4, np.full(5, np.nan, np.float32)
    order = np.argsort(-x, kind="stable").astype(np.int32)
    check(run, (x, nans), [
        (lambda x, _: ct.max(x), x.max()),
        (lambda x, _: ct.prod(x[:, :5], 1), x[:, :5].prod(1, np.int32)),
        (lambda x, _: ct.argmin(x, 1), x.argmin(1).astype(np.int32)),
        (lambda _, nans: ct.argmax(nans), np.int32(0)),
        (lambda x, _: ct.cumsum(x, 1, reverse=True), x[:, ::-1].cumsum(1, np.int32)[:, ::-1]),
        (lambda x, _: ct.sort(x, 0), np.sort(x, 0)),
        (lambda x, _: ct.topk(x, 3)[1], order[:, :3]),
    ])  # fmt: skip


@pytest.mark.parametrize("tiles", [(64, 80, 48), (40, 20, 36)])
def test_a_product_of_ragged_matrices(run, tiles):
    @ct.kernel
    def matmul(a, b, c, tm: Int, tn: Int, tk: Int):
        total = ct.zeros((tm, tn), ct.float32)
        for k in range(ct.cdiv(a.shape[1], tk)):
            total = ct.mma(ct.load(a, (ct.bid(0), k), (tm, tk)), ct.load(b, (k, ct.bid(1)), (tk, tn)), total)
        ct.store(c, (ct.bid(0), ct.bid(1)), total)

    a, b, c = integers(70, 104, dtype=np.float16), integers(104, 88, dtype=np.float16), np.zeros((70, 88), np.float32)
    run(matmul, (ct.cdiv(70, tiles[0]), ct.cdiv(88, tiles[1])), a, b, c, *tiles)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


def test_positions(run):
    @ct.kernel
    def double(positions, tile: Int):
        ct.store(positions, (ct.bid(0), 0), ct.load(positions, (ct.bid(0), 0), (tile, 3)) * 2)

    x = integers(50, 4)
    expected = x * [2, 2, 2, 1]
    run(double, 3, x, 20)
    np.testing.assert_array_equal(x, expected)


def test_a_block_with_its_halo(run):
    @ct.kernel
    def neighbours(u, out, b: Int):
        index = ct.bid(0), ct.bid(1), ct.bid(2)
        t = u.tiled_view((b + 2,) * 3, traversal_steps=(b,) * 3, padding_mode=ZERO).load(index, offset=(-1, -1, -1))
        ct.store(out, index, t[1:-1, 1:-1, :-2] + (t * 10)[2:, 1:-1, 1:-1])

    u, out = integers(7, 8, 9), integers(7, 8, 9)
    run(neighbours, (2, 2, 3), u, out, 4)
    padded = np.pad(u, 1)
    np.testing.assert_array_equal(out, padded[1:-1, 1:-1, :-2] + 10 * padded[2:, 1:-1, 1:-1])


@pytest.mark.parametrize("dtype, far", [(np.int32, (-(2**31), 2**31 - 1)), (np.int64, (-(2**32), 2**32 + 5))])
def test_a_window_may_lie_anywhere(run, dtype, far):
    @ct.kernel
    def windows(x, starts, loaded, stored):
        start = ct.load(starts, ct.bid(0), ())
        ct.store(loaded, (ct.bid(0), 0), ct.load(x, 0, 8, offset=start, padding_mode=ZERO)[None])
        ct.store(stored, (ct.bid(0), 0), ct.arange(8, start=1)[None], offset=(0, start))

    x, starts = np.arange(1, 17, dtype=np.int32), dtype([*far, -8, -3, 0, 5, 13, 16])
    loaded, stored = np.ones((8, 8), np.int32), np.zeros((8, 16), np.int32)
    run(windows, 8, x, starts, loaded, stored)
    positions, lanes = starts[:, None] + np.arange(8), np.arange(16) - starts[:, None]
    np.testing.assert_array_equal(loaded, np.where((positions >= 0) & (positions < 16), positions + 1, 0))
    np.testing.assert_array_equal(stored, np.where((lanes >= 0) & (lanes < 8), lanes + 1, 0))


def test_rows_before_the_array_reach_a_product_as_zeros(run):
    @ct.kernel
    def convolve(x, weights, out):
        total = ct.zeros((64, 32), ct.float32)
        for tap in range(3):
            rows = ct.load(x, (ct.bid(0), 0), (64, 32), offset=(tap - 1, 0))
            total = ct.mma(rows, ct.load(weights, (tap, 0), (32, 32)), total)
        ct.store(out, (ct.bid(0), 0), total)

    x, weights = integers(100, 32, dtype=np.float16), integers(96, 32, dtype=np.float16)
    run(convolve, 2, x, weights, out := np.zeros((100, 32), np.float32))
    padded = np.pad(x, ((1, 1), (0, 0))).astype(np.float32)
    np.testing.assert_array_equal(out, np.hstack([padded[tap : tap + 100] for tap in range(3)]) @ weights)


@pytest.mark.parametrize("shape", [(2, 3), (3, 23)])
def test_printing_and_asserting_see_no_padding(run, capfd, shape):
    @ct.kernel
    def show(x):
        tile = ct.load(x, (0, 0), shape)
        ct.assert_(tile > 0)
        print("x:", tile, ct.arange(2))

    x = integers(*shape) + 4
    run(show, 1, x)
    assert printed(capfd) == f"x: {x.tolist()} [0, 1]\n"


@pytest.mark.parametrize(("extent", "message"), [(0, "positive"), (-3, "positive"), (2**24 + 1, "more than")])
def test_a_bad_extent_is_reported_at_its_line(extent, message):
    def copy(x, tile: Int):
        ct.store(x, 0, ct.load(x, 0, tile))

    with pytest.raises(ct.TileTypeError, match=message) as caught:
        ct.launch(None, 1, ct.kernel(copy), (np.zeros(4), extent))
    assert caught.value.loc.line == copy.__code__.co_firstlineno + 1
