"""How the running thread names the elements of a tile that it holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cutile.backends.cuda.emit.code import bare
from cutile.backends.cuda.layouts.bits import BitMap, Bits, Index, numbering


@dataclass(frozen=True)
class Registers:
    """A C++ array whose subscript is made of the flat bits `order`; or, with none, a plain variable."""

    name: str
    order: Bits = ()

    def at(self, index: Index) -> str:
        return f"{self.name}[{bare(index.map(numbering(self.order)))}]" if self.order else self.name


@dataclass(frozen=True)
class Formula:
    """A tile that takes no registers of its own: each element is an expression."""

    at: Callable[[Index], str]


Held = Registers | Formula
"""Its `at` gives a primary expression for the element with a flat index."""


def viewed(held: Held, to_own_bits: BitMap, offset: Index | int = 0) -> Formula:
    return Formula(lambda index: held.at(index.map(to_own_bits) ^ offset))
