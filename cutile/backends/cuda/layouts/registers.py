"""How a tile is distributed over the threads of a block."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from cutile.analysis.flat_bits import BitMap, Bits, bits_of, union
from cutile.backends.cuda.layouts.bits import Index, image, padded

LANE_BITS = 5
WARP_THREADS = 1 << LANE_BITS
WORD_BYTES = 4  # of one register

THREAD = "thread"
"""The C++ variable that numbers the threads that work on a tile together."""
WARP = "warp"
"""The same for warps. ptxas knows that all lanes agree on it."""


@dataclass(frozen=True)
class Layout:
    """Bit `t` of a thread's number selects flat bit `threads[t]`; the tile's other bits select a register.

    Threads that differ only in bits whose entry is zero hold the same elements. Of those, the leader has
    all such bits clear. For example, 8 elements over 4 threads with entries (2, 0) put elements 0, 1, 4
    and 5 in threads 0 and 2.
    """

    extent: int  # the union of the tile's flat bits
    threads: Bits
    leader: Index = field(default_factory=Index)  # its number's bits among `replicas`, if they are not all clear

    @staticmethod
    def blocked(size: int, thread_count: int, order: Sequence[int] = (), run_bits: int = 0) -> Layout:
        """Keeps the first `run_bits` of `order` in registers, and gives the next bits to the threads."""
        bits = [*order, *(bit for bit in bits_of(size - 1) if bit not in order)]
        width = thread_count.bit_length() - 1
        first = min(run_bits, max(len(bits) - width, 0))
        return Layout(size - 1, padded(tuple(bits[first:]), width))

    @functools.cached_property
    def registers(self) -> Bits:
        return bits_of(self.extent & ~union(self.threads))

    @property
    def lanes(self) -> Bits:
        return self.threads[:LANE_BITS]

    @property
    def warps(self) -> Bits:
        return self.threads[LANE_BITS:]

    @property
    def replicas(self) -> int:
        """The bits of a thread's number that select nothing."""
        return union(1 << position for position, bit in enumerate(self.threads) if not bit)

    @functools.cached_property
    def first_element(self) -> Index:
        """The lowest flat index that the running thread holds."""
        return Index.of(THREAD, self.threads)

    def map(self, bit_map: BitMap, size: int) -> Layout:
        """The layout of a tile of `size` elements whose bits correspond to these. Any others select registers."""
        return Layout(size - 1, tuple(image(bit_map, bit) for bit in self.threads))

    def without(self, bits: Sequence[int]) -> Layout:
        """The slice in which these bits are zero, still numbered as part of the whole."""
        threads = tuple(0 if bit in bits else bit for bit in self.threads)
        return Layout(self.extent & ~union(bits), threads, self.leader)

    def with_registers(self, bits: Sequence[int]) -> Layout:
        """The layout with as many registers, which the first of these bits select. Threads take the displaced bits."""
        kept = bits[: len(self.registers)]
        displaced = (bit for bit in self.registers if bit not in kept)
        return Layout(self.extent, tuple(next(displaced) if bit in kept else bit for bit in self.threads))

    def all_gathered(self, bits: Sequence[int]) -> Layout:
        """The same, except that these bits select registers."""
        return Layout(self.extent | union(bits), self.without(bits).threads)
