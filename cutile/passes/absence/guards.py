"""Lets whole tiles branch around their masks, in loops with products, where arithmetic is what takes the time.

    s1 = select (iota < room), s, -inf          m, p1, total = if room >= 128:
    m = max s1                                      m = max s;  p = exp (s - m);  yield m, p, sum p
    p = exp (s - m)                       =>    else:
    p1 = select (iota < room), p, 0                 the ops on the left
    total = sum p1

One branch holds all that lies between the masks, so a whole tile runs the code that it would without them.
Assumes simplified IR, and changes no result. Declines for masks that are not known to be all true when a scalar test
holds. Elsewhere than in such loops, the time of a select hides behind that of memory.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Sequence

from cutile.ir import Block, Builder, Fn, LoopLike, Op, Positional, Value, View, ops
from cutile.ir.rewriting import Substitution, all_blocks, clone_op, recompute

_Test = tuple[Fn, Value, int]
"""Compares a scalar with a constant."""


def skip_masks_of_whole_tiles(body: Block) -> bool:
    """Gives whether it changed anything."""
    has_changed = False
    loops = (op for op in body.walk() if isinstance(op, LoopLike))
    with_products = (loop for loop in loops if any(isinstance(op, ops.Mma | ops.ScaledMma) for op in loop.body.walk()))
    for block in dict.fromkeys(block for loop in with_products for block in all_blocks(loop.body)):
        runs = itertools.groupby(block.ops, _is_arithmetic)
        guarded = [op for is_pure, run in runs for op in (_guarded(list(run)) if is_pure else run)]
        has_changed, block.ops = has_changed or guarded != block.ops, guarded
    return has_changed


def _is_arithmetic(op: Op) -> bool:
    return isinstance(op, ops.Combine) or not (op.effect or op.blocks or isinstance(op, ops.Mma | ops.ScaledMma))


def _guarded(run: list[Op]) -> Sequence[Op]:
    masks = {op: own for op in run if (own := _tests_of_mask(op))}
    if not masks:
        return run
    after_mask = _dependents(run, masks)
    before = [op for op in run if op not in after_mask]
    tests = dict.fromkeys(itertools.chain(*masks.values()))
    if any(scalar.producer in after_mask for _, scalar, _ in tests):
        return run
    needed = {*masks, *(op for op in run if isinstance(op, ops.Reduce) and any(x.producer in masks for x in op.inputs))}
    for op in reversed(run):
        if op in needed:
            needed.update(value.producer for value in _inputs(op) if value.producer in after_mask)
    region, after = ([op for op in run if op in after_mask and (op in needed) is side] for side in (True, False))

    build = Builder(Block(ops=before), region[0].location)
    is_whole = functools.reduce(functools.partial(build.apply, Fn.AND), (build.apply(*test) for test in tests))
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


def _copy(region: list[Op], masks: Collection[Op], *, is_whole: bool) -> Block:
    """A block that yields every result of the region. The ragged one makes its own masks, so that only it pays."""
    build = Builder(Block(), region[0].location)
    copies: Substitution = {}

    def is_index_arithmetic(value: Value) -> bool:
        op = value.producer
        return isinstance(op, Positional) and op not in region and bool(value.shape) and not value.dtype.is_float

    for op in region:
        if op in masks:
            condition, kept, _ = op.operands()
            if is_whole:
                copies[op.result] = copies.get(kept, kept)
                continue
            if condition not in copies:
                copies[condition] = recompute(build, condition, is_index_arithmetic) or condition
        build.block.ops.append(clone_op(op, copies))
    build.block.yields = tuple(copies[result] for op in region for result in op.results)
    return build.block


def _tests_of_mask(op: Op) -> list[_Test] | None:
    return _all_true_if(op.inputs[0]) if isinstance(op, ops.Elementwise) and op.fn is Fn.SELECT else None


def _all_true_if(mask: Value, budget: int = 12) -> list[_Test] | None:
    """Tests which together show that every lane is true."""
    match mask.producer if budget else None:
        case View() as view:
            return _all_true_if(view.source, budget - 1)
        case ops.Elementwise(Fn.AND | Fn.OR as fn, operands):
            left, right = (_all_true_if(operand, budget - 1) for operand in operands)
            return left or right if fn is Fn.OR else left and right and left + right
        case ops.Elementwise(Fn.LT | Fn.GE as fn, (Value(producer=ops.Iota()), limit)):
            while isinstance(limit.producer, View):
                limit = limit.producer.source
            if not limit.shape:
                return [(Fn.GE, limit, mask.type.size) if fn is Fn.LT else (Fn.LE, limit, 0)]
    return None
