"""Decides which tiles are computed into memory, and which stay formulas that fuse into their readers' loops.

    d = x - m           a formula
    e = ct.exp(d)       stored: two loops read it
    s = ct.sum(e)       a loop
    y = e / s           a formula, computed in the loop of the store
    ct.store(out, i, y)

A tile is stored if its elements would otherwise be computed more than once: for two readers, for a broadcast, or in a
loop that does not define it. Views and short formulas of the position are never worth storing, and nor is one cheap op
on a tile in memory and a broadcast, such as `x - m`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from cutile.backends.cpu.tiles import vector_axis
from cutile.ir import Block, Fn, LoopLike, Op, Pointwise, Value, ops
from cutile.ir.functions import DIVISIONS
from cutile.ir.shapes import without_unit_axes

_MAX_DEPTH = 48  # of a formula, whose reading recurses
_MAX_POSITIONAL_OPS = 24

_CHEAP = (Fn.ADD, Fn.SUB, Fn.MUL)


class _Use(NamedTuple):
    reader: Hashable  # two uses with equal readers ask for the same elements in the same loop
    loop_depth: int
    repeats: bool = False
    depth: int = 0


class Fusion:
    def __init__(self, body: Block, can_defer: Callable[[ops.Access], bool]) -> None:
        """`can_defer` says which reads of memory may be formulas."""
        self._can_defer = can_defer
        self._positional_ops: dict[Value, int] = {}
        self._uses: dict[Value, set[_Use]] = defaultdict(set)
        self.stored: set[Value] = set()
        """The results that could have been formulas, but are not."""
        for op in body.walk():
            self._count_positional_ops(op)
        self._visit(body, 0)

    def is_positional(self, value: Value) -> bool:
        """Whether the tile is a short formula of its position and of scalars."""
        return value.type.size == 1 or value in self._positional_ops

    def is_view(self, op: Op) -> bool:
        """Whether the result reads its source at other positions, with the vector axis kept."""
        match op:
            case ops.Reshape(source):
                keeps_axes = without_unit_axes(source.shape) == without_unit_axes(op.result.shape)
                return keeps_axes or self.is_positional(source)
            case ops.Permute(source, axes):
                axis = vector_axis(op.result.shape)
                return self.is_positional(source) or axis is None or axes[axis] == vector_axis(source.shape)
        return isinstance(op, ops.Broadcast | ops.Extract)

    def _count_positional_ops(self, op: Op) -> None:
        match op:
            case ops.Elementwise(fn, (_, divisor)) if fn in DIVISIONS and ops.constant_of(divisor) is None:
                return
            case ops.Elementwise() | ops.Cast() if any(x.dtype.is_float for x in op.operands()):
                return
            case ops.Constant() | ops.Iota() | ops.Reshape() | ops.Permute() | ops.Broadcast() | Pointwise():
                if all(map(self.is_positional, op.operands())):
                    count = isinstance(op, Pointwise) + sum(self._positional_ops.get(x, 0) for x in op.operands())
                    if count <= _MAX_POSITIONAL_OPS:
                        self._positional_ops[op.result] = count * (op.result.type.size > 1)

    def _visit(self, block: Block, loop_depth: int) -> None:
        for position, value in enumerate(block.yields):
            self._uses[value].add(_Use((block, position), loop_depth))
        for op in reversed(block.ops):
            for inner in op.blocks:
                self._visit(inner, loop_depth + isinstance(op, LoopLike))
            for position, operand in enumerate(op.operands()):
                self._uses[operand] |= self._uses_by(op, position, loop_depth)

    def _uses_by(self, op: Op, position: int, loop_depth: int) -> set[_Use]:
        if self.is_view(op):
            repeats = isinstance(op, ops.Broadcast)
            uses = self._uses[op.result]
            return {_Use((op, use.reader), use.loop_depth, use.repeats or repeats, use.depth + 1) for use in uses}
        if self._may_be_formula(op) and not (isinstance(op, ops.Take) and position == 0):
            uses = self._uses[op.result]
            if self.is_positional(op.result) and op.result.type.size > 1:
                return set()  # its operands are positional too
            is_read_once = len({use.reader for use in uses}) == 1 and all(_is_once(use, loop_depth) for use in uses)
            if is_read_once or self._is_as_cheap_as_a_load(op):
                return {use._replace(depth=use.depth + 1) for use in uses}
            self.stored.add(op.result)
            return {_Use(op, loop_depth)}
        shares_loop = isinstance(op, ops.Access | ops.Assert) or (isinstance(op, ops.Combine) and len(op.inputs) == 1)
        return {_Use(op if shares_loop else (op, position), loop_depth, repeats=isinstance(op, ops.Take))}

    def _is_as_cheap_as_a_load(self, op: Op) -> bool:
        if not (isinstance(op, ops.Elementwise) and op.fn in _CHEAP and op.result.dtype.bitwidth >= 32):
            return False
        whole = [x.producer for x in op.inputs if not isinstance(x.producer, ops.Broadcast | ops.Constant)]
        return len(whole) <= 1 and not any(
            each and (self._may_be_formula(each) or self.is_view(each)) for each in whole
        )

    def _may_be_formula(self, op: Op) -> bool:
        if isinstance(op, ops.Access):
            return self._can_defer(op)
        if isinstance(op, ops.Bitcast):
            return op.source.shape == op.result.shape
        return isinstance(op, Pointwise | ops.Take)


def _is_once(use: _Use, loop_depth: int) -> bool:
    return not use.repeats and use.loop_depth == loop_depth and use.depth < _MAX_DEPTH
