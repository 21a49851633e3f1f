"""Sorting.

The order is total: -0 is below +0, and NaNs are above everything. Equal elements keep their order. Absent lanes
come last in either direction, and stay absent.
"""

from __future__ import annotations

from cutile.base import dtypes
from cutile.base.dtypes import DType, bool_, uint8
from cutile.base.errors import TileTypeError
from cutile.ir import Fn, Value, with_extent
from cutile.ir.absence_ops import AbsenceOp, AbsentLast, AllPresent
from cutile.ir.surrogate import surrogate
from cutile.language import checks
from cutile.language.context import builder, operation
from cutile.language.elementwise import check_domain
from cutile.language.operands import numeric, to_value
from cutile.language.sorting_network import SortingNetwork
from cutile.language.tile import Tile


@operation
def sort(x: Tile, /, axis: int = -1, *, descending: bool = False) -> Tile:
    """The elements in order along one axis.

    >>> ct.sort(ct.astile((3, 1, 4, 1), dtype=ct.int32))
    [1, 1, 3, 4]
    """
    return _first_in_order(x, axis, checks.flag(descending, "descending"), with_indices=False)[0]


@operation
def argsort(x: Tile, /, axis: int = -1, *, descending: bool = False) -> Tile:
    """The int32 indices that put one axis in order.

    >>> ct.argsort(ct.astile((3, 1, 4, 1), dtype=ct.int32), descending=True)
    [2, 0, 1, 3]
    """
    return _first_in_order(x, axis, checks.flag(descending, "descending"))[1]


@operation
def topk(x: Tile, /, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tile, Tile]:
    """The `k` largest (or smallest) elements along one axis, best first, and their indices.

    >>> ct.topk(ct.astile((3, 1, 4, 1), dtype=ct.int32), 2)
    ([4, 3], [2, 0])
    """
    (count,) = checks.shape(checks.integer(k, "`k`"))
    values, indices = _first_in_order(x, axis, checks.flag(largest, "largest"), count)
    return values, indices


def _first_in_order(x: object, axis: object, descending: bool, count: int = 0, with_indices: bool = True) -> list[Tile]:
    source, build = to_value(numeric(x)), builder()
    check_domain(Fn.LT, source.dtype)
    along = checks.axis(axis, len(source.shape))
    if count > source.shape[along]:
        raise TileTypeError(f"`k` is {count}, but axis {along} has only {source.shape[along]} elements")
    extent, keys = source.shape[along], _to_keys(source)
    keys = build.apply(Fn.NOT, keys) if descending else keys

    def by_absence(kind: type[AbsenceOp], tile: Value, filler: Value) -> Value:
        return build.value(kind(tile, filler, source, along), tile.dtype, tile.shape)

    # Absent lanes get the greatest key, and indices beyond all others to settle their ties.
    last = build.constant(dtypes.integer_range(keys.dtype)[-1], keys.dtype, keys.shape)
    positions, count = build.iota(source.shape, along), count or extent
    columns = [
        by_absence(AllPresent, keys, last),
        by_absence(AllPresent, positions, build.apply(Fn.ADD, positions, extent)),
    ]

    def first_of(columns: list[Value]) -> list[Value]:
        padded = tuple(_padded_to_power_of_two(column, along) for column in columns)
        ordered = SortingNetwork(build, along).smallest(padded, _rounded_up(count))
        return [build.slice(column, along, 0, count) for column in ordered]

    keys, *indices = first_of(columns[: 1 + with_indices])
    values = _from_keys(build.apply(Fn.NOT, keys) if descending else keys, source.dtype)
    if source.dtype.is_float:  # bits have no derivative
        values = surrogate(build, values, like=build.take(source, (indices or first_of(columns))[-1], along))
    results = [(values, build.constant(0, values.dtype, values.shape))]
    results += [(index, build.apply(Fn.SUB, index, extent)) for index in indices]
    return [Tile(by_absence(AbsentLast, *result)) for result in results]


def _rounded_up(extent: int) -> int:
    return 1 << (extent - 1).bit_length()


def _padded_to_power_of_two(column: Value, axis: int) -> Value:
    """With the greatest integer, which sorts last."""
    if not (excess := _rounded_up(column.shape[axis]) - column.shape[axis]):
        return column
    build, greatest = builder(), dtypes.integer_range(column.dtype)[-1]
    return build.concat(column, build.constant(greatest, column.dtype, with_extent(column.shape, axis, excess)), axis)


def _to_keys(x: Value) -> Value:
    """Integers in the same order."""
    build = builder()
    if not x.dtype.is_float:
        return build.cast(x, uint8) if x.dtype is bool_ else x
    signed = dtypes.BY_NAME[f"int{x.dtype.bitwidth}"]
    keys = _mirror_negatives(build.bitcast(x, signed))
    return build.apply(Fn.SELECT, build.apply(Fn.EQ, x, x), keys, dtypes.integer_range(signed)[-1])


def _from_keys(keys: Value, dtype: DType) -> Value:
    return builder().bitcast(_mirror_negatives(keys), dtype) if dtype.is_float else builder().cast(keys, dtype)


def _mirror_negatives(bits: Value) -> Value:
    """Between sign and magnitude and two's complement, either way."""
    build = builder()
    sign = build.apply(Fn.SHR, bits, bits.dtype.bitwidth - 1)
    return build.apply(Fn.XOR, bits, build.apply(Fn.AND, sign, dtypes.integer_range(bits.dtype)[-1]))
