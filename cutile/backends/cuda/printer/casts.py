"""Converts the elements that a thread holds, two at a time where that takes fewer instructions."""

from __future__ import annotations

from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.printer import scalars
from cutile.backends.cuda.printer.elements import Elements, Expression, Pairs
from cutile.backends.cuda.printer.printer import Printer
from cutile.base.dtypes import DType, float16, unsigned_of_width
from cutile.base.enums import RoundingMode


def converted(
    p: Printer,
    elements: Elements,
    source: DType,
    target: DType,
    layout: Layout,
    high: int,
    rounding: RoundingMode | None = None,
    hint: str = "converted",
) -> Elements:
    """`high` is the register bit of `layout` that tells the two of a pair apart, or 0 for no pairs."""
    if source is target:
        return elements
    if high and source in scalars.BY_WAY_OF_FLOAT16 and target.is_float and target is not float16:
        elements, source = converted(p, elements, source, float16, layout, high, hint="halves"), float16

    def word(low: Index) -> str | None:
        return scalars.cast_pair(
            source, target, rounding, elements.at(low), elements.at(low ^ high), p.target.capability
        )

    if not (high and word(Index())):
        return Expression(lambda index: f"({scalars.cast(source, target, rounding, elements.at(index))})")
    words = Expression(lambda low: f"({word(low)})")
    return Pairs(p.copy(hint, unsigned_of_width(2 * target.bitwidth), words, layout.without([high])), high, target)
