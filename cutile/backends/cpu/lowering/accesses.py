"""Loads, stores, gathers and scatters, and the ops that make pointers."""

from __future__ import annotations

from cutile.backends.cpu import pointers
from cutile.backends.cpu.emitter import Emitter
from cutile.backends.cpu.llvm import flow, memory
from cutile.backends.cpu.llvm.lanes import Lanes, where
from cutile.backends.cpu.lowering import atomics, boxes
from cutile.backends.cpu.lowering.addressing import Addressing
from cutile.backends.cpu.numerics.conversions import kind_of
from cutile.backends.cpu.tiles import Point, from_stored, stored_kind, to_stored
from cutile.backends.host import faults
from cutile.base import floats
from cutile.base.enums import SPECIAL_PADDING, MemoryOrder
from cutile.ir import Fn, Value, ops

_FEW_LANES = 16


def read(op: ops.Load | ops.Gather, e: Emitter) -> None:
    dtype = op.array.dtype
    special = SPECIAL_PADDING.get(op.padding) if isinstance(op, ops.Load) else None
    padding_bits = 0 if special is None else floats.to_bits(special, dtype)
    if isinstance(op, ops.Load) and not e.plan.goes_by_elements(op):
        boxes.load_tile(op, padding_bits, e)
        return
    addressing = Addressing(op, e)
    padding = e[op.padding] if isinstance(op, ops.Gather) and op.padding else None

    def element_at(point: Point) -> Lanes:
        offsets, active = addressing.at(point)
        fixed = e.constant(f"i{8 * dtype.size_bytes}", padding_bits)
        otherwise = to_stored(point[padding]) if padding else fixed.view(stored_kind(dtype))
        if op.order is not MemoryOrder.WEAK:
            return from_stored(atomics.load(op, addressing.pointer, offsets, active, otherwise, op.order), dtype)
        if dtype.bitwidth == 4:
            pairs = memory.load_where(active, addressing.pointer, offsets >> 1, otherwise)
            return where(active, pairs.unsigned_shift((offsets.to("i8") & 1) * 4) & 15, otherwise)
        if offsets.first or not _may_be_neighbours(op, e):
            return from_stored(memory.load_where(active, addressing.pointer, offsets, otherwise), dtype)
        found = flow.Variable(e.function, otherwise.kind, point.width)
        for guess in memory.guessing_neighbours(offsets, (0,) * offsets.width if _is_by_quotient(op) else ()):
            found.set(memory.load_where(active, addressing.pointer, guess, otherwise))
        return from_stored(found.get(), dtype)

    if op.order is MemoryOrder.WEAK:
        cost = 4 + max(e[operand].cost for operand in op.operands())
        e.define(op.result, element_at, cost, now=not e.plan.may_read_later(op))
        return
    target = e.buffer_for(op.result)
    for point in e.sweep(op.result.shape, lanes=1):
        target.write(point, element_at(point))
    e[op.result] = target


def write(op: ops.Store | ops.Scatter, e: Emitter) -> None:
    is_single = op.value.type.size == 1
    if op.order is not MemoryOrder.WEAK or op.array.dtype.bitwidth < 8 or (e.plan.waits and is_single):
        atomics.store(op, e)
        return
    if isinstance(op, ops.Store) and not e.plan.goes_by_elements(op):
        boxes.store_tile(op, e)
    else:
        addressing = Addressing(op, e)
        for point in e.sweep(op.value.shape):
            (offsets, active), elements = addressing.at(point), to_stored(point[e[op.value]])
            for guess in memory.guessing_neighbours(offsets) if _may_be_neighbours(op, e) else [offsets]:
                memory.store_where(active, elements, addressing.pointer, guess)
    if e.plan.waits:
        e.memory_version.set(e.memory_version.get() + 1)


def _may_be_neighbours(op: ops.Access, e: Emitter) -> bool:
    """Indices that are clamped, wrapped or widened are no ramp, but most of their vectors are still consecutive."""
    has_unit_stride = any(ops.constant_of(stride) == 1 for stride in op.array.strides)
    return has_unit_stride and isinstance(op, ops.IndexedAccess) and not any(map(e.plan.is_loaded, op.indices))


def _is_by_quotient(op: ops.Access) -> bool:
    """Whether each index is like `i // plane % channels`, and so mostly the same in all lanes of a vector."""

    def is_quotient(index: Value) -> bool:
        match ops.unviewed(index).producer:
            case ops.Cast(source) | ops.Elementwise(Fn.MOD, (source, _)):
                return is_quotient(source)
            case ops.Elementwise(Fn.FLOORDIV, (_, divisor)):
                return ops.constant_of(divisor) not in range(1, _FEW_LANES)
        return False

    return isinstance(op, ops.IndexedAccess) and all(map(is_quotient, op.indices))


def offset_pointer(op: ops.OffsetPointer, e: Emitter) -> None:
    pointer, offset, pointee = e.scalar(op.pointer), e.scalar(op.offset), op.pointer.dtype.pointee
    assert pointee
    if pointee.bitwidth == 4:
        with flow.when((offset & 1).ne(0), seldom=True):
            e.fault(lambda block, element, numbers: faults.slice_within_byte(op, block))
    offset_bytes = offset >> 1 if pointee.bitwidth == 4 else offset * pointee.size_bytes
    e[op.result] = pointers.make_pointer(pointers.address_of(pointer) + offset_bytes, pointers.owner_of(pointer))


def list_item(op: ops.ListItem, e: Emitter) -> None:
    table, index = e.scalar(op.table), e.scalar(op.index).to("i64")
    length = memory.load("i32", memory.advance(e.words, "i64", pointers.position_in(pointers.owner_of(table)) + 1))
    with flow.when(~index.unsigned_below(length.to("i64")), seldom=True):
        e.fault(lambda block, _, found: faults.stray_list_index(op, found[0], found[1], block), numbers=[index, length])
    pointer, *numbers = op.results
    first = index * len(op.results)
    address, *words = (memory.load("i64", pointers.target_of(table), first + i) for i in range(len(op.results)))
    assert pointer.dtype.pointee
    tag = pointers.item_tag(pointers.owner_of(table), index, len(numbers) // 2, pointer.dtype.pointee)
    e[pointer] = pointers.make_pointer(address, tag)
    for value, word in zip(numbers, words, strict=True):
        e[value] = word.to(kind_of(value.dtype))
