"""Passes elements between threads, through the shared memory that was allocated for each exchange."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cutile.analysis.flat_bits import bits_of, numbering
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.shared import exchange_offsets
from cutile.backends.cuda.memory.exchanges import Exchange
from cutile.backends.cuda.printer import ptx
from cutile.backends.cuda.printer.code import address_of
from cutile.backends.cuda.printer.elements import Elements, Registers
from cutile.backends.cuda.printer.printer import Printer, is_leader, lower
from cutile.backends.cuda.printer.shared_access import InShared, read_shared_into, reading_order, write_shared
from cutile.base.dtypes import DType

Slot = tuple[Exchange, range]
"""An exchange and its bytes."""


@lower.register
def _convert(op: cuda_ops.ConvertLayout, p: Printer) -> None:
    (slot,) = p.memory.exchanges[op]
    p[op.result] = exchange(p, slot, op.result.name, p[op.source])


@lower.register
def _barrier(op: cuda_ops.Barrier, p: Printer) -> None:
    p.barrier()


@lower.register
def _scheduling_barrier(op: cuda_ops.SchedulingBarrier, p: Printer) -> None:
    p.code.line("scheduling_barrier();")


def exchange(p: Printer, slot: Slot, hint: str, elements: Elements, leader: Index | None = None) -> Registers:
    """Moves a tile through shared memory. Of threads with the same elements, `leader` writes, or else the first."""
    plan, span = slot
    reader, positions = plan.reader, numbering(bits_of(plan.writer.extent))
    assert reader
    plan = dataclasses.replace(plan, writer=dataclasses.replace(plan.writer, leader=leader or Index()))
    if plan.is_windowed:
        return pick(p, (plan, span), hint, elements, reader, lambda index: str(index.map(positions)))
    writing, reading = plan.writer.without(plan.rounds), reader.without(plan.rounds)
    tile = InShared(address_of(span), exchange_offsets(writing, reading, plan.dtype.size_bytes), plan.dtype)
    result = p.declare(hint, plan.dtype, reader, reading_order(tile, reading))
    with _rounds(p, plan) as start:
        write_shared(p, tile, elements, writing, start)
        p.barrier()
        read_shared_into(p, result, tile, reading, start)
    return result


def pick(
    p: Printer, slot: Slot, hint: str, elements: Elements, reader: Layout, position: Callable[[Index], str]
) -> Registers:
    """Each element of the result is the one of `elements` at a position that may be known only at run time."""
    result = p.declare(hint, slot[0].dtype, reader, zero=True)
    with windows(p, slot, elements) as window, p.each(reader) as index:
        wanted = p.code.constant("i32", "position", position(index))
        with p.code.when(window.covers(wanted)):
            window.read(p, f"&{result.at(index)}", wanted)
    return result


@dataclass(frozen=True)
class Window:
    """The `size` elements of a tile that are in shared memory just now, in row-major order from `start`."""

    address: str
    dtype: DType
    start: Index
    size: int

    def covers(self, position: str) -> list[str]:
        return [f"({position} & {-self.size}) == {self.start}"] if self.start else []

    def address_at(self, position: str) -> str:
        return f"{self.address} + ({position} & {self.size - 1}) * {self.dtype.size_bytes}"

    def read(self, p: Printer, pointer: str, position: str) -> None:
        size = self.dtype.size_bytes
        p.call(ptx.move_shared(size, size, stores=False), pointer, self.address_at(position))


@contextlib.contextmanager
def windows(p: Printer, slot: Slot, elements: Elements) -> Iterator[Window]:
    """A loop that shows all of a tile to every thread."""
    (plan, span), dtype, layout = slot, slot[0].dtype, slot[0].writer
    bits, size = bits_of(layout.extent), dtype.size_bytes
    positions = numbering(bits)
    with _rounds(p, plan) as start:
        window = Window(address_of(span), dtype, start.map(positions), len(span) // size)
        if start:
            with p.each(layout) as index, p.code.when([*is_leader(layout), *window.covers(str(index.map(positions)))]):
                address = window.address_at(str(index.map(positions)))
                p.call(ptx.move_shared(size, size, stores=True), address, p.pointer_to(elements, dtype, index, ()))
        else:
            write_shared(p, InShared(window.address, numbering(bits, size), dtype), elements, layout, start)
        p.barrier()
        yield window


@contextlib.contextmanager
def _rounds(p: Printer, plan: Exchange) -> Iterator[Index]:
    with p.code.loop(plan.rounds, rolled=plan.is_windowed) as start:
        yield start
        if plan.rounds:
            p.barrier()
