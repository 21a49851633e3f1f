"""Large tiles become loops over chunks."""

import functools

import numpy as np
import pytest

import cutile as ct
from cutile.backends.cuda.mapping.streaming import stream_large_tiles
from cutile.ir import ops
from tests.backends.cuda.mapping.transformed import after, integers
from tests.emulator.launch import Fault

ZERO = ct.PaddingMode.ZERO
in_chunks_of_64 = functools.partial(stream_large_tiles, chunk_elems=64)


@ct.kernel
def column_sums(x, out):
    ct.store(out, (0, ct.bid(0)), ct.sum(ct.load(x, (0, ct.bid(0)), (64, 8), padding_mode=ZERO), 0, keepdims=True))


@ct.kernel
def centred_rows(x, out):
    tile = ct.load(x, (ct.bid(0), 0), (2, 256), padding_mode=ZERO)
    total, top = ct.sum(tile, 1, keepdims=True), ct.max(tile * tile, 1, keepdims=True)
    ct.store(out, (ct.bid(0), 0), tile * top - total + ct.sum(tile - total, 1, keepdims=True))


@ct.kernel
def short_rows(x, out):
    tile = ct.load(x, (ct.bid(0), 0), (32, 16), padding_mode=ZERO)
    ct.store(out, (0, ct.bid(0)), ct.transpose(ct.cumsum(tile, 1) - ct.max(tile, 1, keepdims=True))[:, :])


@ct.kernel
def row_results(x, out):
    tile = ct.load(x, (ct.bid(0), 0), (32, 16), padding_mode=ZERO)
    ct.store(out, (ct.bid(0), 0), ct.cumsum(tile, 1) - ct.max(tile, 1, keepdims=True))


@ct.kernel
def first_largest(x, out):
    columns = ct.arange(512, dtype=ct.int32)
    tile = ct.gather(x, (ct.bid(0), columns), padding_value=-9)
    ct.scatter(out, (ct.bid(0), columns), ct.where(columns == ct.argmax(tile), tile, 0.0))


@ct.kernel
def overwrites(x, out):
    tile = ct.load(x, (0, 0), (16, 32), padding_mode=ZERO)
    ct.store(out, (0, 0), tile)
    ct.store(out, (0, 0), ct.sum(tile).reshape((1, 1)))
    ct.store(out, (0, 0), ct.transpose(tile) + ct.load(out, (0, 0), (1, 1)))


@pytest.mark.parametrize(
    "kernel", [column_sums, centred_rows, row_results, first_largest, overwrites], ids=lambda k: k.__name__
)
@pytest.mark.parametrize("special", [0.0, -0.0, np.nan, np.inf])
def test_streaming_changes_no_result(kernel, special):
    x = integers(50, 250)
    x[0], x[1, 77], x[:, 3] = -0.0, special, special
    grid = 1 if kernel is overwrites else 2
    decisions, ir = after(in_chunks_of_64, kernel, grid, x, np.full((50, 250), 7, np.float32))
    assert decisions == {"streamed in 8 chunks"}
    assert max(result.type.size for op in ir.body.walk() for result in op.results) == 64


def test_independent_reductions_share_a_loop():
    _, ir = after(in_chunks_of_64, centred_rows, 1, integers(2, 256), integers(2, 256))
    assert [len(op.results) for op in ir.body.walk() if isinstance(op, ops.For)] == [2, 1, 0]


@ct.kernel
def guarded_sum(x, xs, out, row, form: ct.Constant[str], width: ct.Constant[int]):
    first = ct.sum(ct.load(x, (0, 0), (1, width)))
    ct.assert_(row < 2, "no such row")
    if form == "unchecked":
        tile = ct.load(x, (row, 0), (1, width), check_bounds=False)
    elif form == "slice":
        tile = ct.load(x.slice(0, row, row + 1), (0, 0), (1, width))
    else:
        tile = ct.load(xs[row], (0, 0), (1, width))
    ct.store(out, (0,), (first + ct.sum(tile))[None])


@pytest.mark.parametrize("form", ["unchecked", "slice", "list"])
@pytest.mark.parametrize("width", [4096, 65536], ids=["whole", "streamed"])
def test_no_thread_reads_before_the_assertion_that_guards_it(emulator, form, width):
    x, out = integers(2, width), np.zeros(1, np.float32)
    emulator(guarded_sum, 1, x, [x, x[1:]], out, 1, form, width)
    assert out == x.sum()
    with pytest.raises(Fault, match="no such row"):
        emulator(guarded_sum, 1, x, [x, x[1:]], out, 5000, form, width)


def test_a_tile_stays_whole_where_its_array_is_written():
    @ct.kernel
    def transpose_in_place(x):
        ct.store(x, (0, 0), ct.transpose(ct.load(x, (0, 0), (32, 32))))

    ((decision,), _) = after(in_chunks_of_64, transpose_in_place, 1, integers(32, 32))
    assert decision.startswith("held whole")


def test_a_tile_stays_whole_where_a_scan_runs_along_the_cut():
    assert after(in_chunks_of_64, short_rows, 1, integers(32, 16), integers(16, 32))[0] == {
        "held whole (a scan runs along it)"
    }
