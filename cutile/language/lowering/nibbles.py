"""Turns tiles of 4-bit integers into tiles of 8-bit ones, and decodes arrays that spend a byte on each 4-bit element.

The IR's only 4-bit dtype is `float4_e2m1fn`, so packed integers move through memory as its bits. Where an access is
known to cover whole bytes it moves those instead, and can be wide:

    %w: int4[64] = load %x[%n : 1]      ->      %bytes: uint8[32] = load bitcast(%x)[%n / 2 : 1]
                                                %w: int8[64] = the low and the high half of each byte, in turn
"""

from __future__ import annotations

import dataclasses
from typing import Any

from cutile.base.dtypes import DType, float4_e2m1fn, int4, int8, pointer_to, uint4, uint8
from cutile.ir import ArrayRef, Builder, Fn, Kernel, Op, TileType, Value, ops, with_extent
from cutile.ir.rewriting import rewrite_kernel
from cutile.ir.terms import Term

_WIDER = {int4: int8, uint4: uint8}


def widen_nibbles(kernel: Kernel) -> None:
    _Widener(kernel).run()


class _Widener:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._body = kernel, kernel.body
        self._even_parameters = {p.value for p in kernel.parameters if p.divisible_by % 2 == 0}
        self._narrow: dict[Op, DType] = {}  # what each cast or bitcast to or from a 4-bit integer gave

    def run(self) -> None:
        for op in self._body.walk():
            if isinstance(op, ops.Cast | ops.Bitcast) and {op.source.dtype, op.result.dtype} & _WIDER.keys():
                self._narrow[op] = op.result.dtype
        for op in self._body.walk():
            for value in (*op.results, *(argument for block in op.blocks for argument in block.arguments)):
                value.type = TileType(_WIDER.get(value.dtype, value.dtype), value.shape)
        rewrite_kernel(self._kernel, self._rule)

    def _rule(self, build: Builder, op: Op) -> Any:
        if isinstance(op, ops.Access) and (op.array.dtype.element or op.array.dtype).bitwidth == 4:
            return None if op.array.dtype is float4_e2m1fn else self._access(build, op)
        if (target := self._narrow.get(op)) is None:
            return None
        (source,) = op.operands()
        if isinstance(op, ops.Cast):
            converted = build.cast(source, op.result.dtype)
            return _decoded(build, converted, target) if target in _WIDER else converted
        if target is uint8:
            return _packed(build, _codes(build, source), 0)
        codes = _codes(build, source) if source.shape == op.result.shape else _unpacked(build, source, 0)
        return _decoded(build, codes, target)

    def _access(self, build: Builder, op: ops.Access) -> tuple[Value, ...]:
        element = op.array.dtype.element or op.array.dtype
        axis = self._axis_of_whole_bytes(op)
        stored = uint8 if op.array.dtype.element or axis is not None else float4_e2m1fn

        def encoded(value: Value) -> Value:
            codes = _codes(build, value)
            return _decoded(build, codes, stored) if axis is None else _packed(build, codes, axis)

        changes: dict[str, Any] = {
            name: encoded(content)
            for name, content in op.fields().items()
            if name in ("value", "padding") and isinstance(content, Value)
        }
        array = dataclasses.replace(op.array, pointer=build.bitcast(op.array.pointer, pointer_to(stored)))
        if axis is not None and isinstance(op, ops.TileAccess):
            array, changes["steps"] = _in_bytes(build, array, axis), with_extent(op.steps, axis, op.steps[axis] // 2)
        lowered = dataclasses.replace(op, array=array, **changes)
        if not op.results:
            return build.add(lowered)
        shape = op.result.shape
        if axis is None:
            return (_decoded(build, _codes(build, build.value(lowered, stored, shape)), element),)
        packed = build.value(lowered, uint8, with_extent(shape, axis, shape[axis] // 2))
        return (_decoded(build, _unpacked(build, packed, axis), element),)

    def _axis_of_whole_bytes(self, op: ops.Access) -> int | None:
        """The axis along which pairs share a byte, if no tile or row of a packed array starts or ends within one."""
        array = op.array
        if array.dtype.element or not isinstance(op, ops.Load | ops.Store):
            return None
        shape = ops.tile_of(op).shape
        for axis, stride in enumerate(array.strides):
            if ops.constant_of(stride) == 1 and shape[axis] % 2 == op.steps[axis] % 2 == 0:
                must_be_even = (*array.strides[:axis], array.shape[axis], *array.strides[axis + 1 :])
                return axis if all(map(self._is_even, must_be_even)) else None
        return None

    def _is_even(self, value: Value) -> bool:
        match value.producer:
            case ops.Constant(value=number) | ops.Assume(divisible_by=number):
                return number % 2 == 0
        return value in self._even_parameters


def _in_bytes(build: Builder, array: ArrayRef, axis: int) -> ArrayRef:
    def halved(values: tuple[Value, ...], on_axis: bool) -> tuple[Value, ...]:
        return tuple(build.apply(Fn.FLOORDIV, v, 2) if (i == axis) == on_axis else v for i, v in enumerate(values))

    return dataclasses.replace(array, shape=halved(array.shape, True), strides=halved(array.strides, False))


def _codes(build: Builder, tile: Value) -> Value:
    """The four bits of each element, as uint8."""
    if tile.dtype is float4_e2m1fn:
        size = tile.type.size
        doubled = build.reshape(build.broadcast(build.reshape(tile, (size, 1)), (size, 2)), (2 * size,))
        tile = build.reshape(build.value(ops.Bitcast(doubled), uint8, (size,)), tile.shape)
    return build.apply(Fn.AND, build.cast(tile, uint8), 15)


def _decoded(build: Builder, codes: Value, dtype: DType) -> Value:
    """The tile that stands for the low four bits of each byte, read as `dtype`."""
    if dtype is float4_e2m1fn:
        size = codes.type.size
        pairs = build.value(ops.Bitcast(build.reshape(codes, (size,))), dtype, (2 * size,))
        return build.reshape(build.slice(build.reshape(pairs, (size, 2)), 1, 0, 1), codes.shape)
    return (Term(build, codes).cast(int8) << 4 >> 4).value if dtype is int4 else build.apply(Fn.AND, codes, 15)


def _packed(build: Builder, codes: Value, axis: int) -> Value:
    count = codes.shape[axis] // 2
    pairs = build.reshape(codes, with_extent(codes.shape, axis, count, 2))
    low, high = (Term(build, build.slice(pairs, axis + 1, i, 1)) for i in range(2))
    return build.reshape((low | high << 4).value, with_extent(codes.shape, axis, count))


def _unpacked(build: Builder, packed: Value, axis: int) -> Value:
    """Bytes whose low halves are the elements."""
    count = packed.shape[axis]
    low = build.reshape(packed, with_extent(packed.shape, axis, count, 1))
    pairs = build.concat(low, build.apply(Fn.SHR, low, 4), axis + 1)
    return build.reshape(pairs, with_extent(packed.shape, axis, 2 * count))
