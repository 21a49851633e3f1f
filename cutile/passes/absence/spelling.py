"""Tells which terms are spelled alike, and so are the same term at other positions, as in a loop that was peeled."""

from __future__ import annotations

from collections.abc import Hashable

from cutile.ir import Block, Pointwise, Value, View, ops

Spelling = frozenset[Hashable]


def spellings(body: Block) -> dict[Value, Spelling]:
    """For each tile that is made of loads: their arrays, and the functions that are applied to them."""
    found: dict[Value, Spelling] = {}
    for op in body.walk():
        parts = [found[operand] for operand in op.operands() if operand in found]
        if isinstance(op, ops.Load | ops.Gather):
            found[op.result] = frozenset([(op.array.pointer, op.result.shape if isinstance(op, ops.Load) else None)])
        elif parts and isinstance(op, Pointwise | View | ops.Combine) and op.results[0].shape:
            function = [op.fn] if isinstance(op, ops.Elementwise) else []
            found |= dict.fromkeys(op.results, Spelling().union(*parts, function))
    return found
