"""Turns a `while` loop that counts into a `for` loop, whose later iterations a back end can look ahead to.

    while i < n:                      do:
        work(i)              ->           for c in range(i, n, 256): work(c); i = c + 256
        i += 256                      while i < n

The outer loop repeats only if `i` wraps, and is left out where ranges show that it cannot. A loop that counts down
counts `~i` up. Assumes that invariant scalars are hoisted, and changes no result. Declines unless the limit and the
step are invariant, and the step is known to lead towards the limit.
"""

from __future__ import annotations

from typing import NamedTuple

from cutile.analysis.ranges import Range, Ranges
from cutile.base.dtypes import int32, int64
from cutile.ir import Block, Builder, Fn, Kernel, Op, Value, ops
from cutile.ir.functions import MIRRORED
from cutile.ir.rewriting import Substitution, clone_op, rewrite, values_inside


class _Count(NamedTuple):
    """The loop goes on while `carried[slot] fn limit`, and moves that value `step` towards the limit."""

    slot: int
    fn: Fn
    limit: Value
    step: Value
    may_wrap: bool

    @property
    def is_upward(self) -> bool:
        return self.fn in (Fn.LT, Fn.LE)


def count_while_loops(kernel: Kernel) -> None:
    """Leaves dead code behind."""
    if not any(isinstance(op, ops.Loop) for op in kernel.body.walk()):
        return
    ranges = Ranges(kernel)

    def convert(builder: Builder, loop: Op) -> tuple[Value, ...] | None:
        if not (isinstance(loop, ops.Loop) and (count := _count_of(loop, ranges))):
            return None
        if not count.may_wrap:
            return _for_loop(builder, loop, count, loop.initial)
        with builder.inside(Block(tuple(Value(value.type, value.name) for value in loop.carried))) as body:
            results = _for_loop(builder, loop, count, body.arguments)
            body.yields = (builder.apply(count.fn, results[count.slot], count.limit), *results)
        return builder.add(ops.Loop(loop.initial, body), *(value.type for value in loop.initial))

    rewrite(kernel.body, convert)


def _count_of(loop: ops.Loop, ranges: Ranges) -> _Count | None:
    match loop.body.ops:
        case [ops.Elementwise(fn, (counter, limit)) as test, ops.If(condition, then, Block(ops=[]) as ended) as branch]:
            if fn not in MIRRORED or not (test.result is condition is loop.again):
                return None
        case _:
            return None
    if counter not in loop.carried:
        fn, counter, limit = MIRRORED[fn], limit, counter
    if (branch.results, ended.yields) != (loop.next_values, loop.carried) or counter not in loop.carried:
        return None
    slot, is_upward = loop.carried.index(counter), fn in (Fn.LT, Fn.LE)
    match then.yields[slot].producer:
        case ops.Elementwise(move, (moved, step)) if moved is counter and move is (Fn.ADD if is_upward else Fn.SUB):
            pass
        case _:
            return None
    inside = values_inside(loop)
    if counter.dtype not in (int32, int64) or not inside.isdisjoint((limit, step)) or ranges[step].low < 1:
        return None
    # How far the counter's last value in the body may be from the end of its dtype.
    whole = Range.of(counter.dtype)
    room = (whole.high - ranges[limit].high if is_upward else ranges[limit].low - whole.low) + (fn in (Fn.LT, Fn.GT))
    return _Count(slot, fn, limit, step, may_wrap=ranges[step].high > room) if room else None


def _for_loop(builder: Builder, loop: ops.Loop, count: _Count, initial: tuple[Value, ...]) -> tuple[Value, ...]:
    def upward(value: Value) -> Value:
        return value if count.is_upward else builder.apply(Fn.SUB, builder.constant(-1, value.dtype), value)

    test, branch = loop.body.ops
    assert isinstance(branch, ops.If)
    start, stop = upward(initial[count.slot]), upward(count.limit)
    if count.fn in (Fn.LE, Fn.GE):
        stop = builder.apply(Fn.ADD, stop, 1)
    counter, *carried = (Value(value.type, value.name) for value in (loop.carried[count.slot], *loop.carried))
    with builder.inside(Block((counter, *carried))) as body:
        copies: Substitution = dict(zip(loop.carried, carried, strict=True))
        copies[loop.carried[count.slot]] = upward(counter)
        body.ops += [clone_op(op, copies) for op in (test, *branch.then.ops)]
        body.yields = tuple(copies.get(value, value) for value in branch.then.yields)
    return builder.add(ops.For(start, stop, count.step, initial, body), *(value.type for value in initial))
