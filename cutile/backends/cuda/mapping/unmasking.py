"""Adds a copy of a kernel without its masks, for the blocks whose tiles are whole (loop unswitching).

    for t in range(n):                        if width >= 128:
        h = select(iota < width, h * a, h)  ->    for t in range(n): h = h * a
                                              else:
                                                  the loop on the left

A mask qualifies if scalars that are known when the block starts can show that it keeps every lane. The test is made at
run time, which is always legal. It pays only where arithmetic bounds the kernel, which is for the planner to say.
"""

from __future__ import annotations

import dataclasses

from cutile.analysis import uniform_masks
from cutile.backends.cuda.mapping.invariants import computed_first
from cutile.base.dtypes import bool_
from cutile.ir import Block, Builder, Kernel, Op, Value, ops
from cutile.ir.functions import COMPARISONS
from cutile.ir.rewriting import Substitution, clone_block, rewrite
from cutile.passes import clean_up


def without_masks(kernel: Kernel) -> Kernel | None:
    """The kernel as whole tiles run it, or None if it has no masks that qualify. It is for analyses alone."""
    masks = _invariant_masks(kernel, Builder(Block()))
    return dataclasses.replace(kernel, body=_unmasked(kernel.body, masks)) if masks else None


def add_unmasked_version(kernel: Kernel) -> None:
    top = Builder(Block(), kernel.location)
    if masks := _invariant_masks(kernel, top):
        are_whole = uniform_masks.all_hold(top, masks.values())
        top.add(ops.If(are_whole, _unmasked(kernel.body, masks), kernel.body))
        kernel.body = top.block
        clean_up(kernel.body)


def _invariant_masks(kernel: Kernel, top: Builder) -> dict[Value, uniform_masks.Test]:
    """Each comparison of lanes with an upper limit, and its test, whose operands `top` computes."""
    masks = {}
    for op in kernel.body.walk():
        is_comparison = isinstance(op, ops.Elementwise) and op.fn in COMPARISONS and op.result.type.size > 1
        for test in (is_comparison and uniform_masks.tests_for(op.result, truth=True)) or ():
            early = {x: copy for x in test.operands if (copy := computed_first(top, kernel, x))}
            if test.has_one_limit and early.keys() >= set(test.operands):
                masks[op.result] = test.on(early)
    return masks


def _unmasked(body: Block, masks: dict[Value, uniform_masks.Test]) -> Block:
    copies: Substitution = {}
    twin = clone_block(body, copies)
    whole = {copies[mask].producer for mask in masks}

    def rule(builder: Builder, op: Op) -> Value | None:
        return builder.constant(True, bool_, op.result.shape) if op in whole else None

    rewrite(twin, rule)
    clean_up(twin)
    clean_up(twin)  # the masks that a loop carries are known only once those that it joins to them are
    return twin
