"""Moves tiles between registers and shared memory, by the widest instruction that the two layouts allow."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.analysis.flat_bits import BitMap, Bits, bits_of
from cutile.backends.cuda.layouts.bits import Index, padded
from cutile.backends.cuda.layouts.registers import LANE_BITS, THREAD, Layout
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES, contiguous_run
from cutile.backends.cuda.printer import ptx
from cutile.backends.cuda.printer.elements import Elements, Registers
from cutile.backends.cuda.printer.printer import Printer, is_leader
from cutile.base.dtypes import DType


@dataclass(frozen=True)
class InShared:
    """A tile in shared memory. Flat bits that `offsets` lacks are ignored."""

    address: str
    offsets: BitMap
    dtype: DType

    def at(self, index: Index) -> str:
        offset = index.map(self.offsets)
        return f"{self.address} + {offset}" if offset else self.address


@dataclass(frozen=True)
class _Move:
    function: ptx.Function
    run: Bits  # the register bits that one instruction covers, in its order
    addressed: Index  # the element whose address the running thread gives


def read_shared(p: Printer, hint: str, tile: InShared, layout: Layout, at: Index, first: Bits = ()) -> Registers:
    """Where there is a choice, the register bits `first` travel together."""
    move = _choose(tile, layout, first, stores=False)
    registers = p.declare(hint, tile.dtype, layout, move.run)
    _read(p, registers, tile, layout, at, move)
    return registers


def read_shared_into(p: Printer, registers: Registers, tile: InShared, layout: Layout, at: Index) -> None:
    """Fills `registers` from shared memory. They must begin with the bits that `reading_order` gives."""
    _read(p, registers, tile, layout, at, _choose(tile, layout, (), stores=False))


def reading_order(tile: InShared, layout: Layout) -> Bits:
    return _choose(tile, layout, (), stores=False).run


def _read(p: Printer, registers: Registers, tile: InShared, layout: Layout, at: Index, move: _Move) -> None:
    with p.code.loop([bit for bit in layout.registers if bit not in move.run]) as step:
        p.call(move.function, f"&{registers.at(step ^ at)}", tile.at(move.addressed ^ step ^ at))


def write_shared(p: Printer, tile: InShared, elements: Elements, layout: Layout, at: Index) -> None:
    move = _choose(tile, layout, (), stores=True, matrices=p.target.is_hopper and all(layout.lanes))
    with p.code.when(is_leader(layout)), p.code.loop([bit for bit in layout.registers if bit not in move.run]) as step:
        run = p.pointer_to(elements, tile.dtype, layout.first_element ^ step ^ at, move.run)
        p.call(move.function, tile.at(move.addressed ^ step ^ at), run)


def _choose(tile: InShared, layout: Layout, first: Bits, *, stores: bool, matrices: bool = True) -> _Move:
    size, lanes = tile.dtype.size_bytes, layout.lanes
    row = contiguous_run(tile.offsets, bits_of(layout.extent), size, VECTOR_BYTES)
    others = [bit for bit in dict.fromkeys((*first, *layout.registers)) if bit and bit not in row]

    def by_matrices(word: Bits, rows: Bits, picks: list[int], transposed: bool) -> _Move:
        """Eight lanes give the addresses of the rows of each matrix, and `picks` tell the matrices apart."""
        function = ptx.move_matrices(1 << len(picks), transposed=transposed, stores=stores)
        return _Move(function, (*word, *picks), Index.of(THREAD, (*rows, *padded(tuple(picks), 2), *layout.warps)))

    if matrices and len(lanes) == LANE_BITS and size <= 4 and size << len(row) == VECTOR_BYTES:
        if row[-2:] == lanes[:2] and set(row[:-2]) <= set(layout.registers):
            return by_matrices(row[:-2], lanes[2:], others[:2], transposed=False)
        if size == 2 and row == lanes[2:] and others:
            return by_matrices((others[0],), (others[0], *lanes[:2]), others[1:3], transposed=True)
        word = lanes[0] >> 2, lanes[0] >> 1
        if size == 1 and not stores and row[1:] == lanes[2:] and row[0] in layout.registers and {*word} <= {*others}:
            return _transposing_bytes(layout, row[0], word, [bit for bit in others if bit not in word][:1])
    run = contiguous_run(tile.offsets, layout.registers, size, VECTOR_BYTES)
    return _Move(ptx.move_shared(size << len(run), size, stores=stores), run, layout.first_element)


def _transposing_bytes(layout: Layout, neighbour: int, word: Bits, picks: list[int]) -> _Move:
    """Two matrices hold a word's rows. Half of the lanes take them in the other order, to reach other banks."""
    rows = word[0], layout.lanes[0], layout.lanes[1] ^ word[1]
    addressed = Index.of(THREAD, (*rows, *padded((word[1], *picks), 2), *layout.warps))
    return _Move(ptx.load_transposed_bytes(2 << len(picks)), (*word, neighbour, *picks), addressed)
