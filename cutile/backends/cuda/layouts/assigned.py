"""The layouts of all the tiles of one role."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Set
from dataclasses import dataclass

from cutile.analysis.flat_bits import Bits, axis_bits, dropped_bits
from cutile.backends.cuda.layouts.registers import Layout
from cutile.ir import Op, Shape, Value, ops

_LONG_CHAIN_BITS = 5


@dataclass(frozen=True)
class Anchor:
    """The layout that computed tiles of one shape take, before any access chooses."""

    shape: Shape
    layout: Layout


@dataclass(frozen=True)
class Layouts:
    threads: int
    of_value: Mapping[Value, Layout]
    of_access: Mapping[ops.Access, Layout]
    rematerialized: Set[Value]
    """The tiles that have no registers: each user computes the elements that it needs."""

    def __getitem__(self, value: Value) -> Layout:
        """A tile's layout. A rematerialized one is computed in it if no other is called for."""
        return self.of_value.get(value) or _default_layout(value.type.size, self.threads)

    def needs_layout(self, value: Value) -> bool:
        return value.type.size > 1 and value not in self.rematerialized

    def of_inputs(self, op: ops.Combine) -> Layout:
        return self[next(filter(self.needs_layout, op.inputs), op.inputs[0])]

    def crosses_threads(self, op: Op) -> bool:
        """Whether an op drops a bit of its first operand that selects a thread."""
        return not set(dropped_bits(op)) <= set(self[op.operands()[0]].registers)


@functools.cache
def _default_layout(size: int, threads: int) -> Layout:
    return Layout.blocked(size, threads)


def combining_runs(op: ops.Combine, layout: Layout) -> list[Bits]:
    """The bits of the combined axis, in runs that select only registers, only lanes or only warps.

    A reduction that commutes takes them in that order, so that it crosses warps once. If its result cannot tell, it
    cuts a long chain within a thread into four that run side by side.
    """

    def level(bit: int) -> int:
        return 2 if bit in layout.warps else 1 if bit in layout.lanes else 0

    bits = axis_bits(op.inputs[0].shape, op.axis)
    ordered = sorted(bits, key=level) if isinstance(op, ops.Reduce) and op.commutes else bits
    runs = [tuple(run) for _, run in itertools.groupby(ordered, level)]
    is_exact = isinstance(op, ops.Reduce) and op.commutes and not op.depends_on_order
    if is_exact and runs and len(runs[0]) >= _LONG_CHAIN_BITS and not level(runs[0][0]):
        runs[:1] = runs[0][2:], runs[0][:1], runs[0][1:2]
    return runs
