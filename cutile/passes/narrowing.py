"""Makes index arithmetic cheaper where ranges allow: 32 bits for 64, no signs in a division, no test that is decided.

Assumes valid IR, whose extents are powers of two. Guarantees that no result changes. A dividend that is a scalar plus a
small tile is divided in two parts, so that only the scalar needs a wide or signed division:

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
_MAX_BASE, _MAX_OFFSET = 1 << 62, 1 << 29

_Sum = tuple[Value | None, Value | None]
"""An int64 scalar and a tile whose sum, without wrapping, is some value. None stands for zero."""


def narrow_indices(kernel: Kernel) -> None:
    ranges, quotients = Ranges(kernel), dict[Value, _Sum]()

    def narrow(builder: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.Elementwise) and all(map(has_range, op.inputs)):
            return _Narrowing(builder, ranges, quotients).cheaper(op)
        if isinstance(op, ops.IndexedAccess) and op.check_bounds:
            op.indices = tuple(map(_Narrowing(builder, ranges, quotients).checked_index, op.indices, op.array.shape))
        return None

    rewrite(kernel.body, narrow)


class _Narrowing(Builder):
    def __init__(self, builder: Builder, ranges: Ranges, quotients: dict[Value, _Sum]) -> None:
        super().__init__(builder.block, builder.location)
        self._ranges, self._quotients = ranges, quotients

    def add(self, op: Op, *types: TileType) -> tuple[Value, ...]:
        results = super().add(op, *types)
        self._ranges.learn(op)
        return results

    def cheaper(self, op: ops.Elementwise) -> Value | None:
        ranges, result, dtype = self._ranges, op.result, op.inputs[-1].dtype
        if result.dtype is bool_ and (truth := ranges[result].only) is not None:
            return self.constant(truth, bool_, result.shape)
        if (
            op.fn in (Fn.FLOORDIV, Fn.MOD)
            and dtype in (int32, int64, uint32)
            and (cheaper := self._division(op.fn, *op.inputs))
        ):
            return cheaper
        fits = all(ranges[value].fits(int32) for value in (*op.inputs, result))
        if dtype is int64 and op.fn in _NARROWED and fits and result.type.size > 1:
            narrow = dataclasses.replace(op, inputs=tuple(self._as(int32, value) for value in op.inputs))
            return self.cast(self.value(narrow, bool_ if op.fn in COMPARISONS else int32, result.shape), result.dtype)
        return None

    def checked_index(self, index: Value, extent: Value) -> Value:
        """An int32 index that is the same inside the extent, and outside it elsewhere."""
        if index.dtype is not int64 or index.type.size == 1 or not self._ranges[extent].fits(int32):
            return index
        if self._ranges[index].fits(int32):
            return self._as(int32, index)
        base, offsets = self._split(index)
        if base is None:
            return index
        span = self._ranges[offsets] if offsets else Range(0, 0)
        if max(-span.low, span.high) >= _MAX_OFFSET:
            return index
        # A sum that then passes the end of int32 wraps to below zero.
        is_near = self.apply(Fn.AND, self.apply(Fn.GT, base, -_MAX_OFFSET), self.apply(Fn.LT, base, 5 * _MAX_OFFSET))
        narrow = self.broadcast(self.apply(Fn.SELECT, is_near, self.cast(base, int32), -_MAX_OFFSET), index.shape)
        return self.apply(Fn.ADD, narrow, self._as(int32, offsets)) if offsets else narrow

    def _as(self, dtype: DType, value: Value) -> Value:
        """The low bits of a value. Constants stay constants, which a back end divides by more cheaply."""
        if (number := ops.constant_of(value)) is not None:
            return self.constant(number, dtype, value.shape)
        match value.producer if dtype.bitwidth <= value.dtype.bitwidth else None:  # else its own sign would extend it
            case ops.Cast(source) if source.dtype.is_integer and source.dtype.bitwidth < value.dtype.bitwidth:
                return self.cast(source, dtype)
        return self.cast(value, dtype)

    def _division(self, fn: Fn, dividend: Value, divisor: Value) -> Value | None:
        ranges, dtype = self._ranges, dividend.dtype
        span, divisors = ranges[dividend], ranges[divisor]
        if divisors.only is not None and (divisors.only <= 0 or divisors.only.bit_count() == 1):
            return None
        if 0 <= span.low <= span.high < divisors.low:
            return dividend if fn is Fn.MOD else self.constant(0, dtype, dividend.shape)
        is_plain = divisors.low > 0 and (span.fits(uint32) or (span.fits(int32) and divisors.only))
        if not is_plain and dividend.type.size > 1 and (in_parts := self._division_in_parts(fn, dividend, divisor)):
            return in_parts
        unsigned = uint32 if span.fits(uint32) and divisors.fits(uint32) else unsigned_of_width(dtype.bitwidth)
        if span.low < 0 or divisors.low <= 0 or unsigned is dtype:
            return None
        return self.cast(self.apply(fn, self._as(unsigned, dividend), self._as(unsigned, divisor)), dtype)

    def _division_in_parts(self, fn: Fn, dividend: Value, divisor: Value) -> Value | None:
        """With `s = n - 1`, `a // -n` is `-((a + s) // n)`, and `a % -n` is `(a + s) % n - s`."""
        ranges, shape = self._ranges, dividend.shape
        (base, offsets), (unit, varying) = self._split(dividend), self._split(divisor)
        if base is None or offsets is None or unit is None or varying is not None or not ranges[unit].fits(int32):
            return None
        span, has_sign = ranges[offsets], ranges[unit].low <= 0
        if span.high - span.low > _MAX_OFFSET or max(-ranges[base].low, ranges[base].high) > _MAX_BASE:
            return None
        base = self.apply(Fn.ADD, base, span.low)
        offsets = self.cast(self.apply(Fn.SUB, offsets, span.low), uint32)
        if has_sign:
            is_negative, unit = self.apply(Fn.LT, unit, 0), self.apply(Fn.MAX, self.apply(Fn.ABS, unit), 1)
            shift = self.apply(Fn.SELECT, is_negative, self.apply(Fn.SUB, unit, 1), 0)
            base = self.apply(Fn.ADD, base, shift)
        rest, size = (self.broadcast(self._as(uint32, x), shape) for x in (self.apply(Fn.MOD, base, unit), unit))
        part = self.cast(self.apply(fn, self.apply(Fn.ADD, rest, offsets), size), int32)
        if fn is Fn.MOD:
            part = self.apply(Fn.SUB, part, self.broadcast(self.cast(shift, int32), shape)) if has_sign else part
            return self.cast(part, dividend.dtype)
        whole = self.apply(fn, base, unit)
        if ranges[unit].only is None:  # as the remainder is below the divisor, this only tells the range
            part = self.apply(Fn.MAX, self.apply(Fn.MIN, part, span.high - span.low), 0)
        if has_sign:
            whole = self.apply(Fn.SELECT, is_negative, self.apply(Fn.NEG, whole), whole)
            part = self.apply(Fn.SELECT, self.broadcast(is_negative, shape), self.apply(Fn.NEG, part), part)
        terms = self.broadcast(self.cast(whole, dividend.dtype), shape), self.cast(part, dividend.dtype)
        self._quotients[quotient := self.apply(Fn.ADD, *terms)] = whole, part
        return quotient

    def _split(self, value: Value, depth: int = _MAX_DEPTH) -> _Sum:
        op, ranges = value.producer, self._ranges
        if value in self._quotients:
            return self._quotients[value]
        if ranges[value].fits(int64) and (number := ranges[value].only) is not None:
            return self.constant(number, int64), None
        if ranges[value].fits(int64) and value.type.size == 1:
            return self.cast(self.reshape(value, ()), int64), None
        if depth and isinstance(op, View):
            scalar, tile = self._split(op.source, depth - 1)
            return scalar, tile and self.value(clone_op(op, {op.source: tile}), tile.dtype, value.shape)
        if depth and isinstance(op, ops.Cast) and op.source.dtype.is_integer and ranges.never_wraps(op):
            return self._split(op.source, depth - 1)
        if depth and isinstance(op, ops.Elementwise) and op.fn is Fn.ADD and ranges.never_wraps(op):
            (a, x), (b, y) = (self._split(each, depth - 1) for each in op.inputs)
            scalar, tile = self._sum(a, b), self._sum(x, y)
            sums = (total.producer for total, is_new in ((scalar, a and b), (tile, x and y)) if total and is_new)
            if all(isinstance(each, ops.Elementwise) and ranges.never_wraps(each) for each in sums):
                return scalar, tile
        return None, self._as(int32, value) if ranges[value].fits(int32) else value

    def _sum(self, a: Value | None, b: Value | None) -> Value | None:
        if a and b:
            dtype = a.dtype if a.dtype is b.dtype else int64
            return self.apply(Fn.ADD, self.cast(a, dtype), self.cast(b, dtype))
        return a or b
