"""Picking and moving a tile's elements."""

from __future__ import annotations

from collections.abc import Sequence

from cutile.base.dtypes import int32, int64
from cutile.base.errors import TileTypeError
from cutile.ir import Fn, Shape, Value, ops, with_extent
from cutile.language import checks
from cutile.language.context import builder, operation, static_operation
from cutile.language.operands import (
    broadcast_shapes,
    check_size,
    constant_of,
    describe,
    dtype_of,
    numeric,
    shape_of,
    to_value,
)
from cutile.language.tile import Axes, Integers, Scalar, Tile, TileLike


@operation
def extract(x: TileLike, /, index: Integers, shape: int | Shape) -> Tile:
    """Cuts `x` into pieces of `shape` and gives one. `index` counts pieces. The shape `()` gives one element.

    >>> ct.extract(ct.arange(8), (1,), (4,))
    [4, 5, 6, 7]
    """
    source, wanted = to_value(numeric(x)), checks.shape(shape)
    position, piece = _locate_piece(source.shape, index, wanted)
    return Tile(builder().reshape(pick_piece(source, position, piece), wanted))


@operation
def insert(x: Tile, /, index: Integers, value: TileLike) -> Tile:
    """A copy of `x` in which `value` replaces the piece that `extract` would give. The dtypes must be equal.

    >>> ct.insert(ct.arange(8), (1,), ct.zeros(2, ct.int32))
    [0, 1, 0, 0, 4, 5, 6, 7]
    """
    target, value = to_value(numeric(x)), numeric(value, "The value")
    if dtype_of(value) is not target.dtype:
        raise TileTypeError(f"Cannot insert {dtype_of(value)} into a tile of {target.dtype}; convert it with `.astype`")
    position, piece = _locate_piece(target.shape, index, shape_of(value))
    # With each axis split into (which piece, where in it), the value broadcasts to every piece.
    split = tuple(n for whole, part in zip(target.shape, piece, strict=True) for n in (whole // part, part))
    build = builder()
    result = build.broadcast(build.reshape(to_value(value), tuple(n for part in piece for n in (1, part))), split)
    original = build.reshape(target, split)
    for axis, chosen in enumerate(position):
        if split[2 * axis] > 1:
            is_chosen = build.apply(Fn.EQ, build.iota(split, 2 * axis), to_value(chosen, int32, split))
            result = build.apply(Fn.SELECT, is_chosen, result, original)
    return Tile(build.reshape(result, target.shape))


def _locate_piece(whole: Shape, index: object, shape: Shape) -> tuple[tuple[TileLike, ...], Shape]:
    piece = shape or (1,) * len(whole)
    if len(piece) != len(whole) or any(extent % part for part, extent in zip(piece, whole, strict=True)):
        raise TileTypeError(f"A tile of shape {whole} cannot be cut into pieces of shape {shape}")
    position = checks.position(index, len(whole))
    for axis, known in enumerate(map(constant_of, position)):
        if known is not None and not 0 <= known < (count := whole[axis] // piece[axis]):
            raise TileTypeError(
                f"Index {known} is out of range for the {count} pieces along axis {axis}; indices count pieces"
            )
    return position, piece


def pick_piece(source: Value, position: Sequence[TileLike], piece: Shape) -> Value:
    if piece == source.shape:
        return source
    index = tuple(to_value(item, int32) for item in position)
    return builder().value(ops.Extract(source, index), source.dtype, piece)


def pick_along(source: Value, axis: int, index: TileLike, extent: int) -> Value:
    """One of the pieces that cutting a single axis into lengths of `extent` gives."""
    position = [index if i == axis else 0 for i in range(len(source.shape))]
    return pick_piece(source, position, with_extent(source.shape, axis, extent))


@static_operation
def subscript(x: Tile, key: object) -> Tile:
    """`x[key]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, item in enumerate(items) if item is ...]
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or len(ellipses) > 1:
        raise TileTypeError(f"Too many indices, or more than one `...`, for a tile of shape {x.shape}")
    indexed = [place for place, item in enumerate(items) if _is_index(item)]
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * spare
    if any(isinstance(item, Tile) and item.shape for item in items):
        return _pick_by_tiles(x, items, are_adjacent=indexed[-1] - indexed[0] < len(indexed))

    value, axis = to_value(x), 0
    shape: list[int] = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        if isinstance(item, slice):
            value = _slice_along(value, axis, item)
            shape.append(value.shape[axis])
        else:
            value = pick_along(value, axis, _element_index(item, x.shape[axis]), 1)
        axis += 1
    return Tile(builder().reshape(value, tuple(shape)))


def _is_index(item: object) -> bool:
    return not (item is None or item is ... or isinstance(item, slice))


def _pick_by_tiles(x: Tile, items: list[object], are_adjacent: bool) -> Tile:
    """NumPy's advanced indexing. The indices' common shape replaces their axes, or comes first if those are apart."""
    x = subscript(x, tuple(slice(None) if _is_index(item) else item for item in items))
    axes = [axis for axis, item in enumerate(items) if _is_index(item)]
    others = [axis for axis in range(x.ndim) if axis not in axes]
    place = axes[0] if are_adjacent else 0
    positions = [_element_index(items[axis], x.shape[axis]) for axis in axes]
    flat = positions[0]
    for axis, position in zip(axes[1:], positions[1:], strict=True):
        flat = flat * x.shape[axis] + position
    assert isinstance(flat, Tile)
    before, after = (tuple(x.shape[axis] for axis in part) for part in (others[:place], others[place:]))
    merged = x.permute((*others[:place], *axes, *others[place:])).reshape((*before, -1, *after))
    picks = to_value(flat.reshape(with_extent((1,) * merged.ndim, place, -1)), shape=(*before, flat.size, *after))
    return Tile(builder().take(to_value(merged), picks, place)).reshape((*before, *flat.shape, *after))


def _element_index(item: object, extent: int) -> TileLike:
    if isinstance(item, Tile) and item.shape:
        if not item.dtype.is_integer:
            raise TileTypeError(f"A subscript cannot be {describe(item)}, only integers; for a mask, use `ct.where`")
        return Tile(builder().wrap(_as_positions(item, item.shape, extent), extent))
    index = checks.signed_scalar(item, "A tile's subscript")
    if (known := constant_of(index)) is not None and not -extent <= known < extent:
        raise TileTypeError(f"Index {known} is out of range for an axis of extent {extent}")
    if known is not None:
        return known % extent
    narrow = _as_positions(index, (), extent) if dtype_of(index) is int64 else to_value(index, int32)
    return Tile(builder().wrap(narrow, extent))


def _slice_along(source: Value, axis: int, bounds: slice) -> Value:
    parts = [
        part if part is None else checks.integer(part, "A slice's bound")
        for part in (bounds.start, bounds.stop, bounds.step)
    ]
    if parts[2] == 0:
        raise TileTypeError("A slice's step cannot be zero")
    extent, build = source.shape[axis], builder()
    chosen = range(extent)[slice(*parts)]
    if not (count := len(chosen)):
        raise TileTypeError(f"This slice of an axis of extent {extent} is empty, but a tile cannot be")
    shape = with_extent(source.shape, axis, count)
    if chosen.step == 1 or count == 1:
        return build.slice(source, axis, chosen.start, count)
    if chosen.step * count == extent:
        rows = build.reshape(source, with_extent(source.shape, axis, count, chosen.step))
        return build.reshape(pick_along(rows, axis + 1, chosen.start, 1), shape)
    indices = build.apply(Fn.ADD, build.apply(Fn.MUL, build.iota(shape, axis), chosen.step), chosen.start)
    return build.take(source, indices, axis)


def _as_positions(x: TileLike, shape: Shape, extent: int) -> Value:
    """Integers as int32, unchanged modulo `extent`. Merely dropping their high bits keeps only powers of two."""
    if extent.bit_count() == 1:
        return to_value(x, int32, shape)
    build, value = builder(), to_value(x)
    wide = value if value.dtype.bitwidth >= 32 else build.cast(value, int32)
    return build.broadcast(build.cast(build.wrap(wide, extent), int32), shape)


@operation
def take_along_axis(x: Tile, indices: Tile, /, axis: int = -1) -> Tile:
    """Picks elements along an axis, as in NumPy. The other axes broadcast. Indices are taken modulo the extent.

    >>> ct.take_along_axis(ct.arange(4) * 10, ct.astile((2, -1), dtype=ct.int32), 0)
    [20, 30]
    """
    source, picks = numeric(x), checks.integer_operand(indices, "The indices")
    have, want = shape_of(source), shape_of(picks)
    if len(have) != len(want):
        raise TileTypeError(f"The tile and the indices must have one rank, but their shapes are {have} and {want}")
    along = checks.axis(axis, len(have))
    others = broadcast_shapes(with_extent(have, along, 1), with_extent(want, along, 1))
    have, want = (check_size(with_extent(others, along, shape[along])) for shape in (have, want))
    return Tile(builder().take(to_value(source, shape=have), _as_positions(picks, want, have[along]), along))


@operation
def flip(x: Tile, /, axis: Axes = None) -> Tile:
    """Reverses the order of the elements along one axis, several, or by default all.

    >>> ct.flip(ct.arange(4))
    [3, 2, 1, 0]
    """
    value = to_value(numeric(x))
    rank = len(value.shape)
    for along in checks.axes_or_all(axis, rank):
        value = _slice_along(value, along, slice(None, None, -1))
    return Tile(value)


@operation
def roll(x: Tile, /, shift: Scalar, axis: int | None = None) -> Tile:
    """Moves the elements `shift` places up an axis, wrapping round. By default it rolls the flattened tile.

    >>> ct.roll(ct.arange(4), 1)
    [3, 0, 1, 2]
    """
    source, build = to_value(numeric(x)), builder()
    distance = checks.integer_operand(checks.scalar(shift, "The shift"), "The shift")
    shape, along = ((source.type.size,), 0) if axis is None else (source.shape, checks.axis(axis, len(source.shape)))
    indices = build.apply(Fn.SUB, build.iota(shape, along), _as_positions(distance, shape, shape[along]))
    return Tile(build.reshape(build.take(build.reshape(source, shape), indices, along), source.shape))
