"""Moves scalar arithmetic out of the loops in which it does not change.

Assumes valid IR. Guarantees that such an op runs before the outermost loop that defines none of its operands.
Declines for tiles, which would hold registers throughout the loop, and for any op that is undefined on some
operands, since the loop, or a branch in it, may be what keeps those away. Bodies of reductions are left alone.
"""

from __future__ import annotations

from cutile.ir import Block, LoopLike, Value, ops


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
            if isinstance(op, LoopLike):
                loop_depths.append(here)
                visit(op.body)
                loop_depths.pop()
            elif isinstance(op, ops.If):
                visit(op.then)
                visit(op.otherwise)
            elif loop_depths and op.is_speculatable and not op.result.shape:
                deepest_operand = max((depths.get(value, 0) for value in op.operands()), default=0)
                depth = next((outside for outside in loop_depths if outside >= deepest_operand), here)
            # An open loop joins its block only after its body was visited, so this lands before it.
            open_blocks[depth].ops.append(op)
            depths.update(dict.fromkeys(op.results, depth))
        open_blocks.pop()

    visit(block)
