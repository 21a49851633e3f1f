"""Moves scalar arithmetic out of the loops in which it does not change.

Assumes valid IR. Guarantees that such an op runs before the outermost loop that defines none of its operands.
Declines for tiles, which would hold registers throughout the loop, and for any op that is undefined on some
operands, since the loop, or a branch in it, may be what keeps those away. Bodies of reductions are left alone.
"""

from __future__ import annotations

from cutile.ir import Block, Fn, Op, Value, ops

_DIVISIONS = (Fn.FLOORDIV, Fn.CEILDIV, Fn.MOD)
_SHIFTS = (Fn.SHL, Fn.SHR)


def hoist_invariant_scalars(block: Block) -> None:
    open_blocks: list[Block] = []
    loop_depths: list[int] = []  # of the blocks that hold the open loops, outermost first
    depths: dict[Value, int] = {}

    def visit(block: Block) -> None:
        here = len(open_blocks)
        open_blocks.append(block)
        depths.update(dict.fromkeys(block.arguments, here))
        old_ops, block.ops = block.ops, []
        for op in old_ops:
            depth = here
            if isinstance(op, ops.For | ops.Loop):
                loop_depths.append(here)
                visit(op.body)
                loop_depths.pop()
            elif isinstance(op, ops.If):
                visit(op.then)
                visit(op.otherwise)
            elif loop_depths and _is_always_defined(op) and not op.result.shape:
                deepest_operand = max((depths.get(value, 0) for value in op.operands()), default=0)
                depth = next((outside for outside in loop_depths if outside >= deepest_operand), here)
            # An open loop joins its block only after its body was visited, so this lands before it.
            open_blocks[depth].ops.append(op)
            depths.update(dict.fromkeys(op.results, depth))
        open_blocks.pop()

    visit(block)


def _is_always_defined(op: Op) -> bool:
    match op:
        case ops.Elementwise(fn, (dividend, divisor)) if fn in _DIVISIONS and dividend.dtype.is_integer:
            return (ops.constant_of(divisor) or 0) > 0
        case ops.Elementwise(fn, (shifted, count)) if fn in _SHIFTS:
            return ops.constant_of(count) in range(shifted.dtype.bitwidth)
        case ops.Cast(source):
            return not (source.dtype.is_float and op.result.dtype.is_integer)
    return isinstance(op, ops.Constant | ops.BlockIndex | ops.GridExtent | ops.Elementwise | ops.Bitcast | ops.Reshape)
