"""The partial derivatives of the elementwise functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from cutile.ir import Fn, Value, ops
from cutile.ir.expansions.special import digamma
from cutile.ir.terms import Term, cos, exp, log, sin, where

Partial = Callable[..., Term | tuple[Term, ...]] | int
"""A function of the result and the operands, or one of the constants 0, 1 and -1.

It gives several factors if their product could underflow where the whole derivative does not.
"""

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _share(y: Term, own: Term, other: Term) -> Term:
    """Of a minimum or a maximum. Operands that tie get half each."""
    return where(own.equals(y), where(other.equals(y), 0.5, y.like(1)), 0)


def _sign(x: Term) -> Term:
    return where(x > 0, 1, where(x < 0, -1, x.like(0)))


def _lowered(exponent: Term) -> Term:
    """`x ** 0` is constant even at 0, where `x ** -1` is infinite."""
    return where(exponent.equals(0), exponent, exponent - 1)


def _over(y: Term, x: Term, at_zero: float) -> Term:
    return where(x.equals(0), at_zero, y / x)


def _over_squared_norm(x: Term, a: Term, b: Term) -> Term:
    """`x / (a * a + b * b)`, without the squares, which leave the dtype's range long before the quotient does."""
    inverse = 1 / a.apply(Fn.HYPOT, b)
    return x * inverse * inverse


def _rsqrt(x: Term) -> Term:
    return x.apply(Fn.RSQRT)


_EXTREMUM: tuple[Partial, ...] = (lambda y, a, b: _share(y, a, b), lambda y, a, b: _share(y, b, a))

PARTIALS: dict[Fn, tuple[Partial, ...]] = {
    Fn.ADD: (1, 1),
    Fn.SUB: (1, -1),
    Fn.MUL: (lambda y, a, b: b, lambda y, a, b: a),
    Fn.FMA: (lambda y, a, b, c: b, lambda y, a, b, c: a, 1),
    Fn.DIV: (lambda y, a, b: 1 / b, lambda y, a, b: (a * -(1 / b), 1 / b)),
    Fn.MOD: (1, lambda y, a, b: ((y - a) / b).apply(Fn.ROUND)),
    Fn.POW: (lambda y, x, e: e * x.apply(Fn.POW, _lowered(e)), lambda y, x, e: y * log(where(x.equals(0), 1, x))),
    Fn.POWI: (lambda y, x, e: e.cast(x.dtype) * x.apply(Fn.POWI, _lowered(e)), 0),
    Fn.ATAN2: (lambda y, a, b: _over_squared_norm(b, a, b), lambda y, a, b: _over_squared_norm(-a, a, b)),
    Fn.HYPOT: (lambda y, a, b: _over(a, y, 0), lambda y, a, b: _over(b, y, 0)),
    Fn.COPYSIGN: (lambda y, a, b: _sign(a) * _sign(y), 0),
    **dict.fromkeys((Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN), _EXTREMUM),
    Fn.NEG: (-1,),
    Fn.ABS: (lambda y, x: _sign(x),),
    **dict.fromkeys((Fn.FLOOR, Fn.CEIL, Fn.ROUND, Fn.TRUNC), (0,)),
    Fn.SQRT: (lambda y, x: 0.5 / y,),
    Fn.RSQRT: (lambda y, x: y * y * y * -0.5,),
    Fn.CBRT: (lambda y, x: (1 / 3) / (y * y),),
    Fn.EXP: (lambda y, x: y,),
    Fn.EXP2: (lambda y, x: y * math.log(2),),
    Fn.EXPM1: (lambda y, x: exp(x),),
    Fn.LOG: (lambda y, x: 1 / x,),
    Fn.LOG2: (lambda y, x: math.log2(math.e) / x,),
    Fn.LOG10: (lambda y, x: math.log10(math.e) / x,),
    Fn.LOG1P: (lambda y, x: 1 / (x + 1),),
    Fn.SIN: (lambda y, x: cos(x),),
    Fn.COS: (lambda y, x: -sin(x),),
    Fn.TAN: (lambda y, x: y * y + 1,),
    Fn.SINPI: (lambda y, x: x.apply(Fn.COSPI) * math.pi,),
    Fn.COSPI: (lambda y, x: x.apply(Fn.SINPI) * -math.pi,),
    Fn.ASIN: (lambda y, x: _rsqrt((1 - x) * (1 + x)),),
    Fn.ACOS: (lambda y, x: -_rsqrt((1 - x) * (1 + x)),),
    Fn.ATAN: (lambda y, x: 1 / (x * x + 1),),
    Fn.SINH: (lambda y, x: x.apply(Fn.COSH),),
    Fn.COSH: (lambda y, x: x.apply(Fn.SINH),),
    Fn.TANH: (lambda y, x: 1 - y * y,),
    Fn.ASINH: (lambda y, x: 1 / x.apply(Fn.HYPOT, 1),),
    Fn.ACOSH: (lambda y, x: _rsqrt(x - 1) * _rsqrt(x + 1),),
    Fn.ATANH: (lambda y, x: 1 / ((1 - x) * (1 + x)),),
    Fn.ERF: (lambda y, x: exp(-(x * x)) * _ERF_SLOPE,),
    Fn.ERFC: (lambda y, x: exp(-(x * x)) * -_ERF_SLOPE,),
    Fn.ERFINV: (lambda y, x: exp(y * y) * (1 / _ERF_SLOPE),),
    Fn.LGAMMA: (lambda y, x: digamma(x),),
    Fn.J0: (lambda y, x: -x.apply(Fn.J1),),
    Fn.J1: (lambda y, x: x.apply(Fn.J0) - _over(y, x, 0.5),),
    Fn.I0: (lambda y, x: x.apply(Fn.I1),),
    Fn.I1: (lambda y, x: x.apply(Fn.I0) - _over(y, x, 0.5),),
}

REGULAR = frozenset({
    Fn.ADD, Fn.SUB, Fn.MUL, Fn.FMA, Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN, Fn.NEG, Fn.ABS, Fn.SELECT, Fn.COPYSIGN,
    Fn.FLOOR, Fn.CEIL, Fn.ROUND, Fn.TRUNC, Fn.SIN, Fn.COS, Fn.SINPI, Fn.COSPI, Fn.ATAN, Fn.TANH, Fn.ERF, Fn.ERFC,
})  # fmt: skip
"""The functions that, with their derivatives, are finite on operands of any ordinary size."""


def partials_of(op: ops.Elementwise) -> list[tuple[Value, Partial]]:
    """The values through which the result changes, each with its partial derivative.

    For `a / (c + exp(u))`, as in a sigmoid, they are `a` and `u`: the tangent of `exp(u)` overflows before it does.
    """
    partials = list(zip(op.inputs, PARTIALS[op.fn], strict=True))
    match op:
        case ops.Elementwise(Fn.DIV, (_, Value(producer=ops.Elementwise(Fn.ADD, terms)))):
            for constant, growing in terms, terms[::-1]:
                match ops.constant_of(constant), growing.producer:
                    case float(offset), ops.Elementwise(Fn.EXP | Fn.EXP2) as power if offset > 0:
                        partials[1] = power.inputs[0], functools.partial(_logistic_slope, offset, power)
    return partials


def _logistic_slope(offset: float, power: ops.Elementwise, y: Term, a: Term, b: Term) -> Term:
    growing = Term(y.builder, power.result).cast(y.dtype)
    share = where(growing > offset, 1 - (1 / b) * offset, growing * (1 / b))  # `growing / b`, even if both are infinite
    return y * share * (-1 if power.fn is Fn.EXP else -math.log(2))
