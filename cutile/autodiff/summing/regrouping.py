"""Sums a gradient's terms in registers wherever they meet, so that fewer additions reach memory.

Each pass assumes tidy IR, and changes only the order in which terms are summed.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence

from cutile.autodiff.calculus.linear_ops import zeros_like
from cutile.autodiff.inspection.footprints import Footprint
from cutile.autodiff.inspection.inspector import Inspector
from cutile.autodiff.program import arrays
from cutile.autodiff.program.additions import AddElements, Addition, additions
from cutile.autodiff.program.arrays import Array, array_of, position
from cutile.autodiff.program.dataflow import tidy
from cutile.autodiff.program.motion import copy_into, has_product, is_repeatable, slice_of
from cutile.base.dtypes import int64
from cutile.ir import Block, Builder, Fn, Op, Value, ops
from cutile.ir.rewriting import Substitution, all_blocks, use_counts


def regroup(kernel: Block) -> None:
    sink(kernel, additions(kernel), through_branches=False)
    for block in all_blocks(kernel):
        loops = [op for op in block.ops if isinstance(op, ops.For)]
        for earlier, later in itertools.combinations(loops, 2):
            _defer(kernel, earlier, later)
    tidy(kernel)
    for block in all_blocks(kernel):
        _merge(block)
    tidy(kernel)


def _place(op: Addition) -> tuple[object, ...]:
    return type(op), op.value.shape, *position(op).values()


def _merge(block: Block) -> None:
    """Additions to one place become one, where the last was."""
    last = {_place(op): op for op in block.ops if isinstance(op, Addition)}
    terms: dict[Op, list[Value]] = {}
    old_ops, block.ops = block.ops, []
    for op in old_ops:
        if isinstance(op, Addition):
            terms.setdefault(last[_place(op)], []).append(op.value)
            if op is not last[_place(op)]:
                continue
            op.value = functools.reduce(functools.partial(Builder(block, op.location).apply, Fn.ADD), terms[op])
        block.ops.append(op)


def _defer(kernel: Block, earlier: ops.For, later: ops.For) -> None:
    """Recomputes an addition of one loop in a later one that adds to the same places, as two passes over a row do."""
    if earlier.steering != later.steering:
        return
    for op in [op for op in earlier.body.ops if isinstance(op, Addition)]:
        needed, outer = slice_of(earlier.body, op.operands())
        is_cheap = not has_product(needed) and all(is_repeatable(each, kernel) for each in needed)
        twins = (other for other in later.body.ops if isinstance(other, Addition) and type(other) is type(op))
        counters = {earlier.counter: later.counter}
        if is_cheap and outer.isdisjoint(earlier.carried) and any(_same_place(op, twin, counters) for twin in twins):
            earlier.body.ops.remove(op)
            copy_into(later.body, [*needed, op], counters)


def _same_place(first: Addition, second: Addition, equal: Substitution) -> bool:
    @functools.cache
    def same(a: object, b: object) -> bool:
        if isinstance(a, tuple) and isinstance(b, tuple):
            return len(a) == len(b) and all(map(same, a, b))
        if a == b or not (isinstance(a, Value) and isinstance(b, Value)):
            return a == b
        one, other = a.producer, b.producer
        if one is None or other is None or one.effect or one.blocks:
            return equal.get(a) is b
        return same((type(one), a.type, *one.fields().values()), (type(other), b.type, *other.fields().values()))

    return same(_place(first), _place(second))


def sink(kernel: Block, targets: Collection[Array], *, through_branches: bool) -> None:
    """Moves additions out of the loops in which their place does not change.

    for j:                          for j, with %sum from 0:
      add dW[0], %x         ──►       %sum = add %sum, %x
                                    add dW[0], %sum
    """
    for block in reversed(all_blocks(kernel)):
        for op in list(block.ops):
            if isinstance(op, ops.For) or (through_branches and isinstance(op, ops.If)):
                for inner in op.blocks:
                    for addition in [a for a in inner.ops if isinstance(a, Addition) and array_of(a) in targets]:
                        _sink_one(block, op, inner, addition)


def _sink_one(block: Block, owner: ops.For | ops.If, inner: Block, addition: Addition) -> None:
    bare = dataclasses.replace(addition)
    if arrays.view_of(addition):
        bare.check_bounds = True  # the loop may not run at all
        if isinstance(bare, AddElements):
            bare.mask = None
    elif not addition.check_bounds:
        return
    needed, outer = slice_of(inner, [value for value in bare.operands() if value is not addition.value])
    if not outer.isdisjoint(inner.arguments) or not all(op.is_speculatable for op in needed):
        return

    inner.ops.remove(addition)
    builder, term = Builder(inner, addition.location), addition.value
    if isinstance(addition, AddElements) and isinstance(bare, AddElements) and addition.mask and not bare.mask:
        term = builder.apply(Fn.SELECT, addition.mask, term, 0)
    while isinstance(term.producer, ops.Reshape):
        term = term.producer.source
    before, after, total = Block(), Block(), Value(term.type, f"d_{term.name}" if term.name else "")
    if isinstance(owner, ops.For):
        so_far = Value(term.type)
        owner.initial += (zeros_like(Builder(before, addition.location), term),)
        inner.arguments += (so_far,)
        inner.yields += (_added(builder, so_far, term),)
    else:
        for branch in owner.blocks:
            branch.yields += (term if branch is inner else zeros_like(Builder(branch, addition.location), term),)
    owner.define(*owner.results, total)
    known = {addition.value: Builder(after, addition.location).reshape(total, addition.value.shape)}
    copy_into(after, [*needed, bare], known)
    place = block.ops.index(owner)
    block.ops[place : place + 1] = [*before.ops, owner, *after.ops]


def _added(builder: Builder, total: Value, term: Value) -> Value:
    match term.producer:
        case ops.Mma(a, b, acc) if ops.constant_of(acc) == 0 and use_counts(builder.block)[term] <= 1:
            return builder.value(ops.Mma(a, b, total), total.dtype, total.shape)
    return builder.apply(Fn.ADD, total, term)


def _points_and_others(kernel: Block, its_additions: Sequence[Addition]) -> tuple[list[Addition], list[Addition]]:
    points = [op for op in its_additions if op.value.type.size == 1 and op in kernel.ops]
    return points, [op for op in its_additions if op not in points]


def foldable_points(kernel: Block, inspector: Inspector, its_additions: Sequence[Addition]) -> list[Addition]:
    """The additions of one element each, if the others cover the array once, and the block's own cover those."""
    points, others = _points_and_others(kernel, its_additions)
    if not points or not others or len({op.array for op in its_additions}) > 1:
        return []
    first = _first_containing(kernel, others)
    needed, _ = slice_of(kernel, [value for op in points for value in op.operands()])
    if not all(op is not first and is_repeatable(op, kernel) for op in needed if op not in _before(kernel, first)):
        return []
    cover = Footprint(inspector, others)
    is_covered_once = cover.is_at_most_once and cover.is_complete
    return points if is_covered_once and Footprint(inspector, its_additions).is_private() else []


def fold_points(kernel: Block, array: Array) -> None:
    """Adds each of `foldable_points` to the tile that covers it, as cross entropy subtracts 1 at the target."""
    points, others = _points_and_others(kernel, additions(kernel)[array])
    early = _before(kernel, _first_containing(kernel, others))
    needed, _ = slice_of(kernel, [value for op in points for value in op.operands()])
    kernel.ops = [op for op in dict.fromkeys(early + needed + kernel.ops) if op not in points]
    for block in all_blocks(kernel):
        for op in [op for op in others if op in block.ops]:
            builder = Builder(Block(), op.location)
            if isinstance(op, AddElements) and op.mask:
                op.value, op.mask, op.check_bounds = builder.apply(Fn.SELECT, op.mask, op.value, 0), None, True
            for point in points:
                op.value = builder.apply(Fn.ADD, op.value, _spread(builder, point, op))
            place = block.ops.index(op)
            block.ops[place:place] = builder.block.ops


def _spread(builder: Builder, point: Addition, cover: Addition) -> Value:
    """The point's term at its place in the cover's tile, and zeros elsewhere."""
    shape = cover.value.shape

    def everywhere(single: Value) -> Value:
        return builder.broadcast(builder.reshape(single, ()), shape)

    (wanted, mask), (indices, _) = arrays.elements(builder, point), arrays.elements(builder, cover)
    term = everywhere(builder.apply(Fn.SELECT, mask, point.value, 0) if mask else point.value)
    for index, target in zip(indices, wanted, strict=True):
        dtype = index.dtype if index.dtype is target.dtype else int64
        is_there = builder.apply(Fn.EQ, builder.cast(index, dtype), everywhere(builder.cast(target, dtype)))
        term = builder.apply(Fn.SELECT, is_there, term, 0)
    return term


def _first_containing(kernel: Block, some: Collection[Op]) -> Op:
    return next(op for op in kernel.ops if any(inner in some for inner in Block(ops=[op]).walk()))


def _before(kernel: Block, op: Op) -> list[Op]:
    return kernel.ops[: kernel.ops.index(op)]
