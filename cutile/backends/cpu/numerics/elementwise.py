"""The elementwise functions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from cutile.backends.cpu import services
from cutile.backends.cpu.llvm.flow import Variable, either
from cutile.backends.cpu.llvm.lanes import Lanes, bits_in, call, constant, fma, intrinsic, suffix, where
from cutile.backends.cpu.llvm.memory import lane_by_lane
from cutile.backends.cpu.numerics import transcendental
from cutile.backends.cpu.numerics.approximation import except_where, from_c_library
from cutile.backends.cpu.numerics.conversions import format_of, narrow, round_to_odd, two_sum, widen
from cutile.base.dtypes import DType, float16, float32
from cutile.base.enums import RoundingMode
from cutile.base.floats import FORMATS
from cutile.ir import Fn
from cutile.ir.functions import COMPARISONS

Function = Callable[..., Lanes]
Division = Callable[[Lanes, Lanes], tuple[Lanes, Lanes]]


def apply(
    fn: Fn, dtype: DType, operands: Sequence[Lanes], rounding: RoundingMode | None = None, flush_to_zero: bool = False
) -> Lanes:
    """`dtype` is that of the first operand. APPROX and FULL allow errors, and get the usual result."""
    if flush_to_zero:
        return _flush(apply(fn, dtype, list(map(_flush, operands)), rounding))
    if not dtype.is_float:
        return (_ON_SIGNED if dtype.is_signed else _ON_UNSIGNED)[fn](*operands)
    if dtype.bitwidth == 16 and fn in (Fn.NEG, Fn.ABS):
        return operands[0] ^ 0x8000 if fn is Fn.NEG else operands[0] & 0x7FFF
    wide = [x if x.kind == "i32" else widen(x, dtype) for x in operands]  # POWI's exponent is an integer
    if rounding in services.DIRECTED_MODES:
        return _directed(fn, dtype, rounding, wide)
    if dtype.bitwidth == 16 and fn is Fn.FMA:
        a, b, c = (x if dtype is float16 else x.to("double") for x in wide)  # in which the product is exact
        return narrow(round_to_odd(*two_sum(a * b, c)), dtype)
    result = _ON_FLOATS[fn](*wide)
    return result if fn in COMPARISONS else narrow(result, dtype)


def _flush(x: Lanes) -> Lanes:
    return where(abs(x) < 2.0 ** FORMATS[float32].min_exponent, intrinsic("copysign", x.like(0.0), x), x)


def _directed(fn: Fn, dtype: DType, rounding: RoundingMode, operands: list[Lanes]) -> Lanes:
    """Rounding twice in one direction is the same as rounding once."""
    doubles = [x.to("double") for x in operands]
    if fn is Fn.SUB:
        fn, doubles[1] = Fn.ADD, -doubles[1]
    return narrow(lane_by_lane(functools.partial(services.round_directed, fn, rounding), *doubles), dtype, rounding)


def _select(condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    """On bits, so that LLVM cannot take it for a minimum or a maximum, whose NaNs and zeros differ."""
    return where(condition, chosen.bits, otherwise.bits).view(chosen.kind)


# Integers. What the language leaves undefined must not trap, and gives what the interpreter gives.


def _signed_division(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Python's `divmod`."""
    if b.known is not None and b.known > 0:
        if int(b.known).bit_count() == 1:
            return a >> int(b.known).bit_length() - 1, a & b.known - 1
        sign = a >> bits_in(a.kind) - 1
        quotient = (a ^ sign).binary("udiv", b) ^ sign
        return quotient, a - quotient * b
    if max(a.width, b.width) > 1 and bits_in(a.kind) <= 32:  # only floats are divided in vectors
        quotient = intrinsic("floor", a.to("double") / b.to("double")).to("i32").to(a.kind)
    else:
        divisor = where((b + 1).unsigned_below(2), 1, b)
        rest = a.binary("srem", divisor)
        quotient = a.binary("sdiv", divisor) + (rest.ne(0) & ((rest ^ divisor) < 0)).to(a.kind)
    quotient = where(b.eq(-1), -a, quotient)
    return where(b.eq(0), 0, quotient), where(b.eq(0), 0, a - quotient * b)


def _unsigned_division(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    divisor = where(b.eq(0), 1, b)
    if b.known is None and max(a.width, b.width) > 1 and bits_in(a.kind) <= 32:
        ratio = a.to("double", signed=False) / divisor.to("double", signed=False)
        quotient = ratio.to("i32", signed=False).to(a.kind)
    else:
        quotient = a.binary("udiv", divisor)
    return where(b.eq(0), 0, quotient), a - quotient * divisor


def _in_32_bits_if_possible(divide: Division, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """No processor divides vectors of 64 bits, but most of these are indices that would fit in 31."""
    width, is_shift = max(a.width, b.width), b.known is not None and b.known > 0 and int(b.known).bit_count() == 1
    if a.kind != "i64" or width == 1 or is_shift:
        return divide(a, b)
    quotient, rest = (Variable(a.function, a.kind, width) for _ in range(2))
    for is_large in either((a | b).unsigned_shift(31).ne(0).any()):
        found = divide(a, b) if is_large else _signed_division(a.to("i32"), b.to("i32"))
        for variable, value in zip((quotient, rest), found, strict=True):
            variable.set(value.to(a.kind))
    return quotient.get(), rest.get()


def _divisions(division: Division) -> dict[Fn, Function]:
    divide = functools.partial(_in_32_bits_if_possible, division)

    def ceiling(a: Lanes, b: Lanes) -> Lanes:
        quotient, rest = divide(a, b)
        return quotient + rest.ne(0).to(a.kind, signed=False)

    return {Fn.FLOORDIV: lambda a, b: divide(a, b)[0], Fn.MOD: lambda a, b: divide(a, b)[1], Fn.CEILDIV: ceiling}


def _shift(opcode: str, a: Lanes, count: Lanes) -> Lanes:
    bits = bits_in(a.kind)
    if count.known is not None and 0 <= count.known < bits:
        return a << int(count.known) if opcode == "shl" else a.binary(opcode, count)
    return where(count.unsigned_below(bits), a.binary(opcode, count), a >> bits - 1 if opcode == "ashr" else 0)


def _high_product(signed: bool, a: Lanes, b: Lanes) -> Lanes:
    wide = f"i{2 * bits_in(a.kind)}"
    return (a.to(wide, signed=signed) * b.to(wide, signed=signed)).unsigned_shift(bits_in(a.kind)).to(a.kind)


def _leading_zeros(a: Lanes) -> Lanes:
    return call(a.kind, f"llvm.ctlz.{suffix(a)}", [a, constant(a.function, "i1", False)], a.width)


# Floats


def _extremum(is_maximum: bool, nan_wins: bool, a: Lanes, b: Lanes) -> Lanes:
    """Equal operands can differ only in the sign of zero, which their bits settle."""
    plain = where(a > b if is_maximum else a < b, a, b)  # one instruction, which gives `b` if either is NaN
    tied = a.bits & b.bits if is_maximum else a.bits | b.bits
    return where((a if nan_wins else b).is_nan, a, where(a.eq(b), tied.view(a.kind), plain))


def _float_remainder(a: Lanes, b: Lanes) -> Lanes:
    """A small enough quotient is right or one too large, and what it leaves is exact."""
    quotient = intrinsic("floor", abs(a) / abs(b))
    size = fma(-quotient, abs(b), abs(a))
    usual = intrinsic("copysign", where(size < 0.0, size + abs(b), size), a)
    is_easy = (quotient < 2.0 ** format_of(a).fraction_bits) & (abs(b) < math.inf)
    rest = except_where(~is_easy, usual, lambda: from_c_library("fmod", a, b))
    return where(rest.eq(0.0), intrinsic("copysign", rest, b), where((rest < 0.0) ^ (b < 0.0), rest + b, rest))


def _llvm(name: str) -> Function:
    return functools.partial(intrinsic, name)


def _comparison(predicate: str) -> Function:
    return lambda a, b: a.compare(predicate, b)


_ON_ANY: dict[Fn, Function] = {
    Fn.ADD: operator.add,
    Fn.SUB: operator.sub,
    Fn.MUL: operator.mul,
    Fn.NEG: operator.neg,
    Fn.ABS: operator.abs,
    Fn.EQ: Lanes.eq,
    Fn.NE: Lanes.ne,
    Fn.LT: operator.lt,
    Fn.LE: operator.le,
    Fn.GT: operator.gt,
    Fn.GE: operator.ge,
}

_ON_SIGNED: dict[Fn, Function] = _ON_ANY | {
    **_divisions(_signed_division),
    Fn.MIN: _llvm("smin"),
    Fn.MAX: _llvm("smax"),
    Fn.AND: operator.and_,
    Fn.OR: operator.or_,
    Fn.XOR: operator.xor,
    Fn.NOT: operator.invert,
    Fn.SHL: functools.partial(_shift, "shl"),
    Fn.SHR: functools.partial(_shift, "ashr"),
    Fn.POPCOUNT: _llvm("ctpop"),
    Fn.CLZ: _leading_zeros,
    Fn.MULHI: functools.partial(_high_product, True),
    Fn.SELECT: _select,
}

_ON_UNSIGNED: dict[Fn, Function] = _ON_SIGNED | {
    **_divisions(_unsigned_division),
    Fn.ABS: lambda a: a,
    Fn.MIN: _llvm("umin"),
    Fn.MAX: _llvm("umax"),
    Fn.SHR: functools.partial(_shift, "lshr"),
    Fn.MULHI: functools.partial(_high_product, False),
    Fn.LT: _comparison("ult"),
    Fn.LE: _comparison("ule"),
    Fn.GT: _comparison("ugt"),
    Fn.GE: _comparison("uge"),
}

_ON_FLOATS: dict[Fn, Function] = _ON_ANY | {
    Fn.FMA: fma,
    Fn.DIV: operator.truediv,
    Fn.MOD: _float_remainder,
    Fn.MIN: functools.partial(_extremum, False, False),
    Fn.MAX: functools.partial(_extremum, True, False),
    Fn.MIN_NAN: functools.partial(_extremum, False, True),
    Fn.MAX_NAN: functools.partial(_extremum, True, True),
    Fn.FLOOR: _llvm("floor"),
    Fn.CEIL: _llvm("ceil"),
    Fn.ROUND: _llvm("roundeven"),
    Fn.TRUNC: _llvm("trunc"),
    Fn.SQRT: _llvm("sqrt"),
    Fn.COPYSIGN: _llvm("copysign"),
    **transcendental.FUNCTIONS,
}

LOWERED = frozenset({*_ON_SIGNED, *_ON_FLOATS})
