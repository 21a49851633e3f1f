"""Reaches arrays with a short last axis, such as `(n, 2)` or `(n, 3)`, in vectors that span several rows.

    load x[n, 2], tile (64, 2)    ->    if x is dense: reshape (load x[2 * n], tile (128,))
                                        else:          load x[n, 2], tile (64, 2)

Rows of 3 arrive padded to 4 lanes. A thread takes `v` of them as three vectors of `v` elements, and sorts those
into rows within its own registers. A signature does not know such an extent or stride, so the kernel tests them at run
time and has two versions. No result changes. Declines for ordered accesses, for a tile with more lanes than a row
needs, and where the vectors would not be aligned.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

from cutile.analysis.facts import Facts
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES
from cutile.backends.cuda.mapping.invariants import computed_first
from cutile.backends.cuda.slicing import concatenated
from cutile.backends.cuda.structure import may_compile_twice
from cutile.base.dtypes import integer_range
from cutile.base.enums import MemoryOrder, PaddingMode
from cutile.ir import ArrayRef, Block, Builder, Fn, Kernel, Op, Value, ops, with_extent
from cutile.ir.ops import tile_of
from cutile.ir.rewriting import clone_block, rewrite
from cutile.passes import clean_up

_MAX_ROWS_PER_VECTOR = 8  # of 3 elements; each costs seven ops to sort


def merge_short_rows(kernel: Kernel, threads: int, report: Report) -> None:
    if not (any(map(_has_short_rows, kernel.body.walk())) and may_compile_twice(kernel)):
        return
    facts, top = Facts(kernel), Builder(Block(), kernel.location)
    merges: dict[int, tuple[int, int]] = {}  # by the op's position
    tests: list[Value] = []
    for position, op in enumerate(kernel.body.walk()):
        if isinstance(op, ops.TileAccess) and (merge := _merge_for(op, facts, threads)):
            dimensions = *op.array.shape[-2:], op.array.strides[-2]
            rows, length, stride = (computed_first(top, kernel, value) for value in dimensions)
            if rows and length and stride:
                merges[position] = merge
                most_rows = integer_range(rows.dtype)[-1] // VECTOR_BYTES  # so that no position wraps
                tests += [*(top.apply(Fn.EQ, x, merge[0]) for x in (length, stride)), top.apply(Fn.LE, rows, most_rows)]
                report.add(op, "rows", f"merged into vectors, if the array is dense and its last extent is {merge[0]}")
    if not merges:
        return
    dense = clone_block(kernel.body, {})
    chosen = {op: merges[position] for position, op in enumerate(dense.walk()) if position in merges}

    def rule(build: Builder, op: Op) -> list[Value] | None:
        return _merged(build, op, *chosen[op]) if isinstance(op, ops.TileAccess) and op in chosen else None

    rewrite(dense, rule)
    top.add(ops.If(functools.reduce(functools.partial(top.apply, Fn.AND), tests), dense, kernel.body))
    kernel.body = top.block
    clean_up(kernel.body)


def _has_short_rows(op: Op) -> bool:
    if not isinstance(op, ops.TileAccess):
        return False
    shape = tile_of(op).shape
    return len(shape) > 1 and 1 < shape[-1] <= VECTOR_BYTES // op.array.dtype.size_bytes


def _merge_for(op: ops.TileAccess, facts: Facts, threads: int) -> tuple[int, int] | None:
    """The length of a row and the rows that a thread takes together, or None if merging gives no wider vectors."""
    array, shape, size = op.array, tile_of(op).shape, op.array.dtype.size_bytes
    if not _has_short_rows(op) or array.dtype.bitwidth < 8 or op.order is not MemoryOrder.WEAK:
        return None
    if ops.constant_of(op.index[-1]) != 0 or ops.constant_of(array.strides[-1]) != 1:
        return None
    length, elements_each = _row_length(op), math.prod(shape) // threads
    if ops.constant_of(array.strides[-2]) not in (None, length) or facts[array.strides[-2]].divisor > length:
        return None
    alignments = [facts[array.pointer].divisor // size, *(facts[stride].divisor for stride in array.strides[:-2])]
    aligned_rows = min(facts[op.index[-2]].divisor * (op.steps[-2] & -op.steps[-2]), shape[-2])
    if length == 3:
        pads_with_zero = not isinstance(op, ops.Load) or op.padding in (PaddingMode.UNDETERMINED, PaddingMode.ZERO)
        vector = min(VECTOR_BYTES // size, *alignments, aligned_rows, elements_each // 4, _MAX_ROWS_PER_VECTOR)
        return (3, vector) if vector > 1 and shape[-1] == 4 and pads_with_zero and not op.may_start_outside else None
    vector = min(VECTOR_BYTES // size, *alignments, aligned_rows * length, elements_each)
    is_wider = vector * size > Footprint.of(op, facts).vector_bytes
    return (length, vector // length) if length == shape[-1] and is_wider else None


def _row_length(op: ops.TileAccess) -> int:
    """The likeliest last extent of the array. That of a padded piece is clipped to the tile's own."""
    lanes = tile_of(op).shape[-1]
    match op.array.shape[-1].producer:
        case ops.Constant(length) | ops.Elementwise(Fn.MIN, (_, Value(producer=ops.Constant(length)))):
            return min(int(length), lanes)
    return lanes


def _merged(build: Builder, op: ops.TileAccess, length: int, rows_per_vector: int) -> list[Value]:
    array, shape = op.array, tile_of(op).shape
    extent = build.apply(Fn.MUL, array.shape[-2], length)
    flat = ArrayRef(array.pointer, (*array.shape[:-2], extent), (*array.strides[:-2], array.strides[-1]))
    if length == 3:
        return _by_three_vectors(build, op, flat, rows_per_vector)
    merged_shape, steps = (*shape[:-2], shape[-2] * length), (*op.steps[:-2], op.steps[-2] * length)
    merged = dataclasses.replace(op, array=flat, index=op.index[:-1], steps=steps)
    if isinstance(merged, ops.Store):
        merged.value = build.reshape(merged.value, merged_shape)
        return list(build.add(merged))
    return [build.reshape(build.value(merged, array.dtype, merged_shape), shape)]


def _by_three_vectors(build: Builder, op: ops.TileAccess, flat: ArrayRef, count: int) -> list[Value]:
    """Gathers or scatters, since the last group of `count` rows may be ragged."""
    shape, dtype = tile_of(op).shape, flat.dtype
    axis, vectors = len(shape) - 1, (*shape[:-2], shape[-2] // count, count)

    def positions(along: int, scale: int = 1) -> Value:
        return build.apply(Fn.MUL, build.cast(build.iota(vectors, along), op.index[0].dtype), scale)

    def start(along: int, scale: int = 1) -> Value:
        """A tile that is far outside the array must not wrap round into it."""
        index, beyond = op.index[along], build.apply(Fn.CEILDIV, op.array.shape[along], op.steps[along])
        is_inside = build.apply(Fn.AND, build.apply(Fn.GE, index, 0), build.apply(Fn.LT, index, beyond))
        clamped = build.apply(Fn.SELECT, is_inside, index, beyond)
        return build.broadcast(build.apply(Fn.MUL, clamped, op.steps[along] * scale), vectors)

    outer = [build.apply(Fn.ADD, start(along), positions(along)) for along in range(axis - 1)]
    within = build.apply(Fn.ADD, positions(axis - 1, 3 * count), positions(axis))
    first = build.apply(Fn.ADD, start(axis - 1, 3), within)
    accesses: list[dict[str, Any]] = [
        {"array": flat, "indices": (*outer, build.apply(Fn.ADD, first, part * count)), "latency": op.latency}
        for part in range(3)
    ]
    if isinstance(op, ops.Store):
        rows = build.reshape(op.value, with_extent(vectors, axis, 4 * count))
        elements = [build.slice(rows, axis, lane, 1) for lane in range(4 * count) if lane % 4 < 3]
        for part, access in enumerate(accesses):
            vector = concatenated(build, elements[part * count : (part + 1) * count], axis)
            build.add(ops.Scatter(value=vector, **access))
        return []
    loaded = [build.value(ops.Gather(**access), dtype, vectors) for access in accesses]
    elements = [build.slice(vector, axis, lane, 1) for vector in loaded for lane in range(count)]
    padding = build.zeros(dtype, elements[0].shape)
    lanes = [element for row in range(count) for element in (*elements[3 * row : 3 * row + 3], padding)]
    return [build.reshape(concatenated(build, lanes, axis), shape)]
