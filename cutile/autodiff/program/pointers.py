"""Makes every access name its array, where a branch, a loop or a list chooses the array at run time.

Such a pointer becomes an integer, `offset * count + number`, and an access through it a branch on the number:

    %p = if %c: A, else: B          %p = if %c: 0, else: 1
    %x = load %p[i]         ──►     %x = if %p % 2 == 0: load A[i], else: load B[i]
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence

from cutile.autodiff.program.arrays import Array, array_of, rebased, root_of
from cutile.base.dtypes import int64
from cutile.ir import Block, Builder, ControlFlow, Fn, Op, TileType, Value, ops
from cutile.ir.rewriting import all_blocks, control_flow_edges, rewrite


def name_arrays(block: Block, arrays: Sequence[Array], lists: Mapping[Value, Sequence[Array]]) -> None:
    """`lists` has the items behind each table."""
    if all(array_of(op) for op in block.walk() if isinstance(op, ops.Access)):
        return
    candidates = _candidates(block, arrays, lists)
    for inner in all_blocks(block):  # first, since a loop's body is rewritten before the loop
        _retype_pointers(inner.arguments)

    def encoded(builder: Builder, value: Value) -> Value:
        if isinstance(value, Array):
            return builder.constant(arrays.index(value), int64)
        if isinstance(step := value.producer, ops.OffsetPointer):
            return builder.apply(
                Fn.ADD, encoded(builder, step.pointer), builder.apply(Fn.MUL, step.offset, len(arrays))
            )
        return value

    def dispatched(builder: Builder, op: ops.Access, code: Value, among: Sequence[Array]) -> Sequence[Value]:
        types = [result.type for result in op.results]
        if len(among) == 1:
            offset = builder.apply(Fn.FLOORDIV, code, len(arrays))
            base = builder.value(ops.OffsetPointer(among[0], offset), among[0].dtype)
            pointer = rebased(builder, op.array.pointer, base)
            return builder.add(dataclasses.replace(op, array=dataclasses.replace(op.array, pointer=pointer)), *types)
        halves, branches = (among[: len(among) // 2], among[len(among) // 2 :]), (Block(), Block())
        for half, branch in zip(halves, branches, strict=True):
            with builder.inside(branch):
                branch.yields = tuple(dispatched(builder, op, code, half))
        is_early = builder.apply(Fn.LT, builder.apply(Fn.MOD, code, len(arrays)), arrays.index(halves[1][0]))
        return builder.add(ops.If(is_early, *branches), *types)

    def rule(builder: Builder, op: Op) -> Sequence[Value] | Value | None:
        if isinstance(op, ops.Access):
            if op not in candidates:
                return None
            if not candidates[op]:  # an item of an empty list
                return [builder.constant(0, result.dtype, result.shape) for result in op.results]
            return dispatched(builder, op, encoded(builder, root_of(op.array.pointer)), candidates[op])
        if isinstance(op, ops.ListItem):
            return _item(builder, op, lists[op.table], arrays)
        if isinstance(op, ops.Assume) and op.result.dtype.pointee:
            return op.source
        if isinstance(op, ControlFlow | ops.Elementwise):
            op.replace_operands(lambda value: encoded(builder, value))
            for inner in op.blocks:
                inner.yields = tuple(encoded(Builder(inner, op.location), value) for value in inner.yields)
            _retype_pointers(op.results)
        return None

    rewrite(block, rule)


def _retype_pointers(values: Sequence[Value]) -> None:
    for value in values:
        value.type = TileType(int64) if value.dtype.pointee else value.type


def _item(builder: Builder, op: ops.ListItem, items: Sequence[Array], arrays: Sequence[Array]) -> list[Value]:
    first = arrays.index(items[0]) if items else 0
    code = builder.apply(Fn.ADD, builder.cast(op.index, int64), first)
    words = [builder.constant(0, result.dtype) for result in op.results[1:]]
    for number, item in enumerate(items):
        is_it = builder.apply(Fn.EQ, op.index, number)
        if arrays.index(item) != first + number:  # the list holds an array that is also passed elsewhere
            code = builder.apply(Fn.SELECT, is_it, builder.constant(arrays.index(item), int64), code)
        words = [
            builder.apply(Fn.SELECT, is_it, builder.cast(own, word.dtype), word)
            for own, word in zip(item.extents + item.strides, words, strict=True)
        ]
    return [code, *words]


def _candidates(
    block: Block, arrays: Sequence[Array], lists: Mapping[Value, Sequence[Array]]
) -> dict[ops.Access, list[Array]]:
    """For each access that does not name its array, those that it may be, in the order of `arrays`."""
    sources: dict[Value, list[Value]] = defaultdict(list, {table: list(items) for table, items in lists.items()})
    for op in block.walk():
        edges = [(operand, result) for operand in op.operands() for result in op.results]
        for source, target in control_flow_edges(op) if isinstance(op, ControlFlow) else edges:
            if source.dtype.pointee and target.dtype.pointee:
                sources[target].append(source)

    def origins(pointer: Value) -> list[Array]:
        seen, pending = set(), [pointer]
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                pending += sources[value]
        return [array for array in arrays if array in seen]

    return {op: origins(op.array.pointer) for op in block.walk() if isinstance(op, ops.Access) and not array_of(op)}
