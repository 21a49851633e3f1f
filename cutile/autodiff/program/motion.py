"""Moves and copies computations between blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

from cutile.autodiff.program.arrays import array_of, written_arrays
from cutile.autodiff.program.dataflow import free_values
from cutile.base.enums import MemoryOrder
from cutile.ir import Block, Builder, ControlFlow, Op, Value, ops
from cutile.ir.rewriting import Substitution, all_blocks, clone_op, rewrite


def inputs_of(op: Op) -> list[Value]:
    return [*op.operands(), *free_values(*op.blocks)]


def slice_of(
    block: Block, values: Iterable[Value], stop_at: Callable[[Op], bool] = lambda op: False
) -> tuple[list[Op], set[Value]]:
    """The ops of `block` itself that compute `values`, in order, and what those need from elsewhere."""
    needed, found = set(values), list[Op]()
    for op in reversed(block.ops):
        if not needed.isdisjoint(op.results) and not stop_at(op):
            found.insert(0, op)
            needed = needed.difference(op.results).union(inputs_of(op))
    return found, needed


def copy_into(block: Block, originals: Sequence[Op], known: Substitution) -> None:
    """Appends copies of the ops, except of those whose results are `known` already."""
    block.ops += [clone_op(op, known) for op in originals if not op.results or any(r not in known for r in op.results)]


def is_repeatable(op: Op, kernel: Block) -> bool:
    """Whether it gives the same results wherever it runs in `kernel`."""
    effects = [inner for inner in Block(ops=[op]).walk() if inner.effect]
    reads = [e for e in effects if isinstance(e, ops.Load | ops.Gather) and e.order is MemoryOrder.WEAK]
    return len(reads) == len(effects) and (not reads or written_arrays(kernel).isdisjoint(map(array_of, reads)))


def has_product(some: Iterable[Op]) -> bool:
    return any(isinstance(op, ops.Mma) for op in Block(ops=list(some)).walk())


def hoist_invariant_tiles(kernel: Block, *, with_loads: bool = False) -> None:
    """The shared pass hoists only scalars, and leaves tiles where their author put them. These have no author."""

    def may_hoist(op: Op) -> bool:
        if isinstance(op, ops.Load | ops.Gather):
            return with_loads and op.check_bounds and is_repeatable(op, kernel)
        return op.is_speculatable or isinstance(op, ops.Reduce)

    for block in reversed(all_blocks(kernel)):
        for loop in [op for op in block.ops if isinstance(op, ops.For)]:
            varying, hoisted, kept = set(loop.body.arguments), list[Op](), list[Op]()
            for op in loop.body.ops:
                if varying.isdisjoint(inputs_of(op)) and may_hoist(op):
                    hoisted.append(op)
                else:
                    kept.append(op)
                    varying.update(op.results)
            place = block.ops.index(loop)
            block.ops[place:place], loop.body.ops = hoisted, kept


def load_early(kernel: Block) -> None:
    """Starts each block's loads before its reductions, whose barriers would otherwise put their latencies in series.

    A transposed block loads its cotangents only after it has recomputed all else. Loads stay behind loops, across
    which they would hold registers, and where there are products, which have a pipeline for them.
    """
    for block in all_blocks(kernel) if not has_product(kernel.ops) else ():
        runs = itertools.groupby(block.ops, lambda op: isinstance(op, ControlFlow))
        block.ops = [op for _, run in runs for op in _loads_first(Block(ops=list(run)), kernel)]


def _loads_first(run: Block, kernel: Block) -> list[Op]:
    early: list[Op] = []
    for op in run.ops:
        if isinstance(op, ops.Load | ops.Gather):
            needed, _ = slice_of(run, op.results)
            if all(not each.blocks and is_repeatable(each, kernel) for each in needed):
                early += needed
    return list(dict.fromkeys(early + run.ops))


def merge_loads(kernel: Block) -> None:
    """Loads each tile once, of those that the kernel loads outside its branches and loops and never writes."""
    firsts: dict[tuple[object, ...], Value] = {}

    def rule(builder: Builder, op: Op) -> Value | None:
        if op not in loads:
            return None
        first = firsts.setdefault((op.result.type, *op.fields().values()), op.result)
        return None if first is op.result else first

    loads = {op for op in kernel.ops if isinstance(op, ops.Load | ops.Gather) and is_repeatable(op, kernel)}
    rewrite(kernel, rule)


def consume_early(block: Block) -> None:
    """Moves each elementwise op that is the last to read two tiles up to its operands, so that fewer tiles are live.

    A term of a running sum would otherwise wait in registers for the end of the iteration.
    """
    own = {*block.arguments, *(result for op in block.ops for result in op.results)}
    for op in [op for op in block.ops if isinstance(op, ops.Elementwise) and op.result.type.size > 1]:
        place = block.ops.index(op)
        later = {value for other in block.ops[place + 1 :] for value in inputs_of(other)}.union(block.yields)
        dying = {value for value in own.intersection(op.inputs) - later if value.type == op.result.type}
        if len(dying) < 2:
            continue
        while place and set(op.inputs).isdisjoint(block.ops[place - 1].results):
            if not dying.isdisjoint(inputs_of(block.ops[place - 1])):
                break
            place -= 1
        block.ops.remove(op)
        block.ops.insert(place, op)
