"""Makes a select part of the gather that it masks, so that a product's pipeline can copy the operand as it is.

    t = gather(x, i)                 ->    a = gather(x, i, mask=inside)
    a = select(inside, t, 0)

Assumes simplified IR with no dead code, and changes no result. Declines unless the gather has no other use, pads with
the select's constant, checks its bounds, and reads an array that the kernel neither writes nor waits for.
"""

from __future__ import annotations

import dataclasses

from cutile.ir import Builder, Effect, Fn, Kernel, Op, Value, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.folding import fold_cast
from cutile.ir.rewriting import rewrite, use_counts


def fold_selects_into_gathers(kernel: Kernel) -> None:
    """Leaves dead code behind."""
    aliasing, uses = Aliasing(kernel), use_counts(kernel.body)
    if any(isinstance(op, ops.WaitForPreviousGrid) or _observes_others(op, uses) for op in kernel.body.walk()):
        return

    def masked(builder: Builder, tile: Value, keep: Value, filler: float) -> Value | None:
        op = tile.producer
        if uses[tile] > 1 or op not in builder.block.ops:
            return None
        if isinstance(op, ops.Cast) and filler == 0 and repr(fold_cast(op, 0)) == repr(filler):
            source = masked(builder, op.source, keep, 0.0 if op.source.dtype.is_float else 0)
            return source and builder.cast(source, tile.dtype, op.rounding)
        if not (isinstance(op, ops.Gather) and op.effect is Effect.READ and aliasing.is_read_only(op)):
            return None
        if not (op.check_bounds and op.padding) or repr(ops.constant_of(op.padding)) != repr(filler):
            return None
        mask = builder.apply(Fn.AND, op.mask, keep) if op.mask else keep
        return builder.value(dataclasses.replace(op, mask=mask), tile.dtype, tile.shape)

    def fold(builder: Builder, op: Op) -> Value | None:
        match op:
            case ops.Elementwise(Fn.SELECT, (keep, tile, filler)) if (number := ops.constant_of(filler)) is not None:
                return masked(builder, tile, keep, number)
        return None

    rewrite(kernel.body, fold)


def _observes_others(op: Op, uses: dict[Value, int]) -> bool:
    return isinstance(op, ops.Access) and op.acquires and op.result in uses
