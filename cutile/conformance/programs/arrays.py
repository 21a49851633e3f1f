"""Array arguments, and accesses to them. No two blocks write one element, or read what another writes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from cutile.conformance.case import call
from cutile.conformance.model.dtypes import DType
from cutile.conformance.model.tiles import Shape
from cutile.conformance.programs.writer import Counter, Region, Variable, Writer
from cutile.conformance.views import View, dense_view, random_view
from cutile.testing.layouts import Layout
from cutile.testing.values import Fill

SMALL = range(-3, 4)
"""Sums and products of these are exact in any order."""

Offset = tuple[int | str, ...]
"""For each axis, a number of elements or its source."""

_MOST_ARRAY_ELEMENTS = 1 << 16
_ONLY = Counter("0", 1)


def new_view(w: Writer, dtype: DType, shape: Shape, fill: Fill | None, *, writable: bool) -> View:
    if fill is None:
        floats: list[Fill] = [SMALL, SMALL, SMALL, "normal", "normal", "edges"]
        integers: list[Fill] = [SMALL, range(100), "bits", "edges"]
        fill = w.random.choice(floats if dtype.is_float else integers if dtype.is_integer else ["bits"])
    if isinstance(fill, range) and dtype.storage.kind == "u":
        fill = range(max(fill.start, 0), fill.stop)
    seed = 100 * w.random.randrange(1000) + len(w.arguments)
    if w.chance(0.95 if w.is_tidy else 0.2):
        return dense_view(dtype.name, shape, fill, seed, writable=writable)
    may_reverse = w.target.takes_negative_strides
    return random_view(w.random, dtype.name, shape, fill, seed, may_reverse=may_reverse, writable=writable)


def ragged(w: Writer, tile_extent: int, count: int) -> int:
    """An extent that `count` tiles cover: exactly, or with a multiple of 16 to spare, or anyhow."""
    spare = w.random.randrange(tile_extent)
    return count * tile_extent - w.random.choice((0, 0, spare - spare % 16, spare - spare % 16 * w.is_tidy))


def new_input(w: Writer, dtype: DType, shape: Shape, fill: Fill | None = None) -> Region:
    w.regions.append(Region(w.parameter("x", new_view(w, dtype, shape, fill, writable=False)), dtype, shape, False))
    return w.regions[-1]


def new_own(w: Writer, dtype: DType, shape: Shape) -> Region:
    """A region for each block to read and write. A second argument may view the same memory in another way."""
    has_block_axis = w.blocks > 1 and w.chance(0.6)
    whole = (w.blocks, *shape) if has_block_axis else (w.blocks * shape[0], *shape[1:])
    views = [new_view(w, dtype, whole, None, writable=True)]
    if w.target.is_cutile and w.chance(0.35):
        views.append(dataclasses.replace(views[0], layout=_other_layout(w, views[0].layout, int(w.blocks > 1))))
    for view in views:
        source, own_shape = w.parameter("own", view), view.layout.shape[has_block_axis:]
        if w.blocks > 1 and not has_block_axis:
            source, own_shape = f"{source}.slice(0, b * {shape[0]}, (b + 1) * {shape[0]})", (shape[0], *own_shape[1:])
        w.regions.append(Region(source, dtype, own_shape, True, has_block_axis))
    return w.regions[-len(views)]


def _other_layout(w: Writer, layout: Layout, kept_axes: int) -> Layout:
    free = range(kept_axes, len(layout.shape))
    axes = [*range(kept_axes), *w.random.sample(free, len(free))]
    shape, strides, offset = [layout.shape[a] for a in axes], tuple(layout.strides[a] for a in axes), layout.offset
    for axis in free:
        skipped = w.random.choice((0, 0, 1, 16)) % shape[axis]
        shape[axis], offset = shape[axis] - skipped, offset + skipped * strides[axis]
    layout = Layout(tuple(shape), strides, offset)
    return (
        layout.reversed(w.random.choice(free)) if free and w.target.takes_negative_strides and w.chance(0.4) else layout
    )


def load_new(w: Writer, dtype: DType, shape: Shape, fill: Fill | None = None, *, zero_padded: bool = False) -> str:
    """A load from a new array, which is just large enough for the blocks and the loops that move over it."""
    if not shape:
        counter = w.random.choice(w.counters)
        return call("ct.load", new_input(w, dtype, (counter.count,), fill).source, counter.source, ())
    positions = [_ONLY] * len(shape)
    for counter in (w.counters[-1], w.random.choice(w.counters)):
        if math.prod(shape) * math.prod(each.count for each in positions) * counter.count <= _MOST_ARRAY_ELEMENTS:
            positions[w.random.randrange(len(shape))] = counter
    axes = random_order(w, len(shape))
    extents = [ragged(w, extent, position.count) for extent, position in zip(shape, positions, strict=True)]
    region = new_input(w, dtype, _unpermuted(extents, axes), fill)
    return load(w, region, [position.source for position in positions], shape, axes, zero_padded=zero_padded)


def load(
    w: Writer,
    region: Region,
    index: Sequence[str],
    shape: Shape,
    axes: Shape,
    *,
    zero_padded: bool = False,
    offset: Offset = (),
) -> str:
    modes = ("NEG_ZERO", "NAN", "POS_INF", "NEG_INF") if region.dtype.is_float and not zero_padded else ("ZERO",)
    mode = w.random.choice(modes) if w.chance(0.15) else "ZERO"
    padding = None if w.pads_by_default and w.chance(0.85) else f"ct.PaddingMode.{mode}"
    lead = region.has_block_axis
    options = _options(w, region, shape, axes, "ACQUIRE", offset)
    loaded = call(
        "ct.load", region.source, ("b",) * lead + tuple(index), (1,) * lead + shape, padding_mode=padding, **options
    )
    return f"{loaded}.reshape({shape})" if lead else loaded


def store(w: Writer, region: Region, index: Sequence[str], tile: Variable, axes: Shape, offset: Offset = ()) -> str:
    lead = region.has_block_axis
    options = _options(w, region, tile.shape, axes, "RELEASE", offset)
    return call("ct.store", region.source, ("b",) * lead + tuple(index), f"{tile}{'[None]' * lead}", **options)


def _options(
    w: Writer, region: Region, shape: Shape, axes: Shape, strong_order: str, offset: Offset
) -> dict[str, object]:
    options: dict[str, object] = {"offset": (0,) * region.has_block_axis + offset} if offset else {}
    if axes != tuple(sorted(axes)):
        options["order"] = (0, *(axis + 1 for axis in axes)) if region.has_block_axis else axes
    if w.chance(0.15) and all(region.shape[axis] % extent == 0 for axis, extent in zip(axes, shape, strict=True)):
        options["check_bounds"] = False
    if w.chance(0.1):
        options |= {"latency": w.random.randint(1, 10), "allow_tma": w.chance(0.5)}
    if w.chance(0.04):
        options["memory_order"] = f"ct.MemoryOrder.{w.random.choice(('RELAXED', strong_order))}"
        options["memory_scope"] = f"ct.MemoryScope.{w.random.choice(('BLOCK', 'DEVICE', 'SYS'))}"
    return options


def keep(w: Writer, tile: Variable) -> None:
    """Stores a tile in a new array that nothing else touches, so that it is compared with the model's."""
    if not w.pads_by_default:
        _keep_whole(w, tile)
    elif not (w.chance(0.5) and w.attempt(lambda w: _keep_whole(w, tile))):
        w.attempt(lambda w: _keep_whole(w, _checksum(w, tile)))


def _checksum(w: Writer, tile: Variable) -> Variable:
    """Of a tile whose absent lanes cannot be stored. It depends on which lanes are present, and on each of them."""
    numbers = f"ct.where(abs({tile}) < 30000, {tile}, 1)" if tile.dtype.is_float else tile
    weights = f"(ct.arange({tile.size}, dtype=ct.int32).reshape({tile.shape}) * 14 + 3)"
    return w.let(f"ct.sum(({numbers}.astype(ct.int32) * 2 + 1) * {weights})", offered=False)


def _keep_whole(w: Writer, tile: Variable) -> None:
    shape = tile.shape or (1,)
    positions = [_ONLY] * len(shape)
    axes = w.random.sample(range(len(shape)), len(shape))
    positions[axes[0]] = Counter("b", w.blocks)
    if len(axes) > 1 and w.counters[-1].source.startswith("i"):
        positions[axes[1]] = w.counters[-1]
    extents = [
        ragged(w, extent, position.count) if w.chance(0.4) else extent * position.count
        for extent, position in zip(shape, positions, strict=True)
    ]
    order = random_order(w, len(shape))
    view = new_view(w, tile.dtype, _unpermuted(extents, order), "bits", writable=True)
    region = Region(w.parameter("out", view), tile.dtype, view.layout.shape, True)
    w.do(store(w, region, [position.source for position in positions], dataclasses.replace(tile, shape=shape), order))


def random_order(w: Writer, rank: int) -> Shape:
    return tuple(w.random.sample(range(rank), rank) if w.chance(0.2) else range(rank))


def _unpermuted(extents: Sequence[int], axes: Shape) -> Shape:
    return tuple(extents[axes.index(axis)] for axis in range(len(axes)))
