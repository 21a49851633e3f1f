"""Waits for each `wgmma` as late as possible, finds work to start while it runs, and then frees its operands."""

from __future__ import annotations

from collections.abc import Callable

from cutile.backends.cuda.cuda_ops import FreeShared, Product, RingWait, WgmmaWait, WriteShared, defined, release_of
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.structure import inputs_of, with_producers, within
from cutile.ir import Block, Effect, LoopLike, Op, Value, View, ops
from cutile.ir.rewriting import use_counts

_MAX_EARLY_LOAD_ELEMENTS = 256


def place_waits(block: Block, products: list[Product], plan: Plan) -> None:
    """Awaits these products of the block before their first use. One that adds to a running one needs no wait."""
    if not products:
        return
    for product in products:
        _move_up(block, product, _is_small_load)
        if plan.issue_early:
            _move_up(block, product, products.__contains__)

    uses = use_counts(block)
    in_flight: dict[Value, Product] = {}  # by the value that its wait will give, oldest first
    continued: set[Value] = set()  # those that a later product has taken over
    old_ops, block.ops = block.ops, []

    def finish(needed: set[Value]) -> None:
        results = list(in_flight)
        while results and results[-1] not in needed:
            results.pop()
        if finished := {result: in_flight.pop(result) for result in results}:
            given = [result for result in results if result not in continued]
            buffers = tuple(buffer for product in finished.values() for buffer in product.buffers)
            wait = WgmmaWait(tuple(finished[result].result for result in given), buffers, len(in_flight))
            block.ops.append(defined(wait, finished[results[-1]].location, *given))

    for op in old_ops:
        if isinstance(op, Product) and op in products and uses[op.acc] == 1:
            earlier = in_flight.get(op.acc)
            if earlier and earlier.form.acc_layout == op.form.acc_layout:
                continued.add(op.acc)
                op.acc = earlier.result
        if in_flight:
            is_lengthy = op.blocks and any(isinstance(inner, LoopLike | Product) for inner in within(op))
            needs_room = isinstance(op, WriteShared) and not plan.stage_early
            finish(set(in_flight) if is_lengthy or needs_room else inputs_of(op))
        block.ops.append(op)
        if isinstance(op, Product) and op in products:
            in_flight[op.result] = op
            op.define(Value(op.result.type, op.result.name))
    finish(set(in_flight))


def place_releases(block: Block, scheduled: set[Op]) -> None:
    """Ends each buffer's life after its last use."""
    owners = {op.result: op for op in block.ops if isinstance(op, RingWait | WriteShared) and op not in scheduled}
    reversed_ops: list[Op] = []
    for op in reversed(block.ops):
        if owners:
            used = [value for inner in within(op) for value in inner.operands()]
            for owner in filter(None, (owners.pop(value, None) for value in (*used, *op.results))):
                end = release_of(owner) if isinstance(owner, RingWait) else FreeShared(owner.result)
                reversed_ops.append(defined(end, op.location))
        reversed_ops.append(op)
    block.ops = reversed_ops[::-1]


def _is_small_load(op: Op) -> bool:
    return isinstance(op, ops.Load | ops.Gather) and op.result.type.size <= _MAX_EARLY_LOAD_ELEMENTS


def _move_up(block: Block, running: Product, is_wanted: Callable[[Op], bool]) -> None:
    """Puts right after `running` the next wanted op that needs only scalars, constants and rings."""
    start = block.ops.index(running) + 1
    later = block.ops[start:]
    unavailable = {running.result, *_stages_behind_a_release(later)}
    cheap: list[Op] = []
    for op in later:
        if not isinstance(op, RingWait) and any(inner.effect & ~Effect.READ for inner in within(op)):
            return
        is_ready = unavailable.isdisjoint(inputs_of(op))
        if is_ready and is_wanted(op):
            moved = with_producers([*cheap, op], [op])
            block.ops[start:] = [*moved, *(other for other in later if other not in moved)]
            return
        is_scalar = not op.blocks and all(result.type.size == 1 for result in op.results)
        if is_ready and (is_scalar or isinstance(op, ops.Constant | View)):
            cheap.append(op)
        else:
            unavailable.update(op.results)


def _stages_behind_a_release(later: list[Op]) -> list[Value]:
    """The producer may not get past a ring's second fill until the consumers have read its first."""
    waits = [op for op in later if isinstance(op, RingWait)]
    rings = [wait.ring for wait in waits]
    first_repeat = next((number for number, ring in enumerate(rings) if ring in rings[:number]), len(rings))
    return [wait.result for wait in waits[first_repeat:]]
