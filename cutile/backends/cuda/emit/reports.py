"""Lowerings of printing and assertions."""

from __future__ import annotations

import itertools
import operator

from cutile.backends.cuda import scalars
from cutile.backends.cuda.emit.code import string_literal
from cutile.backends.cuda.emit.emitter import Emitter, leads, lower
from cutile.backends.cuda.emit.exchange import windows
from cutile.backends.cuda.emit.hazards import IN_PROGRAM_ORDER
from cutile.backends.cuda.layouts.bits import bits_of
from cutile.backends.cuda.layouts.registers import THREAD, Layout
from cutile.base.dtypes import DType, float64, uint64
from cutile.ir import Value, ops

_MAX_PRINTF_ARGUMENTS = 32
_FIRST_THREAD = [f"{THREAD} == 0"]

_Piece = tuple[str, list[str]]
"""Part of a format, and its arguments."""


@lower.register
def _assert(op: ops.Assert, e: Emitter) -> None:
    layout, holds, place = e.layouts[op.condition], e.code.name("holds"), op.location
    e.code.line(f"bool {holds} = true;")
    with e.each(layout) as index:
        e.code.line(f"{holds} &= {e[op.condition].at(index)};")
    message, file, function = map(string_literal, (op.message, place.filename, place.function))
    with e.code.when([f"!{holds}", *leads(layout)]):
        e.code.line(f"__assertfail({message}, {file}, {place.line}, {function}, 1);")


@lower.register
def _print(op: ops.Print, e: Emitter) -> None:
    """The first thread prints. Where that takes several calls, a lock keeps other blocks from coming between."""
    e.hazards.before(IN_PROGRAM_ORDER)
    locks = len(op.values) > _MAX_PRINTF_ARGUMENTS or any(value.type.size > 1 for value in op.values)
    if locks:
        e.code.line(f"if ({THREAD} == 0) set_print_lock(0, 1);")
    pieces = [_text(op.texts[0])]
    for value, spec, text in zip(op.values, op.formats, op.texts[1:], strict=True):
        pieces.append(_text("[" * len(value.shape)))
        if value.type.size > 1 or sum(len(arguments) for _, arguments in pieces) == _MAX_PRINTF_ARGUMENTS:
            _printf(e, pieces, _FIRST_THREAD)
            pieces = []
        if value.type.size > 1:
            _print_elements(e, value, spec)
        else:
            pieces.append(_number(spec, value.dtype, e.scalar(value)))
        pieces.append(_text("]" * len(value.shape) + text))
    _printf(e, pieces, _FIRST_THREAD)
    if locks:
        e.code.line(f"if ({THREAD} == 0) set_print_lock(1, 0);")


def _print_elements(e: Emitter, tile: Value, spec: str) -> None:
    """All but the outermost brackets."""
    with (
        windows(e, e[tile], tile.dtype, e.layouts[tile]) as window,
        e.code.when(_FIRST_THREAD),
        e.code.loop(bits_of(window.size - 1), rolled=True) as step,
    ):
        position = e.code.constant("i32", "position", str(window.start ^ step))
        element = e.declare("element", tile.dtype, Layout(0, ())).name
        window.read(e, f"&{element}", position)
        separator = '", "'
        for depth, row_size in enumerate(itertools.accumulate(tile.shape[:0:-1], operator.mul), 1):
            separator = f'{position} % {row_size} == 0 ? "{"]" * depth}, {"[" * depth}" : {separator}'
        _printf(e, [("%s", [f'{position} == 0 ? "" : {separator}']), _number(spec, tile.dtype, element)], [])


def _printf(e: Emitter, pieces: list[_Piece], conditions: list[str]) -> None:
    if text := "".join(text for text, _ in pieces):
        arguments = [string_literal(text), *(argument for _, arguments in pieces for argument in arguments)]
        with e.code.when(conditions):
            e.code.line(f"printf({', '.join(arguments)});")


def _text(text: str) -> _Piece:
    return text.replace("%", "%%"), []


def _number(spec: str, dtype: DType, element: str) -> _Piece:
    if dtype.is_float:
        wide = f"({element if dtype is float64 else scalars.cast(dtype, float64, None, element)})"
        return spec, [f"{wide} != {wide} ? F64_NAN : {wide}"]
    conversion = "u" if dtype is uint64 and spec[-1] in "di" else spec[-1]
    argument = f"i64({element})" if conversion in "di" else f"u64(u{max(dtype.bitwidth, 32)}({element}))"
    return f"{spec[:-1]}ll{conversion}", [argument]
