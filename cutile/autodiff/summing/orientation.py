"""Computes a tile transposed in the first place, where a product wants the transpose of what a product gave.

    %s = mma %q, permute %k             %s = mma %k, permute %q
    %p = exp %s                 ──►     %p = exp %s
    %d = mma permute %p, %g             %d = mma %p, %g

Tensor cores take a left operand from registers only as the last product left it. Declines if any product would then
be computed both ways.
"""

from __future__ import annotations

import dataclasses

from cutile.autodiff.program.dataflow import tidy
from cutile.ir import Block, Builder, Op, Pointwise, TileType, Value, ops
from cutile.ir.rewriting import clone_block

_SWAP = (1, 0)


def orient_products(kernel: Block) -> None:
    trial = clone_block(kernel, {})
    _add_transposes(trial, {})
    tidy(trial)
    if _count_products(trial) == _count_products(kernel):
        kernel.ops = trial.ops


def _count_products(block: Block) -> int:
    return sum(isinstance(op, ops.Mma) for op in block.walk())


def _add_transposes(block: Block, transposes: dict[Value, Value]) -> None:
    """Follows each op that depends on a product with one that gives its transpose. Most of those go unused."""
    old_ops, block.ops = block.ops, []
    for op in old_ops:
        builder = Builder(block, op.location)
        for inner in op.blocks if isinstance(op, ops.If | ops.For) else ():
            _add_transposes(inner, transposes)
        if isinstance(op, ops.Mma) and isinstance(view := op.a.producer, ops.Permute) and view.source in transposes:
            op.a = transposes[view.source]
        block.ops.append(op)
        if isinstance(op, ops.If):
            _through_branch(op, transposes)
        elif _follows_product(op, transposes):
            twin = dataclasses.replace(op, a=op.b, b=op.a) if isinstance(op, ops.Mma) else dataclasses.replace(op)
            twin.replace_operands(lambda value: _transposed(builder, value, transposes))  # noqa: B023
            transposes[op.result] = builder.value(twin, op.result.dtype, op.result.shape[::-1])


def _follows_product(op: Op, transposes: dict[Value, Value]) -> bool:
    is_matrix = len(op.results) == 1 and len(op.result.shape) == 2
    follows = isinstance(op, Pointwise) and any(value in transposes for value in op.operands())
    return is_matrix and (isinstance(op, ops.Mma) or follows)


def _through_branch(op: ops.If, transposes: dict[Value, Value]) -> None:
    for slot, result in enumerate(op.results):
        if any(branch.yields[slot] in transposes for branch in op.blocks):
            for branch in op.blocks:
                branch.yields += (_transposed(Builder(branch, op.location), branch.yields[slot], transposes),)
            transposes[result] = Value(TileType(result.dtype, result.shape[::-1]), result.name)
            op.define(*op.results, transposes[result])


def _transposed(builder: Builder, value: Value, transposes: dict[Value, Value]) -> Value:
    if value in transposes:
        return transposes[value]
    match value.producer:
        case Pointwise() as op if op.result.dtype.bitwidth == 8 and not op.result.dtype.is_float:  # a mask
            twin = dataclasses.replace(op)
            twin.replace_operands(lambda operand: _transposed(builder, operand, transposes))
            return builder.value(twin, value.dtype, value.shape[::-1])
    return builder.permute(value, _SWAP)
