"""Small facts and edits of counted loops."""

from __future__ import annotations

from collections.abc import Iterator

from cutile.analysis.ranges import Range, Ranges
from cutile.backends.cuda.structure import contains
from cutile.base.dtypes import int64, uint64
from cutile.ir import Block, Builder, Fn, Kernel, LoopLike, Op, TileType, Value, ops
from cutile.ir.rewriting import rewrite

_LIKELY_TRIPS = 32
_MAX_SPAN, _SMALL_STEP = 1 << 62, 1 << 16


def constant_trips(loop: ops.For) -> int | None:
    start, stop, step = (ops.constant_of(value) for value in loop.steering)
    return None if start is None or stop is None or step is None else len(range(int(start), int(stop), int(step)))


def likely_trips(loop: Op) -> int:
    """For prices. A loop whose bounds are not known is taken to be long."""
    trips = constant_trips(loop) if isinstance(loop, ops.For) else None
    return _LIKELY_TRIPS if trips is None else trips


def has_headroom(loop: ops.For, ranges: Ranges, steps: int) -> bool:
    """Whether `make_headroom` can let the counter run this many steps past its stop."""
    return _overshoot(loop, ranges, steps).fits(int64)


def make_headroom(builder: Builder, loop: ops.For, ranges: Ranges, steps: int) -> None:
    """Counts in int64 if the counter could overflow when it runs this many steps past its stop."""
    narrow = loop.counter
    if _overshoot(loop, ranges, steps).fits(narrow.dtype):
        return
    loop.start, loop.stop, loop.step = (builder.cast(value, int64) for value in loop.steering)
    loop.body.arguments = (Value(TileType(int64), narrow.name), *loop.carried)
    narrowing = ops.Cast(loop.counter, location=loop.location)
    narrowing.define(narrow)
    loop.body.ops.insert(0, narrowing)


def count_from_zero(kernel: Kernel) -> None:
    """Gives headroom to loops between any two int64 bounds, such as the offsets of a sparse row.

        for i in range(start, stop)    ->    for n in range(min(stop - start, _MAX_SPAN)): i = start + n

    Their span is cut to `_MAX_SPAN`, which no loop with a small step can live to see.
    """
    loops = [op for op in kernel.body.walk() if isinstance(op, ops.For) and op.counter.dtype is int64]
    ranges = Ranges(kernel) if loops else None
    chosen = {x for x in loops if ranges and ranges[x.stop].high > _MAX_SPAN and ranges[x.step].high <= _SMALL_STEP}

    def rebase(builder: Builder, loop: Op) -> None:
        if isinstance(loop, ops.For) and loop in chosen:
            start, counter = loop.start, loop.counter
            span = builder.cast(builder.apply(Fn.SUB, builder.apply(Fn.MAX, loop.stop, start), start), uint64)
            loop.start = builder.constant(0, int64)
            loop.stop = builder.cast(builder.apply(Fn.MIN, span, _MAX_SPAN), int64)
            loop.body.arguments = (Value(counter.type), *loop.carried)
            position = ops.Elementwise(Fn.ADD, (start, loop.counter), location=loop.location)
            position.define(counter)
            loop.body.ops.insert(0, position)

    if chosen:
        rewrite(kernel.body, rebase)


def _overshoot(loop: ops.For, ranges: Ranges, steps: int) -> Range:
    return Range(0, max(ranges[loop.start].high, ranges[loop.stop].high, 0) + steps * ranges[loop.step].high)


def innermost_loops(block: Block) -> list[ops.For]:
    loops = (op for op in block.walk() if isinstance(op, ops.For))
    return [loop for loop in loops if not contains(loop.body, LoopLike)]


def outermost_loops(block: Block) -> Iterator[Op]:
    """The loops that only branches enclose."""
    for op in block.ops:
        if isinstance(op, ops.If):
            for branch in op.blocks:
                yield from outermost_loops(branch)
        elif isinstance(op, ops.For | ops.Loop):
            yield op
