"""Reductions leave loops, and loads start early."""

import functools
import itertools
import logging
import re
from unittest import mock

import numpy as np
import pytest

import cutile as ct
from cutile.backends.cuda.mapping.late_reductions import defer_reductions, shrink_accumulators
from cutile.backends.cuda.mapping.predication import predicate_loads
from cutile.backends.cuda.mapping.prefetch import prefetch_loads
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.target import Target
from cutile.base.target import GpuTarget
from cutile.ir import ops
from cutile.passes.counted_loops import count_while_loops
from cutile.runtime import loading
from tests.backends.cuda.mapping.transformed import after, integers
from tests.backends.cuda.support import machine_code, paths, planned

ZERO = ct.PaddingMode.ZERO


def deferring(ir, report):
    defer_reductions(ir.body, report)


def prefetching(ir, report, ahead=True):
    prefetch_loads(ir, Plan(Target((9, 0)), 32, prefetch_bytes=32, prefetch_ahead=ahead), report)


@ct.kernel
def statistics(x, out, trips, rows: ct.Constant[int]):
    total, top, seen = ct.full((8,), -0.0, ct.float32), ct.full((), -9, ct.float32), ct.zeros((), ct.float32)
    for i in range(trips):
        tile = ct.load(x, (i, 0), (rows, 8), padding_mode=ZERO)
        total = total + ct.sum(tile, 0)
        top = ct.maximum(ct.max(tile), top)
        seen = seen + ct.sum(ct.where(seen > 0, -tile, tile))
    ct.store(out, (0,), total)
    ct.store(out, (8,), top.reshape((1,)))
    ct.store(out, (9,), seen.reshape((1,)))


@pytest.mark.parametrize(("trips", "rows"), [(0, 4), (5, 4), (3, 1024)])
@pytest.mark.parametrize("special", [-0.0, np.nan, -np.inf])
def test_a_reduction_that_is_only_accumulated_follows_the_loop(trips, rows, special):
    x = integers(3000, 8)
    x[:, 1] = special
    decisions, _ = after(deferring, statistics, 1, x, integers(10), trips, rows)
    assert decisions == {"once, after the loop", "in every iteration (the loop uses the running total)"}


def test_a_function_of_the_carried_value_alone_is_left_in_the_loop():
    @ct.kernel
    def negated(x, out, trips):
        tile = ct.load(x, 0, 8)
        for _ in range(trips):
            tile = -tile
        ct.store(out, 0, tile)

    decisions, _ = after(deferring, negated, 1, integers(8), integers(8), 3)
    assert not decisions


@pytest.mark.parametrize("trips", [0, 3])
def test_an_accumulator_beyond_the_registers_is_reduced_in_the_loop(trips):
    @ct.kernel
    def totals(x, out, trips):
        squares, top = ct.full((4, 8192), 1, ct.float32), ct.full((4, 8192), -3, ct.float32)
        for i in range(trips):
            tile = ct.load(x, (0, i), (4, 8192), padding_mode=ZERO)
            squares, top = squares + tile * tile, ct.maximum(tile, top)
        ct.store(out, (0,), ct.sum(squares, 1) + ct.max(top))

    x = integers(4, 20000)
    x[1, 9000], x[2, 5] = np.nan, np.inf
    _, ir = after(lambda ir, report: shrink_accumulators(ir.body, report), totals, 1, x, integers(4), trips)
    (loop,) = (op for op in ir.body.ops if isinstance(op, ops.For))
    assert max(total.type.size for total in loop.carried) <= 8192


@ct.kernel
def recurrence(x, out, start, stop, step):
    state = ct.zeros((32,), ct.float32)
    for i in range(start, stop, step):
        state = state * 0.5 + ct.gather(x, (i - start, ct.arange(32, dtype=ct.int32)), check_bounds=False)
        ct.store(out, ((i - start) // step, 0), state[None])


@pytest.mark.parametrize(
    "bounds", [(0, 0, 1), (0, 1, 1), (-3, 5, 1), (0, 19, 1), (2, 21, 2), (2**31 - 20, 2**31 - 1, 3)], ids=str
)
def test_loads_run_ahead_but_not_past_the_last_iteration(bounds):
    decisions, _ = after(prefetching, recurrence, 1, integers(19, 32), integers(19, 32), *bounds)
    assert decisions == {"up to 15 iterations ahead"}
    in_groups = functools.partial(prefetching, ahead=False)
    assert after(in_groups, recurrence, 1, integers(19, 32), integers(19, 32), *bounds)[0] == {
        "up to 7 iterations ahead"
    }


@ct.kernel
def counting(x, out, start, limit, way: ct.Constant[str]):
    i, total, turns = start, ct.zeros((32,), ct.float32), 0
    if way == "up":
        while i < limit:
            total, turns, i = total / 2 + ct.load(x, i & 15, 32), turns + 1, i + 3
    elif way == "wrapping":
        while limit > i:
            total, turns, i = total / 2 + ct.load(x, i & 15, 32), turns + 1, i + (2**30 + 2**20)
    else:
        while i >= 0:
            total, turns, i = total / 2 + ct.load(x, i & 15, 32), turns + 1, i - 2
    ct.store(out, 0, total + turns + (i & 255))


@pytest.mark.parametrize(
    ("start", "limit", "way", "while_loops"),
    [
        *((start, limit, "up", 1) for start, limit in [(0, 0), (5, -5), (-4, 17), (2**31 - 8, 2**31 - 2)]),
        (7, 2**31 - 2**23, "wrapping", 1),
        *((start, 0, "down", 0) for start in (-(2**31), -1, 0, 15)),
    ],
)
def test_a_while_loop_that_counts_becomes_a_for_loop(start, limit, way, while_loops):
    _, ir = after(lambda ir, _: count_while_loops(ir), counting, 1, integers(512), integers(32), start, limit, way)
    loops = [type(op) for op in ir.body.walk() if isinstance(op, ops.For | ops.Loop)]
    assert loops == [ops.Loop] * while_loops + [ops.For]


def test_a_load_under_a_condition_runs_ahead_only_where_that_holds(run_cuda):
    @ct.kernel
    def bag(table, rows, out):
        total = ct.zeros((1, 32), ct.float32)
        for i in range(len(rows)):
            row = ct.load(rows, i, ())
            if row >= 0:
                if row < 8:
                    total += ct.gather(table, (row, ct.arange(32)), check_bounds=False)
                else:
                    total -= ct.load(table, (row - 8, 0), (1, 32))
        ct.store(out, (0, 0), total)

    def hoisting(ir, report):
        predicate_loads(ir)
        prefetching(ir, report)

    rows = np.array([3, -(2**30), 9, 0, -1, 2**30, 7], np.int32)
    table, out = integers(8, 32), integers(1, 32)
    assert after(hoisting, bag, 1, table, rows, out)[0] == {"up to 3 iterations ahead"}
    run_cuda(bag, 1, table, rows, out)
    np.testing.assert_array_equal(out[0], table[3] - table[1] + table[0] + table[7])


@ct.kernel
def update_rows(x, lag: ct.Constant[int]):
    for i in range(lag, x.shape[0]):
        ct.store(x, (i, 0), ct.load(x, (i - lag, 0), (1, 32)) + 1)


@pytest.mark.parametrize(
    ("lag", "decision"), [(0, "up to 15 iterations ahead"), (1, "none (the loop may write what it reads)")]
)
def test_a_load_passes_only_the_stores_to_other_elements(lag, decision):
    assert after(prefetching, update_rows, 1, integers(20, 32), lag)[0] == {decision}


def test_a_loop_of_whole_groups_needs_no_branch():
    @ct.kernel
    def total(x, out):
        running = ct.zeros((32,), ct.float32)
        for i in range(4):
            running += ct.load(x, (i,), (32,))
        ct.store(out, (0,), running)

    _, ir = after(prefetching, total, 1, integers(128), integers(32))
    assert not any(isinstance(op, ops.If) for op in ir.body.walk())


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_narrow_tiles_that_run_ahead_keep_their_ragged_edges(run_cuda, dtype):
    @ct.kernel
    def running_maximum(x, out, n):
        lanes, top = ct.arange(1024, dtype=ct.int32), ct.full((1024,), -3, x.dtype)
        for row in range(x.shape[0]):
            top = ct.maximum(top, ct.gather(x, (row, lanes), mask=lanes < n - row, padding_value=-2))
            ct.store(out, (row, 0), top[None])

    x, out = integers(11, 1024, dtype=dtype), np.zeros((11, 1024), dtype)
    run_cuda(running_maximum, 1, x, out, 1001)
    masked = np.where(np.arange(1024) < 1001 - np.arange(11)[:, None], x, -2)
    np.testing.assert_array_equal(out, np.maximum.accumulate(masked.clip(-3)))


@ct.kernel
def squares(x, out, width: ct.Constant[int]):
    total = ct.zeros((1, width), ct.float32)
    for j in range(ct.cdiv(x.shape[1], width)):
        tile = ct.load(x, (ct.bid(0), j), (1, width), padding_mode=ZERO)
        total += tile * tile
    ct.store(out, ct.bid(0), ct.sum(total, 1))


@pytest.mark.parametrize(
    ("grids", "has_second"), [((1024, 1000), [False]), ((1024, 2, 1024, 1), [False, True]), ((2, 1024), [True])]
)
def test_the_entry_point_for_small_grids_waits_for_one(emulator, caplog, grids, has_second):
    kernel, x = squares.replace_hints(), integers(1024, 2048)
    with mock.patch.object(loading, "load", wraps=loading.load) as load, caplog.at_level(logging.INFO, "cutile"):
        for blocks in grids:
            emulator(kernel, blocks, x, out := np.zeros(1024, np.float32), 1024)
            np.testing.assert_array_equal(out[:blocks], np.square(x[:blocks]).sum(1))
    assert [bool(call.args[1].small_grid_symbol) for call in load.call_args_list] == has_second
    assert ("the size of the grid changed" in caplog.text) == (len(has_second) > 1)


@pytest.mark.parametrize("width", [16, 256, 1024])
def test_a_grid_that_may_fit_on_the_gpu_gets_both_entry_points(width):
    def compiled(blocks_per_sm):
        constraints = squares.constraints_for((integers(4, 4096), integers(4), width))
        return squares.replace_hints().compiled_for(constraints, GpuTarget((9, 0)), blocks_per_sm)

    recipe = compiled(0).recipe
    resident = min(2048 // recipe.threads, 32) * recipe.packed_blocks
    assert compiled(resident).recipe.small_grid_symbol
    assert not compiled(resident + 1).recipe.small_grid_symbol


def test_no_load_of_a_group_waits_for_another():
    code = machine_code(squares, (integers(4, 4096), integers(4), 256))
    for first, second in itertools.pairwise(at for at, line in enumerate(code) if "LDG" in line):
        register = int(re.search(r"LDG\S+ R(\d+)", code[first])[1])
        assert not any(re.match(rf".*MOV.*, R{register}$", line) for line in code[first + 1 : second][:4])
    assert any("PMTRIG" in line for line in code)


@ct.kernel
def nearest(points, centres, out):
    own, least = ct.load(points, (0, 0), (256, 4)).T[:, :, None], ct.full((256, 8), 99, ct.float32)
    for j in range(ct.cdiv(len(centres), 8)):
        other = ct.load(centres, (j, 0), (8, 4), padding_mode=ct.PaddingMode.POS_INF).T
        least = ct.minimum(least, abs(own[0] - other[0]) + abs(own[3] - other[3]))
    ct.store(out, 0, ct.min(least, 1))


@pytest.mark.parametrize("shape", [(5, 4), (128, 4), (127, 4), (300, 4), (300, 3)], ids=str)
def test_groups_of_whole_tiles_leave_the_ragged_ones_to_the_end(run_cuda, shape):
    points, centres, out = integers(256, 4) * 9, integers(*shape) * np.arange(shape[0])[:, None], integers(256)
    args = points, centres.astype(np.float32), out
    with planned(nearest, prefetch_ahead=False, small_grid_bytes=0) as kernel:
        loads = re.findall(r"ptx_ld_global\w+\(&.*", kernel.inspect(args, arch="sm_90").cuda)
        assert any(load.endswith(", true);") for load in loads) == (shape[1] == 4)
        run_cuda(kernel, 1, *args)
    distances = abs(points[:, None] - centres)[..., ::3].sum(2) if shape[1] == 4 else np.inf
    np.testing.assert_array_equal(out, np.broadcast_to(distances, (256, shape[0])).min(1).clip(None, 99))


@ct.kernel
def running_norms(x, out, totals):
    first = second = ct.zeros((1, 4096), ct.float32)
    for row in range(len(x)):
        tile = ct.load(x, (row, 0), (1, 4096), padding_mode=ZERO)
        ct.store(out, (row, 0), tile - ct.max(tile) + first * second)
        first, second = ct.maximum(first, tile), ct.minimum(second, tile)
    ct.store(totals, (0, 0), first + second)


def test_a_loop_that_holds_many_registers_brings_its_next_tile_into_the_cache(run_cuda):
    x = integers(3, 4000)
    args = x, np.zeros_like(x), integers(1, 4000)
    assert "prefetch: into the L2 cache" in paths(running_norms, args)
    run_cuda(running_norms, 1, *args)
    np.testing.assert_array_equal(args[2][0], x.max(0).clip(0) + x.min(0).clip(None, 0))
