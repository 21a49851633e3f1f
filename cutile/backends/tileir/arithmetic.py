"""Lowers elementwise functions, casts and matrix products."""

from __future__ import annotations

from typing import Any

from cutile.backends.tileir.bytecode import FORMAT, BytecodeVersion, Id
from cutile.backends.tileir.emitter import Emitter, signedness
from cutile.base.dtypes import Category, bool_, float8_e8m0fnu, float32
from cutile.base.enums import RoundingMode
from cutile.ir import Fn, TileType, ops

# The op for floats and the op for integers. `expansion` has removed every function that is in no table here.
OPS: dict[Fn, tuple[str | None, str | None]] = {
    Fn.ADD: ("addf", "addi"),
    Fn.SUB: ("subf", "subi"),
    Fn.MUL: ("mulf", "muli"),
    Fn.FMA: ("fma", None),
    Fn.DIV: ("divf", None),
    Fn.FLOORDIV: (None, "divi"),
    Fn.CEILDIV: (None, "divi"),
    Fn.MOD: ("remf", "remi"),
    Fn.POW: ("fpowf", None),
    Fn.POWI: ("fpowi", None),
    Fn.MIN: ("minf", "mini"),
    Fn.MAX: ("maxf", "maxi"),
    Fn.MIN_NAN: ("minf", None),
    Fn.MAX_NAN: ("maxf", None),
    Fn.AND: (None, "andi"),
    Fn.OR: (None, "ori"),
    Fn.XOR: (None, "xori"),
    Fn.SHL: (None, "shli"),
    Fn.SHR: (None, "shri"),
    Fn.SELECT: ("select", "select"),
    Fn.NEG: ("negf", "negi"),
    Fn.ABS: ("absf", "absi"),
    **{fn: (fn.label, None) for fn in (Fn.ATAN2, Fn.FLOOR, Fn.CEIL, Fn.SQRT, Fn.RSQRT, Fn.EXP, Fn.EXP2, Fn.LOG)},
    **{fn: (fn.label, None) for fn in (Fn.LOG2, Fn.SIN, Fn.COS, Fn.TAN, Fn.SINH, Fn.COSH, Fn.TANH)},
}
PREDICATES = {
    Fn.EQ: "equal",
    Fn.NE: "not_equal",
    Fn.LT: "less_than",
    Fn.LE: "less_than_or_equal",
    Fn.GT: "greater_than",
    Fn.GE: "greater_than_or_equal",
}
_DEFAULT_ROUNDING = {Fn.EXP: "full", Fn.TANH: "full", Fn.FLOORDIV: "negative_inf", Fn.CEILDIV: "positive_inf"}


def lower_elementwise(out: Emitter, op: ops.Elementwise) -> Id:
    operands, like = out.numbers(op.inputs), op.inputs[op.fn is Fn.SELECT].type
    result = apply(out, op.fn, like, *operands, rounding=op.rounding, flush_to_zero=op.flush_to_zero)
    if op.fn is Fn.MOD and like.dtype.category is not Category.UNSIGNED:
        return _with_sign_of_divisor(out, like, result, operands[1])
    return result


def apply(
    out: Emitter,
    fn: Fn,
    like: TileType,
    *operands: Id,
    rounding: RoundingMode | None = None,
    flush_to_zero: bool = False,
) -> Id:
    """Emits the one op for `fn` on operands of type `like`. For MOD, that is the truncating remainder."""
    dtype = like.dtype
    if fn in PREDICATES:
        return out.value(
            "cmpf" if dtype.is_float else "cmpi",
            TileType(bool_, like.shape),
            predicate=PREDICATES[fn],
            ordering="unordered" if fn is Fn.NE else "ordered",
            signedness=signedness(dtype),
            lhs=operands[0],
            rhs=operands[1],
        )
    name = OPS[fn][not dtype.is_float]
    assert name, f"{fn} is not defined on {dtype}"
    mode = rounding.value if rounding else _DEFAULT_ROUNDING.get(fn, "nearest_even")
    operand_names = [field["name"] for field in FORMAT["ops"][name]["fields"] if field["enc"] == "operand"]
    return out.value(  # each op picks the attributes that it has
        name,
        like,
        rounding="zero" if fn is Fn.FLOORDIV and not dtype.is_signed else mode,
        flush_to_zero=flush_to_zero,
        propagate_nan=fn in (Fn.MIN_NAN, Fn.MAX_NAN),
        signedness=signedness(dtype),
        overflow="none",
        **dict(zip(operand_names, operands, strict=True)),
    )


def _with_sign_of_divisor(out: Emitter, like: TileType, remainder: Id, divisor: Id) -> Id:
    flags, zero = TileType(bool_, like.shape), out.constant(0, like)
    divisor_is_negative = apply(out, Fn.LT, like, divisor, zero)
    signs_differ = apply(out, Fn.XOR, flags, apply(out, Fn.LT, like, remainder, zero), divisor_is_negative)
    if not like.dtype.is_float:
        signs_differ = apply(out, Fn.AND, flags, signs_differ, apply(out, Fn.NE, like, remainder, zero))
    shifted = apply(out, Fn.SELECT, like, signs_differ, apply(out, Fn.ADD, like, remainder, divisor), remainder)
    if not like.dtype.is_float:
        return shifted
    is_exact = apply(out, Fn.EQ, like, remainder, zero)
    zero = apply(out, Fn.SELECT, like, divisor_is_negative, out.constant(-0.0, like), zero)
    return apply(out, Fn.SELECT, like, is_exact, zero, shifted)


def lower_cast(out: Emitter, op: ops.Cast) -> Id:
    return _convert(out, out[op.source], op.source.type, op.result.type, op.rounding)


def _convert(out: Emitter, value: Id, old: TileType, new: TileType, rounding: RoundingMode | None = None) -> Id:
    def convert_by(name: str, **fields: Any) -> Id:
        return out.value(name, new, source=value, **fields)

    source, target = old.dtype, new.dtype
    if target is bool_:
        if source.category is Category.RESTRICTED_FLOAT:
            wide = TileType(float32, old.shape)
            value, old = _convert(out, value, old, wide), wide
        return apply(out, Fn.NE, old, value, out.constant(0, old))
    if source.is_float and target.is_float:
        if rounding:
            since = BytecodeVersion.V_13_3 if target is float8_e8m0fnu else BytecodeVersion.V_13_4
            out.target.version.require(since, f"A cast to {target} with RoundingMode.{rounding.name}")
        return convert_by("ftof", rounding=(rounding or RoundingMode.RN).value)
    if source.is_float:
        return convert_by("ftoi", signedness=signedness(target), rounding="nearest_int_to_zero")
    if target.is_float:
        return convert_by("itof", signedness=signedness(source), rounding="nearest_even")
    if source is bool_ or source.bitwidth < target.bitwidth:
        return convert_by("exti", signedness=signedness(source))
    return convert_by("trunci", overflow="none") if source.bitwidth > target.bitwidth else value


def lower_bitcast(out: Emitter, op: ops.Bitcast) -> Id:
    source, target = op.source.dtype, op.result.dtype
    if source.bitwidth != target.bitwidth:
        name = "pack" if target.bitwidth == 8 else "unpack"
    elif source.pointee or target.pointee:
        name = f"{'ptr' if source.pointee else 'int'}_to_{'ptr' if target.pointee else 'int'}"
    elif source.is_float or target.is_float:
        name = "bitcast"
    else:
        return _convert(out, out[op.source], op.source.type, op.result.type)
    return out.value(name, op.result.type, source=out[op.source])


def lower_mma(out: Emitter, op: ops.Mma) -> Id:
    return out.value(
        "mmaf" if op.acc.dtype.is_float else "mmai",
        op.result.type,
        fast_acc=op.fast_accumulate,
        signedness_lhs=signedness(op.a.dtype),
        signedness_rhs=signedness(op.b.dtype),
        lhs=out[op.a],
        rhs=out[op.b],
        acc=out[op.acc],
    )


def lower_scaled_mma(out: Emitter, op: ops.ScaledMma) -> Id:
    scales = {"lhs_scale": out[op.a_scale], "rhs_scale": out[op.b_scale]}
    return out.value("mmaf_scaled", op.result.type, lhs=out[op.a], rhs=out[op.b], acc=out[op.acc], **scales)
