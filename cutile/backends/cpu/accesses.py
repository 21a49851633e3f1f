"""Lowerings of the ops that read and write arrays."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from cutile.backends.cpu.elementwise import function_for
from cutile.backends.cpu.frame import Frame, Step
from cutile.backends.cpu.memory import footprint, tile_shape, view
from cutile.backends.cpu.tiles import Tile, bits_of, filled, scalar, storage_of
from cutile.base.dtypes import DType, float32
from cutile.base.enums import PaddingMode
from cutile.base.execution import KernelFault
from cutile.ir import AtomicFn, Fn, ops

_PADDING = {
    PaddingMode.NEG_ZERO: -0.0,
    PaddingMode.NAN: math.nan,
    PaddingMode.POS_INF: math.inf,
    PaddingMode.NEG_INF: -math.inf,
}


def read(op: ops.Load | ops.Gather) -> Step:
    result, dtype = op.result, op.array.dtype
    padding = storage_of(dtype).type(0)
    if isinstance(op, ops.Load) and op.padding in _PADDING:
        padding = scalar(_PADDING[op.padding], dtype)
    given_padding = op.padding if isinstance(op, ops.Gather) else None
    whole_tile = _whole_tile_viewer(op)

    def step(frame: Frame) -> None:
        if (memory := whole_tile(frame)) is not None:
            frame[result] = memory.copy()
            return
        active, elements = footprint(op, frame)
        frame[result] = tile = filled(result.shape, frame[given_padding] if given_padding else padding)
        tile[active] = elements.read()

    return step


def write(op: ops.Store | ops.Scatter) -> Step:
    whole_tile = _whole_tile_viewer(op)

    def step(frame: Frame) -> None:
        if (memory := whole_tile(frame)) is not None:
            memory[...] = frame[op.value]
            return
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
            message = f"A slice of a {pointee} array must start on a byte, at an even element"
            raise KernelFault("bounds", message, op.location, frame.block)
        frame[op.result] = np.uint64((int(frame[op.pointer]) + offset_bytes) % 2**64)

    return step


def _whole_tile_viewer(op: ops.Access) -> Callable[[Frame], Tile | None]:
    """The short cut for a tile that lies wholly inside its array: a strided view of the memory."""
    if not isinstance(op, ops.TileAccess) or op.array.dtype.bitwidth < 8:
        return lambda frame: None
    pointer, storage, shape = op.array.pointer, storage_of(op.array.dtype), tile_shape(op)
    axes = list(zip(op.index, op.steps, shape, op.array.shape, op.array.strides, strict=True))

    def viewer(frame: Frame) -> Tile | None:
        address, strides_bytes = int(frame[pointer]), []
        for index, step, size, extent, stride in axes:
            start, stride_bytes = int(frame[index]) * step, int(frame[stride]) * storage.itemsize
            if not 0 <= start <= int(frame[extent]) - size:
                return None
            address += start * stride_bytes
            strides_bytes.append(stride_bytes)
        return view(address, storage, shape, strides_bytes)

    return viewer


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
