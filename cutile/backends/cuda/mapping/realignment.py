"""Reaches rows that start off alignment by whole vectors, by rotating every tile so that its vectors are aligned.

    t = load(x, (row, j))                    shift = row * stride % 8
    store(y, (row, j), f(t, iota))     =>    t = rotated_gather(x, (row, j * size + iota), shift)
                                             rotated_scatter(y, (row, j * size + iota), f(t, (iota - shift) % size))

Only the first vector of a tile then wraps round. It goes element by element, as any does that is found unaligned at
run time. That is legal where each tile is one row, and nothing depends on the order of its elements but the rounding of
a sum. It pays only for a loop that stores a narrow dtype along a long row, so shorter rows run the kernel as written.
"""

from __future__ import annotations

from typing import NamedTuple

from cutile.analysis.facts import Facts
from cutile.analysis.flat_bits import bits_of
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES
from cutile.backends.cuda.loops import innermost_loops
from cutile.backends.cuda.mapping.invariants import computed_first
from cutile.base.dtypes import int32, int64
from cutile.base.enums import MemoryOrder
from cutile.ir import Block, Builder, ControlFlow, Fn, Kernel, Op, Pointwise, Value, View, ops
from cutile.ir.indexed import by_indices
from cutile.ir.ops import tile_of
from cutile.ir.printer import op_name
from cutile.ir.rewriting import clone_block, recompute, rewrite
from cutile.passes import clean_up

_MIN_ELEMENTS = 2048  # the warp with the first vector runs both ways, so there must be several others
_MIN_ROW = 16384  # in a shorter one, the slow vectors at both ends cost more than the others save
_STORE = ops.Store | ops.Scatter
_NARROW_BITS = 8, 16  # wider elements fill a cache line with each instruction as they are
_INDIFFERENT = Pointwise | View | ControlFlow | ops.Constant | ops.Iota | ops.Access | cuda_ops.AllReduce


class _Row(NamedTuple):
    along: int  # the axis
    others: dict[int, Value]  # the scalar index of each other axis, unless it is zero


def realign_rows(kernel: Kernel, report: Report) -> None:
    accesses = [op for op in kernel.body.walk() if isinstance(op, ops.Access) and _is_tile(tile_of(op))]
    stores = (op for loop in innermost_loops(kernel.body) for op in loop.body.walk() if isinstance(op, _STORE))
    large = [op for op in stores if op.value.type.size >= _MIN_ELEMENTS and op.array.dtype.bitwidth in _NARROW_BITS]
    facts = Facts(kernel) if large else None
    if not (facts and (unaligned := [op for op in large if _is_an_unaligned_run(Footprint.of(op, facts))])):
        return
    leader, top = unaligned[0], Builder(Block(), kernel.location)
    try:
        _require_any_order(kernel, tile_of(leader).type.size)
        rows = {op: _row_of(op, facts) for op in accesses}
        if len({tuple(row.others.values()) for row in rows.values()}) > 1 or not rows[leader].others:
            raise Declined("its accesses do not all go to the block's own row")
        vector = VECTOR_BYTES // min(op.array.dtype.size_bytes for op in accesses)
        shift = top.apply(Fn.AND, _start_of(top, kernel, leader, rows[leader]), vector - 1)
        is_long = top.apply(Fn.GE, _known_at_start(top, kernel, leader.array.shape[rows[leader].along]), _MIN_ROW)
    except Declined as declined:
        report.add(leader, "rows", "not realigned", declined)
        return
    as_written = clone_block(kernel.body, {})
    _rotate(kernel, rows, shift)
    top.add(ops.If(is_long, kernel.body, as_written))
    kernel.body = top.block
    clean_up(kernel.body)
    report.add(leader, "rows", f"realigned, from {_MIN_ROW} elements up", "they may start off a multiple of 16 bytes")


def _is_tile(value: Value) -> bool:
    return value.type.size > 1


def _is_an_unaligned_run(footprint: Footprint) -> bool:
    return not footprint.vector and 1 << len(footprint.contiguous) == footprint.size


def _require_any_order(kernel: Kernel, size: int) -> None:
    for op in kernel.body.walk():
        if tiles := list(filter(_is_tile, (*op.operands(), *op.results))):
            if not all(tile.type.size == max(tile.shape) == size for tile in tiles):
                raise Declined("its tiles are not all single rows of one length, a power of two")
            if not (isinstance(op, _INDIFFERENT) or (isinstance(op, ops.Reduce) and op.commutes)):
                raise Declined(f"`{op_name(op)}` may depend on the order of a tile's elements")


def _row_of(op: ops.Access, facts: Facts) -> _Row:
    footprint = Footprint.of(op, facts)
    if op.order is not MemoryOrder.WEAK or isinstance(op, ops.Atomic) or op.array.dtype.bitwidth < 8:
        raise Declined("a tile is accessed atomically, or has 4-bit elements")
    if facts[op.array.pointer].divisor < VECTOR_BYTES:
        raise Declined("an array, or a slice of one, is not known to start at a multiple of 16 bytes")
    if footprint.contiguous != bits_of(footprint.size - 1):
        raise Declined("the elements of an access are not adjacent")
    if footprint.vector:
        raise Declined("the rows of another array are aligned as they are")
    if isinstance(op, ops.TileAccess):
        indices = op.index
        is_fixed = [step == extent == 1 for step, extent in zip(op.steps, tile_of(op).shape, strict=True)]
    else:
        assert isinstance(op, ops.IndexedAccess)
        indices, is_fixed = op.indices, [not _is_tile(_source_of(index)) for index in op.indices]
        is_wide = all(index.dtype in (int32, int64) for index in indices)
        if not (is_wide and all(recompute(Builder(Block()), index, _is_tile) for index in indices)):
            raise Declined("an index is not a plain function of the position")
    if is_fixed.count(False) != 1 or ops.constant_of(op.array.strides[along := is_fixed.index(False)]) != 1:
        raise Declined("an access moves along two axes")
    others = {axis: _source_of(x) for axis, x in enumerate(indices) if axis != along and ops.constant_of(x) != 0}
    return _Row(along, others)


def _source_of(index: Value) -> Value:
    while isinstance(op := index.producer, View | ops.Cast) and op.source.dtype.is_integer:
        index = op.source
    return index


def _start_of(top: Builder, kernel: Kernel, op: ops.Access, row: _Row) -> Value:
    """The row's offset in elements, modulo 2 ** 32. A wrong one would only cost speed."""
    start = top.constant(0, int32)
    for axis, index in row.others.items():
        factors = (top.cast(_known_at_start(top, kernel, x), int32) for x in (index, op.array.strides[axis]))
        start = top.apply(Fn.ADD, start, top.apply(Fn.MUL, *factors))
    return start


def _known_at_start(top: Builder, kernel: Kernel, scalar: Value) -> Value:
    if copy := computed_first(top, kernel, scalar):
        return top.reshape(copy, ())
    raise Declined("its row is not known when the block starts")


def _rotate(kernel: Kernel, rows: dict[ops.Access, _Row], shift: Value) -> None:
    """Accesses get indices of their own first, so that only the other uses of a position are rotated."""
    positions = {op for op in kernel.body.walk() if isinstance(op, ops.Iota) and _is_tile(op.result)}

    def rotate_access(builder: Builder, op: Op) -> tuple[Value, ...] | None:
        if not (isinstance(op, ops.Load | ops.Store | ops.Gather | ops.Scatter) and op in rows):
            return None
        indexed = by_indices(builder, op) if isinstance(op, ops.Load | ops.Store) else op
        indexed.indices = tuple(recompute(builder, index, _is_tile) or index for index in indexed.indices)
        kind = cuda_ops.RotatedGather if isinstance(indexed, ops.Gather) else cuda_ops.RotatedScatter
        return builder.add(kind(**indexed.fields(), shift=shift, axis=rows[op].along), *(x.type for x in op.results))

    def rotate_position(builder: Builder, op: Op) -> Value | None:
        if op not in positions:
            return None
        (size,) = op.result.shape
        return builder.apply(
            Fn.AND, builder.apply(Fn.SUB, builder.iota((size,)), builder.broadcast(shift, (size,))), size - 1
        )

    rewrite(kernel.body, rotate_access)
    rewrite(kernel.body, rotate_position)
