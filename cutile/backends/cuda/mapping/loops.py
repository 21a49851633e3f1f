"""Small facts and edits of counted loops."""

from __future__ import annotations

from collections.abc import Iterator

from cutile.analysis.ranges import Range, Ranges
from cutile.base.dtypes import int64
from cutile.ir import Block, Builder, Op, TileType, Value, ops

_LIKELY_TRIPS = 32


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


def _overshoot(loop: ops.For, ranges: Ranges, steps: int) -> Range:
    return Range(0, max(ranges[loop.start].high, ranges[loop.stop].high, 0) + steps * ranges[loop.step].high)


def outermost_loops(block: Block) -> Iterator[Op]:
    """The loops that only branches enclose."""
    for op in block.ops:
        if isinstance(op, ops.If):
            for branch in op.blocks:
                yield from outermost_loops(branch)
        elif isinstance(op, ops.For | ops.Loop):
            yield op
