"""Which arguments each memory access may touch."""

from __future__ import annotations

from collections import defaultdict

from cutile.ir import ops
from cutile.ir.core import Effect, Kernel, Parameter, Value
from cutile.ir.rewriting import control_flow_edges
from cutile.ir.traits import ControlFlow


class Aliasing:
    """Traces every pointer back to the parameters that it may come from."""

    def __init__(self, kernel: Kernel) -> None:
        self._pointers = frozenset(p for p in kernel.parameters if p.alias_set is not None)
        self._origins = _trace(kernel, self._pointers)
        self.writes: dict[Parameter, list[ops.Access]] = {}
        """The accesses that write through each pointer parameter, in source order."""
        self.read: set[Parameter] = set()
        for op in kernel.body.walk():
            if isinstance(op, ops.Access) and Effect.READ in op.effect:
                self.read |= self.origins(op)
            if isinstance(op, ops.Access) and Effect.WRITE in op.effect:
                for parameter in self.origins(op):
                    self.writes.setdefault(parameter, []).append(op)
        self._written_sets = {parameter.alias_set for parameter in self.writes}

    def origins(self, access: ops.Access) -> frozenset[Parameter]:
        """A pointer that comes from no parameter, such as one loaded from memory, may be any of them."""
        return frozenset(self._origins.get(access.array.pointer) or self._pointers)

    def alias_sets(self, access: ops.Access) -> frozenset[int]:
        return frozenset(p.alias_set for p in self.origins(access) if p.alias_set is not None)

    def is_read_only(self, access: ops.Access) -> bool:
        """Whether no op of the kernel can write what this one touches."""
        return self._written_sets.isdisjoint(self.alias_sets(access))


def _trace(kernel: Kernel, pointers: frozenset[Parameter]) -> dict[Value, set[Parameter]]:
    derived: dict[Value, list[Value]] = defaultdict(list)
    for op in kernel.body.walk():
        if isinstance(op, ControlFlow):
            edges = list(control_flow_edges(op))
        else:
            edges = [(operand, result) for result in op.results if result.dtype.pointee for operand in op.operands()]
        for source, target in edges:
            if source.dtype.pointee:
                derived[source].append(target)

    origins: dict[Value, set[Parameter]] = defaultdict(set)
    for parameter in pointers:
        pending = [parameter.value]
        while pending:
            value = pending.pop()
            if parameter not in origins[value]:
                origins[value].add(parameter)
                pending += derived[value]
    return origins
