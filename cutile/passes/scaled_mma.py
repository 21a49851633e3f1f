"""Expands `ScaledMma` for back ends that lack it.

Assumes valid IR, and never declines. Guarantees that only `Mma` is left, on operands that are scaled in bfloat16,
which tensor cores take. An element times its scale has at most 6 significant bits, so that is exact wherever
it is a normal float32 number.
"""

from __future__ import annotations

from cutile.base.dtypes import bfloat16
from cutile.ir import Block, Builder, Fn, Op, Value, ops
from cutile.ir.rewriting import rewrite


def expand_scaled_mma(block: Block) -> None:
    if any(isinstance(op, ops.ScaledMma) for op in block.walk()):
        rewrite(block, _expand)


def _expand(builder: Builder, op: Op) -> Value | None:
    if not isinstance(op, ops.ScaledMma):
        return None
    rank = len(op.acc.shape)
    a, b = _scaled(builder, op.a, op.a_scale, rank - 1), _scaled(builder, op.b, op.b_scale, rank - 2)
    return builder.value(ops.Mma(a, b, op.acc), op.acc.dtype, op.acc.shape)


def _scaled(builder: Builder, tile: Value, scales: Value, k_axis: int) -> Value:
    before, after = scales.shape[: k_axis + 1], scales.shape[k_axis + 1 :]
    run_length = tile.shape[k_axis] // scales.shape[k_axis]
    runs = builder.reshape(builder.cast(scales, bfloat16), (*before, 1, *after))
    repeated = builder.reshape(builder.broadcast(runs, (*before, run_length, *after)), tile.shape)
    return builder.apply(Fn.MUL, builder.cast(tile, bfloat16), repeated)
