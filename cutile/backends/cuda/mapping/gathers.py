"""Takes selections out of the indices of gathers and scatters, where they hide a contiguous run.

    gather(x, where(inside, i, 0), mask=inside)  ->  gather(x, i, mask=inside)
    gather(x, minimum(i, last))                  ->  where(i <= last, gather(x, i, mask=i <= last), gather(x, last))

The first is legal because an index under a false mask is never used. The second reads each element from the same
place as before, and is done only if the first gather then moves wider vectors.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple, TypeVar

from cutile.analysis.facts import Facts
from cutile.analysis.flat_bits import bits_of, source_bits
from cutile.backends.cuda.coalescing import Footprint
from cutile.base.enums import MemoryOrder
from cutile.ir import Builder, Fn, Kernel, Op, TileType, Value, View, ops
from cutile.ir.rewriting import clone_op, rewrite

_Access = TypeVar("_Access", bound=ops.IndexedAccess)
_MAX_DEPTH = 8  # of the index expressions that are searched
_MAX_SELECTIONS = 2  # that one gather is split at


class _Selection(NamedTuple):
    """An index as `where(condition, running, fixed)`, of which only `running` has consecutive elements."""

    condition: Value
    running: Value
    fixed: Value


class _AnalysingBuilder(Builder):
    def __init__(self, builder: Builder, facts: Facts) -> None:
        super().__init__(builder.block, builder.location)
        self.facts = facts

    def add(self, op: Op, *types: TileType) -> tuple[Value, ...]:
        results = super().add(op, *types)
        self.facts.learn(op)
        return results


def unselect_indices(kernel: Kernel) -> None:
    """Leaves dead code behind."""
    if not any(_is_selected(x) and x.dtype.is_integer for op in kernel.body.walk() for x in op.results):
        return
    facts = Facts(kernel)

    def unselect(plain: Builder, op: Op) -> Value | None:
        if not isinstance(op, ops.IndexedAccess) or not op.indices or op.indices[0].type.size == 1:
            return None
        builder = _AnalysingBuilder(plain, facts)
        while found := next((x for x in _selections(builder, op) if _implies(op.mask, x[1].condition)), None):
            axis, selection = found
            op.indices = _with_index(op, axis, selection.running).indices
        return _split(builder, op, _MAX_SELECTIONS) if isinstance(op, ops.Gather) else None

    rewrite(kernel.body, unselect)


def _split(builder: _AnalysingBuilder, gather: ops.Gather, budget: int) -> Value | None:
    """The gather as a select between a wide gather and one of the rest, or None if no vector would grow."""
    if not budget or gather.order is not MemoryOrder.WEAK:
        return None
    width = len(Footprint.of(gather, builder.facts).vector)
    for axis, (condition, running, fixed) in _selections(builder, gather):
        wide, rest = _with_index(gather, axis, running), _with_index(gather, axis, fixed)
        wide.mask = builder.apply(Fn.AND, gather.mask, condition) if gather.mask else condition
        is_uniform = all(len(builder.facts[x].constant_bits) == len(bits_of(x.type.size - 1)) for x in rest.indices)
        if not (is_uniform and gather.check_bounds):  # one checked element is read once, and needs no mask
            otherwise = builder.apply(Fn.NOT, condition)
            rest.mask = builder.apply(Fn.AND, gather.mask, otherwise) if gather.mask else otherwise
        tile = _split(builder, wide, budget - 1)
        if tile or len(Footprint.of(wide, builder.facts).vector) > width:
            tile = tile or builder.add(wide, gather.result.type)[0]
            return builder.apply(Fn.SELECT, condition, tile, builder.add(rest, gather.result.type)[0])
    return None


def _with_index(access: _Access, axis: int, index: Value) -> _Access:
    return dataclasses.replace(access, indices=(*access.indices[:axis], index, *access.indices[axis + 1 :]))


def _selections(builder: _AnalysingBuilder, access: ops.IndexedAccess) -> Iterator[tuple[int, _Selection]]:
    for axis, index in enumerate(access.indices):
        if selection := _as_selection(builder, index, _MAX_DEPTH):
            yield axis, selection


def _as_selection(builder: _AnalysingBuilder, index: Value, depth: int) -> _Selection | None:
    facts, op = builder.facts, index.producer
    if not depth or op is None or facts[index].consecutive_bits or not index.dtype.is_integer:
        return None
    if isinstance(op, ops.Elementwise) and op.fn in (Fn.SELECT, Fn.MIN, Fn.MAX):
        for running, fixed in itertools.permutations(op.inputs[-2:]):
            if facts[fixed].constant_bits and (facts[running].consecutive_bits or _is_selected(running)):
                if op.fn is Fn.SELECT:
                    chosen = op.inputs[0] if running is op.inputs[1] else builder.apply(Fn.NOT, op.inputs[0])
                else:
                    chosen = builder.apply(Fn.LE if op.fn is Fn.MIN else Fn.GE, running, fixed)
                return _Selection(chosen, running, fixed)
    elif isinstance(op, View | ops.Cast) or (isinstance(op, ops.Elementwise) and op.fn in (Fn.ADD, Fn.SUB)):
        for operand in op.operands():
            if inner := _as_selection(builder, operand, depth - 1):
                first = _repeated(builder, op, operand, inner.condition) if isinstance(op, View) else inner.condition
                return _Selection(first, *(_repeated(builder, op, operand, side) for side in inner[1:]))
    return None


def _is_selected(value: Value) -> bool:
    return isinstance(value.producer, ops.Elementwise) and value.producer.fn in (Fn.SELECT, Fn.MIN, Fn.MAX)


def _repeated(builder: Builder, op: Op, old: Value, new: Value) -> Value:
    dtype = new.dtype if isinstance(op, View) else op.result.dtype
    return builder.value(clone_op(op, {old: new}), dtype, op.result.shape)


def _implies(mask: Value | None, condition: Value) -> bool:
    return mask is not None and _conjuncts(condition) <= _conjuncts(mask)


def _conjuncts(mask: Value) -> set[Hashable]:
    """The tiles that must all be true, each with the bits at which the mask's own bits find it."""
    found: set[Hashable] = set()
    pending = [(mask, bits_of(mask.type.size - 1))]
    while pending:
        value, bits = pending.pop()
        match value.producer:
            case ops.Elementwise(Fn.AND, inputs):
                pending += ((each, bits) for each in inputs)
            case View() as view:
                pending.append((view.source, tuple(source_bits(view).get(bit, 0) for bit in bits)))
            case _:
                found.add((value, bits))
    return found
