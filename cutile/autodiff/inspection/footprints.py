"""Which elements of an array some accesses touch, and how often, over a whole launch.

Each instance of an access touches a box. The boxes' faces cut the array into cells, and a cell is touched all over or
not at all, so it is enough to count by cell. Every answer errs on the safe side: an unknown index spans its axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cutile.autodiff.inspection.inspector import MOST_INSTANCES, Inspector, Integers
from cutile.autodiff.program.arrays import Array, View, view_of
from cutile.ir import Shape, Value, ops


@dataclass(frozen=True)
class _Boxes:
    """Those of one access, clipped to the array. `low` and `high` have a vector for each of the array's axes."""

    extents: Shape
    low: list[Integers]
    high: list[Integers]
    instance: Integers
    """Its flat position in `Instances.shape`."""
    is_exact: bool
    has_distinct_lanes: bool


class Footprint:
    """Of accesses to one array. Masks are ignored."""

    def __init__(self, inspector: Inspector, accesses: Sequence[ops.Access]) -> None:
        self._is_tiling = _is_tiling(accesses, inspector)
        self._instances = [inspector.instances[access] for access in accesses]
        self._boxes = [boxes for access in accesses if (boxes := _boxes_of(access, inspector))]
        self._is_known = bool(accesses) and len(self._boxes) == len(accesses)
        self._faces = [
            np.unique(np.concatenate([[0, extent], *(side[axis] for b in self._boxes for side in (b.low, b.high))]))
            for axis, extent in enumerate(self._boxes[0].extents if self._is_known else ())
        ]
        self._is_known &= math.prod(map(len, self._faces)) <= 4 * MOST_INSTANCES
        self._counts = [self._summed(boxes, 1) for boxes in self._boxes] if self._is_known else []

    @property
    def most_touches(self) -> int | None:
        """Of any one element."""
        return int(np.max(sum(self._counts), initial=0)) if self._is_known else None

    @property
    def is_at_most_once(self) -> bool:
        return self._is_tiling or self.most_touches in (0, 1)

    @property
    def is_complete(self) -> bool:
        """Whether every element is touched."""
        certain = [count for count, boxes in zip(self._counts, self._boxes, strict=False) if boxes.is_exact]
        return bool(certain) and bool(np.all(sum(certain) >= 1))

    @property
    def is_disjoint(self) -> bool:
        """Whether no element is touched by two of the accesses."""
        return self._is_known and bool(np.all(sum(count > 0 for count in self._counts) <= 1))

    @property
    def has_distinct_lanes(self) -> bool:
        """Whether the elements of each tile go to different places."""
        return self._is_known and all(boxes.has_distinct_lanes for boxes in self._boxes)

    def is_private(self, depth: int = 0, *, only_where_shared: bool = False) -> bool:
        """Whether each element is touched by one block, in one iteration of the `depth` loops around all the accesses.

        `only_where_shared` passes over the elements that only one of the accesses touches.
        """
        if not self._is_known:
            return False
        owners = [boxes.instance % math.prod(self._instances[0].shape[-3 - depth :]) for boxes in self._boxes]
        first, second = (
            sum(self._summed(boxes, owner**power) for boxes, owner in zip(self._boxes, owners, strict=True))
            for power in (1, 2)
        )
        has_one_owner = sum(self._counts) * second == first * first  # that is, their variance is zero
        is_exempt = only_where_shared & (sum(count > 0 for count in self._counts) <= 1)
        return bool(np.all(has_one_owner | is_exempt))

    def _summed(self, boxes: _Boxes, weights: Integers | int) -> Integers:
        """For each cell, the sum over the boxes that hold it: marks their corners, and integrates along each axis."""
        shape = tuple(map(len, self._faces))
        table = np.zeros(math.prod(shape), np.int64)
        sides = [
            ((1, np.searchsorted(faces, low)), (-1, np.searchsorted(faces, high)))[: 1 + (len(faces) > 2)]
            for faces, low, high in zip(self._faces, boxes.low, boxes.high, strict=True)
        ]
        for corner in itertools.product(*sides):
            flat = np.zeros_like(boxes.instance)
            for extent, (_, cell) in zip(shape, corner, strict=True):
                flat = flat * extent + cell
            np.add.at(table, flat, math.prod(sign for sign, _ in corner) * weights)
        cells = table.reshape(shape)
        for axis in range(len(shape)):
            cells = cells.cumsum(axis)
        return np.asarray(cells[(slice(-1),) * len(shape)])


def _is_tiling(accesses: Sequence[ops.Access], inspector: Inspector) -> bool:
    """A proof that no element is touched twice which holds for any sizes, and so also where they are unknown.

    The accesses are to tiles of one shape, and the indices of each name its block and its iteration outright.
    """
    tiled = [op for op in accesses if isinstance(op, ops.TileAccess) and op.steps == ops.tile_of(op).shape]
    if len(tiled) < len(accesses) or len({(op.array, op.steps) for op in tiled}) != 1 or not view_of(tiled[0]):
        return False
    if not isinstance(tiled[0].array.pointer, Array):
        return False
    for op in tiled:
        axes = {index.producer.axis for index in op.index if isinstance(index.producer, ops.BlockIndex)}
        loops = inspector.instances[op].loops
        if inspector.long_axes - axes or not all(
            isinstance(each, ops.For) and each.counter in op.index for each in loops
        ):
            return False

    def differ(first: Value, second: Value) -> bool:
        constants = {ops.constant_of(first), ops.constant_of(second)}
        return len(constants) == 2 and None not in constants

    return all(any(map(differ, one.index, other.index)) for one, other in itertools.combinations(tiled, 2))


def _boxes_of(access: ops.Access, inspector: Inspector) -> _Boxes | None:
    view, instances = view_of(access), inspector.instances[access]
    if view is None:
        return None
    whole = tuple(int(n) for extent in view.array.extents if (n := inspector.uniform(extent)) is not None)
    runs, shape = _runs(access, inspector)
    if len(whole) < len(view.axes) or math.prod(shape) > MOST_INSTANCES:
        return None
    low, high = [np.asarray(0)] * len(whole), [np.asarray(extent) for extent in whole]
    is_exact, is_touched = instances.is_exact, np.broadcast_to(instances.may_run, shape)
    for position, axis in enumerate(view.axes):
        start, limit = _start(view, axis, inspector), inspector.uniform(access.array.shape[position])
        if position not in runs or start is None or limit is None:
            is_exact = False
        else:
            low[axis], high[axis] = (np.clip(start + np.clip(end, 0, limit), 0, whole[axis]) for end in runs[position])
        is_touched = is_touched & (low[axis] < high[axis])
    low, high = ([np.broadcast_to(bound, shape)[is_touched] for bound in side] for side in (low, high))
    return _Boxes(whole, low, high, np.flatnonzero(is_touched), is_exact, shape == instances.shape)


def _runs(access: ops.Access, inspector: Inspector) -> tuple[dict[int, tuple[Integers, Integers]], Shape]:
    """Where the indices start and stop on each axis on which they are known, and the shape of all the boxes."""
    tile, shape = ops.tile_of(access).shape, inspector.instances[access].shape
    if isinstance(access, ops.TileAccess):
        positions = enumerate(map(inspector.uniform, access.index))
        starts = {axis: index * access.steps[axis] for axis, index in positions if index is not None}
        return {axis: (start, start + tile[axis]) for axis, start in starts.items()}, shape

    # A tile's axis that runs along one of the array's gives the box its length. Each step on any other is a new box.
    assert isinstance(access, ops.IndexedAccess)
    indices = {axis: known for axis, index in enumerate(access.indices) if (known := inspector.affine(index))}
    starts, lengths = {axis: index.base for axis, index in indices.items()}, dict.fromkeys(indices, 1)
    for tile_axis, extent in enumerate(tile):
        moving = [(axis, slope) for axis, index in indices.items() if (slope := index.slopes[tile_axis])]
        if len(moving) == 1 and moving[0][1] == lengths[moving[0][0]] == 1:
            lengths[moving[0][0]] = extent
        elif extent > 1:
            steps = np.arange(extent if moving else 2).reshape(-1, *(1,) * len(shape))
            shape = (len(steps), *shape)
            if math.prod(shape) <= MOST_INSTANCES:
                starts |= {axis: starts[axis] + steps * slope for axis, slope in moving}
    return {axis: (start, start + lengths[axis]) for axis, start in starts.items()}, shape


def _start(view: View, axis: int, inspector: Inspector) -> Integers | None:
    starts = [1 if start is None else inspector.uniform(start) for sliced, start in view.starts if sliced == axis]
    return None if any(start is None for start in starts) else np.asarray(sum(s for s in starts if s is not None))
