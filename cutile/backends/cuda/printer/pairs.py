"""Computes narrow floats two at a time, in words.

That takes half the instructions. It is also what keeps them right: ptxas 13.0 misreads selects and sign operations on
single halves that are then packed.
"""

from __future__ import annotations

from collections.abc import Callable

from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.printer import scalars
from cutile.backends.cuda.printer.code import bare
from cutile.backends.cuda.printer.elements import Expression, Pairs, word_of
from cutile.backends.cuda.printer.printer import Printer
from cutile.base.dtypes import float32, unsigned_of_width
from cutile.ir import Fn, Value, ops


def elementwise_in_pairs(op: ops.Elementwise, p: Printer, high: int) -> None:
    inputs, dtype, capability = [p[value] for value in op.inputs], op.result.dtype, p.target.capability
    if fields := _masked_fields(op, p, high):
        _bind(p, op.result, high, fields)
        return

    def word(low: Index) -> str:
        if op.fn is Fn.SELECT:
            choices = ", ".join(word_of(each, low, high) for each in inputs[1:])
            return f"select_pair({bare(inputs[0].at(low))}, {bare(inputs[0].at(low ^ high))}, {choices})"
        if native := scalars.elementwise_pair(op, [word_of(each, low, high) for each in inputs], capability):
            return native
        sides = [[each.at(index) for each in inputs] for index in (low, low ^ high)]
        first, second = (scalars.in_float32(op, operands) for operands in sides)
        if first and second and (rounded := scalars.cast_pair(float32, dtype, None, first, second, capability)):
            return rounded
        return "pair_of({}, {})".format(*(scalars.elementwise(op, operands) for operands in sides))

    _bind(p, op.result, high, word)


def _masked_fields(op: ops.Elementwise, p: Printer, high: int) -> Callable[[Index], str] | None:
    """The words of `x & mask | bits`, as `small_casts.py` writes it. Two nibbles of one byte come cheaper still."""
    match op:
        case ops.Elementwise(Fn.OR, (Value(producer=ops.Elementwise(Fn.AND, (field, mask))), bits)):
            constants = [ops.constant_of(value) for value in (mask, bits)]
        case _:
            return None
    if constants[0] is None or constants[1] is None:
        return None
    ending = ", ".join(f"{int(constant or 0) * 0x10001:#x}" for constant in constants)
    match field.producer:
        case ops.Cast(Value(producer=ops.Elementwise(Fn.SHR, (packed, shift)))) if packed.dtype.bitwidth <= 32:
            shifts, facts = p.role.facts[shift], p.role.facts
            is_one_byte = shifts.steps.get(high) == 4 and shifts.known_along([high]).divisor % 8 == 0
            if (
                constants[0] == 15
                and is_one_byte
                and facts[packed].steps.get(high) == 0
                and _in_place(p, packed, shift, like=op.result)
            ):
                return lambda low: f"and_or(nibbles_apart({p[packed].at(low)}, {p[shift].at(low)}), {ending})"
    if not _in_place(p, field, like=op.result):
        return None
    return lambda low: f"and_or({word_of(p[field], low, high)}, {ending})"


def _in_place(p: Printer, *tiles: Value, like: Value) -> bool:
    return all(not p.layouts.needs_layout(tile) or p.layouts[tile] == p.layouts[like] for tile in tiles)


def _bind(p: Printer, result: Value, high: int, word: Callable[[Index], str]) -> None:
    dtype, layout = unsigned_of_width(2 * result.dtype.bitwidth), p.layouts[result].without([high])
    p[result] = Pairs(p.copy(result.name, dtype, Expression(lambda low: f"({word(low)})"), layout), high, result.dtype)
