"""C++ for one element: types, literals, elementwise functions and casts.

Operands are primary expressions without side effects, so they may be repeated. Only a literal is sure to be
primary itself. The functions named here are CUDA's own or the prelude's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cutile.backends.cuda.product_forms import FP8
from cutile.base import dtypes, floats
from cutile.base.dtypes import Category, DType
from cutile.base.enums import RoundingMode
from cutile.ir import ops
from cutile.ir.functions import COMPARISONS, Fn

_OPERATORS = {
    **{Fn.ADD: "+", Fn.SUB: "-", Fn.MUL: "*", Fn.DIV: "/"},
    **{Fn.AND: "&", Fn.OR: "|", Fn.XOR: "^", Fn.SHL: "<<", Fn.SHR: ">>"},
    **{Fn.EQ: "==", Fn.NE: "!=", Fn.LT: "<", Fn.LE: "<=", Fn.GT: ">", Fn.GE: ">="},
}
_BOOLEAN_FORMS = {Fn.AND: "{} && {}", Fn.OR: "{} || {}", Fn.XOR: "{} != {}", Fn.NOT: "!{}"}
_DIVISIONS = {Fn.FLOORDIV: "floor_div", Fn.CEILDIV: "ceil_div", Fn.MOD: "floor_mod"}
_RENAMED_IN_LIBM = {Fn.MIN: "fmin", Fn.MAX: "fmax", Fn.ABS: "fabs", Fn.ROUND: "rint"}
_RENAMED_IN_LIBM |= {Fn.I0: "cyl_bessel_i0", Fn.I1: "cyl_bessel_i1"}
_CARRYING = frozenset({Fn.ADD, Fn.SUB, Fn.MUL, Fn.SHL, Fn.NEG, Fn.ABS})
_NATIVE_ON_HALVES = frozenset({Fn.ADD, Fn.SUB, Fn.MUL, Fn.FMA, Fn.MIN, Fn.MAX})

# What the prelude calls each float that is narrower than float32.
_FORMATS = {
    dtypes.float16: "f16",
    dtypes.bfloat16: "bf16",
    dtypes.tfloat32: "tf32",
    dtypes.float8_e4m3fn: "e4m3",
    dtypes.float8_e5m2: "e5m2",
    dtypes.float8_e8m0fnu: "e8m0",
    dtypes.float8_e5m3fnu: "e5m3",
    dtypes.float4_e2m1fn: "e2m1",
}
HALVES = (dtypes.float16, dtypes.bfloat16)

# CUDA's intrinsics spell directed rounding differently from PTX, whose spelling the prelude follows.
_INTRINSIC_ROUNDINGS = {RoundingMode.RZ: "rz", RoundingMode.RM: "rd", RoundingMode.RP: "ru"}
_INTRINSICS_TO_FLOAT32 = {
    dtypes.int32: "__int2float",
    dtypes.uint32: "__uint2float",
    dtypes.int64: "__ll2float",
    dtypes.uint64: "__ull2float",
    dtypes.float64: "__double2float",
}


def c_type(dtype: DType) -> str:
    """The type that holds one element in a register. A 4-bit float is the low half of its byte."""
    if dtype is dtypes.bool_:
        return "bool"
    if dtype.is_float and dtype.bitwidth >= 32:
        return "float" if dtype.bitwidth == 32 else "double"
    return f"{'i' if dtype.is_signed else 'u'}{8 * dtype.size_bytes}"


def literal(value: bool | int | float, dtype: DType) -> str:
    """A primary expression of type `c_type(dtype)`, for a value that the dtype holds exactly."""
    if dtype is dtypes.bool_:
        return "true" if value else "false"
    if not dtype.is_float:
        return _integer_literal(int(value), dtype)
    if dtype.bitwidth < 32:
        return f"{c_type(dtype)}({floats.to_bits(value, dtype):#x})"
    if math.isfinite(value):
        magnitude = repr(abs(float(value))) if dtype is dtypes.float64 else f"{np.float32(abs(value))!s}f"
    else:
        magnitude = f"F{dtype.bitwidth}_{'NAN' if math.isnan(value) else 'INFINITY'}"
    return f"(-{magnitude})" if math.copysign(1, value) < 0 else magnitude


def _integer_literal(value: int, dtype: DType) -> str:
    if dtype.bitwidth < 32:
        return f"{c_type(dtype)}({value})"
    suffix = ("" if dtype.is_signed else "u") + ("ll" if dtype.bitwidth == 64 else "")
    if value == -(1 << dtype.bitwidth - 1):  # its magnitude is not a literal of the type
        return f"({value + 1}{suffix} - 1)"
    return f"({value}{suffix})" if value < 0 else f"{value}{suffix}"


def elementwise(op: ops.Elementwise, operands: Sequence[str]) -> str:
    """One element of the op's result, given the same element of each input."""
    dtype = op.inputs[0].dtype
    if op.fn is Fn.SELECT:
        return "{} ? {} : {}".format(*operands)
    if op.fn in COMPARISONS:
        if not dtype.is_float:
            return _infix(op.fn, operands)
        return _call(f"float_{op.fn.label}", _hiding_constants(op, [_widened(dtype, operand) for operand in operands]))
    if dtype.category is Category.BOOL:
        return _BOOLEAN_FORMS[op.fn].format(*operands)
    if op.fn in _DIVISIONS and dtype.is_integer:
        return _integer_division(op.fn, dtype, operands, ops.constant_of(op.inputs[1]))
    if dtype.is_integer:
        return _integer_function(op.fn, dtype, operands)
    return _half_function(op, operands) if dtype in HALVES else _float_function(op, dtype, operands)


def hidden(op: ops.Elementwise, operands: Sequence[str]) -> str:
    """As `elementwise`, for a comparison or a sum that `extrema` has found."""
    dtype = op.inputs[0].dtype
    if op.fn in COMPARISONS:
        return _hidden_comparison(op.fn, dtype, operands)
    # An added zero could cancel another. This one is signed, so that it hides the sign of 64 bits too.
    return f"{c_type(dtype)}(({elementwise(op, operands)}) ^ i32(no_bits))"


def hidden_cast(source: DType, target: DType, operand: str) -> str:
    """As `cast`, for a test or a widening that `extrema` has found."""
    if target is dtypes.bool_:
        return _hidden_comparison(Fn.NE, source, [operand, "0"])
    return cast(dtypes.int32, target, None, _hidden_widening(operand))


def _hidden_comparison(fn: Fn, dtype: DType, operands: Sequence[str]) -> str:
    """Of integers, in a form that ptxas does not fuse with an extremum."""
    promoted = c_type(dtype) if dtype.bitwidth >= 32 else "i32"
    return _call(f"int_{fn.label}", [f"{promoted}({operand})" for operand in operands])


def _hidden_widening(operand: str) -> str:
    """An integer of under 32 bits as an int32, whose uses NVVM cannot narrow again."""
    return f"i32(in_32_bits({operand}))"


def _hiding_constants(op: ops.Elementwise, operands: Sequence[str]) -> list[str]:
    """Float32 or float64 operands, with the constants hidden, since they invite a wrong rewrite."""
    pairs = zip(op.inputs, operands, strict=True)
    return [operand if ops.constant_of(value) is None else f"hidden({operand})" for value, operand in pairs]


def _infix(fn: Fn, operands: Sequence[str]) -> str:
    return f" {_OPERATORS[fn]} ".join(operands)


def _call(function: str, operands: Sequence[str]) -> str:
    return f"{function}({', '.join(operands)})"


def _integer_function(fn: Fn, dtype: DType, operands: Sequence[str]) -> str:
    a, b = operands[0], operands[-1]
    own, unsigned = c_type(dtype), f"u{max(dtype.bitwidth, 32)}"

    def wrapped(expression: str) -> str:
        if dtype.bitwidth == 16 and fn in _CARRYING:
            return f"{own}(in_32_bits({expression}))"
        return expression if own == unsigned else f"{own}({expression})"

    # Signed overflow is undefined in C++, and narrow operands are promoted to a signed int.
    modular_a = a if own == unsigned else f"{unsigned}({a})"
    match fn:
        case Fn.MIN | Fn.MAX if dtype.bitwidth < 32:  # see `extrema`
            return f"{own}({_integer_function(fn, dtypes.int32, [_hidden_widening(each) for each in operands])})"
        case Fn.MIN | Fn.MAX:
            return f"{a} {'<' if fn is Fn.MIN else '>'} {b} ? {a} : {b}"
        case Fn.NEG:  # ptxas 13.0 holds that `neg` and `abs` never overflow; see also `extrema`
            return wrapped(f"no_bits - {modular_a}")
        case Fn.ABS:
            return f"{a} < 0 ? {wrapped(f'no_bits - {modular_a}')} : {a}" if dtype.is_signed else a
        case Fn.ADD | Fn.SUB | Fn.MUL | Fn.SHL:
            return wrapped(_infix(fn, (modular_a, b)))
        case Fn.POPCOUNT | Fn.CLZ:
            counter = ("__popc" if fn is Fn.POPCOUNT else "__clz") + "ll" * (dtype.bitwidth == 64)
            added_zeros = f" - {32 - dtype.bitwidth}" * (fn is Fn.CLZ and dtype.bitwidth < 32)
            return f"{own}({counter}(u{dtype.bitwidth}({a})){added_zeros})"
        case Fn.MULHI if dtype.bitwidth < 32:
            return wrapped(f"{modular_a} * {b} >> {dtype.bitwidth}")
        case Fn.MULHI:
            return _call(f"__{'u' * (not dtype.is_signed)}mul{'64' * (dtype.bitwidth == 64)}hi", operands)
    expression = f"~{a}" if fn is Fn.NOT else _infix(fn, operands)
    return wrapped(expression) if dtype.bitwidth < 32 else expression


def _integer_division(fn: Fn, dtype: DType, operands: Sequence[str], divisor: float | None) -> str:
    a, width = operands[0], max(dtype.bitwidth, 32)
    promoted = f"{'i' if dtype.is_signed else 'u'}{width}"
    if not isinstance(divisor, int) or divisor <= 0:
        expression = _call(f"{_DIVISIONS[fn]}<{promoted}, u{width}>", operands)
    elif divisor.bit_count() == 1:
        quotient, rest = f"{a} >> {divisor.bit_length() - 1}", f"{a} & {_integer_literal(divisor - 1, dtype)}"
        expression = {Fn.FLOORDIV: quotient, Fn.MOD: rest, Fn.CEILDIV: f"({quotient}) + (({rest}) != 0)"}[fn]
    else:
        unsigned_divisor = _integer_literal(divisor, dtypes.unsigned_of_width(width))
        expression = f"{_DIVISIONS[fn]}_by_positive<{promoted}>({a}, {unsigned_divisor})"
    return f"{c_type(dtype)}({expression})" if dtype.bitwidth < 32 else expression


def _float_function(op: ops.Elementwise, dtype: DType, operands: Sequence[str]) -> str:
    """`op`, computed in float32 or float64."""
    fn, single = op.fn, dtype is dtypes.float32
    if fn in (Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN):
        operands = _hiding_constants(op, operands)
    if op.rounding in _INTRINSIC_ROUNDINGS and not op.flush_to_zero:
        suffix = "f" if single else ""
        stem = f"fma{suffix}" if fn is Fn.FMA else (suffix or "d") + fn.label
        return _call(f"__{stem}_{_INTRINSIC_ROUNDINGS[op.rounding]}", operands)
    if op.rounding or op.flush_to_zero:
        return _call(fn.label + _rounding_suffix(op.rounding) + ("_ftz" if op.flush_to_zero else ""), operands)
    match fn:
        case Fn.ADD | Fn.SUB | Fn.MUL | Fn.DIV:
            return _infix(fn, operands)
        case Fn.NEG:
            return f"-{operands[0]}"
        case Fn.MOD | Fn.POWI:
            return _call(f"{'float_mod' if fn is Fn.MOD else 'integer_power'}<{c_type(dtype)}>", operands)
        case Fn.MIN_NAN | Fn.MAX_NAN:
            return _call(fn.label + ("" if single else "_f64"), operands)
    return _call(_RENAMED_IN_LIBM.get(fn, fn.label) + ("f" if single else ""), operands)


def _half_function(op: ops.Elementwise, operands: Sequence[str]) -> str:
    dtype = op.inputs[0].dtype
    if op.fn in (Fn.NEG, Fn.ABS):
        return f"u16({operands[0]} {'^ 0x8000' if op.fn is Fn.NEG else '& 0x7fff'})"
    if op.fn in _NATIVE_ON_HALVES and op.rounding is None:
        return _call(f"{op.fn.label}_{_FORMATS[dtype]}", operands)
    widened = [_widened(value.dtype, operand) for value, operand in zip(op.inputs, operands, strict=True)]
    # Rounding twice in one direction is the same as rounding once.
    return _narrowed(dtype, op.rounding, _float_function(op, dtypes.float32, widened))


BY_WAY_OF_FLOAT16 = {dtypes.float8_e4m3fn: "e4m3", dtypes.int8: "i8", dtypes.uint8: "u8"}
"""These reach any float quickest as float16, which holds them exactly, and two at a time."""


def cast(source: DType, target: DType, rounding: RoundingMode | None, operand: str) -> str:
    """`operand` converted with a single rounding, which is to nearest even if `rounding` is None."""
    if source in FP8 and target is dtypes.float16:
        return f"{_FORMATS[source]}_to_f16({operand})"
    value = _widened(source, operand)
    if target is dtypes.bool_:
        return (
            f"float_ne({value}, {'0.0' if source is dtypes.float64 else '0.0f'})"
            if source.is_float
            else f"{value} != 0"
        )
    if target in _FORMATS:
        return _narrowed(target, rounding, _float32_to_round_again(source, target, value))
    if source is dtypes.float64 and rounding in _INTRINSIC_ROUNDINGS:
        return f"__double2float_{_INTRINSIC_ROUNDINGS[rounding]}({value})"
    if source in _FORMATS and target is dtypes.float32:
        return value
    return f"static_cast<{c_type(target)}>({value})"  # C++ would read `(u64(u32(x))) * y` as a cast to a function type


def cast_pair(
    source: DType, target: DType, rounding: RoundingMode | None, low: str, high: str, capability: tuple[int, int]
) -> str | None:
    """Two elements converted together, as one word, if that is quicker."""
    if source.is_integer and target is dtypes.uint16:
        return _call("low_halves", (low, high))
    if source in BY_WAY_OF_FLOAT16 and target is dtypes.float16:
        return _call(f"{BY_WAY_OF_FLOAT16[source]}_to_f16_pair", (low, high))
    if source is dtypes.float4_e2m1fn and target in HALVES and capability >= (8, 0):
        return _call(f"e2m1_to_{_FORMATS[target]}_pair", (low, high))
    if rounding or target not in (*HALVES, *FP8) or (source in FP8 and target is dtypes.float16):
        return None
    singles = [_float32_to_round_again(source, target, _widened(source, operand)) for operand in (low, high)]
    return _call(f"f32_to_{_FORMATS[target]}_pair", singles)


def elementwise_pair(op: ops.Elementwise, words: Sequence[str], capability: tuple[int, int]) -> str | None:
    """Two elements of a 16-bit result from a word of each input, if the GPU has such an instruction."""
    dtype = op.result.dtype
    if dtype.is_integer:
        return _infix(op.fn, words) if op.fn in (Fn.AND, Fn.OR, Fn.XOR) else None
    if op.fn in (Fn.NEG, Fn.ABS):
        return f"{words[0]} {'^ 0x80008000' if op.fn is Fn.NEG else '& 0x7fff7fff'}"
    if op.fn not in _NATIVE_ON_HALVES or op.rounding:
        return None
    since = (8, 0) if op.fn in (Fn.MIN, Fn.MAX) else (7, 5)
    if dtype is dtypes.bfloat16:
        since = (8, 0) if op.fn in (Fn.MIN, Fn.MAX, Fn.FMA) else (9, 0)
    return _call(f"{op.fn.label}_{_FORMATS[dtype]}x2", words) if capability >= since else None


def in_float32(op: ops.Elementwise, operands: Sequence[str]) -> str | None:
    """One element of a 16-bit result before it is rounded to nearest, if that is how it is computed."""
    if op.rounding or op.fn is Fn.FMA or op.result.dtype.is_integer:
        return None
    widened = [_widened(value.dtype, operand) for value, operand in zip(op.inputs, operands, strict=True)]
    return _float_function(op, dtypes.float32, widened)


def _float32_to_round_again(source: DType, target: DType, value: str) -> str:
    # An integer that float32 must round is far beyond the range of a format with fewer exponent bits.
    has_full_range = target in (dtypes.bfloat16, dtypes.tfloat32, dtypes.float8_e8m0fnu)
    if source in _INTRINSICS_TO_FLOAT32 and (source.is_float or has_full_range):
        convert = _INTRINSICS_TO_FLOAT32[source]
        return f"odd_neighbour({convert}_rd({value}), {convert}_ru({value}))"
    return value if source.is_float else f"float({value})"


def _widened(dtype: DType, operand: str) -> str:
    """The same value, in a type that C++ can compute with."""
    return f"{_FORMATS[dtype]}_to_f32({operand})" if dtype in _FORMATS and dtype.bitwidth < 32 else operand


def _narrowed(dtype: DType, rounding: RoundingMode | None, expression: str) -> str:
    return f"f32_to_{_FORMATS[dtype]}{_rounding_suffix(rounding)}({expression})"


def _rounding_suffix(rounding: RoundingMode | None) -> str:
    return f"_{rounding.name.lower()}" if rounding else ""
