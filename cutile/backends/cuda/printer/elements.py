"""How the running thread names the elements of a tile that it holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cutile.analysis.flat_bits import BitMap, Bits, inverse, numbering
from cutile.backends.cuda.layouts.bits import Index, image
from cutile.backends.cuda.printer.code import bare
from cutile.backends.cuda.printer.scalars import c_type
from cutile.base.dtypes import DType, unsigned_of_width


@dataclass(frozen=True)
class Registers:
    """A C++ array whose subscript is made of the flat bits `order`; or, with none, a plain variable."""

    name: str
    order: Bits = ()

    def at(self, index: Index) -> str:
        return f"{self.name}[{bare(index.map(numbering(self.order)))}]" if self.order else self.name

    def renumbered(self, bit_map: BitMap) -> Registers:
        return Registers(self.name, tuple(image(bit_map, bit) for bit in self.order))


@dataclass(frozen=True)
class Expression:
    """A tile that takes no registers of its own: each element is an expression."""

    at: Callable[[Index], str]


@dataclass(frozen=True)
class Pairs:
    """Narrow elements, two to a word, so that NVRTC need not take words apart and put them together again."""

    words: Registers | Expression
    high: int  # the flat bit that selects a word's upper half
    dtype: DType

    @property
    def word_dtype(self) -> DType:
        return unsigned_of_width(2 * self.dtype.bitwidth)

    def at(self, index: Index) -> str:
        return f"{c_type(self.dtype)}({self.words.at(index)} >> {index.map({self.high: self.dtype.bitwidth})})"


Elements = Registers | Expression | Pairs
"""Its `at` gives a primary expression for the element with a flat index."""


def viewed(elements: Elements, to_own_bits: BitMap, offset: Index | int = 0) -> Expression | Pairs:
    """The elements of a tile whose flat bits map to these."""
    if isinstance(elements, Pairs) and not offset and elements.high in inverse(to_own_bits):
        words = elements.words
        high = inverse(to_own_bits)[elements.high]
        return Pairs(Expression(lambda index: words.at(index.map(to_own_bits))), high, elements.dtype)
    return Expression(lambda index: elements.at(index.map(to_own_bits) ^ offset))


def word_of(halves: Elements, low: Index, high: int) -> str:
    """The word of the 16-bit elements at `low` and at `low ^ high`."""
    if isinstance(halves, Pairs) and halves.high == high:
        return halves.words.at(low)
    return f"pair_of({bare(halves.at(low))}, {bare(halves.at(low ^ high))})"
