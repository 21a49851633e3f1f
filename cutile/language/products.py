"""Matrix products.

| Inputs | Accumulator |
|---|---|
| float16, `float8_e4m3fn`, `float8_e5m2` | float16 or float32 |
| bfloat16, float32, tfloat32 | float32 |
| float64 | float64 |
| complex64, complex128 | the same |
| int8, uint8 | int32 |

Axes before the last two are batch axes, and broadcast. float32 inputs keep all their bits: for speed on tensor cores,
convert them with `.astype(ct.tfloat32)`.
"""

from __future__ import annotations

import math

from cutile.base import dtypes
from cutile.base.dtypes import DType, float16, float32, int8, int32, uint8
from cutile.base.errors import TileTypeError
from cutile.ir import Shape, Value, ops
from cutile.language import checks
from cutile.language.context import builder, operation, static_operation
from cutile.language.operands import broadcast_shapes, check_size, numeric, promote, to_value
from cutile.language.tile import Tile, TileLike

_FLOAT8 = (dtypes.float8_e4m3fn, dtypes.float8_e5m2)

_ACCUMULATORS: dict[DType, tuple[DType, ...]] = {  # `matmul` uses the first
    **dict.fromkeys((float16, *_FLOAT8), (float16, float32)),
    **dict.fromkeys((dtypes.bfloat16, float32, dtypes.tfloat32), (float32,)),
    **{dtype: (dtype,) for dtype in (dtypes.float64, dtypes.complex64, dtypes.complex128)},
    **dict.fromkeys((int8, uint8), (int32,)),
}

_SCALED_RUN_ELEMS: dict[tuple[DType, DType], tuple[int, ...]] = {  # by the dtypes of the input and of its scale
    **{(dtype, dtypes.float8_e8m0fnu): (32,) for dtype in _FLOAT8},
    (dtypes.float4_e2m1fn, dtypes.float8_e8m0fnu): (16, 32),
    (dtypes.float4_e2m1fn, dtypes.float8_e4m3fn): (16,),
    (dtypes.float4_e2m1fn, dtypes.float8_e5m3fnu): (16, 32),
}


@operation
def mma(x: Tile, y: Tile, /, acc: Tile, *, use_fast_acc: bool = False) -> Tile:
    """`x @ y + acc`, with the dtype and shape of `acc`.

    `x` and `y` share a dtype, except that int8 and uint8 may mix. `use_fast_acc` lets a GPU accumulate fp8 inputs with
    less precision.

    >>> t = ct.arange(4, dtype=ct.int8).reshape((2, 2))
    >>> ct.mma(t, t, ct.full((2, 2), 100, ct.int32))
    [[102, 103], [106, 111]]
    """
    a, b, total = (to_value(numeric(operand)) for operand in (x, y, acc))
    if a.dtype is not b.dtype and {a.dtype, b.dtype} != {int8, uint8}:
        raise TileTypeError(f"mma() needs inputs of one dtype, not {a.dtype} and {b.dtype}; convert one with `.astype`")
    if total.dtype not in (allowed := _accumulators(a.dtype)):
        raise TileTypeError(f"{a.dtype} inputs accumulate in {' or '.join(map(str, allowed))}, not in {total.dtype}")
    if (fast := checks.flag(use_fast_acc, "use_fast_acc")) and a.dtype not in _FLOAT8:
        raise TileTypeError(f"`use_fast_acc` applies only to fp8 inputs, not to {a.dtype}")
    _check_accumulator_shape(a, b, total)
    a, b, start = _with_one_batch_axis(total.shape, a, b, total)
    return _emit(ops.Mma(a, b, start, fast), total.shape)


@static_operation
def matmul(x: TileLike, y: TileLike, /) -> Tile:
    """`x @ y`, in the promoted dtype of the inputs; use `mma` for a wider result. Vectors behave as in NumPy.

    >>> t = ct.arange(4, dtype=ct.float32)
    >>> ct.matmul(t, t)
    14.000000
    """
    x, y, build = numeric(x), numeric(y), builder()
    dtype = promote(x, y)
    a, b = to_value(x, dtype), to_value(y, dtype)
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]  # a vector has none
    a = build.reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a
    b = build.reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    shape = _product_shape(a.shape, b.shape)
    a, b, zero = _with_one_batch_axis(shape, a, b, build.constant(0, _accumulators(dtype)[0], shape))
    return Tile(to_value(_emit(ops.Mma(a, b, zero), (*shape[:-2], *rows, *columns)), dtype))


@operation
def mma_scaled(x: Tile, x_scale: Tile, y: Tile, y_scale: Tile, /, acc: Tile) -> Tile:
    """`mma` of narrow floats, where each run of B elements along K has one scale. `acc` is float32.

    A scale has its operand's shape with K divided by B. fp8 inputs take `float8_e8m0fnu` scales with B = 32.
    `float4_e2m1fn` takes `float8_e8m0fnu` or `float8_e5m3fnu` with B = 16 or 32, or `float8_e4m3fn` with B = 16.

    >>> row, scale = ct.ones((1, 32), ct.float8_e4m3fn), ct.full((1, 1), 2, ct.float8_e8m0fnu)
    >>> ct.mma_scaled(row, scale, row.T, scale, ct.zeros((1, 1), ct.float32))
    [[128.000000]]
    """
    a, a_scale, b, b_scale, total = (to_value(numeric(operand)) for operand in (x, x_scale, y, y_scale, acc))
    if a.dtype is not b.dtype or a_scale.dtype is not b_scale.dtype or total.dtype is not float32:
        raise TileTypeError(
            "mma_scaled() needs inputs of one dtype, scales of one dtype and a float32 accumulator, not "
            f"{a.dtype} and {b.dtype}, {a_scale.dtype} and {b_scale.dtype}, and {total.dtype}"
        )
    if (runs := _SCALED_RUN_ELEMS.get((a.dtype, a_scale.dtype))) is None:
        choices = ", ".join(f"{inputs} by {scale}" for inputs, scale in _SCALED_RUN_ELEMS)
        raise TileTypeError(f"mma_scaled() cannot scale {a.dtype} by {a_scale.dtype}; it can scale {choices}")
    _check_accumulator_shape(a, b, total)
    depth = a.shape[-1]
    valid = [((*a.shape[:-1], depth // run), (*b.shape[:-2], depth // run, b.shape[-1])) for run in runs]
    if (a_scale.shape, b_scale.shape) not in (pair for pair, run in zip(valid, runs, strict=True) if depth % run == 0):
        raise TileTypeError(
            f"Scales must have the shapes {a.shape} and {b.shape} with K divided by {' or '.join(map(str, runs))}, "
            f"not {a_scale.shape} and {b_scale.shape}"
        )
    return _emit(ops.ScaledMma(*_with_one_batch_axis(total.shape, a, a_scale, b, b_scale, total)), total.shape)


def _accumulators(dtype: DType) -> tuple[DType, ...]:
    if dtype not in _ACCUMULATORS:
        raise TileTypeError(
            f"Matrix products do not take {dtype}; convert the inputs to one of {', '.join(map(str, _ACCUMULATORS))}"
        )
    return _ACCUMULATORS[dtype]


def _product_shape(a: Shape, b: Shape) -> Shape:
    if len(a) < 2 or len(b) < 2 or a[-1] != b[-2]:
        raise TileTypeError(f"Cannot multiply the shapes {a} and {b}; they must be (..., M, K) and (..., K, N)")
    return check_size((*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]))


def _check_accumulator_shape(a: Value, b: Value, acc: Value) -> None:
    if acc.shape != (shape := _product_shape(a.shape, b.shape)):
        raise TileTypeError(f"The accumulator must have the product's shape, {shape}, not {acc.shape}")


def _with_one_batch_axis(product: Shape, *matrices: Value) -> tuple[Value, ...]:
    """Broadcasts to the product's batch axes and merges them. A batch of one leaves plain matrices."""
    batch, build = product[:-2], builder()
    merged = (count,) if (count := math.prod(batch)) > 1 else ()
    return tuple(build.reshape(build.broadcast(m, batch + m.shape[-2:]), merged + m.shape[-2:]) for m in matrices)


def _emit(op: ops.Mma | ops.ScaledMma, shape: Shape) -> Tile:
    return Tile(builder().reshape(builder().value(op, op.acc.dtype, op.acc.shape), shape))
