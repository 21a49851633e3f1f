"""Scalar tests which show that every lane of a mask is true, or that every lane is false.

`j * 128 + arange(128) < n` is true throughout if `j * 128 + 127 < n` and that sum does not wrap. Each side of a
comparison must be scalars plus offsets that are known at compile time. The extents need not be powers of two.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from cutile.base.dtypes import DType, integer_range, wrap_integer
from cutile.ir import Builder, Fn, Value, View, ops
from cutile.ir.functions import MIRRORED

_MAX_DEPTH = 12  # of the expressions that are looked into
_NEGATED = {Fn.LT: Fn.GE, Fn.LE: Fn.GT, Fn.GT: Fn.LE, Fn.GE: Fn.LT}


class _Span(NamedTuple):
    """Integers that are a sum of scaled single elements, plus an offset from `low` to `high`. All of it may wrap."""

    terms: tuple[tuple[Value, int], ...]
    low: int
    high: int

    def plus(self, other: _Span) -> _Span:
        return _Span(self.terms + other.terms, self.low + other.low, self.high + other.high)

    def times(self, factor: int) -> _Span:
        ends = sorted((self.low * factor, self.high * factor))
        return _Span(tuple((value, scale * factor) for value, scale in self.terms), *ends)


class Test(NamedTuple):
    """Whether all of one span is below all of another, by `LT` or `LE`."""

    fn: Fn
    below: _Span
    above: _Span
    dtype: DType

    @property
    def operands(self) -> list[Value]:
        return [value for value, _ in self.below.terms + self.above.terms]

    @property
    def has_one_limit(self) -> bool:
        """Whether all lanes are compared with the same upper limit, as at an array's end."""
        return self.above.low == self.above.high

    def on(self, copies: Mapping[Value, Value]) -> Test:
        """The same test of copies of its operands."""
        below, above = (
            span._replace(terms=tuple((copies[value], scale) for value, scale in span.terms))
            for span in (self.below, self.above)
        )
        return self._replace(below=below, above=above)


def tests_for(mask: Value, truth: bool, depth: int = 0) -> list[Test] | None:
    """Tests which, if all hold, show that every lane equals `truth`. None if there are none that could."""
    match mask.producer if depth < _MAX_DEPTH else None:
        case View() as view:
            return tests_for(view.source, truth, depth + 1)
        case ops.Elementwise(Fn.NOT, (operand,)):
            return tests_for(operand, not truth, depth + 1)
        case ops.Elementwise(Fn.AND | Fn.OR as fn, operands):
            left, right = (tests_for(operand, truth, depth + 1) for operand in operands)
            return (left or right) if truth is (fn is Fn.OR) else (left and right and left + right)
        case ops.Elementwise(fn, (first, second)) if fn in _NEGATED and first.dtype.is_integer:
            return _tests_of_comparison(fn if truth else _NEGATED[fn], first, second)
    return None


def _tests_of_comparison(fn: Fn, left: Value, right: Value) -> list[Test] | None:
    if fn in (Fn.GT, Fn.GE):
        fn, left, right = MIRRORED[fn], right, left
    below, above, numbers = _span_of(left, 0), _span_of(right, 0), integer_range(left.dtype)
    if not (below and above and (below.terms or above.terms)):
        return None
    fits = all(offset in numbers for span in (below, above) for offset in (span.low, span.high))
    return [Test(fn, below, above, left.dtype)] if fits else None


def _span_of(tile: Value, depth: int) -> _Span | None:
    match tile.producer if depth < _MAX_DEPTH else None:
        case ops.Constant(number):
            return _Span((), int(number), int(number))
        case View() as view:
            return _span_of(view.source, depth + 1)
        case _ if tile.type.size == 1:
            return _Span(((tile, 1),), 0, 0)
        case ops.Iota():
            return _Span((), 0, tile.type.size - 1)
        case ops.Elementwise(Fn.ADD | Fn.SUB | Fn.MUL as fn, operands):
            left, right = (_span_of(operand, depth + 1) for operand in operands)
            if left and right and fn is not Fn.MUL:
                return left.plus(right.times(1 if fn is Fn.ADD else -1))
            for span, factor in ((left, right), (right, left)):
                if span and factor and not factor.terms and factor.low == factor.high:
                    return span.times(factor.low)
    return None


def all_hold(build: Builder, tests: Iterable[Test]) -> Value:
    """A bool scalar."""
    conditions = [condition for test in tests for condition in _conditions(build, test)]
    return functools.reduce(functools.partial(build.apply, Fn.AND), conditions)


def _conditions(build: Builder, test: Test) -> Iterator[Value]:
    numbers, ends = integer_range(test.dtype), []
    for span, offset in ((test.below, test.below.high), (test.above, test.above.low)):
        base = build.constant(0, test.dtype)
        for value, scale in span.terms:
            term = build.apply(Fn.MUL, build.reshape(value, ()), wrap_integer(scale, test.dtype))
            base = build.apply(Fn.ADD, base, term)
        if span.high > 0:
            yield build.apply(Fn.LE, base, numbers[-1] - span.high)
        if span.low < 0:
            yield build.apply(Fn.GE, base, numbers[0] - span.low)
        ends.append(build.apply(Fn.ADD, base, offset))
    yield build.apply(test.fn, *ends)
