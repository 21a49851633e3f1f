"""NumPy's products and norms."""

from __future__ import annotations

import itertools
import math
import string
from typing import Any

from cutile.base.dtypes import bool_
from cutile.base.errors import TileTypeError
from cutile.language import checks, products, reductions, shapes
from cutile.language.arithmetic import abs as absolute
from cutile.language.complex_numbers import conj, squared_size
from cutile.language.mathematics import sqrt
from cutile.language.numpy_calls.arrays import asarray, diagonal, expand_dims, moveaxis, ravel, stack, unstack
from cutile.language.numpy_calls.reductions import sum
from cutile.language.numpy_calls.table import LINEAR_ALGEBRA, NUMPY, stands_for
from cutile.language.operands import broadcast_shapes, converted, promote
from cutile.language.tile import Axes, Tile, TileLike


@stands_for()
def matmul(x1: Tile, x2: Tile, /) -> Tile:
    """Integers multiply without the tensor cores, which take only 8-bit ones."""
    a, b = asarray(x1), asarray(x2)
    if not promote(a, b).is_integer:
        return products.matmul(a, b)
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[-2:][0]):  # `*` would broadcast an extent of 1
        raise TileTypeError(f"Cannot multiply the shapes {a.shape} and {b.shape}; their inner extents must be equal")
    if b.ndim == 1:
        return reductions.sum(a * b, -1)
    return reductions.sum(a[..., None] * (b if a.ndim == 1 else b[..., None, :, :]), -2)


@stands_for()
def dot(a: TileLike, b: TileLike) -> Tile:
    a, b = asarray(a), asarray(b)
    if b.ndim > 2 and a.ndim > 1:
        raise TileTypeError("dot() takes a matrix or a vector on the right; for batches, use `@`")
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim > 1 else vecdot(conj(a), b)  # `vecdot` conjugates it back


@stands_for()
def vecdot(x1: Tile, x2: Tile, /, *, axis: int = -1) -> Tile:
    if x1.shape[checks.axis(axis, x1.ndim)] != x2.shape[checks.axis(axis, x2.ndim)]:
        raise TileTypeError(f"The vectors of the shapes {x1.shape} and {x2.shape} differ in length")
    return reductions.sum(conj(moveaxis(x1, axis, -1)) * moveaxis(x2, axis, -1), -1)


@stands_for()
def vdot(a: Tile, b: Tile, /) -> Tile:
    return vecdot(ravel(a), ravel(b))


@stands_for()
def outer(a: Tile, b: Tile) -> Tile:
    return ravel(a)[:, None] * ravel(b)


@stands_for()
def trace(a: Tile, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tile:
    return sum(diagonal(a, offset, axis1, axis2), -1)


@stands_for()
def inner(a: Tile, b: Tile, /) -> Tile:
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@stands_for()
def tensordot(a: Tile, b: Tile, axes: Any = 2) -> Tile:
    if not (isinstance(axes, tuple) and len(axes) == 2):
        count = checks.integer(axes, "`axes`")
        axes = tuple(range(-count, 0)), tuple(range(count))
    of_a, of_b = checks.distinct_axes(axes[0], a.ndim), checks.distinct_axes(axes[1], b.ndim)
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise TileTypeError(f"The axes {of_a} of the shape {a.shape} do not match the axes {of_b} of {b.shape}")
    left = string.ascii_lowercase[: a.ndim]
    right = "".join(left[of_a[of_b.index(i)]] if i in of_b else string.ascii_uppercase[i] for i in range(b.ndim))
    kept = "".join(label for label in left + right if (label in left) != (label in right))
    return einsum(f"{left},{right}->{kept}", a, b)


@stands_for()
def kron(a: Tile, b: Tile) -> Tile:
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(*((1,) * (rank - x.ndim) + x.shape for x in (a, b)), strict=True))
    outer_factor = a.reshape(tuple(n for extent, _ in pairs for n in (extent, 1)))
    inner_factor = b.reshape(tuple(n for _, extent in pairs for n in (1, extent)))
    return (outer_factor * inner_factor).reshape(tuple(map(math.prod, pairs)))


@stands_for()
def cross(a: Any, b: Any, *, axis: int = -1) -> Tile:
    u, v = unstack(asarray(a), axis=axis), unstack(asarray(b), axis=axis)
    if len(u) != 3 or len(v) != 3:
        raise TileTypeError(f"cross() takes vectors of 3 elements, not of {len(u)} and {len(v)}")
    return stack(tuple(u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)), axis)


@stands_for()
def einsum(subscripts: str, /, *operands: Any, optimize: object = False) -> Tile:
    """It contracts from left to right, each pair as one batched matrix product."""
    tiles = [asarray(operand) for operand in operands]
    inputs, output = _labels(checks.string(subscripts, "The subscripts"), tiles)
    dtype = promote(*tiles)  # first, or a sum or product of the narrower operands could wrap
    terms = [_without_repeats(converted(tile, dtype), labels) for tile, labels in zip(tiles, inputs, strict=True)]
    total, labels = terms[0]
    for i, (factor, its_labels) in enumerate(terms[1:], 2):
        total, labels = _contracted(total, labels, factor, its_labels, output + "".join(inputs[i:]))
    result = _arranged(total, labels, output)
    return result != 0 if dtype is bool_ else result


def _labels(subscripts: str, tiles: list[Tile]) -> tuple[list[str], str]:
    """Those of each operand's axes and of the result's. Digits stand for the axes of an ellipsis."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    spares = [tile.ndim - len(term.replace("...", "")) for term, tile in zip(terms, tiles, strict=False)]
    batch = string.digits[: max([0, *spares])]
    inputs = [term.replace("...", batch[len(batch) - spare :]) for term, spare in zip(terms, spares, strict=False)]
    given = "".join(inputs)
    implicit = batch + "".join(sorted(label for label in given if label.isalpha() and given.count(label) == 1))
    output = right.replace("...", batch) if arrow else implicit
    is_letters = all(label.isalpha() for label in (left + right).replace("...", "").replace(",", ""))
    fits = len(terms) == len(tiles) and list(map(len, inputs)) == [tile.ndim for tile in tiles]
    if not (is_letters and fits and len(set(output)) == len(output) and set(batch) <= set(output) <= set(given)):
        raise TileTypeError(f"The subscripts '{subscripts}' do not fit the shapes {[x.shape for x in tiles]}")
    return inputs, output


def _without_repeats(x: Tile, labels: str) -> tuple[Tile, str]:
    """A label that an operand repeats picks a diagonal."""
    for label in labels:
        if (pair := (labels.find(label), labels.rfind(label)))[0] != pair[1]:
            if x.shape[pair[0]] != x.shape[pair[1]]:
                raise TileTypeError(f"The axes labelled '{label}' differ in extent, in the shape {x.shape}")
            others = "".join(each for i, each in enumerate(labels) if i not in pair)
            return _without_repeats(diagonal(moveaxis(x, pair, (0, 1))), others + label)
    return x, labels


def _arranged(x: Tile, labels: str, wanted: str) -> Tile:
    """Sums over the axes that are not wanted, and orders the rest."""
    if summed := tuple(i for i, label in enumerate(labels) if label not in wanted):
        x = reductions.sum(x, summed)
    kept = [label for label in labels if label in wanted]
    return shapes.permute(x, tuple(map(kept.index, wanted)))


def _contracted(a: Tile, of_a: str, b: Tile, of_b: str, needed: str) -> tuple[Tile, str]:
    batch = "".join(label for label in of_a if label in of_b and label in needed)
    summed = "".join(label for label in of_a if label in of_b and label not in needed)
    rows = "".join(label for label in of_a if label not in of_b and label in needed)
    columns = "".join(label for label in of_b if label not in of_a and label in needed)
    a, b = _arranged(a, of_a, batch + rows + summed), _arranged(b, of_b, batch + columns + summed)
    # Both now have the axes of the batch, the rows, the columns and the sum, with an extent of 1 for the other's own.
    first, second, third = itertools.accumulate(map(len, (batch, rows, columns)))
    a, b = expand_dims(a, tuple(range(second, third))), expand_dims(b, tuple(range(first, second)))
    shape = broadcast_shapes(a.shape, b.shape)
    height, width, depth = map(math.prod, (shape[first:second], shape[second:third], shape[third:]))
    if 1 in (height, width, depth) or a.shape[third:] != b.shape[third:]:
        result = _arranged(a * b, batch + rows + columns + summed, batch + rows + columns)
    else:
        result = matmul(a.reshape(*a.shape[:first], height, depth), b.reshape(*b.shape[:first], width, depth).mT)
    return result.reshape(shape[:third]), batch + rows + columns


@stands_for(table=LINEAR_ALGEBRA)
def norm(x: Tile, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """The Euclidean or Frobenius norm, or a vector's p-norm."""
    size, ord = absolute(x * 1.0), None if isinstance(ord, str) and ord == "fro" else ord
    if not (ord is None or isinstance(ord, int | float)):
        raise checks.not_a_constant(ord, "`ord`", "number")
    if ord is not None and (x.ndim if axis is None else len(checks.distinct_axes(axis, x.ndim))) != 1:
        raise TileTypeError("In a kernel, norm() takes an `ord` only for vectors")
    if ord is None or ord == 2:
        return sqrt(reductions.sum(squared_size(x * 1.0), axis, keepdims=keepdims))
    if abs(ord) == math.inf:
        return NUMPY["max" if ord > 0 else "min"](size, axis, keepdims=keepdims)
    if ord in (0, 1):
        return reductions.sum(size if ord else converted(size != 0, size.dtype), axis, keepdims=keepdims)
    return reductions.sum(size**ord, axis, keepdims=keepdims) ** (1 / ord)
