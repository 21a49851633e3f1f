"""IR values with Python's operators, for code that is a formula and should read as one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from cutile.base import floats
from cutile.base.dtypes import DType, wrap_integer
from cutile.ir.builder import Builder
from cutile.ir.core import Value
from cutile.ir.functions import Fn

Operand: TypeAlias = "Term | int | float"


def _operator(fn: Fn) -> Callable[[Term, Operand], Term]:
    return lambda self, other: self.apply(fn, other)


def _reflected(fn: Fn) -> Callable[[Term, Operand], Term]:
    return lambda self, other: self.like(other).apply(fn, self)


class Term:
    """A value, and the builder that its operators append to. Nothing promotes: a plain number takes the term's type."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self.value = value

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def like(self, x: Operand) -> Term:
        """`x` as a term. A number is rounded or wrapped to this term's dtype, and fills its shape."""
        if isinstance(x, Term):
            return x
        dtype = self.dtype
        exact = floats.round_to(x, dtype) if dtype.is_float else wrap_integer(int(x), dtype)
        return Term(self.builder, self.builder.constant(exact, dtype, self.value.shape))

    def apply(self, fn: Fn, *others: Operand) -> Term:
        return Term(self.builder, self.builder.apply(fn, self.value, *(self.like(x).value for x in others)))

    def cast(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.cast(self.value, dtype))

    def bitcast(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.bitcast(self.value, dtype))

    def fma(self, factor: Operand, addend: Operand) -> Term:
        return self.apply(Fn.FMA, factor, addend)

    def copysign(self, sign: Operand) -> Term:
        return self.apply(Fn.COPYSIGN, sign)

    def equals(self, other: Operand) -> Term:
        return self.apply(Fn.EQ, other)

    def differs_from(self, other: Operand) -> Term:
        return self.apply(Fn.NE, other)

    def __neg__(self) -> Term:
        return self.apply(Fn.NEG)

    def __abs__(self) -> Term:
        return self.apply(Fn.ABS)

    def __invert__(self) -> Term:
        return self.apply(Fn.NOT)

    __add__, __radd__ = _operator(Fn.ADD), _reflected(Fn.ADD)
    __sub__, __rsub__ = _operator(Fn.SUB), _reflected(Fn.SUB)
    __mul__, __rmul__ = _operator(Fn.MUL), _reflected(Fn.MUL)
    __truediv__, __rtruediv__ = _operator(Fn.DIV), _reflected(Fn.DIV)
    __and__, __or__, __xor__ = _operator(Fn.AND), _operator(Fn.OR), _operator(Fn.XOR)
    __lshift__, __rshift__ = _operator(Fn.SHL), _operator(Fn.SHR)
    __lt__, __le__, __gt__, __ge__ = _operator(Fn.LT), _operator(Fn.LE), _operator(Fn.GT), _operator(Fn.GE)


def where(condition: Term, chosen: Operand, other: Operand) -> Term:
    """One of the two choices must be a term."""
    typed = chosen if isinstance(chosen, Term) else other
    assert isinstance(typed, Term)
    return condition.apply(Fn.SELECT, typed.like(chosen), typed.like(other))


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The polynomial with these coefficients, the constant one first, by Horner's rule."""
    *lower, highest = coefficients
    return functools.reduce(lambda total, c: total.fma(x, c), reversed(lower), x.like(highest))


def sqrt(x: Term) -> Term:
    return x.apply(Fn.SQRT)


def exp(x: Term) -> Term:
    return x.apply(Fn.EXP)


def log(x: Term) -> Term:
    return x.apply(Fn.LOG)


def log1p(x: Term) -> Term:
    return x.apply(Fn.LOG1P)


def sin(x: Term) -> Term:
    return x.apply(Fn.SIN)


def cos(x: Term) -> Term:
    return x.apply(Fn.COS)
