"""The few ways in which passes copy, inspect and change the IR."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from cutile.ir import ops
from cutile.ir.builder import Builder
from cutile.ir.core import Block, Kernel, Op, Value
from cutile.ir.traits import LoopLike

Substitution = dict[Value, Value]

Rule = Callable[[Builder, Op], Sequence[Value] | Value | None]
"""Builds an op's replacement and returns the values that stand for its results, or None to keep the op."""


def rewrite(block: Block, rule: Rule, substitution: Substitution | None = None) -> None:
    """Offers each op to `rule` once, in order, inner blocks before their op. New ops are not offered."""
    known = {} if substitution is None else substitution
    old_ops, block.ops = block.ops, []
    builder = Builder(block)
    for op in old_ops:
        if known:
            op.replace_operands(lambda value: known.get(value, value))
        for inner in op.blocks:
            rewrite(inner, rule, known)
        builder.location = op.location
        replacement = rule(builder, op)
        if replacement is None:
            block.ops.append(op)
            continue
        for old, new in zip(op.results, [replacement] if isinstance(replacement, Value) else replacement, strict=True):
            new.name = new.name or old.name
            known[old] = new
    block.yields = tuple(known.get(value, value) for value in block.yields)


def rewrite_kernel(kernel: Kernel, rule: Rule, substitution: Substitution | None = None) -> None:
    """Also follows the values of unrolled loops, as a pass must that runs before absent lanes are masked."""
    known = {} if substitution is None else substitution
    rewrite(kernel.body, rule, known)
    kernel.unrolled = tuple(tuple(each.renamed(known) for each in history) for history in kernel.unrolled)


def substitute(block: Block, substitution: Substitution) -> None:
    """Replaces uses of values, at any depth."""
    rewrite(block, lambda builder, op: None, substitution)


def clone_op(op: Op, substitution: Substitution) -> Op:
    """A deep copy that uses substituted operands. `substitution` learns the copy's own values."""
    twin = copy.copy(op)
    twin.replace_operands(lambda value: substitution.get(value, value))
    for name, content in op.fields().items() if op.blocks else ():
        if isinstance(content, Block):
            setattr(twin, name, clone_block(content, substitution))
    twin.define(*_fresh(op.results, substitution))
    return twin


def clone_kernel(kernel: Kernel) -> Kernel:
    """The copy has the same parameters."""
    twins: Substitution = {}
    body = clone_block(kernel.body, twins)
    unrolled = tuple(tuple(each.renamed(twins) for each in history) for history in kernel.unrolled)
    return dataclasses.replace(kernel, body=body, unrolled=unrolled)


def clone_block(block: Block, substitution: Substitution) -> Block:
    arguments = _fresh(block.arguments, substitution)
    body = [clone_op(op, substitution) for op in block.ops]
    return Block(arguments, body, tuple(substitution.get(value, value) for value in block.yields))


def recompute(builder: Builder, value: Value, is_wanted: Callable[[Value], bool], most_ops: int = 64) -> Value | None:
    """Computes a value again where the builder is, along with all that it needs for which `is_wanted` holds.

    Gives None, and builds nothing, if that takes an op that is not speculatable, or more than `most_ops`.
    """
    order: dict[Op, None] = {}
    budget = iter(range(most_ops))

    def plan(needed: Value) -> bool:
        op = needed.producer
        if not is_wanted(needed) or op in order:
            return True
        if not (op and op.is_speculatable and next(budget, None) is not None and all(map(plan, op.operands()))):
            return False
        order[op] = None
        return True

    if not plan(value):
        return None
    copies: Substitution = {}
    builder.block.ops += [clone_op(op, copies) for op in order]
    return copies.get(value, value)


def all_blocks(block: Block) -> list[Block]:
    return [block, *(inner for op in block.walk() for inner in op.blocks)]


def values_inside(op: Op) -> set[Value]:
    """The arguments and results that the op's blocks define, at any depth."""
    blocks = [block for outermost in op.blocks for block in all_blocks(outermost)]
    results = (result for block in blocks for inner in block.ops for result in inner.results)
    return {*results, *(argument for block in blocks for argument in block.arguments)}


def use_counts(block: Block) -> Counter[Value]:
    """How often each value is an operand or is yielded, at any depth."""
    uses = list(block.yields)
    for op in block.walk():
        uses += op.operands()
        for inner in op.blocks:
            uses += inner.yields
    return Counter(uses)


def control_flow_edges(op: Op) -> Iterator[tuple[Value, Value]]:
    """The pairs (from, to) in which a branch or a loop passes one value on as another."""
    if isinstance(op, ops.If):
        for branch in op.blocks:
            yield from zip(branch.yields, op.results, strict=True)
    elif isinstance(op, LoopLike):
        for sources in (op.initial, op.next_values):
            yield from zip(sources, op.carried, strict=True)
            yield from zip(sources, op.results, strict=True)


def _fresh(values: Sequence[Value], substitution: Substitution) -> tuple[Value, ...]:
    for value in values:
        substitution[value] = Value(value.type, value.name)
    return tuple([substitution[value] for value in values])
