"""Lets Python's doubles keep all their bits where they meet float64.

A float argument, or a literal that is chosen at run time, has the dtype float32 only for want of another. So has
arithmetic among such values, literals and integer scalars, and so have tiles that are made of them. These are *weak*.
Where a weak value is converted to float64, it is computed again in float64 from the start:

    %half: float32 = mul %dt, 0.5               %half: float32 = mul %dt, 0.5       (dead, unless float32 uses it)
    %wide: float64 = cast %half         ->      %wide: float64 = mul %dt.double, 0.5

Nothing else changes, so a kernel without float64 computes what it would with float32 arguments.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping

from cutile.base.dtypes import float32, float64
from cutile.ir import Block, ControlFlow, Kernel, LoopLike, Op, TileType, Value, View, ops
from cutile.ir.rewriting import Substitution, control_flow_edges, rewrite
from cutile.language.lowering.front_ops import Strict

Doubles = Mapping[Value, Value | float | None]
"""What float32 values were rounded from: a float64 parameter, a literal, or None for a constant that is strict.

A cast of an integer tile is weak only if it is listed, with None.
"""


def keep_doubles(kernel: Kernel, doubles: Doubles) -> None:
    """Also removes every `Strict` op."""
    everything = list(kernel.body.walk())
    casts = [op for op in everything if isinstance(op, ops.Cast)]
    widenings = [op for op in casts if (op.source.dtype, op.result.dtype) == (float32, float64)]
    replacements: dict[Op, Value] = {}
    if widenings:
        sources, weak = _weak_values(everything, doubles)
        wanted = _closure((op.source for op in widenings if op.source in weak), sources)
        twins = {value: Value(TileType(float64, value.shape), value.name) for value in wanted}
        twins |= {value: twin for value in wanted if isinstance(twin := doubles.get(value), Value)}
        _define_twins(kernel.body, twins, doubles)
        replacements = {op: twins[op.source] for op in widenings if op.source in weak}
    if replacements or any(isinstance(op, Strict) for op in everything):
        known: Substitution = {}
        rewrite(kernel.body, lambda _, op: op.source if isinstance(op, Strict) else replacements.get(op), known)
        kernel.unrolled = tuple(tuple(known.get(value, value) for value in history) for history in kernel.unrolled)


def _weak_values(everything: list[Op], doubles: Doubles) -> tuple[dict[Value, list[Value]], set[Value]]:
    """The float32 values that each one is made from, and those that come from weak values alone."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op in everything:
        if isinstance(op, ControlFlow):
            for source, target in control_flow_edges(op):
                if target.dtype is float32:
                    sources[target].append(source)
        elif op.results and op.results[0].dtype is float32 and _keeps_weakness(op, doubles):
            sources[op.result] = [operand for operand in op.operands() if operand.dtype is float32]
    users: dict[Value, list[Value]] = defaultdict(list)
    for target, its_sources in sources.items():
        for source in its_sources:
            users[source].append(target)
    return sources, sources.keys() - _closure(users.keys() - sources.keys(), users)


def _keeps_weakness(op: Op, doubles: Doubles) -> bool:
    match op:
        case ops.Constant():
            return doubles.get(op.result, op.value) is not None
        case ops.Cast():
            return op.result in doubles or not (op.source.dtype.is_float or op.source.shape)
        case ops.Elementwise():
            return not op.rounding and not op.flush_to_zero
    return isinstance(op, View | ops.Concat | ops.Extract | ops.Take) and not isinstance(op, Strict)


def _closure(roots: Iterable[Value], neighbours: Mapping[Value, list[Value]]) -> set[Value]:
    found = set(pending := list(roots))
    while pending:
        new = set(neighbours.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _define_twins(block: Block, twins: Mapping[Value, Value], doubles: Doubles) -> None:
    old_ops, block.ops = block.ops, []
    for op in old_ops:
        block.ops.append(op)
        if isinstance(op, ControlFlow):
            _pass_twins(op, twins)
            for inner in op.blocks:
                _define_twins(inner, twins, doubles)
        elif op.results and op.results[0] in twins and not isinstance(exact := doubles.get(op.result), Value):
            twin = dataclasses.replace(op)
            twin.replace_operands(lambda value: twins.get(value, value))
            if isinstance(twin, ops.Constant) and exact is not None:
                twin.value = exact
            twin.define(twins[op.result])
            block.ops.append(twin)


def _pass_twins(op: ControlFlow, twins: Mapping[Value, Value]) -> None:
    """Gives a branch or a loop one more result for each twin that goes through it."""

    def twin_of(value: Value) -> Value:
        return twins.get(value) or Value(TileType(float64, value.shape))

    for i, result in enumerate(op.results):
        if isinstance(op, LoopLike) and (result in twins or op.carried[i] in twins):
            op.initial += (twins[op.initial[i]],)
            op.body.arguments += (twin_of(op.carried[i]),)
            op.body.yields += (twins[op.next_values[i]],)
        elif result in twins:
            for block in op.blocks:
                block.yields += (twins[block.yields[i]],)
        else:
            continue
        op.define(*op.results, twin_of(result))
