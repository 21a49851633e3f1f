"""Chooses how additions reach memory, from what is known of where they fall."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence

from cutile.autodiff.inspection.footprints import Footprint
from cutile.autodiff.inspection.inspector import Inspector
from cutile.autodiff.program import arrays
from cutile.autodiff.program.additions import AddElements, Addition
from cutile.autodiff.program.arrays import Array, array_of
from cutile.ir import AtomicFn, Block, Builder, Fn, Op, Value
from cutile.ir.rewriting import rewrite


class Strategy(enum.Enum):
    OVERWRITE = "stores, since each element gets exactly one term"
    STORE = "stores into zeros, since each element gets at most one term"
    UPDATE = "loads and stores, since each element gets its terms from one block"
    ATOMIC = "atomic additions"

    @property
    def sums_in_memory(self) -> bool:
        """If not, the gradient is written in its final dtype."""
        return self in (Strategy.UPDATE, Strategy.ATOMIC)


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
