"""Making tiles.

A shape is a constant tuple of positive integers; a bare integer does for rank 1. Values are converted as by `astype`.
"""

from __future__ import annotations

from cutile.base.dtypes import int32, integer_range
from cutile.base.errors import TileTypeError
from cutile.ir import Fn, Shape, Value
from cutile.language import checks
from cutile.language.context import builder, operation
from cutile.language.elementwise import check_domain
from cutile.language.operands import constant_of, convert_constant, strictly, to_value
from cutile.language.tile import DTypeLike, Scalar, Tile, TileLike, strict_constant


@operation
def full(shape: int | Shape, fill_value: Scalar, dtype: DTypeLike) -> Tile:
    """A tile whose every element is one scalar.

    >>> ct.full((2, 2), 7, ct.int32)
    [[7, 7], [7, 7]]
    """
    extents, fill, target = checks.shape(shape), checks.scalar(fill_value, "The fill value"), checks.dtype(dtype)
    if not extents and not target.pointee and (known := constant_of(fill)) is not None:
        return strict_constant(convert_constant(known, target), target)
    return Tile(strictly(to_value(fill, target, extents)))


@operation
def zeros(shape: int | Shape, dtype: DTypeLike) -> Tile:
    """A tile of zeros.

    >>> ct.zeros(2, ct.float32)
    [0.000000, 0.000000]
    """
    return full(shape, 0, dtype)


@operation
def ones(shape: int | Shape, dtype: DTypeLike) -> Tile:
    """A tile of ones.

    >>> ct.ones((1, 4), ct.int8)
    [[1, 1, 1, 1]]
    """
    return full(shape, 1, dtype)


@operation
def arange(size: int, /, *, dtype: DTypeLike = int32, start: Scalar = 0, step: Scalar = 1) -> Tile:
    """The vector whose element `i` is `i * step + start`. `size` is the count; `start` and `step` may vary at run time.

    >>> ct.arange(4, start=10, step=-2)
    [10, 8, 6, 4]
    """
    shape, target = checks.shape(checks.integer(size, "The size of arange()")), checks.dtype(dtype)
    if target.pointee or (constant_of(start), constant_of(step)) != (0, 1):
        check_domain(Fn.ADD, target)
    if not (target.is_float or target.is_complex) and shape[0] - 1 not in integer_range(target):
        raise TileTypeError(f"{target} cannot count {shape[0]} elements; use a wider dtype")
    build = builder()
    vector = build.cast(build.iota(shape), target)
    for fn, name, operand, neutral in ((Fn.MUL, "`step`", step, 1), (Fn.ADD, "`start`", start, 0)):
        if constant_of(scalar := checks.scalar(operand, name)) != neutral:
            vector = build.apply(fn, vector, to_value(scalar, target, shape))
    return Tile(strictly(vector))


@operation
def astile(value: Scalar | tuple[object, ...], /, *, dtype: DTypeLike) -> Tile:
    """A tile of the scalars in evenly nested tuples.

    >>> ct.astile(((1, 2), (3, ct.bid(0))), dtype=ct.int32)
    [[1, 2], [3, 0]]
    """
    shape, items = _unnest(value)
    if len(items) == 1:
        return full(shape, items[0], dtype)
    target, build, flat = checks.dtype(dtype), builder(), (len(items),)
    # Each bit of an element's index picks one of two candidates. Unlike concatenation, this moves no data.
    candidates: list[Value] = [to_value(item, target, flat) for item in items]
    index = build.iota(flat)
    for bit in range((len(items) - 1).bit_length()):
        is_even = build.apply(Fn.EQ, build.apply(Fn.AND, index, 1 << bit), 0)
        pairs = zip(candidates[::2], candidates[1::2], strict=False)
        chosen = [build.apply(Fn.SELECT, is_even, *pair) for pair in pairs]
        candidates = chosen + candidates[2 * len(chosen) :]
    return Tile(strictly(build.reshape(candidates[0], shape)))


def _unnest(value: object) -> tuple[Shape, list[TileLike]]:
    if not isinstance(value, tuple):
        return (), [checks.scalar(value, "An item of astile()")]
    checks.shape(len(value))
    shapes, items = zip(*map(_unnest, value), strict=True)
    if len(set(shapes)) > 1:
        raise TileTypeError(f"The tuples of astile() must be evenly nested, but its items have the shapes {shapes}")
    return (len(value), *shapes[0]), [item for row in items for item in row]
