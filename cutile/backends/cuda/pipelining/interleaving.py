"""Starts a product in parts along K where its first operand is computed in registers, so the two interleave.

    p = softmax(s)                   v_shared = ring_wait v_ring
    v_shared = ring_wait v_ring  =>  p = softmax(s)
    o = product(p, v_shared, o)      for part in range(4): o = product(p, v_shared, o, part)

A warp stalls until its `wgmma` has read the registers, and a fence must come between the two. With a fence for each
part, ptxas starts a part as soon as its own columns are ready, and computes the next ones meanwhile. It does so only in
straight-line code, so the waits for rings move ahead of the arithmetic. Assumes that the waits for products are placed.
"""

from __future__ import annotations

import dataclasses

from cutile.backends.cuda.cuda_ops import Product, RingRelease, RingWait, defined
from cutile.backends.cuda.decisions import Report
from cutile.ir import Block, ControlFlow, Kernel, Op, Value, ops
from cutile.ir.rewriting import all_blocks

_MAX_PARTS = 4


def interleave_products(kernel: Kernel, report: Report) -> None:
    for block in all_blocks(kernel.body):
        for group in _groups(block):
            form = group[0].form
            if (parts := min(form.a.shape[-1] >> form.k_bits, _MAX_PARTS)) > 1:
                _hoist_waits(block, group)
                position = block.ops.index(group[0])
                block.ops[position : position + len(group)] = _in_parts(group, parts)
                for product in group:
                    report.add(product, "product", f"in {parts} parts, beside the arithmetic of its first operand")


def _groups(block: Block) -> list[list[Product]]:
    """The products that follow one another and share a computed operand, as those of an extent's pieces do."""
    groups: list[list[Product]] = []
    last: Op | None = None
    for op in (op for op in block.ops if not isinstance(op, RingWait)):
        if isinstance(op, Product) and op.form.is_asynchronous and not op.a_layout and op.a.producer in block.ops:
            if groups and last is groups[-1][-1] and op.a is groups[-1][-1].a and op.acc.producer not in groups[-1]:
                groups[-1].append(op)
            else:
                groups.append([op])
        last = op
    return groups


def _hoist_waits(block: Block, group: list[Product]) -> None:
    """Moves the waits for rings up to the previous product, branch or access, or a release of one of those rings."""
    start, end = block.ops.index(group[0]), block.ops.index(group[-1])
    while start and not isinstance(previous := block.ops[start - 1], Product | ControlFlow | ops.Access):
        rings = (op.ring for op in block.ops[start:end] if isinstance(op, RingWait))
        if isinstance(previous, RingRelease) and previous.ring in rings:  # it hands back the last stage waited for
            break
        start -= 1
    block.ops[start:end] = sorted(block.ops[start:end], key=lambda op: not isinstance(op, RingWait))


def _in_parts(group: list[Product], parts: int) -> list[Op]:
    totals, found = {product: product.acc for product in group}, list[Op]()
    for part in range(parts):
        for product in group:
            piece = dataclasses.replace(product, acc=totals[product], part=part, parts=parts)
            totals[product] = product.result if part == parts - 1 else Value(product.result.type)
            found.append(defined(piece, product.location, totals[product]))
    return found
