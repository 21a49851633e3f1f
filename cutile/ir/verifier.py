"""Checks that a kernel obeys the IR's rules. A failure is always a fault of the compiler."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from cutile.base import floats
from cutile.base.dtypes import DType, bool_, float32, int32, int64, integer_range, pointer_to, uint8
from cutile.base.enums import MemoryOrder, MemoryScope, PaddingMode, RoundingMode
from cutile.base.errors import TileInternalError
from cutile.base.switches import is_on
from cutile.ir import ops
from cutile.ir.core import Block, Effect, Kernel, Op, Shape, TileType, Value, with_extent
from cutile.ir.functions import COMPARISONS, AtomicFn, Fn
from cutile.ir.printer import format_op

_BOOL, _INT32, _INT64 = TileType(bool_), TileType(int32), TileType(int64)


def verify(kernel: Kernel, stage: str = "") -> None:
    """Raises `TileInternalError` at the first op that breaks a rule. `stage` names what made the IR."""
    scope = _Scope()
    try:
        require(not kernel.body.arguments and not kernel.body.yields, "a kernel's body takes and yields nothing")
        scope.define(parameter.value for parameter in kernel.parameters)
        scope.check_block(kernel.body)
    except _Broken as broken:
        message = f"Invalid IR{f' after {stage}' if stage else ''}: {broken}"
        if scope.op is None:
            raise TileInternalError(message, kernel.location) from None
        operands = ", ".join(str(value.type) for value in scope.op.operands())
        raise TileInternalError(f"{message}\n{format_op(scope.op)}\nOperands: {operands}", scope.op.location) from None


def verify_if_asked(kernel: Kernel, stage: str) -> None:
    """Verifies only under `CUTILE_VERIFY_IR=1`, as the test suite does."""
    if is_on("CUTILE_VERIFY_IR"):
        verify(kernel, stage)


class _Broken(Exception):
    pass


def require(condition: object, rule: str) -> None:
    if not condition:
        raise _Broken(rule)


class _Scope:
    """Checks that each value is defined once, and is used only where it is visible."""

    def __init__(self) -> None:
        self.op: Op | None = None
        self._defined: set[Value] = set()
        self._visible: set[Value] = set()

    def define(self, values: Iterable[Value], producer: Op | None = None) -> None:
        for value in values:
            require(value not in self._defined, "a value is defined only once")
            require(value.producer is producer, "a value's producer is the op that defines it")
            require(all(extent > 0 for extent in value.shape), "tile extents are positive")
            self._defined.add(value)
            self._visible.add(value)

    def check_block(self, block: Block) -> None:
        owner = self.op
        self.define(block.arguments)
        for op in block.ops:
            self.op = op
            require(self._visible.issuperset(op.operands()), "operands are defined before they are used")
            for inner in op.blocks:
                self.check_block(inner)
            self.define(op.results, op)
            expected = result_types(op)
            require(_types(op.results) == expected, f"the results are ({', '.join(map(str, expected))})")
        self.op = owner
        require(self._visible.issuperset(block.yields), "yielded values are defined before they are used")
        self._visible.difference_update(block.arguments, *(op.results for op in block.ops))


@functools.singledispatch
def result_types(op: Op) -> list[TileType]:
    """Checks an op's operands, and gives the types that its results must have. A back end registers its own ops."""
    if op.effect:
        _check_report(op)
        return []
    require(len(op.results) == 1, "the op has one result")
    return [_sole_result(op)]


def _sole_result(op: Op) -> TileType:
    """The result's type, as far as the operands decide it."""
    dtype, shape = op.result.dtype, op.result.shape
    match op:
        case ops.Constant():
            require(_holds(dtype, op.value), "the dtype holds the constant exactly")
            return op.result.type
        case ops.Iota():
            return TileType(int32, (op.result.type.size,))
        case ops.BlockIndex() | ops.GridExtent():
            require(op.axis in range(3), "a grid has three axes")
            return _INT32
        case ops.Assume():
            require(op.divisible_by >= 1 and (dtype.is_integer or dtype.pointee), "it is about an integer or pointer")
            require(not shape, "it is about a scalar")
            return op.source.type
        case ops.Elementwise():
            return _elementwise_result(op)
        case ops.Cast():
            require(dtype is not op.source.dtype, "the dtype changes")
            require(not dtype.pointee and not op.source.dtype.pointee, "pointers are not cast")
            require(op.rounding is not RoundingMode.RN, "the default rounding is None")
            require(not op.rounding or (dtype.is_float and op.source.dtype.is_float), "only floats take a rounding")
            return TileType(dtype, op.source.shape)
        case ops.Bitcast():
            if dtype.bitwidth == op.source.dtype.bitwidth:
                return TileType(dtype, op.source.shape)
            require(uint8 in (dtype, op.source.dtype) and len(op.source.shape) == 1, "one side is a uint8 vector")
            return TileType(dtype, (op.source.type.size * op.source.dtype.bitwidth // dtype.bitwidth,))
        case ops.OffsetPointer():
            require(dtype.pointee and not shape and op.offset.type == _INT64, "it takes a pointer and an int64")
            return op.pointer.type
        case ops.Mma() | ops.ScaledMma():
            return _product_result(op)
    return _rearranged_result(op)


def _elementwise_result(op: ops.Elementwise) -> TileType:
    require(len(op.inputs) == op.fn.arity, f"it takes {op.fn.arity} operands")
    like = op.inputs[op.fn is Fn.SELECT].type
    expected = [like] * op.fn.arity
    if op.fn is Fn.SELECT:
        expected[0] = TileType(bool_, like.shape)
    elif op.fn is Fn.POWI:
        expected[1] = TileType(int32, like.shape)
    require(_types(op.inputs) == expected, f"the operands are ({', '.join(map(str, expected))})")
    require(op.fn.takes(like.dtype), f"it is not defined on {like.dtype}")
    require(not op.rounding or like.dtype.is_float, "only floats take a rounding")
    spelled_default = op.rounding is RoundingMode.RN or (op.rounding is RoundingMode.FULL and op.fn is not Fn.DIV)
    require(not spelled_default, "the default rounding is None")
    require(not op.flush_to_zero or like.dtype is float32, "only float32 is flushed to zero")
    return TileType(bool_, like.shape) if op.fn in COMPARISONS else like


def _rearranged_result(op: Op) -> TileType:
    source, shape = op.operands()[0], op.result.shape
    rank = len(source.shape)
    require(isinstance(op, ops.Reshape) or len(shape) == rank, "the rank stays")
    match op:
        case ops.Reshape():
            require(source.type.size == op.result.type.size, "the number of elements stays")
        case ops.Permute():
            require(sorted(op.axes) == list(range(rank)), "the axes are a permutation")
            shape = tuple(source.shape[axis] for axis in op.axes)
        case ops.Broadcast():
            require(all(old in (1, new) for old, new in zip(source.shape, shape, strict=True)), "only 1s grow")
        case ops.Concat():
            length = _extent(op.second.shape, op.axis)
            like_first = TileType(source.dtype, with_extent(source.shape, op.axis, length))
            require(op.second.type == like_first, "the tiles differ only along the axis")
            shape = with_extent(source.shape, op.axis, _extent(source.shape, op.axis) + length)
        case ops.Extract():
            require(_types(op.index) == [_INT32] * rank, "the index is one int32 scalar for each axis")
            require(all(old % new == 0 for old, new in zip(source.shape, shape, strict=True)), "the pieces fit")
        case ops.Take():
            require(op.indices.type == TileType(int32, shape), "the indices are int32, in the result's shape")
            shape = with_extent(source.shape, op.axis, _extent(shape, op.axis))
        case _:
            raise _Broken("the op is unknown")
    return TileType(source.dtype, shape)


def _product_result(op: ops.Mma | ops.ScaledMma) -> TileType:
    require(len(op.a.shape) == len(op.acc.shape) in (2, 3), "the operands have rank 2 or 3")
    *batch, m, n = op.acc.shape
    k = op.a.shape[-1]
    require((op.a.shape, op.b.shape) == ((*batch, m, k), (*batch, k, n)), "the shapes are those of a @ b + acc")
    require(op.a.dtype is op.b.dtype or (op.a.dtype.is_integer and op.b.dtype.is_integer), "the factors share a dtype")
    if isinstance(op, ops.ScaledMma):
        runs = _extent(op.a_scale.shape, len(batch) + 1)
        scale_shapes = (*batch, m, runs), (*batch, runs, n)
        require(runs <= k and (op.a_scale.shape, op.b_scale.shape) == scale_shapes, "each run along K has one scale")
    return op.acc.type


@result_types.register
def _combine_results(op: ops.Combine) -> list[TileType]:
    require(len({tile.shape for tile in op.inputs}) == 1, "the inputs share a shape")
    scalars = [TileType(tile.dtype) for tile in op.inputs]
    _check_signature(op.body, scalars * 2, scalars)
    require(len(op.identities) == len(scalars), "each input has an identity")
    require(all(map(_holds, (s.dtype for s in scalars), op.identities)), "the dtypes hold the identities exactly")
    for inner in op.body.ops:
        require(not inner.effect and not inner.blocks, "the body is pure and straight")
        require(not any(value.shape for value in inner.results), "the body has only scalars")
    shape = op.inputs[0].shape
    extent = _extent(shape, op.axis)
    shape = with_extent(shape, op.axis, extent if isinstance(op, ops.Scan) else 1)
    return [TileType(tile.dtype, shape) for tile in op.inputs]


@result_types.register
def _access_results(op: ops.Access) -> list[TileType]:
    array = op.array
    rank = len(array.shape)
    require(array.pointer.dtype.pointee and not array.pointer.shape, "an array starts at a scalar pointer")
    layout = set(_types(array.shape + array.strides))
    require(len(array.strides) == rank, "each axis has an extent and a stride")
    require(len(layout) <= 1 and layout <= {_INT32, _INT64}, "extents and strides are all int32 or all int64")
    require((op.order is MemoryOrder.WEAK) == (op.scope is MemoryScope.NONE), "only weak accesses have no scope")
    require(Effect.READ in op.effect or not op.acquires, "only reads acquire")
    require(Effect.WRITE in op.effect or not op.releases, "only writes release")

    data = [op.value] if isinstance(op, ops.Store | ops.Scatter | ops.Atomic) else list(op.results)
    require(data, "a read has a result")
    tile = TileType(array.dtype, data[0].shape)
    if isinstance(op, ops.TileAccess):
        require(_types(op.index) == _types(array.shape), "each axis has an index of its extent's type")
        require(len(tile.shape) == len(op.steps) == rank, "tile, steps and array have one rank")
        require(all(step > 0 for step in op.steps), "steps are positive")
    if isinstance(op, ops.IndexedAccess):
        require(len(op.indices) == rank, "each axis has an index")
        require(all(i.dtype.is_integer and i.shape == tile.shape for i in op.indices), "indices are integer tiles")
        require(op.mask is None or op.mask.type == TileType(bool_, tile.shape), "the mask is a bool tile")
    if isinstance(op, ops.Load):
        is_zero = op.padding in (PaddingMode.UNDETERMINED, PaddingMode.ZERO)
        require(is_zero or array.dtype.is_float, "only floats have this padding")
    elif isinstance(op, ops.Gather) and op.padding:
        data.append(op.padding)
    elif isinstance(op, ops.Atomic):
        require(op.order is not MemoryOrder.WEAK, "an atomic is not weak")
        require((op.expected is not None) == (op.fn is AtomicFn.CAS), "only CAS, and every CAS, expects a value")
        data += [op.expected] if op.expected else []
    require(set(_types(data)) == {tile}, f"the data is {tile}")
    return [tile] if Effect.READ in op.effect else []


@result_types.register
def _list_item_results(op: ops.ListItem) -> list[TileType]:
    require(_types(op.operands()) == [TileType(pointer_to(int64)), _INT32], "it takes an int64 table and an int32")
    require(len(op.results) % 2 and op.results[0].dtype.pointee, "it gives a pointer, extents and strides")
    require(all(result.dtype.is_integer for result in op.results[1:]), "extents and strides are integers")
    return [TileType(op.results[0].dtype), *[TileType(op.results[-1].dtype)] * (len(op.results) - 1)]


@result_types.register
def _control_flow_results(op: ops.If | ops.For | ops.Loop) -> list[TileType]:
    if isinstance(op, ops.If):
        require(op.condition.type == _BOOL, "the condition is a bool scalar")
        for branch in op.blocks:
            _check_signature(branch, [], _types(op.results))
        return _types(op.results)
    carried = _types(op.initial)
    if isinstance(op, ops.For):
        require(op.start.type == op.stop.type == op.step.type in (_INT32, _INT64), "the bounds are int32 or int64")
        _check_signature(op.body, [op.start.type, *carried], carried)
    else:
        _check_signature(op.body, carried, [_BOOL, *carried])
    return carried


def _check_report(op: Op) -> None:
    if isinstance(op, ops.Print):
        require(len(op.texts) - 1 == len(op.values) == len(op.formats), "texts surround the formatted values")
    elif isinstance(op, ops.Assert):
        require(op.condition.dtype is bool_, "the condition is bool")


def _check_signature(block: Block, arguments: list[TileType], yields: list[TileType]) -> None:
    require(_types(block.arguments) == arguments, f"the block takes ({', '.join(map(str, arguments))})")
    require(_types(block.yields) == yields, f"the block yields ({', '.join(map(str, yields))})")


def _holds(dtype: DType, value: bool | int | float) -> bool:
    if not dtype.is_float:
        return isinstance(value, int) and int(value) in integer_range(dtype)
    rounded = floats.round_to(value, dtype)
    return rounded == value or (math.isnan(rounded) and math.isnan(value))


def _types(values: Sequence[Value]) -> list[TileType]:
    return [value.type for value in values]


def _extent(shape: Shape, axis: int) -> int:
    require(0 <= axis < len(shape), "the axis exists")
    return shape[axis]
