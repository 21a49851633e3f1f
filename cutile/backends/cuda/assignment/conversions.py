"""Inserts a `ConvertLayout` wherever a tile is not in the layout that an op's rule wants or gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from cutile.backends.cuda.assignment.rules import rule_of
from cutile.backends.cuda.cuda_ops import ConvertLayout, defined
from cutile.backends.cuda.layouts.assigned import Layouts
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.structure import Structure
from cutile.base.enums import MemoryOrder
from cutile.base.errors import TileInternalError
from cutile.base.location import Location
from cutile.ir import Block, ControlFlow, LoopLike, Op, Value, ops
from cutile.ir.printer import format_op
from cutile.ir.rewriting import all_blocks, control_flow_edges, use_counts


def insert_conversions(body: Block, chosen: Layouts) -> Layouts:
    """Gives `chosen` with the layouts of the new values."""
    of_value = dict(chosen.of_value)
    layouts = dataclasses.replace(chosen, of_value=of_value)
    _convert_operands(body, layouts, of_value)
    _convert_results(body, layouts, of_value)
    return layouts


def verify_layouts(body: Block, layouts: Layouts) -> None:
    uses = use_counts(body)
    for op in body.walk():
        rule = rule_of(op)
        required = [(value, rule.wants(value, layouts)) for value in op.operands() if layouts.needs_layout(value)]
        required += [(value, rule.gives(value, layouts)) for value in op.results if value in uses]
        required += [(source, layouts[target]) for source, target in control_flow_edges(op) if target in uses]
        if any(layout and layouts.needs_layout(value) and layouts[value] != layout for value, layout in required):
            raise TileInternalError(f"Invalid layouts: a tile breaks this op's rule\n{format_op(op)}", op.location)


def _convert_operands(body: Block, layouts: Layouts, of_value: dict[Value, Layout]) -> None:
    """Each tile is converted once for each layout, at the level of its definition, and so outside loops if it can."""
    structure = Structure(body)
    converted: dict[tuple[Value, Layout], Value] = {}

    def in_layout(value: Value, layout: Layout | None, user: Op | Block, location: Location) -> Value:
        if layout is None or not layouts.needs_layout(value) or layouts[value] == layout:
            return value
        if (value, layout) not in converted:
            twin = converted[value, layout] = Value(value.type, value.name)
            of_value[twin] = layout
            conversion = defined(ConvertLayout(value), value.producer.location if value.producer else location, twin)
            structure.insert_before(user, conversion, value)
        return converted[value, layout]

    def passed_on(values: Sequence[Value], targets: Sequence[Value], user: Op | Block, op: Op) -> tuple[Value, ...]:
        kept = len(values) - len(targets)  # a loop's flag
        pairs = zip(values[kept:], targets, strict=True)
        return (*values[:kept], *(in_layout(value, layouts[target], user, op.location) for value, target in pairs))

    def for_rule(op: Op) -> None:
        rule = rule_of(op)
        wanted = {value: rule.wants(value, layouts) for value in op.operands() if layouts.needs_layout(value)}
        if wanted:
            op.replace_operands(lambda value: in_layout(value, wanted.get(value), op, op.location))

    def visit(block: Block) -> None:
        for op in block.ops:
            if not isinstance(op, ControlFlow):
                for_rule(op)
                continue
            if isinstance(op, LoopLike):
                op.initial = passed_on(op.initial, op.carried, op, op)
            for inner in op.blocks:
                visit(inner)
                inner.yields = passed_on(
                    inner.yields, op.carried if isinstance(op, LoopLike) else op.results, inner, op
                )

    visit(body)
    structure.commit()


def _convert_results(body: Block, layouts: Layouts, of_value: dict[Value, Layout]) -> None:
    uses = use_counts(body)
    for block in all_blocks(body):
        old_ops, block.ops = block.ops, []
        for op in old_ops:
            block.ops.append(op)
            rule, results = rule_of(op), list(op.results)
            for position, result in enumerate(results):
                if result not in uses or result in layouts.rematerialized:
                    continue
                given = rule.gives(result, layouts)
                if given != layouts[result] or (given.replicas and _only_leaders_read(op)):
                    results[position] = computed = Value(result.type, result.name)
                    of_value[computed] = given
                    op.define(*results)
                    block.ops.append(defined(ConvertLayout(computed), op.location, result))


def _only_leaders_read(op: Op) -> bool:
    """Threads that saw different values of a racing location could branch apart."""
    return isinstance(op, ops.Access) and op.order is not MemoryOrder.WEAK
