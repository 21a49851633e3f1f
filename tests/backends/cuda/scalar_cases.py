"""Every elementwise function and cast that the language can ask for."""

import itertools

from cutile.base import dtypes
from cutile.base.dtypes import Category
from cutile.base.enums import RoundingMode
from cutile.ir import ops
from cutile.ir.core import TileType, Value
from cutile.ir.functions import COMPARISONS, Domain, Fn

RZ, RM, RP, RA = RoundingMode.RZ, RoundingMode.RM, RoundingMode.RP, RoundingMode.RA
FULL, APPROX = RoundingMode.FULL, RoundingMode.APPROX

DTYPES = list(dtypes.BY_NAME.values())
DOMAINS = {
    Category.BOOL: Domain.BOOL,
    Category.SIGNED: Domain.INTEGER,
    Category.UNSIGNED: Domain.INTEGER,
    Category.FLOAT: Domain.FLOAT,
    Category.RESTRICTED_FLOAT: Domain.OPAQUE,
}
ROUNDED = {Fn.ADD, Fn.SUB, Fn.MUL, Fn.FMA, Fn.DIV, Fn.SQRT}
FLUSHED = ROUNDED | {Fn.EXP2, Fn.RSQRT, Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN}
APPROXIMATED = {Fn.DIV: [FULL, APPROX], Fn.SQRT: [APPROX], Fn.EXP: [APPROX], Fn.TANH: [APPROX]}


def scalar(dtype, constant=None):
    value = Value(TileType(dtype))
    if constant is not None:
        ops.Constant(constant).define(value)
    return value


def elementwise_op(fn, inputs, rounding=None, flush_to_zero=False):
    op = ops.Elementwise(fn, tuple(inputs), rounding, flush_to_zero)
    op.define(scalar(dtypes.bool_ if fn in COMPARISONS else inputs[-1 if fn is Fn.SELECT else 0].dtype))
    return op


def elementwise_ops(dtype):
    single = dtype is dtypes.float32
    for fn in Fn:
        if DOMAINS[dtype.category] not in fn.domain:
            continue
        operand_dtypes = {Fn.SELECT: [dtypes.bool_, dtype, dtype], Fn.POWI: [dtype, dtypes.int32]}
        inputs = [scalar(each) for each in operand_dtypes.get(fn, [dtype] * fn.arity)]
        roundings = [None, RZ, RM, RP] if dtype.is_float and fn in ROUNDED else [None]
        roundings += APPROXIMATED.get(fn, []) if single else []
        for rounding, flush in itertools.product(roundings, [False, True] if single and fn in FLUSHED else [False]):
            yield elementwise_op(fn, inputs, rounding, flush)
    if dtype.is_integer:
        values = dtypes.integer_range(dtype)
        for fn, divisor in itertools.product([Fn.FLOORDIV, Fn.CEILDIV, Fn.MOD], [1, 7, 64, values[-1], -3]):
            if divisor in values:
                yield elementwise_op(fn, [scalar(dtype), scalar(dtype, divisor)])


def cast_roundings(source, target):
    if not (source.is_float and target.is_float):
        return [None]
    if target is dtypes.float16 and source.bitwidth <= 16:
        return [None, RZ, RM, RP, RA]
    away = [] if source is dtypes.float64 else [RA]
    return {
        dtypes.float64: [None, RZ, RM, RP, RA],
        dtypes.float32: [None, RZ, RM, RP, *away],
        dtypes.tfloat32: [None, RZ, *away],
        dtypes.float16: [None, RZ],
        dtypes.bfloat16: [None, RZ],
        dtypes.float8_e8m0fnu: [None, RZ, RP],
    }.get(target, [None])


def cast_ops(source):
    for target in DTYPES:
        for rounding in cast_roundings(source, target) if target is not source else []:
            op = ops.Cast(scalar(source), rounding)
            op.define(scalar(target))
            yield op
