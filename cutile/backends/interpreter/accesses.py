"""Lowerings of the ops that read and write arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cutile.backends.host import faults
from cutile.backends.interpreter.elementwise import function_for
from cutile.backends.interpreter.frame import Frame, Step
from cutile.backends.interpreter.memory import footprint, view
from cutile.backends.interpreter.tiles import Tile, bits_of, filled, scalar, storage_of
from cutile.base.dtypes import DType, float32
from cutile.base.enums import SPECIAL_PADDING
from cutile.ir import AtomicFn, Fn, ops


def load(op: ops.Load) -> Step:
    result, dtype = op.result, op.array.dtype
    padding = scalar(SPECIAL_PADDING[op.padding], dtype) if op.padding in SPECIAL_PADDING else storage_of(dtype).type(0)
    if dtype.bitwidth < 8:
        return lambda frame: _read_elements(op, frame, padding)
    overlap = _overlap_finder(op)

    def step(frame: Frame) -> None:
        memory, part = overlap(frame)
        if memory.shape == result.shape:
            frame[result] = memory.copy()
        else:
            frame[result] = tile = filled(result.shape, padding)
            tile[part] = memory

    return step


def store(op: ops.Store) -> Step:
    if op.array.dtype.bitwidth < 8:
        return scatter(op)
    overlap = _overlap_finder(op)

    def step(frame: Frame) -> None:
        memory, part = overlap(frame)
        memory[...] = frame[op.value][part]

    return step


def gather(op: ops.Gather) -> Step:
    zero = storage_of(op.array.dtype).type(0)
    return lambda frame: _read_elements(op, frame, frame[op.padding] if op.padding else zero)


def scatter(op: ops.Scatter | ops.Store) -> Step:
    def step(frame: Frame) -> None:
        active, elements = footprint(op, frame)
        elements.write(frame[op.value][active])

    return step


def atomic(op: ops.Atomic) -> Step:
    """Elements take effect in row-major order."""
    update = _atomic_update(op.fn, op.array.dtype)
    zero = storage_of(op.array.dtype).type(0)

    def step(frame: Frame) -> None:
        active, elements = footprint(op, frame)
        operands = [frame[value][active] for value in (op.value, op.expected) if value]
        previous = np.empty_like(operands[0])
        for turn in _turns(elements.offsets):
            distinct = elements.subset(turn)
            previous[turn] = old = distinct.read()
            distinct.write(update(old, *(operand[turn] for operand in operands)))
        frame[op.result] = tile = filled(op.result.shape, frame[op.expected] if op.expected else zero)
        tile[active] = previous

    return step


def list_item(op: ops.ListItem) -> Step:
    word = np.dtype(np.int64)
    storages = [storage_of(result.dtype) for result in op.results]

    def step(frame: Frame) -> None:
        address = int(frame[op.table]) + int(frame[op.index]) * len(storages) * word.itemsize
        words = view(address, word, [len(storages)], [word.itemsize])
        frame.bind(op.results, map(np.int64.astype, words, storages))

    return step


def offset_pointer(op: ops.OffsetPointer) -> Step:
    pointee = op.pointer.dtype.pointee
    assert pointee

    def step(frame: Frame) -> None:
        offset_bytes, odd_bits = divmod(int(frame[op.offset]) * pointee.bitwidth, 8)
        if odd_bits:
            raise faults.slice_within_byte(op, frame.block)
        frame[op.result] = np.uint64((int(frame[op.pointer]) + offset_bytes) % 2**64)

    return step


def _read_elements(op: ops.Access, frame: Frame, padding: Tile) -> None:
    active, elements = footprint(op, frame)
    frame[op.result] = tile = filled(op.result.shape, padding)
    tile[active] = elements.read()


def _overlap_finder(op: ops.TileAccess) -> Callable[[Frame], tuple[Tile, tuple[slice, ...]]]:
    """Finds what a tile and its array share: a view of that memory, and that part of the tile."""
    storage = storage_of(op.array.dtype)
    axes = list(zip(op.index, op.steps, ops.tile_of(op).shape, op.array.shape, op.array.strides, strict=True))

    def find(frame: Frame) -> tuple[Tile, tuple[slice, ...]]:
        address, shape, strides_bytes, part = int(frame[op.array.pointer]), [], [], []
        for index, step, size, extent, stride in axes:
            corner, stride_bytes = int(frame[index]) * step, int(frame[stride]) * storage.itemsize
            start, stop = max(corner, 0), min(corner + size, int(frame[extent]))
            if start >= stop:
                return np.empty([0] * len(axes), storage), (slice(0),) * len(axes)
            address += start * stride_bytes
            shape.append(stop - start)
            strides_bytes.append(stride_bytes)
            part.append(slice(start - corner, stop - corner))
        return view(address, storage, shape, strides_bytes), tuple(part)

    return find


def _turns(offsets: Tile) -> list[Tile]:
    """The positions of every offset's first occurrence, then those of every second occurrence, and so on."""
    if offsets.size == 1:
        return [slice(None)]
    order = np.argsort(offsets, kind="stable")
    ascending = offsets[order]
    occurrence = np.arange(offsets.size) - np.searchsorted(ascending, ascending)
    return np.split(order[np.argsort(occurrence)], np.cumsum(np.bincount(occurrence))[:-1])


def _atomic_update(fn: AtomicFn, dtype: DType) -> Callable[..., Tile]:
    if fn is AtomicFn.XCHG:
        return lambda old, new: new
    if fn is AtomicFn.CAS:
        return lambda old, new, expected: np.where(bits_of(old) == bits_of(expected), new, old)
    if dtype.is_float and fn is not AtomicFn.ADD:
        wins = np.greater if fn is AtomicFn.MAX else np.less
        return lambda old, new: np.where(wins(_sign_magnitude_rank(new), _sign_magnitude_rank(old)), new, old)
    # The GPU's float32 atomic addition to global memory has no form that keeps subnormals.
    return function_for(Fn[fn.name], dtype, flush_to_zero=dtype is float32)


def _sign_magnitude_rank(floats: Tile) -> Tile:
    bits = floats.view(f"i{floats.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
