"""The layouts of all the tiles of one role."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass

from cutile.analysis.flat_bits import dropped_bits
from cutile.backends.cuda.layouts.registers import Layout
from cutile.ir import Op, Shape, Value, ops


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
        return self.of_value.get(value) or Layout.blocked(value.type.size, self.threads)

    def needs_layout(self, value: Value) -> bool:
        return value.type.size > 1 and value not in self.rematerialized

    def of_inputs(self, op: ops.Combine) -> Layout:
        return self[next(filter(self.needs_layout, op.inputs), op.inputs[0])]

    def crosses_threads(self, op: Op) -> bool:
        """Whether an op drops a bit of its first operand that selects a thread."""
        return not set(dropped_bits(op)) <= set(self[op.operands()[0]].registers)
