"""Rebuilds a loop so that its loads come first, for a group of iterations at a time (software pipelining).

    for i in range(n):            ahead = load(0), load(1)
        work(load(i))       ->    for i in range(0, n - 1, 2):
                                      (first, second), ahead = ahead, (load(i + 2), load(i + 3))
                                      work(first); work(second)
                                  if n is odd: work(ahead[0])

No load touches memory, and no work runs, for an iteration that does not exist. `prefetch.py` says which loads may move.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from cutile.analysis.facts import Facts
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.loops import constant_trips, make_headroom
from cutile.backends.cuda.mapping.predication import add_predicated, can_be_predicated
from cutile.backends.cuda.structure import with_producers
from cutile.ir import Block, Builder, Fn, Value, ops
from cutile.ir.rewriting import Substitution, clone_block, clone_op, values_inside

_Values = tuple[Value, ...]


@dataclass(frozen=True)
class Schedule:
    group: int  # of iterations
    ahead: bool = False  # a group starts the next one's loads
    is_fenced: bool = False  # it starts all its loads before any work, though ptxas would rather save the registers
    to_cache: tuple[ops.Access, ...] = ()  # the loads whose tiles it brings into the L2 cache for one more group
    whole_tiles: bool = False  # groups end before the first ragged tile, and so check no bounds. Not with `ahead`


def with_loads_first(
    builder: Builder, loop: ops.For, loads: list[ops.Access], schedule: Schedule, facts: Facts
) -> _Values:
    """The loads must have no obstacle, and the counter headroom for two groups."""
    trips = constant_trips(loop)
    whole = [load for load in loads if _is_ragged_only_at_the_end(load, loop, facts)] if schedule.whole_tiles else []
    counter = loop.counter
    make_headroom(builder, loop, facts.ranges, 2 * schedule.group)
    stop = loop.stop
    for load in whole:
        stop = builder.apply(Fn.MIN, stop, builder.cast(_whole_tiles(builder, load, counter), stop.dtype))
    leaves_none = not whole and (trips or 1) % schedule.group == 0
    return _Pipeline(builder, loop, loads, whole).build(schedule, stop, leaves_none=leaves_none)


def _is_ragged_only_at_the_end(load: ops.Access, loop: ops.For, facts: Facts) -> bool:
    """Whether the counter alone moves the load, over adjacent tiles, and those divide the array's other axes."""
    if not (isinstance(load, ops.Load) and load.check_bounds and not load.may_start_outside):
        return False
    inside = values_inside(loop)
    moving = [value for value in load.operands() if value in inside]
    axes = zip(load.index, load.steps, load.array.shape, strict=True)
    divides = all(index is loop.counter or facts[extent].divisor >= step for index, step, extent in axes)
    is_tiled = load.steps == load.result.shape and loop.counter in load.index
    return is_tiled and divides and moving == [loop.counter] and facts.is_non_negative(loop.start)


def _whole_tiles(builder: Builder, load: ops.Access, counter: Value) -> Value:
    """The counter's first value for which the load's tile is not all inside the array."""
    assert isinstance(load, ops.Load)
    counts = [builder.apply(Fn.FLOORDIV, *axis) for axis in zip(load.array.shape, load.steps, strict=True)]
    found = counts[load.index.index(counter)]
    for index, count in zip(load.index, counts, strict=True):
        if index is not counter:
            is_inside = builder.apply(Fn.AND, builder.apply(Fn.GE, index, 0), builder.apply(Fn.LT, index, count))
            found = builder.apply(Fn.SELECT, is_inside, found, 0)
    return found


class _Pipeline:
    def __init__(self, builder: Builder, loop: ops.For, loads: list[ops.Access], whole: list[ops.Access]) -> None:
        self._builder, self._loop, self._loads, self._whole = builder, loop, loads, whole
        self._fetching = with_producers(loop.body.ops, loads)

    def build(self, schedule: Schedule, stop: Value, *, leaves_none: bool) -> _Values:
        """A loop over the full groups before `stop`, which has no branches, and then the iterations that are left."""
        builder, loop, group, count = self._builder, self._loop, schedule.group, len(self._loop.carried)
        stride = builder.apply(Fn.MUL, loop.step, group)
        first_tiles = self._fetch_group(loop.start, group, are_certain=False) if schedule.ahead else []
        initial = (*loop.initial, *first_tiles, loop.start)
        counter, *arguments = (Value(value.type, value.name) for value in (loop.counter, *initial))
        with builder.inside(Block((counter, *arguments))) as body:
            following = builder.apply(Fn.ADD, counter, stride)
            next_tiles = self._fetch_group(following, group, are_certain=False) if schedule.ahead else []
            tiles = arguments[count:-1] or self._fetch_group(counter, group, are_certain=True)
            for turn in range(group):
                self._bring_to_cache(schedule.to_cache, self._advanced(following, group * schedule.ahead + turn))
            if schedule.is_fenced:
                builder.add(cuda_ops.SchedulingBarrier())
            carried = self._work_group(counter, tiles, tuple(arguments[:count]), are_certain=True)
            body.yields = (*carried, *next_tiles, following)
        if not leaves_none:  # the maximum keeps the difference from wrapping
            span = builder.apply(Fn.MUL, loop.step, group - 1)
            stop = builder.apply(Fn.SUB, builder.apply(Fn.MAX, stop, builder.apply(Fn.ADD, loop.start, span)), span)
        *results, first_left = builder.add(ops.For(loop.start, stop, stride, initial, body), *(x.type for x in initial))
        carried = tuple(results[:count])
        return carried if leaves_none else self._last_iterations(first_left, results[count:], carried)

    def _advanced(self, counter: Value, steps: int) -> Value:
        builder = self._builder
        return builder.apply(Fn.ADD, counter, builder.apply(Fn.MUL, self._loop.step, steps)) if steps else counter

    def _exists(self, counter: Value) -> Value:
        return self._builder.apply(Fn.LT, counter, self._loop.stop)

    def _fetch_group(self, first: Value, group: int, *, are_certain: bool) -> list[Value]:
        """Loads the tiles of `group` iterations, which are known to exist if they `are_certain`."""
        tiles: list[Value] = []
        for turn in range(group):
            counter = self._advanced(first, turn)
            copies = {self._loop.counter: counter}
            originals = (dataclasses.replace(x, check_bounds=False) if x in self._whole else x for x in self._fetching)
            fetch = Block(ops=[clone_op(op, copies) for op in originals])
            fetch.yields = tuple(copies[load.result] for load in self._loads)
            if not are_certain and all(map(can_be_predicated, fetch.ops)):
                # At the end of a branch ptxas may copy a tile, and so wait for each load before it starts the next.
                for op in fetch.ops:
                    add_predicated(self._builder, op, self._exists(counter))
                tiles += fetch.yields
            else:
                unread = tuple(self._builder.zeros(tile.dtype, tile.shape) for tile in fetch.yields)
                tiles += self._if_it_exists(counter, fetch, unread, is_certain=are_certain)
        for tile, load in zip(tiles, self._loads * group, strict=True):
            tile.name = load.result.name
        return tiles

    def _bring_to_cache(self, loads: Collection[ops.Access], counter: Value) -> None:
        for load in loads:
            copies = {self._loop.counter: counter}
            *positions, twin = (clone_op(op, copies) for op in with_producers(self._loop.body.ops, [load]))
            kind = cuda_ops.LoadPrefetch if isinstance(load, ops.Load) else cuda_ops.GatherPrefetch
            prefetch = cuda_ops.defined(kind(**twin.fields()), load.location, twin.result)
            self._builder.block.ops += positions
            add_predicated(self._builder, prefetch, self._exists(counter))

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
        if is_certain:
            self._builder.block.ops += block.ops
            return block.yields
        branch = ops.If(self._exists(counter), block, Block(yields=otherwise))
        return self._builder.add(branch, *(value.type for value in otherwise))


def can_be_cached(load: ops.Access, loop: ops.For) -> bool:
    """Whether the load's position in a later iteration costs no other load, and is defined in any."""
    *positions, _ = with_producers(loop.body.ops, [load])
    is_plain = can_be_predicated(load) and not isinstance(load, cuda_ops.Rotated)
    return is_plain and all(op.is_speculatable for op in positions)
