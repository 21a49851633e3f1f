"""The C++ variables of a tile that is assigned in more than one place: in branches, or in a loop."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.analysis.flat_bits import Bits, numbering
from cutile.backends.cuda.layouts.bits import Index, image
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.printer.code import bare
from cutile.backends.cuda.printer.elements import Elements, Expression, Pairs, Registers
from cutile.backends.cuda.printer.printer import Printer
from cutile.backends.cuda.printer.scalars import c_type
from cutile.base.dtypes import DType, uint32
from cutile.ir import Value


@dataclass(frozen=True)
class Variable:
    registers: Registers
    dtype: DType
    layout: Layout
    word: Bits  # the flat bits that select an element within a register

    @staticmethod
    def declare(p: Printer, value: Value, layout: Layout, first: Bits = ()) -> Variable:
        """Elements that differ only in the bits `first` are neighbours."""
        word = p.role.words.get(value, ())
        if not set(word) <= set(layout.registers):
            word = ()
        own_first = tuple(bit for bit in first if bit not in word)
        registers = p.declare(value.name, uint32 if word else value.dtype, layout.without(word), own_first)
        return Variable(registers, value.dtype, layout, word)

    @property
    def elements(self) -> Elements:
        if len(self.word) < 2:
            return Pairs(self.registers, self.word[0], self.dtype) if self.word else self.registers
        shifts = numbering(self.word, self.dtype.bitwidth)
        return Expression(lambda index: f"{c_type(self.dtype)}({self.registers.at(index)} >> {index.map(shifts)})")

    def assign(self, p: Printer, source: Elements, at: Index | int = 0) -> None:
        """Sets the variable. NVRTC sees through words that are taken apart and put together again within one branch."""
        if isinstance(source, Pairs) and (source.high,) == self.word:
            source = source.words
        elif self.word:
            source = self._words_of(source)
        p.assign(self.registers, source, self.layout, at)

    def _words_of(self, narrow: Elements) -> Expression:
        to_flat_bits = {1 << position: bit for position, bit in enumerate(self.word)}
        places = [image(to_flat_bits, place) for place in range(1 << len(self.word))]
        function = f"word_from<{c_type(self.dtype)}>"
        return Expression(lambda low: f"{function}({', '.join(bare(narrow.at(low ^ place)) for place in places)})")
