"""Moves arrays to other memory, and keeps their strides, their alignment and the ways that they overlap."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from cutile.base.dtypes import DType
from cutile.base.errors import TileUnsupportedFeatureError
from cutile.runtime.adapters import ArrayView
from cutile.runtime.native import warm
from cutile.tune.benches import ALIGNMENT_BYTES, Bench


@dataclass(frozen=True)
class Placed:
    """Where an array's elements are."""

    identity: int
    """The `id` of the array."""
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    read_only: bool

    @staticmethod
    def of(array: Any) -> Placed:
        fields, _ = warm.read_array(array)
        del fields["device"]
        return Placed(id(array), **fields)

    @property
    def span(self) -> tuple[int, int]:
        """The first byte, and the one after the last."""
        if not all(self.shape):
            return 0, 0
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        lowest, highest = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
        bits = self.dtype.bitwidth
        return self.address + lowest * bits // 8, self.address + ((highest + 1) * bits + 7) // 8

    @property
    def last_address(self) -> int:
        """Of the element whose indices are all the highest."""
        steps = sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return self.address + steps * self.dtype.size_bytes

    def moved(self, distance_bytes: int, device: int | str) -> ArrayView:
        strides_bytes = [stride * self.dtype.size_bytes for stride in self.strides]
        view = ArrayView(self.address + distance_bytes, self.shape, strides_bytes, self.dtype, device, self.read_only)
        if self.dtype.bitwidth >= 8:
            return view
        view = view._replace(strides_bytes=None)  # bytes cannot count a stride of one element
        if Placed.of(view).strides != self.strides:
            raise TileUnsupportedFeatureError(f"Tuning must copy an array of {self.dtype}, so it must be row-major")
        return view


@dataclass(eq=False)
class Region:
    """The bytes that one array spans, or several that overlap."""

    start: int
    end: int
    arrays: list[Placed]

    @property
    def size_bytes(self) -> int:
        return self.end - self.start

    def holds_any(self, identities: Collection[int]) -> bool:
        return any(array.identity in identities for array in self.arrays)

    def allocate_twin(self, bench: Bench) -> int:
        return bench.allocate(self.size_bytes + ALIGNMENT_BYTES) + self.start % ALIGNMENT_BYTES

    def views_at(self, twin: int, bench: Bench) -> dict[int, ArrayView]:
        """By the identity of the originals."""
        return {array.identity: array.moved(twin - self.start, bench.device) for array in self.arrays}


def regions_of(arrays: Iterable[Any]) -> list[Region]:
    regions: list[Region] = []
    for array in sorted({id(array): Placed.of(array) for array in arrays}.values(), key=lambda each: each.span):
        start, end = array.span
        if not regions or start >= regions[-1].end:
            regions.append(Region(start, end, []))
        regions[-1].end = max(regions[-1].end, end)
        regions[-1].arrays.append(array)
    return regions
