"""Places tiles in a block's scratch memory, reusing what dead tiles leave so that it stays in the cache."""

from __future__ import annotations

import bisect

_ALIGNMENT_BYTES = 64


class Scratch:
    def __init__(self) -> None:
        self.size_bytes = 0
        self._taken: list[tuple[int, int]] = []  # starts and stops, ascending

    def take(self, size_bytes: int) -> int:
        """The offset of the first gap that is large enough."""
        size_bytes += -size_bytes % _ALIGNMENT_BYTES
        offset = 0
        for start, stop in self._taken:
            if start - offset >= size_bytes:
                break
            offset = stop
        bisect.insort(self._taken, (offset, offset + size_bytes))
        self.size_bytes = max(self.size_bytes, offset + size_bytes)
        return offset

    def release(self, offset: int) -> None:
        del self._taken[bisect.bisect_left(self._taken, (offset, 0))]
