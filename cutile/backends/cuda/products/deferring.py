"""Puts off a persistent block's store until its next tile's products are running, so the tensor cores do not idle.

Logical blocks run in no promised order, so the store may come that late if the kernel has no other effect.
"""

from __future__ import annotations

from cutile.backends.cuda.cuda_ops import Acquire, Await, DeferredStore, Release, is_in_flight
from cutile.backends.cuda.options import Decision
from cutile.backends.cuda.plan import SCRATCH_BYTES, Plan, accumulator_registers
from cutile.backends.cuda.products.epilogue import plan_warp_store
from cutile.backends.cuda.structure import Structure
from cutile.base.dtypes import uint32
from cutile.ir import Block, Builder, Effect, Fn, Kernel, TileType, Value, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.rewriting import clone_op

_SPARE_REGISTERS = 40  # for addresses and counters


def defer_store(kernel: Kernel, plan: Plan) -> None:
    """Runs after scheduling, on a persistent kernel."""
    blocks = kernel.body.ops[-1]
    assert isinstance(blocks, ops.For)
    work = blocks.body
    loops = [op for op in work.ops if isinstance(op, ops.For)]
    effects = [op for op in work.walk() if op.effect & ~Effect.READ and not isinstance(op, Acquire | Await | Release)]
    if len(loops) != 1 or len(effects) != 1 or len(plan.forms) != 1:
        return
    (loop,), (store,) = loops, effects
    overlaps = any(map(is_in_flight, loop.next_values))
    varies = blocks.counter in Structure(kernel.body).dependencies([loop.start, loop.stop])
    if not overlaps or varies or ops.constant_of(loop.step) != 1:
        return
    if isinstance(store, ops.Store) and store is work.ops[-1] and _can_wait(store, kernel, plan):
        _defer(kernel.body, blocks, loop, store)
        plan.decisions.append(Decision(store.location, "store", "beside the next tile's products"))


def _can_wait(store: ops.Store, kernel: Kernel, plan: Plan) -> bool:
    """Whether the tile fits in registers beside the accumulator, and goes out with no barrier."""
    (form,), tile = plan.forms.values(), store.value.type
    registers = accumulator_registers(form) + tile.size * tile.dtype.size_bytes // 4 // plan.threads
    return (
        tile.shape[-2:] == form.acc.shape
        and tile.dtype.size_bytes in (2, 4)
        and registers <= plan.consumer_registers - _SPARE_REGISTERS
        and plan_warp_store(store, form.acc_layout, kernel, plan, Aliasing(kernel)) is not None
    )


def _defer(body: Block, blocks: ops.For, loop: ops.For, store: ops.Store) -> None:
    """The loop over blocks carries whether a tile waits, the tile as words, and its index."""
    tile = store.value.type
    parts = 2 if tile.size * tile.dtype.size_bytes > SCRATCH_BYTES else 1
    words = TileType(uint32, (*tile.shape[:-1], tile.shape[-1] * tile.dtype.size_bytes // 4))

    end = Builder(blocks.body, store.location)
    blocks.body.ops.remove(store)
    has_next = end.apply(Fn.LT, blocks.step, end.apply(Fn.SUB, blocks.stop, blocks.counter))
    defers = end.apply(Fn.AND, has_next, end.apply(Fn.LT, loop.start, loop.stop))
    if parts == 2:
        defers = end.apply(Fn.AND, defers, end.apply(Fn.NE, end.apply(Fn.SUB, loop.stop, loop.start), 1))
    (packed,) = end.add(ops.Bitcast(store.value), words)
    end.add(ops.If(defers, Block(), Block(ops=[store])))
    blocks.body.yields = (defers, packed, *store.index)

    is_waiting, waiting, *index = carried = [Value(value.type, "waiting") for value in blocks.body.yields]
    blocks.body.arguments += tuple(carried)
    start = Builder(body)
    body.ops.remove(blocks)
    blocks.initial = tuple(start.constant(0, value.dtype, value.shape) for value in carried)
    body.ops.append(blocks)
    blocks.define(*(Value(value.type) for value in carried))

    early = Builder(Block(), store.location)
    for part in range(parts):
        is_due = early.apply(
            Fn.AND, is_waiting, early.apply(Fn.EQ, loop.counter, early.apply(Fn.ADD, loop.start, part))
        )
        with early.inside(Block()) as due:
            names = {
                store.value: early.add(ops.Bitcast(waiting), tile)[0],
                **dict(zip(store.index, index, strict=True)),
            }
            for constant in (x.producer for x in (*store.array.shape, *store.array.strides) if x.producer):
                due.ops.append(clone_op(constant, names))
            early.add(DeferredStore(**clone_op(store, names).fields(), part=part, parts=parts))
        early.add(ops.If(is_due, due, Block()))
    wait = next(position for position, op in enumerate(loop.body.ops) if isinstance(op, Await))
    loop.body.ops[wait:wait] = early.block.ops
