"""The transpose of a read: an addition to an array, until `summing` has chosen how to make it."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.autodiff.program import arrays
from cutile.autodiff.program.arrays import Array, accesses, array_of
from cutile.ir import Block, Builder, Value, ops


@dataclass(eq=False, kw_only=True)
class AddTile(ops.Store):
    """Adds to what the array holds. Nothing reads that array, so additions may be merged and reordered."""


@dataclass(eq=False, kw_only=True)
class AddElements(ops.Scatter):
    """As `AddTile`. Several elements may fall on one place."""


Addition = AddTile | AddElements


def accumulate(builder: Builder, at: ops.Access, value: Value) -> None:
    builder.add((AddTile if isinstance(at, ops.TileAccess) else AddElements)(value=value, **arrays.position(at)))


def additions(block: Block) -> dict[Array, list[Addition]]:
    found: dict[Array, list[Addition]] = {}
    for op in accesses(block):
        if isinstance(op, Addition) and (array := array_of(op)):
            found.setdefault(array, []).append(op)
    return found
