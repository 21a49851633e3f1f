"""The state of code generation, and the loops and copies that every lowering uses."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cutile.backends.cpu import prefetching, services
from cutile.backends.cpu.llvm import flow, memory
from cutile.backends.cpu.llvm.function import Function
from cutile.backends.cpu.llvm.lanes import Lanes, Number, constant, ramp
from cutile.backends.cpu.plan import Plan, last_uses, work_of
from cutile.backends.cpu.scratch import Scratch
from cutile.backends.cpu.tiles import (
    SHORT_ROW,
    Buffer,
    Formula,
    Point,
    Tile,
    Uniform,
    dense_strides,
    size_bytes,
    vector_axis,
)
from cutile.base.execution import KernelFault
from cutile.ir import Block, Op, Shape, TileType, Value

Lowerings = Mapping[type[Op], Callable[[Any, "Emitter"], None]]

FaultSite = Callable[[tuple[int, ...], int, Sequence[int]], KernelFault]
"""Makes the exception, from the block, the element's flat index and the numbers that the code reported."""

_FUEL_NS = 100_000  # between two calls of `services.attend`, by the guess of `plan.work_in`
_POLLS_PER_TURN = 256
_CHEAP_FORMULA = 4


class Emitter:
    def __init__(self, function: Function, plan: Plan, lowerings: Lowerings) -> None:
        self.function, self.machine, self.plan = function, function.machine, plan
        self._lowerings = lowerings
        pointers = (Lanes(function, "ptr", 1, name) for name in ("%worker", "%words", "%scratch"))
        self.worker, self.words, self._scratch_base = pointers
        self.grid: list[Lanes] = []
        self.block: list[Lanes] = []
        self.private_tallies: dict[Value, Lanes] = {}
        """By the array's pointer, whether it points to this thread's own copy."""
        self.windows: dict[tuple[Value, bool], services.Window] = {}
        """By an argument's pointer, and whether for writes."""
        self.memory_version = flow.Variable.holding(self.int64(0))
        """If blocks may wait: while it is the same, this block has left memory as it was."""
        self.next_tiles: list[Buffer] = []
        """Those of the present block's loads that no loop prefetches yet."""
        self.fault_sites: list[FaultSite] = []
        self.scratch = Scratch()
        self._fuel = flow.Variable.holding(self.int64(_FUEL_NS))
        self._tiles: dict[Value, Tile] = {}
        self._destinations: dict[Value, Buffer] = {}
        self._taken: list[int] = []  # the scratch memory of the op that is being lowered
        self._needs: dict[Value, set[int]] = {}  # the scratch memory that each live tile reads

    # Values

    def __getitem__(self, value: Value) -> Tile:
        return self._tiles[value]

    def __setitem__(self, value: Value, tile: Tile | Lanes) -> None:
        if isinstance(tile, Lanes):
            tile = Uniform(value.type, tile)
        elif value.type.size == 1 and not isinstance(tile, Uniform):
            tile = Uniform(value.type, self.origin(value.shape)[tile])
        self._tiles[value] = tile

    def scalar(self, value: Value) -> Lanes:
        tile = self[value]
        assert isinstance(tile, Uniform)
        return tile.scalar

    def constant(self, kind: str, value: Number) -> Lanes:
        return constant(self.function, kind, value)

    def int64(self, value: int) -> Lanes:
        return self.constant("i64", value)

    def define(self, value: Value, element_at: Callable[[Point], Lanes], cost: int, *, now: bool = False) -> None:
        """Gives a value its formula, and computes it here if the plan or the caller wants that."""
        formula = Formula(value.type, element_at, cost)
        if value.type.size > 1 and (now or value in self.plan.fusion.stored):
            self[value] = self.copy(self.buffer_for(value), formula)
        else:
            self[value] = formula

    # Scratch memory

    def allocate(self, type: TileType, spare_bytes: int = 0) -> Buffer:
        """It lasts while a result of the present op, or a tile that reads one, is in use."""
        self._taken.append(offset := self.scratch.take(size_bytes(type) + spare_bytes))
        return Buffer(type, memory.advance(self._scratch_base, "i8", offset), dense_strides(type.shape))

    def buffer_for(self, value: Value) -> Buffer:
        """Where the value's block will yield it, if it does, which saves a copy."""
        return self._destinations.get(value) or self.allocate(value.type)

    @contextlib.contextmanager
    def temporaries(self) -> Iterator[None]:
        """Releases what is allocated inside."""
        outer, self._taken = self._taken, []
        yield
        for offset in self._taken:
            self.scratch.release(offset)
        self._taken = outer

    def in_memory(self, tile: Tile) -> Buffer:
        return tile if isinstance(tile, Buffer) else self.copy(self.allocate(tile.type), tile)

    def dense(self, tile: Tile) -> Buffer:
        return tile if isinstance(tile, Buffer) and tile.is_dense else self.copy(self.allocate(tile.type), tile)

    # Loops

    def origin(self, shape: Shape) -> Point:
        return Point([self.int64(0)] * len(shape))

    def sweep(self, shape: Shape, lanes: int | None = None) -> Iterator[Point]:
        """Opens loops over a shape in row-major order. Gives a point for their body, and one for any shorter rest.

        Where the last axes are much shorter than a vector, it takes them whole, for several steps of the one before.
        """
        lanes, axis = lanes or self.machine.lanes, vector_axis(shape)
        if axis is None:
            yield self.origin(shape)
            return
        while math.prod(shape[axis:]) <= min(lanes // 2, SHORT_ROW) and math.prod(shape[:axis]) > 1:
            axis -= 1
        row = math.prod(shape[axis + 1 :])
        with contextlib.ExitStack() as loops:
            outer = [loops.enter_context(flow.count(self.function, extent)) for extent in shape[:axis]]
            for start, steps in flow.strips(self.function, shape[axis], 1 << (lanes // row).bit_length() - 1):
                places = itertools.product(range(steps), *map(range, shape[axis + 1 :]))
                firsts = (start, *self.origin(shape[axis + 1 :]).index)
                inner = (ramp(*each, is_index=True) for each in zip(firsts, zip(*places, strict=True), strict=True))
                yield Point((*outer, *inner))

    def vectors(self, extent: int, lanes: int) -> Iterator[Lanes]:
        for start, width in flow.strips(self.function, extent, lanes):
            yield ramp(start, range(width), is_index=True)

    def lanes_for(self, tile: Tile) -> int:
        """Several vectors at a time hide the loop's own cost and an accumulator's latency, where little else does."""
        return self.machine.lanes * (4 if tile.cost <= _CHEAP_FORMULA and tile.type.dtype.bitwidth <= 32 else 1)

    def copy(self, target: Buffer, source: Tile) -> Buffer:
        if source is not target:
            wanted = prefetching.take_for(source, self.next_tiles)
            for point in self.sweep(target.shape):
                prefetching.prefetch(wanted, point)
                target.write(point, point[source])
        return target

    # Blocks

    def emit_block(self, block: Block, targets: Sequence[Buffer | flow.Variable] = ()) -> None:
        """Each yielded value is left in its target: a buffer for a tile, a variable for a single element."""
        defined_here = set(itertools.chain.from_iterable(op.results for op in block.ops))
        for value, target in zip(block.yields, targets, strict=True):
            if isinstance(target, Buffer) and value in defined_here:
                self._destinations.setdefault(value, target)
        outer, ends = (self._taken, self.next_tiles), last_uses(block)
        self.next_tiles = []
        releases: dict[int, int] = {}  # for each allocation of this block, the position after which nothing reads it
        for position, op in enumerate(block.ops):
            self._taken = []
            self._lowerings[type(op)](op, self)
            self.attend_if_long(op)
            releases.update(dict.fromkeys(self._taken, position))
            for result in op.results:
                self._needs[result] = self._memory_behind(result, op)
                for offset in self._needs[result] & releases.keys():
                    releases[offset] = max(releases[offset], ends.get(result, position))
            for offset in [offset for offset, last in releases.items() if last == position]:
                self.scratch.release(offset)
                del releases[offset]
        for value, target in zip(block.yields, targets, strict=True):
            self.assign(target, self[value])
        for offset in releases:
            self.scratch.release(offset)
        self._taken, self.next_tiles = outer

    def assign(self, target: Buffer | flow.Variable, tile: Tile) -> None:
        if isinstance(target, Buffer):
            self.copy(target, tile)
        else:
            target.set(self.origin(tile.shape)[tile])

    def _memory_behind(self, result: Value, op: Op) -> set[int]:
        tile = self[result]
        if isinstance(tile, Uniform):
            return set()
        borrows = isinstance(tile, Formula) or not (self._taken or tile is self._destinations.get(result))
        borrowed = (self._needs.get(operand, ()) for operand in op.operands()) if borrows else ()
        return {*self._taken, *itertools.chain.from_iterable(borrowed)}

    # Stopping

    def fault(self, site: FaultSite, element: Lanes | None = None, numbers: Sequence[Lanes] = ()) -> None:
        """Ends the block with a fault."""
        services.fault(self.worker, self._new_site(site), self.block, element or self.int64(0), numbers)
        flow.leave(self.constant("i32", True))

    def wait(self, deadlock: FaultSite) -> None:
        """Suspends a block that is stuck. Its next turn starts afresh."""
        services.wait(self.worker, self._new_site(deadlock), self.memory_version.get())
        self._fuel.set(_FUEL_NS)

    def _new_site(self, site: FaultSite) -> int:
        self.fault_sites.append(site)
        return len(self.fault_sites) - 1

    def attend_if_long(self, op: Op) -> None:
        """After an op or a part of one, since even a block without loops may take seconds."""
        if work_of(op) > _FUEL_NS:
            self.burn_fuel(_FUEL_NS)

    def burn_fuel(self, work_ns: int, *, is_polling: bool = False) -> None:
        """At the end of each pass through a body that repeats, so that no launch runs long without `attend`."""
        left = self._fuel.get() - max(work_ns, _FUEL_NS // _POLLS_PER_TURN * is_polling)
        self._fuel.set(left)
        with flow.when(left <= 0, seldom=True):
            self._fuel.set(_FUEL_NS)
            with flow.when(services.attend(self.worker, is_polling)):
                flow.leave(self.constant("i32", True))


def flat_index(point: Point, shape: Shape, e: Emitter) -> Lanes:
    return sum(
        (position * stride for position, stride in zip(point.index, dense_strides(shape), strict=True)), e.int64(0)
    )
