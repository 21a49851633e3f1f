"""Follows undefined elements from where they arise to where they matter.

Undetermined padding, a division by zero or an over-wide shift is harmless in an element that is masked
or falls outside the array, and at ragged edges that is routine. So it only *poisons* its element, and is
reported once that decides a stored element, an address that is written, a branch or an assertion.

A value that may be poisoned gets a *shadow*: an int64 tile of its shape, with 0 for a sound element, and
otherwise the number of the source in the high half and the element's position in the source in the low half.
Shadows join by taking the maximum, and pass through branches, loops and reductions as ordinary values.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cutile.backends.host.faults import access_name
from cutile.backends.interpreter.frame import Frame
from cutile.backends.interpreter.memory import coordinates, footprint
from cutile.backends.interpreter.probes import Probe
from cutile.backends.interpreter.tiles import Tile, filled, first_true
from cutile.base.dtypes import bool_, int64, integer_range
from cutile.base.enums import PaddingMode
from cutile.base.execution import KernelFault
from cutile.ir import Block, Builder, Effect, Fn, Op, TileType, Value, ops
from cutile.ir.functions import DIVISIONS
from cutile.ir.rewriting import clone_block

_Rule = Callable[[Frame], Tile]
_POSITION_BITS = 32


class _Source(NamedTuple):
    kind: str
    op: Op
    description: str


def track_poison(body: Block) -> None:
    _Tracker().instrument(body)


class _Tracker:
    def __init__(self) -> None:
        self._shadows: dict[Value, Value] = {}
        self._sources: list[_Source] = []

    def instrument(self, block: Block) -> Builder:
        old_ops, block.ops = block.ops, []
        builder = Builder(block)
        for op in old_ops:
            if isinstance(op, ops.If):
                self._branch(builder, op)
            elif isinstance(op, ops.For | ops.Loop):
                self._loop(builder, op)
            elif isinstance(op, ops.Access):
                self._access(builder, op)
            else:
                if isinstance(op, ops.Assert):
                    self._forbid_any(builder, op, [op.condition], "assertion")
                elif isinstance(op, ops.ListItem):
                    self._forbid_any(builder, op, [op.index], "choice of an array")
                block.ops.append(op)
                if isinstance(op, ops.Combine):
                    self._combination(builder, op)
                elif op.results and not isinstance(op, ops.ListItem):
                    self._computation(builder, op)
        return builder

    # At run time

    def _of(self, frame: Frame, *values: Value | None) -> Tile:
        """The joined shadows."""
        shadows = (frame[self._shadows[value]] for value in values if value in self._shadows)
        return functools.reduce(np.maximum, shadows, np.int64(0))

    def _is_surely(self, frame: Frame, value: Value, number: int) -> Tile:
        return (frame[value] == number) & (self._of(frame, value) == 0)

    def _fault(self, frame: Frame, shadow: Tile, sink: Op, role: str) -> KernelFault:
        element = first_true(shadow > 0)
        number, position = divmod(int(shadow[element]), 1 << _POSITION_BITS)
        kind, op, description = self._sources[number - 1]
        origin = tuple(map(int, np.unravel_index(position % op.result.type.size, op.result.shape)))
        decided = f"element {element} of the {role}" if element else f"the {role}"
        message = f"{description} decides {decided} at\n{sink.location}It arises"
        return KernelFault(kind, message, op.location, frame.block, origin)

    # Building blocks

    def _define(self, builder: Builder, value: Value, rule: _Rule) -> None:
        probe = Probe(lambda frame: filled(frame[value].shape, rule(frame)))
        self._shadows[value] = builder.value(probe, int64, value.shape)

    def _explicit(self, builder: Builder, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(self._shadows.get(value) or builder.constant(0, int64, value.shape) for value in values)

    def _fresh(self, values: Sequence[Value]) -> tuple[Value, ...]:
        self._shadows.update({value: Value(TileType(int64, value.shape)) for value in values})
        return tuple(self._shadows[value] for value in values)

    def _source(self, kind: str, op: Op, description: str) -> Callable[[Tile], Tile]:
        """Registers a source, and returns what turns a tile of flags into its shadow."""
        self._sources.append(_Source(kind, op, description))
        tag = len(self._sources) << _POSITION_BITS
        return lambda flags: np.where(flags, tag + np.arange(flags.size).reshape(flags.shape), 0)

    def _forbid(self, builder: Builder, sink: Op, rule: _Rule, role: str) -> None:
        def check(frame: Frame) -> None:
            if (shadow := rule(frame)).any():
                raise self._fault(frame, shadow, sink, role)

        builder.add(Probe(check))

    def _forbid_any(self, builder: Builder, sink: Op, values: Sequence[Value], role: str) -> None:
        self._forbid(builder, sink, lambda frame: self._of(frame, *values), role)

    # Control flow

    def _branch(self, builder: Builder, op: ops.If) -> None:
        self._forbid_any(builder, op, [op.condition], "branch")
        for block in op.blocks:
            block.yields += self._explicit(self.instrument(block), block.yields)
        op.define(*op.results, *self._fresh(op.results))
        builder.block.ops.append(op)

    def _loop(self, builder: Builder, op: ops.For | ops.Loop) -> None:
        op.initial += self._explicit(builder, op.initial)
        op.body.arguments += self._fresh(op.carried)
        inside = self.instrument(op.body)
        op.body.yields += self._explicit(inside, op.next_values)
        if isinstance(op, ops.For):
            self._forbid_any(builder, op, [op.start, op.stop, op.step], "loop's range")
        else:
            self._forbid_any(inside, op, [op.again], "loop's condition")
        op.define(*op.results, *self._fresh(op.results))
        builder.block.ops.append(op)

    def _combination(self, builder: Builder, op: ops.Combine) -> None:
        """Adds a twin that combines values and shadows together. The op itself stays, and so does its rounding."""
        if op.sole_function and not any(value in self._shadows for value in op.inputs):
            return
        body = clone_block(op.body, {})
        left, right = body.arguments[: len(op.inputs)], body.arguments[len(op.inputs) :]
        body.arguments = (*left, *self._fresh(left), *right, *self._fresh(right))
        body.yields += self._explicit(self.instrument(body), body.yields)
        twin = dataclasses.replace(op, inputs=op.inputs + self._explicit(builder, op.inputs), body=body)
        twin.define(*(Value(result.type) for result in op.results), *self._fresh(op.results))
        builder.block.ops.append(twin)

    # Memory

    def _access(self, builder: Builder, op: ops.Access) -> None:
        def written(frame: Frame) -> Tile:
            data = self._of(frame, getattr(op, "value", None), getattr(op, "expected", None))
            return np.maximum(self._steering(frame, op), np.where(footprint(op, frame)[0], data, 0))

        if Effect.WRITE in op.effect:
            self._forbid(builder, op, written, access_name(op))
        elif not op.check_bounds:
            self._forbid(builder, op, lambda frame: self._steering(frame, op), f"unchecked {access_name(op)}")
        builder.block.ops.append(op)
        if not op.results:
            return

        padding = op.padding if isinstance(op, ops.Load | ops.Gather) else getattr(op, "expected", None)
        mark = self._source("padding", op, f"The undetermined padding of a {access_name(op)}")

        def read(frame: Frame) -> Tile:
            inactive = ~footprint(op, frame)[0]
            if padding in (None, PaddingMode.UNDETERMINED):
                padded = mark(inactive)
            else:
                padded = np.where(inactive, self._of(frame, padding) if isinstance(padding, Value) else 0, 0)
            return np.maximum(self._steering(frame, op), padded)

        self._define(builder, op.result, read)

    def _steering(self, frame: Frame, op: ops.Access) -> Tile:
        """The shadow of each element's address, and of whether it is accessed at all."""
        shadow = self._of(frame, *op.array.values)
        if isinstance(op, ops.TileAccess):
            return np.maximum(shadow, self._of(frame, *op.index))
        assert isinstance(op, ops.IndexedAccess)
        skipped = self._is_surely(frame, op.mask, False) if op.mask else np.False_
        if op.check_bounds:
            for value, index, extent in zip(op.indices, coordinates(op, frame), op.array.shape, strict=True):
                skipped = skipped | ((index < 0) | (index >= frame[extent])) & (self._of(frame, value, extent) == 0)
        return np.where(skipped, 0, np.maximum(shadow, self._of(frame, op.mask, *op.indices)))

    # Pure ops

    def _computation(self, builder: Builder, op: Op) -> None:
        own = self._undefined_results(op) if isinstance(op, ops.Elementwise) else None
        operands = op.operands()
        if own:
            self._define(builder, op.result, lambda frame: np.maximum(self._of(frame, *operands), own(frame)))
        elif not any(value in self._shadows for value in operands):
            return
        elif isinstance(op, ops.Reshape | ops.Permute | ops.Broadcast | ops.Concat | ops.Extract | ops.Take):
            data = operands[: 2 if isinstance(op, ops.Concat) else 1]
            names = ["first", "second"] if isinstance(op, ops.Concat) else ["source"]
            twin = dataclasses.replace(op)
            vars(twin).update(zip(names, self._explicit(builder, data), strict=True))
            moved, indices = builder.value(twin, int64, op.result.shape), operands[len(data) :]
            self._define(builder, op.result, lambda frame: np.maximum(frame[moved], self._of(frame, *indices)))
        else:
            self._define(builder, op.result, lambda frame: self._inherited(frame, op))

    def _undefined_results(self, op: ops.Elementwise) -> _Rule | None:
        dtype, left, right = op.inputs[0].dtype, op.inputs[0], op.inputs[-1]
        if op.fn in (Fn.SHL, Fn.SHR):
            mark = self._source("shift", op, f"A shift of {dtype} by a count outside 0 to {dtype.bitwidth - 1}")
            return lambda frame: mark(
                self._where_sound(frame, op, (frame[right] < 0) | (frame[right] >= dtype.bitwidth))
            )
        if op.fn in DIVISIONS and dtype.is_integer:
            by_zero = self._source("division", op, "An integer division by zero")
            overflow = self._source("division", op, f"A division of the lowest {dtype} by -1")
            lowest = integer_range(dtype).start
            return lambda frame: np.maximum(
                by_zero(self._where_sound(frame, op, frame[right] == 0)),
                overflow(self._where_sound(frame, op, (frame[left] == lowest) & (frame[right] == -1))),
            )
        return None

    def _where_sound(self, frame: Frame, op: ops.Elementwise, flags: Tile) -> Tile:
        """Where an operand is poisoned already, that is the cause to report."""
        return flags & (self._of(frame, *op.inputs) == 0)

    def _inherited(self, frame: Frame, op: Op) -> Tile:
        match op:
            case ops.Elementwise(Fn.SELECT, (condition, chosen, other)):
                picked = np.where(frame[condition], self._of(frame, chosen), self._of(frame, other))
                return np.maximum(picked, self._of(frame, condition))
            case ops.Elementwise(Fn.AND | Fn.MUL | Fn.OR as fn, (left, right)) if not left.dtype.is_float:
                if fn is not Fn.OR or left.dtype is bool_:
                    settled = self._is_surely(frame, left, fn is Fn.OR) | self._is_surely(frame, right, fn is Fn.OR)
                    return np.where(settled, 0, self._of(frame, left, right))
            case ops.Bitcast(source) if source.shape != op.result.shape:
                size = op.result.type.size
                return self._of(frame, source).repeat(max(1, size // source.type.size)).reshape(size, -1).max(axis=1)
            case ops.Mma():
                return self._product(frame, op)
        return self._of(frame, *op.operands())

    def _product(self, frame: Frame, op: ops.Mma) -> Tile:
        a, b = (filled(factor.shape, self._of(frame, factor)) for factor in (op.a, op.b))
        shadow = np.maximum(a.max(axis=-1, keepdims=True), b.max(axis=-2, keepdims=True))
        if op.acc.dtype.is_integer:  # a zero hides an integer, but not a float, which may be NaN
            a_counts, b_counts = (~self._is_surely(frame, factor, 0) for factor in (op.a, op.b))
            shadow = np.where(((a > 0) @ b_counts) | (a_counts @ (b > 0)), shadow, 0)
        return np.maximum(shadow, self._of(frame, op.acc))
