"""Tests whether a kernel's results stay the same when any number is added to one of its values.

It follows a random shift through the program, as a polynomial identity is tested. A value is unchanged, has something
added to it, is multiplied by something, or changes in some other way. The amounts are NumPy arrays of the tiles'
shapes, so they pass through reshapes and broadcasts as the tiles do, and must cancel element by element.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cutile.autodiff.program.dataflow import free_values
from cutile.base.dtypes import float64
from cutile.ir import Block, Fn, LoopLike, Op, Value, ops
from cutile.ir.functions import COMPARISONS
from cutile.ir.surrogate import Surrogate


class _Kind(enum.Enum):
    UNCHANGED = enum.auto()
    ZERO = enum.auto()  # so multiplied by anything
    INFINITE = enum.auto()  # or NaN, so with anything added
    ADDED = enum.auto()
    SCALED = enum.auto()  # by the exponential of the amount
    UNKNOWN = enum.auto()


@dataclass(frozen=True, eq=False)
class _Change:
    kind: _Kind
    amount: Any = 0.0
    is_multiple: bool = False
    """Whether the value is the shifted one times a number, and so is infinite only where that is."""

    @property
    def is_none(self) -> bool:
        return self.kind in _NO_CHANGE


_NO_CHANGE = (_Kind.UNCHANGED, _Kind.ZERO, _Kind.INFINITE)
_UNCHANGED, _UNKNOWN = _Change(_Kind.UNCHANGED), _Change(_Kind.UNKNOWN)
_LOG_OF_BASE = {Fn.EXP: 1.0, Fn.LOG: 1.0, Fn.EXP2: math.log(2), Fn.LOG2: math.log(2)}
_EXTREMA = (Fn.MAX, Fn.MAX_NAN, Fn.MIN, Fn.MIN_NAN)


class Verdict(NamedTuple):
    holds: bool
    only_rescales: bool
    """Whether the loop never undoes a scaling, by a division or a logarithm. If it does, underflow would matter."""


def is_shift_invariant(block: Block, value: Value, carried: Value | None, free: Collection[Value]) -> Verdict:
    """`carried` is `value` in the next iteration, if a loop carries it. No result depends on the values in `free`."""
    # What cancels in a value need not cancel in its derivative, if `stop_gradient` hides one of the two terms.
    has_surrogates = any(isinstance(op, Surrogate) for op in block.walk())
    trials = [_Trial(block, value, carried, free, of_derivatives) for of_derivatives in {False, has_surrogates}]
    for trial in trials:
        trial.visit(block)
    return Verdict(all(trial.holds for trial in trials), all(trial.only_rescales for trial in trials))


def kept_unless_infinite(op: Op | None) -> Value | None:
    """The `x` of `where(x == -inf, constant, x)`, by which a softmax copes with a row that is all masked."""
    match op:
        case ops.Elementwise(Fn.SELECT, (Value(producer=ops.Elementwise(fn, (x, limit))), chosen, other)):
            kept, fallback = (other, chosen) if fn is Fn.EQ else (chosen, other)
            is_guard = fn in (Fn.EQ, Fn.NE, Fn.GT) and ops.constant_of(limit) == -math.inf
            return x if is_guard and kept is x and ops.constant_of(fallback) is not None else None
    return None


class _Trial:
    def __init__(
        self, block: Block, shifted: Value, carried: Value | None, free: Collection[Value], of_derivatives: bool
    ) -> None:
        self.holds = self.only_rescales = True
        self._shifted, self._carried, self._free, self._of_derivatives = shifted, carried, free, of_derivatives
        self._random = np.random.default_rng(0)
        # Constants such as log2(e) are rounded, so amounts cancel only to the precision of the kernel itself.
        self._tolerance = 1e-13 if shifted.dtype is float64 else 1e-6
        self._changes: dict[Value, _Change] = {}
        self._fixed = {*free_values(block), *(result for op in block.ops for result in op.results)}
        self._numbers: dict[Value, float] = {}
        self._shift: _Change | None = None
        self._is_in_loop = False

    def visit(self, block: Block) -> list[_Change]:
        for op in block.ops:
            if isinstance(op, ops.If):
                self._require_unchanged([op.condition])
                found = list(map(self._joined, self.visit(op.then), self.visit(op.otherwise)))
            elif isinstance(op, LoopLike):
                found = self._loop(op)
                self._require_unchanged(op.steering)
            elif op.effect:
                self._require_unchanged(op.operands())
                found = [_UNCHANGED] * len(op.results)
            else:
                found = [self._pure(op)] * len(op.results)
            self._changes.update(zip(op.results, found, strict=True))
        return [self._of(value) for value in block.yields]

    def _of(self, value: Value) -> _Change:
        return self._changes.get(value, _UNCHANGED)

    def _require_unchanged(self, values: Sequence[Value]) -> None:
        self.holds &= all(self._of(value).is_none for value in values)

    def _new_shift(self) -> _Change:
        return _Change(_Kind.ADDED, self._random.uniform(1, 2, self._shifted.shape), is_multiple=True)

    def _loop(self, op: LoopLike) -> list[_Change]:
        def iteration(entering: Sequence[_Change]) -> list[_Change]:
            self._changes.update(zip(op.carried, entering, strict=True))
            self.visit(op.body)
            return [self._of(value) for value in op.next_values]

        def settled(changes: list[_Change], step: Callable[[Sequence[_Change]], list[_Change]]) -> list[_Change]:
            while True:
                following = list(map(self._joined, changes, step(changes)))
                if all(new.kind is old.kind for new, old in zip(following, changes, strict=True)):
                    return following
                changes = following

        initial = [self._of(value) for value in op.initial]
        if self._carried not in op.carried:
            return settled(initial, iteration)

        # Each iteration has a shift of its own. What depends on it must start at zero, and then follow it.
        self._is_in_loop, last, slot = True, self._new_shift(), op.carried.index(self._carried)

        def shifted_by(shift: _Change, entering: Sequence[_Change], old: _Change) -> list[_Change]:
            self._shift = shift
            return iteration([old if i == slot else change for i, change in enumerate(entering)])

        def there_and_back(entering: Sequence[_Change]) -> list[_Change]:
            other = self._new_shift()
            return shifted_by(last, shifted_by(other, entering, last), other)

        found = settled(list(map(self._joined, initial, shifted_by(last, initial, self._new_shift()))), there_and_back)
        self._is_in_loop, found[slot] = False, last
        self.holds &= all(change.kind is not _Kind.UNKNOWN for change in found)
        self.only_rescales &= all(c.kind is not _Kind.ADDED for i, c in enumerate(found) if i != slot)
        return found

    def _pure(self, op: Op) -> _Change:
        if self._shifted in op.results:
            return self._shift or self._new_shift()
        if isinstance(op, ops.Constant):
            finite = _Kind.UNCHANGED if op.value else _Kind.ZERO
            return _Change(finite if math.isfinite(op.value) else _Kind.INFINITE)
        changes = [self._of(value) for value in op.operands()]
        if not all(self._of(value).is_none for value in free_values(*op.blocks)):
            return _UNKNOWN
        if op.results[0] in self._free:
            return _UNCHANGED
        if isinstance(op, ops.Elementwise):
            return self._elementwise(op, changes)
        if isinstance(op, ops.Mma):
            return self._joined(self._product(changes[0], changes[1], op), changes[2])
        if isinstance(op, Surrogate) and self._of_derivatives:
            return self._of(op.like) if op.like else _UNCHANGED
        is_float_cast = isinstance(op, ops.Cast) and op.result.dtype.is_float
        if is_float_cast or isinstance(op, ops.Reshape | ops.Permute | ops.Broadcast | Surrogate):
            return self._moved(op, changes[0])
        if all(change.is_none for change in changes):
            return _UNCHANGED
        if isinstance(op, ops.Reduce) and op.sole_function:
            commutes = op.sole_function.fn in (_EXTREMA if changes[0].kind is _Kind.ADDED else (Fn.ADD, *_EXTREMA))
            return self._constant_along(changes[0], op.axis) if commutes else _UNKNOWN
        return _UNKNOWN

    def _moved(self, op: Op, change: _Change) -> _Change:
        if change.kind not in (_Kind.ADDED, _Kind.SCALED):
            return change
        if isinstance(op, ops.Permute):
            return replace(change, amount=change.amount.transpose(op.axes))
        move = np.reshape if isinstance(op, ops.Reshape) else np.broadcast_to
        return replace(change, amount=move(change.amount, op.result.shape))

    def _elementwise(self, op: ops.Elementwise, changes: Sequence[_Change]) -> _Change:
        first, last, kinds = changes[0], changes[-1], {change.kind for change in changes}
        if _Kind.UNKNOWN in kinds:
            return _UNKNOWN
        if op.fn in COMPARISONS and kinds in ({_Kind.ADDED, _Kind.INFINITE}, {_Kind.SCALED, _Kind.ZERO}):
            return _UNCHANGED
        if (kept := kept_unless_infinite(op)) and self._of(kept).is_multiple:
            self.only_rescales &= not self._is_in_loop  # an infinity cannot be shifted, so not to the final value
            return self._of(kept)
        if op.fn is Fn.SELECT:
            return self._joined(changes[1], changes[2])
        if op.fn is Fn.MUL and _Kind.ZERO in kinds:
            return _Change(_Kind.ZERO)
        if op.fn in (Fn.ADD, Fn.SUB) and _Kind.ZERO in kinds and _Kind.ADDED not in kinds:
            return self._joined(first, last) if _Kind.INFINITE not in kinds else _UNCHANGED
        if all(change.is_none for change in changes):
            return _UNCHANGED
        if _Kind.ADDED in kinds:
            return _UNKNOWN if _Kind.SCALED in kinds else self._of_added(op, first, last)
        if self._is_in_loop and op.fn in (Fn.DIV, Fn.LOG, Fn.LOG2):
            self.only_rescales = False
        match op.fn:
            case Fn.MUL | Fn.DIV:
                return self._sum(_Kind.SCALED, first.amount, last.amount * (1 if op.fn is Fn.MUL else -1))
            case Fn.LOG | Fn.LOG2:
                return _Change(_Kind.ADDED, first.amount / _LOG_OF_BASE[op.fn])
            case Fn.ADD | Fn.SUB | Fn.NEG | Fn.ABS:
                return self._joined(first, last)
        return _UNKNOWN

    def _of_added(self, op: ops.Elementwise, first: _Change, last: _Change) -> _Change:
        match op.fn:
            case Fn.ADD | Fn.SUB:
                return self._sum(_Kind.ADDED, first.amount, last.amount * (1 if op.fn is Fn.ADD else -1))
            case Fn.NEG:
                return _Change(_Kind.ADDED, -first.amount)
            case Fn.EXP | Fn.EXP2:
                return _Change(_Kind.SCALED, first.amount * _LOG_OF_BASE[op.fn])
            case Fn.MUL | Fn.DIV if last.is_none and (factor := self._number(op.inputs[1])):
                return replace(first, amount=first.amount * (factor if op.fn is Fn.MUL else 1 / factor))
            case Fn.MUL if first.is_none and (factor := self._number(op.inputs[0])):
                return replace(last, amount=last.amount * factor)
        return self._joined(first, last) if op.fn in _EXTREMA else _UNKNOWN

    def _product(self, a: _Change, b: _Change, op: ops.Mma) -> _Change:
        if a.is_none and b.is_none:
            return _UNCHANGED
        rank = len(op.result.shape)
        a, b = self._constant_along(a, rank - 1), self._constant_along(b, rank - 2)
        if not all(each.is_none or each.kind is _Kind.SCALED for each in (a, b)):
            return _UNKNOWN
        return self._sum(_Kind.SCALED, np.broadcast_to(a.amount, op.result.shape), b.amount)

    def _number(self, value: Value) -> float | None:
        """A stand-in for a tile that is filled with one number, the same throughout the block."""
        match value.producer:
            case ops.Constant(number):
                return float(number) if math.isfinite(number) else None
            case ops.Reshape(source) | ops.Broadcast(source):
                return self._number(source)
            case ops.Cast(source) if source.dtype.is_float and value.dtype.is_float:
                return self._number(source)
            case ops.Elementwise(Fn.MUL, (a, b)) if (first := self._number(a)) and (second := self._number(b)):
                return first * second
        if value.type.size > 1 or value not in self._fixed:
            return None
        return self._numbers.setdefault(value, self._random.uniform(1, 2))

    def _constant_along(self, change: _Change, axis: int) -> _Change:
        if change.kind not in (_Kind.ADDED, _Kind.SCALED):
            return change
        first = np.take(change.amount, [0], axis)
        return _Change(change.kind, first) if self._are_equal(change.amount, first) else _UNKNOWN

    def _sum(self, kind: _Kind, first: Any, second: Any) -> _Change:
        return _UNCHANGED if self._are_equal(first, -second) else _Change(kind, first + second)

    def _are_equal(self, first: Any, second: Any) -> bool:
        """For their size: an amount that a small factor has shrunk may be magnified again."""
        return bool(np.all(np.abs(first - second) <= self._tolerance * np.abs(first)))

    def _joined(self, first: _Change, second: _Change) -> _Change:
        """What holds of both."""
        for one, other in (first, second), (second, first):
            if (one.kind, other.kind) in ((_Kind.ZERO, _Kind.SCALED), (_Kind.INFINITE, _Kind.ADDED)):
                return replace(other, is_multiple=False)
        if first.kind is second.kind and self._are_equal(first.amount, second.amount):
            return second if first.is_multiple else first
        return _UNCHANGED if first.is_none and second.is_none else _UNKNOWN
