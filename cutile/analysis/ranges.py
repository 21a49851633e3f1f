"""Bounds on the elements of every integer and boolean value, by interval arithmetic.

A result that may wrap, or that is undefined for some operands, has the whole range of its dtype.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from cutile.base.dtypes import DType, bool_, integer_range
from cutile.ir import Block, Fn, Kernel, Op, Parameter, Value, View, ops
from cutile.ir.functions import COMPARISONS

_MAX_GRID_EXTENTS = (1 << 31) - 1, 65535, 65535  # CUDA's own, since other launchers start exported kernels


class Range(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @staticmethod
    @functools.cache
    def of(dtype: DType) -> Range:
        whole = integer_range(dtype)
        return Range(whole[0], whole[-1])

    @property
    def only(self) -> int | None:
        """The range's one member, if it has no other."""
        return self.low if self.low == self.high else None

    def fits(self, dtype: DType) -> bool:
        whole = Range.of(dtype)
        return whole.low <= self.low and self.high <= whole.high

    def hull(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))

    def at_least(self, minimum: int | None) -> Range:
        return self if minimum is None else Range(max(self.low, minimum), self.high)

    def multiples_of(self, divisor: int) -> Range:
        return Range(self.low + -self.low % divisor, self.high - self.high % divisor)


class Ranges:
    def __init__(self, kernel: Kernel) -> None:
        self._known = {p.value: _promised(p) for p in kernel.parameters if has_range(p.value)}
        self._visit(kernel.body)

    def __getitem__(self, value: Value) -> Range:
        return self._known.get(value) or Range.of(value.dtype)

    def learn(self, op: Op) -> None:
        """Takes in an op without blocks that a pass has just built."""
        if len(op.results) == 1 and has_range(op.result):
            derived = self._derive(op)
            self._known[op.result] = derived if derived and derived.fits(op.result.dtype) else self._wrapped(op)

    def never_wraps(self, op: ops.Elementwise | ops.Cast) -> bool:
        """Whether an integer op gives what it would on unbounded integers."""
        derived = self._derive(op)
        return derived is not None and derived.fits(op.result.dtype)

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, ops.For | ops.Loop):
                self._visit_loop(op)
            elif isinstance(op, ops.If):
                self._visit(op.then)
                self._visit(op.otherwise)
                for result, first, second in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
                    if has_range(result):
                        self._known[result] = self[first].hull(self[second])
            else:
                self.learn(op)

    def _visit_loop(self, loop: ops.For | ops.Loop) -> None:
        """A bound that the body does not keep is given up, so few rounds reach the fixed point."""
        if isinstance(loop, ops.For):
            start, last, step = self[loop.start], self[loop.stop].high - 1, self[loop.step].only
            if step and start.only is not None:
                last -= (last - start.low) % step
            self._known[loop.counter] = Range(start.low, max(start.low, last))
        all_slots = zip(loop.carried, loop.initial, loop.next_values, loop.results, strict=True)
        slots = [slot for slot in all_slots if has_range(slot[0])]
        assumed, found = None, {carried: self[initial] for carried, initial, _, _ in slots}
        while found != assumed:
            assumed = found
            self._known.update(assumed)
            self._visit(loop.body)
            found = {x: _widened(assumed[x], self[following], x.dtype) for x, _, following, _ in slots}
        self._known.update((result, found[carried]) for carried, _, _, result in slots)

    def _derive(self, op: Op) -> Range | None:
        """The range of the result before it wraps."""
        match op:
            case ops.Constant():
                return Range(int(op.value), int(op.value))
            case ops.Iota():
                return Range(0, op.result.type.size - 1)
            case ops.BlockIndex():
                return Range(0, _MAX_GRID_EXTENTS[op.axis] - 1)
            case ops.GridExtent():
                return Range(1, _MAX_GRID_EXTENTS[op.axis])
            case ops.Assume():
                return self[op.source].at_least(op.minimum)
            case ops.Cast() if has_range(op.source):
                return self[op.source]
            case ops.Bitcast() if has_range(op.source) and op.source.shape == op.result.shape:
                return self[op.source]
            case ops.Elementwise() if all(map(has_range, op.inputs)):
                return _of_function(op.fn, [self[value] for value in op.inputs], op.result.dtype)
            case ops.Concat():
                return self[op.first].hull(self[op.second])
        return self[op.source] if isinstance(op, View | ops.Extract | ops.Take) else None

    def _wrapped(self, op: Op) -> Range:
        """A product keeps its factors of two as it wraps, which leaves room to add an `arange` to it."""
        whole = Range.of(op.result.dtype)
        if isinstance(op, ops.Elementwise) and op.fn is Fn.MUL:
            return whole.multiples_of(max(factor & -factor for factor in (self[x].only or 1 for x in op.inputs)))
        return whole


def has_range(value: Value) -> bool:
    return value.dtype.is_integer or value.dtype is bool_


def _promised(parameter: Parameter) -> Range:
    if parameter.constant is not None:
        return Range(parameter.constant, parameter.constant)
    return Range.of(parameter.value.dtype).at_least(parameter.minimum).multiples_of(parameter.divisible_by)


def _widened(assumed: Range, found: Range, dtype: DType) -> Range:
    whole = Range.of(dtype)
    low = assumed.low if found.low >= assumed.low else 0 if found.low >= 0 else whole.low
    return Range(low, assumed.high if found.high <= assumed.high else whole.high)


def _of_function(fn: Fn, inputs: list[Range], dtype: DType) -> Range | None:
    a, b = inputs[0], inputs[-1]
    match fn:
        case Fn.ADD | Fn.SUB | Fn.MUL:
            return _at_corners(getattr(operator, fn.label), a, b)
        case Fn.MIN | Fn.MAX:
            return _at_corners(min if fn is Fn.MIN else max, a, b)
        case Fn.FLOORDIV if b.low > 0:
            return _at_corners(operator.floordiv, a, b)
        case Fn.CEILDIV if b.low > 0:
            return _at_corners(lambda x, y: -(-x // y), a, b)
        case Fn.MOD if b.low > 0:
            return Range(0, min(a.high, b.high - 1) if a.low >= 0 else b.high - 1)
        case Fn.SHL | Fn.SHR if b.low >= 0 and b.high < dtype.bitwidth:
            return _at_corners(operator.lshift if fn is Fn.SHL else operator.rshift, a, b)
        case Fn.AND if a.low >= 0 or b.low >= 0:
            low = a.low & b.low if dtype is bool_ else 0
            return Range(low, min(x.high for x in (a, b) if x.low >= 0))
        case Fn.OR | Fn.XOR if a.low >= 0 and b.low >= 0:
            return Range(max(a.low, b.low) if fn is Fn.OR else 0, (1 << max(a.high, b.high).bit_length()) - 1)
        case Fn.NOT if dtype is bool_:
            return Range(1 - a.high, 1 - a.low)
        case Fn.NEG:
            return Range(-a.high, -a.low)
        case Fn.ABS:
            return Range(0, max(-a.low, a.high))
        case Fn.SELECT:
            return inputs[1].hull(b)
        case Fn.EQ | Fn.NE:
            return Range(int(fn is Fn.NE), int(fn is Fn.NE)) if a.high < b.low or b.high < a.low else None
    return _at_corners(getattr(operator, fn.label), a, b) if fn in COMPARISONS else None


def _at_corners(function: Callable[[int, int], int], a: Range, b: Range) -> Range:
    """The range of a function that is monotonic in each operand while the other is fixed."""
    results = function(a.low, b.low), function(a.low, b.high), function(a.high, b.low), function(a.high, b.high)
    return Range(int(min(results)), int(max(results)))
