"""What the mathematical functions are built from: argument reduction, polynomials, and the C library."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction

from cutile.backends.cpu.llvm.flow import Variable, when
from cutile.backends.cpu.llvm.lanes import Lanes, call, fma, where
from cutile.backends.cpu.llvm.memory import lane_by_lane
from cutile.backends.cpu.numerics.conversions import format_of

BITS_FOR_FLOAT32 = 34  # of a float64 result that will be rounded to float32


def from_c_library(name: str, *operands: Lanes) -> Lanes:
    doubles = (x.to("double") for x in operands)
    return lane_by_lane(lambda *scalars: call("double", name, scalars), *doubles).to(operands[0].kind)


def except_where(is_hard: Lanes, usual: Lanes, otherwise: Callable[[], Lanes]) -> Lanes:
    """Computes `otherwise` only for a vector that needs it."""
    result = Variable.holding(usual)
    with when(is_hard.any(), seldom=True):
        result.set(where(is_hard, otherwise(), usual))
    return result.get()


def precision(x: Lanes) -> int:
    return format_of(x).fraction_bits + 3


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def series(x: Lanes, coefficient: Callable[[int], float], radius: float, bits: int) -> Lanes:
    """Up to the first term that stays below 2^-bits within the radius."""
    terms = next(k for k in itertools.count(1) if abs(coefficient(k)) * radius**k < 2.0**-bits)
    return polynomial(x, [coefficient(k) for k in range(terms)])


def parts_of(number: Fraction, like: Lanes, count: int = 2) -> list[float]:
    """Floats that add up to a number with `count` times their precision."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(like.like(float(number - sum(map(Fraction, parts)))).known or 0))
    return parts


def reduce(x: Lanes, unit: Fraction, parts: int = 2) -> tuple[Lanes, Lanes, Lanes]:
    """The nearest multiple of a unit, as an integer and as a float, and the rest."""
    shifter = x.like(1.5 * 2.0 ** format_of(x).fraction_bits)  # in a sum with it, the last bit counts ones
    shifted = fma(x, float(1 / unit), shifter)
    multiple = shifted - shifter
    for part in filter(None, parts_of(unit, x, parts)):
        x = fma(multiple, -part, x)
    return shifted.bits - shifter.bits, multiple, x


def ordered_two_sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    """Dekker's: the rounded sum and its exact error."""
    total = larger + smaller
    return total, smaller - (total - larger)


def two_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded product and its exact error."""
    product = a * b
    return product, fma(a, b, -product)
