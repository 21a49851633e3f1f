"""Folds constants, applies algebraic identities, and moves broadcasts as late as they can go.

Assumes valid IR. Guarantees that no result changes, but for the payload of a NaN, and that
- no branch has a constant condition, and no loop has constant bounds that leave it empty;
- no reshape, permute or broadcast is of a constant, or of another op of its own kind;
- no elementwise op or cast works on a larger shape than its broadcast operands need: `f(broadcast x)` is
  `broadcast f(x)`, and arithmetic on broadcast scalars is done on scalars.
Declines to reassociate, and to use identities that fail for some floats, such as `x + 0` and `x * 0`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from cutile.base.dtypes import Category, bool_, wrap_integer
from cutile.ir import Block, Builder, Fn, Op, TileType, Value, ops
from cutile.ir.folding import Number, fold_cast, fold_elementwise
from cutile.ir.ops import constant_of
from cutile.ir.rewriting import rewrite
from cutile.ir.shapes import without_unit_axes

_Replacement = Sequence[Value] | Value | None

# The right operand that leaves the left one unchanged, and the one that is itself the result. -1 is all ones.
_NEUTRAL = {
    **dict.fromkeys((Fn.ADD, Fn.SUB, Fn.OR, Fn.XOR, Fn.SHL, Fn.SHR), 0),
    **dict.fromkeys((Fn.MUL, Fn.FLOORDIV, Fn.CEILDIV), 1),
    Fn.AND: -1,
}
_ABSORBING = {Fn.MUL: 0, Fn.AND: 0, Fn.OR: -1}
_COMMUTATIVE = (Fn.ADD, Fn.MUL, Fn.AND, Fn.OR, Fn.XOR)


def simplify(block: Block) -> None:
    rewrite(block, lambda builder, op: _simplified(_SimplifyingBuilder(builder.block, builder.location), op))


class _SimplifyingBuilder(Builder):
    """Simplifies what the rules themselves build. Each rule leaves fewer or smaller ops, so this ends."""

    def add(self, op: Op, *types: TileType) -> tuple[Value, ...]:
        op.define(*map(Value, types))
        replacement = _simplified(self, op)
        if replacement is None:
            return super().add(op, *types)
        return (replacement,) if isinstance(replacement, Value) else tuple(replacement)


def _simplified(builder: Builder, op: Op) -> _Replacement:
    rule = _RULES.get(type(op))
    return rule(builder, op) if rule else None


def _constant_like(builder: Builder, result: Value, value: Number | None) -> Value | None:
    return None if value is None else builder.constant(value, result.dtype, result.shape)


# Arithmetic


def _elementwise(builder: Builder, op: ops.Elementwise) -> Value | None:
    constants = [number for value in op.inputs if (number := constant_of(value)) is not None]
    folded = fold_elementwise(op, constants) if len(constants) == len(op.inputs) else None
    return _constant_like(builder, op.result, folded) or _identity(op) or _before_broadcast(builder, op)


def _identity(op: ops.Elementwise) -> Value | None:
    match op.fn, op.inputs:
        case Fn.SELECT, (condition, chosen, other):
            if (truth := constant_of(condition)) is not None or _are_equal(chosen, other):
                return chosen if truth else other
        case Fn.NEG | Fn.NOT, (Value(producer=ops.Elementwise(op.fn, (original,))),):
            return original
        case _, (left, right) if not left.dtype.is_float:
            for kept, special in ((left, right), (right, left))[: 2 if op.fn in _COMMUTATIVE else 1]:
                if _is_constant(special, _NEUTRAL.get(op.fn)):
                    return kept
                if _is_constant(special, _ABSORBING.get(op.fn)):
                    return special
    return None


def _are_equal(a: Value, b: Value) -> bool:
    """`repr` tells the two zeros apart."""
    return a is b or (constant_of(a) is not None and repr(constant_of(a)) == repr(constant_of(b)))


def _is_constant(value: Value, number: int | None) -> bool:
    if number is None:
        return False
    return constant_of(value) == (bool(number) if value.dtype is bool_ else wrap_integer(number, value.dtype))


def _cast(builder: Builder, op: ops.Cast) -> Value | None:
    if (number := constant_of(op.source)) is not None:
        return _constant_like(builder, op.result, fold_cast(op, number))
    match op.source.producer:
        case ops.Cast(original) if original.dtype is op.result.dtype:
            narrow, wide = original.dtype, op.source.dtype
            same_class = (narrow.is_integer and wide.is_integer) or narrow.category is wide.category is Category.FLOAT
            if same_class and wide.bitwidth > narrow.bitwidth:
                return original
    return _before_broadcast(builder, op)


def _bitcast(builder: Builder, op: ops.Bitcast) -> Value | None:
    match op.source.producer:
        case ops.Bitcast(original) if original.type == op.result.type:
            return original
    return _before_broadcast(builder, op) if op.source.shape == op.result.shape else None


def _assume(builder: Builder, op: ops.Assume) -> Value | None:
    """A promise that a constant breaks is left for checked execution to report."""
    number = constant_of(op.source)
    is_kept = number is not None and number % op.divisible_by == 0 and (op.minimum is None or number >= op.minimum)
    return op.source if is_kept else None


def _before_broadcast(builder: Builder, op: ops.Elementwise | ops.Cast | ops.Bitcast) -> Value | None:
    """Does the op on the smallest shape that its operands were broadcast from; on a single element, as a scalar."""
    is_single = op.result.type.size == 1
    sources: dict[Value, Value] = {}
    for value in op.operands():
        match value.producer:
            case ops.Broadcast(source):
                sources[value] = source
            case ops.Reshape(source) if is_single and not source.shape:
                sources[value] = source
            case ops.Constant():
                pass
            case _:
                return None
    shape = tuple(map(max, zip(*(source.shape for source in sources.values()), strict=True)))
    if shape == op.result.shape:
        return None

    def shrunk(value: Value) -> Value:
        number = constant_of(value)
        return (
            builder.broadcast(sources[value], shape) if number is None else builder.constant(number, value.dtype, shape)
        )

    smaller = dataclasses.replace(op)
    smaller.replace_operands(shrunk)
    return builder.broadcast(builder.value(smaller, op.result.dtype, shape), op.result.shape)


# Shapes


def _reshape(builder: Builder, op: ops.Reshape) -> Value | None:
    shape = op.result.shape
    match op.source.producer:
        case ops.Reshape(original):
            return builder.reshape(original, shape)
        case ops.Broadcast(original) if original.type.size == 1:
            return builder.broadcast(builder.reshape(original, (1,) * len(shape)), shape)
        case ops.Broadcast(original) if without_unit_axes(shape) == without_unit_axes(op.source.shape):
            extents = (old for old, new in zip(original.shape, op.source.shape, strict=True) if new > 1)
            return builder.broadcast(
                builder.reshape(original, tuple(next(extents) if n > 1 else 1 for n in shape)), shape
            )
    return _rearranged(builder, op)


def _permute(builder: Builder, op: ops.Permute) -> Value | None:
    moving = [axis for axis in op.axes if op.source.shape[axis] > 1]
    if moving == sorted(moving):
        return builder.reshape(op.source, op.result.shape)
    match op.source.producer:
        case ops.Permute(original, first_axes):
            return builder.permute(original, tuple(first_axes[axis] for axis in op.axes))
        case ops.Broadcast(original):
            return builder.broadcast(builder.permute(original, op.axes), op.result.shape)
    return _constant_like(builder, op.result, constant_of(op.source))


def _broadcast(builder: Builder, op: ops.Broadcast) -> Value | None:
    match op.source.producer:
        case ops.Broadcast(original):
            return builder.broadcast(original, op.result.shape)
    return _rearranged(builder, op)


def _rearranged(builder: Builder, op: ops.Reshape | ops.Broadcast) -> Value | None:
    if op.source.type == op.result.type:
        return op.source
    return _constant_like(builder, op.result, constant_of(op.source))


def _reduce(builder: Builder, op: ops.Reduce) -> Value | None:
    """A count of lanes, as a mean takes it where none is absent."""
    number, function = constant_of(op.inputs[0]), op.sole_function
    if number is None or not (function and function.fn is Fn.ADD and op.result.dtype.is_integer):
        return None
    return _constant_like(builder, op.result, wrap_integer(int(number) * op.inputs[0].shape[op.axis], op.result.dtype))


# Control flow


def _branch(builder: Builder, op: ops.If) -> _Replacement:
    if (truth := constant_of(op.condition)) is not None:
        taken = op.then if truth else op.otherwise
        builder.block.ops += taken.ops
        return taken.yields
    known = [
        _without_branching(builder, op.condition, *pair)
        for pair in zip(op.then.yields, op.otherwise.yields, strict=True)
    ]
    if not any(known):
        return None
    results = Builder(builder.block, op.location).add(dataclasses.replace(op), *(result.type for result in op.results))
    return [value or result for value, result in zip(known, results, strict=True)]


def _without_branching(builder: Builder, condition: Value, chosen: Value, other: Value) -> Value | None:
    """A branch's result, if both sides give the same constant, or flags that only repeat the condition."""
    first, second = constant_of(chosen), constant_of(other)
    if first is None or second is None:
        return None
    if _are_equal(chosen, other):
        return _constant_like(builder, chosen, first)
    if chosen.type == condition.type:
        return condition if first else builder.apply(Fn.NOT, condition)
    return None


def _counted_loop(builder: Builder, op: ops.For) -> _Replacement:
    start, stop = constant_of(op.start), constant_of(op.stop)
    return op.initial if start is not None and stop is not None and start >= stop else None


_RULES: dict[type[Op], Callable[[Builder, Any], _Replacement]] = {
    ops.Elementwise: _elementwise,
    ops.Cast: _cast,
    ops.Bitcast: _bitcast,
    ops.Assume: _assume,
    ops.Reshape: _reshape,
    ops.Permute: _permute,
    ops.Broadcast: _broadcast,
    ops.Reduce: _reduce,
    ops.If: _branch,
    ops.For: _counted_loop,
}
