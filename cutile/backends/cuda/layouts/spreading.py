"""Which tiles need no layout, and how the layout of one tile suggests that of its neighbours."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.layouts.bits import axis_bits, inverse
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.views import View, dropped_bits, source_bits
from cutile.ir import Block, Fn, Op, Value, ops
from cutile.ir.functions import COMPARISONS
from cutile.ir.rewriting import control_flow_edges

Transfer = Callable[[Layout], Layout | None]
Link = tuple[Value, Value, Transfer]

_MAX_FORMULA_COST = 24
_CHEAP = {Fn.ADD, Fn.SUB, Fn.MUL, Fn.FMA, Fn.AND, Fn.OR, Fn.XOR, Fn.NOT, Fn.SHL, Fn.SHR, Fn.SELECT, *COMPARISONS}


def find_formulas(body: Block) -> set[Value]:
    """The tiles whose elements are short expressions of their index and of scalars."""
    costs: dict[Value, int] = {}
    for op in body.walk():
        if not isinstance(op, ops.Constant | ops.Iota | ops.Elementwise | ops.Cast | ops.Concat | ops.Extract | View):
            continue
        tiles = [operand for operand in op.operands() if operand.type.size > 1]
        if op.result.type.size > 1 and all(tile in costs for tile in tiles):
            cost = sum(costs[tile] for tile in tiles)
            if isinstance(op, ops.Elementwise) and op.fn not in _CHEAP:
                cost = 2 * cost + 4  # its C++ may repeat an operand
            elif not isinstance(op, View | ops.Constant):
                cost += 1
            if cost <= _MAX_FORMULA_COST:
                costs[op.result] = cost
    return set(costs)


def links_of(op: Op) -> Iterator[Link]:
    """Each is a tile, a neighbour, and the layout for the neighbour that keeps every element in its thread."""
    yield from _alike(control_flow_edges(op))
    match op:
        case ops.Elementwise() | ops.Cast():
            yield from _alike((operand, op.result) for operand in op.operands())
        case ops.Take():
            yield from _alike([(op.indices, op.result)])
        case cuda_ops.Product():
            yield from _alike([(op.acc, op.result)])
        case cuda_ops.Await():
            yield from _alike(zip(op.accumulators, op.results, strict=True))
        case ops.Scan():
            yield from _alike((op.inputs[0], other) for other in (*op.inputs[1:], *op.results))
        case ops.Reduce():
            yield from _alike((op.inputs[0], other) for other in op.inputs[1:])
            yield from (_forward(op, source, result) for source in op.inputs for result in op.results)
        case ops.Reshape() | ops.Permute():
            yield from (_forward(op, op.source, op.result), _backward(op, op.source))
        case ops.Broadcast():
            yield _backward(op, op.source)
        case ops.Concat():
            for half in (op.first, op.second):
                yield from (_backward(op, half), _only(_forward(op, half, op.result), _has_no_replicas))
        case ops.Extract() | ops.Bitcast():
            dropped = set(dropped_bits(op))
            yield _only(_forward(op, op.source, op.result), lambda layout: dropped.isdisjoint(layout.threads))
            yield _only(_backward(op, op.source), _has_no_replicas)
            if isinstance(op, ops.Extract):
                yield _across_threads(op)


def _alike(pairs: Iterable[tuple[Value, Value]]) -> Iterator[Link]:
    for first, second in pairs:
        yield first, second, lambda layout: layout
        yield second, first, lambda layout: layout


def _forward(op: Op, source: Value, result: Value) -> Link:
    return source, result, lambda layout: layout.map(inverse(source_bits(op)), result.type.size)


def _backward(op: Op, source: Value) -> Link:
    return op.result, source, lambda layout: layout.map(source_bits(op), source.type.size)


def _across_threads(op: ops.Extract) -> Link:
    """One conversion serves every piece. An axis that is cut is often cut again, so more of it moves to registers."""
    dropped, (source, result, forward) = dropped_bits(op), _forward(op, op.source, op.result)
    cut_axes = (axis for axis, extent in enumerate(result.shape) if extent < source.shape[axis])
    rest = [bit for axis in cut_axes for bit in reversed(axis_bits(source.shape, axis)) if bit not in dropped]
    link = source, result, lambda layout: forward(layout.trading([*dropped, *rest]))
    return _only(link, lambda layout: len(dropped) <= len(layout.registers))


def _only(link: Link, applies: Callable[[Layout], bool]) -> Link:
    start, end, transfer = link
    return start, end, lambda layout: transfer(layout) if applies(layout) else None


def _has_no_replicas(layout: Layout) -> bool:
    """A larger tile could use the threads that a smaller one leaves idle."""
    return not layout.replicas
