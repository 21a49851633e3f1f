"""Divides many elements by each divisor, which is inverted once.

That gives the same bits as `div.rn`, which is slower, and far slower on tiny dividends such as a softmax has.
"""

from __future__ import annotations

import math

from cutile.analysis.flat_bits import Bits, source_bits
from cutile.backends.cuda.printer.elements import Elements, Registers
from cutile.backends.cuda.printer.printer import Printer
from cutile.base.dtypes import float32
from cutile.ir import Fn, View, ops

_MIN_SHARED_BITS = 2
_MAX_UNROLLED_FALLBACK_BITS = 5  # beyond this, it would be a third of an attention kernel's compile time


def bits_that_share_divisor(op: ops.Elementwise, p: Printer) -> Bits:
    """The register bits along which the divisor stays the same, if the op is one for `divide_by_shared`."""
    exact = op.fn is Fn.DIV and op.result.dtype is float32 and not op.rounding and not op.flush_to_zero
    if not exact or op.result in p.layouts.rematerialized:
        return ()
    divisor, shared = op.inputs[1].producer, p.layouts[op.result].registers
    if isinstance(divisor, View):
        shared = tuple(bit for bit in shared if bit not in source_bits(divisor))
    elif not isinstance(divisor, ops.Constant) or not 0.5 < math.frexp(divisor.value)[0] < 1:
        return ()  # NVRTC multiplies for a power of two, and a negative divisor never takes the fast steps
    return shared if len(shared) >= _MIN_SHARED_BITS else ()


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
