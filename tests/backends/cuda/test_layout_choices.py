"""Layouts that keep data moving at full width."""

import ml_dtypes
import numpy as np
import pytest

import cutile as ct


@ct.kernel
def hadamard(x, out, rows: ct.Constant[int], n: ct.Constant[int]):
    tile = ct.load(x, (0, 0), (rows, n))[:, :, None]
    for stage in ct.static_iter(range(n.bit_length() - 1)):
        low, high = tile[:, : n >> stage + 1], tile[:, n >> stage + 1 :]
        tile = ct.cat((low + high, low - high), 2)
    ct.store(out, (0, 0), tile.reshape((rows, n)))


@pytest.mark.parametrize(("rows", "n"), [(32, 64), (1, 512), (2, 8)])
def test_halving_an_axis_that_spans_threads(run, rows, n):
    x = np.random.default_rng(0).integers(-99, 99, (rows, n), np.int32)
    out, bits = np.zeros_like(x), n.bit_length() - 1
    run(hadamard, 1, x, out, rows, n)
    reversed_columns = np.array([int(f"{column:0{bits}b}"[::-1], 2) for column in range(n)])
    signs = np.where(np.bitwise_count(np.arange(n)[:, None] & reversed_columns) % 2, -1, 1)
    np.testing.assert_array_equal(out, x @ signs)


def test_one_conversion_serves_several_halvings():
    x = np.zeros((32, 64), np.int32)
    assert hadamard.inspect((x, x.copy(), 32, 64), arch="sm_90").ptx.count("bar.sync") <= 5


@ct.kernel
def piece_by_piece(x, out):
    tile = ct.load(x, (0, 0), (64, 32))
    for i in range(4):
        ct.store(out, (i, 0), ct.extract(tile, (0, 3 - i), (64, 8)))


def test_a_piece_that_spans_threads_is_chosen_at_run_time(run):
    x = np.arange(2048, dtype=np.int32).reshape(64, 32)
    out = np.zeros((256, 8), np.int32)
    run(piece_by_piece, 1, x, out)
    np.testing.assert_array_equal(out, np.concatenate(np.split(x, 4, axis=1)[::-1]))


def test_an_access_in_a_loop_chooses_before_a_larger_one_outside():
    @ct.kernel
    def column_sums(x, out):
        total = ct.zeros((1, 4096), ct.float32)
        for row in range(x.shape[0]):
            total += ct.load(x, (row, 0), (1, 4096))
        ct.store(out, (0, 0), total)

    args = np.zeros((16, 4096), ml_dtypes.bfloat16), np.zeros((1, 4096), np.float32)
    decisions = column_sums.inspect(args, arch="sm_90").decisions
    assert {each.choice for each in decisions if each.subject in ("load", "store")} == {"16-byte accesses"}


@ct.kernel
def cut(x, out, i, j, rows: ct.Constant[int], columns: ct.Constant[int]):
    tile = ct.load(x, (0, 0), (32, 128))
    ct.store(out, (0, 0), ct.extract(tile, (i, j), (rows, columns)) + 2 * tile[-rows:, -columns:])


@pytest.mark.parametrize("piece", [(1, 1), (32, 2), (2, 64), (8, 8)], ids=str)
def test_a_piece_comes_from_the_threads_that_hold_it(run_cuda, piece):
    (rows, columns), x, out = piece, np.arange(4096, dtype=np.int32).reshape(32, 128), np.zeros(piece, np.int32)
    for i, j in ((0, 0), (13 % (32 // rows), 27 % (128 // columns))):
        run_cuda(cut, (1,), x, out, i, j, *piece)
        assert (out == x[i * rows :, j * columns :][:rows, :columns] + 2 * x[-rows:, -columns:]).all()


def test_rows_that_are_reduced_stay_within_warps():
    @ct.kernel
    def centre(x, out):
        tile = ct.load(x, (0, 0), (32, 256))
        ct.store(out, (0, 0), tile - ct.max(tile, 1, keepdims=True))

    x = np.zeros((32, 250), np.float32)
    assert centre.inspect((x, x.copy()), arch="sm_90").shared_bytes == 0


def test_a_large_tile_is_transposed_in_one_round():
    @ct.kernel
    def transpose(x, out):
        ct.store(out, (0, 0), ct.transpose(ct.load(x, (0, 0), (128, 128))))

    x = np.zeros((128, 128), np.float32)
    assert transpose.inspect((x, x.copy()), arch="sm_90").shared_bytes == x.nbytes
