"""Runs a kernel's index arithmetic on the host, for all blocks and iterations at once.

This is the inspector of the inspector-executor method. Where a proof by algebra would stop at the first swizzle, the
values themselves show which elements each block touches. What depends on the contents of an array is unknown.

A value is a NumPy array with an axis for each enclosing loop, innermost first, and then the grid's z, y and x.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cutile.autodiff.program.arrays import Dimension
from cutile.base.dtypes import bool_, integer_range
from cutile.ir import Block, Fn, LoopLike, Op, Shape, Value, ops

Integers: TypeAlias = NDArray[np.int64]

MOST_INSTANCES = 1 << 22
"""Of one op. Beyond this the inspector would take longer than it saves."""

_FUNCTIONS: dict[Fn, Callable[..., Any]] = {
    Fn.ADD: np.add, Fn.SUB: np.subtract, Fn.MUL: np.multiply, Fn.NEG: np.negative, Fn.ABS: np.abs,
    Fn.FLOORDIV: np.floor_divide, Fn.CEILDIV: lambda a, b: -(-a // b), Fn.MOD: np.mod,
    Fn.MIN: np.minimum, Fn.MAX: np.maximum, Fn.SHL: np.left_shift, Fn.SHR: np.right_shift,
    Fn.AND: np.bitwise_and, Fn.OR: np.bitwise_or, Fn.XOR: np.bitwise_xor, Fn.SELECT: np.where,
    Fn.EQ: np.equal, Fn.NE: np.not_equal, Fn.LT: np.less, Fn.LE: np.less_equal,
    Fn.GT: np.greater, Fn.GE: np.greater_equal,
}  # fmt: skip


@dataclass(frozen=True)
class Sizes:
    """What the host knows of one launch. Whatever is symbolic or lives on the device is left out."""

    grid_extents: tuple[int | None, ...]
    numbers: frozenset[tuple[Value, int]]
    """Extents of the arguments, and integer scalars."""

    @property
    def grid(self) -> Shape | None:
        known = tuple(extent for extent in self.grid_extents if extent is not None)
        return known if known == self.grid_extents else None


@dataclass(frozen=True)
class Affine:
    """An integer tile: its first element, and by how much it grows along each axis."""

    base: Integers
    slopes: tuple[int, ...]


@dataclass(frozen=True)
class Instances:
    """The times that an op runs."""

    shape: Shape
    may_run: NDArray[np.bool_]
    is_exact: bool
    """Whether it runs exactly when it may. A loop of unknown length counts as two iterations that may run."""
    loops: tuple[Op, ...] = ()


class Inspector:
    def __init__(self, block: Block, sizes: Sizes) -> None:
        self._numbers = dict(sizes.numbers)
        self._values: dict[Value, Affine] = {}
        self.grid = sizes.grid if sizes.grid and math.prod(sizes.grid) <= MOST_INSTANCES else None
        self.long_axes = {axis for axis, extent in enumerate(sizes.grid_extents) if extent != 1}
        self.instances: dict[Op, Instances] = {}
        """In the order of the program."""
        shape = self.grid[::-1] if self.grid else (1, 1, 2)
        with np.errstate(all="ignore"):
            self._visit(block, Instances(shape, np.ones((), np.bool_), self.grid is not None))

    def affine(self, value: Value) -> Affine | None:
        if isinstance(value, Dimension) and not value.is_stride:
            value = value.array.origin.extents[value.axis]
        if value in self._numbers:
            return Affine(np.asarray(self._numbers[value], np.int64), ())
        return self._values.get(value)

    def uniform(self, value: Value) -> Integers | None:
        """A scalar, or a tile whose elements are all equal."""
        known = self.affine(value)
        return None if known is None or any(known.slopes) else known.base

    def greatest(self, value: Value, at: Op) -> int | None:
        known = self.uniform(value)
        return None if known is None else int(np.where(self.instances[at].may_run, known, 0).max(initial=0))

    def _visit(self, block: Block, instances: Instances) -> None:
        for op in block.ops:
            self.instances[op] = instances
            if isinstance(op, ops.If):
                self._branch(op, instances)
            elif isinstance(op, LoopLike):
                self._loop(op, instances)
            elif len(op.results) == 1 and (op.result.dtype.is_integer or op.result.dtype is bool_):
                self._define(op.result, self._evaluate(op))

    def _define(self, value: Value, known: Affine | None) -> None:
        """Arithmetic that wraps around is unknown."""
        if known is not None:
            base, allowed = np.asarray(known.base, np.int64), integer_range(value.dtype)
            slopes = tuple(slope * (extent > 1) for slope, extent in zip(known.slopes, value.shape, strict=True))
            spans = [slope * (extent - 1) for slope, extent in zip(slopes, value.shape, strict=True)]
            lowest = int(base.min(initial=0)) + sum(min(span, 0) for span in spans)
            highest = int(base.max(initial=0)) + sum(max(span, 0) for span in spans)
            if lowest in allowed and highest in allowed:
                self._values[value] = Affine(base, slopes)

    def _branch(self, op: ops.If, instances: Instances) -> None:
        condition = self.uniform(op.condition)
        for truth, block in zip((1, 0), op.blocks, strict=True):
            if condition is None:
                self._visit(block, replace(instances, is_exact=False))
            else:
                self._visit(block, replace(instances, may_run=instances.may_run & (condition == truth)))
        for result, *yielded in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
            first, second = map(self.affine, yielded)
            if condition is not None and first and second and first.slopes == second.slopes:
                self._define(result, Affine(np.where(condition, first.base, second.base), first.slopes))

    def _loop(self, op: LoopLike, outer: Instances) -> None:
        inner = Instances((2, *outer.shape), outer.may_run, False, (*outer.loops, op))
        start, stop, step = map(self.uniform, op.steering) if isinstance(op, ops.For) else (None,) * 3
        if isinstance(op, ops.For) and start is not None and stop is not None and step is not None:
            trips = np.where(outer.may_run, -((start - stop) // step), 0)
            most = max(int(trips.max(initial=0)), 1)
            if most * math.prod(outer.shape) <= MOST_INSTANCES:
                iteration = np.arange(most).reshape(most, *(1,) * len(outer.shape))
                inner = Instances((most, *outer.shape), iteration < trips, outer.is_exact, inner.loops)
                self._define(op.counter, Affine(start + iteration * step, ()))
                self._induction_variables(op, iteration)
        self._visit(op.body, inner)

    def _induction_variables(self, op: ops.For, iteration: Integers) -> None:
        """Those whose step is the same in every iteration. Of the loop's own values, only its arguments are known."""
        for carried, initial, following in zip(op.carried, op.initial, op.next_values, strict=True):
            match following.producer, self.affine(initial):
                case ops.Elementwise(Fn.ADD, (same, step)), Affine(base, slopes) if (
                    same is carried and step not in op.body.arguments
                ):
                    constant = ops.constant_of(step)
                    if (amount := self.uniform(step) if constant is None else int(constant)) is not None:
                        self._define(carried, Affine(base + iteration * amount, slopes))

    def _evaluate(self, op: Op) -> Affine | None:
        flat = (0,) * len(op.result.shape)
        match op:
            case ops.Constant() if abs(op.value) < 1 << 63:
                return Affine(np.asarray(op.value, np.int64), flat)
            case ops.Iota():
                return Affine(np.zeros((), np.int64), (1,))
            case ops.BlockIndex() if self.grid:
                return Affine(np.arange(self.grid[op.axis]).reshape(-1, *(1,) * op.axis), ())
            case ops.GridExtent() if self.grid:
                return Affine(np.asarray(self.grid[op.axis]), ())
            case ops.Elementwise():
                return self._elementwise(op)
            case ops.Assume() | ops.Broadcast():
                return self.affine(op.source)
            case ops.Cast() if op.result.dtype is not bool_:
                return self.affine(op.source)
            case ops.Permute() if source := self.affine(op.source):
                return Affine(source.base, tuple(source.slopes[axis] for axis in op.axes))
            case ops.Reshape() if source := self.affine(op.source):
                return _reshaped(source, op.source.shape, op.result.shape)
        return None

    def _elementwise(self, op: ops.Elementwise) -> Affine | None:
        inputs = [known for value in op.inputs if (known := self.affine(value))]
        if len(inputs) < len(op.inputs):
            return None
        first, last = inputs[0], inputs[-1]
        if op.fn is Fn.NOT and op.result.dtype is bool_:
            return Affine(1 - first.base, first.slopes)
        if op.fn not in _FUNCTIONS:
            return None
        slopes = first.slopes
        if op.fn in (Fn.ADD, Fn.SUB):
            slopes = tuple(int(_FUNCTIONS[op.fn](*pair)) for pair in zip(first.slopes, last.slopes, strict=True))
        elif any(any(each.slopes) for each in inputs):
            sloping, factor = (first, last) if any(first.slopes) else (last, first)
            if op.fn is not Fn.MUL or any(factor.slopes) or factor.base.size > 1:
                return None
            slopes = tuple(slope * factor.base.item() for slope in sloping.slopes)
        return Affine(_FUNCTIONS[op.fn](*(each.base for each in inputs)), slopes)


def _reshaped(source: Affine, old: Shape, new: Shape) -> Affine | None:
    if not any(source.slopes):
        return Affine(source.base, (0,) * len(new))
    if [n for n in old if n > 1] != [n for n in new if n > 1]:
        return None
    slopes = (slope for slope, extent in zip(source.slopes, old, strict=True) if extent > 1)
    return Affine(source.base, tuple(next(slopes) if extent > 1 else 0 for extent in new))
