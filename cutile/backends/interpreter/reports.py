"""Lowerings of printing and assertions."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from cutile.backends.host import faults
from cutile.backends.interpreter.casts import cast
from cutile.backends.interpreter.frame import Frame, Step
from cutile.backends.interpreter.tiles import Tile, first_true
from cutile.base.dtypes import DType, float64
from cutile.ir import ops

_DEFAULT_FORMATS = ("%d", "%u", "%f")

# Python's own % lacks the conversion `a`, and differs from C's on `#o`, on `08f` of infinity and more.
_snprintf = ctypes.pythonapi["PyOS_snprintf"]
_snprintf.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p


def print_(op: ops.Print) -> Step:
    def step(frame: Frame) -> None:
        pieces = [op.texts[0]]
        for value, spec, text in zip(op.values, op.formats, op.texts[1:], strict=True):
            pieces += _format_value(frame[value], value.dtype, spec), text
        print("".join(pieces), end="", flush=True)

    return step


def assert_(op: ops.Assert) -> Step:
    def step(frame: Frame) -> None:
        if not (condition := frame[op.condition]).all():
            raise faults.false_assertion(op, frame.block, first_true(~condition))

    return step


def _format_value(tile: Tile, dtype: DType, spec: str) -> str:
    if tile.size <= np.get_printoptions()["threshold"]:
        return _format_tile(tile, dtype, spec)
    if spec in _DEFAULT_FORMATS:
        return np.array2string(tile)
    return np.array2string(tile, formatter={"all": lambda element: _format_tile(element, dtype, spec)})


def _format_tile(tile: Tile, dtype: DType, spec: str) -> str:
    if tile.ndim:
        return f"[{', '.join(_format_tile(item, dtype, spec) for item in tile)}]"
    if dtype.is_float:
        double = cast(tile, dtype, float64)
        return _c_format(spec, ctypes.c_double(math.nan if math.isnan(double) else double))
    number, conversion = int(tile), spec[-1]
    if conversion not in "di":
        number %= 1 << max(dtype.bitwidth, 32)  # C widens narrower integers to int
    elif number >= 1 << 63:
        conversion = "u"
    return _c_format(f"{spec[:-1]}ll{conversion}", ctypes.c_longlong(number))


def _c_format(spec: str, number: object) -> str:
    def attempt(size_bytes: int) -> tuple[int, bytes]:
        buffer = ctypes.create_string_buffer(size_bytes)
        return _snprintf(buffer, size_bytes, spec.encode(), number), buffer.value

    length, _ = attempt(1)
    return attempt(length + 1)[1].decode()
