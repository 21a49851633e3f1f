"""Reductions, scans and matrix products. Their order is open, so floats are combined only where all orders agree."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from cutile.conformance.model import absence
from cutile.conformance.model.dtypes import BOOL, DTYPES, INT32, DType, convert, promote, widened
from cutile.conformance.model.elementwise import Function, maximum, minimum
from cutile.conformance.model.tiles import Tile, as_tuple, astype, cat, full, implicit_cast, zeros
from cutile.conformance.model.verdicts import Refused, Undefined, inexact
from cutile.testing import values
from cutile.testing.values import Array

ACCUMULATORS = {
    **dict.fromkeys(("float16", *values.FLOAT8), ("float16", "float32")),
    **dict.fromkeys(("bfloat16", "float32", "tfloat32"), ("float32",)),
    **dict.fromkeys(("int8", "uint8"), ("int32",)),
    "float64": ("float64",),
}


def _require_exact(terms: list[Array], bound: Any, precision_bits: int) -> None:
    """`bound` is the largest magnitude that a partial result can have."""
    if not (all(np.array_equal(term, np.trunc(term)) for term in terms) and np.all(bound <= 2.0**precision_bits)):
        inexact("the result depends on the order of roundings")


def _require_no_negative_zero(terms: Array) -> None:
    if np.any(np.signbit(terms) & (terms == 0)):
        inexact("the sign of a zero sum depends on whether it starts from zero")


def _operand(x: Tile, axis: Any) -> Tile:
    if x.dtype.is_restricted:
        raise Refused(f"{x.dtype} has no arithmetic")
    if axis is not None and not all(-len(x.shape) <= each < len(x.shape) for each in as_tuple(axis)):
        raise Refused(f"there is no axis {axis}")
    return astype(x, INT32) if x.dtype == BOOL else x


def _terms(ufunc: np.ufunc, x: Tile, axis: Any) -> Array:
    data = widened(x.data)
    if x.dtype.is_float:
        if x.holds_rounded_product:
            inexact("the result depends on whether a product is fused")
        if ufunc is np.add:
            _require_no_negative_zero(data)
        _require_exact([data], ufunc.reduce(np.maximum(np.abs(data), ufunc.identity), axis), x.dtype.precision_bits)
    return data


def _fold(ufunc: np.ufunc, x: Tile, axis: Any = None, *, keepdims: bool = False) -> Tile:
    x = _operand(x, axis)
    totals = ufunc.reduce(_terms(ufunc, x.filled(ufunc.identity), axis), axis, keepdims=True)
    return _reduction_of(x, Tile(convert(np.asarray(totals), x.dtype), x.dtype), axis, keepdims)


def _axes(x: Tile, axis: Any) -> tuple[int, ...]:
    return tuple(range(len(x.shape))) if axis is None else as_tuple(axis)


def _reduction_of(x: Tile, result: Tile, axis: Any, keepdims: bool) -> Tile:
    """`result` still has the reduced axes."""
    result = result.with_absent(absence.reduced(x.absent, _axes(x, axis)))
    return result if keepdims else result.rearranged(np.squeeze, _axes(x, axis))


def _accumulate(ufunc: np.ufunc, x: Tile, axis: int = 0, *, reverse: bool = False) -> Tile:
    x, flipped = _operand(x, axis), (axis,) * reverse
    running = ufunc.accumulate(np.flip(_terms(ufunc, x.filled(ufunc.identity), axis), flipped), axis)
    return Tile(convert(np.flip(running, flipped), x.dtype), x.dtype, absent=x.absent)


def _extremum(choose: Function, x: Tile, axis: Any = None, *, keepdims: bool = False, **options: bool) -> Tile:
    x = _operand(x, axis)
    ends = (-np.inf, np.inf) if x.dtype.is_float else (x.dtype.integers[0], x.dtype.integers[-1])
    if x.dtype.is_float and not options.get("propagate_nan"):
        is_nan, is_absent = np.isnan(x.data), absence.lanes_of(x.absent)
        if np.any((is_nan | is_absent).all(_axes(x, axis)) & (is_nan & ~is_absent).any(_axes(x, axis))):
            raise Undefined("a lane holds only NaN")
    best = x.filled(ends[choose is minimum])
    for each in _axes(x, axis):
        best = reduce(best, each, functools.partial(choose, **options), None, keepdims=True)
    return _reduction_of(x, best, axis, keepdims)


def _position(choose: Function, x: Tile, axis: int | None = None, *, keepdims: bool = False) -> Tile:
    wins = (x.data == _extremum(choose, x, axis, keepdims=True).data) & ~absence.lanes_of(x.absent)
    return _reduction_of(x, Tile(np.argmax(wins, axis, keepdims=True), INT32), axis, keepdims)


def _present_parts(x: Any, identity: Any) -> tuple[list[Tile], Tile]:
    """The inputs with identities where any of them is absent, and a tile that is absent there."""
    tiles = list(as_tuple(x))
    like = tiles[0].with_absent(absence.broadcast(tiles[0].shape, *(tile.absent for tile in tiles)))
    if like.absent:
        tiles = [
            tile.with_absent(like.absent).filled(unit) for tile, unit in zip(tiles, as_tuple(identity), strict=True)
        ]
    return tiles, like


def _combine(func: Function, left: list[Tile], right: list[Tile]) -> list[Tile]:
    """`func` is elementwise, so it can take whole tiles."""
    results = as_tuple(func(*left, *right))
    return [implicit_cast(result, like.dtype) for result, like in zip(results, left, strict=True)]


def _take(tiles: list[Tile], positions: range, axis: int) -> list[Tile]:
    return [tile.rearranged(np.take, np.array(positions), axis) for tile in tiles]


def reduce(x: Any, axis: int, func: Function, identity: Any, *, keepdims: bool = False) -> Any:
    tiles, like = _present_parts(x, identity)
    _operand(like, axis)
    while (extent := tiles[0].shape[axis]) > 1:
        pairs = _combine(func, _take(tiles, range(0, extent - 1, 2), axis), _take(tiles, range(1, extent, 2), axis))
        last = _take(tiles, range(extent - 1, extent), axis)
        tiles = [cat(both, axis) for both in zip(pairs, last, strict=True)] if extent % 2 else pairs
    results = tuple(_reduction_of(like, tile, axis, keepdims) for tile in tiles)
    return results if isinstance(x, tuple) else results[0]


def scan(x: Any, axis: int, func: Function, identity: Any, *, reverse: bool = False) -> Any:
    """Hillis and Steele's scan: each step combines every element with one twice as far back."""
    tiles, like = _present_parts(x, identity)
    _operand(like, axis)
    tiles = [tile.rearranged(np.flip, (axis,) * reverse) for tile in tiles]
    extent = tiles[0].shape[axis]
    for step in range((extent - 1).bit_length()):
        padded = [
            cat((full(tile.shape, neutral, tile.dtype), tile), axis)
            for tile, neutral in zip(tiles, as_tuple(identity), strict=True)
        ]
        tiles = _combine(func, _take(padded, range(extent - 2**step, 2 * extent - 2**step), axis), tiles)
    results = tuple(tile.rearranged(np.flip, (axis,) * reverse).with_absent(like.absent) for tile in tiles)
    return results if isinstance(x, tuple) else results[0]


def mma(x: Tile, y: Tile, acc: Tile) -> Tile:
    inputs_agree = x.dtype == y.dtype or {x.dtype.name, y.dtype.name} == {"int8", "uint8"}
    if not (inputs_agree and acc.dtype.name in ACCUMULATORS.get(x.dtype.name, ())):
        raise Refused(f"cannot multiply {x.dtype} by {y.dtype} into {acc.dtype}")
    if _product_shape(x, y) != acc.shape:
        raise Refused("the accumulator has the wrong shape")
    a, b, c = (tile.data.astype(np.float64) for tile in (x.filled(0), y.filled(0), acc))
    _require_no_negative_zero(c)
    _require_exact([a, b, c], np.abs(a) @ np.abs(b) + np.abs(c), _accumulator_bits(x.dtype, acc.dtype))
    absent = absence.broadcast(
        acc.shape, absence.reduced(x.absent, (-1,)), absence.reduced(y.absent, (-2,)), acc.absent
    )
    return Tile(convert(a @ b + c, acc.dtype), acc.dtype, absent=absent)


def _accumulator_bits(operand: DType, accumulator: DType) -> int:
    if operand.name in values.FLOAT8:
        return 11  # Hopper's tensor cores keep few bits of these sums
    return 30 if accumulator.is_integer else accumulator.precision_bits


def _product_shape(x: Tile, y: Tile) -> tuple[int, ...]:
    batches = {x.shape[:-2], y.shape[:-2]} - {(), (1,)}
    if not ({len(x.shape), len(y.shape)} <= {2, 3} and x.shape[-1] == y.shape[-2] and len(batches) < 2):
        raise Refused(f"cannot multiply the shapes {x.shape} and {y.shape}")
    return *max(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]


def matmul(x: Tile, y: Tile) -> Tile:
    dtype = promote(x.dtype, y.dtype)
    accumulator = DTYPES[ACCUMULATORS.get(dtype.name, (dtype.name,))[0]]
    return astype(mma(astype(x, dtype), astype(y, dtype), zeros(_product_shape(x, y), accumulator)), dtype)


FUNCTIONS: dict[str, Function] = {
    **{function.__name__: function for function in (reduce, scan, mma, matmul)},
    "sum": functools.partial(_fold, np.add),
    "prod": functools.partial(_fold, np.multiply),
    "cumsum": functools.partial(_accumulate, np.add),
    "cumprod": functools.partial(_accumulate, np.multiply),
    "max": functools.partial(_extremum, maximum),
    "min": functools.partial(_extremum, minimum),
    "argmax": functools.partial(_position, maximum),
    "argmin": functools.partial(_position, minimum),
}
