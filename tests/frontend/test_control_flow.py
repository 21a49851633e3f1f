"""Branches, loops and jumps compute what Python does, and become the IR that one would write by hand."""

import numpy as np
import pytest

import cutile as ct
from cutile.ir import ops
from tests.frontend.support import (
    INT,
    VECTOR,
    assert_like_python,
    compile_call,
    compiles,
    ir_of,
    like_python,
    ops_of,
    refused,
)


def elif_chain(n):
    if n < 0:
        x = -1
    elif n == 0:
        x = 10
    elif n % 2:
        x = n * 3
    else:
        x = n // 2
    return x


def nested_returns(n):
    x = n
    if n > 1:
        if n == 4:
            return 40
        x += 100
    elif n == 0:
        return 7
    return x + 1


def skips_and_stops(n):
    total = 0
    for i in range(20):
        if i % 3 == 0:
            continue
        if i > n:
            if i % 2:
                break
            total += 100
        total += i
    return total


def while_with_jumps(n):
    total = 0
    while n > 0:
        n -= 1
        if n == 5:
            continue
        if n == 1:
            break
        total += n
    return total * 10 + n


def returns_from_nested_loops(n):
    for i in range(n):
        j = 0
        while j < i:
            if i * j == 12:
                return i * 100 + j
            if j == 4:
                break
            j += 1
    return -1


def set_before_every_break(n):
    while True:
        if n > 4:
            found = n * 2
            break
        if n == 0:
            found = -5
            break
        n += 1
    return found


def retyped_before_break(n):
    x = 0
    while True:
        if x > n:
            x = x + 0.5
            break
        x += 1
    return x


def keeps_last_counter(n):
    i = 77
    for i in range(1, n, 2):  # noqa: B007
        pass
    return i


def swaps(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a
    pair = (a, (b, "tag"))
    for _ in range(n):
        pair = (pair[1][0] + pair[0], (pair[0], "tag"))
    return pair[0]


def bounds_are_read_once(n):
    count = 0
    for i in range(n):
        n += 1
        i += 5
        count += i
    return count


def descends(n):
    digits = 0
    for i in range(n, 1, -2):
        digits = digits * 10 + i
    for i in range(3, n, -1):
        if i == 0:
            break
        digits = digits * 10 + i
    return digits


def run_time_step(n):
    total = 0
    for i in range(1, 3 * n, n if n else 1):
        total = total * 3 + i
    return total


def short_circuits(n):
    a = n != 0 and 12 // n > 2
    b = n == 0 or 12 % n == 0 or n == 7
    return a + 0 + 2 * b + 4 * (0 < n < 5 != n) + 8 * (not n) + (16 if n in (1, 2 + 1) else 0)


def jumps_in_unrolled_loop(n):
    total = 0
    for i, (a, b) in enumerate(zip((1, 2, 3, 4), (n, 5, n + 1, 7), strict=True), 1):
        if a == n:
            continue
        if b == 6:
            break
        if a + n == 12:
            return -1
        total += i * a * b
    return total


def test_control_flow_computes_what_python_does(run):
    assert_like_python(
        *(elif_chain, nested_returns, skips_and_stops, while_with_jumps, returns_from_nested_loops),
        *(set_before_every_break, retyped_before_break, keeps_last_counter, swaps, bounds_are_read_once),
        *(descends, run_time_step, short_circuits, jumps_in_unrolled_loop),
        run=run,
    )


def test_ranges_at_the_ends_of_int32_do_not_overflow(run):
    def up(n):
        count = 0
        for _ in range(2**31 - 10, 2**31 - 1, n):
            count += 1
            if count > 20:
                break
        return count

    def down(n):
        last = 0
        for i in range(-(2**31) + 9, -(2**31), -n):
            last = i
        return last

    def across(n):
        count = 0
        for _ in range(-(2**31), 2**31 - 1, 2**30 + n):
            count += 1
            if count > 20:
                break
        return count

    def wide(n):
        last = 2**40
        for i in range(2**40, 2**40 + 7, n):
            last = i
        return last

    assert_like_python(up, down, across, wide, inputs=(1, 2, 4, 100), run=run)


def test_a_plain_number_starts_a_tile_accumulator(run):
    @ct.kernel
    def accumulate(x, counts, out, narrow):
        total, top, odd, nested, count = 0.0, -float("inf"), 0.1, 0, 0
        for i in range(x.shape[0]):
            row = ct.load(x, (i, 0), (1, 4))
            total += row
            top = ct.maximum(top, row)
            if i % 2:
                odd += row.astype(ct.float64)
            for _ in range(2):
                nested += row
            count += ct.load(counts, (i, 0), (1, 4))
        ct.store(narrow, (0, 0), total)
        for i, result in enumerate((top, odd, nested, count)):
            ct.store(out, (i, 0), result)

    x = np.arange(-12, 0, dtype=np.float16).reshape(3, 4)
    out, narrow = np.zeros((4, 4)), np.zeros((1, 4), np.float16)
    run(accumulate, (1,), x, np.ones((3, 4), np.uint8), out, narrow)
    np.testing.assert_array_equal(narrow[0], x.sum(0))
    np.testing.assert_array_equal(out, [x.max(0), 0.1 + x[1].astype(float), 2 * x.sum(0), [3] * 4])


def test_arrays_are_selected_and_carried(run):
    @ct.kernel
    def ping_pong(a, b, steps):
        if steps == 0:
            return
        source, target = (a, b) if steps > 0 else (b, a)
        for _ in range(abs(steps)):
            ct.store(target, (0,), ct.load(source, (0,), (4,)) + 1)
            source, target = target, source

    for steps, expected in {0: (0, 10), 3: (2, 3), -1: (11, 10)}.items():
        a, b = np.zeros(4, np.int32), np.full(4, 10, np.int32)
        run(ping_pong, (1,), a, b, steps)
        assert (a[3], b[3]) == expected


def test_and_and_or_give_an_operand():
    assert_like_python(
        lambda n: n or 8,
        lambda n: n and 5,
        lambda n: (0 or n) + (3 and 5) + (None or 7),  # noqa: SIM222
        lambda n: n > 2 and n or -0.5,  # noqa: RUF021
        lambda n: n > 6 or n - 1 or n < 0 or 2**20,
        lambda n: (() or (n, 1))[0],  # noqa: SIM222
        lambda n: 2 if n and (n, n) else 3 + (not (n or "words")),  # noqa: SIM222
    )


@compiles
def test_a_number_and_a_flag_give_a_bool(n):
    assert (n and n > 2).dtype == (n > 2 or n < 0).dtype == ct.bool_
    assert (ct.int64(n) or 8).dtype == ct.int64


@like_python
def test_a_constant_that_every_break_agrees_on_stays_constant(n):
    pair = 2, n
    while True:
        if pair[1] > 4:
            pair = 1, pair[1]
            break
        if pair[1] < 0:
            pair = 1, 0
            break
        pair = pair[0] * 2, pair[1] + 1
    return (7, 8, 9)[pair[0]] + pair[1]


def test_lists_whose_arrays_differ_in_extent_are_chosen_and_carried(run):
    @ct.kernel
    def alternate(front, back, out):
        side = back if ct.bid(0) else front
        ct.store(out, (ct.bid(0), 0), ct.load(side[0], 0, 16, padding_mode=ct.PaddingMode.ZERO).sum())
        for step in range(1, 4):
            ct.store(out, (ct.bid(0), step), ct.load(front[0], 0, 16, padding_mode=ct.PaddingMode.ZERO).sum())
            front, back = back, front

    out = np.zeros((2, 4), np.int32)
    run(alternate, (2,), [np.ones(16, np.int32)], [np.full(16, 2, np.int32)[1:10:2]], out)
    assert out.tolist() == [[16, 16, 10, 16], [10, 16, 10, 16]]


# The shape of the IR


def test_a_plain_loop_is_a_for_that_carries_only_what_changes():
    def kernel(x, n):
        acc, same = ct.zeros((4,), ct.float32), n + 1
        for k in range(n):
            temporary = ct.load(x, (k,), (4,))
            if x.ndim == 2:
                same = 0
                break
            if k == 3:
                continue
            acc += temporary
        ct.store(x, (same,), acc)

    ir = ir_of(kernel, VECTOR, INT)
    (loop,) = ops_of(ir, ops.For)
    assert not ops_of(ir, ops.Loop)
    assert [value.name for value in loop.body.arguments] == ["k", "acc"]
    (load,) = ops_of(ir, ops.Load)
    assert (load.result.name, load.index) == ("temporary", (loop.counter,))
    assert all(op.location.function == "kernel" for op in ir.body.walk())


def test_an_early_return_puts_the_rest_in_the_other_arm():
    def kernel(x, n):
        if n > 0:
            return
        ct.store(x, (0,), ct.zeros((4,), ct.float32))

    (branch,) = ops_of(ir_of(kernel, VECTOR, INT), ops.If)
    assert not branch.results and not branch.then.ops
    assert isinstance(branch.otherwise.ops[-1], ops.Store)


def test_a_while_loop_goes_on_by_its_own_test():
    def count_down(n):
        while n > 0:
            n -= 1

    (loop,) = ops_of(compile_call(count_down), ops.Loop)
    assert loop.again is loop.body.ops[-1].condition
    assert len(loop.carried) == 1


def test_a_loop_that_strides_by_the_grid_counts_its_own_items():
    def kernel(x):
        for i in range(ct.bid(0), x.shape[0], 2 * ct.num_blocks(0)):
            ct.store(x, (i,), ct.zeros((4,), ct.float32))

    ir = ir_of(kernel, VECTOR)
    assert ops_of(ir, ops.Store)[0].index == (ops_of(ir, ops.For)[0].counter,)


# Joins


@compiles
def test_equal_constants_stay_constant(n):
    if n:
        size, unread = 4, 1
    else:
        size, unread = 4, "another type"  # noqa: F841
    assert ct.zeros((size,), ct.int32).shape == (4,)
    _ = 1 if n else None


@compiles
def test_only_the_chosen_branch_is_compiled(n):
    if n.dtype == ct.float32:
        undefined(n)  # noqa: F821
    assert (1 if n.ndim == 0 else undefined) == 1  # noqa: F821


@compiles
def test_the_counter_is_int64_if_a_bound_is(n):
    i = ct.zeros((4,), ct.float32)
    for i in range(ct.int8(1), ct.int64(n)):
        assert i.dtype == ct.int64
    for j in range(ct.int8(n)):
        assert j.dtype == ct.int32


@refused(ct.TileTypeError, "'x' has a type that depends on the path taken: 1, or 1.5")
def test_branches_do_not_promote(n):
    x = 1
    if n <= 0:
        pass
    else:
        x = 1.5
    return x


@refused(ct.TileTypeError, "depends on the path taken: the dtype int8, or the dtype int16")
def test_a_dtype_cannot_be_chosen_at_run_time(n):
    ct.zeros((4,), ct.int8 if n else ct.int16)


@refused(ct.TileTypeError, "a tuple whose item 1 is a run-time int32 scalar, or a tuple whose item 1 is None")
def test_the_part_that_differs_is_named(n):
    return ((2, n) if n else (3, None))[0]


@refused(ct.TileTypeError, "'x' is undefined on some of the paths")
def test_a_variable_that_one_branch_sets(n):
    if n:
        x = 1
    return x


@refused(ct.TileTypeError, "must be a constant")
def test_unequal_constants_become_run_time_values(n):
    ct.zeros((4 if n else 8,), ct.int32)


@refused(ct.TileTypeError, "'i' is undefined here unless the loop")
def test_the_counter_does_not_outlive_its_loop(n):
    for i in range(3):  # noqa: B007
        pass
    return i


@refused(ct.TileTypeError, "'s' changes its type in this loop.*int32.*float32")
def test_a_carried_variable_keeps_its_type(n):
    s = 0
    for _ in range(n):
        s += 1.5


@refused(ct.TileTypeError, r"'s' changes its type in this loop.*\(4,\)")
def test_a_typed_scalar_is_no_start_for_a_tile(n):
    s = ct.int32(0)
    while n:
        s += ct.arange(4)


@refused(ct.TileTypeError, "No such attribute 'oops'")
def test_an_error_in_a_loop_with_an_accumulator(n):
    s = 0.0
    for i in range(n):
        s += i.oops


@refused(ct.TileTypeError, "use `ct.where`")
def test_a_tile_is_no_condition(n):
    if ct.arange(1) < n:
        pass


@refused(ct.TileTypeError, "must be a scalar")
def test_chained_comparisons_take_scalars(n):
    return 0 < ct.arange(4) < n


@refused(ct.TileTypeError, "must not be zero")
def test_a_zero_step(n):
    range(0, n, 0)


@refused(ct.TileTypeError, "signed integer scalars, not a run-time uint32")
def test_an_unsigned_bound(n):
    range(ct.uint32(n))


@refused(ct.TileTypeError, "'for' takes a range, a tuple, a tile or")
def test_a_loop_over_a_scalar(n):
    for _ in n:
        pass


@refused(ct.TileSyntaxError, "Returning from a for loop is not supported.*after the loop too")
def test_returning_from_a_loop_or_falling_off_the_end(n):
    for i in range(n):
        if i > 3:
            return i


def test_a_kernel_returns_no_value():
    with pytest.raises(ct.TileTypeError, match="A kernel cannot return a value"):
        ir_of(lambda n: n + 1, INT)
