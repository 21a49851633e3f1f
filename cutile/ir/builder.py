"""Appends ops to a block, working out their result types. Whether the types fit is the verifier's concern."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from cutile.base import floats
from cutile.base.dtypes import DType, bool_, int32
from cutile.base.enums import RoundingMode
from cutile.base.location import UNKNOWN_LOCATION, Location
from cutile.ir import ops
from cutile.ir.core import Block, Op, Shape, TileType, Value, with_extent
from cutile.ir.functions import COMPARISONS, Fn


class Builder:
    def __init__(self, block: Block, location: Location = UNKNOWN_LOCATION) -> None:
        self.block = block
        self.location = location

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def add(self, op: Op, *types: TileType) -> tuple[Value, ...]:
        """Appends an op with new results of these types."""
        op.location = self.location
        op.define(*map(Value, types))
        self.block.ops.append(op)
        return op.results

    def value(self, op: Op, dtype: DType, shape: Shape = ()) -> Value:
        """Appends an op with one result."""
        return self.add(op, TileType(dtype, shape))[0]

    def constant(self, value: bool | int | float, dtype: DType, shape: Shape = ()) -> Value:
        exact = float(value) if dtype.is_float else bool(value) if dtype is bool_ else int(value)
        return self.value(ops.Constant(exact), dtype, shape)

    def zeros(self, dtype: DType, shape: Shape = ()) -> Value:
        """With all bits clear, which in a float format that has no zero is its least value."""
        return self.constant(floats.from_bits(0, dtype) if dtype.is_float else 0, dtype, shape)

    def iota(self, shape: Shape, axis: int = 0) -> Value:
        """Each element's int32 index along `axis`."""
        vector = self.value(ops.Iota(), int32, (shape[axis],))
        upright = tuple(extent if i == axis else 1 for i, extent in enumerate(shape))
        return self.broadcast(self.reshape(vector, upright), shape)

    def apply(
        self, fn: Fn, *inputs: Value | int | float, rounding: RoundingMode | None = None, flush_to_zero: bool = False
    ) -> Value:
        """An elementwise op. A plain number takes the type of the last input that is a value."""
        like = next(x for x in reversed(inputs) if isinstance(x, Value))
        values = tuple(x if isinstance(x, Value) else self.constant(x, like.dtype, like.shape) for x in inputs)
        dtype = bool_ if fn in COMPARISONS else values[1 if fn is Fn.SELECT else 0].dtype
        return self.value(ops.Elementwise(fn, values, rounding, flush_to_zero), dtype, like.shape)

    def cast(self, source: Value, dtype: DType, rounding: RoundingMode | None = None) -> Value:
        return source if source.dtype is dtype else self.value(ops.Cast(source, rounding), dtype, source.shape)

    def bitcast(self, source: Value, dtype: DType) -> Value:
        """To a dtype of the same width."""
        return source if source.dtype is dtype else self.value(ops.Bitcast(source), dtype, source.shape)

    def wrap(self, source: Value, extent: int) -> Value:
        """Integers modulo a positive constant."""
        return self.apply(Fn.AND, source, extent - 1) if extent.bit_count() == 1 else self.apply(Fn.MOD, source, extent)

    def reshape(self, source: Value, shape: Shape) -> Value:
        return source if source.shape == shape else self.value(ops.Reshape(source), source.dtype, shape)

    def permute(self, source: Value, axes: tuple[int, ...]) -> Value:
        if axes == tuple(range(len(axes))):
            return source
        return self.value(ops.Permute(source, axes), source.dtype, tuple(source.shape[axis] for axis in axes))

    def broadcast(self, source: Value, shape: Shape) -> Value:
        """By NumPy's rules, so missing leading axes are added."""
        source = self.reshape(source, (1,) * (len(shape) - len(source.shape)) + source.shape)
        return source if source.shape == shape else self.value(ops.Broadcast(source), source.dtype, shape)

    def concat(self, first: Value, second: Value, axis: int) -> Value:
        shape = with_extent(first.shape, axis, first.shape[axis] + second.shape[axis])
        return self.value(ops.Concat(first, second, axis), first.dtype, shape)

    def take(self, source: Value, indices: Value, axis: int) -> Value:
        return self.value(ops.Take(source, indices, axis), source.dtype, indices.shape)

    def slice(self, source: Value, axis: int, start: int, length: int) -> Value:
        """`length` consecutive elements along one axis."""
        shape = with_extent(source.shape, axis, length)
        if shape == source.shape and not start:
            return source
        if start % length or source.shape[axis] % length:
            return self.take(source, self.apply(Fn.ADD, self.iota(shape, axis), start), axis)
        index = tuple(self.constant(start // length if i == axis else 0, int32) for i in range(len(shape)))
        return self.value(ops.Extract(source, index), source.dtype, shape)

    def reduce(self, fn: Fn, source: Value, axis: int, identity: bool | int | float) -> Value:
        """Reduces by one elementwise function, keeping the axis."""
        body = Block((Value(TileType(source.dtype)), Value(TileType(source.dtype))))
        with self.inside(body):
            body.yields = (self.apply(fn, *body.arguments),)
        shape = with_extent(source.shape, axis, 1)
        return self.value(ops.Reduce((source,), axis, (identity,), body), source.dtype, shape)
