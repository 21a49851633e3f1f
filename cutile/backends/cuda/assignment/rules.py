"""What each op asks of the layouts of its tiles. An op on tiles that has no rule here is an error."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from cutile.analysis.flat_bits import axis_bits, dropped_bits, inverse, source_bits
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.layouts.assigned import Layouts
from cutile.backends.cuda.layouts.registers import Layout
from cutile.base.errors import TileInternalError
from cutile.ir import ControlFlow, LoopLike, Op, Pointwise, Value, View, ops
from cutile.ir.printer import op_name
from cutile.ir.rewriting import control_flow_edges

Transfer = Callable[[Layout], Layout | None]
Link = tuple[Value, Value, Transfer]
"""A tile, a neighbour, and the layout for the neighbour that keeps every element in its thread."""

_REREAD_BITS = 5  # so that a thread loads at most 32 elements

_Op = TypeVar("_Op", bound=Op, covariant=True)


@dataclass(frozen=True)
class Rule(Generic[_Op]):
    """The rule of an op that takes and gives tiles in any layout. The others refine it."""

    op: _Op

    def links(self) -> Iterable[Link]:
        return ()

    def whole_operand_links(self) -> Iterable[Link]:
        """Further links, which move all of an operand, and so pay only if most of it is used."""
        return ()

    def wants(self, operand: Value, layouts: Layouts) -> Layout | None:
        """The layout in which the op takes an operand, or None for any."""
        return None

    def gives(self, result: Value, layouts: Layouts) -> Layout:
        """The layout in which the op computes a result."""
        return layouts[result]


class _Pointwise(Rule[Pointwise]):
    def links(self) -> Iterable[Link]:
        return _alike((x, self.op.result) for x in self.op.operands() if x.shape == self.op.result.shape)

    def wants(self, operand: Value, layouts: Layouts) -> Layout | None:
        return layouts[self.op.result]


class _View(Rule[Op]):
    """A broadcast's source says nothing of how the new elements are best distributed."""

    def links(self) -> Iterable[Link]:
        (source,) = self.op.operands()
        forward = [] if isinstance(self.op, ops.Broadcast) else [_forward(self.op, source, self.op.result)]
        return *forward, _backward(self.op, source)

    def wants(self, operand: Value, layouts: Layouts) -> Layout | None:
        return layouts[self.op.result].map(source_bits(self.op), operand.type.size)


class _Concat(_View):
    def links(self) -> Iterator[Link]:
        for half in self.op.operands():
            yield from (_backward(self.op, half), _only(_forward(self.op, half, self.op.result), _has_no_replicas))


class _Narrowing(_View):
    """An op whose result may lack some bits of its source. It moves nothing if those select registers."""

    def links(self) -> Iterator[Link]:
        op, source, dropped = self.op, self.op.operands()[0], set(dropped_bits(self.op))
        yield _only(_forward(op, source, op.result), lambda layout: dropped.isdisjoint(layout.threads))
        yield _only(_backward(op, source), _has_no_replicas)


class _Extract(_Narrowing):
    def whole_operand_links(self) -> Iterator[Link]:
        """One conversion serves every piece. A cut axis is often cut again, so more of it goes to registers."""
        dropped, (source, result, forward) = dropped_bits(self.op), _forward(self.op, self._source, self.op.result)
        cut_axes = (axis for axis, extent in enumerate(result.shape) if extent < source.shape[axis])
        rest = [bit for axis in cut_axes for bit in reversed(axis_bits(source.shape, axis)) if bit not in dropped]
        link = source, result, lambda layout: forward(layout.with_registers([*dropped, *rest]))
        yield _only(link, lambda layout: len(dropped) <= len(layout.registers))
        if _is_loaded(source):  # then threads that share a piece read it from the cache, with no barrier
            yield _only(_backward(self.op, source), lambda layout: len(layout.registers) + len(dropped) <= _REREAD_BITS)

    def wants(self, operand: Value, layouts: Layouts) -> Layout | None:
        return None if layouts[self.op.result].replicas else super().wants(operand, layouts)

    def gives(self, result: Value, layouts: Layouts) -> Layout:
        if not layouts.needs_layout(self._source) or layouts.crosses_threads(self.op):
            return layouts[result]
        return layouts[self._source].map(inverse(source_bits(self.op)), result.type.size)

    @property
    def _source(self) -> Value:
        return self.op.operands()[0]


class _Take(Rule[ops.Take]):
    def links(self) -> Iterable[Link]:
        return _alike([(self.op.indices, self.op.result)])

    def wants(self, operand: Value, layouts: Layouts) -> Layout | None:
        return layouts[self.op.result] if operand is self.op.indices else None


class _Scan(Rule[ops.Combine]):
    def links(self) -> Iterable[Link]:
        return _alike((self.op.inputs[0], other) for other in (*self.op.inputs[1:], *self.op.results))

    def wants(self, operand: Value, layouts: Layouts) -> Layout | None:
        return layouts.of_inputs(self.op)

    def gives(self, result: Value, layouts: Layouts) -> Layout:
        return layouts.of_inputs(self.op)


class _Reduce(_Scan):
    def links(self) -> Iterator[Link]:
        op = self.op
        yield from _alike((op.inputs[0], other) for other in op.inputs[1:])
        yield from (_forward(op, source, result) for source in op.inputs for result in op.results)

    def gives(self, result: Value, layouts: Layouts) -> Layout:
        return layouts.of_inputs(self.op).map(inverse(source_bits(self.op)), result.type.size)


class _Access(Rule[ops.Access]):
    def wants(self, operand: Value, layouts: Layouts) -> Layout | None:
        return layouts.of_access[self.op]

    def gives(self, result: Value, layouts: Layouts) -> Layout:
        return layouts.of_access.get(self.op) or layouts[result]


class _Product(Rule[cuda_ops.Product]):
    def links(self) -> Iterable[Link]:
        return _alike([(self.op.acc, self.op.result)])

    def wants(self, operand: Value, layouts: Layouts) -> Layout | None:
        return self.op.form.acc_layout if operand is self.op.acc else self.op.form.a_words

    def gives(self, result: Value, layouts: Layouts) -> Layout:
        return self.op.form.acc_layout


class _WgmmaWait(Rule[cuda_ops.WgmmaWait]):
    def links(self) -> Iterable[Link]:
        return _alike(zip(self.op.accumulators, self.op.results, strict=True))

    def gives(self, result: Value, layouts: Layouts) -> Layout:
        return layouts[self.op.accumulators[self.op.results.index(result)]]


class _ControlFlow(Rule[ControlFlow]):
    """Each value that is passed on takes the layout of the one that it becomes; see `passed_on` in conversions.py."""

    def links(self) -> Iterable[Link]:
        return _alike(control_flow_edges(self.op))

    def gives(self, result: Value, layouts: Layouts) -> Layout:
        op = self.op
        return layouts[op.carried[op.results.index(result)] if isinstance(op, LoopLike) else result]


@functools.singledispatch
def rule_of(op: Op) -> Rule[Op]:
    if any(value.type.size > 1 for value in (*op.operands(), *op.results)):
        raise TileInternalError(f"The op '{op_name(op)}' has no layout rule", op.location)
    return Rule(op)


for _kinds, _rule in (
    (Pointwise | cuda_ops.AllReduce, _Pointwise),
    (View, _View),
    (ControlFlow, _ControlFlow),
    (ops.Concat, _Concat),
    (ops.Bitcast, _Narrowing),
    (ops.Extract, _Extract),
    (ops.Take, _Take),
    (ops.Scan, _Scan),
    (ops.Reduce, _Reduce),
    (ops.Access, _Access),
    (cuda_ops.Product, _Product),
    (cuda_ops.WgmmaWait, _WgmmaWait),
    (ops.Constant | ops.Iota | ops.Print | ops.Assert, Rule),
    (cuda_ops.ConvertLayout | cuda_ops.ReadShared | cuda_ops.WriteShared | cuda_ops.FillFrom, Rule),
):
    rule_of.register(_kinds, _rule)


def _alike(pairs: Iterable[tuple[Value, Value]]) -> Iterator[Link]:
    for first, second in pairs:
        yield first, second, lambda layout: layout
        yield second, first, lambda layout: layout


def _forward(op: Op, source: Value, result: Value) -> Link:
    return source, result, lambda layout: layout.map(inverse(source_bits(op)), result.type.size)


def _backward(op: Op, source: Value) -> Link:
    return op.result, source, lambda layout: layout.map(source_bits(op), source.type.size)


def _only(link: Link, applies: Callable[[Layout], bool]) -> Link:
    start, end, transfer = link
    return start, end, lambda layout: transfer(layout) if applies(layout) else None


def _is_loaded(tile: Value) -> bool:
    while isinstance(op := tile.producer, ops.Reshape | ops.Permute | ops.Cast):
        tile = op.source
    return isinstance(op, ops.Load | ops.Gather)


def _has_no_replicas(layout: Layout) -> bool:
    """A larger tile could use the threads that a smaller one leaves idle."""
    return not layout.replicas
