"""Waits for each `wgmma` as late as possible, and finds independent work to start while it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cutile.backends.cuda.cuda_ops import Acquire, Await, Product, Stage, defined
from cutile.backends.cuda.layouts.views import View
from cutile.backends.cuda.plan import MAX_CROWDED_REGISTERS, accumulator_registers
from cutile.backends.cuda.structure import inputs_of
from cutile.ir import Block, Effect, Op, Value, ops

_MAX_EARLY_LOAD_ELEMENTS = 256


def awaiting(products: Sequence[Product], pending: int) -> Await:
    """With no results yet."""
    buffers = tuple(operand for product in products for operand in (product.a, product.b) if not operand.shape)
    return Await(tuple(product.result for product in products), buffers, pending)


def await_late(block: Block, products: list[Product], *, saves_memory: bool) -> None:
    """`products` are those of the block that nothing awaits yet. A running one holds on to its operands' memory."""
    has_room = sum(accumulator_registers(product.form) for product in products) <= MAX_CROWDED_REGISTERS
    for product in products:
        _move_up(block, product, _is_small_load)
        if has_room:
            _move_up(block, product, products.__contains__)

    in_flight: dict[Value, Product] = {}  # by the value that its `Await` will give, oldest first
    old_ops, block.ops = block.ops, []

    def finish(needed: set[Value]) -> None:
        results = list(in_flight)
        while results and results[-1] not in needed:
            results.pop()
        if finished := [in_flight.pop(result) for result in results]:
            block.ops.append(defined(awaiting(finished, len(in_flight)), finished[-1].location, *results))

    for op in old_ops:
        if in_flight:
            is_lengthy = op.blocks and any(isinstance(x, ops.For | ops.Loop | Product) for x in Block(ops=[op]).walk())
            finish(set(in_flight) if is_lengthy or (saves_memory and isinstance(op, Stage)) else inputs_of(op))
        block.ops.append(op)
        if isinstance(op, Product) and op in products:
            in_flight[op.result] = op
            op.define(Value(op.result.type, op.result.name))
    finish(set(in_flight))


def _is_small_load(op: Op) -> bool:
    return isinstance(op, ops.Load | ops.Gather) and op.result.type.size <= _MAX_EARLY_LOAD_ELEMENTS


def _move_up(block: Block, running: Product, is_wanted: Callable[[Op], bool]) -> None:
    """Puts right after `running` the next wanted op that needs only scalars, constants and rings."""
    start = block.ops.index(running) + 1
    later = block.ops[start:]
    unavailable = {running.result}
    cheap: list[Op] = []
    for op in later:
        if not isinstance(op, Acquire) and any(inner.effect & ~Effect.READ for inner in Block(ops=[op]).walk()):
            return
        is_ready = unavailable.isdisjoint(inputs_of(op))
        if is_ready and is_wanted(op):
            moved = _with_dependencies(op, cheap)
            block.ops[start:] = [*moved, *(other for other in later if other not in moved)]
            return
        is_scalar = not op.blocks and all(result.type.size == 1 for result in op.results)
        if is_ready and (is_scalar or isinstance(op, ops.Constant | View)):
            cheap.append(op)
        else:
            unavailable.update(op.results)


def _with_dependencies(last: Op, earlier: list[Op]) -> list[Op]:
    chosen, needed = [last], inputs_of(last)
    for op in reversed(earlier):
        if not needed.isdisjoint(op.results):
            chosen.append(op)
            needed |= inputs_of(op)
    return chosen[::-1]
