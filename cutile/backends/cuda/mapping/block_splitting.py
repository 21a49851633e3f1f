"""Cuts a logical block with large products into halves that share nothing, each for a thread block of its own.

    a = load(A, (i, k), (256, 64))                   a = load(A, (2 * i + part, k), (128, 64))
    acc = mma(a, b, acc)                      =>     acc = mma(a, b, acc)
    store(C, (i, j), acc)                            store(C, (2 * i + part, j), acc)

The products are cut along their rows or columns, and so is all that is computed from them. Their other inputs are
sliced to match, and the rest runs in both halves. That is legal if no op crosses the cut, every write is cut, and the
halves cannot tell in which order they run.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cutile.analysis.flat_bits import inverse, source_bits
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.product_forms import MAX_ACCUMULATOR_REGISTERS
from cutile.backends.cuda.self_overlap import may_overlap_itself
from cutile.backends.cuda.slicing import Slicer, partitions, stays_along
from cutile.backends.cuda.structure import Structure, contains
from cutile.backends.cuda.synchronization import require_independent_blocks, widen_block_scopes
from cutile.backends.cuda.target import WARPGROUP_THREADS
from cutile.base.dtypes import int32
from cutile.base.enums import MemoryOrder
from cutile.base.hints import Hints
from cutile.ir import (
    AtomicFn,
    Block,
    Builder,
    ControlFlow,
    Effect,
    Fn,
    Kernel,
    LoopLike,
    Op,
    Pointwise,
    TileType,
    Value,
    View,
    ops,
)
from cutile.ir.aliasing import Aliasing
from cutile.ir.ops import tile_of
from cutile.ir.rewriting import all_blocks, control_flow_edges, use_counts
from cutile.passes.dead_code import remove_dead_code

_MAX_ACCUMULATOR_BYTES = 2 * WARPGROUP_THREADS * MAX_ACCUMULATOR_REGISTERS * 4
_MAX_PARTS = 16
_MIN_CUT_EXTENT = 128  # half of it still fills a wgmma

Cuts = dict[Value, int]
"""The axis of each tile that is halved."""


def split_blocks(kernel: Kernel, hints: Hints, report: Report) -> None:
    prologue = Builder(Block(), kernel.location)
    (part,) = prologue.add(numbering := cuda_ops.BlockPart(1), TileType(int32))
    while numbering.parts < _MAX_PARTS and _wants_halves(kernel, numbering.parts, hints):
        half = prologue.apply(Fn.AND, prologue.apply(Fn.SHR, part, numbering.parts.bit_length() - 1), 1)
        try:
            _halve(kernel, half)
        except Declined as declined:
            report.add(kernel, "blocks", "not split" + " further" * (numbering.parts > 1), declined)
            break
        numbering.parts *= 2
    if numbering.parts > 1:
        kernel.body.ops[:0] = prologue.block.ops
        widen_block_scopes(kernel)
        report.add(kernel, "blocks", f"each is split over {numbering.parts} thread blocks")


def _wants_halves(kernel: Kernel, parts: int, hints: Hints) -> bool:
    """A kernel that loops over its work has a grid of the SMs divided by `num_ctas`, and so must follow that hint.

    No hint may change a result, though, as other threads would for a sum of floats.
    """
    everything = list(kernel.body.walk())
    sizes = [op.acc.type.size * max(op.acc.dtype.size_bytes, 4) for op in everything if isinstance(op, ops.Mma)]
    if not sizes or max(sizes) > _MAX_ACCUMULATOR_BYTES:
        return bool(sizes)
    loops_over_work = any(isinstance(op, ops.GridExtent) for op in everything)
    sums_floats = any(isinstance(op, ops.Combine) and op.depends_on_order for op in everything)
    return parts < (hints.num_ctas or 1) and loops_over_work and not sums_floats


def _halve(kernel: Kernel, half: Value) -> None:
    require_independent_blocks(kernel)
    builders: dict[Value, Builder] = defaultdict(lambda: Builder(Block(), kernel.location))
    slicer = Slicer(
        half, 2, builders.__getitem__, lambda op: not isinstance(op, ops.Access) or op.effect is Effect.READ
    )
    cuts = _choose_cuts(kernel, slicer)
    structure = Structure(kernel.body)

    def matching(value: Value, axis: int | None) -> Value:
        return value if axis is None or value in cuts or not value.shape else slicer.piece(value, axis)

    def passed_on(values: tuple[Value, ...], targets: tuple[Value, ...]) -> tuple[Value, ...]:
        axes = [None] * (len(values) - len(targets)) + [cuts.get(target) for target in targets]
        return tuple(map(matching, values, axes))

    for op in list(kernel.body.walk()):
        if isinstance(op, ops.TileAccess) and (tile := tile_of(op)) in cuts:
            slicer.narrow(op, tile.shape, cuts[tile], position := Builder(Block(), op.location))
            for new in position.block.ops:
                structure.insert_before(op, new)
        if isinstance(op, ControlFlow):
            if isinstance(op, LoopLike):
                op.initial = passed_on(op.initial, op.carried)
            for block in op.blocks:
                block.yields = passed_on(block.yields, op.carried if isinstance(op, LoopLike) else op.results)
        elif (axes := _operand_axes(op, cuts)) is not None:
            if isinstance(op, ops.Mma):
                op.a, op.b, op.acc = map(matching, (op.a, op.b, op.acc), axes)
            else:
                op.replace_operands(functools.partial(matching, axis=axes[0]))
    structure.commit()
    for block in all_blocks(kernel.body):  # each piece goes right after its whole
        block.ops = [
            *_pieces_of(block.arguments, builders),
            *(x for op in block.ops for x in (op, *_pieces_of(op.results, builders))),
        ]
    for value, axis in cuts.items():
        value.type = TileType(value.dtype, slicer.shape_of_piece(value.shape, axis))
    remove_dead_code(kernel.body)


def _pieces_of(values: tuple[Value, ...], builders: dict[Value, Builder]) -> Iterator[Op]:
    return (op for value in values if value in builders for op in builders[value].block.ops)


def _choose_cuts(kernel: Kernel, slicer: Slicer) -> Cuts:
    """Tries the longer axis of the largest accumulator first."""
    products = [op for op in kernel.body.walk() if isinstance(op, ops.Mma)]
    shape = max((op.acc.type for op in products), key=lambda tile: tile.size).shape
    refusal = Declined("its products are small")
    for axis in sorted((-2, -1), key=lambda axis: -shape[axis]):
        if shape[axis] >= _MIN_CUT_EXTENT:
            seeds = {op.result: axis % len(op.acc.shape) for op in products if op.acc.shape[axis] == shape[axis]}
            try:
                cuts = _spread(kernel.body, seeds, slicer)
                # A load that is cut may feed another store, whose array's loads must then be cut too.
                while not (loads := _loads_of_stored_arrays(kernel.body, cuts)).keys() <= cuts.keys():
                    cuts = _spread(kernel.body, cuts | loads, slicer)
                _require_separate_writes(kernel, cuts)
                return cuts
            except Declined as declined:
                refusal = declined
    raise refusal


def _loads_of_stored_arrays(body: Block, cuts: Cuts) -> Cuts:
    """Cuts a load like the store to its array, as in `C += A @ B`, so that each half reads only what it writes."""
    stores = [op for op in body.walk() if isinstance(op, ops.Store) and op.value in cuts]
    loads = [op for op in body.walk() if isinstance(op, ops.Load)]
    return {load.result: cuts[store.value] for store in stores for load in loads if _tile_alike(load, store)}


def _tile_alike(load: ops.Load, store: ops.Store) -> bool:
    return (load.array, load.steps, load.result.shape) == (store.array, store.steps, store.value.shape)


def _spread(body: Block, seeds: Cuts, slicer: Slicer) -> Cuts:
    cuts, count = dict(seeds), 0
    while len(cuts) > count:
        count = len(cuts)
        for op in body.walk():
            found = [(target, cuts[source]) for source, target in control_flow_edges(op) if source in cuts]
            if not isinstance(op, ControlFlow) and not cuts.keys().isdisjoint(op.operands()):
                axis = _result_axis(op, cuts, slicer)
                found += [(result, axis) for result in op.results]
            if any(cuts.setdefault(value, axis) != axis for value, axis in found):
                raise Declined("a tile would be cut along two axes")
    return cuts


def _result_axis(op: Op, cuts: Cuts, slicer: Slicer) -> int:
    """The axis along which an op's results are cut, given that some operands are."""
    axis, *others = {cuts[value] for value in op.operands() if value in cuts}
    found: int | None = None
    if isinstance(op, ops.Mma):
        rank = len(op.acc.shape)
        found = None if cuts.get(op.a) == rank - 1 or cuts.get(op.b) == rank - 2 else axis
    elif isinstance(op, View):
        found = slicer.axis_after(inverse(source_bits(op)), op.source.shape, axis, op.result.shape)
    elif isinstance(op, ops.Combine | ops.Concat | ops.Take):
        found = None if op.axis == axis else axis
    elif isinstance(op, ops.Extract | ops.Bitcast):
        found = axis if op.source.shape[axis : axis + 1] == op.result.shape[axis : axis + 1] else None
    elif isinstance(op, Pointwise | ops.Access | ops.Assert):
        found = axis
    if found is None or others:
        raise Declined(f"line {op.location.line} needs elements of both halves")
    return found


def _operand_axes(op: Op, cuts: Cuts) -> Sequence[int | None] | None:
    """The axis along which a product takes each operand, or another op takes all; None if the op is not cut."""
    if isinstance(op, ops.Mma) and (axis := cuts.get(op.result)) is not None:
        rank = len(op.acc.shape)
        return [None if axis == rank - 1 else axis, None if axis == rank - 2 else axis, axis]
    return next(([cuts[value]] for value in op.operands() if value in cuts), None)


def _require_separate_writes(kernel: Kernel, cuts: Cuts) -> None:
    """Requires that no element which one half writes is reached by the other, in any iteration."""
    aliasing, structure = Aliasing(kernel), Structure(kernel.body)
    accesses = [op for op in kernel.body.walk() if isinstance(op, ops.Access)]
    if contains(kernel.body, ops.Print):
        raise Declined("it prints")
    for op in accesses:
        if op.order not in (MemoryOrder.WEAK, MemoryOrder.RELAXED):
            raise Declined("it synchronises with other blocks")
        if Effect.WRITE not in op.effect:
            continue
        if (axis := cuts.get(tile_of(op))) is None:
            raise Declined(f"both halves would do the write at line {op.location.line}")
        for other in accesses:
            is_update = isinstance(other, ops.Load) and isinstance(op, ops.Store) and _tile_alike(other, op)
            if other is not op and not is_update and aliasing.alias_sets(op) & aliasing.alias_sets(other):
                raise Declined("an array that it writes has another access")
        if isinstance(op, ops.Store):
            is_orderless = (
                partitions(op, op.value, axis)
                and not may_overlap_itself(op, kernel, aliasing)
                and stays_along(op.array, axis, structure)
            )
        else:
            only_adds = isinstance(op, ops.Atomic) and op.fn is AtomicFn.ADD and not use_counts(kernel.body)[op.result]
            is_orderless = only_adds or not structure.loops_around(op)
        if not is_orderless:
            raise Declined(f"the halves of the write at line {op.location.line} may reach the same element")
