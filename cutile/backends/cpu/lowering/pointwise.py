"""The ops whose elements each follow from their position, or from their operands' elements there."""

from __future__ import annotations

from collections.abc import Sequence

from cutile.backends.cpu.emitter import Emitter
from cutile.backends.cpu.llvm.lanes import Lanes, greater, lesser
from cutile.backends.cpu.numerics import elementwise, transcendental
from cutile.backends.cpu.numerics.conversions import cast, constant_in, kind_of
from cutile.backends.cpu.tiles import Point, Uniform
from cutile.ir import Op, ops

_TRANSCENDENTAL_COST = 16
_NARROW_FLOAT_COST = 5


def constant(op: ops.Constant, e: Emitter) -> None:
    e[op.result] = constant_in(e.function, op.result.dtype, op.value)


def iota(op: ops.Iota, e: Emitter) -> None:
    e.define(op.result, lambda point: point.index[0].to("i32"), 0)


def pointwise(op: Op, e: Emitter) -> None:
    tiles = [e[operand] for operand in op.operands()]

    def element_at(point: Point) -> Lanes:
        return compute(op, [point[tile] for tile in tiles], e)

    if all(isinstance(tile, Uniform) for tile in tiles):
        e[op.result] = element_at(e.origin(op.result.shape))
        return
    e.define(op.result, element_at, _cost_of(op) + max(tile.cost for tile in tiles))


def _cost_of(op: Op) -> int:
    if isinstance(op, ops.Elementwise) and op.fn in transcendental.FUNCTIONS:
        return _TRANSCENDENTAL_COST
    return _NARROW_FLOAT_COST if op.result.dtype.is_float and op.result.dtype.bitwidth < 32 else 1


def compute(op: Op, operands: Sequence[Lanes], e: Emitter) -> Lanes:
    """One or more elements of the result. The op is pointwise, or has only scalars."""
    match op:
        case ops.Elementwise():
            return elementwise.apply(op.fn, op.inputs[0].dtype, operands, op.rounding, op.flush_to_zero)
        case ops.Cast(of_index=True):
            return lesser(greater(operands[0], -(2**31)), 2**31 - 1).to("i32")
        case ops.Cast():
            return cast(operands[0], op.source.dtype, op.result.dtype, op.rounding)
        case ops.Bitcast():
            return operands[0].view(kind_of(op.result.dtype))
        case ops.Constant():
            return constant_in(e.function, op.result.dtype, op.value)
    assert isinstance(op, ops.Assume)
    return operands[0]
