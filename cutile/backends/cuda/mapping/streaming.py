"""Replaces a tile that is too large for the registers by loops over its chunks (strip mining).

    t = load(x, (0, j), (16384, 64))          for i in range(128):
    total = sum(t, 0)                   ->        total = total + sum(load(x, (i, j), (128, 64)), 0)

A *sink* is an op that leaves nothing large behind: a store, or a reduction along a long axis. Sinks that do not depend
on one another share a loop, and each loop computes anew the chunks that it needs. That is legal where the tile comes
from unchanging arrays, by elementwise ops, views, and reductions and scans along the axes that are not cut.
"""

from __future__ import annotations

import math
from collections import Counter

from cutile.analysis.flat_bits import axis_bits, bits_of
from cutile.backends.cuda.assertions import may_leave_arguments
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.mapping.accumulation import may_reassociate, neutral_element, plain_function
from cutile.backends.cuda.mapping.reordering import Reordering
from cutile.backends.cuda.mapping.streamed_chunks import Chunks, Cut, is_recomputable
from cutile.backends.cuda.structure import contains, inputs_of, largest_tile, within
from cutile.base.dtypes import int32
from cutile.base.enums import MemoryOrder
from cutile.ir import Block, Builder, Fn, Kernel, Op, Pointwise, TileType, Value, ops
from cutile.ir.ops import tile_of
from cutile.ir.rewriting import clone_block, clone_op, use_counts
from cutile.passes.dead_code import remove_dead_code

CHUNK_ELEMS = 8192
_WHOLE_CHUNKS = 2
"""A tile of this many chunks stays whole. One that the loops would read more than once stays whole at twice that."""


def stream_large_tiles(kernel: Kernel, report: Report, chunk_elems: int = CHUNK_ELEMS) -> None:
    size, largest = largest_tile(kernel.body)
    if largest is None or size <= _WHOLE_CHUNKS * chunk_elems:
        return
    original, kernel.body = kernel.body, clone_block(kernel.body, {})
    try:
        streaming = _Streaming(kernel, chunk_elems)
        streaming.rewrite(kernel.body)
        remove_dead_code(kernel.body)
        if largest_tile(kernel.body)[0] == size:
            raise Declined("it is carried by a loop, rearranged, or read from an array that the kernel writes")
        if streaming.rereads and size <= 2 * _WHOLE_CHUNKS * chunk_elems:
            raise Declined("it fits, and chunks would be read more than once")
    except Declined as obstacle:
        kernel.body = original
        report.add(largest, "large tile", "held whole", obstacle)
    else:
        for sink, cut in streaming.cuts.items():
            report.add(sink, "large tile", f"streamed in {1 << len(cut)} chunks")


class _Streaming:
    def __init__(self, kernel: Kernel, chunk_elems: int) -> None:
        self._chunk_elems, self._reordering = chunk_elems, Reordering(kernel)
        self._uses = use_counts(kernel.body)
        self._copies: Counter[Op] = Counter()
        self._recomputed: set[Op] = set()
        self.cuts: dict[Op, Cut] = {}  # of each sink's operands
        self._weights: dict[Value, int] = {}  # the size of the largest tile that is computed on the way
        for op in kernel.body.walk():
            self._classify(op)

    @property
    def rereads(self) -> bool:
        reads = (op for op, count in self._copies.items() if count > 1 and isinstance(op, ops.Load | ops.Gather))
        return any(op.result.type.size > self._chunk_elems for op in reads)

    def _classify(self, op: Op) -> None:
        weight = max((self._weights.get(value, value.type.size) for value in op.operands()), default=1)
        excess = max(weight // self._chunk_elems, 1).bit_length() - 1
        if excess and self._is_sink(op, weight):
            bits = bits_of(tile_of(op).type.size - 1) if isinstance(op, ops.Access) else _reduced_bits(op)
            self.cuts[op] = bits[-excess:]
        elif is_recomputable(op, self._reordering) and (excess or not isinstance(op, ops.Combine)):
            self._recomputed.add(op)
            self._weights.update((result, max(weight, result.type.size)) for result in op.results)

    def _is_sink(self, op: Op, weight: int) -> bool:
        if isinstance(op, ops.Reduce):
            tile, fn = op.inputs[0], plain_function(op)
            is_long = weight // math.prod(tile.shape[: op.axis]) > self._chunk_elems and tile.shape[op.axis] > 1
            is_small = op.results[0].type.size < self._chunk_elems
            return is_long and is_small and (not fn or may_reassociate(fn, tile.dtype))
        if isinstance(op, ops.Atomic):
            return not self._uses[op.result]
        return isinstance(op, ops.Store | ops.Scatter) and op.order is MemoryOrder.WEAK

    def rewrite(self, block: Block) -> None:
        """Gathers sinks into a group for as long as it can, and postpones what must follow the group."""
        old_ops, block.ops = block.ops, []
        group: list[Op] = []
        postponed: list[Op] = []
        awaited: set[Value] = set()

        def flush() -> None:
            if group:
                self._build_loop(Builder(block, group[0].location), group)
            block.ops += postponed
            for collection in (group, postponed, awaited):
                collection.clear()

        for op in old_ops:
            for inner in op.blocks:
                self.rewrite(inner)
            if postponed and self._needs_assertion(op, postponed):
                flush()
            depends = not awaited.isdisjoint(inputs_of(op))
            if op in self.cuts:
                if group and (depends or not self._may_join(op, group, postponed)):
                    flush()
                group.append(op)
            elif group and (depends or not self._reordering.is_movable(op)):
                postponed.append(op)
            else:
                block.ops.append(op)
                continue
            awaited.update(op.results)
        flush()

    def _needs_assertion(self, op: Op, postponed: list[Op]) -> bool:
        return may_leave_arguments(within(op), self._reordering.kernel) and contains(Block(ops=postponed), ops.Assert)

    def _may_join(self, sink: Op, group: list[Op], postponed: list[Op]) -> bool:
        if len(self.cuts[sink]) != len(self.cuts[group[0]]):
            return False
        if not isinstance(sink, ops.Access):
            return True
        alias_sets = self._reordering.aliasing.alias_sets
        earlier = [op for op in (*group, *postponed) if not self._reordering.is_movable(op)]
        if self._reordering.synchronises or (earlier and sink.releases):
            return False
        return all(isinstance(op, ops.Access) and alias_sets(op).isdisjoint(alias_sets(sink)) for op in earlier)

    def _build_loop(self, builder: Builder, sinks: list[Op]) -> None:
        count, counter = 1 << len(self.cuts[sinks[0]]), Value(TileType(int32), "chunk")
        inside = Builder(Block((counter,)))
        chunks = Chunks(inside, counter, self._recomputed, self._copies)
        initial: list[Value] = []
        results: list[Value] = []
        for sink in sinks:
            if not isinstance(sink, ops.Reduce):
                chunks.of_op(sink, self.cuts[sink])
                continue
            totals = tuple(Value(result.type, result.name) for result in sink.results)
            twin = clone_op(sink, {tile: chunks.of(tile, self.cuts[sink]) for tile in sink.inputs})
            inside.location = sink.location
            parts = inside.add(twin, *(result.type for result in sink.results))
            fn = plain_function(sink)
            for total, identity in zip(totals, sink.identities, strict=True):
                neutral = neutral_element(fn, total.dtype) if fn else None
                initial.append(builder.constant(identity if neutral is None else neutral, total.dtype, total.shape))
            if fn:
                inside.block.yields += (inside.apply(fn, *totals, *parts),)
            else:
                inside.block.yields += _combined(inside, sink.body, totals, parts, counter)
            inside.block.arguments += totals
            results += sink.results
        start, stop, step = (builder.constant(number, int32) for number in (0, count, 1))
        loop = ops.For(start, stop, step, tuple(initial), inside.block, location=builder.location)
        loop.define(*results)
        builder.block.ops.append(loop)


def _reduced_bits(op: Op) -> Cut:
    assert isinstance(op, ops.Reduce)
    return axis_bits(op.inputs[0].shape, op.axis)


def _combined(
    builder: Builder, body: Block, totals: tuple[Value, ...], parts: tuple[Value, ...], counter: Value
) -> tuple[Value, ...]:
    """Applies a reduction's scalar body to whole tiles. Its identities are not mixed into the first chunk."""
    shape = totals[0].shape
    lifted = dict(zip(body.arguments, (*totals, *parts), strict=True))

    def lift(scalar: Value) -> Value:
        return lifted.get(scalar) or builder.broadcast(scalar, shape)

    for op in body.ops:
        if not isinstance(op, Pointwise | ops.Constant | ops.Bitcast):
            raise Declined("the function of its reduction is not elementwise")
        twin = clone_op(op, {value: lift(value) for value in op.operands()})
        lifted[op.result] = builder.value(twin, op.result.dtype, shape)
    is_first = builder.broadcast(builder.apply(Fn.EQ, counter, 0), shape)
    return tuple(builder.apply(Fn.SELECT, is_first, part, lift(x)) for part, x in zip(parts, body.yields, strict=True))
