"""Issues the loads of an epilogue before the loop of products, so that they arrive while it runs.

    for k: acc = product(...)               c = load(C)
    store(C, acc + load(C))          =>     for k: acc = product(...)
                                            store(C, acc + c)

It applies to tiles as large as the accumulator, whose position is a function of earlier scalars, if nothing in between
writes or synchronises.
"""

from __future__ import annotations

import itertools

from cutile.backends.cuda.coalescing import SECTOR_BYTES, Footprint
from cutile.backends.cuda.cuda_ops import Fill, Product, RingWait
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.structure import within
from cutile.ir import Block, Effect, Kernel, LoopLike, Op, ops
from cutile.ir.rewriting import all_blocks


def load_epilogues_early(kernel: Kernel, plan: Plan, report: Report) -> None:
    for block in all_blocks(kernel.body):
        for loop in [op for op in block.ops if isinstance(op, LoopLike)]:
            sizes = {op.acc.type.size for op in loop.body.walk() if isinstance(op, Product)}
            harmless = itertools.takewhile(_only_reads, block.ops[block.ops.index(loop) :])
            for load in [op for op in harmless if isinstance(op, ops.Load) and op.result.type.size in sizes]:
                if not plan.load_early:
                    report.add(load, "load", "after the products", "it does not fit in registers beside them")
                elif not isinstance(load, Fill) and _move_before(block, load, loop):
                    report.add(load, "load", "before the products")


def suits_epilogue(op: ops.Access, footprint: Footprint, layout: Layout) -> bool:
    """Whether a load may take an accumulator's layout: L1 then serves the second half of each sector."""
    in_warp = list(itertools.takewhile({*layout.registers, *layout.lanes}.__contains__, footprint.contiguous))
    in_words = footprint.element_bytes << len(footprint.run_in(layout)) >= 4
    return isinstance(op, ops.Load) and in_words and footprint.element_bytes << len(in_warp) >= SECTOR_BYTES


def _only_reads(op: Op) -> bool:
    return all(not inner.effect & ~Effect.READ or isinstance(inner, Fill | RingWait) for inner in within(op))


def _move_before(block: Block, load: Op, loop: Op) -> bool:
    start, moved, needed = block.ops.index(loop), [load], set(load.operands())
    for op in reversed(block.ops[start : block.ops.index(load)]):
        if needed.intersection(op.results):
            if op.blocks or op.effect or op.result.shape:
                return False
            moved.insert(0, op)
            needed.update(op.operands())
    block.ops[start:] = [*moved, *(op for op in block.ops[start:] if op not in moved)]
    return True
