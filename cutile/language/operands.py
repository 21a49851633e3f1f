"""Numbers and tiles as operands: their dtypes, promotion, broadcasting, and conversion to IR values."""

from __future__ import annotations

import enum
import itertools
import math
from typing import Any, cast

import numpy as np

from cutile.base import dtypes, floats
from cutile.base.dtypes import Category, DType, bool_, float32, int32, int64, recognize_dtype, uint64
from cutile.base.enums import RoundingMode
from cutile.base.errors import TileTypeError, TileValueError
from cutile.ir import Shape, Value, ops
from cutile.language.context import builder, current_trace
from cutile.language.lowering.front_ops import MakeComplex, Strict
from cutile.language.tile import KernelObject, Number, Tile, TileLike, content_of, strict_constant

MAX_TILE_ELEMENTS = 1 << 24

_RESTRICTED_INTEGERS = (Category.RESTRICTED_SIGNED, Category.RESTRICTED_UNSIGNED)
_CLASS_RANK = {
    Category.BOOL: 0,
    **dict.fromkeys((Category.SIGNED, Category.UNSIGNED, *_RESTRICTED_INTEGERS), 1),
    **dict.fromkeys((Category.FLOAT, Category.RESTRICTED_FLOAT), 2),
    Category.COMPLEX: 3,
}


def from_host(x: Any) -> Any:
    """A NumPy scalar becomes a strict constant, and another library's dtype ours. Anything else stays."""
    if isinstance(x, np.generic) and (dtype := recognize_dtype(x.dtype)):
        return strict_constant(convert_constant(x.item(), dtype), dtype)
    return recognize_dtype(x) or x


def is_numeric(x: object) -> bool:
    return isinstance(x, Tile | int | float | complex) or (
        isinstance(x, np.generic) and recognize_dtype(x.dtype) is not None
    )


def numeric(x: object, what: str = "An operand") -> TileLike:
    """Checks that `x` is a tile or a number. Members of an `IntEnum` become plain numbers."""
    if type(x) not in (Tile, int, float, bool, complex):
        x = from_host(x)
        if isinstance(x, int | float):
            x = int(x) if isinstance(x, int) else float(x)
    if not isinstance(x, Tile | int | float | complex):
        advice = "; read it with `ct.load` or `ct.gather`" if hasattr(x, "strides") else ""
        raise TileTypeError(f"{what} must be a tile or a number, not {describe(x)}{advice}")
    return cast(TileLike, x)


def describe(x: object) -> str:
    """Words for `x` in an error message."""
    if isinstance(x, Tile):
        if (known := constant_of(x)) is not None:
            return f"the {x.dtype} constant {known}"
        return f"a tile of {x.dtype} with shape {x.shape}" if x.shape else f"a run-time {x.dtype} scalar"
    if isinstance(x, tuple):
        return f"a tuple of length {len(x)}"
    if isinstance(x, DType):
        return f"the dtype {x}"
    if isinstance(x, enum.Enum):
        return f"{type(x).__name__}.{x.name}"
    if isinstance(x, KernelObject | type | int | float | complex | str | None):
        return repr(x)
    return f"an object of type '{type(x).__name__}'"


def constant_of(x: object) -> Number | None:
    """The number that a loose or strict constant is."""
    content = content_of(x) if isinstance(x, Tile) else x
    return cast(Number, content) if isinstance(content, int | float | complex) else None


def is_complex_constant(x: object) -> bool:
    return isinstance(constant_of(x), complex)


def shape_of(x: TileLike) -> Shape:
    return x.shape if isinstance(x, Tile) else ()


def dtype_of(x: TileLike) -> DType:
    """A tile's dtype, or a loose constant's default one."""
    if isinstance(x, Tile):
        return x.dtype
    if isinstance(x, bool | float):
        return bool_ if isinstance(x, bool) else float32
    if is_complex_constant(x):
        return dtypes.complex64
    for dtype in (int32, int64, uint64):
        if int(x) in dtypes.integer_range(dtype):
            return dtype
    raise TileValueError(f"An integer constant of {x.bit_length()} bits fits no dtype; make it a float")


def promote_dtypes(a: DType, b: DType) -> DType | None:
    """The dtype in which two typed operands meet, if they can."""
    if a is b:
        return a
    if {a.category, b.category} & {Category.RESTRICTED_FLOAT, Category.POINTER, *_RESTRICTED_INTEGERS}:
        return None
    if a.is_complex or b.is_complex:
        return max(dtypes.complex_dtype(a), dtypes.complex_dtype(b), key=lambda dtype: dtype.bitwidth)
    if _CLASS_RANK[a.category] != _CLASS_RANK[b.category]:
        return max(a, b, key=lambda dtype: _CLASS_RANK[dtype.category])
    if a.category is not b.category or a.bitwidth == b.bitwidth:
        return None
    return max(a, b, key=lambda dtype: dtype.bitwidth)


def promote(*operands: TileLike) -> DType:
    """The dtype in which operands meet. A loose constant yields to a tile of its own class or a higher one."""
    typed = [x.dtype for x in operands if isinstance(x, Tile)]
    loose = [x for x in operands if not isinstance(x, Tile) and not any(_class_admits(dtype, x) for dtype in typed)]
    dtype, *others = typed + [dtype_of(x) for x in loose]
    for other in others:
        if (promoted := promote_dtypes(dtype, other)) is None:
            raise TileTypeError(f"{dtype} and {other} have no common dtype; convert one operand with `.astype`")
        dtype = promoted
    return dtype


def _class_admits(dtype: DType, loose: Number) -> bool:
    rank = next(rank for rank, kind in enumerate((bool, int, float, complex)) if isinstance(loose, kind))
    return _CLASS_RANK.get(dtype.category, -1) >= rank


def check_range(x: TileLike, dtype: DType) -> None:
    """A loose integer must fit the integer dtype that it is used as."""
    if isinstance(x, int) and _CLASS_RANK.get(dtype.category) == 1 and x not in (valid := dtypes.integer_range(dtype)):
        raise TileValueError(
            f"The constant {x} is out of the range of {dtype}, {valid[0]} to {valid[-1]}; "
            f"convert the other operand to a dtype that holds it, or write `ct.{dtype}({x})` to wrap it"
        )


def broadcast_shapes(*shapes: Shape) -> Shape:
    """By NumPy's rules."""
    if len(distinct := set(shapes) - {()}) <= 1:
        return distinct.pop() if distinct else ()
    columns = list(itertools.zip_longest(*map(reversed, shapes), fillvalue=1))
    if any(len(set(column) - {1}) > 1 for column in columns):
        raise TileTypeError(
            f"The shapes {' and '.join(map(str, shapes))} do not broadcast; "
            "aligned from the right, extents must be equal or 1 (`x[:, None]` adds an axis)"
        )
    return check_size(tuple(map(max, reversed(columns))))


def check_size(shape: Shape) -> Shape:
    if math.prod(shape) > MAX_TILE_ELEMENTS:
        raise TileTypeError(
            f"A tile of shape {shape} has more than {MAX_TILE_ELEMENTS} elements; use more blocks or a loop"
        )
    return shape


def check_broadcasts_to(x: TileLike, shape: Shape, what: str) -> None:
    own = shape_of(x)
    if len(own) > len(shape) or any(a not in (1, b) for a, b in zip(reversed(own), reversed(shape), strict=False)):
        raise TileTypeError(f"{what} has the shape {own}, which does not broadcast to {shape}")


def convert_constant(value: Number, dtype: DType, rounding: RoundingMode | None = None) -> Number:
    """An explicit cast, at compile time."""
    if dtype is bool_:
        return bool(value)
    if dtype.is_complex:
        real, imag = (floats.round_to(part, dtypes.real_dtype(dtype)) for part in (value.real, value.imag))
        return cast(Number, complex(real, imag))
    if is_complex_constant(value):
        raise _drops_imaginary_part(value, dtype)
    if dtype.is_float:
        form = floats.FORMATS[dtype]
        if (value < 0 and not form.has_sign) or (value != value and not form.has_nan):
            raise TileValueError(f"{dtype} cannot represent {value}")
        return floats.round_to(value, dtype, rounding)
    if isinstance(value, float) and not (math.isfinite(value) and int(value) in dtypes.integer_range(dtype)):
        raise TileValueError(f"The constant {value} is out of the range of {dtype}")
    return dtypes.wrap_integer(int(value), dtype)


def to_value(x: TileLike, dtype: DType | None = None, shape: Shape | None = None) -> Value:
    """`x` in the IR, after an explicit cast to `dtype` and a broadcast to `shape`."""
    dtype, content = dtype or dtype_of(x), content_of(x)
    if (dtype.pointee or (isinstance(x, Tile) and x.dtype.pointee)) and dtype is not dtype_of(x):
        raise TileTypeError(f"Pointers cannot be cast, and so {describe(x)} cannot become {dtype}")
    build = builder()
    if not isinstance(content, Value):
        is_loose = not isinstance(x, Tile) or x.dtype.is_integer
        return _constant(content if is_loose else convert_constant(content, dtype), dtype, shape or (), is_loose)
    if content.dtype.is_complex and not (dtype.is_complex or dtype is bool_):
        raise _drops_imaginary_part(x, dtype)
    value = build.cast(content, dtype)
    return value if shape is None else build.broadcast(value, shape)


def converted(x: TileLike, dtype: DType, shape: Shape | None = None) -> Tile:
    """For an operation's own conversions. Unlike `astype`, it lets a float32 go on standing for a Python double."""
    return Tile(to_value(x, dtype, shape))


def _constant(number: Number, dtype: DType, shape: Shape, is_loose: bool) -> Value:
    build = builder()
    if dtype.is_complex:
        real, imag = (_constant(part, dtypes.real_dtype(dtype), shape, is_loose) for part in (number.real, number.imag))
        return build.value(MakeComplex(real, imag), dtype, shape)
    value = build.constant(convert_constant(number, dtype), dtype, shape)
    if dtype is float32:
        current_trace().doubles.rounded_from[value] = float(number) if is_loose else None
    return value


def strictly(value: Value) -> Value:
    """`value`, whose dtype the kernel has named. If that is float32, it stops standing for a Python double."""
    producer = value.producer
    if dtypes.real_dtype(value.dtype) is not float32 or isinstance(producer, ops.Access | ops.Mma | Strict):
        return value
    if isinstance(producer, ops.Constant):
        copy = builder().constant(producer.value, value.dtype, value.shape)  # other uses of `value` keep its double
        current_trace().doubles.rounded_from[copy] = None
        return copy
    return builder().value(Strict(value), value.dtype, value.shape)


def _drops_imaginary_part(x: object, dtype: DType) -> TileTypeError:
    return TileTypeError(f"Converting {describe(x)} to {dtype} would drop its imaginary part; take `.real` first")


def fits_implicitly(x: TileLike, dtype: DType) -> bool:
    if isinstance(x, Tile):
        return promote_dtypes(x.dtype, dtype) is dtype
    if isinstance(x, int) and (dtype is bool_ or dtype.is_integer):
        return x in dtypes.integer_range(dtype)
    return _class_admits(dtype, x)


def cast_implicitly(x: object, dtype: DType, shape: Shape | None, what: str) -> Value:
    """Like `to_value`, but only where promotion would give `dtype`."""
    operand = numeric(x, what)
    check_range(operand, dtype)
    if not fits_implicitly(operand, dtype):
        drops_part = dtype_of(operand).is_complex and not dtype.is_complex
        advice = "take `.real` or `abs` of it" if drops_part else f"convert it with `.astype(ct.{dtype})`"
        raise TileTypeError(f"{what}: cannot implicitly cast {dtype_of(operand)} to {dtype}; {advice}")
    if shape is not None:
        check_broadcasts_to(operand, shape, what)
    return to_value(operand, dtype, shape)
