"""Emits the arithmetic that numbers a grid's blocks and a loop's iterations from zero."""

from __future__ import annotations

from cutile.base.dtypes import int32, unsigned_of_width
from cutile.ir import Block, Builder, Fn, Op, TileType, Value, ops
from cutile.ir.rewriting import rewrite


def block_number(builder: Builder) -> Value:
    number = builder.value(ops.BlockIndex(2), int32)
    for axis in (1, 0):
        rows = builder.apply(Fn.MUL, number, builder.value(ops.GridExtent(axis), int32))
        number = builder.apply(Fn.ADD, rows, builder.value(ops.BlockIndex(axis), int32))
    return number


def reverse_blocks(kernel: Block) -> None:
    """Gives the first block the work of the last, and so on."""

    def rule(builder: Builder, op: Op) -> Value | None:
        if not isinstance(op, ops.BlockIndex):
            return None
        last = builder.apply(Fn.SUB, builder.value(ops.GridExtent(op.axis), int32), 1)
        return builder.apply(Fn.SUB, last, builder.value(ops.BlockIndex(op.axis), int32))

    rewrite(kernel, rule)


def trip_count(builder: Builder, loop: ops.For) -> Value:
    return _steps_to(builder, loop, builder.apply(Fn.MAX, loop.stop, loop.start), Fn.CEILDIV)


def iteration_number(builder: Builder, loop: ops.For) -> Value:
    return _steps_to(builder, loop, loop.counter, Fn.FLOORDIV)


def _steps_to(builder: Builder, loop: ops.For, end: Value, division: Fn) -> Value:
    """From a negative start, a few long steps may cover a distance that only the unsigned dtype holds."""
    start, dtype = ops.constant_of(loop.start), loop.counter.dtype
    if ops.constant_of(loop.step) != 1 and (start is None or start < 0):
        dtype = unsigned_of_width(dtype.bitwidth)
    distance = builder.cast(builder.apply(Fn.SUB, end, loop.start), dtype)
    return builder.cast(builder.apply(division, distance, builder.cast(loop.step, dtype)), loop.counter.dtype)


def counter_at(builder: Builder, loop: ops.For, iteration: Value) -> Value:
    return builder.apply(Fn.ADD, loop.start, builder.apply(Fn.MUL, iteration, loop.step))


def count_iterations(builder: Builder, loop: ops.Loop) -> tuple[Value, Value]:
    """Gives a `while` loop a counter: the number of the iteration, and in the end that of all iterations."""
    counter, count = Value(TileType(int32), "iteration"), Value(TileType(int32), "trips")
    loop.initial += (builder.constant(0, int32),)
    loop.body.arguments += (counter,)
    with builder.inside(loop.body):
        loop.body.yields += (builder.apply(Fn.ADD, counter, 1),)
    loop.define(*loop.results, count)
    return counter, count
