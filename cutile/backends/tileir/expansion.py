"""Rewrites what Tile IR has no op for into ops that it has.

The result is still our own IR, so the CPU back end can check it against the original.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from cutile.analysis.facts import Facts
from cutile.backends.tileir.bytecode import BytecodeVersion
from cutile.backends.tileir.emitter import addressed_as
from cutile.backends.tileir.functions import expand_function
from cutile.base.dtypes import (
    BY_NAME,
    DType,
    float32,
    int32,
    int64,
    integer_range,
    pointer_to,
    tfloat32,
    uint64,
    unsigned_of_width,
)
from cutile.ir import ArrayRef, AtomicFn, Block, Builder, Fn, Kernel, Op, TileType, Value, ops, with_extent
from cutile.ir.expansions import EXPANSIONS, expand_functions
from cutile.ir.indexed import by_indices
from cutile.ir.rewriting import rewrite
from cutile.ir.verifier import verify_if_asked


def expand(kernel: Kernel, version: BytecodeVersion) -> None:
    """Afterwards views can describe every tile access, and every indexed access is to raw memory."""
    expand_functions(kernel.body, EXPANSIONS)
    facts, parameters = Facts(kernel), {parameter.value for parameter in kernel.parameters}

    def rule(b: Builder, op: Op) -> Any:
        match op:
            case ops.Elementwise():
                return expand_function(b, op, version)
            case ops.OffsetPointer() if (pointee := op.pointer.dtype.pointee) and addressed_as(pointee) is not pointee:
                offset_bytes = b.apply(Fn.FLOORDIV, b.apply(Fn.MUL, op.offset, pointee.bitwidth), 8)
                start = b.bitcast(op.pointer, pointer_to(addressed_as(pointee)))
                return b.bitcast(b.value(ops.OffsetPointer(start, offset_bytes), start.dtype), op.pointer.dtype)
            case ops.Take():
                return _take(b, op)
            case ops.Bitcast() if tfloat32 in (op.source.dtype, op.result.dtype):
                return _bitcast_through_float32(b, op)
            case ops.Load() | ops.Store():
                through_a_view = fits_a_view(op, facts, version)
                op.array = _with_promises(b, op.array, facts, parameters)
                return None if through_a_view else _by_offsets(b, by_indices(b, op))
            case ops.IndexedAccess():
                op.array = _with_promises(b, op.array, facts, parameters)
                return _by_offsets(b, op)
        return None

    rewrite(kernel.body, rule)
    verify_if_asked(kernel, "the expansion for Tile IR")


def _take(b: Builder, op: ops.Take) -> Value:
    """Tile IR cannot index a tile by a tile, so this visits every slice of the source in turn."""
    source, shape = op.source, op.result.shape
    extent = source.shape[op.axis]
    wanted = b.apply(Fn.AND, op.indices, extent - 1)
    zero, one = b.constant(0, int32), b.constant(1, int32)

    def slice_at(position: Value) -> Value:
        index = tuple(position if axis == op.axis else zero for axis in range(len(shape)))
        piece = b.value(ops.Extract(source, index), source.dtype, with_extent(shape, op.axis, 1))
        return b.broadcast(piece, shape)

    position, taken = Value(TileType(int32)), Value(op.result.type)
    with b.inside(Block((position, taken))) as body:
        is_wanted = b.apply(Fn.EQ, wanted, b.broadcast(position, shape))
        body.yields = (b.apply(Fn.SELECT, is_wanted, slice_at(position), taken),)
    return b.value(ops.For(one, b.constant(extent, int32), one, (slice_at(zero),), body), source.dtype, shape)


def _bitcast_through_float32(b: Builder, op: ops.Bitcast) -> Value:
    """Tile IR's tfloat32 has 19 bits, not 32. The 13 that it lacks are dropped, as tensor cores drop them."""

    def reinterpreted(value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else b.value(ops.Bitcast(value), dtype, op.result.shape)

    source = b.cast(op.source, float32) if op.source.dtype is tfloat32 else op.source
    if op.result.dtype is not tfloat32:
        return reinterpreted(source, op.result.dtype)
    kept = b.apply(Fn.AND, reinterpreted(source, int32), -1 << 13)
    return b.cast(reinterpreted(kept, float32), tfloat32)


def _with_promises(b: Builder, array: ArrayRef, facts: Facts, parameters: set[Value]) -> ArrayRef:
    """Restates what is known about values that the kernel has computed, such as a slice's pointer."""

    def promised(value: Value, non_negative: bool) -> Value:
        if value in parameters or isinstance(value.producer, ops.Constant):
            return value
        minimum = 0 if non_negative else None
        return b.value(ops.Assume(value, facts[value].divisor, minimum), value.dtype)

    return dataclasses.replace(
        array,
        pointer=promised(array.pointer, False),
        shape=tuple(promised(extent, True) for extent in array.shape),
        strides=tuple(promised(stride, facts.is_non_negative(stride)) for stride in array.strides),
    )


def fits_a_view(op: ops.Load | ops.Store, facts: Facts, version: BytecodeVersion) -> bool:
    if op.may_start_outside:
        return False
    shape = ops.tile_of(op).shape
    has_plain_strides = all(facts.is_non_negative(s) and ops.constant_of(s) != 0 for s in op.array.strides)
    return bool(shape) and has_plain_strides and (op.steps == shape or version >= BytecodeVersion.V_13_3)


def _by_offsets(b: Builder, op: ops.IndexedAccess) -> tuple[Value, ...]:
    """Turns indices into one offset, and bounds into a mask."""
    array = op.array
    shape = ops.tile_of(op).shape
    terms, conditions = [], [op.mask] if op.mask else []
    for index, extent, stride in zip(op.indices, array.shape, array.strides, strict=True):
        wide = _widened(b, index)
        is_unit = ops.constant_of(stride) == 1
        terms.append(wide if is_unit else b.apply(Fn.MUL, wide, b.broadcast(b.cast(stride, int64), shape)))
        if op.check_bounds:  # as unsigned, a negative index is too large
            conditions.append(b.apply(Fn.LT, b.cast(wide, uint64), b.broadcast(b.cast(extent, uint64), shape)))
    offset = functools.reduce(functools.partial(b.apply, Fn.ADD), terms) if terms else b.constant(0, int64, shape)
    mask = functools.reduce(functools.partial(b.apply, Fn.AND), conditions) if conditions else None

    longest, one = b.constant(integer_range(int64)[-1], int64), b.constant(1, int64)
    raw = dataclasses.replace(
        op, array=ArrayRef(array.pointer, (longest,), (one,)), indices=(offset,), mask=mask, check_bounds=False
    )
    if isinstance(raw, ops.Atomic):
        return (_atomic(b, raw),)
    if isinstance(raw, ops.Gather):
        raw.padding = mask and (raw.padding or b.zeros(array.dtype, shape))
    return b.add(raw, *(result.type for result in op.results))


def _widened(b: Builder, index: Value) -> Value:
    """Casts before broadcasting. The other way round, tileiras 13.5 branches around each load of a gather."""
    if isinstance(index.producer, ops.Broadcast):
        return b.broadcast(b.cast(index.producer.source, int64), index.shape)
    return b.cast(index, int64)


def _atomic(b: Builder, op: ops.Atomic) -> Value:
    dtype, shape = op.value.dtype, op.value.shape
    is_float_extreme = dtype.is_float and op.fn in (AtomicFn.MAX, AtomicFn.MIN)
    previous = _float_extreme(b, op) if is_float_extreme else b.value(op, dtype, shape)
    return b.apply(Fn.SELECT, op.mask, previous, 0) if op.mask and not op.expected else previous


def _float_extreme(b: Builder, op: ops.Atomic) -> Value:
    """A positive float compares with any other as a signed integer does, and a negative one in reverse as unsigned."""
    dtype = op.value.dtype
    signed = BY_NAME[f"int{dtype.bitwidth}"]

    def update(where: Value, fn: AtomicFn, bits: DType) -> Value:
        array = dataclasses.replace(op.array, pointer=b.bitcast(op.array.pointer, pointer_to(bits)))
        mask = b.apply(Fn.AND, where, op.mask) if op.mask else where
        atomic = dataclasses.replace(op, array=array, fn=fn, value=b.bitcast(op.value, bits), mask=mask)
        return b.bitcast(b.value(atomic, bits, where.shape), dtype)

    bits = b.bitcast(op.value, signed)
    is_positive, is_negative = b.apply(Fn.GE, bits, 0), b.apply(Fn.LT, bits, 0)
    opposite = AtomicFn.MIN if op.fn is AtomicFn.MAX else AtomicFn.MAX
    if_positive = update(is_positive, op.fn, signed)
    if_negative = update(is_negative, opposite, unsigned_of_width(dtype.bitwidth))
    return b.apply(Fn.SELECT, is_positive, if_positive, if_negative)
