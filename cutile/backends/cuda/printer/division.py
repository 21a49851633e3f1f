"""Divides many elements by each divisor, which is inverted once.

That gives the same bits as `div.rn`, which is slower, and far slower on tiny dividends such as a softmax has.
"""

from __future__ import annotations

from cutile.analysis.flat_bits import Bits
from cutile.backends.cuda.printer.elements import Elements, Registers
from cutile.backends.cuda.printer.printer import Printer
from cutile.base.dtypes import float32
from cutile.ir import ops

_MAX_UNROLLED_FALLBACK_BITS = 5  # beyond this, it would be a third of an attention kernel's compile time


def divide_by_shared(op: ops.Elementwise, p: Printer, shared: Bits) -> None:
    layout, (dividend, divisor) = p.layouts[op.result], (p[value] for value in op.inputs)
    p[op.result] = result = p.declare(op.result.name, float32, layout)

    def divide(precision: str, target: Registers, source: Elements, *, rolled: bool = False) -> None:
        with p.each(layout, shared) as first:
            inverse = p.code.name("inverse")
            p.code.line(f"{precision} {inverse};")
            p.code.line(f"invert_divisor({inverse}, {divisor.at(first)});")
            with p.code.loop(shared, rolled=rolled) as step:
                arguments = f"{source.at(first ^ step)}, {divisor.at(first)}, {inverse}"
                p.code.line(f"{target.at(first ^ step)} = quotient_by({arguments});")

    ranges = p.code.name("ranges")
    p.code.line(f"QuotientRange {ranges};")
    with p.each(layout) as index:
        p.code.line(f"{ranges}.add_dividend({dividend.at(index)});")
    with p.each(layout, shared) as index:
        p.code.line(f"{ranges}.add_divisor({divisor.at(index)});")
    with p.code.block(f"if ({ranges}.fits())"):
        divide("float", result, dividend)
    with p.code.block("else"):
        if len(layout.registers) <= _MAX_UNROLLED_FALLBACK_BITS:
            divide("double", result, dividend)
        else:
            in_memory = p.copy("in_memory", float32, dividend, layout, shared)
            divide("double", in_memory, in_memory, rolled=True)
            p.assign(result, in_memory, layout)
