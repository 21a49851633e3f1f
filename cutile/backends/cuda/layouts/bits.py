"""Linear maps over the bits of an index, and indices that depend on C++ variables.

Permuting, broadcasting, distributing elements over threads and swizzling all send each flat bit to an XOR of bits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cutile.analysis.flat_bits import BitMap, Bits, bits_of, union


def padded(bits: Bits, count: int) -> Bits:
    """The first `count` bits, with zeros for any that are missing."""
    return (*bits, *[0] * count)[:count]


def image(bit_map: BitMap, mask: int) -> int:
    result = 0
    while mask:
        lowest = mask & -mask
        result ^= bit_map.get(lowest, 0)
        mask ^= lowest
    return result


def compose(first: BitMap, second: BitMap) -> dict[int, int]:
    return {bit: image(second, middle) for bit, middle in first.items()}


@dataclass(frozen=True)
class Index:
    """An index that depends on C++ variables: the XOR of `constant` and of the masks that their bits select."""

    terms: tuple[tuple[str, Bits], ...] = ()
    constant: int = 0

    @staticmethod
    def of(variable: str, masks: Sequence[int]) -> Index:
        """The index in which each bit of `variable` selects one mask. It must have no more bits than that."""
        return Index(((variable, tuple(masks)),) if any(masks) else ())

    def map(self, bit_map: BitMap) -> Index:
        terms = ((variable, tuple(image(bit_map, mask) for mask in masks)) for variable, masks in self.terms)
        return Index(tuple(term for term in terms if any(term[1])), image(bit_map, self.constant))

    def without(self, variable: str) -> Index:
        return Index(tuple(term for term in self.terms if term[0] != variable), self.constant)

    def cleared(self, bits: Sequence[int], apart_from: str) -> Index:
        """This index without these bits, except where one variable gives them."""
        kept = ~union(bits)
        terms = ((name, masks if name == apart_from else tuple(m & kept for m in masks)) for name, masks in self.terms)
        return Index(tuple(term for term in terms if any(term[1])), self.constant & kept)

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
        added = self._pieces(~contested)
        pieces = [f"({' ^ '.join(self._pieces(contested))})", *added] if contested else added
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
