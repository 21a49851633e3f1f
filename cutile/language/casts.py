"""Casts.

Calling a dtype converts a scalar or a constant string: `ct.int16(5)` and `ct.float64("0.1")` are *strict* constants,
which have a dtype. Plain numbers are *loose*: they take the dtype of the tile that they meet.
"""

from __future__ import annotations

import math

from cutile.base import dtypes
from cutile.base.dtypes import DType, bool_, uint8
from cutile.base.enums import RoundingMode
from cutile.base.errors import TileTypeError
from cutile.ir import ops
from cutile.language import checks
from cutile.language.context import builder, host_operation, in_kernel, operation
from cutile.language.operands import (
    check_size,
    constant_of,
    convert_constant,
    describe,
    dtype_of,
    numeric,
    strictly,
    to_value,
)
from cutile.language.tile import DTypeLike, Rounding, Tile, TileLike, strict_constant


@operation
def astype(x: TileLike, dtype: DTypeLike, /, *, rounding_mode: Rounding = None) -> Tile:
    """Converts each element to `dtype`.

    Integers wrap; floats become integers by truncation, which is undefined out of range; anything non-zero is true.
    A complex tile becomes only bool or complex.
    `rounding_mode` is for casts between floats. At run time, overflow into an 8-bit or 4-bit float saturates.

    >>> ct.astype(ct.arange(4) * 0.75, ct.int8)
    [0, 0, 1, 2]
    """
    x, target = numeric(x), checks.dtype(dtype)
    if isinstance(x, Tile) and x.dtype is target:
        return x if constant_of(x) is not None or (value := strictly(to_value(x))) is to_value(x) else Tile(value)
    rounding = _cast_rounding(dtypes.float32 if isinstance(x, float) else dtype_of(x), target, rounding_mode)
    if (known := constant_of(x)) is not None and not target.pointee:
        return strict_constant(convert_constant(known, target, rounding), target)
    return Tile(builder().cast(to_value(x), target, rounding) if rounding else strictly(to_value(x, target)))


def _cast_rounding(source: DType, target: DType, mode: object) -> RoundingMode | None:
    if not (source.is_float and target.is_float):
        if mode is not None:
            raise TileTypeError(f"`rounding_mode` applies only between floats, not from {source} to {target}")
        return None
    allowed = _cast_modes(source, target)
    chosen = checks.member(mode or RoundingMode.RN, RoundingMode, allowed, f"a cast from {source} to {target}")
    return None if chosen is RoundingMode.RN else chosen


def _cast_modes(source: DType, target: DType) -> set[RoundingMode]:
    nearest, zero, away = RoundingMode.RN, RoundingMode.RZ, RoundingMode.RA
    every = {nearest, zero, away, RoundingMode.RM, RoundingMode.RP}
    from_scale = source is dtypes.float8_e8m0fnu
    match target:
        case dtypes.float8_e8m0fnu:
            return {zero, RoundingMode.RP}
        case dtypes.float64:
            return every
        case dtypes.float32 if not from_scale:
            return every - {away} if source is dtypes.float64 else every
        case dtypes.tfloat32 if not from_scale and source is not dtypes.float64:
            return {nearest, zero, away}
        case dtypes.float16 if source in (
            dtypes.bfloat16,
            dtypes.float8_e4m3fn,
            dtypes.float8_e5m2,
            dtypes.float4_e2m1fn,
        ):
            return every
        case dtypes.float32 | dtypes.tfloat32 | dtypes.float16 | dtypes.bfloat16:
            return {nearest, zero}
    return {nearest}


def convert_scalar(dtype: DType, x: object = 0, /) -> Tile:
    """What calling a dtype does."""
    if dtype is dtypes.float4_e2m1fn or dtype.pointee:
        raise TileTypeError(f"{dtype} cannot be called; use `ct.full` or `.astype`")
    if isinstance(x, str):
        try:
            x = complex(x) if dtype.is_complex else float(x) if dtype.is_float else int(x)
        except ValueError:
            raise TileTypeError(f"{x!r} does not spell a number of the dtype {dtype}") from None
    operand = numeric(x, f"The argument of {dtype}()")
    if isinstance(operand, Tile) and operand.shape:
        raise TileTypeError(f"{dtype}() converts scalars, not {describe(operand)}; use `.astype(ct.{dtype})`")
    known = constant_of(operand)
    return astype(operand, dtype) if known is None else strict_constant(convert_constant(known, dtype), dtype)


def _has_plain_bits(dtype: DType) -> DType:
    if dtype is bool_ or dtype.pointee or dtype.is_complex:
        raise TileTypeError(f"The bits of {dtype} cannot be reinterpreted; use `.astype`")
    return dtype


@operation
def bitcast(x: TileLike, /, dtype: DTypeLike) -> Tile:
    """The same bits as another dtype of the same width.

    >>> f"{ct.bitcast(ct.ones(1, ct.float32), ct.uint32):#x}"
    [0x3f800000]
    """
    value, target = to_value(numeric(x)), _has_plain_bits(checks.dtype(dtype))
    if _has_plain_bits(value.dtype).bitwidth != target.bitwidth:
        raise TileTypeError(
            f"Cannot bitcast {value.dtype} to {target}, as their widths differ; "
            "use `ct.pack_to_bytes` and `ct.unpack_from_bytes`"
        )
    return Tile(builder().bitcast(value, target))


@operation
def pack_to_bytes(x: TileLike, /) -> Tile:
    """The bytes of a tile as a uint8 vector: in row-major order, little-endian, and low nibble first.

    >>> ct.pack_to_bytes(ct.astile((1, 515), dtype=ct.int16))
    [1, 0, 3, 2]
    """
    value = to_value(numeric(x))
    _has_plain_bits(value.dtype)
    return _repack(Tile(builder().reshape(value, (value.type.size,))), uint8)


@operation
def unpack_from_bytes(x: Tile, /, dtype: DTypeLike) -> Tile:
    """The vector of `dtype` that a uint8 vector holds; the inverse of `pack_to_bytes`.

    >>> ct.unpack_from_bytes(ct.astile((1, 0, 3, 2), dtype=ct.uint8), ct.int16)
    [1, 515]
    >>> ct.unpack_from_bytes(ct.pack_to_bytes(ct.int16(0x7F21)), ct.int4)
    [1, 2, -1, 7]
    """
    if not isinstance(x, Tile) or x.dtype is not uint8 or x.ndim != 1:
        raise TileTypeError(f"unpack_from_bytes() takes a uint8 tile of rank 1, not {describe(x)}")
    return _repack(x, _has_plain_bits(checks.dtype(dtype)))


def _repack(vector: Tile, dtype: DType) -> Tile:
    count, spare_bits = divmod(math.prod(vector.shape) * vector.dtype.bitwidth, dtype.bitwidth)
    if spare_bits:
        raise TileTypeError(f"The last {spare_bits} bits of {describe(vector)} do not fill one {dtype}")
    if vector.dtype is dtype:
        return vector
    return Tile(builder().value(ops.Bitcast(to_value(vector)), dtype, check_size((count,))))


@host_operation
def foreign_pointer_dtype(pointee_dtype: DTypeLike) -> DType:
    """The dtype of an opaque pointer, such as `Array.foreign_pointer`. It also works on the host.

    >>> vector.foreign_pointer.dtype == ct.foreign_pointer_dtype(ct.int32)
    True
    """
    pointee = dtypes.recognize_dtype(pointee_dtype)
    if pointee is None or pointee.pointee:
        error = TileTypeError if in_kernel() else TypeError
        raise error(f"A foreign pointer points to a numeric dtype, not to {describe(pointee_dtype)}")
    return dtypes.pointer_to(pointee)
