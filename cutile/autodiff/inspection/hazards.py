"""What a kernel's writes mean for its derivatives: which reads may see them, and which elements they overwrite."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from cutile.autodiff.inspection.footprints import Footprint
from cutile.autodiff.inspection.inspector import Inspector, Sizes
from cutile.autodiff.program.arrays import Array, accesses, array_of, writes, written_arrays
from cutile.autodiff.program.dataflow import reads
from cutile.base.enums import MemoryOrder
from cutile.base.errors import NotDifferentiableError
from cutile.ir import AtomicFn, Block, Builder, LoopLike, Op, Value, ops
from cutile.ir.rewriting import rewrite
from cutile.ir.surrogate import Surrogate, surrogate


@dataclass(frozen=True)
class Hazards:
    volatile: frozenset[Value]
    """What is read, and may have been written earlier in the launch. Any other read gives the argument's contents."""
    never_overwritten: frozenset[Array]
    """The arrays in which every write reaches the result, and none is read back."""
    replaced: frozenset[Array]
    """Those of them of which no element keeps its old value."""
    colliding: frozenset[Array]
    """The arrays in which several lanes of one tile, or several blocks, may overwrite the same element."""


def find_hazards(block: Block, sizes: Sizes) -> Hazards:
    inspector, all_reads = Inspector(block, sizes), reads(block)
    volatile: set[Value] = set()
    never_overwritten, replaced, colliding = set(), set(), set()
    for array in written_arrays(block):
        its_writes = [op for op in accesses(block) if writes(op) and array_of(op) is array]
        its_reads = [op for op in all_reads if array_of(op) is array]
        _refuse_communication(its_reads, its_writes, inspector)
        seeing = {op.result for op in its_reads if any(_may_see(op, write, inspector) for write in its_writes)}
        volatile |= seeing
        if all(isinstance(op, ops.Atomic) and op.fn is AtomicFn.ADD for op in its_writes):
            if not seeing:
                never_overwritten.add(array)
        elif not (footprint := Footprint(inspector, its_writes)).is_at_most_once:
            if not (footprint.has_distinct_lanes and footprint.is_private()):
                colliding.add(array)
        elif not seeing:
            never_overwritten.add(array)
            if footprint.is_complete and all(map(_replaces_all_it_touches, its_writes)):
                replaced.add(array)
    return Hazards(frozenset(volatile), frozenset(never_overwritten), frozenset(replaced), frozenset(colliding))


def refuse_reads_through_alias(block: Block, alias: Array, written: Array) -> None:
    """To a derivative two arrays are apart, which is right only if all reads of one precede all writes of the other."""
    order = list(accesses(block))
    loops = [set(accesses(op.body)) for op in block.walk() if isinstance(op, LoopLike)]
    its_writes = [op for op in order if writes(op) and array_of(op) is written]
    for read, write in itertools.product((op for op in reads(block) if array_of(op) is alias), its_writes):
        if order.index(write) < order.index(read) or any({read, write} <= loop for loop in loops):
            raise NotDifferentiableError(
                f"Cannot differentiate a kernel that may read '{alias.name}' after it writes '{written.name}', since "
                "they overlap. Pass the same array for both, or a copy",
                read.location,
            )


def refuse_overlapping_results(block: Block, alias: Array, written: Array) -> None:
    """The derivative of `alias` would lack what is written through the other array."""
    for write in (op for op in accesses(block) if writes(op) and array_of(op) is written):
        raise NotDifferentiableError(
            f"Cannot differentiate a kernel that updates both '{written.name}' and '{alias.name}', since they overlap. "
            "Pass the same array for both, or a copy",
            write.location,
        )


def mark_exchanges(block: Block) -> None:
    """Marks the float exchanges of a derived kernel as safe in any order, so that it can be differentiated in turn.

    Each is the author's, and has been checked, or hands the cotangent of a store to any one of the blocks that made
    it. The mark is a value that is its own surrogate: the language emits none, and no back end sees it.
    """

    def rule(builder: Builder, op: Op) -> None:
        if isinstance(op, ops.Atomic) and op.fn is AtomicFn.XCHG and op.value.dtype.is_float:
            op.value = surrogate(builder, op.value, like=op.value)

    rewrite(block, rule)


def is_marked_exchange(op: ops.Access) -> bool:
    mark = ops.unviewed(op.value).producer if isinstance(op, ops.Atomic) else None
    return isinstance(mark, Surrogate) and mark.source is mark.like


def _replaces_all_it_touches(op: ops.Access) -> bool:
    return isinstance(op, ops.Store) or (isinstance(op, ops.Scatter) and op.mask is None)


def _may_see(read: ops.Access, write: ops.Access, inspector: Inspector) -> bool:
    if writes(read):
        return True
    order = list(inspector.instances)
    if order.index(write) < order.index(read):
        return not Footprint(inspector, [read, write]).is_disjoint
    depth = len(set(inspector.instances[read].loops) & set(inspector.instances[write].loops))
    return depth > 0 and not Footprint(inspector, [read, write]).is_private(depth, only_where_shared=True)


def _refuse_communication(reads: Sequence[ops.Access], writes: Sequence[ops.Access], inspector: Inspector) -> None:
    """A derivative runs the kernel again, and blocks that take turns might take them in another order."""
    for op in reads:
        if op.order is MemoryOrder.WEAK or is_marked_exchange(op):
            continue
        if not Footprint(inspector, [op, *writes]).is_private() or not Footprint(inspector, [op]).has_distinct_lanes:
            raise NotDifferentiableError(
                "Cannot differentiate a kernel that uses this value: it depends on the order in which blocks run",
                op.location,
            )
