"""How a tile is laid out in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cutile.analysis.flat_bits import BitMap, Bits, bits_of, inverse, numbering, union
from cutile.backends.cuda.layouts.bits import compose
from cutile.backends.cuda.layouts.registers import Layout

VECTOR_BYTES = 16  # the widest access of one thread
_BANK_BYTES = 4
BANK_ROW_BYTES = 32 * _BANK_BYTES


@dataclass(frozen=True)
class SharedLayout:
    """Panels of `width_bytes`, swizzled as both TMA and `wgmma` expect (PTX ISA, "Swizzling Modes")."""

    plain: BitMap  # from flat bits to byte offsets, before the swizzle
    width_bytes: int
    size_bytes: int

    @staticmethod
    def in_panels(columns: Bits, rows: Bits, outer: Bits, element_bytes: int) -> SharedLayout:
        """A layout of panels, each as tall as `rows`, within which `columns` are contiguous."""
        width_bytes = min(element_bytes << len(columns), BANK_ROW_BYTES)
        inside = (width_bytes // element_bytes).bit_length() - 1
        order = (*columns[:inside], *rows, *columns[inside:], *outer)
        return SharedLayout(numbering(order, element_bytes), width_bytes, element_bytes << len(order))

    @staticmethod
    def unswizzled(order: Bits, element_bytes: int) -> SharedLayout:
        return SharedLayout(numbering(order, element_bytes), VECTOR_BYTES, element_bytes << len(order))

    @property
    def offsets(self) -> dict[int, int]:
        chunks = max(self.width_bytes // VECTOR_BYTES, 1)
        return {bit: offset ^ (offset // BANK_ROW_BYTES % chunks * VECTOR_BYTES) for bit, offset in self.plain.items()}

    @property
    def alignment_bytes(self) -> int:
        """The swizzle is a function of the address, and repeats after eight rows."""
        return max(8 * self.width_bytes, BANK_ROW_BYTES)

    @property
    def bits_by_offset(self) -> Bits:
        by_offset = inverse(self.plain)
        return tuple(by_offset[offset] for offset in sorted(by_offset))

    def viewed(self, to_own_bits: BitMap) -> SharedLayout:
        """The same bytes, as the layout of a tile whose bits map to these."""
        return SharedLayout(compose(to_own_bits, self.plain), self.width_bytes, self.size_bytes)

    def repeated(self, outer: Bits) -> SharedLayout:
        """The layout of a larger tile, whose further bits select copies of this one, laid end to end."""
        plain = {**self.plain, **numbering(outer, self.size_bytes)}
        return SharedLayout(plain, self.width_bytes, self.size_bytes << len(outer))


def exchange_offsets(writer: Layout, reader: Layout, element_bytes: int) -> dict[int, int]:
    """Byte offsets with which one layout writes and another reads in vectors, without bank conflicts.

    The lanes that share a transaction must reach different banks. The writer's do so by lying side by side.
    Each of the reader's that is not among them is skewed onto the bank bit of a writer's lane that it lacks.
    """
    common = [bit for bit in writer.registers if bit in reader.registers]
    vector = common[: (VECTOR_BYTES // element_bytes).bit_length() - 1]
    word = list(dict.fromkeys((*vector, *writer.registers)))[: (_BANK_BYTES // element_bytes).bit_length() - 1]
    vector = max(vector, word, key=len) if element_bytes < _BANK_BYTES else vector
    lane_count = (BANK_ROW_BYTES // max(element_bytes << len(vector), _BANK_BYTES)).bit_length() - 1
    writing, reading = ([bit for bit in side.lanes[:lane_count] if bit] for side in (writer, reader))
    only_reading = [bit for bit in reading if bit not in (*writing, *vector)]
    only_writing = [bit for bit in writing if bit not in reading]
    order = [*vector, *writing, *only_reading[::-1]]
    offsets = numbering([*order, *bits_of(writer.extent & ~union(order))], element_bytes)
    for read_bit, write_bit in zip(only_reading, only_writing, strict=False):
        offsets[read_bit] ^= offsets[write_bit]
    return offsets


def contiguous_run(offsets: BitMap, candidates: Sequence[int], element_bytes: int, limit_bytes: int) -> Bits:
    """The bits among `candidates` that step through one aligned vector of at most `limit_bytes`."""
    run: list[int] = []
    while (step := element_bytes << len(run)) < limit_bytes:
        reaching = [bit for bit, offset in offsets.items() if offset & step]
        if len(reaching) != 1 or offsets[reaching[0]] != step or reaching[0] not in candidates:
            break
        run += reaching
    return tuple(run)
