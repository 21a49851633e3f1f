"""Finds the maxima that a kernel subtracts only to keep `exp` from overflowing, and spares their derivatives.

A softmax is the same whatever is subtracted from its scores, so the derivative through the maximum is zero. Saying so
saves a little in a plain softmax. In an online one it saves the tape, since each iteration may then use the final
maximum, and the loop becomes a plain sum:

    for j:                                      m, l = the loop on the left, not differentiated
      n = max(m, max(s[j]))                     for j:
      l = l * exp(m - n) + sum(exp(s[j] - n))     k = k + sum(exp(s[j] - m))
      m = n                                     l = the value of l, with the derivative of k

The proof is by `invariance`. Assumes tidy IR, and guarantees that no result changes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from cutile.autodiff.calculus.invariance import is_shift_invariant, kept_unless_infinite
from cutile.autodiff.program.arrays import writes
from cutile.autodiff.program.dataflow import tidy
from cutile.ir import Block, Builder, Fn, LoopLike, Op, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import clone_op, rewrite, substitute
from cutile.ir.surrogate import Surrogate

_MAXIMA = (Fn.MAX, Fn.MAX_NAN)


@dataclass(eq=False)
class Shortcut(Surrogate):
    """It changes no derivative of a result, so unlike the author's own it need not pass into derived kernels."""


def _shortcut(builder: Builder, source: Value, like: Value | None = None) -> Value:
    return builder.value(Shortcut(source, like), source.dtype, source.shape)


def detach_shifts(block: Block) -> None:
    if not any(isinstance(op, ops.Elementwise) and op.fn in (Fn.EXP, Fn.EXP2) for op in block.walk()):
        return
    free: set[Value] = set()
    running: dict[Op, int] = {}
    # Last first: once a maximum is known not to matter, neither does what it is computed from.
    for maximum, loop, slot in reversed(list(_maxima(block))):
        verdict = is_shift_invariant(block, maximum, loop.carried[slot] if loop else None, free)
        if verdict.holds:
            free.add(maximum)
            if isinstance(loop, ops.For) and verdict.only_rescales and _can_repeat(loop, slot, free):
                running[loop] = slot

    def rule(builder: Builder, op: Op) -> Sequence[Value] | Value | None:
        if isinstance(op, ops.For) and op in running:
            return _with_final_maximum(builder, op, running[op])
        if op.results and op.results[0] in free:
            return _shortcut(builder, builder.add(clone_op(op, {}), op.result.type)[0])
        return None

    rewrite(block, rule)
    tidy(block)


def _maxima(block: Block) -> Iterator[tuple[Value, LoopLike | None, int]]:
    """Each with the loop that carries it, if one does, and its place among the carried values."""
    for op in block.ops:
        for inner in op.blocks:
            yield from _maxima(inner)
        if isinstance(op, ops.Reduce) and op.sole_function and op.sole_function.fn in _MAXIMA:
            if op.result.dtype.is_float:
                yield op.result, None, 0
        elif isinstance(op, LoopLike):
            for slot, (old, new) in enumerate(zip(op.carried, op.next_values, strict=True)):
                match (kept_unless_infinite(new.producer) or new).producer:
                    case ops.Elementwise(fn, inputs) if fn in _MAXIMA and old in inputs and new.dtype.is_float:
                        yield new, op, slot


def _can_repeat(loop: ops.For, slot: int, free: Collection[Value]) -> bool:
    """Not if another running maximum follows this one: that would end elsewhere, and so scale its sums otherwise."""
    others = [value for i, value in enumerate(loop.next_values) if i != slot and value in free]
    is_followed = loop.carried[slot] in Dependencies(Block(ops=[loop])).needed_by(others)
    return not is_followed and not any(map(writes, loop.body.walk()))


def _with_final_maximum(builder: Builder, loop: ops.For, slot: int) -> list[Value]:
    values = builder.add(clone_op(loop, {}), *(result.type for result in loop.results))
    final = _shortcut(builder, values[slot])
    twin = clone_op(loop, {})
    assert isinstance(twin, ops.For)
    substitute(twin.body, {twin.carried[slot]: final, twin.next_values[slot]: final})
    rewrite(twin.body, _without_fading)
    builder.block.ops.append(twin)
    return [
        final if i == slot else _shortcut(builder, value, like) if value.dtype.is_float else value
        for i, (value, like) in enumerate(zip(values, twin.results, strict=True))
    ]


def _without_fading(builder: Builder, op: Op) -> Value | None:
    """Folds `x * exp((m - m) * c)`, which `simplify` may not, as `m` could be infinite."""
    if isinstance(op, ops.Reshape | ops.Broadcast | ops.Cast) and (number := ops.constant_of(op.source)) in (0, 1):
        return builder.constant(number, op.result.dtype, op.result.shape)
    if not isinstance(op, ops.Elementwise):
        return None
    constants = [ops.constant_of(value) for value in op.inputs]
    if op.fn is Fn.SUB and _same(*op.inputs):
        return builder.constant(0, op.result.dtype, op.result.shape)
    if op.fn in (Fn.EXP, Fn.EXP2) and constants == [0]:
        return builder.constant(1, op.result.dtype, op.result.shape)
    if op.fn is Fn.MUL and 0 in constants:
        return op.inputs[constants.index(0)]
    if op.fn is Fn.MUL and 1 in constants:
        return op.inputs[1 - constants.index(1)]
    return None


def _same(first: Value, second: Value) -> bool:
    match first.producer, second.producer:
        case ops.Elementwise(Fn.MUL, (a, b)), ops.Elementwise(Fn.MUL, (c, d)):
            return (a, b) == (c, d)
    return first is second
