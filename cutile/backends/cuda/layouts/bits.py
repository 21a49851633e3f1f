"""Linear maps over the bits of an index.

Tile extents are powers of two, so each bit of a row-major flat index belongs to one axis. A bit is written
as its mask: in a 4 x 8 tile, the columns are bits 1, 2 and 4, and the rows are bits 8 and 16. Permuting,
broadcasting, dealing elements to threads and swizzling are all maps that send each bit to an XOR of bits.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cutile.ir import Shape

Bits = tuple[int, ...]

BitMap = Mapping[int, int]
"""The image of each bit. A bit that is missing maps to zero."""


def bits_of(mask: int) -> Bits:
    return tuple(1 << position for position in range(mask.bit_length()) if mask >> position & 1)


def padded(bits: Bits, count: int) -> Bits:
    """The first `count` bits, with zeros for any that are missing."""
    return (*bits, *[0] * count)[:count]


def union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def axis_bits(shape: Shape, axis: int) -> Bits:
    """The flat bits of one axis, lowest first."""
    return bits_of((shape[axis] - 1) * math.prod(shape[axis:][1:]))


def image(bit_map: BitMap, mask: int) -> int:
    result = 0
    while mask:
        lowest = mask & -mask
        result ^= bit_map.get(lowest, 0)
        mask ^= lowest
    return result


def numbering(bits: Sequence[int], unit: int = 1) -> dict[int, int]:
    """Maps these bits, in order, to `unit`, twice `unit`, and so on."""
    return {bit: unit << position for position, bit in enumerate(bits) if bit}


def inverse(bit_map: BitMap) -> dict[int, int]:
    """For a map that sends single bits to single bits."""
    return {target: source for source, target in bit_map.items() if target}


def compose(first: BitMap, second: BitMap) -> dict[int, int]:
    return {bit: image(second, middle) for bit, middle in first.items()}


def matching_bits(source: Shape, target: Shape, axes: Sequence[int] | None = None) -> dict[int, int]:
    """Maps the bits of each target axis `i` from those of source axis `axes[i]`, as far as both have them."""
    return {
        source_bit: target_bit
        for target_axis, source_axis in enumerate(axes or range(len(target)))
        for source_bit, target_bit in zip(axis_bits(source, source_axis), axis_bits(target, target_axis), strict=False)
    }


@dataclass(frozen=True)
class Index:
    """An index that depends on C++ variables: the XOR of `constant` and of the masks that their bits select."""

    terms: tuple[tuple[str, Bits], ...] = ()
    constant: int = 0

    @staticmethod
    def of(variable: str, masks: Sequence[int]) -> Index:
        """`variable` must have no more bits than there are masks."""
        return Index(((variable, tuple(masks)),) if any(masks) else ())

    def map(self, bit_map: BitMap) -> Index:
        terms = ((variable, tuple(image(bit_map, mask) for mask in masks)) for variable, masks in self.terms)
        return Index(tuple(term for term in terms if any(term[1])), image(bit_map, self.constant))

    def without(self, variable: str) -> Index:
        return Index(tuple(term for term in self.terms if term[0] != variable), self.constant)

    def __xor__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant ^ other)
        return Index(self.terms + other.terms, self.constant ^ other.constant)

    def __bool__(self) -> bool:
        return bool(self.terms or self.constant)

    def __str__(self) -> str:
        """A primary expression. It adds wherever XOR would do the same, since addresses take offsets for free."""
        seen = contested = 0
        for mask in (self.constant, *(mask for _, masks in self.terms for mask in masks)):
            contested |= seen & mask
            seen |= mask
        mixed, added = self._pieces(contested), self._pieces(~contested)
        pieces = [f"({' ^ '.join(mixed)})", *added] if mixed else added
        return f"({' + '.join(pieces)})" if len(pieces) > 1 else "".join(pieces) or "0"

    def _pieces(self, wanted: int) -> list[str]:
        pieces: list[str] = []
        for variable, masks in self.terms:
            by_shift: dict[int, int] = defaultdict(int)
            for position, mask in enumerate(masks):
                for bit in bits_of(mask & wanted):
                    by_shift[bit.bit_length() - 1 - position] |= 1 << position
            pieces += (_shifted(variable, len(masks), kept, shift) for shift, kept in by_shift.items())
        return [*pieces, str(self.constant & wanted)] if self.constant & wanted else pieces


def _shifted(variable: str, width: int, kept: int, shift: int) -> str:
    whole = (1 << width) - 1
    if shift >= 0:
        masked = variable if kept == whole else f"({variable} & {kept})"
        return f"({masked} << {shift})" if shift else masked
    kept, whole = kept >> -shift, whole >> -shift
    return f"({variable} >> {-shift})" if kept == whole else f"({variable} >> {-shift} & {kept})"
