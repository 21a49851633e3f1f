"""`range`, and how it becomes the upward count that the IR's loops have."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from cutile.base.dtypes import int32, int64, unsigned_of_width
from cutile.base.errors import TileTypeError
from cutile.frontend.values import FrontEndObject
from cutile.ir import Builder, Fn, TileType, Value, ops
from cutile.language.protocol import NUMERIC_OPERATORS, constant_of, describe, is_numeric, materialize, type_of

_KEEP_THE_SIGN = frozenset({Fn.ADD, Fn.MUL, Fn.FLOORDIV, Fn.CEILDIV, Fn.MOD, Fn.MIN, Fn.MAX, Fn.SHL, Fn.SHR})


@dataclass(frozen=True)
class Range(FrontEndObject):
    start: Any
    stop: Any
    step: Any

    def as_constant(self) -> range | None:
        bounds: list[Any] = [constant_of(bound) for bound in (self.start, self.stop, self.step)]
        return None if None in bounds else range(*bounds)


def make_range(*arguments: Any) -> Range:
    if not 1 <= len(arguments) <= 3:
        raise TileTypeError(f"range() takes 1 to 3 arguments, not {len(arguments)}")
    for argument in arguments:
        if not is_numeric(argument) or type_of(argument).shape or not type_of(argument).dtype.is_signed:
            raise TileTypeError(
                f"range() takes signed integer scalars, not {describe(argument)}; "
                "convert with ct.int32(...), or take a tile's only element with .item()"
            )
    start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
    if constant_of(step) == 0:
        raise TileTypeError("The step of a range must not be zero")
    return Range(start, stop, step)


class Count:
    """Counts up from `start` to `stop`.

    A descending range counts the complements of its items: `~i` reverses the order and, unlike `-i`, never overflows.
    """

    def __init__(self, builder: Builder, items: Range) -> None:
        self._builder = builder
        bounds = (items.start, items.stop, items.step)
        self.type = TileType(int64 if any(type_of(bound).dtype is int64 for bound in bounds) else int32)
        self.start, self.stop, self.step = (materialize(bound, self.type) for bound in bounds)
        self._complement: Value | None = None  # all ones to descend, else zero
        if (constant_of(items.step) or 0) < 0:
            self._complement = materialize(-1, self.type)
            self.step = materialize(NUMERIC_OPERATORS[operator.neg](items.step), self.type)
        elif not _is_non_negative(self.step):
            self._complement = builder.apply(Fn.SHR, self.step, self.type.dtype.bitwidth - 1)
            self.step = builder.apply(Fn.ABS, self.step)
        self.start, self.stop = self.item(self.start), self.item(self.stop)

    def item(self, counter: Value) -> Value:
        """The range's item for a value of the counter, and the other way round."""
        return counter if self._complement is None else self._builder.apply(Fn.XOR, counter, self._complement)

    def advance(self, counter: Value) -> Value:
        """For a counter below `stop`: the next one, or `stop` where adding the step might overflow."""
        builder = self._builder
        if ops.constant_of(self.step) == 1:
            return builder.apply(Fn.ADD, counter, self.step)
        unsigned = unsigned_of_width(self.type.dtype.bitwidth)
        distance = builder.bitcast(builder.apply(Fn.SUB, self.stop, counter), unsigned)
        has_next = builder.apply(Fn.GT, distance, builder.bitcast(self.step, unsigned))
        return builder.apply(Fn.SELECT, has_next, builder.apply(Fn.ADD, counter, self.step), self.stop)


def _is_non_negative(value: Value, depth: int = 4) -> bool:
    """Recognises the usual steps, such as the grid's extent, so that their loops stay plain."""
    match value.producer:
        case ops.Constant(value=number):
            return number >= 0
        case ops.GridExtent() | ops.BlockIndex():
            return True
        case ops.Cast(source=source):
            return source.dtype.bitwidth < value.dtype.bitwidth and _is_non_negative(source, depth)
        case ops.Elementwise(fn=fn, inputs=inputs) if fn in _KEEP_THE_SIGN and depth:
            return all(_is_non_negative(operand, depth - 1) for operand in inputs)
    return False
