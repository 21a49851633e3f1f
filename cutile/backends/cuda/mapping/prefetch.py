"""Keeps memory busy in a loop: chooses which loads start early, and by how much. `load_groups.py` rebuilds the loop.

Iterations are grouped until a group's loads are worth waiting for. If there are registers to spare, each group starts
the loads of the next. A load may start early if its position follows from the counter, invariants and other such
loads, and no earlier iteration can write what it reads.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from cutile.analysis.facts import Facts
from cutile.backends.cuda.assignment.pricing import Pricing
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES
from cutile.backends.cuda.loops import constant_trips, has_headroom, innermost_loops
from cutile.backends.cuda.mapping.load_groups import Schedule, can_be_cached, with_loads_first
from cutile.backends.cuda.mapping.loop_dependence import partition_of
from cutile.backends.cuda.mapping.reordering import Reordering
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.structure import contains
from cutile.base.enums import MemoryOrder
from cutile.ir import Builder, Effect, Kernel, Op, Value, ops
from cutile.ir.rewriting import rewrite
from cutile.passes import clean_up

_MAX_AHEAD_BYTES = 128  # for each thread
_MAX_GROUP = 16
_MAX_GROUP_OPS = 320
_MAX_GROUP_SLOTS = 1536  # so much work hides a load, and more would only crowd the instruction cache
_MAX_GROUP_BYTES = 256  # that each thread holds, with the elements that other threads load too
_MANY_REGISTERS = 80
_MAX_CACHED_BYTES = 32 * 1024  # of an iteration; more keep memory busy by themselves


def prefetch_loads(kernel: Kernel, plan: Plan, report: Report) -> None:
    innermost = set(innermost_loops(kernel.body))
    if not innermost:
        return
    reordering, facts = Reordering(kernel), Facts(kernel)
    pricing = Pricing(kernel, plan.threads, facts)
    estimate = pricing.under(plan.anchor)
    slots, registers = {loop: estimate.slots(loop.body) for loop in innermost}, estimate.registers

    def pipeline(builder: Builder, loop: Op) -> tuple[Value, ...] | None:
        if not (isinstance(loop, ops.For) and loop in innermost):
            return None
        obstacles = load_obstacles(loop, reordering, facts)
        if not has_headroom(loop, facts.ranges, 2 * _MAX_GROUP):
            obstacles = dict.fromkeys(obstacles, "the counter could overflow")
        for load in filter(obstacles.get, obstacles):
            report.add(load, "prefetch", "none", obstacles[load])
        footprints = {load: pricing.footprints[load] for load, obstacle in obstacles.items() if not obstacle}
        if not footprints:
            return None
        held_bytes = sum(map(estimate.held_bytes, footprints))
        schedule = _choose_schedule(loop, plan, footprints, held_bytes, slots[loop], registers)
        if registers >= _MANY_REGISTERS and not plan.anchor:
            schedule = dataclasses.replace(schedule, to_cache=_worth_caching(loop, footprints))
        if early := schedule.group * (1 + schedule.ahead) - 1:
            for load in footprints:
                report.add(load, "prefetch", f"up to {early} iteration{'s' * (early > 1)} ahead")
        for load in schedule.to_cache:
            report.add(load, "prefetch", "into the L2 cache")
        return with_loads_first(builder, loop, list(footprints), schedule, facts) if schedule != Schedule(1) else None

    rewrite(kernel.body, pipeline)
    clean_up(kernel.body)


def load_obstacles(loop: ops.For, reordering: Reordering, facts: Facts) -> dict[ops.Access, str]:
    """For each load of the loop's own block, why it cannot start early, or nothing."""
    aliasing, late, found = reordering.aliasing, set(loop.carried), dict[Op, str]()
    writes = [op for op in loop.body.walk() if isinstance(op, ops.Access) and Effect.WRITE in op.effect]
    order = {op: position for position, op in enumerate(loop.body.walk())}

    def may_be_overwritten(load: ops.Access) -> bool:
        rivals = [op for op in writes if not aliasing.alias_sets(op).isdisjoint(aliasing.alias_sets(load))]
        if not rivals:
            return False
        own, span = partition_of(load, loop, facts, reordering), 2 * _MAX_GROUP * facts.ranges[loop.step].high
        if own is None or not own.holds_over(span, loop):
            return True
        return any(order[op] < order[load] or partition_of(op, loop, facts, reordering) != own for op in rivals)

    for op in loop.body.ops:
        depends = not late.isdisjoint(op.operands())
        if isinstance(op, ops.Load | ops.Gather):
            if op.order is not MemoryOrder.WEAK or reordering.synchronises:
                found[op] = "it is ordered against other blocks"
            elif depends:
                found[op] = "its position depends on an earlier iteration, or on a load that must wait"
            else:
                found[op] = "the loop may write what it reads" if may_be_overwritten(op) else ""
        if found.get(op, depends or op.effect or op.blocks):
            late.update(op.results)
    is_checked = contains(loop.body, ops.Assert)
    return {
        op: "an assertion may guard it" if is_checked else why
        for op, why in found.items()
        if isinstance(op, ops.Access)
    }


def _choose_schedule(
    loop: ops.For, plan: Plan, footprints: Mapping[ops.Access, Footprint], held_bytes: int, slots: int, registers: int
) -> Schedule:
    """The figures are those of one thread in one iteration."""
    trips, op_count = constant_trips(loop), sum(1 for op in loop.body.walk() if not isinstance(op, ops.Constant))
    limit = min(
        plan.prefetch_bytes // sum(footprint.held_bytes(plan.threads) for footprint in footprints.values()),
        _MAX_GROUP_BYTES // held_bytes,
        _MAX_GROUP_SLOTS // slots,
        _MAX_GROUP_OPS // op_count,
        _MAX_GROUP if trips is None else min(trips, _MAX_GROUP),
    )
    group = 1 << max(limit, 1).bit_length() - 1
    if plan.prefetch_ahead and held_bytes <= _MAX_AHEAD_BYTES and (trips is None or trips > group):
        return Schedule(group, ahead=True)
    if plan.anchor:  # arithmetic is the bound
        return Schedule(group, whole_tiles=group > 1)
    room_bytes = min(4 * (plan.launch_registers - registers) + held_bytes, _MAX_AHEAD_BYTES)
    return Schedule(group, is_fenced=VECTOR_BYTES < group * held_bytes <= room_bytes)


def _worth_caching(loop: ops.For, footprints: Mapping[ops.Access, Footprint]) -> tuple[ops.Access, ...]:
    """In a kernel with many registers, few blocks share an SM, and memory idles while their threads combine."""
    wide = [load for load, each in footprints.items() if each.vector_bytes == VECTOR_BYTES]
    combines = any(isinstance(op, ops.Combine) for op in loop.body.ops)
    is_worthwhile = combines and sum(footprints[load].distinct_bytes for load in wide) <= _MAX_CACHED_BYTES
    return tuple(load for load in wide if is_worthwhile and can_be_cached(load, loop))
