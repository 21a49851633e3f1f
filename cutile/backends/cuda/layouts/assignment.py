"""Gives every tile a layout, and inserts a conversion wherever an op needs another.

Products choose first, then memory accesses from the busiest down. Each choice spreads as far as it can
through the ops that keep elements in their threads. An access takes the layout that has reached it if that
coalesces well enough. Tiles that are cheap functions of their index have no layout: each user computes them.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.coalescing import Footprint, tile_of
from cutile.backends.cuda.cuda_ops import Copy, defined
from cutile.backends.cuda.facts import Facts
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.spreading import Transfer, find_formulas, links_of
from cutile.backends.cuda.layouts.views import View, source_bits
from cutile.backends.cuda.structure import Structure
from cutile.ir import Block, Op, Value, ops
from cutile.ir.rewriting import control_flow_edges

_ASSUMED_ITERATIONS = 8


class Layouts:
    def __init__(self, body: Block, facts: Facts, threads: int, accepts: Callable[[ops.Access, Layout], bool]) -> None:
        """`accepts` tells of accesses that have a way of their own to use a layout that does not coalesce."""
        self.threads = threads
        self.formulas = find_formulas(body)
        self.of_access: dict[ops.Access, Layout] = {}
        self._structure = Structure(body)
        self._of_value: dict[Value, Layout] = {}
        self._links: dict[Value, list[tuple[Value, Transfer]]] = defaultdict(list)
        everything = list(body.walk())
        for op in everything:
            for source, target, transfer in links_of(op):
                self._links[source].append((target, transfer))
        self._anchor_products(everything)
        self._anchor_accesses(everything, facts, accepts)
        values = [v for op in everything for v in (*op.results, *(a for b in op.blocks for a in b.arguments))]
        for value in sorted(values, key=lambda value: -value.type.size):
            self._spread(value, Layout.dealt(value.type.size, threads))
        self._insert_conversions(body, everything)

    def __getitem__(self, value: Value) -> Layout:
        """For a formula, this is the layout in which to compute it if no other is called for."""
        return self._of_value.get(value) or Layout.dealt(value.type.size, self.threads)

    def of_inputs(self, op: ops.Combine) -> Layout:
        return self[next((value for value in op.inputs if self._needs_layout(value)), op.inputs[0])]

    def _needs_layout(self, value: Value) -> bool:
        return value.type.size > 1 and value not in self.formulas

    def _spread(self, start: Value, layout: Layout) -> None:
        pending = deque([(start, layout)])
        while pending:
            value, layout = pending.popleft()
            if value not in self._of_value and self._needs_layout(value):
                self._of_value[value] = layout
                pending += ((target, new) for target, transfer in self._links[value] if (new := transfer(layout)))

    def _anchor_products(self, everything: list[Op]) -> None:
        products = [op for op in everything if isinstance(op, cuda_ops.Product)]
        anchors = {op.result: op.form.acc_layout for op in products}
        for op in everything:  # an accumulator that is in flight when its block ends must stay put
            for value, target in control_flow_edges(op):
                if isinstance(value.producer, cuda_ops.Product) and any(value in x.yields for x in op.blocks):
                    anchors[target] = anchors[value]
        self._of_value.update(anchors)
        for value, layout in anchors.items():
            del self._of_value[value]
            self._spread(value, layout)
            self._of_value[value] = layout
        for op in products:
            if op.a_layout is None:
                self._spread(op.a, op.form.a_words)

    def _anchor_accesses(
        self, everything: list[Op], facts: Facts, accepts: Callable[[ops.Access, Layout], bool]
    ) -> None:
        footprints = {op: Footprint.of(op, facts) for op in everything if isinstance(op, ops.Access)}

        def traffic(op: ops.Access) -> int:
            repeats: int = _ASSUMED_ITERATIONS ** len(self._structure.loops_around(op))
            return footprints[op].size * footprints[op].element_bytes * repeats

        for op in sorted(footprints, key=traffic, reverse=True):
            footprint = footprints[op]
            if isinstance(op, cuda_ops.Fill) and op.ring.copy is Copy.TMA:
                self.formulas.add(op.result)
                continue
            tiles = [value for value in (*op.results, tile_of(op), *op.operands()) if value.type.size > 1]
            layout = next(filter(None, map(self._of_value.get, tiles)), None)
            # Threads that hold the same element would all have to read it after a conversion, too.
            rereads = layout and layout.replicas and isinstance(op, ops.Load | ops.Gather)
            if isinstance(op, cuda_ops.Fill):
                layout = _filling_layout(op.ring, footprint, self.threads)
            elif not (layout and (rereads or footprint.suits(layout) or accepts(op, layout))):
                nearby = layout and footprint.layout_near(layout)
                layout = nearby or footprint.best_layout(self.threads, whole_runs=False)
            self.of_access[op] = layout
            for tile in tiles:
                self._spread(tile, layout)

    def _insert_conversions(self, body: Block, everything: list[Op]) -> None:
        structure = self._structure
        converted: dict[tuple[Value, Layout], Value] = {}

        def in_layout(value: Value, layout: Layout | None, user: Op | Block) -> Value:
            if layout is None or not self._needs_layout(value) or self[value] == layout:
                return value
            if (value, layout) not in converted:
                twin = converted[value, layout] = Value(value.type, value.name)
                self._of_value[twin] = layout
                location = (value.producer or (user if isinstance(user, Op) else everything[0])).location
                structure.insert_before(user, defined(cuda_ops.ConvertLayout(value), location, twin), value)
            return converted[value, layout]

        def passed_on(values: tuple[Value, ...], targets: tuple[Value, ...], user: Op | Block) -> tuple[Value, ...]:
            kept = len(values) - len(targets)  # a loop's flag
            pairs = zip(values[kept:], targets, strict=True)
            return (*values[:kept], *(in_layout(value, self[target], user) for value, target in pairs))

        def convert_operands(op: Op) -> None:
            op.replace_operands(lambda value: in_layout(value, self._wanted(op, value), op))

        def visit(block: Block) -> None:
            for op in block.ops:
                if isinstance(op, ops.For | ops.Loop):
                    op.initial = passed_on(op.initial, op.carried, op)
                    visit(op.body)
                    op.body.yields = passed_on(op.body.yields, op.carried, op.body)
                elif isinstance(op, ops.If):
                    for branch in op.blocks:
                        visit(branch)
                        branch.yields = passed_on(branch.yields, op.results, branch)
                elif isinstance(op, ops.Take):
                    op.indices = in_layout(op.indices, self[op.result], op)
                else:
                    convert_operands(op)

        visit(body)
        structure.commit()

    def _wanted(self, op: Op, operand: Value) -> Layout | None:
        """The layout in which an op takes an operand, or None for any."""
        if not self._needs_layout(operand):
            return None
        match op:
            case ops.Access():
                return self.of_access[op]
            case cuda_ops.Product():
                return op.form.acc_layout if operand is op.acc else op.form.a_words
            case ops.Combine():
                return self.of_inputs(op)
            case ops.Elementwise() | ops.Cast():
                return self[op.result]
        fills_the_threads = isinstance(op, ops.Extract) and not self[op.result].replicas
        if fills_the_threads or isinstance(op, View | ops.Concat | ops.Bitcast):
            return self[op.result].map(source_bits(op), operand.type.size)
        return None


def _filling_layout(ring: cuda_ops.Ring, footprint: Footprint, threads: int) -> Layout:
    transposes = footprint.contiguous and footprint.contiguous[:1] != ring.layout.bits_by_offset[:1]
    if transposes and ring.copy is Copy.THROUGH_REGISTERS:
        return footprint.transposing_layout(threads, ring.layout, ring.dtype.size_bytes)
    return footprint.best_layout(threads, whole_runs=True)
