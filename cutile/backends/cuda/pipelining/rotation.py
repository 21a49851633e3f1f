"""Rotates a loop of two chained groups of products, as in attention, so that both groups start back to back.

    for j:                               for j:  (carries p too)
        s = product(q, k)                    s = product(q, k)
        p = softmax(s)             =>        if j != start: o = product(p, v, o)     the previous iteration's
        o = product(p, v, o * f)             wait for s;  p' = softmax(s)
                                             wait for o;  o = o * f;  p = p'
                                         if start < stop: o = product(p, v, o)

One warpgroup then has the tensor cores while the other computes. ptxas lifts the second wait above the arithmetic, and
that is faster, since the casts then fill the gaps between the exponentials. The first iteration skips the second group
by a branch, since a peeled copy takes a fifth of the compile time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from cutile.backends.cuda.cuda_ops import Product, RingWait, WgmmaWait, defined, release_of
from cutile.backends.cuda.decisions import Declined
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.structure import inputs_of
from cutile.ir import Block, Builder, Fn, LoopLike, Op, Value, ops
from cutile.ir.rewriting import Substitution, clone_op, use_counts


@dataclass(frozen=True)
class Rotation:
    CHOICE: ClassVar[str] = "rotated"

    loop: ops.For
    first: list[Product]
    second: list[Product]  # each takes its first operand from registers, and gives a carried value
    waits: list[RingWait]  # for the second group's other operands
    late: list[Op]  # what must wait for the previous iteration's second group

    @staticmethod
    def of(loop: LoopLike, products: list[Product], plan: Plan) -> Rotation:
        body, uses = loop.body.ops, use_counts(loop.body)
        second = [op for op in products if not op.a_layout and op.result in loop.next_values and uses[op.result] == 1]
        first = products[: len(products) - len(second)]
        if not first or not second or products[len(first) :] != second or not set(products) <= set(body):
            raise Declined("it does not have two groups of products, of which the first feeds the second")
        if not isinstance(loop, ops.For):
            raise Declined("it has no counter")
        if any(isinstance(op, ops.Access) and op.releases for op in loop.body.walk()):
            raise Declined("a release in it must follow its loads")
        running = {op.result for op in first}
        for op in body[: body.index(first[-1]) + 1]:
            if running & inputs_of(op) - ({op.acc} if op in first and isinstance(op, Product) else set()):
                raise Declined("a product of the first group needs the result of another")
        if any(op.acc in running and uses[op.acc] > 1 for op in first):
            raise Declined("a partial sum of the first group is used twice")
        waits = list(dict.fromkeys(op.b.producer for op in second if op.b.producer in body))
        if not all(isinstance(wait, RingWait) for wait in waits) or any(op.b_offset for op in second):
            raise Declined("the second group's other operand is not a pipelined load")
        if any(uses[wait.result] != sum(op.b is wait.result for op in second) for wait in waits if wait):
            raise Declined("the second group's other operand has another use")
        late = _work_after_second_group(loop, second)
        if waits and (not plan.overlap or plan.stages < 2):
            raise Declined("two stages do not fit in shared memory")
        if not plan.rotate:
            raise Declined("the accumulators do not fit in registers together")
        return Rotation(loop, first, second, [wait for wait in waits if isinstance(wait, RingWait)], late)

    def apply(self, builder: Builder, scheduled: set[Op]) -> list[Value]:
        """The new loop carries the second group's accumulators and first operands, in place of its results."""
        loop, second = self.loop, self.second
        for wait in self.waits:
            wait.outlives_iteration = True
        slots = [loop.next_values.index(op.result) for op in second]
        operands = list(dict.fromkeys(op.a for op in second))
        types = [op.result.type for op in second]
        early = [op for op in loop.body.ops if op not in (*self.late, *self.waits, *second)]
        split = early.index(self.first[-1]) + 1

        def copy(originals: Iterable[Op], names: Substitution) -> None:
            builder.block.ops += (clone_op(op, names) for op in originals)

        def issue_second(state: Sequence[Value]) -> tuple[Value, ...]:
            names = dict(zip(operands, state[len(loop.initial) :], strict=True))
            copy(self.waits, names)
            for op, slot in zip(second, slots, strict=True):
                names[op.acc] = state[slot]
                copy([op], names)
            scheduled.update(builder.block.ops)
            return tuple(names[op.result] for op in second)

        def await_second(running: Sequence[Value]) -> tuple[Value, ...]:
            outer = tuple(op.b for op in second if op.b.producer not in self.waits)
            return builder.add(WgmmaWait(tuple(running), outer), *types)

        body = Block(tuple(Value(value.type, value.name) for value in (*loop.body.arguments, *operands)))
        with builder.inside(body):
            counter, *state = body.arguments
            names = dict(zip(loop.body.arguments, body.arguments, strict=False))
            has_previous = builder.apply(Fn.NE, counter, loop.start)
            copy(early[:split], names)
            scheduled.update(op for op in body.ops if isinstance(op, Product))
            with builder.inside(Block()) as issued:
                issued.yields = issue_second(state)
            alone = Block(ops=[defined(WgmmaWait((), ()), loop.location)], yields=tuple(state[slot] for slot in slots))
            trailing = builder.add(ops.If(has_previous, issued, alone), *types)
            self._await_first(builder, names)
            copy(early[split:], names)
            awaited = await_second(trailing)
            names.update(zip((loop.carried[slot] for slot in slots), awaited, strict=True))
            builder.add(ops.If(has_previous, Block(ops=list(map(release_of, self.waits))), Block()))
            copy(self.late, names)
            put_off = {op.result: op.acc for op in second}
            next_values = (*(put_off.get(value, value) for value in loop.next_values), *operands)
            body.yields = tuple(names.get(value, value) for value in next_values)

        initial = (*loop.initial, *(builder.constant(0, value.dtype, value.shape) for value in operands))
        final = builder.add(ops.For(loop.start, loop.stop, loop.step, initial, body), *(x.type for x in initial))
        with builder.inside(Block()) as drained:
            drained.yields = await_second(issue_second(final))
            drained.ops += map(release_of, self.waits)
        has_run = builder.apply(Fn.LT, loop.start, loop.stop)
        totals = builder.add(ops.If(has_run, drained, Block(yields=tuple(final[slot] for slot in slots))), *types)
        by_slot = dict(zip(slots, totals, strict=True))
        return [by_slot.get(slot, value) for slot, value in enumerate(final[: len(loop.initial)])]

    def _await_first(self, builder: Builder, names: Substitution) -> None:
        chained = {op.acc for op in self.first}
        results = [op.result for op in self.first if op.result not in chained]
        buffers = tuple(names.get(buffer, buffer) for op in self.first for buffer in op.buffers)
        wait = WgmmaWait(tuple(names[result] for result in results), buffers, len(self.second))
        names.update(zip(results, builder.add(wait, *(result.type for result in results)), strict=True))


def _work_after_second_group(loop: ops.For, second: list[Product]) -> list[Op]:
    uses = use_counts(loop.body)
    waiting, late = {loop.carried[loop.next_values.index(op.result)] for op in second}, set[Op | None]()
    for op in loop.body.ops:
        if op not in second and not waiting.isdisjoint(inputs_of(op)):
            if not isinstance(op, ops.Elementwise):
                raise Declined("the second group's accumulator takes part in more than elementwise arithmetic")
            waiting.update(op.results)
            late.add(op)
    if not all(op.acc in waiting for op in second) or not waiting.isdisjoint(loop.next_values):
        raise Declined("the second group does not carry its own accumulator")
    # The operand's registers are in use too, so its cast and packing come last.
    for packing in filter(None, (op.a.producer for op in second)):
        (operand,) = packing.operands()
        is_own_cast = isinstance(operand.producer, ops.Cast) and uses[operand] == 1
        if uses[packing.result] != sum(op.a is packing.result for op in second):
            raise Declined("the first group uses the second's operand too")
        late.update([packing, operand.producer] if is_own_cast else [packing])
    return [op for op in loop.body.ops if op in late]
