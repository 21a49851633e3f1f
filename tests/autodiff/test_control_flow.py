"""Loops and branches, and the tapes that reverse them."""

import math

import numpy as np
import pytest

import cutile as ct
from cutile.autodiff.calculus import scratch
from tests.autodiff.support import ZERO, Int, blank, check, normal, on_cpu, softmax


def tapes(backward):
    launched = (zip(kernel.parameter_names, args, strict=True) for kernel, args in backward.launches)
    return {name: array.shape for pairs in launched for name, array in pairs if name.startswith("tape")}


def rnn_kernel():
    @ct.kernel
    def rnn(x, weight, out):
        state, w = ct.zeros((1, 8), ct.float64), ct.load(weight, (0, 0), (8, 8), padding_mode=ZERO)
        for t in range(x.shape[1]):
            state = ct.tanh(state @ w + ct.load(x, (ct.bid(0), t, 0), (1, 1, 8), padding_mode=ZERO).reshape((1, 8)))
        ct.store(out, (ct.bid(0), 0), state)

    return rnn


def rnn_in_numpy(x, weight):
    state = np.zeros((len(x), 8))
    for step in x.swapaxes(0, 1):
        state = np.tanh(state @ weight + step)
    return state


@pytest.mark.parametrize("steps", [1, 13])
def test_a_nonlinear_recurrence_has_a_slot_for_each_iteration(run_natively, steps):
    args = normal(2, steps, 8), normal(8, 8) / 3, blank(2, 8)
    backward = check(run_natively, rnn_kernel(), 2, args, rnn_in_numpy, inputs=(0, 1), outputs=(2,))
    assert tapes(backward) == {"tape_state": (2, steps, 8)}


def test_a_tape_that_is_too_short_holds_checkpoints(run, monkeypatch):
    monkeypatch.setattr(scratch, "BUDGET_BYTES", 0)
    args = normal(2, 29, 8), normal(8, 8) / 2, blank(2, 8)
    backward = check(run, rnn_kernel(), 2, args, rnn_in_numpy, inputs=(0, 1), outputs=(2,))
    assert tapes(backward) == {"tape_state": (2, 8, 8)}


def test_a_while_loop_that_the_data_ends(run_natively):
    @ct.kernel
    def halve_until_small(x, out):
        value = ct.load(x, ct.bid(0), ())
        if value < 0:
            return
        while value > 1:
            value = value * 0.5 + ct.sin(value) * 0.1
        ct.store(out, ct.bid(0), value)

    def one(value):
        while value > 1:
            value = value * 0.5 + math.sin(value) * 0.1
        return max(value, 0)

    args = np.float64([0.5, 1e6, -3, 7]), blank(4)
    check(run_natively, halve_until_small, 4, args, np.vectorize(one, otypes="d"), inputs=(0,), outputs=(1,))


def test_nested_loops_with_steps_breaks_and_bounds_from_memory():
    def function(x, counts, sin, each=range):
        a, b = x, x * 2
        for i in each(1, counts, 2):
            for j in each(i):
                if j == 3:
                    break
                a, b = b, sin(a * b)
            if i == 3:
                continue
            a = a * b + 0.5
        return a + b

    @ct.kernel
    def kernel(x, counts, out):
        ct.store(out, ct.bid(0), function(ct.load(x, ct.bid(0), 4), ct.load(counts, ct.bid(0), ()), ct.sin))

    def reference(x):
        return np.concatenate([function(part, n, np.sin) for part, n in zip(x.reshape(3, 4), counts, strict=True)])

    counts = np.int32([0, 4, 8])
    check(on_cpu, kernel, 3, (normal(12), counts, blank(12)), reference, inputs=(0,), outputs=(2,))


def online_softmax(variant):
    @ct.kernel
    def kernel(x, values, out, chunk: Int):
        top, total, result = ct.float64(-math.inf), ct.float64(variant == "starts from one"), ct.float64(0)
        for j in range(ct.cdiv(x.shape[1], chunk)):
            scores = ct.load(x, (ct.bid(0), j), (1, chunk), padding_mode=ct.PaddingMode.NEG_INF)
            new_top = ct.maximum(top, ct.max(scores))
            weights, fade = ct.exp(scores - new_top), ct.exp(top - new_top)
            new_total = total * fade + ct.sum(weights)
            terms = ct.sum(weights * ct.load(values, j, chunk, padding_mode=ZERO))
            if variant == "normalises as it goes":
                result = (result * total * fade + terms) / new_total
            else:
                result = result * fade + terms
            top, total = new_top, new_total
        mean = result if variant == "normalises as it goes" else result / total
        ct.store(out, ct.bid(0), mean + (top if variant == "stores its maximum" else 0))

    return kernel


@pytest.mark.parametrize(
    ("variant", "needs_tape"),
    [("plain", False), ("starts from one", True), ("normalises as it goes", True), ("stores its maximum", True)],
)
def test_online_softmax_needs_a_tape_only_if_its_maximum_matters(variant, needs_tape):
    def reference(x, values):
        return softmax(x) @ values + (x.max(1) if variant == "stores its maximum" else 0)

    x = normal(3, 29) + np.arange(29) * [[0], [1], [40]]  # in the last row, early chunks underflow
    backward = check(
        on_cpu, online_softmax(variant), 3, (x, normal(29), blank(3), 8), reference, inputs=(0, 1), outputs=(2,)
    )
    assert bool(tapes(backward)) == needs_tape


def test_an_online_softmax_whose_last_chunk_has_absent_lanes_needs_no_tape():
    @ct.kernel
    def kernel(x, out):
        top, total = ct.float64(-math.inf), ct.float64(0)
        for j in range(ct.cdiv(x.shape[1], 8)):
            scores = ct.load(x, (ct.bid(0), j), (1, 8))
            new_top = ct.maximum(top, ct.max(scores))
            top, total = new_top, total * ct.exp(top - new_top) + ct.sum(ct.exp(scores - new_top))
        ct.store(out, ct.bid(0), top + ct.log(total))

    args = normal(3, 29), blank(3)
    assert not tapes(check(on_cpu, kernel, 3, args, lambda x: np.log(np.exp(x).sum(1)), inputs=(0,), outputs=(1,)))


@pytest.mark.parametrize(("carries_guarded", "taped"), [(True, []), (False, ["tape_top"])])
def test_a_softmax_that_guards_against_masked_chunks_tapes_at_most_its_maximum(carries_guarded, taped):
    @ct.kernel
    def kernel(x, starts, out):
        top, total, result = ct.float64(-math.inf), ct.float64(0), ct.float64(0)
        for j in range(x.shape[1] // 4):
            values = ct.load(x, (ct.bid(0), j), (1, 4), padding_mode=ZERO)
            scores = ct.where(4 * j + ct.arange(4) >= ct.load(starts, ct.bid(0), ()), values, -math.inf)
            new_top = ct.maximum(top, ct.max(scores))
            guarded = ct.where(new_top == -math.inf, 0, new_top)
            weights, fade = ct.exp(scores - guarded), ct.exp(top - guarded)
            total, result = total * fade + ct.sum(weights), result * fade + ct.sum(weights * values)
            top = guarded if carries_guarded else new_top
        ct.store(out, ct.bid(0), ct.where(total > 0, result / total, 0))

    def reference(x):
        return np.float64([softmax(x[0]) @ x[0], softmax(x[1, 9:]) @ x[1, 9:], 0])

    backward = check(
        on_cpu, kernel, 3, (normal(3, 12), np.int32([0, 9, 12]), blank(3)), reference, inputs=(0,), outputs=(2,)
    )
    assert list(tapes(backward)) == taped


def test_a_running_maximum_that_reaches_a_result_only_after_some_iterations():
    @ct.kernel
    def kernel(x, out):
        top, newer, older, total = ct.float64(-math.inf), ct.float64(0), ct.float64(0), ct.float64(0)
        for j in range(len(x) // 4):
            scores = ct.load(x, j, 4)
            top = ct.maximum(top, ct.max(scores))
            newer, older, total = ct.sum(ct.exp(scores - top)), newer, total + older
        ct.store(out, 0, total)

    def reference(x):
        return np.atleast_1d(np.exp(x[:4] - x[:4].max()).sum() + np.exp(x[4:8] - x[:8].max()).sum())

    check(on_cpu, kernel, 1, (normal(16), blank(1)), reference, inputs=(0,), outputs=(1,))


def test_a_loop_that_swaps_two_buffers_and_advances_a_slice():
    @ct.kernel
    def kernel(source, target, gains):
        for _ in range(3):
            ct.store(target, 0, ct.sin(ct.load(source, 0, 4)) * gains[0])
            source, target, gains = target, source, gains.slice(0, 1, len(gains))

    def reference(source, gains):
        second = np.sin(np.sin(source) * gains[0]) * gains[1]
        return second, np.sin(second) * gains[2]

    check(on_cpu, kernel, 1, (normal(4), blank(4), normal(3)), reference, inputs=(0, 2), outputs=(0, 1))


def test_a_running_maximum_that_follows_another():
    @ct.kernel
    def kernel(x, y, out):
        first, second, of_x, of_y = ct.float64(-math.inf), ct.float64(-math.inf), ct.float64(0), ct.float64(0)
        for j in range(len(x) // 4):
            a, b = ct.load(x, j, 4), ct.load(y, j, 4)
            new_first = ct.maximum(first, ct.max(a))
            new_second = ct.maximum(second, ct.max(b) + new_first)
            of_x = of_x * ct.exp(first - new_first) + ct.sum(ct.exp(a - new_first))
            of_y = of_y * ct.exp(second - new_second) + ct.sum(ct.exp(b - new_second))
            first, second = new_first, new_second
        out[0] = first + ct.log(of_x) + second + ct.log(of_y)

    def reference(x, y):
        return np.atleast_1d(np.log(np.exp(x).sum() * np.exp(y).sum()))

    args = normal(12) + np.arange(12), normal(12) - np.arange(12), blank(1)
    check(on_cpu, kernel, 1, args, reference, inputs=(0, 1), outputs=(2,))


def test_a_range_that_spans_more_than_its_dtype_holds(run_natively):
    @ct.kernel
    def kernel(x, out, start, stop, step):
        tile = ct.load(x, 0, 4)
        for _ in range(start, stop, step):
            tile = ct.sin(tile)
        ct.store(out, 0, tile)

    args = normal(4), blank(4), -(2**31), 2**31 - 1, 2**31 - 2
    check(run_natively, kernel, 1, args, lambda x: np.sin(np.sin(np.sin(x))), inputs=(0,), outputs=(1,))
