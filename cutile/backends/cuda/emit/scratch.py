"""Hands out shared memory, first fit."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from cutile.backends.cuda.emit.code import SHARED
from cutile.backends.cuda.emit.hazards import overlap
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES
from cutile.backends.cuda.plan import SCRATCH_BYTES, OutOfSharedMemory

_SMALL_BYTES = 2048


class Scratch:
    def __init__(self, available: range) -> None:
        self.end = available.start
        """Of all that was ever handed out."""
        self._available = available
        self._live: list[range] = []

    def allocate(self, size_bytes: int, alignment_bytes: int = VECTOR_BYTES, busy: Sequence[range] = ()) -> range:
        """A small buffer keeps clear of `busy` ones if it can, since that saves a barrier."""
        span = self._first_fit(size_bytes, alignment_bytes, busy) if size_bytes <= _SMALL_BYTES else None
        span = span or self._first_fit(size_bytes, alignment_bytes)
        if span is None:
            raise OutOfSharedMemory
        self._live.append(span)
        self.end = max(self.end, span.stop)
        return span

    def free(self, span: range) -> None:
        self._live.remove(span)

    @contextlib.contextmanager
    def borrow(self, size_bytes: int, busy: Sequence[range]) -> Iterator[range]:
        span = self.allocate(size_bytes, busy=busy)
        yield span
        self.free(span)

    def chunk_bits(self, element_bytes: int) -> int:
        """How many bits of a tile may pass through at once."""
        size_bytes = SCRATCH_BYTES
        while size_bytes > VECTOR_BYTES and not self._first_fit(size_bytes, VECTOR_BYTES):
            size_bytes //= 2
        return (size_bytes // element_bytes).bit_length() - 1

    def _first_fit(self, size_bytes: int, alignment_bytes: int, avoided: Sequence[range] = ()) -> range | None:
        taken = [*self._live, *avoided]
        for edge in sorted({self._available.start, *(span.stop for span in taken)}):
            start = edge + -edge % alignment_bytes
            span = range(start, start + size_bytes)
            if span.stop <= self._available.stop and not any(overlap(span, other) for other in taken):
                return span
        return None


def address_of(span: range) -> str:
    return f"{SHARED} + {span.start}" if span.start else SHARED
