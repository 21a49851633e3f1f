"""Finds the values that a loop only accumulates, and moves their reductions out of it.

    for i in ...:                             for i in ...:
        total = total + sum(tile(i))    ->        partial = partial + tile(i)
                                              total = total + sum(partial)

The elements then cross threads once, in place of once an iteration. This is legal where the function is associative
and commutative, and nothing in the loop sees the running total. It changes the order of a floating-point sum.
"""

from __future__ import annotations

import math

from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.mapping.loops import constant_trips, inputs_of
from cutile.base.dtypes import DType, bool_, integer_range, wrap_integer
from cutile.ir import Block, Builder, Fn, Op, Value, ops
from cutile.ir.rewriting import clone_op, rewrite, use_counts

_FLOAT_NEUTRALS = {
    **{Fn.ADD: -0.0, Fn.MUL: 1.0},
    **{Fn.MIN: math.nan, Fn.MAX: math.nan, Fn.MIN_NAN: math.inf, Fn.MAX_NAN: -math.inf},
}
_INTEGER_NEUTRALS = {Fn.ADD: 0, Fn.MUL: 1, Fn.AND: -1, Fn.OR: 0, Fn.XOR: 0}
_MIN_TRIPS = 3
_MAX_PARTIAL_ELEMS = 8192
_ONE_VECTOR_EACH_ELEMS = 2048  # for the threads of a block; a tile's higher bits select registers


def neutral_element(fn: Fn, dtype: DType) -> bool | int | float | None:
    """What leaves every operand as it is, -0 and NaN included, if `fn` is associative and commutative."""
    if dtype.is_float:
        return _FLOAT_NEUTRALS.get(fn)
    if fn in (Fn.MIN, Fn.MAX):
        return integer_range(dtype)[-1 if fn is Fn.MIN else 0]
    number = _INTEGER_NEUTRALS.get(fn)
    return None if number is None else bool(number) if dtype is bool_ else wrap_integer(number, dtype)


def plain_function(op: Op | None) -> Fn | None:
    """The function of an elementwise op or a reduction, if it has a neutral element and the default rounding."""
    applied = op.sole_function if isinstance(op, ops.Reduce) else op
    if not isinstance(applied, ops.Elementwise) or applied.rounding or applied.flush_to_zero:
        return None
    return None if neutral_element(applied.fn, applied.result.dtype) is None else applied.fn


def may_reassociate(fn: Fn, dtype: DType) -> bool:
    """Sums and products of 16-bit floats depend too much on their order."""
    return not (dtype.is_float and dtype.bitwidth < 32 and fn in (Fn.ADD, Fn.MUL))


def accumulating_function(loop: ops.For, slot: int) -> Fn | None:
    """The one function by which each iteration joins terms to a carried value, which has no other use in the loop."""
    running, functions = {loop.carried[slot]}, set()

    def only_accumulates(block: Block) -> bool:
        for op in block.ops:
            if running.isdisjoint(inputs_of(op)):
                continue
            if isinstance(op, ops.If | ops.For):
                if not (running.isdisjoint(op.steering) and passes_through(op)):
                    return False
                continue
            is_running = [value in running for value in op.operands()]
            if not (isinstance(op, ops.Elementwise) and op.fn is Fn.SELECT and is_running == [False, True, True]):
                functions.add(_joining_function(op, is_running))
            running.update(op.results)
        return True

    def passes_through(op: ops.If | ops.For) -> bool:
        first, second = (
            (op.then.yields, op.otherwise.yields) if isinstance(op, ops.If) else (op.initial, op.next_values)
        )
        if isinstance(op, ops.For):
            running.update(carried for carried, value in zip(op.carried, op.initial, strict=True) if value in running)
        if not all(map(only_accumulates, op.blocks)):
            return False
        running.update(result for result, value in zip(op.results, first, strict=True) if value in running)
        return all((a in running) == (b in running) for a, b in zip(first, second, strict=True))

    if not only_accumulates(loop.body) or [i for i, x in enumerate(loop.next_values) if x in running] != [slot]:
        return None
    fn = functions.pop() if len(functions) == 1 else None
    return fn if fn and may_reassociate(fn, loop.carried[slot].dtype) else None


def _joining_function(op: Op, is_running: list[bool]) -> Fn | None:
    if not isinstance(op, ops.Elementwise) or op.rounding or op.flush_to_zero or sum(is_running) != 1:
        return None
    adds = (op.fn is Fn.FMA and is_running[2]) or (op.fn is Fn.SUB and is_running[0])
    return Fn.ADD if adds else plain_function(op)


def defer_reductions(body: Block, report: Report) -> None:
    uses = use_counts(body)

    def defer(builder: Builder, loop: Op) -> list[Value] | None:
        if not isinstance(loop, ops.For) or (constant_trips(loop) or _MIN_TRIPS) < _MIN_TRIPS:
            return None
        deferred: dict[int, tuple[Fn, Value, list[Op]]] = {}
        for slot, (carried, following) in enumerate(zip(loop.carried, loop.next_values, strict=True)):
            step, fn = following.producer, plain_function(following.producer)
            if not (step and fn and carried in step.operands() and step in loop.body.ops):
                continue
            term = next((value for value in step.operands() if value is not carried), carried)
            chain: list[Op] = []
            while (op := term.producer) and uses[term] == 1 and op in loop.body.ops:
                if not (isinstance(op, ops.Reshape) or (isinstance(op, ops.Reduce) and plain_function(op) is fn)):
                    break
                term, chain = op.operands()[0], [op, *chain]
            while chain and isinstance(chain[0], ops.Reshape):
                term = chain.pop(0).result
            if not chain or not isinstance(reduction := chain[0], ops.Reduce):
                continue
            if reason := _obstacle(reduction, fn, is_seen=uses[carried] > 1 or uses[following] > 1):
                report.add(reduction, "reduction", "in every iteration", reason)
                continue
            report.add(reduction, "reduction", "once, after the loop")
            deferred[slot] = fn, loop.initial[slot], chain
            _carry_partials(builder, loop, slot, reduction, fn)
        if not deferred:
            return None
        results = list(builder.add(clone_op(loop, {}), *(value.type for value in loop.carried)))
        for slot, (fn, initial, (reduction, *rest)) in deferred.items():
            assert isinstance(reduction, ops.Reduce)
            moved = {reduction.result: builder.reduce(fn, results[slot], reduction.axis, reduction.identities[0])}
            builder.block.ops += [clone_op(op, moved) for op in rest]
            results[slot] = builder.apply(fn, initial, moved[[reduction, *rest][-1].result])
        return results

    rewrite(body, defer)


def _obstacle(reduction: ops.Reduce, fn: Fn, *, is_seen: bool) -> str:
    tile = reduction.inputs[0]
    if is_seen:
        return "the loop uses the running total"
    if not may_reassociate(fn, tile.dtype):
        return f"its order matters in {tile.dtype}"
    return "the partial results would take too many registers" if _partial_size(reduction) > _MAX_PARTIAL_ELEMS else ""


def _partial_size(reduction: ops.Reduce) -> int:
    """Along a tile's outermost axis, each thread holds several elements, and can reduce those by itself."""
    tile = reduction.inputs[0].type
    if math.prod(tile.shape[: reduction.axis]) > 1:
        return tile.size
    return min(tile.size, max(_ONE_VECTOR_EACH_ELEMS, tile.size // 4, reduction.result.type.size))


def _carry_partials(builder: Builder, loop: ops.For, slot: int, reduction: ops.Reduce, fn: Fn) -> None:
    """The slot's old ops stay behind as dead code."""
    tile, axis, inside = reduction.inputs[0], reduction.axis, Builder(loop.body, reduction.location)
    if (folds := tile.type.size // _partial_size(reduction)) > 1:
        shape = (*tile.shape[:axis], tile.shape[axis] // folds, *tile.shape[axis + 1 :])
        tile = inside.reshape(
            inside.reduce(fn, inside.reshape(tile, (folds, *shape)), 0, reduction.identities[0]), shape
        )
    old, neutral = loop.carried[slot], neutral_element(fn, tile.dtype)
    assert neutral is not None
    partial = Value(tile.type, old.name)
    dead_step = loop.next_values[slot].producer
    loop.body.ops = [op for op in loop.body.ops if op is not dead_step]
    loop.initial = _replaced(loop.initial, slot, builder.constant(neutral, tile.dtype, tile.shape))
    loop.body.arguments = _replaced(loop.body.arguments, slot + 1, partial)
    loop.body.yields = _replaced(loop.body.yields, slot, inside.apply(fn, partial, tile))


def _replaced(values: tuple[Value, ...], position: int, new: Value) -> tuple[Value, ...]:
    return (*values[:position], new, *values[position + 1 :])
