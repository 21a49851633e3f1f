"""Which values depend on which, and the removal of what no result depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from cutile.autodiff.program.arrays import Array, accesses, array_of, writes, written_arrays
from cutile.base.dtypes import bool_
from cutile.ir import Block, Builder, ControlFlow, Op, Value, ops
from cutile.ir.rewriting import all_blocks, control_flow_edges, rewrite, use_counts
from cutile.ir.surrogate import Surrogate
from cutile.passes.common_subexpressions import merge_common_subexpressions
from cutile.passes.dead_code import remove_dead_code
from cutile.passes.forwarding import forward_unchanged_values
from cutile.passes.simplification import simplify


def influenced_by(block: Block, sources: Iterable[Value]) -> set[Value]:
    """The values and arrays that a small change to `sources` can change. This is activity analysis.

    Influence passes through memory and control flow. It ends at what is piecewise constant: a comparison, an index,
    or a conversion to an integer. The bits of a float are not, so it does pass through them.
    """
    targets: dict[Value, list[Value]] = defaultdict(list)
    for op in block.walk():
        for source, target in _edges(op):
            targets[source].append(target)
    reached: set[Value] = set()
    pending = list(sources)
    while pending:
        value = pending.pop()
        if value not in reached and value.dtype is not bool_:
            reached.add(value)
            pending += targets[value]
    return reached


def _edges(op: Op) -> Iterator[tuple[Value, Value]]:
    if isinstance(op, ControlFlow):
        yield from control_flow_edges(op)
        return
    if isinstance(op, ops.Access) and (array := array_of(op)):
        yield from ((array, result) for result in op.results)
        if isinstance(op, ops.Store | ops.Scatter | ops.Atomic):
            yield op.value, array
    if isinstance(op, ops.Combine):
        count = len(op.inputs)
        for left, right, tile, combined, result in zip(
            op.body.arguments[:count], op.body.arguments[count:], op.inputs, op.body.yields, op.results, strict=True
        ):
            yield from ((tile, result), (combined, result), (result, left), (result, right))
        return
    yield from ((operand, result) for operand in data_operands(op) for result in op.results)


def data_operands(op: Op) -> Sequence[Value]:
    """Those that the results vary with continuously."""
    match op:
        case ops.Gather(padding=Value() as padding):
            return [padding]
        case ops.Access() | ops.OffsetPointer():
            return []
        case ops.Bitcast() if op.result.dtype.pointee:
            return []
        case Surrogate():
            return [op.like] if op.like else []
        case ops.Cast() if op.source.dtype.is_float and not op.result.dtype.is_float:
            return []
        case ops.Take() | ops.Extract():
            return [op.source]
    return op.operands()


def free_values(*blocks: Block) -> list[Value]:
    """Those that the blocks use and do not define, in order of use."""
    used: dict[Value, None] = {}
    defined: set[Value] = set()
    for block in (inner for outer in blocks for inner in all_blocks(outer)):
        defined.update(block.arguments, *(op.results for op in block.ops))
        used.update(dict.fromkeys([*(value for op in block.ops for value in op.operands()), *block.yields]))
    return [value for value in used if value not in defined]


def drop(block: Block, is_unwanted: Callable[[Op], bool]) -> None:
    """Removes ops whose results, if they have any, do not matter."""

    def rule(builder: Builder, op: Op) -> list[Value] | None:
        return [builder.constant(0, each.dtype, each.shape) for each in op.results] if is_unwanted(op) else None

    rewrite(block, rule)


def drop_writes(block: Block, arrays: Collection[Array]) -> None:
    drop(block, lambda op: isinstance(op, ops.Access) and writes(op) and array_of(op) in arrays)


def reads(block: Block) -> list[ops.Access]:
    """The accesses whose results are used."""
    uses = use_counts(block)
    return [op for op in accesses(block) if op.results and uses[op.result]]


def keep_only(block: Block, results: Collection[Array]) -> None:
    """Removes all that cannot affect these arrays."""
    remove_dead_code(block)
    while unread := written_arrays(block).difference(results, map(array_of, reads(block))):
        drop_writes(block, unread)
        remove_dead_code(block)


def tidy(block: Block) -> None:
    """The shared passes that change no result, so that what is equal is one value."""
    for run_pass in (remove_dead_code, forward_unchanged_values, simplify, merge_common_subexpressions):
        run_pass(block)
    remove_dead_code(block)
