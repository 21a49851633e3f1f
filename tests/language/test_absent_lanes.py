"""Default padding takes no part in reductions, scans, sorts, products or accumulations."""

import contextlib
import math

import numpy as np
import pytest
from scipy import linalg

import cutile as ct

Int, f32 = ct.Constant[int], ct.float32


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def check(run, inputs, cases):
    """Each case is a function of the input arrays, and what it must give. Checked execution must not object."""
    functions = tuple(function for function, _ in cases)

    @ct.kernel
    def kernel(sources, targets):
        for i in ct.static_iter(range(len(functions))):
            result = functions[i](*sources).astype(f32)
            ct.store(targets[i], (0,) * targets[i].ndim, result)

    expected = [np.atleast_1d(np.asarray(want, np.float32)) for _, want in cases]
    outputs = tuple(np.zeros_like(want) for want in expected)
    with ct.checked_execution():
        run(kernel, 1, tuple(inputs), outputs)
    for function, got, want in zip(functions, outputs, expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-5, err_msg=f"line {function.__code__.co_firstlineno}")


def tile(x):
    return ct.load(x, (0, 0), (8, 16))


def softmax(t):
    e = ct.exp(t - ct.max(t, 1, keepdims=True))
    return e / ct.sum(e, 1, keepdims=True)


def test_reductions_scans_and_sorts(run):
    x = -np.abs(normal(5, 11)) - 1
    e = np.exp(x)
    check(run, (x,), [
        (lambda x: softmax(tile(x)), e / e.sum(1, keepdims=True)),
        (lambda x: ct.max(tile(x)), x.max()),
        (lambda x: ct.min(ct.sum(tile(x) + 9, 1)), (x + 9).sum(1).min()),
        (lambda x: ct.prod(tile(x), 0), x.prod(0)),
        (lambda x: ct.argmax(tile(x), 1), x.argmax(1)),
        (lambda x: ct.cumsum(tile(x) + 1, 1, reverse=True), (x + 1)[:, ::-1].cumsum(1)[:, ::-1]),
        (lambda x: ct.reduce(tile(x), 1, ct.maximum, -math.inf), x.max(1)),
        (lambda x: ct.sort(tile(x), 0, descending=True), -np.sort(-x, 0)),
        (lambda x: ct.topk(tile(x)[0], 3)[1], np.argsort(-x[0])[:3]),
        (lambda x: ct.sum(ct.sort(ct.flip(tile(x)[0])) + 1), (x[0] + 1).sum()),
    ])  # fmt: skip


def test_absence_follows_the_lanes(run):
    x, ids = -np.abs(normal(5, 11)) - 1, np.int32([3, 1, 4])
    check(run, (x, ids), [
        (lambda x, _: ct.max(tile(x).T, 0), x.max(1)),
        (lambda x, _: ct.max(ct.max(tile(x).reshape((8, 8, 2)), 2), 1), x.max(1)),
        (lambda x, _: ct.max(ct.cat((tile(x), tile(x) - 1), 1), 1), x.max(1)),
        (lambda x, _: ct.max(tile(x)[:, 3:], 1), x[:, 3:].max(1)),
        (lambda x, _: ct.max(ct.roll(tile(x), 7, 1), 1), x.max(1)),
        (lambda x, _: ct.max(ct.load(x, (0, 0), (8, 6), offset=(0, -2)), 1), x[:, :4].max(1)),
        (lambda x, ids: ct.sum(ct.gather(x, (0, ct.load(ids, 0, 8)))), x[0, ids].sum()),
        (lambda x, ids: ct.max(ct.load_advanced_indexing(x, (ct.load(ids, 0, 4), ct.Slice(2, 16)))), x[ids, 2:].max()),
        (lambda x, _: ct.max(tile(x) if ct.bid(0) == 0 else ct.zeros((8, 16), f32)), x.max()),
        (lambda x, _: ct.sum(tile(x) if ct.bid(0) == 1 else ct.ones((8, 16), f32)), 128),
    ])  # fmt: skip


def test_padding_that_was_chosen_takes_part(run):
    x = -np.abs(normal(8, 11)) - 1
    check(run, (x,), [
        (lambda x: ct.max(ct.load(x, (0, 0), (8, 16), padding_mode=ct.PaddingMode.ZERO)), 0),
        (lambda x: ct.sum(ct.where(ct.arange(16) < 11, tile(x), 7), 1), x.sum(1) + 35),
        (lambda x: ct.sum(ct.where((ct.arange(16) < 11) & (tile(x) < 0), 0, 1)), 40),
        (lambda x: ct.max(ct.gather(x, (0, ct.arange(16)))), 0),
    ])  # fmt: skip


def folded(x, combine, start, unrolled):
    total = ct.full(16, start, f32)
    if unrolled:
        for i in ct.static_iter(range(3)):
            total = combine(total, ct.load(x, i, 16))
    else:
        for i in range(3):
            total = combine(total, ct.load(x, i, 16))
    return total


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
    return ct.cat((a, b), 0)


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


@ct.kernel
def attention(q, k, v, out, tm: Int, tn: Int, dim: Int, causal: ct.Constant[bool]):
    i = ct.bid(0)
    query, top = ct.load(q, (i, 0), (tm, dim)), ct.full((tm, 1), -math.inf, f32)
    total, result = ct.zeros((tm, 1), f32), ct.zeros((tm, dim), f32)
    for j in range(ct.cdiv(k.shape[0], tn)):
        scores = ct.mma(query, ct.load(k, (j, 0), (tn, dim)).T, ct.zeros((tm, tn), f32))
        if causal and (j + 1) * tn > i * tm:
            scores = ct.where(i * tm + ct.arange(tm)[:, None] >= j * tn + ct.arange(tn), scores, -math.inf)
        new_top = ct.maximum(top, ct.max(scores, 1, keepdims=True))
        weights, fade = ct.exp(scores - new_top), ct.exp(top - new_top)
        total, top = total * fade + ct.sum(weights, 1, keepdims=True), new_top
        result = ct.mma(weights.astype(v.dtype), ct.load(v, (j, 0), (tn, dim)), result * fade)
    ct.store(out, (i, 0), result / total)


@pytest.mark.parametrize(("dim", "causal"), [(32, True), (48, False)])
def test_plain_attention_is_right_at_a_ragged_length(run, dim, causal):
    q, k = np.abs(normal(100, dim, dtype=np.float16)), -np.abs(normal(75, dim, dtype=np.float16))
    v, out = normal(75, dim, dtype=np.float16), np.zeros((100, dim), np.float32)
    with ct.checked_execution():
        run(attention, 2, q, k, v, out, 64, 32, dim, causal)
    weights = np.exp(q.astype(float) @ k.T) * (np.tri(100, 75) if causal else 1)
    np.testing.assert_allclose(out, weights / weights.sum(1, keepdims=True) @ v, atol=3e-3)


def test_other_uses_see_zero_and_are_reported(monkeypatch):
    @ct.kernel
    def shifted(x, out):
        ct.store(out, 0, ct.load(x, 0, 4) + 1)

    monkeypatch.delenv("CUTILE_CHECKED", raising=False)
    x, out = np.float32([5, 2]), np.zeros(4, np.float32)
    ct.launch(None, 1, shifted, (x, out))
    assert out.tolist() == [6, 3, 1, 1]
    with ct.checked_execution(), pytest.raises(ct.KernelFault, match="padding"):
        ct.launch(None, 1, shifted, (x, out))


def test_statistics_solvers_and_transforms_leave_absent_lanes_out(run):
    @ct.kernel
    def kernel(a, z, out):
        matrix, row = ct.load(a, (0, 0), (8, 8)), ct.load(z, 0, 8)
        results = (
            matrix.mean(0) + matrix.var() + matrix.all(1),
            ct.solve_triangular(ct.cholesky(matrix), matrix[0]),
            ct.fft(row) + row.prod() + row.std(),
            ct.searchsorted(ct.sort(matrix[0]), ct.arange(8)),
        )
        for i, result in enumerate(results):
            ct.store(out, (i, 0), result[None])

    a, z, out = 1 + 4 * np.eye(5), np.exp(1j * np.arange(5)), np.zeros((4, 5), complex)
    run(kernel, (1,), a, z, out)
    expected = (
        a.mean(0) + a.var() + 1,
        np.linalg.solve(np.linalg.cholesky(a), a[0]),
        np.fft.fft(z, 8)[:5] + z.prod() + z.std(),
        np.searchsorted(np.sort(a[0]), np.arange(5)),
    )
    np.testing.assert_allclose(out, expected, atol=1e-13)


def test_a_sort_carries_no_masks_and_its_absent_rows_stay_absent(run):
    @ct.kernel
    def least_ranks(x, out):
        ct.store(out, 0, ct.min(ct.argsort(ct.load(x, (0, 0), (4, 64))), 0))

    x, out = -np.tile(np.arange(64, dtype=np.float32), (3, 1)), np.zeros(64, np.int32)
    (loop,) = (line for line in least_ranks.inspect((x, out)).ir.splitlines() if "= for " in line)
    assert "bool_" not in loop
    run(least_ranks, 1, x, out)
    np.testing.assert_array_equal(out, np.arange(64)[::-1])


def test_a_result_that_ignores_its_operands_value_is_absent_all_the_same(run):
    x = normal(5, 11)
    functions = (
        lambda t: np.ones_like(t).sum() + np.full_like(t, 2).prod(0).sum() + (t.imag + 1).sum(),
        lambda t: (t.astype(np.int32) ** 0).sum() + np.isfinite(t.astype(np.int32)).sum(),
        lambda t: np.cumulative_prod(t, axis=1, include_initial=True).sum(0).mean(),
        lambda t: np.triu(t + 1).mean() + np.tril(t).std() + np.diag(t[0]).mean(),
    )
    check(run, (x,), [(lambda x, function=function: function(tile(x)), function(x)) for function in functions])


BINARY = {f for f in vars(np).values() if isinstance(f, np.ufunc) and (f.nin, f.nout, f.signature) == (2, 1, None)}
SETTLED_BY_ONE_OPERAND = {np.logical_and, np.logical_or}


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex64])
def test_no_value_of_one_operand_makes_the_others_absent_lanes_present(dtype):
    """Functions that are written with `where` might, as in `x ** 0` or `nextafter(x, nan)`."""

    def count(ragged, special, counts):
        x, y = ct.load(ragged, (0, 0), (8, 4)), ct.load(special, 0, 8)[:, None]
        results = function(x, y), function(y, x)
        for i, result in ct.static_iter(enumerate(results)):
            ct.store(counts, i, ct.sum(ct.where(result == result, 1, 1)))

    ragged, counts, tried = np.ones((8, 3), dtype), np.zeros(2, np.int32), set()
    special = np.array(
        [0, 1, -1, 2, *([-2, 3, 31, 32] if dtype is np.int32 else [-0.0, np.inf, -np.inf, np.nan])], dtype
    )
    for function in BINARY - SETTLED_BY_ONE_OPERAND | {np.isclose}:
        with contextlib.suppress(ct.TileTypeError, ct.UnsupportedCallError):  # kernels lack it, for this dtype
            ct.launch(None, 1, ct.kernel(count, backend="interpreter"), (ragged, special, counts))
            assert counts.tolist() == [24, 24], function
            tried.add(function)
    assert {np.power, np.isclose} < tried


def test_statistics_slopes_and_solvers_end_at_the_edge(run):
    x = normal(5, 11)
    functions = (
        lambda t: np.gradient(t, axis=1) + np.quantile(t, 0.3, 0) + np.trapezoid(t[0]),
        lambda t: np.linalg.det(np.cov(t)) + np.linalg.solve(np.cov(t), t[:, 0]),
    )
    check(run, (x,), [(lambda x, function=function: function(tile(x)), function(x)) for function in functions])


def test_diagonals_grids_and_coefficients_end_at_the_edge(run):
    x = normal(5, 11)
    functions = (
        lambda t: np.trace(np.exp(t)) + np.trace(np.exp(t.T)) + np.diagonal(t.T + 9, 1).min() + np.diag(t.T).mean(),
        lambda t: np.meshgrid(t[0], t[:, 0])[0].sum() + np.broadcast_arrays(t[:, :1], t[0])[0].sum(),
        lambda t: np.polyval(t[:, 0] + 1, t) + np.polyval(t[::-1, 0] + 1, t) + np.polyval(t, 0.5),
    )
    check(run, (x,), [(lambda x, function=function: function(tile(x)), function(x)) for function in functions])


def test_the_extremum_of_nothing_but_nans_is_nan(run):
    x = normal(5, 11)
    x[1], x[:, 3] = np.nan, np.nan
    check(run, (x,), [
        (lambda x: np.nanmax(tile(x), 1), np.fmax.reduce(x, 1)),
        (lambda x: np.nanmean(np.nanmin(tile(x), 0)), np.nanmean(np.fmin.reduce(x, 0))),
        (lambda x: np.isnan(np.nanmin(tile(x), 1)).sum(), 1),
    ])  # fmt: skip


def test_no_absent_lane_beats_a_nan(run):
    x, nans = normal(5, 11), np.full(37, np.nan, np.float32)
    x[1], x[:, 3] = np.nan, np.nan
    check(run, (x, nans), [
        (lambda x, _: ct.max(tile(x), 1), np.fmax.reduce(x, 1)),
        (lambda x, _: ct.min(tile(x).astype(ct.float16), 0), np.fmin.reduce(x.astype(np.float16), 0)),
        (lambda x, _: ct.max(ct.flip(tile(x), 1), 1), np.fmax.reduce(x, 1)),
        (lambda x, _: ct.max(ct.where(ct.arange(16) < 9, tile(x), math.nan), 1), np.fmax.reduce(x[:, :9], 1)),
        (lambda x, _: ct.max(ct.load(x, (0, 0), (8, 16), offset=(0, -2)), 1), np.fmax.reduce(x, 1)),
        (lambda x, _: ct.scan(tile(x), 1, ct.maximum, -math.inf, reverse=True)[:, 0], np.fmax.reduce(x, 1)),
        (lambda x, _: ct.argmax(tile(x), 1)[1], 0),
        (lambda _, nans: ct.max(ct.load(nans, 0, 64).reshape(8, 8)), np.nan),
        (lambda _, nans: folded(nans, ct.maximum, math.nan, False), nans[:16]),
        (lambda _, nans: folded(nans, ct.minimum, math.nan, True), nans[:16]),
    ])  # fmt: skip


def test_the_extremum_of_no_lanes_is_its_identity(run):
    @ct.kernel
    def extrema(x, out):
        i = ct.bid(0)
        ct.store(out, (i, 0), ct.max(ct.load(x, i, 8)))
        ct.store(out, (i, 1), ct.min(ct.load(x, 0, 8, offset=-8 * i)))

    run(extrema, 2, np.float32([-3, -2, -4]), out := np.zeros((2, 2), np.float32))
    assert out.tolist() == [[-2, -4], [-np.inf, np.inf]]


def test_a_ragged_softmax_reduces_no_mask():
    @ct.kernel
    def kernel(x):
        ct.store(x, (0, 0), softmax(tile(x)))

    assert kernel.inspect((normal(5, 11),)).ir.count("= reduce") == 2


def test_numpys_solvers_leave_absent_rows_absent(run):
    def matrix(a):
        return ct.load(a, (0, 0), (4, 4))

    a = np.float32([[4, 1, 2], [1, 5, 1], [2, 1, 6]])
    functions = (
        lambda a: np.trace(np.linalg.inv(a)) + np.linalg.inv(a).mean(),
        lambda a: np.linalg.solve(a, np.ones(len(a))).min() + np.linalg.solve(a, a[:, :2]).mean(),
        lambda a: np.diag(np.linalg.cholesky(a)).sum() + linalg.cholesky(a).mean(),
        lambda a: linalg.cho_solve(linalg.cho_factor(a), a[0] + 1).mean() + linalg.solve_triangular(a, a).mean(),
    )
    check(run, (a,), [(lambda a, function=function: function(matrix(a)), function(a)) for function in functions])


def test_slopes_start_at_the_first_lane_that_is_present(run):
    x = normal(7)
    check(run, (x,), [
        (lambda x: np.gradient(ct.load(x, 0, 6, offset=-1))[1:5], np.gradient(x)[:4]),
        (lambda x: np.gradient(ct.load(x, 0, 8)[::-1], np.arange(8) ** 2)[1:], np.gradient(x[::-1], np.r_[1:8] ** 2)),
    ])  # fmt: skip


def test_both_parts_of_a_complex_tile_are_absent(run):
    x = normal(5, 11)
    check(run, (x,), [
        (lambda x: (tile(x) + 1j).sum().imag, x.size),
        (lambda x: (2 + 1j * tile(x)).sum().real, 2 * x.size),
        (lambda x: (1j * tile(x)).mean().imag, x.mean()),
        (lambda x: ct.complex(3.0, tile(x)).cumsum(1).real[:5, -1], np.full(5, 33)),
        (lambda x: ((tile(x) + 1j) @ ct.ones((16, 2), f32)).imag[:5], np.full((5, 2), 11)),
    ])  # fmt: skip
