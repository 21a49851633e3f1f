"""Reductions and scans.

Results keep the input's dtype, except that bools become int32. `axis` is an integer, a tuple, or None for all axes;
`keepdims` leaves them with extent 1. The order of association is unspecified. Absent lanes take no part.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, overload

from cutile.base.dtypes import DType, bool_, int32
from cutile.base.errors import TileSyntaxError, TileTypeError
from cutile.ir import Block, Builder, Fn, Op, TileType, Value, ops, with_extent
from cutile.ir.folding import identity_of
from cutile.ir.rewriting import rewrite
from cutile.language import checks
from cutile.language.casts import astype
from cutile.language.context import builder, current_trace, operation
from cutile.language.elementwise import Function
from cutile.language.operands import (
    broadcast_shapes,
    cast_implicitly,
    constant_of,
    convert_constant,
    describe,
    dtype_of,
    numeric,
    shape_of,
    to_value,
)
from cutile.language.tile import Axes, DTypeLike, Number, Rounding, Scalar, Tile, TileLike


@operation
def sum(
    x: TileLike,
    /,
    axis: Axes = None,
    *,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    rounding_mode: Rounding = None,
    flush_to_zero: bool = False,
) -> Tile:
    """The sum, accumulated in `dtype`, which is by default the input's.

    >>> ct.sum(ct.arange(4).reshape((2, 2)), axis=1)
    [1, 5]
    """
    x = x if dtype is None else astype(x, dtype)
    return _reduce(Function(Fn.ADD, rounding_mode, flush_to_zero), x, axis, keepdims)


@operation
def prod(
    x: TileLike,
    /,
    axis: Axes = None,
    *,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    rounding_mode: Rounding = None,
    flush_to_zero: bool = False,
) -> Tile:
    """The product, accumulated in `dtype`, which is by default the input's.

    >>> ct.prod(ct.arange(4, start=1))
    24
    """
    x = x if dtype is None else astype(x, dtype)
    return _reduce(Function(Fn.MUL, rounding_mode, flush_to_zero), x, axis, keepdims)


@operation
def max(
    x: TileLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    flush_to_zero: bool = False,
    propagate_nan: bool = False,
) -> Tile:
    """The greatest element. NaNs are skipped unless `propagate_nan`.

    >>> ct.max(ct.arange(4).reshape((2, 2)), axis=0, keepdims=True)
    [[2, 3]]
    """
    fn = Fn.MAX_NAN if checks.flag(propagate_nan, "propagate_nan") else Fn.MAX
    return _reduce(Function(fn, flush_to_zero=flush_to_zero), x, axis, keepdims)


@operation
def min(
    x: TileLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    flush_to_zero: bool = False,
    propagate_nan: bool = False,
) -> Tile:
    """The least element. NaNs are skipped unless `propagate_nan`.

    >>> ct.min(ct.arange(4, start=3))
    3
    """
    fn = Fn.MIN_NAN if checks.flag(propagate_nan, "propagate_nan") else Fn.MIN
    return _reduce(Function(fn, flush_to_zero=flush_to_zero), x, axis, keepdims)


def _summand(x: object) -> Value:
    operand = numeric(x)
    return to_value(operand, int32 if dtype_of(operand) is bool_ else None)


def _identities_and_body(function: Function, dtype: DType) -> tuple[tuple[Number, ...], Block]:
    fn, rounding, flush = function.resolve(dtype)
    body = Block((Value(TileType(dtype)), Value(TileType(dtype))))
    with builder().inside(body):
        body.yields = (builder().apply(fn, *body.arguments, rounding=rounding, flush_to_zero=flush),)
    return (convert_constant(identity_of(fn, dtype), dtype),), body


def _reduce(function: Function, x: object, axis: object, keepdims: object) -> Tile:
    if function.fn not in (Fn.ADD, Fn.MUL) and (isinstance(axis, float) or (isinstance(axis, Tile) and axis.shape)):
        raise TileTypeError(
            f"ct.max and ct.min take an axis, not {describe(axis)}; to compare two operands, use `ct.maximum` or "
            "`ct.minimum`"
        )
    value, build = _summand(x), builder()
    shape, dtype = value.shape, value.dtype
    function.resolve(dtype)  # refuses bad options even if no axis is long enough to reduce
    axes = checks.axes_or_all(axis, len(shape))
    # Neighbouring axes merge, so that one pass reduces them all. Other extents than powers of two would have to move.
    merges = [axis in axes and extent.bit_count() == 1 for axis, extent in enumerate(shape)]
    runs = [list(run) for _, run in itertools.groupby(range(len(shape)), key=lambda i: merges[i] or -1 - i)]
    for run in reversed(runs):
        if run[0] in axes and (extent := math.prod(shape[i] for i in run)) > 1:
            before, after = value.shape[: run[0]], value.shape[run[-1] + 1 :]
            merged = build.reshape(value, (*before, extent, *after))
            op = ops.Reduce((merged,), run[0], *_identities_and_body(function, dtype))
            value = build.value(op, dtype, (*before, 1, *after))
    keep = checks.flag(keepdims, "keepdims")
    return Tile(
        build.reshape(value, tuple(1 if i in axes else n for i, n in enumerate(shape) if keep or i not in axes))
    )


@operation
def argmax(x: TileLike, /, axis: int | None = None, *, keepdims: bool = False, propagate_nan: bool = False) -> Tile:
    """The int32 index of the first greatest element along one axis, or by default in the flattened tile.

    NaNs lose to every number, or with `propagate_nan` beat them all.

    >>> ct.argmax(ct.astile((1, 9, 9, 2), dtype=ct.int32))
    1
    """
    return _index_of(max, x, axis, keepdims, propagate_nan)


@operation
def argmin(x: TileLike, /, axis: int | None = None, *, keepdims: bool = False, propagate_nan: bool = False) -> Tile:
    """The int32 index of the first least element; see `argmax`.

    >>> ct.argmin(ct.astile(((5, 3), (1, 1)), dtype=ct.int32), axis=1)
    [1, 0]
    """
    return _index_of(min, x, axis, keepdims, propagate_nan)


def _index_of(extremum: Callable[..., Tile], x: object, axis: int | None, keepdims: bool, propagate_nan: bool) -> Tile:
    tile, build = Tile(_summand(x)), builder()
    shape = tile.shape
    if axis is None:
        indices = build.reshape(build.iota((count := math.prod(shape),)), shape)
    else:
        along = checks.axis(axis, len(shape))
        indices, count = build.iota(shape, along), shape[along]
    wins = tile == extremum(tile, axis, keepdims=True, propagate_nan=propagate_nan)
    if tile.dtype.is_float and checks.flag(propagate_nan, "propagate_nan"):
        wins |= tile != tile
    first = min(Tile(build.apply(Fn.SELECT, to_value(wins), indices, count)), axis, keepdims=keepdims)
    # Nothing wins where all is NaN, and the answer is then 0.
    return Tile(build.wrap(to_value(first), count)) if tile.dtype.is_float else first


@operation
def cumsum(
    x: Tile, /, axis: int = 0, *, reverse: bool = False, rounding_mode: Rounding = None, flush_to_zero: bool = False
) -> Tile:
    """The running sums along one axis. With `reverse`, element `i` covers `i` to the end.

    >>> ct.cumsum(ct.arange(4))
    [0, 1, 3, 6]
    """
    return _scan(Function(Fn.ADD, rounding_mode, flush_to_zero), x, axis, reverse)


@operation
def cumprod(
    x: Tile, /, axis: int = 0, *, reverse: bool = False, rounding_mode: Rounding = None, flush_to_zero: bool = False
) -> Tile:
    """The running products along one axis; see `cumsum`.

    >>> ct.cumprod(ct.arange(4, start=1), reverse=True)
    [24, 24, 12, 4]
    """
    return _scan(Function(Fn.MUL, rounding_mode, flush_to_zero), x, axis, reverse)


def _scan(function: Function, x: object, axis: object, reverse: object) -> Tile:
    value = _summand(x)
    along = checks.axis(axis, len(value.shape))
    op = ops.Scan((value,), along, *_identities_and_body(function, value.dtype), checks.flag(reverse, "reverse"))
    return Tile(builder().value(op, value.dtype, value.shape))


@overload
def reduce(x: Tile, /, axis: int, func: Callable[..., Any], identity: Scalar, *, keepdims: bool = False) -> Tile: ...
@overload
def reduce(
    x: tuple[Tile, ...], /, axis: int, func: Callable[..., Any], identity: tuple[Scalar, ...], *, keepdims: bool = False
) -> tuple[Tile, ...]: ...
@operation
def reduce(x: Any, /, axis: int, func: Callable[..., Any], identity: Any, *, keepdims: bool = False) -> Any:
    """Reduces one axis of a tile, or of a tuple of N tiles, by an associative function.

    `func` takes N left scalars and then N right ones, and returns N. It may use outer values, and may branch, but
    both arms are computed. It cannot loop at run time or access memory. `identity` is a constant, or a tuple of N.

    >>> ct.reduce(ct.astile((1, 2, 4, 2), dtype=ct.int32), 0, lambda a, b: a | b, 0)
    7
    """
    inputs, along, identities, body = _custom_combination(x, axis, func, identity)
    reduced = with_extent(inputs[0].shape, along, 1)
    shape = reduced if checks.flag(keepdims, "keepdims") else with_extent(reduced, along)
    build = builder()
    results = build.add(ops.Reduce(inputs, along, identities, body), *(TileType(v.dtype, reduced) for v in inputs))
    tiles = tuple(Tile(build.reshape(result, shape)) for result in results)
    return tiles if isinstance(x, tuple) else tiles[0]


@overload
def scan(x: Tile, /, axis: int, func: Callable[..., Any], identity: Scalar, *, reverse: bool = False) -> Tile: ...
@overload
def scan(
    x: tuple[Tile, ...], /, axis: int, func: Callable[..., Any], identity: tuple[Scalar, ...], *, reverse: bool = False
) -> tuple[Tile, ...]: ...
@operation
def scan(x: Any, /, axis: int, func: Callable[..., Any], identity: Any, *, reverse: bool = False) -> Any:
    """The inclusive scan of one axis by an associative function; see `reduce`.

    >>> ct.scan(ct.astile((1, 5, 2, 7), dtype=ct.int32), 0, ct.maximum, 0)
    [1, 5, 5, 7]
    """
    inputs, along, identities, body = _custom_combination(x, axis, func, identity)
    op = ops.Scan(inputs, along, identities, body, checks.flag(reverse, "reverse"))
    tiles = tuple(map(Tile, builder().add(op, *(value.type for value in inputs))))
    return tiles if isinstance(x, tuple) else tiles[0]


def _as_many_as(items: object, count: int, what: str) -> tuple[object, ...]:
    listed = items if isinstance(items, tuple) else (items,)
    if len(listed) != count:
        raise TileTypeError(
            f"{what} must have one item for each of the {count} input tiles, but it is {describe(items)}"
        )
    return listed


def _custom_combination(
    x: object, axis: object, func: Callable[..., Any], identity: object
) -> tuple[tuple[Value, ...], int, tuple[Number, ...], Block]:
    operands = [numeric(item) for item in (x if isinstance(x, tuple) else (x,))]
    shape = broadcast_shapes(*map(shape_of, operands))
    along = checks.axis(axis, len(shape))
    inputs = tuple(to_value(operand, shape=shape) for operand in operands)
    if any(value.dtype.pointee for value in inputs):
        raise TileTypeError("Pointers cannot be reduced or scanned")

    identities = []
    for item, value in zip(_as_many_as(identity, len(inputs), "The identity"), inputs, strict=True):
        if (known := constant_of(item)) is None:
            raise checks.not_a_constant(item, "The identity", "scalar")
        identities.append(convert_constant(known, value.dtype))

    body, what = Block(tuple(Value(TileType(value.dtype)) for value in inputs * 2)), "The result of `func`"
    with builder().inside(body):
        returned = _as_many_as(current_trace().call(func, *map(Tile, body.arguments)), len(inputs), what)
        body.yields = tuple(
            cast_implicitly(checks.scalar(item, what), value.dtype, (), what)
            for item, value in zip(returned, inputs, strict=True)
        )
    _keep_only_scalar_work(body)
    return inputs, along, tuple(identities), body


def _branch_as_selects(build: Builder, op: Op) -> list[Value] | None:
    if not isinstance(op, ops.If):
        return None
    build.block.ops += op.then.ops + op.otherwise.ops
    pairs = zip(op.then.yields, op.otherwise.yields, strict=True)
    return [build.apply(Fn.SELECT, build.broadcast(op.condition, pair[0].shape), *pair) for pair in pairs]


def _keep_only_scalar_work(body: Block) -> None:
    """Moves what does not depend on the arguments in front of the body, and checks the rest."""
    rewrite(body, _branch_as_selects)
    varying, traced = set(body.arguments), body.ops
    body.ops = []
    for op in traced:
        if op.blocks or op.effect:
            raise TileSyntaxError(
                "The function of a reduction or scan cannot loop, reduce, print or access memory at run time",
                op.location,
            )
        if varying.isdisjoint(op.operands()):
            builder().block.ops.append(op)
        elif any(value.shape for value in (*op.operands(), *op.results)):
            raise TileTypeError("The function of a reduction or scan can work only on scalars", op.location)
        else:
            body.ops.append(op)
            varying.update(op.results)
