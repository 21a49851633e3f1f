"""Moves that read and write memory."""

from __future__ import annotations

import math

from cutile.conformance.atomic_options import ORDERS, SCOPES, dtypes_for, ordering
from cutile.conformance.case import call
from cutile.conformance.model.dtypes import BOOL, INT32, DType
from cutile.conformance.model.memory import WORDS
from cutile.conformance.model.tiles import Shape
from cutile.conformance.programs import arrays
from cutile.conformance.programs.operands import (
    broadcastable,
    condition,
    index_below,
    operand,
    pick,
    positions,
    random_dtype,
    random_shape,
    scalar,
    small,
    split,
)
from cutile.conformance.programs.writer import Region, Variable, Writer
from cutile.conformance.views import dense_view
from cutile.testing import values

_MOST_ATOMICS = 1024  # of one statement in one block: the model applies them one by one


def _array_shape(w: Writer, tile_shape: Shape) -> Shape:
    doubled = w.random.randrange(len(tile_shape) + 1)
    return tuple(arrays.ragged(w, extent, 1 + (axis == doubled)) for axis, extent in enumerate(tile_shape))


def _region(w: Writer, *, writing: bool, dtype: DType | None = None) -> Region:
    """Mostly one that the block has just written, since that is what needs barriers."""
    own = [region for region in w.regions if region.writable and dtype in (None, region.dtype)]
    if own and w.chance(0.75):
        return w.random.choice(own[-2:])
    if not writing and w.regions and w.chance(0.5):
        return w.random.choice(w.regions)
    shape = _array_shape(w, random_shape(w, rank=w.random.randint(1, 3)))
    return (arrays.new_own if writing or w.chance(0.3) else arrays.new_input)(w, dtype or random_dtype(w), shape)


def _tile_for(w: Writer, extents: Shape, most_elements: int | None = None) -> Shape:
    shape = [max(1 << (extent - 1).bit_length() >> w.random.choice((0, 0, 0, 1, 2)), 1) for extent in extents]
    if w.has_any_extents:
        shape = [
            w.random.choice((extent, size, w.random.randint(1, size)))
            for extent, size in zip(extents, shape, strict=True)
        ]
    while math.prod(shape) > min(w.most_elements, most_elements or w.most_elements):
        shape[shape.index(max(shape))] //= 2
    return tuple(shape)


def _place(w: Writer, region: Region) -> tuple[list[str], Shape, Shape]:
    axes = arrays.random_order(w, len(region.shape))
    extents = tuple(region.shape[axis] for axis in axes)
    shape = _tile_for(w, extents)
    return [index_below(w, -(-extent // step)) for extent, step in zip(extents, shape, strict=True)], shape, axes


def _stored(w: Writer, region: Region, shape: Shape) -> Variable:
    return (
        operand(w, shape, region.dtype)
        if not region.dtype.is_restricted
        else small(w, operand(w, shape, INT32), region.dtype)
    )


def _offer(w: Writer, region: Region, loaded: str) -> None:
    w.let(f"{loaded}.astype(ct.float32)" if region.dtype.is_restricted else loaded)


def load_new(w: Writer) -> None:
    w.let(arrays.load_new(w, random_dtype(w), random_shape(w)))


def load(w: Writer, region: Region | None = None) -> None:
    region = region or _region(w, writing=False)
    _offer(w, region, arrays.load(w, region, *_place(w, region), zero_padded=region.dtype.is_restricted))


def store(w: Writer, region: Region | None = None) -> None:
    region = region or _region(w, writing=True)
    index, shape, axes = _place(w, region)
    w.do(arrays.store(w, region, index, _stored(w, region, shape), axes))


def copy(w: Writer) -> None:
    """The padding is undetermined, and all dropped."""
    dtype, shape = random_dtype(w, values.ALL), random_shape(w)
    extents = (arrays.ragged(w, shape[0], w.blocks), *(arrays.ragged(w, extent, 1) for extent in shape[1:]))
    source, index = arrays.new_input(w, dtype, extents, "bits").source, ("b", *[0] * len(shape[1:]))
    destination = w.parameter("out", arrays.new_view(w, dtype, extents, "bits", writable=True))
    w.do(call("ct.store", destination, index, call("ct.load", source, index, shape)))


def through_view(w: Writer) -> None:
    """Tiles that overlap or leave gaps, perhaps of a slice."""
    writing = w.chance(0.5)
    region = _region(w, writing=writing)
    source, extents, lead = region.source, list(region.shape), region.has_block_axis
    if w.chance(0.5):
        axis = w.random.randrange(len(extents))
        skipped = w.random.choice((1, 2, 4, 16)) % extents[axis]
        source, extents[axis] = f"{source}.slice({axis + lead}, {skipped}, {extents[axis]})", extents[axis] - skipped
    shape = _tile_for(w, tuple(extents))
    steps = tuple(max(w.random.choice((extent, extent, extent // 2, extent + 1, 3)), 1) for extent in shape)
    index = ("b",) * lead + tuple(
        index_below(w, -(-extent // step)) for extent, step in zip(extents, steps, strict=True)
    )
    ones = (1,) * lead
    view = call(f"{source}.tiled_view", ones + shape, padding_mode="ct.PaddingMode.ZERO", traversal_steps=ones + steps)
    if writing:
        w.do(call(f"{view}.store", index, _stored(w, region, broadcastable(w, shape))))
    else:
        _offer(w, region, f"{call(f'{view}.load', index)}.reshape({shape})")


def at_offset(w: Writer) -> None:
    """A tile that is moved by some elements, and may hang over either end of its array."""
    writing = w.chance(0.4)
    region = _region(w, writing=writing)
    index, shape, axes = _place(w, region)
    offset = tuple(w.random.choice((0, 0, -1, 1, -4, 8, -16, scalar(w), scalar(w))) for _ in shape)
    if writing:
        w.do(arrays.store(w, region, index, _stored(w, region, shape), axes, offset=offset))
    else:
        _offer(
            w, region, arrays.load(w, region, index, shape, axes, zero_padded=region.dtype.is_restricted, offset=offset)
        )


def indices_into(w: Writer, region: Region, shape: Shape, *, distinct: bool) -> tuple[str, ...]:
    """Each axis of the tile moves along the same axis of the array."""
    vectors = [positions(w, size, extent, distinct=distinct) for size, extent in zip(shape, region.shape, strict=True)]
    if not distinct and w.chance(0.3):
        axis = w.random.randrange(len(shape))
        vectors[axis] = f"({operand(w, (shape[axis],), INT32)} % {region.shape[axis] + 2} - 1)"
    along = [tuple(size if other == axis else 1 for other in range(len(shape))) for axis, size in enumerate(shape)]
    spread = (
        f"{vector}.reshape({each})" if len(shape) > 1 else vector for vector, each in zip(vectors, along, strict=True)
    )
    return ("b",) * region.has_block_axis + tuple(spread)


def _mask(w: Writer, shape: Shape) -> object:
    match w.random.randrange(8):
        case 0:
            return operand(w, broadcastable(w, shape), BOOL)
        case 1 | 2:
            limit = w.random.choice((scalar(w), shape[-1] // 2, w.random.randint(0, shape[-1])))
            comparison = w.random.choice(("<", "<=", ">", ">="))
            return f"{positions(w, shape[-1], shape[-1])}.astype(ct.int32) {comparison} {limit}"
        case 3:
            return condition(w)
    return None


def gather(w: Writer, region: Region | None = None) -> None:
    region = region or _region(w, writing=False)
    shape = _tile_for(w, region.shape)
    padding = _stored(w, region, broadcastable(w, shape)) if w.chance(0.3) else w.random.choice((None, 1))
    indices, unchecked = indices_into(w, region, shape, distinct=False), False if w.chance(0.1) else None
    options = {"mask": _mask(w, shape), "padding_value": padding, "check_bounds": unchecked}
    _offer(w, region, call("ct.gather", region.source, indices, **options))


def scatter(w: Writer, region: Region | None = None) -> None:
    region = region or _region(w, writing=True)
    shape = _tile_for(w, region.shape)
    indices, value = indices_into(w, region, shape, distinct=True), _stored(w, region, broadcastable(w, shape))
    w.do(call("ct.scatter", region.source, indices, value, mask=_mask(w, shape)))


def nearly_aligned(w: Writer) -> None:
    """An access to a dense, aligned array that could go in whole vectors, but for one or two details."""
    size, dtype, writing = w.random.choice((128, 512)), random_dtype(w), w.chance(0.4)
    view = dense_view(dtype.name, (w.blocks, size + 32), "bits", len(w.arguments), writable=writing)
    array, vector = w.parameter("rows", view), f"ct.arange({size}, dtype=ct.int32)"
    near = (0, 0, 16, 1, 2, 4)
    if w.chance(0.4):
        start = w.random.choice((*near[2:], f"b % 2 * {w.random.choice(near[2:])}"))
        array += f".slice(1, {start}, {size + w.random.choice(near)})"
    value = operand(w, (size,), dtype) if writing else None
    if w.chance(0.25):
        if writing:
            w.do(call("ct.store", array, ("b", 0), f"{value}[None]"))
        else:
            w.let(call("ct.load", array, ("b", 0), (1, size), padding_mode="ct.PaddingMode.ZERO"))
        return
    columns = positions(w, size, size, distinct=writing) if w.chance(0.4) else vector
    limit = w.random.choice((size // 2 + w.random.choice(near), f"(b + 1) * {w.random.choice(near[2:])}"))
    left, right = w.random.sample((vector, limit), 2)
    mask = f"{left} {w.random.choice(('<', '<=', '>', '>='))} {right}" if w.chance(0.7) else None
    if writing:
        w.do(call("ct.scatter", array, ("b", columns), value, mask=mask))
    else:
        w.let(call("ct.gather", array, ("b", columns), mask=mask))


def short_rows(w: Writer) -> None:
    """A tile of a dense array such as `(n, 3)`, whose rows a compiler may merge. The last block's is ragged."""
    writing, dtype = w.chance(0.5), random_dtype(w)
    shape = (*(2,) * w.chance(0.2), w.random.choice((16, 96, 256, 1000)), w.random.choice((2, 3, 3, 4)))
    rows = arrays.ragged(w, shape[-2], w.blocks)
    view = dense_view(dtype.name, (*shape[:-2], rows, shape[-1] - w.chance(0.1)), "bits", rows, writable=writing)
    array, index = w.parameter("rows", view), (*[0] * len(shape[:-2]), "b", 0)
    if writing:
        w.do(call("ct.store", array, index, operand(w, shape, dtype)))
    else:
        w.let(call("ct.load", array, index, shape, padding_mode="ct.PaddingMode.ZERO"))


def read_back(w: Writer) -> None:
    """Writes and reads one region in turn, each time with another share of its elements for each thread."""
    region = _region(w, writing=True)
    pair = [w.random.choice((store, store, scatter)), w.random.choice((load, load, gather))]
    for access in pair if w.chance(0.7) else pair[::-1]:
        access(w, region)


def atomic_own(w: Writer) -> None:
    """On distinct elements of the block's own, so the previous values are determined."""
    region = _region(w, writing=True, dtype=random_dtype(w, WORDS))
    shape = tuple(
        1 << min(size, extent).bit_length() - 1
        for size, extent in zip(_tile_for(w, region.shape, _MOST_ATOMICS), region.shape, strict=True)
    )
    indices = ["b"] * region.has_block_axis
    for axis, (size, extent) in enumerate(zip(shape, region.shape, strict=True)):
        vector = f"((ct.arange({size}, dtype=ct.int32) + {scalar(w)}) % {extent})"
        indices.append(f"{vector}.reshape({(size, *[1] * len(shape[axis + 1 :]))})")
    if w.chance(0.25):
        shape, indices[region.has_block_axis :] = (), (index_below(w, extent) for extent in region.shape)
    name = w.random.choice(("add", "add", "max", "min", "and", "or", "xor", "xchg", "cas"))
    operands = [operand(w, broadcastable(w, shape), region.dtype) for _ in range(1 + (name == "cas"))]
    options = ordering(w.random.choice(("RELAXED", *ORDERS)), w.random.choice(SCOPES))
    w.let(call(f"ct.atomic_{name}", region.source, tuple(indices), *operands, **options), offered=w.chance(0.7))


def atomic_shared(w: Writer) -> None:
    """All blocks update one new array, in a way that commutes."""
    name = w.random.choice(("add", "add", "add", "max", "min", "and", "or", "xor"))
    dtype, x = random_dtype(w, dtypes_for(w.target, name)), pick(w)
    shape = x.shape if x.shape and x.size <= _MOST_ATOMICS else split(w, min(x.size, _MOST_ATOMICS), 2)
    extents = _array_shape(w, shape)
    totals = w.parameter("totals", arrays.new_view(w, dtype, extents, arrays.SMALL, writable=True))
    update = operand(w, broadcastable(w, shape), dtype)
    update = small(w, update, dtype) if dtype.is_float else update
    if name == "add" and (dtype.bits == 16 or w.chance(0.4)):
        index = tuple(index_below(w, -(-extent // step)) for extent, step in zip(extents, shape, strict=True))
        w.do(call(f"{totals}.tiled_view({shape}).atomic_store_add", index, update))
    else:
        indices = indices_into(w, Region(totals, dtype, extents, True), shape, distinct=False)
        w.do(call(f"ct.atomic_{name}", totals, indices, update, **ordering(w.random.choice(ORDERS), "DEVICE")))
