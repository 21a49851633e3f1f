"""Blocks that share tiles or rows run side by side, and each still runs once."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutile as ct
from tests.backends.cuda.support import exact_product, paths, small_integers, yardstick

Int = ct.Constant[int]
TM, TN, TK = 64, 16, 16


def add_product(a, b, c, batch, i, j):
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[2], TK)):
        left, right = ct.load(a, (batch, i, k), (1, TM, TK)), ct.load(b, (batch, k, j), (1, TK, TN))
        acc = ct.mma(left.reshape((TM, TK)), right.reshape((TK, TN)), acc)
    c.tiled_view((1, TM, TN)).atomic_store_add((batch, i, j), acc[None])


@ct.kernel
def by_axes(a, b, c, batch_axis: Int, row_axis: Int, column_axis: Int):
    add_product(a, b, c, ct.bid(batch_axis), ct.bid(row_axis), ct.bid(column_axis))


@ct.kernel
def by_division(a, b, c, columns):
    add_product(a, b, c, ct.bid(1), ct.bid(0) // columns, ct.bid(0) % columns)


@ct.kernel
def by_constant_division(a, b, c, columns: Int):
    add_product(a, b, c, ct.bid(1), ct.bid(0) // columns, ct.bid(0) % columns)


def arrays(batches, rows, columns):
    a, b = small_integers((batches, rows * TM, 32), np.float16), small_integers((batches, 32, columns * TN), np.float16)
    return a, b, np.zeros((batches, rows * TM, columns * TN), np.float32)


def order_of(kernel, args):
    return {path for path in paths(kernel, args) if "L2" in path}


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_the_axes_of_a_grid_go_in_bands(run_cuda, axes):
    counts = 2, 6, 3
    a, b, c = arrays(*counts)
    run_cuda(by_axes, tuple(counts[axes.index(axis)] for axis in range(3)), a, b, c, *axes)
    assert_array_equal(c, exact_product(a, b))
    assert order_of(by_axes, (a, b, c, *axes)) == {
        f"blocks: in bands of 4 along axis {axes[1]}, to share tiles in the L2 cache"
    }


@pytest.mark.parametrize("kernel", [by_division, by_constant_division])
@pytest.mark.parametrize(("columns", "blocks"), [(3, 18), (4, 24), (3, 17), (4, 22), (5, 2)])
def test_a_quotient_and_its_remainder_go_in_bands(run_cuda, kernel, columns, blocks):
    a, b, c = arrays(2, 6, columns)
    run_cuda(kernel, (blocks, 2), a, b, c, columns)
    has_run = np.arange(6 * columns).reshape(6, columns) < blocks
    assert_array_equal(c, exact_product(a, b) * np.kron(has_run, np.ones((TM, TN))))
    assert order_of(kernel, (a, b, c, columns)) == {"blocks: in bands of 4, to share tiles in the L2 cache"}


def test_bands_cut_the_operand_whose_rows_do_not_go_on_in_the_next_tile(run_cuda):
    a, b, c = arrays(1, 2, 11)
    a, b = (np.ascontiguousarray(x.mT).mT for x in (a, b))
    run_cuda(by_axes, (2, 11), a, b, c, 2, 0, 1)
    assert_array_equal(c, exact_product(a, b))
    assert order_of(by_axes, (a, b, c, 2, 0, 1)) == {
        "blocks: in bands of 8 along axis 1, to share tiles in the L2 cache"
    }


def test_blocks_with_the_same_keys_come_together():
    @ct.kernel
    def scores(q, k, out):
        head, i, total = ct.bid(0), ct.bid(1), ct.zeros((64, 64), ct.float32)
        query = ct.load(q, (head, i, 0), (1, 64, 64)).reshape((64, 64))
        for j in range(ct.cdiv(k.shape[1], 64)):
            total = ct.mma(query, ct.load(k, (head, j, 0), (1, 64, 64)).reshape((64, 64)), total)
        ct.store(out, (head, i, 0), total[None])

    q = np.zeros((2, 128, 64), np.float16)
    assert order_of(scores, (q, q, q.astype(np.float32))) == {
        "blocks: along axis 1 first, to share tiles in the L2 cache"
    }


def test_a_kernel_that_orders_its_own_blocks_is_left_alone():
    a, q = np.zeros((128, 128), np.float16), np.zeros((2, 128, 64), np.float16)
    assert not order_of(yardstick.matmul, (a, a, a.copy(), 64, 64, 64))
    assert not order_of(yardstick.attention, (q, q, q, q.copy(), 1.0, 64, 64, 64, False))


@ct.kernel
def add_tiles(x, out, rows: Int, columns: Int, row_axis: Int, column_axis: Int):
    at = ct.bid(3 - row_axis - column_axis), ct.bid(row_axis), ct.bid(column_axis)
    ct.store(out, at, ct.load(out, at, (1, rows, columns)) + ct.load(x, at, (1, rows, columns)))


@ct.kernel
def add_flat_rows(x, out, width):
    columns = ct.bid(1) * 256 + ct.arange(256)
    at = ct.bid(0) * width + columns
    ct.atomic_add(out, ct.where(columns < width, at, -1), ct.gather(x, at))


def first_axis(kernel, args):
    return [int(path.split()[3]) for path in paths(kernel, args) if "as the rows" in path]


@pytest.mark.parametrize("tile", [(2, 8), (32, 32)], ids=["packed", "alone"])
@pytest.mark.parametrize("axes", [(0, 1), (1, 2), (2, 0)])
def test_blocks_without_products_start_along_the_rows(run_cuda, tile, axes):
    x = small_integers((2, 3 * tile[0] - 1, 5 * tile[1] - 4), np.float32)
    out, counts = np.zeros_like(x), dict(zip(axes, (3, 5), strict=True))
    run_cuda(add_tiles, tuple(counts.get(axis, 2) for axis in range(3)), x, out, *tile, *axes)
    assert_array_equal(out, x)
    assert first_axis(add_tiles, (x, out, *tile, *axes)) == [axes[1]] * bool(axes[1])
    assert first_axis(add_tiles, (x.mT, out.mT, *tile, *axes)) == [axes[0]] * bool(axes[0])


def test_the_rows_of_a_flat_array_are_found(run_cuda):
    x = small_integers((3 * 1000,), np.float32)
    out = np.zeros_like(x)
    run_cuda(add_flat_rows, (3, 4), x, out, 1000)
    assert_array_equal(out, x)
    assert first_axis(add_flat_rows, (x, out, 1000)) == [1]


def test_a_transpose_and_blocks_that_wait_keep_their_order():
    @ct.kernel
    def transpose(x, out):
        ct.store(out, (ct.bid(1), ct.bid(0)), ct.load(x, (ct.bid(0), ct.bid(1)), (32, 32)).T)

    @ct.kernel
    def in_turn(x, turn):
        while ct.atomic_add(turn, 0, 0) < ct.bid(1) * ct.num_blocks(0) + ct.bid(0):
            pass
        ct.store(x, (ct.bid(0), ct.bid(1)), ct.ones((32, 32), x.dtype))
        ct.atomic_add(turn, 0, 1)

    x = np.zeros((64, 64), np.float32)
    assert not first_axis(transpose, (x, x.copy()))
    assert "blocks: in the grid's order" in paths(in_turn, (x, np.zeros(1, np.int32)))
