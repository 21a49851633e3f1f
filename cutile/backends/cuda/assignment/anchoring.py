"""Chooses a layout for every tile.

Products choose first, or else the plan's anchor; then memory accesses from the busiest down, then reads of shared
memory. Each choice spreads as far as it can through the ops that keep elements in their threads. An access takes the
layout that has reached it if that coalesces well enough.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping

from cutile.analysis.flat_bits import axis_bits
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.assignment.rematerialization import find_rematerialized
from cutile.backends.cuda.assignment.rules import Transfer, rule_of
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.cuda_ops import Copy
from cutile.backends.cuda.layouts.assigned import Anchor, Layouts
from cutile.backends.cuda.layouts.registers import WORD_BYTES, Layout
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES
from cutile.backends.cuda.structure import Structure
from cutile.ir import Block, ControlFlow, Fn, Op, Pointwise, Value, ops
from cutile.ir.ops import tile_of
from cutile.ir.rewriting import control_flow_edges

_ASSUMED_ITERATIONS = 8
_SLIVER_SHARE = 1 / 4


def choose_layouts(
    body: Block,
    threads: int,
    footprints: Mapping[ops.Access, Footprint],
    accepts: Callable[[ops.Access, Layout], bool],
    anchor: Anchor | None,
) -> Layouts:
    anchors = _Anchors(body, threads)
    anchors.anchor_products()
    if anchor:
        anchors.anchor_computed_tiles(anchor)
    of_access = anchors.anchor_accesses(footprints, accepts, is_anchored=anchor is not None)
    anchors.anchor_the_rest()
    return Layouts(threads, anchors.of_value, of_access, anchors.rematerialized)


class _Anchors:
    def __init__(self, body: Block, threads: int) -> None:
        self.of_value: dict[Value, Layout] = {}
        self._threads, self._ops, self._structure = threads, list(body.walk()), Structure(body)
        copied = {op.result for op in self._ops if isinstance(op, cuda_ops.Fill) and op.ring.copy is Copy.TMA}
        self.rematerialized = find_rematerialized(body) | copied
        self._links: dict[Value, list[tuple[Value, Transfer]]] = defaultdict(list)
        slivers = _slivers(self._ops)
        for op in self._ops:
            rule = rule_of(op)
            for source, target, transfer in (*rule.links(), *(() if op in slivers else rule.whole_operand_links())):
                self._links[source].append((target, transfer))

    def anchor_products(self) -> None:
        products = [op for op in self._ops if isinstance(op, cuda_ops.Product)]
        anchors = {op.result: op.form.acc_layout for op in products}
        for op in reversed(self._ops):  # an accumulator that is in flight when its block ends must stay put
            for value, target in control_flow_edges(op):
                if value in anchors and any(value in block.yields for block in op.blocks):
                    anchors.setdefault(target, anchors[value])
        self.of_value.update(anchors)
        for value, layout in anchors.items():
            del self.of_value[value]
            self._spread(value, layout)
            self.of_value[value] = layout
        for op in products:
            if op.a_layout is None:
                self._spread(op.a, op.form.a_words)

    def anchor_computed_tiles(self, anchor: Anchor) -> None:
        for op in self._ops:
            if isinstance(op, Pointwise) and op.result.shape == anchor.shape:
                self._spread(op.result, anchor.layout)

    def anchor_accesses(
        self,
        footprints: Mapping[ops.Access, Footprint],
        accepts: Callable[[ops.Access, Layout], bool],
        *,
        is_anchored: bool,
    ) -> dict[ops.Access, Layout]:
        following = _following_their_lanes(self._ops)

        def priority(op: ops.Access) -> tuple[bool, int]:
            is_lookup = type(op) is ops.Gather and not footprints[op].contiguous and following.isdisjoint(op.indices)
            repeats: int = _ASSUMED_ITERATIONS ** len(self._structure.loops_around(op))
            return not is_lookup, footprints[op].distinct_bytes * repeats

        of_access, combined = {}, defaultdict[int, set[int]](set)  # flat bits, by the size of the tile
        for reduction in (op for op in self._ops if isinstance(op, ops.Combine)):
            combined[reduction.inputs[0].type.size].update(axis_bits(reduction.inputs[0].shape, reduction.axis))
        for op in sorted(footprints, key=priority, reverse=True):
            if isinstance(op, cuda_ops.Fill) and op.ring.copy is Copy.TMA:
                continue
            footprint = footprints[op]
            tiles = [value for value in (*op.results, tile_of(op), *op.operands()) if value.type.size > 1]
            layout = next(filter(None, map(self.of_value.get, tiles)), None)
            # Threads that hold the same element would all have to read it after a conversion, too. And where
            # arithmetic is the bound, a barrier costs more than scattered writes of so few elements.
            is_kept = layout and layout.replicas and (is_anchored or isinstance(op, ops.Load | ops.Gather))
            is_kept = is_kept or (layout and _is_shifted_within_vectors(op, footprint, layout))
            if isinstance(op, cuda_ops.Fetch):
                layout = _filling_layout(op, footprint, self._threads)
            elif not (layout and (is_kept or footprint.suits(layout) or accepts(op, layout))):
                nearby = layout and footprint.layout_near(layout)
                layout = nearby or footprint.best_layout(
                    self._threads, whole_runs=False, combined=combined[footprint.size]
                )
            of_access[op] = layout
            for tile in tiles:
                self._spread(tile, layout)
        return of_access

    def anchor_the_rest(self) -> None:
        reads = [op for op in self._ops if isinstance(op, cuda_ops.ReadShared)]
        for op in sorted(reads, key=lambda op: -op.result.type.size):
            tile, order = op.result.type, op.layout.bits_by_offset
            vector_bits = (VECTOR_BYTES // tile.dtype.size_bytes).bit_length() - 1
            self._spread(op.result, Layout.blocked(tile.size, self._threads, order, vector_bits))
        values = [v for op in self._ops for v in (*op.results, *(a for block in op.blocks for a in block.arguments))]
        for value in sorted(values, key=lambda value: -value.type.size):
            if self._lacks_layout(value):
                self._spread(value, Layout.blocked(value.type.size, self._threads))

    def _lacks_layout(self, value: Value) -> bool:
        return value not in self.of_value and value.type.size > 1 and value not in self.rematerialized

    def _spread(self, start: Value, layout: Layout) -> None:
        pending = deque([(start, layout)])
        while pending:
            value, layout = pending.popleft()
            if self._lacks_layout(value):
                self.of_value[value] = layout
                pending += ((target, new) for target, transfer in self._links[value] if (new := transfer(layout)))


def _following_their_lanes(every_op: list[Op]) -> set[Value]:
    """The tiles whose neighbours may be neighbouring indices. A gather by any other is as fast in every layout.

    That is a lookup in a table, or of a channel's weight by a quotient, which is mostly the same across a warp.
    """
    found = {argument for op in every_op for block in op.blocks for argument in block.arguments if argument.shape}
    for op in every_op:
        is_quotient = isinstance(op, ops.Elementwise) and op.fn in (Fn.FLOORDIV, Fn.SHR)
        passes_on = not (is_quotient or isinstance(op, ops.Access) or found.isdisjoint(op.operands()))
        if passes_on or isinstance(op, ops.Iota | ControlFlow):
            found.update(result for result in op.results if result.shape)
    return found


def _slivers(every_op: list[Op]) -> set[Op]:
    """The extractions from tiles of which little is ever taken, as a pivot's row is. Only those pieces should move."""
    fixed = [op for op in every_op if isinstance(op, ops.Extract) and None not in map(ops.constant_of, op.index)]
    taken: Counter[Value] = Counter()
    for op in fixed:
        taken[op.source] += op.result.type.size
    return {op for op in fixed if taken[op.source] <= _SLIVER_SHARE * op.source.type.size}


def _is_shifted_within_vectors(op: ops.Access, footprint: Footprint, layout: Layout) -> bool:
    """A stencil's shifted load finds its lines in the cache. Reading a vector word by word then beats a barrier."""
    if not (isinstance(op, ops.Load) and op.may_start_outside and footprint.element_bytes >= WORD_BYTES):
        return False
    vector = footprint.contiguous[: (VECTOR_BYTES // footprint.element_bytes).bit_length() - 1]
    return dataclasses.replace(footprint, vector=vector).suits(layout)


def _filling_layout(fetch: cuda_ops.Fetch, footprint: Footprint, threads: int) -> Layout:
    transposes = footprint.contiguous and footprint.contiguous[:1] != fetch.layout.bits_by_offset[:1]
    if transposes and not (isinstance(fetch, cuda_ops.Fill) and fetch.ring.copy is Copy.ASYNC):
        return footprint.transposing_layout(threads, fetch.layout, fetch.dtype.size_bytes)
    return footprint.best_layout(threads, whole_runs=True)
