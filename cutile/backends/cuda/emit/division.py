"""Divides many elements by each divisor, which is inverted once.

That gives the same bits as `div.rn`, which is slower, and far slower on tiny dividends such as a softmax has.
"""

from __future__ import annotations

from cutile.backends.cuda.emit.emitter import Emitter
from cutile.backends.cuda.emit.held import Held, Registers
from cutile.backends.cuda.layouts.bits import Bits
from cutile.backends.cuda.layouts.views import View, source_bits
from cutile.base.dtypes import float32
from cutile.ir import Fn, ops

_MIN_SHARED_BITS = 2
_MAX_UNROLLED_FALLBACK_BITS = 5  # beyond this, it would be a third of an attention kernel's compile time


def bits_that_share_divisor(op: ops.Elementwise, e: Emitter) -> Bits:
    """The register bits along which the divisor stays the same, if the op is one for `divide_by_shared`."""
    exact = op.fn is Fn.DIV and op.result.dtype is float32 and not op.rounding and not op.flush_to_zero
    if not exact or op.result in e.layouts.formulas or not isinstance(view := op.inputs[1].producer, View):
        return ()
    shared = tuple(bit for bit in e.layouts[op.result].registers if bit not in source_bits(view))
    return shared if len(shared) >= _MIN_SHARED_BITS else ()


def divide_by_shared(op: ops.Elementwise, e: Emitter, shared: Bits) -> None:
    layout, (dividend, divisor) = e.layouts[op.result], (e[value] for value in op.inputs)
    e[op.result] = result = e.declare(op.result.name, float32, layout)

    def divide(precision: str, target: Registers, source: Held, *, rolled: bool = False) -> None:
        with e.each(layout, shared) as first:
            inverse = e.code.name("inverse")
            e.code.line(f"{precision} {inverse};")
            e.code.line(f"invert_divisor({inverse}, {divisor.at(first)});")
            with e.code.loop(shared, rolled=rolled) as step:
                arguments = f"{source.at(first ^ step)}, {divisor.at(first)}, {inverse}"
                e.code.line(f"{target.at(first ^ step)} = quotient_by({arguments});")

    ranges = e.code.name("ranges")
    e.code.line(f"QuotientRange {ranges};")
    with e.each(layout) as index:
        e.code.line(f"{ranges}.add_dividend({dividend.at(index)});")
    with e.each(layout, shared) as index:
        e.code.line(f"{ranges}.add_divisor({divisor.at(index)});")
    with e.code.block(f"if ({ranges}.fits())"):
        divide("float", result, dividend)
    with e.code.block("else"):
        if len(layout.registers) <= _MAX_UNROLLED_FALLBACK_BITS:
            divide("double", result, dividend)
        else:
            in_memory = e.copy("in_memory", float32, dividend, layout, shared)
            divide("double", in_memory, in_memory, rolled=True)
            e.assign(result, in_memory, layout)
