"""What is known about the scalars that describe arrays, after slicing, branches and loops.

The assembler takes alignment only from promises made right at a view, and a view's strides must not be negative.
"""

from __future__ import annotations

from dataclasses import dataclass

from cutile.ir import Block, Fn, Kernel, Op, Value, ops
from cutile.ir.rewriting import control_flow_edges

_LARGEST_DIVISOR = 1 << 12  # far beyond any alignment that matters


@dataclass(frozen=True)
class Fact:
    divisor: int = 1  # a power of two; in bytes for a pointer
    non_negative: bool = False

    @staticmethod
    def of(divisible_by: int, minimum: int | None = None) -> Fact:
        capped = divisible_by | _LARGEST_DIVISOR
        return Fact(capped & -capped, minimum is not None and minimum >= 0)

    def common_with(self, other: Fact) -> Fact:
        return Fact(min(self.divisor, other.divisor), self.non_negative and other.non_negative)


class Facts:
    def __init__(self, kernel: Kernel) -> None:
        self._known = {p.value: Fact.of(p.divisible_by, p.minimum) for p in kernel.parameters}
        self.parameters = frozenset(self._known)
        self._visit(kernel.body)

    def __getitem__(self, value: Value) -> Fact:
        return self._known.get(value, Fact())

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, ops.If | ops.For | ops.Loop):
                self._visit_control_flow(op)
            elif len(op.results) == 1 and _is_tracked(op.result):
                self._known[op.result] = self._derive(op)

    def _visit_control_flow(self, op: ops.If | ops.For | ops.Loop) -> None:
        """A loop starts from what holds on entry, and gives up what its body does not keep."""
        if isinstance(op, ops.For):
            start = self[op.start]
            self._known[op.counter] = Fact(min(start.divisor, self[op.step].divisor), start.non_negative)
        carried = () if isinstance(op, ops.If) else tuple(zip(op.carried, op.initial, strict=True))
        for argument, initial in carried:
            self._weaken(argument, initial)
        while True:
            before = [self[argument] for argument, _ in carried]
            for block in op.blocks:
                self._visit(block)
            for source, target in control_flow_edges(op):
                self._weaken(target, source)
            if before == [self[argument] for argument, _ in carried]:
                return

    def _weaken(self, target: Value, source: Value) -> None:
        self._known[target] = self._known.get(target, self[source]).common_with(self[source])

    def _derive(self, op: Op) -> Fact:
        match op:
            case ops.Constant(value=int(value)):
                return Fact.of(value, value)
            case ops.Assume():
                old, new = self[op.source], Fact.of(op.divisible_by, op.minimum)
                return Fact(max(old.divisor, new.divisor), old.non_negative or new.non_negative)
            case ops.Cast() if _is_tracked(op.source):
                keeps_value = op.source.dtype.bitwidth < op.result.dtype.bitwidth
                return self[op.source] if keeps_value else Fact(self[op.source].divisor)
            case ops.OffsetPointer(pointer=pointer) if pointer.dtype.pointee:
                step_bytes = self[op.offset].divisor * pointer.dtype.pointee.bitwidth // 8
                return Fact(min(self[pointer].divisor, max(step_bytes, 1)))
            case ops.Elementwise(fn=Fn.ADD | Fn.SUB, inputs=(a, b)):
                return Fact(min(self[a].divisor, self[b].divisor))
            case ops.Elementwise(fn=Fn.MUL, inputs=(a, b)):
                return Fact.of(self[a].divisor * self[b].divisor)
            case ops.Elementwise(fn=Fn.MIN | Fn.MAX | Fn.SELECT, inputs=(*_, a, b)):
                return self[a].common_with(self[b])
        return Fact()


def _is_tracked(value: Value) -> bool:
    return not value.shape and (value.dtype.pointee is not None or value.dtype.is_integer)
