"""Decides, for the sizes of one launch, how the transposed kernel sums its gradients."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from cutile.autodiff.inspection.footprints import Footprint
from cutile.autodiff.inspection.inspector import Inspector, Sizes
from cutile.autodiff.program.additions import AddTile, additions
from cutile.autodiff.program.arrays import Array
from cutile.autodiff.summing import listing, retiling
from cutile.autodiff.summing.accumulation import Strategy, choose_strategy
from cutile.autodiff.summing.coarsening import Coarsening, choose_coarsening
from cutile.autodiff.summing.interchange import Group, can_widen, counter_axis
from cutile.autodiff.summing.regrouping import foldable_points
from cutile.ir import Block, Shape, with_extent

_MULTIPROCESSORS = 132
"""Of an H100. A plan is made before the device is known, and only its speed depends on this."""
_WIDEST = 256
_ELEMENTS_PER_TEST = 32
"""A tile may test one block for this many elements of the terms that it sums; else the search would show."""
_FEWEST_SHARED_TERMS = 8
"""For each block that shares a tile, so that its additions to memory are few beside its products."""


@dataclass(frozen=True)
class Schedule:
    """All that the kernels depend on. Launches of different sizes share kernels if they share this."""

    strategies: tuple[tuple[Array, Strategy], ...]
    folded: tuple[Array, ...]
    """See `regrouping.fold_points`."""
    groups: tuple[Group, ...]
    """The gradients that get kernels of their own."""
    coarsening: Coarsening | None

    @property
    def contended(self) -> list[Array]:
        return [array for array, strategy in self.strategies if strategy is Strategy.ATOMIC]


@dataclass(frozen=True)
class Extents:
    """What does depend on the sizes."""

    grid: tuple[int, ...] | None
    """Of the transposed kernel, if it is not the call's."""
    most_members: tuple[int, ...]
    """For each group, how many blocks may add to one tile."""
    sharers: tuple[int, ...]


def choose_schedule(
    kernel: Block, sizes: Sizes, interchangeable: Mapping[Array, AddTile], *, may_coarsen: bool
) -> tuple[Schedule, Extents]:
    inspector, strategies, folded = Inspector(kernel, sizes), dict[Array, Strategy](), list[Array]()
    alike: dict[object, dict[Array, Footprint]] = defaultdict(dict)
    for array, its_additions in additions(kernel).items():
        strategies[array] = choose_strategy(inspector, its_additions)
        if strategies[array].sums_in_memory and foldable_points(kernel, inspector, its_additions):
            strategies[array] = Strategy.OVERWRITE
            folded.append(array)
        op = interchangeable.get(array) if inspector.grid else None  # a tile's list needs room for all its blocks
        if op and strategies[array] is Strategy.ATOMIC and (footprint := Footprint(inspector, [op])).most_touches:
            alike[op.index, *_tile_counts(op, inspector)][array] = footprint

    groups, most_members, sharers = [], [], []
    for footprints in alike.values():
        (array, footprint), *others = footprints.items()
        op, members = interchangeable[array], max(each.most_touches or 0 for each in footprints.values())
        counts, axis = _tile_counts(op, inspector), counter_axis(kernel, op)
        width = _width(op, counts, axis) if not others and footprint.is_complete and can_widen(kernel, op) else 1
        tiles = math.prod(with_extent(counts, axis, -(-counts[axis] // width)))
        sharers.append(max(min(_MULTIPROCESSORS // tiles, members // _FEWEST_SHARED_TERMS), 1))
        most_members.append(members)
        searched = max(members * op.value.type.size // _ELEMENTS_PER_TEST, listing.LISTED_AT_ONCE)
        groups.append(Group(tuple(footprints), width, sharers[-1] > 1, math.prod(inspector.grid or ()) <= searched))
        strategies |= dict.fromkeys(footprints, Strategy.ATOMIC if groups[-1].is_shared else Strategy.OVERWRITE)

    contended = [array for array, strategy in strategies.items() if strategy is Strategy.ATOMIC]
    coarsening, grid = choose_coarsening(kernel, inspector, contended) if may_coarsen else (None, None)
    schedule = Schedule(tuple(strategies.items()), tuple(folded), tuple(groups), coarsening)
    return schedule, Extents(grid, tuple(most_members), tuple(sharers))


def _tile_counts(op: AddTile, inspector: Inspector) -> Shape:
    return tuple(-(-(inspector.greatest(n, op) or 0) // step) for n, step in zip(op.array.shape, op.steps, strict=True))


def _width(op: AddTile, counts: Shape, axis: int) -> int:
    """Up to 64 KiB of accumulators; and twice that, for 16-bit factors, if there are tiles enough for two waves."""
    product, width = retiling.product_of(op.value), 1
    assert product
    while width < counts[axis] and 2 * width * op.steps[axis] <= _WIDEST:
        is_plenty = product.a.dtype.bitwidth == 16 and math.prod(counts) >= 4 * width * _MULTIPROCESSORS
        if 2 * width * op.value.type.size * op.value.dtype.size_bytes > (128 << 10 if is_plenty else 64 << 10):
            break
        width *= 2
    return width
