"""Computes narrow floats two at a time, in words.

That takes half the instructions. It is also what keeps them right: ptxas 13.0 misreads selects and sign operations on
single halves that are then packed.
"""

from __future__ import annotations

from collections.abc import Callable

from cutile.backends.cuda import scalars
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.printer.code import bare
from cutile.backends.cuda.printer.elements import Expression, Pairs, word_of
from cutile.backends.cuda.printer.printer import Printer
from cutile.base.dtypes import float32, unsigned_of_width
from cutile.ir import Fn, Value, ops


def elementwise_in_pairs(op: ops.Elementwise, p: Printer, high: int) -> None:
    inputs = [p[value] for value in op.inputs]

    def word(low: Index) -> str:
        if op.fn is Fn.SELECT:
            choices = ", ".join(word_of(each, low, high) for each in inputs[1:])
            return f"select_pair({bare(inputs[0].at(low))}, {bare(inputs[0].at(low ^ high))}, {choices})"
        if native := scalars.elementwise_pair(op, [word_of(each, low, high) for each in inputs], p.target.capability):
            return native
        sides = [[each.at(index) for each in inputs] for index in (low, low ^ high)]
        first, second = (scalars.in_float32(op, operands) for operands in sides)
        if first and second and (rounded := scalars.cast_pair(float32, op.result.dtype, None, first, second)):
            return rounded
        return "pair_of({}, {})".format(*(scalars.elementwise(op, operands) for operands in sides))

    _bind(p, op.result, high, word)


def cast_in_pairs(op: ops.Cast, p: Printer, high: int) -> bool:
    """Gives whether an instruction does that."""
    source = p[op.source]

    def word(low: Index) -> str:
        elements = source.at(low), source.at(low ^ high)
        return scalars.cast_pair(op.source.dtype, op.result.dtype, op.rounding, *elements) or ""

    if exists := bool(word(Index())):
        _bind(p, op.result, high, word)
    return exists


def _bind(p: Printer, result: Value, high: int, word: Callable[[Index], str]) -> None:
    dtype, layout = unsigned_of_width(2 * result.dtype.bitwidth), p.layouts[result].without([high])
    p[result] = Pairs(p.copy(result.name, dtype, Expression(lambda low: f"({word(low)})"), layout), high, result.dtype)
