"""Passes elements between threads, through shared memory, in as many chunks as it takes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.emit import ptx
from cutile.backends.cuda.emit.emitter import Emitter, leads, lower
from cutile.backends.cuda.emit.hazards import SharedTouch
from cutile.backends.cuda.emit.held import Held, Registers
from cutile.backends.cuda.emit.scratch import address_of
from cutile.backends.cuda.emit.shared_access import InShared, read_shared_into, reading_order, write_shared
from cutile.backends.cuda.layouts.bits import Bits, Index, bits_of, numbering
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.shared import exchange_offsets
from cutile.base.dtypes import DType
from cutile.ir import Value


@lower.register
def _convert(op: cuda_ops.ConvertLayout, e: Emitter) -> None:
    define(e, op.result, e[op.source], e.layouts[op.source])


def define(e: Emitter, value: Value, held: Held, layout: Layout) -> None:
    """Binds a value that was computed in `layout`, which need not be the one that its users expect."""
    wanted = e.layouts[value]
    e[value] = held if layout == wanted else exchange(e, value.name, value.dtype, held, layout, wanted)


def exchange(e: Emitter, hint: str, dtype: DType, held: Held, writer: Layout, reader: Layout) -> Registers:
    """Only the writer's leaders need to hold the elements."""
    bits = bits_of(writer.extent)
    excess = max(len(bits) - e.scratch.chunk_bits(dtype.size_bytes), 0)
    chunks = tuple([bit for bit in writer.registers if bit in reader.registers][::-1][:excess])
    if len(chunks) < excess:
        return pick(e, hint, dtype, held, writer, reader, lambda index: str(index.map(numbering(bits))))
    writing, reading = writer.without(chunks), reader.without(chunks)
    with e.scratch.borrow(dtype.size_bytes << len(bits) - excess, e.hazards.pending_spans) as span:
        tile = InShared(address_of(span), exchange_offsets(writing, reading, dtype.size_bytes), dtype)
        result = e.declare(hint, dtype, reader, reading_order(tile, reading))
        with _chunk_loop(e, chunks) as chunk:
            e.hazards.before(SharedTouch(span, writes=True))
            write_shared(e, tile, held, writing, chunk)
            e.hazards.before(SharedTouch(span))
            read_shared_into(e, result, tile, reading, chunk)
    return result


def pick(
    e: Emitter, hint: str, dtype: DType, held: Held, writer: Layout, reader: Layout, position: Callable[[Index], str]
) -> Registers:
    """Each element of the result is the one of `held` at a position that may be known only at run time."""
    result = e.declare(hint, dtype, reader, zero=True)
    with windows(e, held, dtype, writer) as window, e.each(reader) as index:
        wanted = e.code.constant("i32", "position", position(index))
        with e.code.when(window.covers(wanted)):
            window.read(e, f"&{result.at(index)}", wanted)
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

    def read(self, e: Emitter, pointer: str, position: str) -> None:
        size = self.dtype.size_bytes
        e.call(ptx.move_shared(size, size, stores=False), pointer, self.address_at(position))


@contextlib.contextmanager
def windows(e: Emitter, held: Held, dtype: DType, layout: Layout) -> Iterator[Window]:
    """A loop that shows all of a tile to every thread."""
    bits, size = bits_of(layout.extent), dtype.size_bytes
    inside = min(e.scratch.chunk_bits(size), len(bits))
    positions = numbering(bits)
    with (
        e.scratch.borrow(size << inside, e.hazards.pending_spans) as span,
        _chunk_loop(e, bits[inside:], rolled=True) as chunk,
    ):
        window = Window(address_of(span), dtype, chunk.map(positions), 1 << inside)
        e.hazards.before(SharedTouch(span, writes=True))
        if chunk:
            with e.each(layout) as index, e.code.when([*leads(layout), *window.covers(str(index.map(positions)))]):
                address = window.address_at(str(index.map(positions)))
                e.call(ptx.move_shared(size, size, stores=True), address, e.pointer_to(held, dtype, index, ()))
        else:
            write_shared(e, InShared(window.address, numbering(bits, size), dtype), held, layout, chunk)
        e.hazards.before(SharedTouch(span))
        yield window


@contextlib.contextmanager
def _chunk_loop(e: Emitter, bits: Bits, *, rolled: bool = False) -> Iterator[Index]:
    with e.code.loop(bits, rolled=rolled) as chunk, e.hazards.loop() if bits else contextlib.nullcontext():
        yield chunk
