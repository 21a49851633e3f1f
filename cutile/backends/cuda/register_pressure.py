"""Estimates a role's registers from the live ranges of its tiles, and shares the register file between the roles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.cuda_ops import Copy, Ring
from cutile.backends.cuda.layouts.assigned import Layouts
from cutile.backends.cuda.plan import PRODUCER_THREADS, Plan
from cutile.backends.cuda.target import MAX_THREAD_REGISTERS, SCALAR_REGISTERS, WARPGROUP_THREADS
from cutile.ir import Block, LoopLike, Op, Pointwise, Value, View, ops
from cutile.ir.rewriting import all_blocks, use_counts

_MAX_GROWN_REGISTERS = 240  # what `setmaxnreg` can give each of two warpgroups beside a producer
USABLE_REGISTERS = _MAX_GROWN_REGISTERS - SCALAR_REGISTERS
"""The most registers that a thread has for tiles."""

_SMALL_STAGE_BYTES = 16 * PRODUCER_THREADS  # one access of each producer thread


@dataclass(frozen=True)
class RegisterBudget:
    """Registers of one thread."""

    needed: int  # by a consumer, as estimated
    available: int  # to a consumer
    producer: int | None = None  # what it keeps, if `setmaxnreg` moves the rest to the consumers


def budget_registers(body: Block, layouts: Layouts, rings: Sequence[Ring], plan: Plan) -> RegisterBudget:
    """Estimates the registers that the consumers' `body` needs, and shares the SM's out among the roles."""
    needed, at_launch = needed_registers(body, layouts), plan.launch_registers
    can_move = rings and plan.target.is_hopper and not plan.threads % WARPGROUP_THREADS
    if not can_move or at_launch > _MAX_GROWN_REGISTERS:
        return RegisterBudget(needed, min(at_launch, MAX_THREAD_REGISTERS))

    def left_by(producer: int) -> int:
        """The registers of each consumer thread, if each of the producer's keeps this many."""
        return (at_launch * plan.block_threads - producer * PRODUCER_THREADS) // plan.threads // 8 * 8

    thread_copies = [ring for ring in rings if ring.copy is not Copy.TMA]
    if any(ring.stage_bytes > _SMALL_STAGE_BYTES for ring in thread_copies):
        producer = 88  # an address, or a word in flight, for each of many accesses
    elif thread_copies:
        producer = 56
    else:
        producer = 40 if needed <= left_by(40) - 16 else SCALAR_REGISTERS
    if plan.batch_fills and any(ring.copy is Copy.THROUGH_REGISTERS and ring.in_loop for ring in rings):
        spare = (each for each in range(producer, at_launch + 1, 8) if needed <= left_by(each) - 32)
        producer = max(spare, default=producer)
    if left_by(producer) <= at_launch:
        return RegisterBudget(needed, at_launch)
    return RegisterBudget(needed, left_by(producer), producer)


def needed_registers(body: Block, layouts: Layouts) -> int:
    def registers_of(value: Value) -> float:
        return (1 << len(layouts[value].registers)) * value.dtype.size_bytes / 4 if layouts.needs_layout(value) else 0

    forms = (op.form for op in body.walk() if isinstance(op, cuda_ops.Product))
    return peak_registers(body, registers_of) + max((form.partial_sum_registers for form in forms), default=0)


def peak_registers(body: Block, registers_of: Callable[[Value], float]) -> int:
    """The most registers that a thread needs at once, with `SCALAR_REGISTERS` for addresses and counters.

    An op's result may take the place of an operand that dies there. A view has no registers of its own, and nor has
    a tile that is used up as it is computed, element by element: each keeps its operands alive in its place.
    """
    fused = _fused_values(body)
    holders: dict[Value, frozenset[Value]] = {}

    def holding(values: Iterable[Value]) -> set[Value]:
        return {holder for value in values for holder in holders.get(value, (value,)) if holder.type.size > 1}

    for op in body.walk():
        if len(op.results) == 1 and op.result in fused:
            holders[op.result] = frozenset(holding(op.operands()))
    peak = 0.0

    def live_into(block: Block, live_after: set[Value]) -> set[Value]:
        nonlocal peak
        live = live_after | holding(block.yields)
        for op in reversed(block.ops):
            if len(op.results) == 1 and op.result in fused:
                continue
            if op.blocks or any(result.type.size > 1 for result in op.results):
                peak = max(peak, sum(map(registers_of, live)))
            live.difference_update(op.results)
            if isinstance(op, LoopLike):  # what an iteration takes from outside stays alive for the next
                live |= _free_values(op.body, holding)
            live = live.union(*(live_into(inner, live) for inner in op.blocks), holding(op.operands()))
        peak = max(peak, sum(map(registers_of, live)))
        return live.difference(block.arguments)

    live_into(body, set())
    return round(peak) + SCALAR_REGISTERS


def _free_values(block: Block, holding: Callable[[Iterable[Value]], set[Value]]) -> set[Value]:
    blocks = all_blocks(block)
    used = holding(value for each in blocks for value in (*each.yields, *(v for op in each.ops for v in op.operands())))
    return used.difference(*(each.arguments for each in blocks), *(op.results for op in block.walk()))


def _fused_values(body: Block) -> set[Value]:
    uses, fused = use_counts(body), set()
    for block in all_blocks(body):
        streamed: set[Value] = set()  # by a later op of this block
        for op in reversed(block.ops):
            is_view = isinstance(op, View | ops.Bitcast)
            if is_view or (_streams(op) and len(op.results) == 1 and op.result in streamed and uses[op.result] == 1):
                fused.add(op.result)
            passes_on = is_view and op.result in streamed and uses[op.result] == 1
            if passes_on or _streams(op) or isinstance(op, ops.Reduce):
                streamed.update(op.operands())
    return fused


def _streams(op: Op) -> bool:
    return isinstance(op, Pointwise | cuda_ops.ReadShared)
