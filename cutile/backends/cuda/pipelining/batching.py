"""Lets a producer that copies through its registers wait for memory once for several stages, and not once for each.

    for k in range(n):                for k in range(0, n, 2):
        fill a_ring, load(a, k)  ->       a0, b0, a1, b1 = load(a, k), load(b, k), load(a, k + 1), load(b, k + 1)
        fill b_ring, load(b, k)           fill a_ring, a0; fill b_ring, b0; fill a_ring, a1; fill b_ring, b1

The rings are filled in the same order, and only loads move, as `mapping/prefetch.py` allows. Declines where the tiles
of one iteration do not fit in the producer's registers.
"""

from __future__ import annotations

from cutile.analysis.facts import Facts
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.cuda_ops import Copy, Fill, FillFrom, defined
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.loops import constant_trips, has_headroom, innermost_loops
from cutile.backends.cuda.mapping.load_groups import Schedule, with_loads_first
from cutile.backends.cuda.mapping.prefetch import load_obstacles
from cutile.backends.cuda.mapping.reordering import Reordering
from cutile.backends.cuda.plan import PRODUCER_THREADS, Plan
from cutile.backends.cuda.register_pressure import RegisterBudget
from cutile.ir import Builder, Kernel, Op, Value, ops
from cutile.ir.rewriting import rewrite
from cutile.passes import clean_up

_MAX_GROUP = 4  # the copies by TMA in the same loop start in bursts of this many
_ADDRESS_REGISTERS = 56  # that a thread needs beside those of the tiles


def batch_fills(producer: Kernel, budget: RegisterBudget, plan: Plan, report: Report) -> None:
    loops = {loop for loop in innermost_loops(producer.body) if any(map(_is_through_registers, loop.body.ops))}
    if not loops:
        return
    reordering, facts = Reordering(producer), Facts(producer)
    room_bytes = 4 * max((budget.producer or budget.available) - _ADDRESS_REGISTERS, 0)

    def batch(builder: Builder, loop: Op) -> tuple[Value, ...] | None:
        if not (isinstance(loop, ops.For) and loop in loops and has_headroom(loop, facts.ranges, 2 * _MAX_GROUP)):
            return None
        obstacles = load_obstacles(loop, reordering, facts)
        fills = [op for op in obstacles if isinstance(op, Fill) and _is_through_registers(op) and not obstacles[op]]
        held_bytes = sum(Footprint.of(fill, facts).held_bytes(PRODUCER_THREADS) for fill in fills)
        fitting = room_bytes // max(held_bytes, 1)
        most = min(fitting, _MAX_GROUP, plan.stages // 2 or 1, constant_trips(loop) or _MAX_GROUP)
        group = 1 << most.bit_length() - 1 if most else 0
        if group * len(fills) < 2:
            return None
        for fill in fills:
            report.add(fill, "copies", f"{group * len(fills)} tiles at once")
        fetches = [_split(fill, loop) for fill in fills]
        return with_loads_first(builder, loop, fetches, Schedule(group), facts)

    rewrite(producer.body, batch)
    clean_up(producer.body)


def _is_through_registers(op: Op) -> bool:
    return isinstance(op, Fill) and op.ring.copy is Copy.THROUGH_REGISTERS


def _split(fill: Fill, loop: ops.For) -> ops.Access:
    """Splits a fill into a read into registers, which it gives, and a write from there to the stage."""
    kind = cuda_ops.LoadFetch if isinstance(fill, ops.Load) else cuda_ops.GatherFetch
    fields = {name: value for name, value in fill.fields().items() if name not in ("ring", "boxes", "same_in_peer")}
    fetch = defined(kind(**fields), fill.location, fill.result)
    position = loop.body.ops.index(fill)
    write = defined(FillFrom(fetch.result, fill.ring, fill.dtype, fill.layout), fill.location)
    loop.body.ops[position : position + 1] = fetch, write
    return fetch
