"""Strings that hold run-time values: what f-strings, `str` and `repr` give in a kernel."""

from __future__ import annotations

import dataclasses
import enum
import re
import types
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cutile.base.dtypes import Category, DType
from cutile.base.errors import TileTypeError
from cutile.language.complex_numbers import imag, real
from cutile.language.context import current_trace
from cutile.language.operands import constant_of, describe, dtype_of, is_numeric, numeric
from cutile.language.tile import KernelObject, Tile, TileLike

_SPEC = re.compile(r"(?P<align>[<>^]?)(?P<sign>[+ -]?)(?P<rest>#?0?\d*(?:\.\d+)?)(?P<letter>[diouxXeEfFgGaA]?)")


@dataclass(frozen=True, eq=False)
class Field:
    value: TileLike
    format: str  # one C conversion, with no length modifier


@dataclass(frozen=True, eq=False, repr=False)
class Text(KernelObject):
    """Its parts alternate: a string, a field, a string, and so on to a last string."""

    _parts: tuple[str | Field, ...]

    def __repr__(self) -> str:
        return "<formatted string>"


def parts_of(text: str | Text) -> tuple[Any, ...]:
    return text._parts if isinstance(text, Text) else (text,)


def concatenate(pieces: Iterable[object], separator: str | Text = "") -> str | Text:
    """Gives a plain string if no piece holds a run-time value."""
    parts: list[Any] = [""]
    for count, piece in enumerate(pieces):
        if not isinstance(piece, str | Text):
            raise TileTypeError(f"Expected a string, not {describe(piece)}; convert it with `str`")
        for text in (separator, piece) if count else (piece,):
            first, *rest = parts_of(text)
            parts[-1:] = [parts[-1] + first, *rest]
    return Text(tuple(parts)) if len(parts) > 1 else str(parts[0])


def field(x: TileLike, modifiers: str = "", letter: str = "") -> Text:
    """A number under a C conversion. The letter defaults to the dtype's own."""
    dtype = dtype_of(x)
    if dtype.pointee:
        raise TileTypeError("Pointers cannot be printed")
    if dtype.is_complex:
        first, second = (field(part, modifiers, letter) for part in (real(x), imag(x)))
        return Text(parts_of(concatenate(("(", first, " + ", second, "j)"))))
    natural = "f" if dtype.is_float else "u" if dtype.category is Category.UNSIGNED else "d"
    if letter and (letter in "diouxX") == dtype.is_float:
        raise TileTypeError(f"The format '{letter}' does not apply to {dtype}; use '{natural}'")
    return Text(("", Field(x, f"%{modifiers}{natural if letter in ('', 'd', 'i') else letter}"), ""))


def format_field(x: object, spec: str = "") -> str | Text:
    """One field of an f-string. Even a constant takes the format of a run-time number."""
    method = type(x).__format__
    if isinstance(method, types.FunctionType) and method is not enum.Enum.__format__:
        return format(x, spec) if isinstance(x, enum.Enum) else concatenate([current_trace().call(method, x, spec)])
    if not is_numeric(x) or (isinstance(x, enum.Enum) and not spec):
        if spec:
            raise TileTypeError(f"The format spec '{spec}' applies only to numbers, not to {describe(x)}")
        return to_text(x)
    if not spec and (known := constant_of(x)) is not None and not isinstance(known, complex):
        return f"{known:f}" if isinstance(known, float) else f"{known:d}"
    if not (parsed := _SPEC.fullmatch(spec)):
        raise TileTypeError(
            f"The format spec '{spec}' is not of the form [<>^][+ -][#][0][width][.precision][diouxXeEfFgGaA]"
        )
    modifiers = "-" * (parsed["align"] == "<") + parsed["sign"].strip("-") + parsed["rest"]
    return field(numeric(x), modifiers, parsed["letter"])


def to_text(x: Any, as_repr: bool = False) -> str | Text:
    """`str(x)`, or `repr(x)`."""
    if isinstance(x, Tile):
        return field(x) if (known := constant_of(x)) is None else str(known)
    if isinstance(x, Text):
        return _quoted(x) if as_repr else x
    if isinstance(x, tuple):
        items = concatenate((to_text(item, as_repr=True) for item in x), ", ")
        return concatenate(("(", items, ",)" if len(x) == 1 else ")"))
    if isinstance(x, dict):
        entries = (concatenate((f"{key!r}: ", to_text(item, as_repr=True))) for key, item in x.items())
        return concatenate(("{", concatenate(entries, ", "), "}"))
    if dataclasses.is_dataclass(x) and not isinstance(x, type | DType | KernelObject):
        return _dataclass_text(x, as_repr)
    return repr(x) if as_repr else str(x)


def _quoted(text: Text) -> str | Text:
    """A field holds nothing that `repr` escapes, so all the literal parts decide the quotes together."""
    parts = list(parts_of(text))
    quote = repr("".join(parts[::2]))[0]
    escaped = ("".join("\\" + c if c == quote else repr(c)[1:-1] for c in literal) for literal in parts[::2])
    parts[::2] = escaped
    return concatenate((quote, Text(tuple(parts)), quote))


def _dataclass_text(instance: Any, as_repr: bool) -> str | Text:
    kind = type(instance)
    for method in (kind.__repr__,) if as_repr else (kind.__str__, kind.__repr__):
        if isinstance(method, types.FunctionType) and not is_generated(method):
            return concatenate([current_trace().call(method, instance)])
    owner = next(base for base in kind.__mro__ if "__repr__" in vars(base))  # with `repr=False`, it is inherited
    if not dataclasses.is_dataclass(owner):
        return f"<{kind.__qualname__} object>"
    shown = [f.name for f in dataclasses.fields(owner) if f.repr]
    entries = (concatenate((f"{name}=", to_text(getattr(instance, name), as_repr=True))) for name in shown)
    return concatenate((f"{kind.__qualname__}(", concatenate(entries, ", "), ")"))


def is_generated(method: Any) -> bool:
    """`dataclasses` compiles its methods from strings, and wraps `__repr__` against recursion."""
    function = getattr(method, "__wrapped__", method)
    return isinstance(function, types.FunctionType) and function.__code__.co_filename == "<string>"
