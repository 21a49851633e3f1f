"""Turns a linearised block into its transpose, which is reverse-mode differentiation.

    %x = load X[i]                  %x = load X[i]
    %dx = load dX[i]                %y = exp %x
    %y = exp %x             ──►     %dy = load dY[i]
    %dy = scale %dx, %y             %dx = mul %dy, %y
    store dY[i], %dy                add dX[i], %dx

Each block first recomputes its primal values, and then visits its linear ops from last to first. Only what a loop
carries is ever saved, on a tape, and only if the transposed loop turns out to use it.

Assumes that nothing but tangents is written, and that the primal values can be recomputed at any time (`replay`).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cutile.autodiff.calculus import rearrangements, scratch
from cutile.autodiff.calculus.linear_ops import (
    Product,
    Recurrence,
    Scale,
    multiplied,
    scaled,
    shifted,
    solved,
    zeros_like,
)
from cutile.autodiff.calculus.linearization import running_sum
from cutile.autodiff.program import arrays
from cutile.autodiff.program.additions import accumulate
from cutile.autodiff.program.arrays import Array, writes
from cutile.autodiff.program.dataflow import drop, free_values, influenced_by
from cutile.autodiff.program.numbering import count_iterations, counter_at, trip_count
from cutile.base.dtypes import int32
from cutile.ir import AtomicFn, Block, Builder, ControlFlow, Fn, Op, TileType, Value, ops
from cutile.ir.rewriting import clone_op, rewrite, substitute
from cutile.passes.dead_code import remove_dead_code
from cutile.passes.simplification import simplify


def transpose(
    block: Block, shadows: Collection[Array], cleared: Collection[Array], colliding: Collection[Array]
) -> Block:
    """`block` is used up. `shadows` are the arrays of tangents, and they hold cotangents in the result.

    An overwritten element has no effect on the result, so the transpose of a store takes the cotangent and leaves
    zero. That is done for the arrays in `cleared`. Each of the others is either only read or only accumulated into.

    In those that are also in `colliding`, the lanes of a write count as taking effect in row-major order.
    """
    rewrite(block, _counted)
    result = Block()
    _Scope(Builder(result), influenced_by(block, shadows), cleared, colliding).visit(block)
    remove_dead_code(result)
    return result


def _without_writes(op: Op) -> Any:
    twin = clone_op(op, {})
    for inner in twin.blocks:
        drop(inner, writes)
    return twin


def _counted(builder: Builder, op: Op) -> Sequence[Value] | None:
    """Turns a `while` loop into one that only counts its iterations, and a `for` loop that does the work."""
    if not isinstance(op, ops.Loop):
        return None
    counting = _without_writes(op)
    _, trips = count_iterations(builder, counting)
    builder.block.ops.append(counting)
    body = Block((Value(TileType(int32)), *op.carried), op.body.ops, op.next_values)
    loop = ops.For(builder.constant(0, int32), trips, builder.constant(1, int32), op.initial, body)
    return builder.add(loop, *(result.type for result in op.results))


@dataclass
class _Scope:
    """The transposition of one block."""

    builder: Builder
    linear: set[Value]
    cleared: Collection[Array]
    colliding: Collection[Array]
    cotangents: dict[Value, Value] = field(default_factory=dict)
    replayed: dict[Op, Op] = field(default_factory=dict)
    """For each op of the block, the one that recomputes its primal results."""

    def visit(self, block: Block) -> None:
        for op in block.ops:
            self.replayed[op] = op
            if isinstance(op, ControlFlow):
                self.replayed[op] = _without_writes(op)
                self.replayed[op].define(*op.results)
            if not writes(op):
                self.builder.block.ops.append(self.replayed[op])  # nothing will use the linear ones
        for op in reversed(block.ops):
            if any(result in self.cotangents for result in op.results) or any(map(writes, Block(ops=[op]).walk())):
                self.builder.location = op.location
                _RULES[type(op)](self, op)

    def of(self, value: Value) -> Value:
        return self.cotangents.get(value) or zeros_like(self.builder, value)

    def add(self, value: Value, cotangent: Value) -> None:
        """A value in a linear place that is not linear is a constant zero."""
        if value in self.linear:
            earlier = self.cotangents.get(value)
            self.cotangents[value] = self.builder.apply(Fn.ADD, earlier, cotangent) if earlier else cotangent

    def inner(self, cotangents: dict[Value, Value]) -> _Scope:
        return replace(self, cotangents=cotangents, replayed={})

    def captured_by(self, op: Op) -> list[Value]:
        return [value for value in free_values(*op.blocks) if value in self.linear and not value.dtype.pointee]


# Arithmetic


def _elementwise(scope: _Scope, op: ops.Elementwise) -> None:
    builder, cotangent = scope.builder, scope.of(op.result)
    if op.fn is Fn.SELECT:
        condition, chosen, other = op.inputs
        scope.add(chosen, builder.apply(Fn.SELECT, condition, cotangent, 0))
        scope.add(other, builder.apply(Fn.SELECT, condition, 0, cotangent))
        return
    assert op.fn in (Fn.ADD, Fn.NEG), op.fn
    for operand in op.inputs:
        scope.add(operand, cotangent if op.fn is Fn.ADD else builder.apply(Fn.NEG, cotangent))


def _scale(scope: _Scope, op: Scale) -> None:
    cotangent = scope.of(op.result)
    scope.add(op.tangent, scaled(scope.builder, cotangent, op.factor, zero_wins=() if op.is_finite else (cotangent,)))


def _product(scope: _Scope, op: Product) -> None:
    builder, cotangent = scope.builder, scope.of(op.result)
    scope.add(op.acc, cotangent)
    rank = len(cotangent.shape)
    swap = (*range(rank - 2), rank - 1, rank - 2)
    is_left = op.a in scope.linear
    tangent, factor = (op.a, op.b) if is_left else (op.b, op.a)
    if tangent not in scope.linear:
        return
    if not op.is_finite:
        factor = _finite_where_unused(builder, factor, cotangent, axis=rank - 2 if is_left else rank - 1)
    factor, cotangent = builder.permute(builder.cast(factor, op.dtype), swap), builder.cast(cotangent, op.dtype)
    a, b = (cotangent, factor) if is_left else (factor, cotangent)
    match tangent.producer:
        case ops.Permute(source, axes) if axes == swap and tangent.producer in scope.replayed:
            # Tensor cores transpose their operands for nothing, but not their result.
            tangent, a, b = source, builder.permute(b, swap), builder.permute(a, swap)
    scope.cotangents[tangent] = multiplied(builder, a, b, scope.of(tangent), op.dtype)


def _finite_where_unused(builder: Builder, factor: Value, cotangent: Value, axis: int) -> Value:
    """Zeroes the infinities and NaN in the rows or columns of `factor` that meet only zeros of `cotangent`."""
    match factor.producer:
        case ops.Cast(source) if source.dtype is cotangent.dtype:
            factor = source
    factor = builder.cast(factor, cotangent.dtype)
    is_unused = builder.apply(Fn.EQ, builder.reduce(Fn.MAX_NAN, builder.apply(Fn.ABS, cotangent), axis, -math.inf), 0)
    is_finite = builder.apply(Fn.LT, builder.apply(Fn.ABS, factor), math.inf)
    is_kept = builder.apply(Fn.OR, is_finite, builder.broadcast(builder.apply(Fn.NOT, is_unused), factor.shape))
    return builder.apply(Fn.SELECT, is_kept, factor, 0)


def _recurrence(scope: _Scope, op: Recurrence) -> None:
    builder, backwards = scope.builder, not op.reverse
    matrix = tuple(
        tuple(entry and shifted(builder, entry, op.axis, backwards) for entry in column)
        for column in zip(*op.matrix, strict=True)
    )
    solution = solved(builder, matrix, [scope.of(result) for result in op.results], op.axis, backwards)
    for tangent, cotangent in zip(op.inputs, solution, strict=True):
        scope.add(tangent, cotangent)


def _concat(scope: _Scope, op: ops.Concat) -> None:
    for start, part in (0, op.first), (op.first.shape[op.axis], op.second):
        scope.add(part, scope.builder.slice(scope.of(op.result), op.axis, start, part.shape[op.axis]))


def _unary(rule: Callable[[Builder, Value, Any], Value]) -> Callable[[_Scope, Any], None]:
    return lambda scope, op: scope.add(op.operands()[0], rule(scope.builder, scope.of(op.result), op))


# Memory


def _read(scope: _Scope, op: ops.Access) -> None:
    if arrays.array_of(op) in scope.cleared:
        arrays.update(scope.builder, op, AtomicFn.ADD, scope.of(op.result))
    else:
        accumulate(scope.builder, op, scope.of(op.result))


def _write(scope: _Scope, op: ops.Store | ops.Scatter) -> None:
    if arrays.array_of(op) in scope.cleared:
        # If several blocks stored the same value, the exchange gives its cotangent to exactly one.
        scope.add(op.value, _exchange(scope, op, zeros_like(scope.builder, op.value)))
    else:
        scope.add(op.value, arrays.read(scope.builder, op))


def _atomic(scope: _Scope, op: ops.Atomic) -> None:
    if op.fn is AtomicFn.XCHG and arrays.array_of(op) in scope.cleared:
        scope.add(op.value, _exchange(scope, op, scope.of(op.result)))
    elif op.result in scope.cotangents:
        scope.add(op.value, arrays.update(scope.builder, op, AtomicFn.ADD, scope.of(op.result)))
    else:
        scope.add(op.value, arrays.read(scope.builder, op))


def _exchange(scope: _Scope, op: ops.Access, cotangent: Value) -> Value:
    """Lanes that take turns are undone from last to first, like any other steps. So the last gets the cotangent."""
    builder, is_box = scope.builder, isinstance(op, ops.Store) and arrays.view_of(op)
    if is_box or arrays.array_of(op) not in scope.colliding:
        return arrays.update(builder, op, AtomicFn.XCHG, cotangent)

    def flipped(tile: Value) -> Value:
        return rearrangements.flipped(builder, tile)

    indices, mask = arrays.elements(builder, op)
    backwards = ops.Scatter(
        array=op.array, check_bounds=op.check_bounds, indices=tuple(map(flipped, indices)),
        mask=mask and flipped(mask), value=flipped(cotangent),
    )  # fmt: skip
    return flipped(arrays.update(builder, backwards, AtomicFn.XCHG, backwards.value))


# Control flow. The cotangents of the outer values that a block uses pass through it, and it adds to them.


def _branch(scope: _Scope, op: ops.If) -> None:
    builder, captured = scope.builder, scope.captured_by(op)

    def transposed(branch: Block) -> Block:
        inner = scope.inner({value: scope.cotangents[value] for value in captured if value in scope.cotangents})
        with builder.inside(Block()) as block:
            for yielded, result in zip(branch.yields, op.results, strict=True):
                if result in scope.cotangents:
                    inner.add(yielded, scope.cotangents[result])
            inner.visit(branch)
            block.yields = tuple(map(inner.of, captured))
        return block

    branch = ops.If(op.condition, transposed(op.then), transposed(op.otherwise))
    scope.cotangents.update(zip(captured, builder.add(branch, *(value.type for value in captured)), strict=True))


def _loop(scope: _Scope, op: ops.For) -> None:
    builder, captured = scope.builder, scope.captured_by(op)
    slots = [i for i, value in enumerate(op.carried) if value in scope.linear]
    passed = [*(op.carried[i] for i in slots), *captured]
    initial = tuple(map(scope.of, [*(op.results[i] for i in slots), *captured]))
    carried = tuple(Value(value.type, value.name) for value in passed)
    inner = scope.inner(dict(zip(captured, carried[len(slots) :], strict=True)))
    with builder.inside(Block((op.counter, *carried))) as body:
        for i, cotangent in zip(slots, carried, strict=False):
            inner.add(op.next_values[i], cotangent)
        inner.visit(op.body)
        body.yields = tuple(map(inner.of, passed))
    remove_dead_code(body)
    simplify(body)  # so that a cotangent that is only reshaped to and fro shows as unchanged

    builder.location, used = op.location, set(free_values(body))
    recalled = [i for i, value in enumerate(op.carried) if value in used]
    loop = ops.For(op.start, op.stop, op.step, initial, body)
    is_a_sum = body.yields[: len(slots)] == carried[: len(slots)]
    if recalled or not is_a_sum or any(arrays.array_of(each) in scope.cleared for each in arrays.accesses(body)):
        _run_backwards(scope, op, loop, recalled)
    results = builder.add(loop, *(value.type for value in passed))
    scope.cotangents.update(zip(captured, results[len(slots) :], strict=True))
    for i, cotangent in zip(slots, results, strict=False):
        scope.add(op.initial[i], cotangent)


def _run_backwards(scope: _Scope, original: ops.For, loop: ops.For, recalled: Sequence[int]) -> None:
    """Makes `loop` visit the iterations from last to first, with the values that `original` carried in each."""
    builder, outer, forward = scope.builder, scope.builder.block, scope.replayed[original]
    assert isinstance(forward, ops.For)
    trips, done = trip_count(builder, original), Value(original.counter.type)
    with builder.inside(Block()) as prologue:
        iteration = builder.apply(Fn.SUB, builder.apply(Fn.SUB, trips, 1), done)
        known = {original.counter: counter_at(builder, original, iteration)}
        if recalled:
            values = scratch.recall(builder, outer, forward, recalled, iteration)
            known |= {original.carried[i]: value for i, value in zip(recalled, values, strict=True)}
    substitute(loop.body, known)
    loop.body.arguments, loop.body.ops[:0] = (done, *loop.carried), prologue.ops
    loop.start, loop.stop, loop.step = builder.constant(0, done.dtype), trips, builder.constant(1, done.dtype)


_RULES: dict[type[Op], Callable[[_Scope, Any], None]] = {
    ops.Elementwise: _elementwise,
    Scale: _scale,
    Product: _product,
    Recurrence: _recurrence,
    ops.Cast: _unary(lambda builder, tile, op: builder.cast(tile, op.source.dtype)),
    ops.Reshape: _unary(lambda builder, tile, op: builder.reshape(tile, op.source.shape)),
    ops.Permute: _unary(lambda builder, tile, op: builder.permute(tile, tuple(map(op.axes.index, sorted(op.axes))))),
    ops.Broadcast: _unary(lambda builder, tile, op: rearrangements.summed_to(builder, tile, op.source.shape)),
    ops.Concat: _concat,
    ops.Extract: _unary(rearrangements.placed),
    ops.Take: _unary(rearrangements.returned),
    ops.Reduce: _unary(lambda builder, tile, op: builder.broadcast(tile, op.inputs[0].shape)),
    ops.Scan: _unary(lambda builder, tile, op: running_sum(builder, tile, op.axis, not op.reverse)),
    **dict.fromkeys((ops.Load, ops.Gather), _read),
    **dict.fromkeys((ops.Store, ops.Scatter), _write),
    ops.Atomic: _atomic,
    ops.If: _branch,
    ops.For: _loop,
}
