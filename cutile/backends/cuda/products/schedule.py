"""Decides when the consumers wait for each `wgmma`, and when they hand back its operands.

By default a product is awaited within its iteration. Two kinds of loop keep the tensor cores busy across iterations:

- One that only accumulates waits for the previous iteration's products while this one's run.
- One with two chained products, as in attention, is rotated. The second product is put off until the next
  iteration's first has been issued, so that it runs beside the arithmetic between the two.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from cutile.backends.cuda.cuda_ops import Acquire, Await, Discard, Product, Release, Stage, defined
from cutile.backends.cuda.options import Decision
from cutile.backends.cuda.plan import Plan, accumulator_registers
from cutile.backends.cuda.products.awaiting import await_late, awaiting
from cutile.backends.cuda.structure import inputs_of
from cutile.ir import Block, Builder, Fn, Op, Value, ops
from cutile.ir.rewriting import Substitution, all_blocks, clone_op, rewrite, use_counts

_MAX_ROTATED_REGISTERS = 176  # for both accumulators and the operand between them


def schedule_products(body: Block, plan: Plan) -> None:
    scheduled: set[Op] = set()

    def overlap(builder: Builder, op: Op) -> tuple[Value, ...] | None:
        if not isinstance(op, ops.For):
            return None
        products = [inner for inner in op.body.walk() if isinstance(inner, Product)]
        if not products or any(not p.form.is_asynchronous or p not in op.body.ops for p in products):
            return None
        if any(isinstance(inner, Acquire) and inner.ring.stages < 2 for inner in op.body.ops):
            return None
        uses = use_counts(op.body)
        if _only_accumulates(op, products, uses):
            plan.decisions.append(Decision(op.location, "loop", "products overlap the next iteration"))
            return _overlap_iterations(builder, op, products, scheduled)
        if plan.overrides.rotate is not False and (late := _work_after_second_product(op, products, uses)) is not None:
            plan.decisions.append(Decision(op.location, "loop", "rotated"))
            return _rotate(builder, op, products, late, scheduled)
        return None

    rewrite(body, overlap)
    for block in all_blocks(body):
        running = [op for op in block.ops if isinstance(op, Product) and op.form.is_asynchronous]
        unscheduled = [product for product in running if product not in scheduled]
        await_late(block, unscheduled, saves_memory=not plan.overrides.hoist)
        _release_after_last_use(block, scheduled)


def _releases(acquires: list[Acquire], age: int = 0) -> list[Op]:
    return [defined(Release(op.ring, op.peer_rank, age), op.location) for op in acquires]


def _release_after_last_use(block: Block, scheduled: set[Op]) -> None:
    held = {op.result: op for op in block.ops if isinstance(op, Acquire | Stage) and op not in scheduled}
    reversed_ops: list[Op] = []
    for op in reversed(block.ops):
        if held:
            used = [value for inner in Block(ops=[op]).walk() for value in inner.operands()]
            for owner in filter(None, (held.pop(value, None) for value in (*used, *op.results))):
                end = Release(owner.ring, owner.peer_rank) if isinstance(owner, Acquire) else Discard(owner.result)
                reversed_ops.append(defined(end, op.location))
        reversed_ops.append(op)
    block.ops = reversed_ops[::-1]


def _only_accumulates(loop: ops.For, products: list[Product], uses: Counter[Value]) -> bool:
    slots = list(zip(loop.carried, loop.next_values, strict=True))
    return not any(isinstance(op, Stage) for op in loop.body.ops) and all(
        (p.acc, p.result) in slots and uses[p.acc] == uses[p.result] == 1 and p.a_layout for p in products
    )


def _overlap_iterations(builder: Builder, loop: ops.For, products: list[Product], done: set[Op]) -> tuple[Value, ...]:
    acquires = [op for op in loop.body.ops if isinstance(op, Acquire)]
    done.update(products, acquires)

    def release_if(condition: Value, age: int) -> None:
        builder.add(ops.If(condition, Block(ops=_releases(acquires, age)), Block()))

    with builder.inside(loop.body):
        builder.add(Await((), (), len(products)))
        release_if(builder.apply(Fn.NE, loop.counter, loop.start), 1)
    types = [result.type for result in loop.results]
    results = list(builder.add(ops.For(loop.start, loop.stop, loop.step, loop.initial, loop.body), *types))
    slots = [loop.carried.index(product.acc) for product in products]
    outer = tuple(x for p in products for x in (p.a, p.b) if x.producer not in acquires)
    awaited = builder.add(Await(tuple(results[slot] for slot in slots), outer), *(types[slot] for slot in slots))
    for slot, value in zip(slots, awaited, strict=True):
        results[slot] = value
    release_if(builder.apply(Fn.LT, loop.start, loop.stop), 0)
    return tuple(results)


def _work_after_second_product(loop: ops.For, products: list[Product], uses: Counter[Value]) -> list[Op] | None:
    """The ops that must wait for the previous iteration's second product, or None if the loop cannot be rotated."""
    if len(products) != 2:
        return None
    first, second = products
    registers = accumulator_registers(first.form) + accumulator_registers(second.form)
    if second.a_layout or registers + (1 << len(second.form.a_words.registers)) > _MAX_ROTATED_REGISTERS:
        return None
    if second.result not in loop.next_values or uses[second.result] != 1:
        return None
    if second.b.producer in loop.body.ops and not (isinstance(second.b.producer, Acquire) and uses[second.b] == 1):
        return None
    total = loop.carried[loop.next_values.index(second.result)]
    waiting, late = {total}, []
    for op in loop.body.ops:
        if op is not second and not waiting.isdisjoint(inputs_of(op)):
            if not isinstance(op, ops.Elementwise):
                return None
            waiting.update(op.results)
            late.append(op)
    if second.acc not in waiting or not waiting.isdisjoint(loop.next_values):
        return None
    # The operand's registers are in use too, so its cast and packing come last.
    packing = second.a.producer
    assert isinstance(packing, ops.Bitcast)
    cast = packing.source.producer
    is_own_cast = isinstance(cast, ops.Cast) and cast in loop.body.ops and uses[cast.result] == 1
    return [op for op in loop.body.ops if op in late or op is packing or (is_own_cast and op is cast)]


def _rotate(
    builder: Builder, loop: ops.For, products: list[Product], late: list[Op], done: set[Op]
) -> tuple[Value, ...]:
    """The new loop carries the second product's accumulator and first operand, in place of its result.

    Its first iteration skips that product by a branch, since a peeled copy takes a fifth of the compile time.
    """
    first, second = products
    slot = loop.next_values.index(second.result)
    acquires = [op for op in loop.body.ops if op is second.b.producer and isinstance(op, Acquire)]
    early = [op for op in loop.body.ops if op not in (*late, *acquires, second)]
    split = early.index(first) + 1
    next_values = (*loop.next_values[:slot], second.acc, *loop.next_values[slot + 1 :], second.a)

    def copy(originals: Sequence[Op], names: Substitution) -> None:
        builder.block.ops += (clone_op(op, names) for op in originals)

    def issue_second(state: Sequence[Value]) -> Value:
        copy([*acquires, second], {second.acc: state[slot], second.a: state[-1]})
        done.update(builder.block.ops)
        return builder.block.ops[-1].result

    def await_second(running: Value) -> Value:
        return builder.add(Await((running,), () if acquires else (second.b,)), running.type)[0]

    body = Block(tuple(Value(value.type, value.name) for value in (*loop.body.arguments, second.a)))
    with builder.inside(body):
        counter, *state = body.arguments
        names = dict(zip(loop.body.arguments, body.arguments, strict=False))
        has_previous = builder.apply(Fn.NE, counter, loop.start)
        copy(early[:split], names)
        leading = body.ops[-1]
        assert isinstance(leading, Product)
        done.add(leading)
        with builder.inside(Block()) as issued:
            issued.yields = (issue_second(state),)
        alone = Block(ops=[defined(Await((), ()), loop.location)], yields=(state[slot],))
        (trailing,) = builder.add(ops.If(has_previous, issued, alone), second.result.type)
        (names[first.result],) = builder.add(awaiting([leading], 1), first.result.type)
        copy(early[split:], names)
        names[loop.carried[slot]] = await_second(trailing)
        builder.add(ops.If(has_previous, Block(ops=_releases(acquires)), Block()))
        copy(late, names)
        body.yields = tuple(names.get(value, value) for value in next_values)

    initial = (*loop.initial, builder.constant(0, second.a.dtype, second.a.shape))
    final = builder.add(ops.For(loop.start, loop.stop, loop.step, initial, body), *(value.type for value in initial))
    with builder.inside(Block()) as drained:
        drained.yields = (await_second(issue_second(final)),)
        drained.ops += _releases(acquires)
    has_run = builder.apply(Fn.LT, loop.start, loop.stop)
    (total,) = builder.add(ops.If(has_run, drained, Block(yields=(final[slot],))), second.result.type)
    return (*final[:slot], total, *final[slot + 1 : -1])
