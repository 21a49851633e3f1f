"""Printing and run-time assertions.

Each block prints once for each call, to the process's standard output; on a GPU the text appears at the next
synchronisation. Run-time bools print as 0 or 1, floats as by `%f`, and tiles as nested brackets.
"""

from __future__ import annotations

import re

from cutile.base.dtypes import bool_, float32, float64, int4, int32, uint4
from cutile.base.errors import TileTypeError
from cutile.ir import Value, ops
from cutile.language import checks
from cutile.language.context import builder, operation
from cutile.language.operands import constant_of, describe, dtype_of, numeric, to_value
from cutile.language.text import Text, concatenate, field, parts_of, to_text
from cutile.language.tile import TileLike

_CONVERSION = re.compile(r"%(?:(?P<modifiers>[-+ #0]*\d*(?:\.\d*)?)(?:hh|h|ll|l)?(?P<letter>[diouxXeEfFgGaA])|%)")


@operation
def print(*args: object, sep: str = " ", end: str = "\n") -> None:
    """Prints as Python does; the builtin `print` is the same.

    An f-string's field takes the spec `[<>^][+ -][#][0][width][.precision][diouxXeEfFgGaA]`, for each element.

    >>> ct.print("block", ct.bid(0), f"has {ct.arange(2) / 3:.2f}")
    block 0 has [0.00, 0.33]
    """
    _emit(concatenate((concatenate(map(to_text, args), checks.string(sep, "`sep`")), checks.string(end, "`end`"))))


@operation
def printf(format: str, *args: TileLike) -> None:
    r"""Prints tiles and scalars by a constant C format, which has numeric conversions only. It adds no newline.

    >>> ct.printf("%02d%% of %.1f\n", ct.arange(2), 2.5)
    [00, 01]% of 2.5
    """
    literals = _CONVERSION.split(checks.string(format, "The format"))[::3]
    if any("%" in literal for literal in literals):
        raise TileTypeError(
            f"The format {format!r} may hold only %% and conversions that end in one of diouxXeEfFgGaA; "
            "`print` takes strings"
        )
    conversions = list(_CONVERSION.finditer(format))
    if (count := sum(bool(conversion["letter"]) for conversion in conversions)) != len(args):
        raise TileTypeError(f"The format {format!r} has {count} conversions, but {len(args)} values were given")
    values = iter(args)
    pieces: list[str | Text] = [literals[0]]
    for conversion, literal in zip(conversions, literals[1:], strict=True):
        modifiers, letter = conversion.groups()
        pieces += [field(numeric(next(values), "A printed value"), modifiers, letter) if letter else "%", literal]
    _emit(concatenate(pieces))


def _emit(text: str | Text) -> None:
    parts = parts_of(text)
    fields = parts[1::2]
    builder().add(ops.Print(parts[::2], tuple(_printable(f.value) for f in fields), tuple(f.format for f in fields)))


def _printable(x: TileLike) -> Value:
    dtype = float64 if isinstance(x, float) else dtype_of(x)
    return to_value(
        x, int32 if dtype in (bool_, int4, uint4) else float32 if dtype.is_float and dtype is not float64 else dtype
    )


@operation
def assert_(cond: TileLike, /, message: str | None = None) -> None:
    """Aborts the kernel, with a constant message, if any element of a bool tile is false. It is never compiled out.

    >>> ct.assert_(ct.arange(4) < vector.shape[0], "the vector is too short")
    """
    cond, text = numeric(cond, "The condition"), "" if message is None else checks.string(message, "The message")
    if dtype_of(cond) is not bool_:
        raise TileTypeError(f"The condition must hold bools, not be {describe(cond)}; compare it with 0")
    if not constant_of(cond):
        builder().add(ops.Assert(to_value(cond), text))
