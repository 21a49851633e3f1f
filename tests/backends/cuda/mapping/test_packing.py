"""Small logical blocks share a thread block."""

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from cutile.runtime import loading
from tests.backends.cuda.mapping.transformed import integers
from tests.backends.cuda.support import paths

ZERO = ct.PaddingMode.ZERO


@ct.kernel
def ragged_blocks(x, lengths, out, width: ct.Constant[int]):
    """Neighbours return early, loop for different times, and exchange elements through shared memory."""
    row = (ct.bid(2) * ct.num_blocks(1) + ct.bid(1)) * ct.num_blocks(0) + ct.bid(0)
    length = ct.load(lengths, (row,), ())
    if length < 0:
        return
    tile = ct.load(x, (row, 0), (1, width), padding_mode=ZERO)
    for _ in range(min(length, 3)):
        tile = ct.cumsum(tile, 1) - ct.max(tile)
    rows = min(width, 4)
    ct.store(out, (row, 0), ct.transpose(tile.reshape((rows, width // rows))).reshape((1, width)))


@pytest.mark.parametrize("width", [1, 8, 64])
def test_packed_blocks_may_branch_apart(run_cuda, width):
    for grid in (1,), (133,), (3, 5, 7), (1, 1, 9):
        x, lengths = integers(140, width), integers(140, dtype=np.int32) + 2
        expected, out = np.full_like(x, 7), np.full_like(x, 7)
        ct.launch(None, grid, ragged_blocks, (x, lengths, expected, width))
        run_cuda(ragged_blocks, grid, x, lengths, out, width)
        np.testing.assert_array_equal(out, expected)


@ct.kernel
def softmax(x, out):
    tile = ct.load(x, (ct.bid(0), 0), (1, 128)).astype(ct.float32)
    weights = ct.exp(tile - ct.max(tile))
    ct.store(out, (ct.bid(0), 0), weights / ct.sum(weights))


def test_no_bit_depends_on_a_blocks_neighbours(run_cuda):
    x = np.random.default_rng(0).standard_normal((37, 128)).astype(ml_dtypes.bfloat16)
    x[3, 5], x[4, 0], x[6] = np.nan, np.inf, -np.inf
    together = np.zeros((37, 128), np.float32)
    assert "blocks: packed 16 to a thread block, with 8 threads each" in paths(softmax, (x, together))
    run_cuda(softmax, 37, x, together)
    for row in 2, 5, 36:
        pair = np.zeros((2, 128), np.float32)
        run_cuda(softmax, 1, x[row : row + 1].repeat(2, 0), pair)
        assert pair[0].tobytes() == together[row].tobytes()


def test_blocks_that_wait_for_one_another_are_not_packed(run_cuda):
    @ct.kernel
    def in_turn(turn, out):
        while ct.atomic_cas(turn, 0, ct.bid(0), -1) != ct.bid(0):
            pass
        ct.scatter(out, 0, ct.gather(out, 0) * 2 + ct.bid(0))
        ct.atomic_xchg(turn, 0, ct.bid(0) + 1)

    args = np.zeros(1, np.int32), np.zeros(1, np.int32)
    assert "blocks: not packed" in paths(in_turn, args)
    run_cuda(in_turn, 4, *args)
    assert args[1] == 11


def test_blocks_that_read_neighbouring_channels_share_a_warp():
    @ct.kernel
    def channel_sums(x, out):
        ct.store(out, (ct.bid(0),), ct.sum(ct.load(x, (0, ct.bid(0)), (256, 1)), 0))

    choices = paths(channel_sums, (integers(256, 24), integers(24)))
    assert "blocks: packed 32 to a thread block, with 4 threads each" in choices


@ct.kernel
def shuffle_channel(x, order, out):
    """Each block has one lane, so 128 of them share a thread block, and each makes three exchanges."""
    place = ct.arange(64, dtype=ct.int32), ct.bid(0)
    tile, picks = ct.gather(x, place).astype(ct.float64), ct.gather(order, place).astype(ct.int32)
    for _ in ct.static_iter(range(3)):
        tile = ct.take_along_axis(tile, picks, 0) + 1
    ct.scatter(out, place, tile.astype(ct.int8))


def test_the_exchanges_of_all_packed_blocks_fit_in_shared_memory(run_cuda):
    x, out = integers(64, 130, dtype=np.int8), np.zeros((64, 130), np.int8)
    order = np.random.default_rng(0).integers(0, 64, x.shape, np.int8)
    assert shuffle_channel.inspect((x, order, out), arch="sm_75").shared_bytes <= 64 * 1024
    run_cuda(shuffle_channel, 130, x, order, out)
    for _ in range(3):
        x = np.take_along_axis(x, order, 0) + 1
    np.testing.assert_array_equal(out, x)


def test_a_launcher_may_start_fewer_thread_blocks(run_cuda, monkeypatch):
    """As one does that knows only that the kernel is persistent."""
    monkeypatch.setattr(loading, "_MAX_GRID_BLOCKS", 2)
    x, lengths = integers(140, 16), integers(140, dtype=np.int32) + 2
    expected, out = np.full_like(x, 7), np.full_like(x, 7)
    ct.launch(None, (7, 20), ragged_blocks, (x, lengths, expected, 16))
    run_cuda(ragged_blocks, (7, 20), x, lengths, out, 16)
    np.testing.assert_array_equal(out, expected)
