"""The transpose of a read adds to an array. This chooses how, from what is known of where the additions fall."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cutile.autodiff import arrays
from cutile.autodiff.arrays import Array, accesses, array_of
from cutile.autodiff.footprints import Footprint
from cutile.autodiff.inspector import Inspector
from cutile.ir import AtomicFn, Block, Builder, Fn, Op, Value, ops
from cutile.ir.rewriting import rewrite


@dataclass(eq=False, kw_only=True)
class AddTile(ops.Store):
    """Adds to what the array holds. Nothing reads that array, so additions may be merged and reordered."""


@dataclass(eq=False, kw_only=True)
class AddElements(ops.Scatter):
    """As `AddTile`. Several elements may fall on one place."""


Addition = AddTile | AddElements


class Strategy(enum.Enum):
    OVERWRITE = "stores, since each element gets exactly one term"
    STORE = "stores into zeros, since each element gets at most one term"
    UPDATE = "loads and stores, since each element gets its terms from one block"
    ATOMIC = "atomic additions"

    @property
    def sums_in_memory(self) -> bool:
        """If not, the gradient is written in its final dtype."""
        return self in (Strategy.UPDATE, Strategy.ATOMIC)


def accumulate(builder: Builder, at: ops.Access, value: Value) -> None:
    builder.add((AddTile if isinstance(at, ops.TileAccess) else AddElements)(value=value, **arrays.position(at)))


def additions(block: Block) -> dict[Array, list[Addition]]:
    found: dict[Array, list[Addition]] = {}
    for op in accesses(block):
        if isinstance(op, Addition) and (array := array_of(op)):
            found.setdefault(array, []).append(op)
    return found


def choose_strategy(inspector: Inspector, its_additions: Sequence[Addition]) -> Strategy:
    footprint = Footprint(inspector, its_additions)
    if footprint.is_at_most_once:
        return Strategy.OVERWRITE if footprint.is_complete else Strategy.STORE
    return Strategy.UPDATE if footprint.has_distinct_lanes and footprint.is_private() else Strategy.ATOMIC


def lower_additions(block: Block, strategies: Mapping[Array, Strategy]) -> None:
    def rule(builder: Builder, op: Op) -> Sequence[Value] | None:
        if not (isinstance(op, Addition) and (array := array_of(op))):
            return None
        match strategies[array]:
            case Strategy.OVERWRITE if isinstance(op, AddElements) and op.mask:
                everywhere = dataclasses.replace(op, mask=None, check_bounds=True)
                arrays.write(builder, everywhere, builder.apply(Fn.SELECT, op.mask, op.value, 0))
            case Strategy.OVERWRITE | Strategy.STORE:
                arrays.write(builder, op, op.value)
            case Strategy.UPDATE:
                arrays.write(builder, op, builder.apply(Fn.ADD, arrays.read(builder, op), op.value))
            case Strategy.ATOMIC:
                arrays.update(builder, op, AtomicFn.ADD, op.value)
        return ()

    rewrite(block, rule)
