"""Makes index arithmetic cheaper where ranges allow: 32 bits for 64, no signs in a division, no test that is decided.

Assumes valid IR, whose extents are powers of two. Guarantees that no result changes. A wide dividend that is a scalar
plus a small tile is divided in two parts, so that only the scalar needs a wide division:

    (base + offsets) // n   ->   base // n + (base % n + offsets) // n
    (base + offsets) % n    ->   (base % n + offsets) % n

Leaves dead code behind.
"""

from __future__ import annotations

import dataclasses

from cutile.analysis.ranges import Range, Ranges, has_range
from cutile.base.dtypes import DType, bool_, int32, int64, uint32, unsigned_of_width
from cutile.ir import Builder, Fn, Kernel, Op, TileType, Value, View, ops
from cutile.ir.functions import COMPARISONS
from cutile.ir.rewriting import clone_op, rewrite

_NARROWED = frozenset({Fn.ADD, Fn.SUB, Fn.MUL, Fn.MIN, Fn.MAX, Fn.FLOORDIV, Fn.MOD, Fn.CEILDIV, *COMPARISONS})
_MAX_DEPTH = 8  # of the sums that are searched for a scalar


def narrow_indices(kernel: Kernel) -> None:
    ranges = Ranges(kernel)

    def narrow(builder: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.Elementwise) and op.result.type.size > 1 and all(map(has_range, op.inputs)):
            return _Narrowing(builder, ranges).cheaper(op)
        return None

    rewrite(kernel.body, narrow)


class _Narrowing(Builder):
    def __init__(self, builder: Builder, ranges: Ranges) -> None:
        super().__init__(builder.block, builder.location)
        self._ranges = ranges

    def add(self, op: Op, *types: TileType) -> tuple[Value, ...]:
        results = super().add(op, *types)
        self._ranges.learn(op)
        return results

    def cheaper(self, op: ops.Elementwise) -> Value | None:
        ranges, result, dtype = self._ranges, op.result, op.inputs[-1].dtype
        if result.dtype is bool_ and (truth := ranges[result].only) is not None:
            return self.constant(truth, bool_, result.shape)
        if op.fn in (Fn.FLOORDIV, Fn.MOD) and dtype.bitwidth >= 32 and (cheaper := self._division(op.fn, *op.inputs)):
            return cheaper
        fits = all(ranges[value].fits(int32) for value in (*op.inputs, result))
        if dtype is int64 and op.fn in _NARROWED and fits:
            narrow = dataclasses.replace(op, inputs=tuple(self._as(int32, value) for value in op.inputs))
            return self.cast(self.value(narrow, bool_ if op.fn in COMPARISONS else int32, result.shape), result.dtype)
        return None

    def _as(self, dtype: DType, value: Value) -> Value:
        """The low bits of a value. Constants stay constants, which a back end divides by more cheaply."""
        if (number := ops.constant_of(value)) is not None:
            return self.constant(number, dtype, value.shape)
        match value.producer:
            case ops.Cast(source) if source.dtype.is_integer and source.dtype.bitwidth < value.dtype.bitwidth:
                return self.cast(source, dtype)
        return self.cast(value, dtype)

    def _division(self, fn: Fn, dividend: Value, divisor: Value) -> Value | None:
        ranges, dtype = self._ranges, dividend.dtype
        span, divisors = ranges[dividend], ranges[divisor]
        if divisors.low <= 0 or (divisors.only or 3).bit_count() == 1:
            return None
        if span.low >= 0 and span.high < divisors.low:
            return dividend if fn is Fn.MOD else self.constant(0, dtype, dividend.shape)
        is_wide = dtype.bitwidth > 32 and not span.fits(uint32)
        if is_wide and (in_parts := self._division_in_parts(fn, dividend, divisor)):
            return in_parts
        unsigned = uint32 if span.fits(uint32) and divisors.fits(uint32) else unsigned_of_width(dtype.bitwidth)
        if span.low < 0 or unsigned is dtype:
            return None
        return self.cast(self.apply(fn, self._as(unsigned, dividend), self._as(unsigned, divisor)), dtype)

    def _division_in_parts(self, fn: Fn, dividend: Value, divisor: Value) -> Value | None:
        (base, offsets), (unit, varying) = self._split(dividend), self._split(divisor)
        if base is None or offsets is None or unit is None or varying is not None:
            return None
        span = self._ranges[offsets]
        sums = Range(span.low, span.high + self._ranges[divisor].high)
        narrow = uint32 if sums.fits(uint32) else int32
        if not (sums.fits(narrow) and self._ranges[divisor].fits(narrow)):
            return None
        shape, dtype = dividend.shape, dividend.dtype
        rest = self.broadcast(self.cast(self.apply(Fn.MOD, base, unit), narrow), shape)
        part = self.apply(fn, self.apply(Fn.ADD, rest, self._as(narrow, offsets)), self._as(narrow, divisor))
        if fn is Fn.MOD:
            return self.cast(part, dtype)
        return self.apply(Fn.ADD, self.broadcast(self.apply(fn, base, unit), shape), self.cast(part, dtype))

    def _split(self, value: Value, depth: int = _MAX_DEPTH) -> tuple[Value | None, Value | None]:
        """A scalar and a tile whose sum, without wrapping, is the value. None stands for zero."""
        op = value.producer
        if (number := ops.constant_of(value)) is not None:
            return self.constant(number, value.dtype), None
        if value.type.size == 1:
            return self.reshape(value, ()), None
        if depth and isinstance(op, View):
            scalar, tile = self._split(op.source, depth - 1)
            return scalar, tile and self.value(clone_op(op, {op.source: tile}), value.dtype, value.shape)
        if depth and isinstance(op, ops.Elementwise) and op.fn is Fn.ADD and self._ranges.never_wraps(op):
            scalars, tiles = zip(*(self._split(each, depth - 1) for each in op.inputs), strict=True)
            sums = [self.apply(Fn.ADD, *pair) if all(pair) else pair[0] or pair[1] for pair in (scalars, tiles)]
            added = [x.producer for x, pair in zip(sums, (scalars, tiles), strict=True) if all(pair)]
            if all(map(self._ranges.never_wraps, added)):
                return sums[0], sums[1]
        return None, value
