"""Lets the backward pass recompute a kernel that reads back what it wrote.

Such a read cannot be repeated, since the memory has moved on. So a recording launch runs the kernel once more, on
copies, and logs what each one gave. The backward pass reads the log, and so needs none of the kernel's writes.

    for i:                  for i:                          for i:
      %x = load A[i]  ──►     %x = load A'[i]       and       %x = load log[block, i]
      ...                     store log[block, i], %x         ...
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cutile.autodiff.calculus.scratch import Reserve, Scratch
from cutile.autodiff.program import dataflow
from cutile.autodiff.program.arrays import Array
from cutile.autodiff.program.numbering import block_number, count_iterations, iteration_number, trip_count
from cutile.ir import Block, Builder, Effect, Fn, Op, Value, ops
from cutile.ir.rewriting import Substitution, clone_block, rewrite


@dataclass(eq=False)
class Logged(Op):
    """Marks a value that has just been read. The recording saves it, and the backward pass restores it."""

    EFFECT = Effect.OBSERVABLE

    value: Value
    log: Scratch
    index: tuple[Value, ...]
    counts: tuple[Value, ...]
    """For each loop around it, a number that exceeds that of the iteration."""


def mark(block: Block, volatile: Collection[Value], index: Sequence[Value] = (), counts: Sequence[Value] = ()) -> None:
    old_ops, block.ops = block.ops, []
    for op in old_ops:
        builder = Builder(block, op.location)
        is_wanted = any(result in volatile for inner in Block(ops=[op]).walk() for result in inner.results)
        if is_wanted and isinstance(op, ops.For | ops.Loop):
            iteration, count = _progress(builder, op)
            mark(op.body, volatile, [*index, iteration], [*counts, count])
        elif is_wanted:
            for inner in op.blocks:
                mark(inner, volatile, index, counts)
        block.ops.append(op)
        if is_wanted and not op.blocks:
            log = Scratch.of(f"log_{op.result.name}", op.result.type, len(index))
            builder.add(Logged(op.result, log, (block_number(builder), *index), tuple(counts)))


def _progress(builder: Builder, loop: ops.For | ops.Loop) -> tuple[Value, Value]:
    first = Builder(Block(), loop.location)
    if isinstance(loop, ops.For):
        iteration, count = iteration_number(first, loop), trip_count(first, loop)
    else:
        iteration, _ = count_iterations(builder, loop)
        count = first.apply(Fn.ADD, iteration, 1)
    loop.body.ops[:0] = first.block.ops
    return iteration, count


def write_logs(block: Block, wanted: Collection[Value]) -> None:
    def rule(builder: Builder, op: Op) -> Sequence[Value] | None:
        if not isinstance(op, Logged):
            return None
        if op.log in wanted:
            builder.add(Reserve((op.log,), op.counts, is_elastic=False))
            op.log.save(builder, op.index, op.value)
        return ()

    rewrite(block, rule)


def read_logs(block: Block) -> None:
    restored: Substitution = {}

    def rule(builder: Builder, op: Op) -> Sequence[Value] | None:
        if not isinstance(op, Logged):
            return None
        restored[op.value] = op.log.restore(builder, op.index)
        return ()

    rewrite(block, rule, restored)


def keep_only(block: Block, results: Collection[Array]) -> None:
    """As `dataflow.keep_only`, which would take each mark for a use."""
    stripped = Substitution()
    bare = clone_block(block, stripped)
    write_logs(bare, ())
    dataflow.keep_only(bare, results)
    surviving = {result for op in bare.walk() for result in op.results}
    dataflow.drop(block, lambda op: isinstance(op, Logged) and stripped[op.value] not in surviving)
    dataflow.keep_only(block, results)
