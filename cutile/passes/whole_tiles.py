"""Lets whole tiles branch around their masks, in loops with products, where arithmetic is what takes the time.

    s1 = select (iota < room), s, -inf          m, p1, total = if room >= 128:
    m = max s1                                      m = max s;  p = exp (s - m);  yield m, p, sum p
    p = exp (s - m)                       =>    else:
    p1 = select (iota < room), p, 0                 the ops on the left
    total = sum p1

That serves the masks of absent lanes, and those that kernels write, such as a causal one. One branch holds all that
lies between the masks, so a whole tile runs the code that it would without them. Outside such loops, the time of a
select hides behind that of memory.

Assumes simplified IR, and changes no result. Declines where no scalar test shows that a mask keeps every lane. A mask
of a tile that was just read stays, since a back end can make it part of the read.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cutile.analysis import uniform_masks
from cutile.ir import Block, Builder, Fn, LoopLike, Op, Positional, Value, ops
from cutile.ir.dependencies import Dependencies, Node
from cutile.ir.rewriting import Substitution, all_blocks, clone_op, recompute


class _Mask(NamedTuple):
    """A select that replaces some lanes by one number."""

    kept: Value
    tests: list[uniform_masks.Test]  # if all hold, it replaces none


def skip_masks_of_whole_tiles(body: Block) -> bool:
    """Gives whether it changed anything."""
    has_changed = False
    in_loops = (block for op in body.walk() if isinstance(op, LoopLike) for block in all_blocks(op.body))
    blocks = dict.fromkeys(block for block in in_loops if any(map(_is_product, block.ops)))
    indices = (index for op in body.walk() if isinstance(op, ops.IndexedAccess) for index in op.indices)
    positions = Dependencies(body).needed_by(indices) if blocks else set()  # a branch would hide their runs
    for block in blocks:
        runs = itertools.groupby(block.ops, _is_arithmetic)
        guarded = [op for is_pure, run in runs for op in (_guarded(list(run), positions) if is_pure else run)]
        has_changed, block.ops = has_changed or guarded != block.ops, guarded
    return has_changed


def _is_product(op: Op) -> bool:
    return isinstance(op, ops.Mma | ops.ScaledMma)


def _as_mask(op: Op) -> _Mask | None:
    if isinstance(op, ops.Elementwise) and op.fn is Fn.SELECT and op.result.type.size > 1:
        condition, chosen, other = op.inputs
        for truth, kept, filler in ((True, chosen, other), (False, other, chosen)):
            is_uniform = ops.constant_of(filler) is not None or ops.unviewed(filler).type.size == 1
            if is_uniform and (tests := uniform_masks.tests_for(condition, truth)):
                return None if is_just_read(kept) else _Mask(kept, tests)
    return None


def is_just_read(tile: Value) -> bool:
    """Whether a tile comes from memory by nothing but casts, views and masks."""
    match tile.producer:
        case ops.Cast(source) | ops.Reshape(source) | ops.Permute(source):
            return is_just_read(source)
        case ops.Elementwise(Fn.SELECT, (_, source, filler)) if ops.constant_of(filler) is not None:
            return is_just_read(source)
    return isinstance(tile.producer, ops.Load | ops.Gather)


def _is_arithmetic(op: Op) -> bool:
    return isinstance(op, ops.Combine) or not (op.effect or op.blocks or _is_product(op))


def _guarded(run: list[Op], positions: Collection[Node]) -> Sequence[Op]:
    masks = {op: mask for op in run if op not in positions and (mask := _as_mask(op))}
    if not masks:
        return run
    after_mask = _dependents(run, masks)
    before = [op for op in run if op not in after_mask]
    tests = dict.fromkeys(test for mask in masks.values() for test in mask.tests)
    if any(value.producer in after_mask for test in tests for value in test.operands):
        return run
    needed = {*masks, *(op for op in run if isinstance(op, ops.Reduce) and any(x.producer in masks for x in op.inputs))}
    for op in reversed(run):
        if op in needed:
            needed.update(value.producer for value in _inputs(op) if value.producer in after_mask)
    region, after = ([op for op in run if op in after_mask and (op in needed) is side] for side in (True, False))

    build = Builder(Block(ops=before), region[0].location)
    is_whole = uniform_masks.all_hold(build, tests)
    branch = ops.If(is_whole, _copy(region, masks, is_whole=True), _copy(region, masks, is_whole=False))
    build.add(branch)
    branch.define(*(result for op in region for result in op.results))
    return build.block.ops + after


def _inputs(op: Op) -> list[Value]:
    """With those that a reduction's body takes from outside."""
    inner = Block(ops=[op]).walk()
    return [x for each in inner for x in (*each.operands(), *(y for block in each.blocks for y in block.yields))]


def _dependents(run: list[Op], roots: Collection[Op]) -> set[Op]:
    found = set(roots)
    for op in run:
        if any(value.producer in found for value in _inputs(op)):
            found.add(op)
    return found


def _copy(region: list[Op], masks: Mapping[Op, _Mask], *, is_whole: bool) -> Block:
    """A block that yields every result of the region. The ragged one makes its own masks, so that only it pays."""
    build = Builder(Block(), region[0].location)
    copies: Substitution = {}

    def is_index_arithmetic(value: Value) -> bool:
        op = value.producer
        return isinstance(op, Positional) and op not in region and bool(value.shape) and not value.dtype.is_float

    for op in region:
        if op in masks:
            condition, kept = op.operands()[0], masks[op].kept
            if is_whole:
                copies[op.result] = copies.get(kept, kept)
                continue
            if condition not in copies:
                copies[condition] = recompute(build, condition, is_index_arithmetic) or condition
        build.block.ops.append(clone_op(op, copies))
    build.block.yields = tuple(copies[result] for op in region for result in op.results)
    return build.block
