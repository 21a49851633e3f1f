"""Checks the promises about indices and divisibility that a plain launch can break without harm."""

from __future__ import annotations

import functools

from cutile.backends.host import faults
from cutile.backends.interpreter.frame import Frame
from cutile.backends.interpreter.memory import coordinates, inside_array
from cutile.backends.interpreter.ownership_checks import OwnershipChecks
from cutile.backends.interpreter.probes import Check
from cutile.base.execution import KernelFault
from cutile.ir import Op, ops


def check_before(ownership: OwnershipChecks, op: Op) -> Check | None:
    match op:
        case ops.TileAccess():
            return functools.partial(_check_tile, ownership, op)
        case ops.Extract():
            return functools.partial(_check_piece, op)
        case ops.Assume():
            return functools.partial(_check_assumption, op)
    return None


def _check_tile(ownership: OwnershipChecks, op: ops.TileAccess, frame: Frame) -> None:
    for index in op.index:
        if isinstance(cast := index.producer, ops.Cast) and cast.of_index and frame[cast.source] != frame[index]:
            message = f"Index {frame[cast.source]} exceeds {index.dtype}, so its tile starts outside the array"
            raise KernelFault("bounds", message, op.location, frame.block)
    outside = ~inside_array(op, frame, coordinates(op, frame))
    shape = tuple(map(int, frame.read(op.array.shape)))
    if outside.flat[0] and not op.may_start_outside:
        problem = f"so its tile starts outside the array, of shape {shape}; check the grid and the index"
        ownership.report(op, frame, outside, problem)
    if not op.check_bounds:
        ownership.report(op, frame, outside, faults.outside_shape(shape))


def _check_piece(op: ops.Extract, frame: Frame) -> None:
    index = tuple(map(int, frame.read(op.index)))
    counts = tuple(whole // size for whole, size in zip(op.source.shape, op.result.shape, strict=True))
    if not all(0 <= i < count for i, count in zip(index, counts, strict=True)):
        raise KernelFault("bounds", f"Piece {index} is outside a tile of {counts} pieces", op.location, frame.block)


def _check_assumption(op: ops.Assume, frame: Frame) -> None:
    value = int(frame[op.source])
    if value % op.divisible_by:
        message = f"{value} was assumed to be divisible by {op.divisible_by}"
    elif op.minimum is not None and value < op.minimum:
        message = f"{value} was assumed to be at least {op.minimum}"
    else:
        return
    raise KernelFault("assumption", message, op.location, frame.block)
