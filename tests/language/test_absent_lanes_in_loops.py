"""Accumulators skip absent lanes, and edges pass through loops, unrolled or not."""

import math

import numpy as np
import pytest

import cutile as ct
from tests.language.absent_lanes import check, folded, normal

f32 = ct.float32


@pytest.mark.parametrize("unrolled", [False, True])
def test_accumulators_skip_absent_lanes(run, unrolled):
    x = -np.abs(normal(37)) - 1

    def rows(filler):
        return np.pad(x, (0, 11), constant_values=filler).reshape(3, 16)

    check(run, (x,), [
        (lambda x: folded(x, ct.maximum, -math.inf, unrolled), rows(-np.inf).max(0)),
        (lambda x: folded(x, ct.mul, 1, unrolled), rows(1).prod(0)),
        (lambda x: ct.sum(folded(x, ct.add, 0, unrolled)), x.sum()),
        (lambda x: ct.sum(folded(x, lambda s, t: s + (t - 1) * (t - 1), 0, unrolled)), ((x - 1) ** 2).sum()),
        (lambda x: folded(x, lambda s, t: s + s * t, 1, unrolled), (rows(0) + 1).prod(0)),
    ])  # fmt: skip


@ct.inline_ptx("max.f32 %0, %1, %2;")
def greatest_by_ptx(best, values):
    return ct.maximum(best, values)


def greatest_by_where(best, values):
    return ct.where(values > best, values, best)


@pytest.mark.parametrize("unrolled", [False, True])
def test_any_elementwise_update_skips_them(run, unrolled):
    x = -np.abs(normal(37)) - 1
    rows = np.pad(x, (0, 11), constant_values=-np.inf).reshape(3, 16)
    check(run, (x,), [
        (lambda x: folded(x, greatest_by_where, -math.inf, unrolled), rows.max(0)),
        (lambda x: folded(x, lambda s, t: ct.stop_gradient(ct.maximum(s, t)), -math.inf, unrolled), rows.max(0)),
        (lambda x: folded(x, greatest_by_ptx, -math.inf, unrolled), rows.max(0)),
        (lambda x: folded(x, lambda s, t: s / 2 + t, 0, unrolled), [0.25, 0.5, 1] @ np.nan_to_num(rows, neginf=0)),
        (lambda x: folded(x, ct.logaddexp, -math.inf, unrolled), np.logaddexp.reduce(rows)),
        (lambda x: ct.sum(folded(x, lambda s, t: ct.fma(t - 1, t, s), 0, unrolled)), ((x - 1) * x).sum()),
    ])  # fmt: skip


def compensated_sum(x):
    total = lost = ct.zeros(16, f32)
    for i in (0, 1, 2):
        term = ct.exp(ct.load(x, i, 16)) - lost
        following = total + term
        lost, total = (following - total) - term, following
    return total.sum()


def running_variance(x):
    count = mean = squares = ct.zeros(16, f32)
    for i in ct.static_iter(range(3)):
        if i >= 0:
            values = ct.load(x, i, 16)
            count += np.ones_like(values)
            gap = values - mean
            mean += gap / count
            squares += gap * (values - mean)
    return squares / count


def started_in_the_loop(x):
    for i in (0, 1, 2):
        values = ct.exp(ct.load(x, i, 16))
        if i == 0:
            least = values
        if i > 0:
            least = ct.minimum(least, values)
    return least


def test_the_temporaries_of_an_unrolled_loop_are_no_accumulators(run):
    x = normal(37)
    rows = np.pad(x, (0, 11), constant_values=np.nan).reshape(3, 16)
    check(run, (x,), [
        (compensated_sum, np.exp(x).sum()),
        (running_variance, np.nanvar(rows, 0)),
        (started_in_the_loop, np.exp(np.nanmin(rows, 0))),
    ])  # fmt: skip


@pytest.mark.parametrize("unrolled", [False, True])
def test_an_accumulator_may_be_transposed_around_its_step(run, unrolled):
    def add(total, values):
        return (total.reshape(4, 4).T + ct.exp(values).reshape(4, 4).T).T.reshape(16)

    x = normal(37)
    check(run, (x,), [(lambda x: folded(x, add, 0, unrolled).sum(), np.exp(x).sum())])


def greatest_of_bands(x):
    best = ct.full((4, 8), -math.inf, f32)
    for column in range(2):
        for row in (0, 1):
            best = greatest_by_where(best, ct.load(x, (row, column), (4, 8)))
    return best


def discounted_sum(x):
    """`weight * rates` is both a step of `weight` and a factor of another accumulator's term."""
    weight, total = ct.ones(8, f32), ct.zeros(8, f32)
    for row in (0, 1):
        for column in range(2):
            rates = ct.load(x, (row, column), (1, 8))[0]
            total += weight * rates + 1
            weight *= rates
    return total


def summed_and_then_bounded(x):
    total = ct.zeros(8, f32)
    for row in (0, 1):
        for column in (0, 1):
            values = ct.load(x, (row, column), (1, 8))[0]
            total = (greatest_by_where(total, values) if row else total) + values
    return total


def test_unrolled_loops_nest_with_others(run):
    x = normal(7, 11)
    blocks = np.pad(x, ((0, 1), (0, 5)), constant_values=np.nan).reshape(2, 4, 2, 8)
    rows, total = blocks[0, :2].reshape(4, 8), np.zeros(8)
    for i, row in enumerate(rows):
        total = (np.fmax(total, row) if i > 1 else total) + np.nan_to_num(row)
    check(run, (x,), [
        (greatest_of_bands, np.nanmax(blocks, (0, 2))),
        (discounted_sum, np.sum(np.nancumprod(rows, 0) + 1, 0, where=rows == rows)),
        (summed_and_then_bounded, total),
    ])  # fmt: skip


def bounded_under_a_branch(x):
    total = ct.ones(8, f32)
    for row in (0, 1):
        for column in (0, 1):
            values = ct.load(x, (row, column), (1, 8))[0]
            if ct.bid(0) == 0:
                total = greatest_by_where(total, values)
            total += values
    return total


def test_an_update_under_a_branch_keeps_its_lanes_through_a_later_step(run):
    x, total = normal(2, 11), np.ones(8)
    for values in (x[0, :8], x[0, 8:], x[1, :8], x[1, 8:]):
        total[: len(values)] = np.maximum(total[: len(values)], values) + values
    check(run, (x,), [(bounded_under_a_branch, total), (lambda x: bounded_under_a_branch(x).sum(), total.sum())])


def greatest_until_the_end(x, returns):
    best = ct.full(16, -math.inf, f32)
    for i in (0, 1, 2, 3):
        best = greatest_by_where(best, ct.load(x, i, 16))
        if i == 2:
            if returns:
                return best
            break
    return best


def test_the_iteration_that_leaves_an_unrolled_loop_counts(run):
    x = -np.abs(normal(37)) - 1
    best = np.pad(x, (0, 11), constant_values=-np.inf).reshape(3, 16).max(0)
    check(run, (x,), [(lambda x, how=how: greatest_until_the_end(x, how), best) for how in (False, True)])


def stencil(x, total, update):
    for shift in (-1, 0, 1):
        total = update(total, ct.exp(ct.load(x, (0, 0), (4, 8), offset=(0, shift))))
    return total.sum(1)


def box_sum(x):
    total = 0.0
    for down in (-1, 0, 1):
        for right in (-1, 0, 1):
            total += ct.exp(ct.load(x, (0, 0), (4, 8), offset=(down, right)))
    return total.sum()


def test_the_first_unrolled_iteration_counts_whatever_its_accumulator_starts_as(run):
    x = normal(4, 8)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(np.exp(x), 1), (3, 3))
    taps = windows[:, :, 1]
    sums, least = taps.sum((1, 2)), np.min(taps, 2, where=taps > 0, initial=99).sum(1)
    swayed = np.ones((4, 8))
    for tap in np.moveaxis(taps, 2, 0):
        swayed += np.sin(swayed * tap)
    check(run, (x,), [
        (box_sum, windows.sum()),
        (lambda x: stencil(x, x[0, 0], ct.add), sums + 8 * x[0, 0]),
        (lambda x: stencil(x, ct.load(x, (0, 0), (1, 8)), ct.add), sums + x[0].sum()),
        (lambda x: stencil(x, 0.0, lambda s, t: s + t + t), 2 * sums),
        (lambda x: stencil(x, 0.0, lambda s, t: ct.fma(t, 2.0, s)), 2 * sums),
        (lambda x: stencil(x, 0.0, lambda s, t: s + t if ct.bid(0) else s - t), -sums),
        (lambda x: stencil(x, 0j, lambda s, t: s + 1j * t).imag, sums),
        (lambda x: stencil(x, 1.0, lambda s, t: s + ct.sin(s * t)), swayed.sum(1)),
        (lambda x: stencil(x, x[0, 0] + 99, lambda s, t: ct.where(t < s, t, s)), least),
        (lambda x: stencil(x, None, lambda s, t: t if s is None else s + t), sums),
    ])  # fmt: skip


@pytest.mark.parametrize("is_constant", [False, True])
def test_an_update_keeps_a_scalar_start_and_not_what_it_made_of_it(run, is_constant):
    x = normal(4, 8)
    x[0, 0] = 0.75

    def case(update, in_numpy=None):
        total = np.full((4, 8), 0.75)
        for lanes, taps in ((np.s_[:, 1:], x[:, :-1]), (np.s_[:], x), (np.s_[:, :-1], x[:, 1:])):
            total[lanes] = (in_numpy or update)(total[lanes], np.exp(taps))
        return lambda x: stencil(x, 0.75 if is_constant else x[0, 0], update), total.sum(1)

    check(run, (x,), [
        case(lambda s, t: t - s * 0.5),
        case(lambda s, t: t / (s * s + 1)),
        case(lambda s, t: (1 - s) + t),
        case(lambda s, t: np.where(t > 1, s + 1, s)),
        case(lambda s, t: s - t if ct.bid(0) else t - np.sin(s), lambda s, t: t - np.sin(s)),
    ])  # fmt: skip


def test_a_scalar_start_is_kept_through_branches_in_nested_unrolled_loops(run):
    def alternating(x):
        total = 0.75
        for row in (0, 1):
            for column in (1, 0):
                values = ct.load(x, (column, 1 - row), (1, 8))[0]
                total = total - values if ct.bid(0) else values - total * 0.5
        return total

    x, total = normal(2, 11), np.full(8, 0.75)
    for values in (x[1, 8:], x[0, 8:], x[1, :8], x[0, :8]):
        total[: len(values)] = values - total[: len(values)] * 0.5
    check(run, (x,), [(alternating, total), (lambda x: alternating(x).sum(), total.sum())])


def in_turns(x, update, start, trips, unrolled):
    a = b = start
    if unrolled:
        for i in ct.static_iter(range(trips)):
            a, b = update(b, ct.exp(ct.load(x, i, 16))), a
    else:
        for i in range(trips):
            a, b = update(b, ct.exp(ct.load(x, i, 16))), a
    return ct.cat((a, b * ct.ones(16, f32)), 0)


@pytest.mark.parametrize("unrolled", [False, True])
@pytest.mark.parametrize("trips", [2, 3])
def test_accumulators_may_swap_places(run, trips, unrolled):
    x = normal(16 * trips - 11)

    def cases(update, is_scalar):
        totals = np.full((2, 16), 0.75)
        for i in range(trips):
            values = np.exp(x[16 * i : 16 * i + 16])
            totals = totals[::-1]
            totals[0, : len(values)] = update(totals[0, : len(values)], values)

        def result(x):
            return in_turns(x, update, 0.75 if is_scalar else ct.full(16, 0.75, f32), trips, unrolled)

        return (result, totals.ravel()), (lambda x: result(x).sum(), totals.sum())

    updates = (lambda s, t: s + t, lambda s, t: s * t, lambda s, t: t - s, lambda s, t: np.where(t > s, t, s))
    check(run, (x,), [case for update in updates for is_scalar in (False, True) for case in cases(update, is_scalar)])


@pytest.mark.parametrize("unrolled", [False, True])
def test_a_loop_of_one_iteration_leaves_its_start_in_absent_lanes(run, unrolled):
    x = normal(5)
    x[0] = 0.75

    def case(update, start):
        expected = np.r_[update(0.75, np.exp(x)), [0.75] * 11, [0.75] * 16]
        return lambda x: in_turns(x, update, start(x), 1, unrolled), expected

    updates = (lambda s, t: s + t, lambda s, t: t - s * 0.5, lambda s, t: np.where(t > s, t, s))
    starts = [lambda x: 0.75, lambda x: ct.full(16, 0.75, f32)]
    starts += [lambda x: x[0]] if unrolled else []  # any other loop refuses to make a tile of a run-time scalar
    check(run, (x,), [case(update, start) for update in updates for start in starts])


def test_a_product_in_a_loop_of_one_iteration_adds_nothing_to_absent_rows(run):
    def product_of_one_tile(x):
        total = ct.zeros((8, 8), f32)
        for i in (0,):
            total = ct.mma(ct.exp(ct.load(x, (i, 0), (8, 4))), ct.ones((4, 8), f32), total)
        return total

    x = normal(5, 4)
    check(run, (x,), [(product_of_one_tile, np.pad(np.exp(x) @ np.ones((4, 8)), ((0, 3), (0, 0))))])


def test_tiles_keep_their_places_where_only_an_outer_loop_moves_the_edge(run):
    def swapped_under_a_branch(x, rows):
        a, b = ct.full(8, -9.0, f32), ct.full(8, -5.0, f32)
        for column in range(2):
            for row in rows:
                if row + ct.bid(0) > 0:
                    a, b = greatest_by_where(b, ct.load(x, (row, column), (1, 8))[0]), a
        return ct.cat((a, b), 0)

    x = normal(2, 11)
    expected = np.r_[x[1, 8:], [-9] * 5, x[1, :8]]
    check(run, (x,), [
        (lambda x: swapped_under_a_branch(x, (0, 1)), expected),
        (lambda x: swapped_under_a_branch(x, range(2)), expected),
    ])  # fmt: skip


def test_an_update_does_not_undo_a_branch_that_resets_its_accumulator(run):
    def greatest_of_the_last_segment(x, tiles):
        best = ct.full(16, -99.0, f32)
        for i in tiles:
            if i + ct.bid(0) == 2:
                best = ct.full(16, -99.0, f32)
            best = greatest_by_where(best, ct.load(x, i, 16))
        return best

    x = normal(37)
    best = np.r_[x[32:], [-99] * 11]
    check(run, (x,), [
        (lambda x: greatest_of_the_last_segment(x, (0, 1, 2)), best),
        (lambda x: greatest_of_the_last_segment(x, range(3)), best),
    ])  # fmt: skip


def peeled_squares(x):
    total, last = ct.zeros(16, f32), ct.cdiv(x.shape[0], 16) - 1
    for i in range(last):
        total += ct.square(ct.load(x, i, 16) - 1)
    return total + ct.square(ct.load(x, last, 16) - 1)


def loaded_under_a_branch(x):
    total, values = ct.zeros(16, f32), ct.load(x, 0, 16)
    for i in range(1, 4):
        total += ct.exp(values)
        if i < 3:
            values = ct.load(x, i, 16)
    return total


def last_running_sum(x):
    """Its last lane is absent in the end, but holds the total."""
    sums = ct.zeros(16, f32)
    for i in range(3):
        sums = ct.cumsum(ct.load(x, i, 16), 0) + sums[15]
    return sums[15]


def unrolled_by_hand(x):
    total = ct.zeros(16, f32)
    for _ in range(2):
        total += ct.exp(ct.load(x, 0, 16))
        total += ct.exp(ct.load(x, 2, 16))
    for _ in range(2):
        total += ct.exp(ct.load(x, 1, 16))
    return total


def last_tile_first(x):
    least = ct.abs(ct.load(x, 2, 16))
    for i in range(2):
        least = ct.minimum(least, ct.abs(ct.load(x, i, 16)))
    return least


def test_loops_that_are_pipelined_by_hand(run):
    x = normal(37)
    check(run, (x,), [
        (lambda x: ct.sum(peeled_squares(x)), ((x - 1) ** 2).sum()),
        (lambda x: ct.sum(loaded_under_a_branch(x)), np.exp(x).sum()),
        (lambda x: last_running_sum(x), x.sum()),
        (lambda x: ct.sum(unrolled_by_hand(x)), 2 * np.exp(x).sum()),
        (lambda x: ct.sum(last_tile_first(x)), np.pad(abs(x), (0, 11), constant_values=9).reshape(3, 16).min(0).sum()),
        (lambda x: ct.sum(sum(ct.exp(ct.load(x, i, 16)) for i in range(3))), np.exp(x).sum()),
        (lambda x: ct.min(sum(ct.load(x, 0, 64) ** 2 + i for i in range(2))), (2 * x**2 + 1).min()),
        (lambda x: ct.sum(sum([ct.load(x, 0, 64)], x[0])), (x + x[0]).sum()),
    ])  # fmt: skip


def column_sums(x):
    total = 0.0
    for i in range(ct.cdiv(x.shape[0], 2)):
        total += ct.load(x, (i, 0), (2, 16)) - 1
    return total


def window_sums(x):
    total = 0.0
    for shift in (-1, 0, 1):
        total += ct.load(x, (0, 0), (5, 16), offset=(shift, 0)) - 1
    return total


def read_ahead(x):
    total, rows = 0.0, ct.load(x, (0, 0), (2, 16))
    for i in range(1, 3):
        total += ct.sum(rows + 1)
        rows = ct.load(x, (i, 0), (2, 16))
    return total + ct.sum(rows + 1)


def product(x):
    total = ct.zeros((8, 8), f32)
    for k in range(ct.cdiv(x.shape[1], 4)):
        part = ct.load(x, (0, k), (8, 4)) + 1
        total = ct.mma(part, part.T, total)
    return total


def placed_inside_the_loop(x):
    """The edge is the same in every iteration, though a load and a branch in the loop say where it is."""
    total = ct.zeros((1, 16), f32)
    for i in range(x.shape[0]):
        total += ct.load(x, (i, 0 if x[0, 0] < 0 else 1), (1, 16))
    return total


def placed_inside_an_unrolled_loop(x):
    total = ct.zeros((1, 16), f32)
    for i in ct.static_iter(range(5)):
        total += ct.load(x, (i, ct.int32(x[0, 0] > 0)), (1, 16))
    return total


def test_edges_pass_through_loops(run):
    x = -np.abs(normal(5, 11)) - 2
    check(run, (x,), [
        (lambda x: ct.max(ct.sum(column_sums(x), 0)), (x - 1).sum(0).max()),
        (lambda x: ct.max(window_sums(x), 1), [(x - 1)[max(i - 1, 0) : i + 2].sum(0).max() for i in range(5)]),
        (lambda x: read_ahead(x), (x + 1).sum()),
        (lambda x: ct.max(placed_inside_the_loop(x)), x.sum(0).max()),
        (lambda x: ct.max(placed_inside_an_unrolled_loop(x)), x.sum(0).max()),
        (lambda x: ct.min(product(x), 1), ((x + 1) @ (x + 1).T).min(1)),
    ])  # fmt: skip
