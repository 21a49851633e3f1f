"""Ops by which the language asks about absent lanes. `passes.absence` replaces them, so no back end sees one.

All their operands have one rank, and `filler` has the type of `source`.
"""

from __future__ import annotations

from dataclasses import dataclass

from cutile.ir.core import Op, TileType, Value
from cutile.ir.verifier import require, result_types


@dataclass(eq=False)
class AbsenceOp(Op):
    source: Value
    filler: Value
    like: Value
    axis: int


@dataclass(eq=False)
class FillAbsent(AbsenceOp):
    """`source`, with `filler` where `like` is absent along the axis. No lane of the result is absent along it."""


@dataclass(eq=False)
class AllPresent(FillAbsent):
    """Nor is any absent along another axis, so that what runs until an `AbsentLast` carries no masks."""


@dataclass(eq=False)
class AbsentLast(AbsenceOp):
    """`source`, with as many lanes present along the axis as `like` has. The rest are absent, and hold `filler`.

    Along the other axes, its lanes are absent where those of `like` are.
    """


@result_types.register
def _absence_results(op: AbsenceOp) -> list[TileType]:
    require(op.filler.type == op.source.type, "the filler has the source's type")
    require(0 <= op.axis < len(op.like.shape) == len(op.source.shape), "the operands have one rank, and the axis")
    return [op.source.type]
