"""Forms fused multiply-adds. The language promises these, so they are formed once, for every back end.

Assumes that there is no dead code, whose uses would count.
Guarantees that a float product whose only use is one `+` or `-` becomes part of an FMA. Negation is exact,
so `a*b - c` is `fma(a, b, -c)` and `c - a*b` is `fma(-a, b, c)`. Of two products, the left one is fused.
Declines if the two ops differ in rounding or flushing, or if anything, even a broadcast, lies between them.
"""

from __future__ import annotations

from cutile.ir import Block, Builder, Fn, Op, Value, ops
from cutile.ir.checkpoint import Checkpoint
from cutile.ir.rewriting import rewrite, use_counts


def fuse_multiply_adds(block: Block) -> None:
    uses = use_counts(block)
    # What a debugger shows must change no result.
    uses.subtract(x for op in block.walk() if isinstance(op, Checkpoint) for x in op.values)

    def factors(term: Value, total: ops.Elementwise) -> tuple[Value, ...] | None:
        match term.producer:
            case ops.Elementwise(Fn.MUL, inputs, total.rounding, total.flush_to_zero) if uses[term] == 1:
                return inputs
        return None

    def fuse(builder: Builder, op: Op) -> Value | None:
        if not (isinstance(op, ops.Elementwise) and op.fn in (Fn.ADD, Fn.SUB) and op.result.dtype.is_float):
            return None

        def signed(value: Value) -> Value:
            return builder.apply(Fn.NEG, value) if op.fn is Fn.SUB else value

        left, right = op.inputs
        if pair := factors(left, op):
            inputs = *pair, signed(right)
        elif pair := factors(right, op):
            inputs = signed(pair[0]), pair[1], left
        else:
            return None
        return builder.apply(Fn.FMA, *inputs, rounding=op.rounding, flush_to_zero=op.flush_to_zero)

    rewrite(block, fuse)
