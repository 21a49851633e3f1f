"""Takes loads out of the branches of a loop, so that they can run ahead like any other (if-conversion).

    for i in range(n):                for i in range(n):
        if wanted(i):         ->          tile = load(x[: len(x) if wanted(i) else 0], i)
            work(load(x, i))              if wanted(i): work(tile)

Where the branch is not taken the load touches no memory, so no result changes. Declines unless the load always gives
the same tile, its position is defined wherever the loop runs, and the condition does not depend on earlier iterations.
A branch that needs two numbers to be equal is seldom taken, and keeps its loads. So does a loop with an assertion.
"""

from __future__ import annotations

import dataclasses

from cutile.backends.cuda.loops import innermost_loops
from cutile.backends.cuda.mapping.reordering import Reordering
from cutile.backends.cuda.structure import contains, with_producers
from cutile.ir import Block, Builder, Fn, Kernel, Op, Value, ops


def predicate_loads(kernel: Kernel) -> None:
    loops = [loop for loop in innermost_loops(kernel.body) if any(isinstance(op, ops.If) for op in loop.body.ops)]
    reordering = Reordering(kernel) if loops else None
    for loop in loops:
        if reordering and not contains(loop.body, ops.Assert):
            _hoist_from_branches(loop.body, set(loop.carried), reordering)


def _hoist_from_branches(block: Block, late: set[Value], reordering: Reordering) -> None:
    """`late` gathers the values that no load can have ahead of its iteration."""
    old_ops, block.ops = block.ops, []
    for op in old_ops:
        if isinstance(op, ops.If) and op.condition not in late:
            build = Builder(block, op.location)
            for branch in op.blocks:
                _hoist_from_branches(branch, late, reordering)
                if not _is_unlikely(op, branch) and (moved := _loads_and_positions(branch, late, reordering)):
                    is_taken = op.condition if branch is op.then else build.apply(Fn.NOT, op.condition)
                    branch.ops = [each for each in branch.ops if each not in moved]
                    for each in moved:
                        add_predicated(build, each, is_taken)
        if not (late.isdisjoint(op.operands()) and (not op.effect or reordering.is_unchanging(op))) or op.blocks:
            late.update(op.results)
        block.ops.append(op)


def _is_unlikely(op: ops.If, branch: Block) -> bool:
    test = op.condition.producer
    return isinstance(test, ops.Elementwise) and test.fn is (Fn.EQ if branch is op.then else Fn.NE)


def _loads_and_positions(branch: Block, late: set[Value], reordering: Reordering) -> list[Op]:
    stuck, movable = set(late), []
    for op in branch.ops:
        may_move = can_be_predicated(op) and (not op.effect or reordering.is_unchanging(op))
        if may_move and stuck.isdisjoint(op.operands()):
            movable.append(op)
        else:
            stuck.update(op.results)
    return with_producers(movable, (op for op in movable if op.effect))


def can_be_predicated(op: Op) -> bool:
    if isinstance(op, ops.Load):
        return op.check_bounds and bool(op.index)
    return isinstance(op, ops.Gather) or op.is_speculatable


def add_predicated(build: Builder, op: Op, is_taken: Value) -> None:
    """Adds the op, so that it touches no memory unless `is_taken`."""
    if isinstance(op, ops.Gather):
        mask = build.broadcast(is_taken, op.result.shape)
        op.mask = build.apply(Fn.AND, op.mask, mask) if op.mask else mask
    elif isinstance(op, ops.Load):
        first, *others = op.array.shape
        op.array = dataclasses.replace(op.array, shape=(build.apply(Fn.SELECT, is_taken, first, 0), *others))
    build.block.ops.append(op)
