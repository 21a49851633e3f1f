"""Casts small integers to 16-bit floats by arithmetic, as unpacking quantised weights needs.

The conversion instruction is several times slower. In float16, the bits 0x6400 + n are the number 1024 + n, so

    (nibbles.astype(float16) - 8)    =>    bitcast(0x6400 + nibbles) - 1032

It applies where the integer's range, and that of the result, fit in the fraction. Then every step is exact. Whole
bytes are left to the printer, which takes two from their word at once.
"""

from __future__ import annotations

from cutile.analysis.ranges import Ranges
from cutile.base import floats
from cutile.base.dtypes import bfloat16, float16, uint16
from cutile.ir import Builder, Fn, Kernel, Op, Value, View, ops
from cutile.ir.rewriting import clone_op, rewrite
from cutile.passes.dead_code import remove_dead_code

_FRACTION_BITS = {float16: 10, bfloat16: 7}


def speed_up_small_casts(kernel: Kernel) -> None:
    if not any(map(_is_candidate, kernel.body.walk())):
        return
    ranges = Ranges(kernel)
    biased: dict[Value, tuple[Value, int]] = {}  # a float that is an integer, as another float minus an integer

    def subtract(builder: Builder, value: Value, bias: float) -> Value | None:
        """Both sides are integers up to the limit, as their difference then is, and the dtype holds all of those."""
        limit = 2 << _FRACTION_BITS[value.dtype]
        if not (0 <= bias <= limit and bias == int(bias)):
            return None
        result = builder.apply(Fn.SUB, value, bias)
        biased[result] = value, int(bias)
        return result

    def rule(builder: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.Cast) and _is_candidate(op):
            known, unit = ranges[op.source], 1 << _FRACTION_BITS[op.result.dtype]
            is_whole_byte = op.source.dtype.bitwidth == 8 and known.high - known.low == 255
            if known.high - known.low < unit and -unit <= known.low <= unit and not is_whole_byte:
                bits = _biased(builder, op.source, floats.to_bits(unit, op.result.dtype) - known.low, known.low)
                return subtract(builder, builder.bitcast(bits, op.result.dtype), unit - known.low)
        if isinstance(op, ops.Elementwise) and op.fn in (Fn.ADD, Fn.SUB) and op.inputs[0] in biased and not op.rounding:
            (value, bias), constant = biased[op.inputs[0]], ops.constant_of(op.inputs[1])
            if constant is not None:
                return subtract(builder, value, bias + constant if op.fn is Fn.SUB else bias - constant)
        return None

    rewrite(kernel.body, rule)
    remove_dead_code(kernel.body)


def _biased(builder: Builder, integer: Value, offset: int, least: int) -> Value:
    """`integer + offset` in uint16. A constant mask follows the cast, where one instruction masks two elements."""
    match integer.producer:
        case View() as view:
            source = _biased(builder, view.source, offset, least)
            return builder.value(clone_op(view, {view.source: source}), uint16, integer.shape)
        case ops.Elementwise(Fn.AND, (masked, mask)) if (constant := ops.constant_of(mask)) is not None:
            narrow = builder.apply(Fn.AND, builder.cast(masked, uint16), int(constant) & 0xFFFF)
        case _:
            narrow = builder.cast(integer, uint16)
    return builder.apply(Fn.ADD if least else Fn.OR, narrow, offset)


def _is_candidate(op: Op) -> bool:
    return isinstance(op, ops.Cast) and op.source.dtype.is_integer and op.result.dtype in _FRACTION_BITS
