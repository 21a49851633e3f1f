"""Copies of the arrays that a kernel writes, so that tuning never changes the caller's."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from cutile.runtime import leaves
from cutile.tune.answers import Answer, elements_of
from cutile.tune.benches import Bench
from cutile.tune.regions import regions_of

_UNWRITTEN = 0xFF  # NaN in every float format that has one


class Sandbox:
    """`read` and `written` hold the `id` of each array that some configuration reads or writes."""

    def __init__(self, bench: Bench, arrays: Sequence[Any], read: Collection[int], written: Collection[int]) -> None:
        self._bench, self._read, self._written = bench, read, written
        regions = [each for each in regions_of(arrays) if any(array.identity in written for array in each.arrays)]
        self._twins = [(region, region.allocate_twin(bench)) for region in regions]
        self._views = {key: view for each, twin in self._twins for key, view in each.views_at(twin, bench).items()}

    def redirect(self, args: Sequence[Any]) -> tuple[Any, ...]:
        return leaves.replace(args, self._views)

    def restore_inputs(self) -> None:
        """Every run must see what the caller passed: a counter or a lock, say, must start from its first value."""
        for region, twin in self._twins:
            if any(array.identity in self._read for array in region.arrays):
                self._bench.copy(twin, region.start, region.size_bytes)

    def clear(self) -> None:
        """An element that a run then fails to write cannot hold the right value by chance."""
        for region, twin in self._twins:
            self._bench.fill(twin, _UNWRITTEN, region.size_bytes)

    def answer(self) -> Answer:
        found = {}
        for region, twin in self._twins:
            content = self._bench.read(twin, region.size_bytes)
            for array in region.arrays:
                if array.identity in self._written and all(array.shape):
                    found[array.identity] = elements_of(array, content, array.address - region.start)
        return found
