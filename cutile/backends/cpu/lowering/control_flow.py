"""Branches, loops and assertions."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from cutile.backends.cpu.emitter import Emitter, flat_index
from cutile.backends.cpu.llvm import flow
from cutile.backends.cpu.llvm.lanes import Lanes
from cutile.backends.cpu.lowering.addressing import first_lane, unravel
from cutile.backends.cpu.numerics.conversions import kind_of
from cutile.backends.cpu.plan import work_in
from cutile.backends.cpu.tiles import Buffer, Tile, Uniform, to_stored
from cutile.backends.host import faults
from cutile.base.execution import KernelFault
from cutile.ir import TileType, Value, ops


def branch(op: ops.If, e: Emitter) -> None:
    targets = [
        e.buffer_for(result) if result.type.size > 1 else flow.Variable(e.function, kind_of(result.dtype))
        for result in op.results
    ]
    for is_taken in flow.either(e.scalar(op.condition)):
        e.emit_block(op.then if is_taken else op.otherwise, targets)
    for result, target in zip(op.results, targets, strict=True):
        e[result] = target if isinstance(target, Buffer) else target.get()


def counted_loop(op: ops.For, e: Emitter) -> None:
    carried = [_Carried(initial, e) for initial in op.initial]
    start, stop, step = map(e.scalar, (op.start, op.stop, op.step))
    counter = flow.Variable.holding(start)
    with flow.when((start < stop) & (step > 0)), flow.repeat(e.function) as go_on_if:
        e[op.counter] = now = counter.get()
        e.emit_block(op.body, _enter(carried, op.carried, e))
        for each in carried:
            each.advance()
        counter.set(now + step)
        e.burn_fuel(work_in(op.body))
        go_on_if(now + 1 < stop if step.known == 1 else step.unsigned_below(stop - now))  # neither can overflow
    _enter(carried, op.results, e)


def loop(op: ops.Loop, e: Emitter) -> None:
    """A loop that may wait does so when an iteration has changed nothing (see `host.polling`)."""
    carried, polling = [_Carried(initial, e) for initial in op.initial], e.plan.waits.get(op)
    again = flow.Variable(e.function, "i1")
    with flow.repeat(e.function) as go_on_if:
        version = e.memory_version.get()
        e.emit_block(op.body, [again, *_enter(carried, op.carried, e)])
        for each in carried:
            each.advance()
        go_on_if(again.get())
        if polling:
            is_stuck = e.memory_version.get().eq(version)
            for value, each in zip(op.carried, carried, strict=True):
                if value in polling.mattering:
                    is_stuck &= _are_same(e[value], each.present(), e)
            with flow.when(is_stuck):
                e.wait(functools.partial(_deadlock, op))
        e.burn_fuel(work_in(op.body), is_polling=polling is not None)
    _enter(carried, op.results, e)


def assert_(op: ops.Assert, e: Emitter) -> None:
    shape = op.condition.shape
    for point in e.sweep(shape):
        with flow.when((is_false := ~point[e[op.condition]]).any(), seldom=True):
            element = flat_index(point, shape, e).lane(first_lane(is_false))
            e.fault(lambda block, flat, _: faults.false_assertion(op, block, unravel(flat, shape)), element)


class _Carried:
    """A value that a loop carries. A tile has two buffers that swap roles, so its next value can be built in place."""

    def __init__(self, initial: Value, e: Emitter) -> None:
        self._type: TileType = initial.type
        if initial.type.size == 1:
            self._present = self._next = flow.Variable.holding(e.scalar(initial))
            return
        self._layout = e.copy(e.allocate(initial.type), e[initial])
        self._present = flow.Variable.holding(self._layout.pointer)
        self._next = flow.Variable.holding(e.allocate(initial.type).pointer)

    def present(self) -> Tile:
        return Uniform(self._type, self._present.get()) if self._type.size == 1 else self._buffer(self._present)

    def target(self) -> Buffer | flow.Variable:
        return self._next if self._type.size == 1 else self._buffer(self._next)

    def advance(self) -> None:
        if self._type.size > 1:
            old, new = self._present.get(), self._next.get()
            self._present.set(new)
            self._next.set(old)

    def _buffer(self, pointer: flow.Variable) -> Buffer:
        return Buffer(self._type, pointer.get(), self._layout.strides)


def _enter(carried: Sequence[_Carried], values: Sequence[Value], e: Emitter) -> list[Buffer | flow.Variable]:
    """Binds the values to what is carried now, and gives the places for what is carried next."""
    for value, each in zip(values, carried, strict=True):
        e[value] = each.present()
    return [each.target() for each in carried]


def _are_same(first: Tile, second: Tile, e: Emitter) -> Lanes:
    differ = flow.Variable.holding(e.constant("i1", False))
    for point in e.sweep(first.shape):
        differ.set(differ.get() | to_stored(point[first]).bits.ne(to_stored(point[second]).bits).any())
    return ~differ.get()


def _deadlock(op: ops.Loop, block: tuple[int, ...], element: int, numbers: Sequence[int]) -> KernelFault:
    are_too_many = numbers[0] >= faults.MAX_WAITING_BLOCKS
    return faults.deadlock(min(numbers[0], faults.MAX_WAITING_BLOCKS), are_too_many, op.location, block)
