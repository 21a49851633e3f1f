"""The loops of a few logical blocks are spread over clusters."""

import numpy as np
import pytest

import cutile as ct
from tests.backends.cuda.mapping.transformed import integers
from tests.backends.cuda.support import paths

ZERO = ct.PaddingMode.ZERO
SPREAD = "spread over up to 8 thread blocks, if the grid is small"


def choice_for_loops(kernel, *args, arch="sm_90"):
    return {d.reason or d.choice for d in kernel.inspect(args, arch=arch).decisions if d.subject == "loop"}


def assert_same_as_on_the_cpu(run, kernel, grid, *args):
    expected = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
    ct.launch(None, grid, kernel, tuple(expected))
    run(kernel, grid, *args)
    for wanted, actual in zip(expected, args, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@ct.kernel
def statistics(x, out, count, trips, rows: ct.Constant[int]):
    if ct.bid(0) == 1:
        return
    total, top = ct.full((16,), 3, ct.float32), ct.full((rows, 16), -9, ct.float32)
    for i in range(trips):
        tile = ct.load(x, (i, ct.bid(0)), (rows, 16), padding_mode=ZERO)
        total, top = total + ct.sum(tile, 0), ct.maximum(top, tile * i)
    ct.store(out, (ct.bid(0),), total + ct.max(top))
    ct.atomic_add(count, 0, 1)


@pytest.mark.parametrize(("rows", "trips"), [(4, 259), (128, 11)])
def test_ranks_combine_their_totals_and_one_of_them_writes(run_cuda, rows, trips):
    x = integers(rows * trips - 3, 144)
    x[5, 0], x[-1, 1], x[600, 34] = np.nan, -np.inf, np.inf
    assert choice_for_loops(statistics, x, integers(144), np.zeros(1, np.int32), trips, rows) == {SPREAD}
    for grid, count in (1, trips), (3, trips), (9, trips), (1, 2), (1, 0):
        assert_same_as_on_the_cpu(run_cuda, statistics, grid, x, integers(144), np.zeros(1, np.int32), count, rows)


@ct.kernel
def persistent(x, out, form: ct.Constant[str]):
    lanes = ct.arange(32, dtype=ct.int32)
    for i in range(ct.bid(0), x.shape[0] // 32, ct.num_blocks(0)):
        if form == "in place":
            ct.store(x, (i,), ct.load(x, (i,), (32,)) + 1)
        elif form == "scatter":
            ct.scatter(out, (0, i * 32 + lanes), ct.load(x, (i,), (32,)))
        elif form == "two axes":
            ct.store(out, (i % 2, i // 2), ct.load(x, (i,), (32,))[None])
        elif form == "float atomics":
            ct.atomic_add(out, (ct.bid(0), lanes), ct.load(x, (i,), (32,)))
        elif form == "overlapping":
            ct.scatter(out, (ct.bid(0), i * 16 + lanes), ct.load(x, (i,), (32,)))
        else:
            ct.store(out, (ct.bid(0), 0), ct.load(x, (i,), (32,))[None])


@pytest.mark.parametrize("form", ["in place", "scatter", "two axes", "overlapping", "one place", "float atomics"])
def test_iterations_are_spread_only_if_they_write_elements_of_their_own(run_cuda, form):
    args = integers(32 * 41), integers(2, 32 * 41), form
    declined = "two iterations may reach the same element of an array that they write"
    assert choice_for_loops(persistent, *args) == {SPREAD if form in ("in place", "scatter", "two axes") else declined}
    assert_same_as_on_the_cpu(run_cuda, persistent, 2, *args)


def test_a_streamed_tile_is_spread(run_cuda):
    @ct.kernel
    def centre(x, out):
        tile = ct.load(x, (ct.bid(0), 0), (1, 65536), padding_mode=ZERO)
        ct.store(out, (ct.bid(0), 0), tile - ct.sum(tile))

    args = integers(2, 60000), integers(2, 60000)
    assert choice_for_loops(centre, *args) == {SPREAD}
    assert_same_as_on_the_cpu(run_cuda, centre, 2, *args)


def test_a_gpu_without_clusters_spreads_nothing():
    assert not choice_for_loops(persistent, integers(64), integers(2, 64), "scatter", arch="sm_80")


@ct.kernel
def add_segment(x, bounds, out):
    total, first = ct.zeros(1024, ct.float32), ct.load(bounds, 0, ())
    for i in range(first, ct.load(bounds, 1, ())):
        total += ct.gather(x, (i - first) * 1024 + ct.arange(1024))
    ct.store(out, 0, ct.load(out, 0, 1024) + total)


@pytest.mark.parametrize(("first", "count"), [(5, 19), (2**63 - 20, 19), (-(2**63), 17), (2**63 - 1, -(2**64) + 1)])
def test_a_sum_between_int64_bounds_is_spread_and_added_to_its_output(run_cuda, first, count):
    x, out = integers(19, 1024), integers(1024)
    args, expected = (x.ravel(), np.array([first, first + count]), out), out + x[: max(count, 0)].sum(0)
    assert any(choice.startswith("loop: spread") for choice in paths(add_segment, args))
    run_cuda(add_segment, 1, *args)
    np.testing.assert_array_equal(out, expected)
