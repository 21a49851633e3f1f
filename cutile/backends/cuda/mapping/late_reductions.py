"""Moves a reduction out of the loop that accumulates it, or into the loop if the partial results are too large.

    for i in ...:                             for i in ...:
        total = total + sum(tile(i))    <->       partial = partial + tile(i)
                                              total = total + sum(partial)

On the right, elements cross threads once, in place of once an iteration. On the left, no tile is carried. Either way is
legal where the function is associative and commutative, and nothing in the loop sees the running total. It changes
the order of a floating-point sum.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.loops import constant_trips
from cutile.backends.cuda.mapping.accumulation import may_reassociate, neutral_element, plain_function
from cutile.ir import Block, Builder, Fn, Op, Value, ops, with_extent
from cutile.ir.rewriting import clone_op, rewrite, use_counts
from cutile.passes.dead_code import remove_dead_code

_COUNTING = Fn.ADD, Fn.MUL, Fn.XOR  # of equal elements, the other functions give that element
_MIN_TRIPS = 3
_MAX_PARTIAL_ELEMS = 8192
_MAX_CARRIED_ELEMS = 16384  # that are left as they were written
_ONE_VECTOR_EACH_ELEMS = 2048  # for the threads of a block; a tile's higher bits select registers


@dataclass(frozen=True)
class _Deferred:
    """A carried value that each iteration joins with a reduction, perhaps reshaped and reduced further."""

    fn: Fn
    initial: Value
    reduction: ops.Reduce
    afterwards: tuple[Op, ...]

    def finish(self, builder: Builder, partials: Value) -> Value:
        total = builder.reduce(self.fn, partials, self.reduction.axis, self.reduction.identities[0])
        return builder.apply(self.fn, self.initial, _through(builder, self.afterwards, total))


def defer_reductions(body: Block, report: Report) -> None:
    """Leaves dead code behind."""
    uses = use_counts(body)

    def defer(builder: Builder, loop: Op) -> list[Value] | None:
        if not isinstance(loop, ops.For) or (constant_trips(loop) or _MIN_TRIPS) < _MIN_TRIPS:
            return None
        deferred: dict[int, _Deferred] = {}
        for slot, (carried, following) in enumerate(zip(loop.carried, loop.next_values, strict=True)):
            if not (found := _accumulated_reduction(loop, slot, uses)):
                continue
            if reason := _obstacle(found, is_seen=uses[carried] > 1 or uses[following] > 1):
                report.add(found.reduction, "reduction", "in every iteration", reason)
                continue
            report.add(found.reduction, "reduction", "once, after the loop")
            deferred[slot], inside = found, Builder(loop.body, found.reduction.location)
            term = _reduced_within_threads(inside, found)
            neutral = neutral_element(found.fn, term.dtype)
            assert neutral is not None
            _accumulate_instead(loop, slot, found.fn, builder.constant(neutral, term.dtype, term.shape), term)
        if not deferred:
            return None
        results = builder.add(clone_op(loop, {}), *(value.type for value in loop.carried))
        return [deferred[slot].finish(builder, x) if slot in deferred else x for slot, x in enumerate(results)]

    rewrite(body, defer)


def _accumulated_reduction(loop: ops.For, slot: int, uses: Counter[Value]) -> _Deferred | None:
    carried, step = loop.carried[slot], loop.next_values[slot].producer
    if not isinstance(step, ops.Elementwise) or len(step.inputs) != 2:
        return None
    if carried not in step.inputs or step not in loop.body.ops:
        return None
    fn, term, found = plain_function(step), step.inputs[step.inputs[0] is carried], None
    later: tuple[Op, ...] = ()
    while fn and (op := term.producer) and uses[term] == 1 and op in loop.body.ops:
        if isinstance(op, ops.Reduce) and plain_function(op) is fn:
            found = _Deferred(fn, loop.initial[slot], op, later)
        elif not isinstance(op, ops.Reshape):
            break
        term, later = op.operands()[0], (op, *later)
    return found


def _obstacle(deferred: _Deferred, *, is_seen: bool) -> str:
    dtype = deferred.initial.dtype
    if is_seen:
        return "the loop uses the running total"
    if not may_reassociate(deferred.fn, dtype):
        return f"its order matters in {dtype}"
    is_large = _partial_size(deferred.reduction) > _MAX_PARTIAL_ELEMS
    return "the partial results would take too many registers" if is_large else ""


def _partial_size(reduction: ops.Reduce) -> int:
    """Along a tile's outermost axis, each thread holds several elements, and can reduce those by itself."""
    tile = reduction.inputs[0].type
    if math.prod(tile.shape[: reduction.axis]) > 1:
        return tile.size
    return min(tile.size, max(_ONE_VECTOR_EACH_ELEMS, tile.size // 4, reduction.result.type.size))


def _reduced_within_threads(builder: Builder, deferred: _Deferred) -> Value:
    reduction = deferred.reduction
    (tile,), axis = reduction.inputs, reduction.axis
    if (folds := tile.type.size // _partial_size(reduction)) == 1:
        return tile
    shape = with_extent(tile.shape, axis, tile.shape[axis] // folds)
    folded = builder.reduce(deferred.fn, builder.reshape(tile, (folds, *shape)), 0, reduction.identities[0])
    return builder.reshape(folded, shape)


def _accumulate_instead(loop: ops.For, slot: int, fn: Fn, initial: Value, term: Value) -> None:
    """The loop's result in that slot keeps its old type until the caller defines it anew."""

    def replaced(values: tuple[Value, ...], position: int, new: Value) -> tuple[Value, ...]:
        return (*values[:position], new, *values[position + 1 :])

    old_step, running = loop.next_values[slot].producer, Value(term.type, loop.carried[slot].name)
    assert old_step
    loop.body.ops.remove(old_step)
    loop.initial = replaced(loop.initial, slot, initial)
    loop.body.arguments = replaced(loop.body.arguments, slot + 1, running)
    loop.body.yields = replaced(loop.body.yields, slot, Builder(loop.body, old_step.location).apply(fn, running, term))


def shrink_accumulators(body: Block, report: Report) -> None:
    """Reduces each term of a very large accumulator that is only reduced after its loop."""
    uses, users = use_counts(body), {value: op for op in body.walk() for value in op.operands()}
    moved: set[Op] = set()

    def shrink(builder: Builder, loop: Op) -> tuple[Value, ...] | None:
        if loop in moved:
            return tuple(loop.operands())
        if not isinstance(loop, ops.For):
            return None
        count = len(moved)
        for slot, (carried, following) in enumerate(zip(loop.carried, loop.next_values, strict=True)):
            step, chain, total = following.producer, list[Op](), loop.results[slot]
            if carried.type.size <= _MAX_CARRIED_ELEMS or uses[carried] != 1 or uses[following] != 1:
                continue
            while uses[total] == 1 and isinstance(user := users.get(total), ops.Reshape | ops.Reduce):
                chain.append(user)
                if isinstance(user, ops.Reduce):
                    break
                total = user.result
            fn = plain_function(chain[-1]) if chain else None
            if not (fn and may_reassociate(fn, carried.dtype) and isinstance(step, ops.Elementwise)):
                continue
            inside = Builder(loop.body, step.location)
            if step in loop.body.ops and (term := _term_of(inside, step, carried, fn)):
                report.add(chain[-1], "reduction", "in every iteration", "the loop's total is too large to carry")
                initial = loop.initial[slot]
                if (number := ops.constant_of(initial)) is not None and (number == 0 or fn not in _COUNTING):
                    initial = builder.constant(number, initial.dtype, chain[-1].result.shape)
                else:
                    initial = _through(builder, chain, initial)
                _accumulate_instead(loop, slot, fn, initial, _through(inside, chain, term))
                moved.update(chain)
        return None if len(moved) == count else builder.add(clone_op(loop, {}), *(x.type for x in loop.carried))

    rewrite(body, shrink)
    if moved:
        remove_dead_code(body)


def _term_of(builder: Builder, step: ops.Elementwise, running: Value, fn: Fn) -> Value | None:
    if step.fn is Fn.FMA and fn is Fn.ADD and step.inputs[2] is running and not (step.rounding or step.flush_to_zero):
        return builder.apply(Fn.MUL, *step.inputs[:2])
    return step.inputs[step.inputs[0] is running] if plain_function(step) is fn and running in step.inputs else None


def _through(builder: Builder, chain: Sequence[Op], tile: Value) -> Value:
    for op in chain:
        tile = builder.add(clone_op(op, {op.operands()[0]: tile}), op.result.type)[0]
    return tile
