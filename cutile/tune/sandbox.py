"""Memory for trying configurations, so that tuning never changes the caller's."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from cutile.runtime import leaves
from cutile.tune.answers import Answer, Elements, elements_of
from cutile.tune.benches import Bench
from cutile.tune.regions import Region, regions_of


class Sandbox:
    """Holds copies of the arrays that are written, and may put other values in place of the caller's.

    Arrays go by their `id`. `read` and `written` hold those that some configuration reads or writes.
    """

    def __init__(self, bench: Bench, arrays: Sequence[Any], read: Collection[int], written: Collection[int]) -> None:
        self._bench, self._read, self._written, self._regions = bench, read, written, regions_of(arrays)
        self._copies = {region: region.allocate_twin(bench) for region in self._regions if region.holds_any(written)}
        self._spares: dict[Region, int] = {}
        self.substitute({})

    def substitute(self, patterns: Mapping[int, Elements]) -> None:
        """From now on each of these arrays holds its pattern, repeated, and every other one the caller's values.

        Arrays that overlap change together or not at all.
        """
        self._sources = {region: region.start for region in self._regions}
        for region in self._regions:
            readers = [array for array in region.arrays if array.identity in self._read]
            changes = all(each.identity in patterns and each.dtype is readers[0].dtype for each in readers)
            if readers and changes and (spare := self._spare_for(region)):
                self._sources[region] = spare
                self._bench.write_repeated(spare, patterns[readers[0].identity].view(np.uint8), region.size_bytes)
        moved = {region: at for region, at in (self._sources | self._copies).items() if at != region.start}
        self._views = {key: view for each, at in moved.items() for key, view in each.views_at(at, self._bench).items()}

    def set_last_elements(self, values: Mapping[int, Elements]) -> None:
        """Of those among these arrays that hold a pattern."""
        for region, source in self._sources.items():
            for array in region.arrays:
                if source != region.start and array.identity in values:
                    self._bench.write(source + array.last_address - region.start, values[array.identity].view(np.uint8))

    def _spare_for(self, region: Region) -> int | None:
        """None if the device has no room: a model's weights or its cache may take most of that."""
        if region not in self._spares:
            with contextlib.suppress(RuntimeError, MemoryError):
                self._spares[region] = region.allocate_twin(self._bench)
        return self._spares.get(region)

    def fresh(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Arguments for one run. Each must start from the same values: those of a counter or a lock, say."""
        for region, copy in self._copies.items():
            if region.holds_any(self._read):
                self._bench.copy(copy, self._sources[region], region.size_bytes)
        return leaves.replace(args, self._views)

    def clear(self, byte: int) -> None:
        """An element that a run then fails to write cannot hold the right value by chance."""
        for region, copy in self._copies.items():
            self._bench.fill(copy, byte, region.size_bytes)

    def answer(self) -> Answer:
        return self._contents(self._copies, self._written)

    def callers_values(self, identities: Collection[int]) -> dict[int, Elements]:
        return self._contents({region: region.start for region in self._regions}, identities)

    def _contents(self, addresses: Mapping[Region, int], identities: Collection[int]) -> dict[int, Elements]:
        found = {}
        for region, address in addresses.items():
            if region.holds_any(identities):
                content = self._bench.read(address, region.size_bytes)
                for array in region.arrays:
                    if array.identity in identities and all(array.shape):
                        found[array.identity] = elements_of(array, content, array.address - region.start)
        return found
