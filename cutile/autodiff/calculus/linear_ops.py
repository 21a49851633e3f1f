"""The ops that linearisation adds to the IR, and their expansion into those that back ends know.

Each is linear in some operands and knows its transpose, which its expansion would hide.

A zero derivative stays zero, whatever it is multiplied by. Lanes that are never stored often hold infinities and NaN,
as when a row of padding is normalised, and `0 * NaN` would spread from there into sums that matter.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from cutile.base.dtypes import Category, DType, bfloat16, tfloat32
from cutile.ir import Block, Builder, Fn, Op, TileType, Value, ops
from cutile.ir.rewriting import rewrite
from cutile.ir.surrogate import surrogate

Matrix = tuple[tuple[Value | None, ...], ...]
"""Square, of tiles of one type. None is zero."""


@dataclass(eq=False)
class Scale(Op):
    """`tangent * factor`."""

    tangent: Value
    factor: Value
    is_finite: bool
    """Whether the factor is, so long as the kernel's arrays are wherever it does not mask them."""


@dataclass(eq=False)
class Product(Op):
    """`a @ b + acc`, linear in `acc` and one factor. That one is rounded to the dtype of the other."""

    a: Value
    b: Value
    acc: Value
    dtype: DType
    is_finite: bool


@dataclass(eq=False)
class Recurrence(Op):
    """`y[i] = matrix[i] @ y[i - 1] + inputs[i]` along an axis, or with `y[i + 1]` if `reverse`. Linear in `inputs`."""

    matrix: Matrix
    inputs: tuple[Value, ...]
    axis: int
    reverse: bool


@dataclass(eq=False)
class Undefined(Op):
    """A derivative that does not exist. It is an error only if a result depends on it."""

    reason: str


def expand_linear_ops(block: Block) -> None:
    def rule(builder: Builder, op: Op) -> Sequence[Value] | Value | None:
        match op:
            case Scale():
                return scaled(builder, op.tangent, op.factor, zero_wins=(op.tangent, op.factor))
            case Product():
                return multiplied(builder, op.a, op.b, op.acc, op.dtype)
            case Recurrence():
                return solved(builder, op.matrix, op.inputs, op.axis, op.reverse)
        return None

    rewrite(block, rule)


def zeros_like(builder: Builder, value: Value) -> Value:
    return builder.constant(0, value.dtype, value.shape)


def total(builder: Builder, *terms: Value | None) -> Value | None:
    """None stands for zero."""
    present = [term for term in terms if term is not None]
    return functools.reduce(functools.partial(builder.apply, Fn.ADD), present) if present else None


def scaled(builder: Builder, derivative: Value, factor: Value, zero_wins: Sequence[Value]) -> Value:
    """The product, but zero wherever one of `zero_wins` is. Its own derivative is that of the plain product."""
    product, constant = builder.apply(Fn.MUL, derivative, factor), ops.constant_of(factor)
    if not zero_wins or (constant and math.isfinite(constant)):
        return product
    left, right = (
        builder.apply(Fn.SELECT, builder.apply(Fn.EQ, other, 0), 0, own) if other in zero_wins else own
        for own, other in ((derivative, factor), (factor, derivative))
    )
    return surrogate(builder, builder.apply(Fn.MUL, left, right), like=product)


def product_dtype(factor: DType) -> DType:
    """That of the tensor cores that the kernel chose, but never below 16 bits."""
    return bfloat16 if factor.category is Category.RESTRICTED_FLOAT and factor is not tfloat32 else factor


def multiplied(builder: Builder, a: Value, b: Value, acc: Value, dtype: DType) -> Value:
    return builder.value(ops.Mma(builder.cast(a, dtype), builder.cast(b, dtype), acc), acc.dtype, acc.shape)


def shifted(builder: Builder, tile: Value, axis: int, reverse: bool) -> Value:
    """For each element, the one before it in a scan. The first gets the last."""
    indices = builder.apply(Fn.ADD, builder.iota(tile.shape, axis), 1 if reverse else tile.shape[axis] - 1)
    return builder.take(tile, indices, axis)


def solved(builder: Builder, matrix: Matrix, inputs: Sequence[Value], axis: int, reverse: bool) -> Sequence[Value]:
    """A `Recurrence`, as a scan that composes affine maps. It carries only the entries that can be non-zero."""
    rows = range(len(inputs))
    entries = {(i, j) for i in rows for j in rows if i == j or matrix[i][j]}
    for k, i, j in itertools.product(rows, repeat=3):
        if {(i, k), (k, j)} <= entries:
            entries.add((i, j))
    slots = [*sorted(entries), *((i, None) for i in rows)]  # the offsets are a last column
    tiles = tuple(inputs[i] if j is None else matrix[i][j] or zeros_like(builder, inputs[i]) for i, j in slots)
    earlier, later = ({slot: Value(TileType(inputs[0].dtype)) for slot in slots} for _ in range(2))

    def composed(i: int, j: int | None) -> Value:
        pairs = [(earlier[k, j], later[i, k]) for k in rows if (k, j) in earlier and (i, k) in later]
        result = total(builder, *(scaled(builder, *pair, pair) for pair in pairs), later[i, j] if j is None else None)
        assert result
        return result

    with builder.inside(Block((*earlier.values(), *later.values()))) as body:
        body.yields = tuple(itertools.starmap(composed, slots))
    scan = ops.Scan(tiles, axis, tuple(float(i == j) for i, j in slots), body, reverse)
    return builder.add(scan, *(tile.type for tile in tiles))[-len(inputs) :]
