"""Keeps memory busy in a loop, by starting its loads early and holding their tiles in registers.

    for i in range(n):            ahead = load(0), load(1)
        work(load(i))       ->    for i in range(0, n, 2):
                                      (first, second), ahead = ahead, (load(i + 2), load(i + 3))
                                      work(first); work(second)

Iterations are grouped until a group's loads are worth waiting for, and with `ahead` each group starts the loads of the
next. No load or work runs for an iteration that does not exist. A load may start early if its position follows from
the counter, invariants and other such loads, and no earlier iteration can write what it reads.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from cutile.analysis.facts import Facts
from cutile.analysis.ranges import Ranges
from cutile.backends.cuda.assignment.pricing import Pricing
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.loops import constant_trips, has_headroom, innermost_loops, make_headroom
from cutile.backends.cuda.mapping.reordering import Reordering, partition_of
from cutile.backends.cuda.plan import Plan
from cutile.base.enums import MemoryOrder
from cutile.ir import Block, Builder, Effect, Fn, Kernel, Op, Value, ops
from cutile.ir.rewriting import Substitution, clone_block, clone_op, rewrite
from cutile.passes import clean_up

_MAX_AHEAD_BYTES = 128  # for each thread
_MAX_GROUP = 16
_MAX_GROUP_OPS = 320
_MAX_GROUP_SLOTS = 1536  # so much work hides a load, and more would only crowd the instruction cache
_MAX_GROUP_BYTES = 256  # that each thread holds, with the elements that other threads load too

_Values = tuple[Value, ...]


@dataclass(frozen=True)
class Schedule:
    group: int  # of iterations
    ahead: bool  # whether a group starts the next one's loads


def prefetch_loads(kernel: Kernel, plan: Plan, report: Report) -> None:
    innermost = set(innermost_loops(kernel.body))
    if not innermost:
        return
    reordering, facts = Reordering(kernel), Facts(kernel)
    ranges, pricing = facts.ranges, Pricing(kernel, plan.threads, facts)
    estimate = pricing.under(plan.anchor)
    slots = {loop: estimate.slots(loop.body) for loop in innermost}

    def pipeline(builder: Builder, loop: Op) -> _Values | None:
        if not (isinstance(loop, ops.For) and loop in innermost):
            return None
        obstacles = load_obstacles(loop, reordering, facts)
        loads = [load for load, obstacle in obstacles.items() if not obstacle]
        schedule = _choose_schedule(
            loop,
            plan,
            loaded_bytes=sum(pricing.footprints[load].held_bytes(plan.threads) for load in loads),
            held_bytes=sum(map(estimate.held_bytes, loads)),
            slots=slots[loop],
        )
        early = schedule.group * (1 + schedule.ahead) - 1
        if not has_headroom(loop, ranges, 2 * schedule.group):
            obstacles, early = dict.fromkeys(obstacles, "the counter could overflow"), 0
        for load, obstacle in obstacles.items():
            if obstacle:
                report.add(load, "prefetch", "none", obstacle)
            elif early:
                report.add(load, "prefetch", f"up to {early} iteration{'s' * (early > 1)} ahead")
        return with_loads_first(builder, loop, loads, schedule, ranges) if early else None

    rewrite(kernel.body, pipeline)
    clean_up(kernel.body)


def with_loads_first(
    builder: Builder, loop: ops.For, loads: list[ops.Access], schedule: Schedule, ranges: Ranges
) -> _Values:
    """Builds the loop anew. The loads must have no obstacle, and the counter headroom for two groups."""
    trips = constant_trips(loop)
    make_headroom(builder, loop, ranges, 2 * schedule.group)
    return _Pipeline(builder, loop, loads).build(schedule, whole_groups=bool(trips and trips % schedule.group == 0))


def load_obstacles(loop: ops.For, reordering: Reordering, facts: Facts) -> dict[ops.Access, str]:
    """For each load of the loop's own block, why it cannot start early, or nothing."""
    aliasing, late, found = reordering.aliasing, set(loop.carried), dict[Op, str]()
    writes = [op for op in loop.body.walk() if isinstance(op, ops.Access) and Effect.WRITE in op.effect]
    order = {op: position for position, op in enumerate(loop.body.walk())}

    def may_be_overwritten(load: ops.Access) -> bool:
        rivals = [op for op in writes if not aliasing.alias_sets(op).isdisjoint(aliasing.alias_sets(load))]
        if not rivals:
            return False
        own, span = partition_of(load, loop, facts, aliasing), 2 * _MAX_GROUP * facts.ranges[loop.step].high
        if own is None or not own.holds_over(span, loop):
            return True
        return any(order[op] < order[load] or partition_of(op, loop, facts, aliasing) != own for op in rivals)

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
    is_checked = any(isinstance(op, ops.Assert) for op in loop.body.walk())
    return {
        op: "an assertion may guard it" if is_checked else why
        for op, why in found.items()
        if isinstance(op, ops.Access)
    }


def _choose_schedule(loop: ops.For, plan: Plan, *, loaded_bytes: int, held_bytes: int, slots: int) -> Schedule:
    """The figures are those of one thread in one iteration."""
    if not loaded_bytes:
        return Schedule(1, ahead=False)
    trips, op_count = constant_trips(loop), sum(1 for op in loop.body.walk() if not isinstance(op, ops.Constant))
    limit = min(
        plan.prefetch_bytes // loaded_bytes,
        _MAX_GROUP_BYTES // held_bytes,
        _MAX_GROUP_SLOTS // slots,
        _MAX_GROUP_OPS // op_count,
        _MAX_GROUP if trips is None else min(trips, _MAX_GROUP),
    )
    group = 1 << max(limit, 1).bit_length() - 1
    return Schedule(group, plan.prefetch_ahead and held_bytes <= _MAX_AHEAD_BYTES and (trips is None or trips > group))


class _Pipeline:
    def __init__(self, builder: Builder, loop: ops.For, loads: list[ops.Access]) -> None:
        self._builder, self._loop, self._loads = builder, loop, loads
        self._types = [load.result.type for load in loads]
        needed = {value for load in loads for value in load.operands()}
        self._fetching: list[Op] = []  # the loads, and the ops that compute their positions
        for op in reversed(loop.body.ops):
            if op in loads or not needed.isdisjoint(op.results):
                self._fetching.insert(0, op)
                needed.update(op.operands())

    def build(self, schedule: Schedule, *, whole_groups: bool) -> _Values:
        builder, loop, group = self._builder, self._loop, schedule.group
        stride = builder.apply(Fn.MUL, loop.step, group)
        first_tiles = self._fetch_group(loop.start, group, are_certain=False) if schedule.ahead else []
        initial = (*loop.initial, *first_tiles)
        counter, *arguments = (Value(value.type, value.name) for value in (loop.counter, *loop.carried, *first_tiles))
        carried, tiles = tuple(arguments[: len(loop.carried)]), arguments[len(loop.carried) :]
        with builder.inside(Block((counter, *arguments))) as body:
            following = builder.apply(Fn.ADD, counter, stride)
            next_tiles = self._fetch_group(following, group, are_certain=False) if schedule.ahead else []
            # A whole group has no branches, so its iterations hide one another's latency.
            with builder.inside(Block()) as whole:
                own_tiles = tiles or self._fetch_group(counter, group, are_certain=True)
                whole.yields = self._work_group(counter, own_tiles, carried, are_certain=True)
            if whole_groups or group == 1:
                body.ops += whole.ops
                carried = whole.yields
            else:
                with builder.inside(Block()) as rest:
                    rest.yields = self._last_iterations(counter, tiles, carried)
                is_whole = builder.apply(Fn.LT, self._advanced(counter, group - 1), loop.stop)
                carried = builder.add(ops.If(is_whole, whole, rest), *(value.type for value in carried))
            body.yields = (*carried, *next_tiles)
        results = builder.add(ops.For(loop.start, loop.stop, stride, initial, body), *(x.type for x in initial))
        return results[: len(loop.results)]

    def _advanced(self, counter: Value, steps: int) -> Value:
        builder = self._builder
        return builder.apply(Fn.ADD, counter, builder.apply(Fn.MUL, self._loop.step, steps)) if steps else counter

    def _fetch_group(self, first: Value, group: int, *, are_certain: bool) -> list[Value]:
        """Loads the tiles of `group` iterations, which are known to exist if they `are_certain`."""
        tiles: list[Value] = []
        for turn in range(group):
            counter = self._advanced(first, turn)
            copies = {self._loop.counter: counter}
            fetch = Block(ops=[clone_op(op, copies) for op in self._fetching])
            fetch.yields = tuple(copies[load.result] for load in self._loads)
            unread = tuple(self._builder.zeros(t.dtype, t.shape) for t in self._types)
            tiles += self._if_it_exists(counter, fetch, unread, is_certain=are_certain)
        for tile, load in zip(tiles, self._loads * group, strict=True):
            tile.name = load.result.name
        return tiles

    def _last_iterations(self, first: Value, tiles: list[Value], carried: _Values) -> _Values:
        """Works on the tiles that were loaded ahead, or else runs the loop as it was written."""
        if tiles:
            return self._work_group(first, tiles[: -len(self._loads)], carried, are_certain=False)
        rest = dataclasses.replace(self._loop, start=first, initial=carried, body=clone_block(self._loop.body, {}))
        return self._builder.add(rest, *(value.type for value in carried))

    def _work_group(self, first: Value, tiles: list[Value], carried: _Values, *, are_certain: bool) -> _Values:
        count = len(self._loads)
        for turn in range(len(tiles) // count):
            own = tiles[turn * count : (turn + 1) * count]
            carried = self._work(self._advanced(first, turn), own, carried, is_certain=are_certain)
        return carried

    def _work(self, counter: Value, tiles: list[Value], carried: _Values, *, is_certain: bool) -> _Values:
        loop = self._loop
        copies: Substitution = dict(zip(loop.body.arguments, (counter, *carried), strict=True))
        copies.update(zip((load.result for load in self._loads), tiles, strict=True))
        work = Block(ops=[clone_op(op, copies) for op in loop.body.ops if op not in self._loads])
        work.yields = tuple(copies.get(value, value) for value in loop.next_values)
        return self._if_it_exists(counter, work, carried, is_certain=is_certain)

    def _if_it_exists(self, counter: Value, block: Block, otherwise: _Values, *, is_certain: bool) -> _Values:
        builder = self._builder
        if is_certain:
            builder.block.ops += block.ops
            return block.yields
        exists = builder.apply(Fn.LT, counter, self._loop.stop)
        return builder.add(ops.If(exists, block, Block(yields=otherwise)), *(value.type for value in otherwise))
