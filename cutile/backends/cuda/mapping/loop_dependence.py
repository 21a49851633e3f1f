"""Proves that an access has no loop-carried dependence: no two iterations reach the same element of its array.

    store(x, (i,), tile)                   each iteration has its own tile
    scatter(x, i * 32 + arange(32), tile)  likewise, since the index moves on by its own width
    scatter(x, i * 16 + arange(32), tile)  no proof

Spreading needs that to run iterations side by side, and prefetching to start a load before an earlier store.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from cutile.analysis.facts import Facts
from cutile.analysis.ranges import Ranges
from cutile.backends.cuda.mapping.reordering import Reordering
from cutile.backends.cuda.self_overlap import may_overlap_itself
from cutile.base.dtypes import int32
from cutile.ir import Fn, Value, View, ops
from cutile.ir.ops import tile_of

_MAX_DEPTH = 12  # of the index expressions that are taken apart


@dataclass(frozen=True)
class Partition:
    """A proof that each iteration of a loop reaches elements of its own.

    Accesses with equal partitions divide the array in the same way. The proof holds while `scale` times the span of
    the counter fits in int32, since indices wrap.
    """

    key: Hashable
    scale: int = 1

    def holds_over(self, span: int, loop: ops.For) -> bool:
        return self.scale * span < 1 << 31 or (self.scale == 1 and loop.counter.dtype is int32)


def partition_of(access: ops.Access, loop: ops.For, facts: Facts, reordering: Reordering) -> Partition | None:
    """Finds an axis along which the access moves on by at least its own width, or the pair `i // n`, `i % n`."""
    array, forms = access.array, _LinearForms(loop, facts.ranges)
    least_step = max(facts.ranges[loop.step].low, facts[loop.step].divisor)  # it is positive, whatever its range says
    if may_overlap_itself(access, reordering.kernel, reordering.aliasing):
        return None
    if not all(map(forms.is_invariant, (array.pointer, *array.strides))):
        return None
    if isinstance(access, ops.TileAccess):
        axes = list(zip(access.index, access.steps, tile_of(access).shape, strict=True))
    else:
        assert isinstance(access, ops.IndexedAccess)
        axes = [(index, 1, 1) for index in access.indices]
    parts: dict[Value, dict[Fn, Hashable]] = {}
    for axis, (index, step, extent) in enumerate(axes):
        form, place = forms.of(index), (axis, index, step, extent)
        if (abs(form.scale) * least_step - form.width) * step >= extent:
            return Partition((array.pointer, array.strides, place), abs(form.scale))
        match ops.unviewed(index).producer if step >= extent else None:
            case ops.Elementwise(Fn.FLOORDIV | Fn.MOD as fn, (loop.counter, divisor)) if forms.is_invariant(divisor):
                parts.setdefault(divisor, {})[fn] = place
    pair = next((frozenset(found.values()) for found in parts.values() if len(found) == 2), None)
    return Partition((array.pointer, array.strides, pair)) if pair else None


@dataclass(frozen=True)
class _LinearForm:
    """Modulo 2 ** 32, a tile is `scale` times the counter plus numbers from one fixed interval of this `width`."""

    scale: int
    width: int


class _LinearForms:
    def __init__(self, loop: ops.For, ranges: Ranges) -> None:
        self._counter, self._ranges = loop.counter, ranges
        self._varying = set(loop.body.arguments)
        for op in loop.body.walk():
            if op.effect or op.blocks or not self._varying.isdisjoint(op.operands()):
                self._varying.update(op.results, *(block.arguments for block in op.blocks))

    def is_invariant(self, value: Value) -> bool:
        return value not in self._varying

    def of(self, value: Value, depth: int = _MAX_DEPTH) -> _LinearForm:
        if value is self._counter:
            return _LinearForm(1, 0)
        if self.is_invariant(value) and value.type.size == 1:
            return _LinearForm(0, 0)
        match value.producer if depth and value.dtype.bitwidth >= 32 else None:
            case View(source=source) | ops.Cast(source) | ops.Assume(source) if source.dtype.is_integer:
                return self.of(source, depth - 1)
            case ops.Elementwise(Fn.ADD | Fn.SUB as fn, inputs):
                a, b = (self.of(each, depth - 1) for each in inputs)
                return _LinearForm(a.scale + (b.scale if fn is Fn.ADD else -b.scale), a.width + b.width)
            case ops.Elementwise(Fn.MUL, inputs):
                for tile, factor in (inputs, inputs[::-1]):
                    if (constant := self._ranges[factor].only) is not None:
                        form = self.of(tile, depth - 1)
                        return _LinearForm(form.scale * constant, form.width * abs(constant))
        return _LinearForm(0, self._ranges[value].high - self._ranges[value].low)
