"""Splits a counted loop at a test of its counter, so that neither half branches.

Causal attention masks only its last iterations: `for j in range(n): ... if j >= limit: ...` becomes one loop up
to `limit` with no mask, and one from there with it.

Assumes that invariant scalars are hoisted. Guarantees that the same iterations run in the same order. Declines
unless the step is 1, the loop holds no other loop, and a branch directly in its body compares the counter with a
value from outside. A loop is split once at most, so code at most doubles.

Only Tile IR gets it. In the CUDA back end the test is a uniform branch, and splitting only doubles the compile time.
"""

from __future__ import annotations

from dataclasses import dataclass

from cutile.base.dtypes import bool_
from cutile.ir import Block, Builder, Fn, Op, Value, ops
from cutile.ir.functions import MIRRORED
from cutile.ir.rewriting import Substitution, clone_block, rewrite, substitute, values_inside
from cutile.passes.dead_code import remove_dead_code
from cutile.passes.simplification import simplify


@dataclass(frozen=True)
class _Test:
    """`condition` is `counter fn limit`."""

    condition: Value
    fn: Fn
    limit: Value


def split_loops(block: Block) -> None:
    if any(map(_test_of_counter, block.walk())):
        rewrite(block, _split)
        simplify(block)  # removes the branches, whose conditions are now constants
        remove_dead_code(block)


def _split(builder: Builder, loop: Op) -> tuple[Value, ...] | None:
    if not (isinstance(loop, ops.For) and (test := _test_of_counter(loop))):
        return None
    turn = test.limit  # the first counter for which the test has its later outcome
    if test.fn in (Fn.LE, Fn.GT):
        is_reached = builder.apply(Fn.LT, test.limit, loop.stop)  # and so adding 1 does not wrap
        turn = builder.apply(Fn.SELECT, is_reached, builder.apply(Fn.ADD, test.limit, 1), loop.stop)

    def half(start: Value, stop: Value, outcome: bool, initial: tuple[Value, ...]) -> tuple[Value, ...]:
        twins: Substitution = {}
        body = clone_block(loop.body, twins)
        substitute(body, {twins[test.condition]: builder.constant(outcome, bool_)})
        return builder.add(ops.For(start, stop, loop.step, initial, body), *(value.type for value in initial))

    holds_at_first = test.fn in (Fn.LT, Fn.LE)
    first_stop, second_start = builder.apply(Fn.MIN, loop.stop, turn), builder.apply(Fn.MAX, loop.start, turn)
    halfway = half(loop.start, first_stop, holds_at_first, loop.initial)
    return half(second_start, loop.stop, not holds_at_first, halfway)


def _test_of_counter(loop: Op) -> _Test | None:
    if not isinstance(loop, ops.For) or ops.constant_of(loop.step) != 1:
        return None
    if any(isinstance(op, ops.For | ops.Loop) for op in loop.body.walk()):
        return None
    inside = values_inside(loop)
    for op in loop.body.ops:
        match op:
            case ops.If(Value(producer=ops.Elementwise(fn, (left, right)))) if fn in MIRRORED:
                if left is loop.counter and right not in inside:
                    return _Test(op.condition, fn, right)
                if right is loop.counter and left not in inside:
                    return _Test(op.condition, MIRRORED[fn], left)
    return None
