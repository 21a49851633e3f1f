"""Lowerings of reductions, scans and matrix products."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cutile.backends.interpreter.casts import cast
from cutile.backends.interpreter.frame import Frame, Step, computing
from cutile.backends.interpreter.tiles import Tile, bits_of, filled, storage_of
from cutile.base import floats
from cutile.base.dtypes import DType, float32, float64, tfloat32
from cutile.ir import Fn, ops

_UFUNCS: dict[Fn, np.ufunc] = {
    Fn.ADD: np.add,
    Fn.MUL: np.multiply,
    Fn.MIN: np.minimum,
    Fn.MAX: np.maximum,
    Fn.AND: np.bitwise_and,
    Fn.OR: np.bitwise_or,
    Fn.XOR: np.bitwise_xor,
}


def reduce(op: ops.Reduce, body: Step) -> Step:
    """Combines neighbours, halving the axis each time, unless NumPy has the same reduction."""
    combine = _combiner(op, body)
    even, odd, last = (_along(op, part) for part in (slice(0, -1, 2), slice(1, None, 2), slice(-1, None)))
    ufunc = _ufunc_of(op)
    source, result = op.inputs[0], op.results[0]
    has_own_rules = _is_float_extremum(op)

    def step(frame: Frame) -> None:
        if ufunc:
            # Only along a contiguous axis does NumPy add in pairs, and in an order that the other axes cannot change.
            rows = np.ascontiguousarray(frame[source].swapaxes(op.axis, -1))
            frame[result] = tile = ufunc.reduce(rows, -1, rows.dtype, keepdims=True, initial=None).swapaxes(op.axis, -1)
            if not has_own_rules or all(abs(x) > 0 for x in tile.ravel().tolist()):
                return
        tiles = frame.read(op.inputs)
        while (extent := tiles[0].shape[op.axis]) > 1:
            pairs = combine(frame, [tile[even] for tile in tiles], [tile[odd] for tile in tiles])
            if extent % 2:
                pairs = [np.concatenate((pair, tile[last]), op.axis) for pair, tile in zip(pairs, tiles, strict=True)]
            tiles = pairs
        frame.bind(op.results, tiles)

    return step


def scan(op: ops.Scan, body: Step) -> Step:
    """Combines each element with the one 1, 2, 4, ... places before it, unless NumPy has the same scan."""
    combine = _combiner(op, body)
    direction = _along(op, slice(None, None, -1 if op.reverse else 1))
    ufunc = None if _is_float_extremum(op) else _ufunc_of(op)

    def step(frame: Frame) -> None:
        tiles = [frame[value][direction].copy() for value in op.inputs]
        if ufunc:
            ufunc.accumulate(tiles[0], op.axis, tiles[0].dtype, out=tiles[0])
        else:
            for level in range((tiles[0].shape[op.axis] - 1).bit_length()):
                earlier, later = _along(op, slice(None, -(1 << level))), _along(op, slice(1 << level, None))
                combined = combine(frame, [tile[earlier] for tile in tiles], [tile[later] for tile in tiles])
                for tile, update in zip(tiles, combined, strict=True):
                    tile[later] = update
        frame.bind(op.results, (tile[direction] for tile in tiles))

    return step


def mma(op: ops.Mma) -> Step:
    dtype = op.acc.dtype
    wide = float64 if dtype.is_integer or dtype is float64 else float32  # float64 sums 8-bit products exactly

    def multiply_add(a: Tile, b: Tile, acc: Tile) -> Tile:
        product = _factor(a, op.a.dtype, wide) @ _factor(b, op.b.dtype, wide)
        return ((product.astype(np.int64) if dtype.is_integer else product) + acc).astype(storage_of(dtype))

    return computing(op, multiply_add)


def scaled_mma(op: ops.ScaledMma) -> Step:
    run_length = op.a.shape[-1] // op.a_scale.shape[-1]

    def multiply_add(a: Tile, a_scale: Tile, b: Tile, b_scale: Tile, acc: Tile) -> Tile:
        a = cast(a, op.a.dtype, float32) * cast(a_scale, op.a_scale.dtype, float32).repeat(run_length, -1)
        b = cast(b, op.b.dtype, float32) * cast(b_scale, op.b_scale.dtype, float32).repeat(run_length, -2)
        return a @ b + acc

    return computing(op, multiply_add)


def _factor(tile: Tile, dtype: DType, wide: DType) -> Tile:
    if dtype is tfloat32:  # tensor cores ignore the low bits, which a bitcast or a load may have set
        unused = floats.FORMATS[tfloat32].padding_bits
        return (bits_of(tile) >> unused << unused).view(np.float32)
    return cast(tile, dtype, wide)


def _combiner(op: ops.Combine, body: Step) -> Callable[[Frame, list[Tile], list[Tile]], list[Tile]]:
    """Runs the body, which is written for scalars, on whole tiles."""

    def combine(frame: Frame, left: list[Tile], right: list[Tile]) -> list[Tile]:
        frame.bind(op.body.arguments, left + right)
        body(frame)
        return [filled(left[0].shape, tile) for tile in frame.read(op.body.yields)]

    return combine


def _ufunc_of(op: ops.Combine) -> np.ufunc | None:
    """Not for 16-bit floats, which NumPy would add up one by one, with errors that grow with the extent."""
    function, dtype = op.sole_function, op.inputs[0].dtype
    if function is None or function.rounding or function.flush_to_zero or (dtype.is_float and dtype.bitwidth == 16):
        return None
    return _UFUNCS.get(function.fn)


def _is_float_extremum(op: ops.Combine) -> bool:
    """NumPy's differs from ours where it gives NaN or a zero."""
    return op.inputs[0].dtype.is_float and _ufunc_of(op) in (np.minimum, np.maximum)


def _along(op: ops.Combine, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * op.axis, part)
