"""Computes each pure expression once.

Assumes valid IR. Guarantees that no pure op has an identical twin earlier in its block or in one around it.
Declines for memory accesses, branches, loops, and reductions and scans by anything but one function.
"""

from __future__ import annotations

from cutile.ir import Block, Op, ops
from cutile.ir.rewriting import Substitution

_Key = tuple[object, ...]


def merge_common_subexpressions(block: Block) -> None:
    _merge(block, {}, {})


def _merge(block: Block, available: dict[_Key, Op], merged: Substitution) -> None:
    outer_count = len(available)
    kept = []
    for op in block.ops:
        if merged:
            op.replace_operands(lambda value: merged.get(value, value))
        for inner in op.blocks:
            _merge(inner, available, merged)
        key = _key(op)
        twin = op if key is None else available.setdefault(key, op)
        if twin is op:
            kept.append(op)
        else:
            merged.update(zip(op.results, twin.results, strict=True))
    block.ops = kept
    block.yields = tuple(merged.get(value, value) for value in block.yields)
    while len(available) > outer_count:
        available.popitem()


def _key(op: Op) -> _Key | None:
    fields = op.fields()
    if isinstance(op, ops.Constant):
        fields["value"] = repr(op.value)  # tells -0 from 0, and takes NaN for NaN
    elif isinstance(op, ops.Combine) and (function := op.sole_function):
        fields["body"] = function.fn, function.rounding, function.flush_to_zero
    elif op.effect or op.blocks:
        return None
    return type(op), *fields.values(), *(result.type for result in op.results)
