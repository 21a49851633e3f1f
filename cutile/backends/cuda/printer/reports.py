"""Lowerings of printing and assertions."""

from __future__ import annotations

import itertools
import operator

from cutile.analysis.flat_bits import bits_of
from cutile.backends.cuda.layouts.registers import THREAD, Layout
from cutile.backends.cuda.printer import scalars
from cutile.backends.cuda.printer.code import string_literal
from cutile.backends.cuda.printer.exchange import Slot, windows
from cutile.backends.cuda.printer.printer import Printer, is_leader, lower
from cutile.base.dtypes import DType, float64, uint64
from cutile.ir import Value, ops

_MAX_PRINTF_ARGUMENTS = 32
_FIRST_THREAD = [f"{THREAD} == 0"]

_Piece = tuple[str, list[str]]
"""Part of a format, and its arguments."""


@lower.register
def _assert(op: ops.Assert, p: Printer) -> None:
    layout, holds, place = p.layouts[op.condition], p.code.name("holds"), op.location
    p.code.line(f"bool {holds} = true;")
    with p.each(layout) as index:
        p.code.line(f"{holds} &= {p[op.condition].at(index)};")
    message, file, function = map(string_literal, (op.message, place.filename, place.function))
    with p.code.when([f"!{holds}", *is_leader(layout)]):
        p.code.line(f"__assertfail({message}, {file}, {place.line}, {function}, 1);")


@lower.register
def _print(op: ops.Print, p: Printer) -> None:
    """The first thread prints. Where that takes several calls, a lock keeps other blocks from coming between."""
    slots = iter(p.memory.exchanges.get(op, ()))
    locks = len(op.values) > _MAX_PRINTF_ARGUMENTS or any(value.type.size > 1 for value in op.values)
    if locks:
        p.code.line(f"if ({THREAD} == 0) set_print_lock(0, 1);")
    pieces = [_text(op.texts[0])]
    for value, spec, text in zip(op.values, op.formats, op.texts[1:], strict=True):
        pieces.append(_text("[" * len(value.shape)))
        if value.type.size > 1 or sum(len(arguments) for _, arguments in pieces) == _MAX_PRINTF_ARGUMENTS:
            _printf(p, pieces, _FIRST_THREAD)
            pieces = []
        if value.type.size > 1:
            _print_elements(p, next(slots), value, spec)
        else:
            pieces.append(_number(spec, value.dtype, p.scalar(value)))
        pieces.append(_text("]" * len(value.shape) + text))
    _printf(p, pieces, _FIRST_THREAD)
    if locks:
        p.code.line(f"if ({THREAD} == 0) set_print_lock(1, 0);")


def _print_elements(p: Printer, slot: Slot, tile: Value, spec: str) -> None:
    """Prints all but the outermost brackets."""
    with (
        windows(p, slot, p[tile]) as window,
        p.code.when(_FIRST_THREAD),
        p.code.loop(bits_of(window.size - 1), rolled=True) as step,
    ):
        position = p.code.constant("i32", "position", str(window.start ^ step))
        element = p.declare("element", tile.dtype, Layout(0, ())).name
        window.read(p, f"&{element}", position)
        separator = '", "'
        for depth, row_size in enumerate(itertools.accumulate(tile.shape[:0:-1], operator.mul), 1):
            separator = f'{position} % {row_size} == 0 ? "{"]" * depth}, {"[" * depth}" : {separator}'
        _printf(p, [("%s", [f'{position} == 0 ? "" : {separator}']), _number(spec, tile.dtype, element)], [])


def _printf(p: Printer, pieces: list[_Piece], conditions: list[str]) -> None:
    if text := "".join(text for text, _ in pieces):
        arguments = [string_literal(text), *(argument for _, arguments in pieces for argument in arguments)]
        with p.code.when(conditions):
            p.code.line(f"printf({', '.join(arguments)});")


def _text(text: str) -> _Piece:
    return text.replace("%", "%%"), []


def _number(spec: str, dtype: DType, element: str) -> _Piece:
    if dtype.is_float:
        wide = f"({element if dtype is float64 else scalars.cast(dtype, float64, None, element)})"
        return spec, [f"{wide} != {wide} ? F64_NAN : {wide}"]
    conversion = "u" if dtype is uint64 and spec[-1] in "di" else spec[-1]
    argument = f"i64({element})" if conversion in "di" else f"u64(u{max(dtype.bitwidth, 32)}({element}))"
    return f"{spec[:-1]}ll{conversion}", [argument]
