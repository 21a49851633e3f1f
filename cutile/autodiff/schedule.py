"""Decides, for the sizes of one launch, how the transposed kernel sums its gradients."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from cutile.autodiff.accumulation import AddTile, Strategy, additions, choose_strategy
from cutile.autodiff.arrays import Array
from cutile.autodiff.coarsening import choose_coarsening
from cutile.autodiff.footprints import Footprint
from cutile.autodiff.inspector import Inspector, Sizes
from cutile.autodiff.regrouping import foldable_points
from cutile.ir import Block


@dataclass(frozen=True)
class Schedule:
    """All that the kernels depend on. Launches of different sizes share kernels if they share this."""

    strategies: tuple[tuple[Array, Strategy], ...]
    folded: tuple[Array, ...]
    """See `regrouping.fold_points`."""
    interchanged: tuple[tuple[Array, ...], ...]
    """The groups of gradients that get a kernel of their own."""
    coarsened_axis: int | None

    @property
    def contended(self) -> list[Array]:
        return [array for array, strategy in self.strategies if strategy is Strategy.ATOMIC]


@dataclass(frozen=True)
class Extents:
    """What does depend on the sizes."""

    grid: tuple[int, ...] | None
    """Of the transposed kernel, if it is not the call's."""
    most_members: tuple[int, ...]
    """For each group that is interchanged, how many blocks may add to one tile."""


def choose_schedule(kernel: Block, sizes: Sizes, interchangeable: Mapping[Array, AddTile]) -> tuple[Schedule, Extents]:
    inspector, strategies, folded = Inspector(kernel, sizes), dict[Array, Strategy](), list[Array]()
    groups: dict[object, dict[Array, int]] = defaultdict(dict)
    for array, its_additions in additions(kernel).items():
        strategy = choose_strategy(inspector, its_additions)
        if strategy.sums_in_memory and foldable_points(kernel, inspector, its_additions):
            strategy = Strategy.OVERWRITE
            folded.append(array)
        op = interchangeable.get(array)
        if op and strategy is Strategy.ATOMIC and (touches := Footprint(inspector, [op]).most_touches):
            strategy = Strategy.OVERWRITE
            counts = (
                -(-(inspector.greatest(n, op) or 0) // step) for n, step in zip(op.array.shape, op.steps, strict=True)
            )
            groups[op.index, *counts][array] = touches
        strategies[array] = strategy

    contended = [array for array, strategy in strategies.items() if strategy is Strategy.ATOMIC]
    coarsening = choose_coarsening(kernel, sizes.grid, contended) if sizes.grid else None
    interchanged = tuple(map(tuple, groups.values()))
    return (
        Schedule(tuple(strategies.items()), tuple(folded), interchanged, coarsening.axis if coarsening else None),
        Extents(coarsening.grid if coarsening else None, tuple(max(group.values()) for group in groups.values())),
    )
