"""Lowers accesses to global memory. Each takes the token to wait for, and gives its results and then its own token.

After `expansion`, a tile access is one that a view can describe, and an indexed access has one int64 offset.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cutile.backends.tileir.arithmetic import apply
from cutile.backends.tileir.bytecode import DYNAMIC, BytecodeVersion, Id
from cutile.backends.tileir.emitter import Emitter
from cutile.base import floats
from cutile.base.dtypes import Category, bfloat16, int64
from cutile.base.enums import MemoryScope, PaddingMode
from cutile.base.errors import TileUnsupportedFeatureError
from cutile.ir import AtomicFn, Fn, Shape, TileType, Value, ops

_SCOPES = {MemoryScope.NONE: None, MemoryScope.BLOCK: "tl_blk", MemoryScope.DEVICE: "device", MemoryScope.SYS: "sys"}


def lower_load(out: Emitter, op: ops.Load, token: Id) -> Sequence[Id]:
    padding: str | None = op.padding.value
    if op.padding is PaddingMode.UNDETERMINED:
        dtype = op.array.dtype
        has_zero = not dtype.is_float or floats.FORMATS[dtype].has_zero
        padding = "zero" if op.check_bounds and has_zero else None
    fields = _through_view(out, op, op.result.shape, padding)
    return out.emit("load_view_tko", results=[out.type(op.result.type), out.token_type], token=token, **fields)


def lower_store(out: Emitter, op: ops.Store, token: Id) -> Sequence[Id]:
    fields = _through_view(out, op, op.value.shape, None)
    return out.emit("store_view_tko", results=[out.token_type], tile=out[op.value], token=token, **fields)


def lower_gather(out: Emitter, op: ops.Gather, token: Id) -> Sequence[Id]:
    fields = {"source": _pointers(out, op), "padding": out.optional(op.padding), **_through_pointers(out, op)}
    return out.emit("load_ptr_tko", result=out.type(op.result.type), token=token, **fields)


def lower_scatter(out: Emitter, op: ops.Scatter, token: Id) -> Sequence[Id]:
    fields = {"destination": _pointers(out, op), **_through_pointers(out, op)}
    return out.emit("store_ptr_tko", value=out[op.value], token=token, **fields)


def lower_atomic(out: Emitter, op: ops.Atomic, token: Id) -> Sequence[Id]:
    dtype = op.array.dtype
    fields = {"result": out.type(op.result.type), "pointers": _pointers(out, op), **_through_pointers(out, op)}
    if op.expected:
        return out.emit("atomic_cas_tko", expected=out[op.expected], desired=out[op.value], token=token, **fields)
    if dtype is bfloat16:
        out.target.version.require(BytecodeVersion.V_13_3, "An atomic add of bfloat16")
        out.target.require_gpu((9, 0), "an atomic add of bfloat16")
    mode = op.fn.value
    if op.fn is AtomicFn.ADD and dtype.is_float:
        mode = "addf"
    elif op.fn in (AtomicFn.MAX, AtomicFn.MIN) and dtype.category is Category.UNSIGNED:
        mode = "u" + mode
    return out.emit("atomic_rmw_tko", mode=mode, update=out[op.value], token=token, **fields)


def lower_list_item(out: Emitter, op: ops.ListItem) -> Sequence[Id]:
    """Nothing writes the table, so these loads need no token."""
    word = TileType(int64)
    index = out.value("exti", word, signedness="signed", source=out[op.index])
    start = apply(out, Fn.MUL, word, index, out.constant(len(op.results), word))
    item = out.value("offset", op.table.type, ptr=out[op.table], offset=start)
    parts = []
    for position, part in enumerate(op.results):
        address = out.value("offset", op.table.type, ptr=item, offset=out.constant(position, word))
        loaded = out.value("load_ptr_tko", word, token_out=out.token_type, order="weak", source=address)
        if part.dtype is not int64:
            name = "int_to_ptr" if part.dtype.pointee else "trunci"
            loaded = out.value(name, part.type, overflow="none", source=loaded)
        parts.append(loaded)
    return parts


def _through_view(out: Emitter, op: ops.TileAccess, tile_shape: Shape, padding: str | None) -> dict[str, Any]:
    array = op.array
    # The view undoes `order=`, and no more: tileiras 13.5 miscompiles some other, equivalent orders of the axes.
    dim_map = list(array.axes or range(len(tile_shape)))
    own_order = sorted(range(len(dim_map)), key=dim_map.__getitem__)
    extents = [array.shape[axis] for axis in own_order]
    shape, dynamic_shape = _static_and_dynamic(out, extents)
    if dim_map != sorted(dim_map):  # it also drops bounds checks of a permuted view whose type holds its extents
        shape, dynamic_shape = [DYNAMIC] * len(extents), [out[extent] for extent in extents]
    strides, dynamic_strides = _static_and_dynamic(out, [array.strides[axis] for axis in own_order])
    tensor_type = out.module.type("tensor_view", element=out.element_type(array.dtype), shape=shape, strides=strides)
    (tensor,) = out.emit(
        "make_tensor_view",
        results=[tensor_type],
        base=out[array.pointer],
        dynamic_shape=dynamic_shape,
        dynamic_strides=dynamic_strides,
    )
    kind = "partition_view" if op.steps == tile_shape else "strided_view"
    view_type = out.module.type(
        kind,
        tile_shape=tile_shape,
        traversal_strides=op.steps,
        tensor_view=tensor_type,
        dim_map=dim_map,
        padding=padding,
    )
    return {
        "view": out.emit(f"make_{kind}", result=view_type, tensor_view=tensor)[0],
        "index": out.numbers(op.index),
        "inbounds": [not op.check_bounds] * len(tile_shape),
        **_ordering_and_hints(out, op, latency=op.latency, allow_tma=op.allow_tma),
    }


def _static_and_dynamic(out: Emitter, sizes: Sequence[Value]) -> tuple[list[int], list[Id]]:
    """Only positive constants can be part of a type."""
    static = [max(int(ops.constant_of(size) or 0), 0) or DYNAMIC for size in sizes]
    return static, [out[size] for size, known in zip(sizes, static, strict=True) if known == DYNAMIC]


def _pointers(out: Emitter, op: ops.IndexedAccess) -> Id:
    if op.array.dtype.bitwidth < 8:
        raise TileUnsupportedFeatureError(
            f"Tile IR reaches arrays of {op.array.dtype} only by tile loads and stores with positive strides;"
            ' use backend="cuda"'
        )
    base, (offsets,) = op.array.pointer, op.indices
    bases = out.splat(out[base], base.dtype, offsets.shape)
    return out.value("offset", TileType(base.dtype, offsets.shape), ptr=bases, offset=out[offsets])


def _through_pointers(out: Emitter, op: ops.IndexedAccess) -> dict[str, Any]:
    fields = _ordering_and_hints(out, op, latency=op.latency)
    return {"token_out": out.token_type, "mask": out.optional(op.mask), **fields}


def _ordering_and_hints(out: Emitter, op: ops.Access, **hints: bool | int | None) -> dict[str, Any]:
    is_hinted = any(hint is not None for hint in hints.values())
    by_target = {out.target.hint_key: out.hint_dictionary(hints)} if is_hinted else None
    return {"order": op.order.value, "scope": _SCOPES[op.scope], "hints": by_target}
