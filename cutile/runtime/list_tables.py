"""Device copies of the tables that describe list arguments.

A table never changes once it is uploaded, so launches on any stream share it, and a repeated launch copies nothing.
The memory of old tables is used again, and never freed: freeing it, like waiting for the whole GPU, would break a
graph capture on any other stream.
"""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field

from cuda.bindings import driver as cu

from cutile.base import forks
from cutile.runtime import driver
from cutile.runtime.driver import call
from cutile.runtime.native.warm import Context

# In each context, besides the tables that graphs hold:
MAX_TABLES = 1024
_MAX_BYTES = 64 << 20
_MIN_TABLES = 64  # however large they are, since one launch may have several

_SMALLEST_BUFFER_BYTES = 512
_PER_THREAD_STREAM = 2

_lock = forks.Lock()


def lease(table: bytes, context: Context, stream: int, is_captured: bool) -> tuple[int, int]:
    """The table's address, and an event to record on the stream after the launch, or 0. The context must be current."""
    with _lock:
        return _tables_in(context).lease(table, stream, is_captured)


@dataclass
class _Buffer:
    address: int
    size_bytes: int
    last_uses: dict[int, int] = field(default_factory=dict)  # an event for each stream that has read the table


class _Tables:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._recent: OrderedDict[bytes, _Buffer] = OrderedDict()
        self._recent_bytes = 0
        self._captured: dict[bytes, _Buffer] = {}  # kept for good: a graph may be replayed at any time
        self._spare_buffers: dict[int, list[_Buffer]] = defaultdict(list)  # by size
        self._spare_events: list[int] = []
        with driver.entered(context.handle):
            self._upload_stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def lease(self, table: bytes, stream: int, is_captured: bool) -> tuple[int, int]:
        if table in self._captured:
            return self._captured[table].address, 0
        buffer = self._recent.get(table) or self._upload(table)
        if is_captured:
            self._captured[table] = self._recent.pop(table)
            self._recent_bytes -= buffer.size_bytes
            return buffer.address, 0
        self._recent.move_to_end(table)
        reader = -threading.get_ident() if stream == _PER_THREAD_STREAM else stream
        if reader not in buffer.last_uses:
            buffer.last_uses[reader] = self._spare_events.pop() if self._spare_events else driver.new_event()
        return buffer.address, buffer.last_uses[reader]

    def _upload(self, table: bytes) -> _Buffer:
        """It waits only for the copy, on a stream that is ordered against no other and is never captured."""
        size_bytes = max(1 << (len(table) - 1).bit_length(), _SMALLEST_BUFFER_BYTES)
        with driver.entered(self._context.handle):
            while len(self._recent) >= MAX_TABLES or (
                self._recent_bytes > _MAX_BYTES and len(self._recent) > _MIN_TABLES
            ):
                self._evict_oldest()
            spare = self._spare_buffers[size_bytes]
            buffer = spare.pop() if spare else _Buffer(int(call(cu.cuMemAlloc, size_bytes)), size_bytes)
            call(cu.cuMemcpyHtoDAsync, buffer.address, table, len(table), self._upload_stream)
            call(cu.cuStreamSynchronize, self._upload_stream)
        self._recent[table] = buffer
        self._recent_bytes += size_bytes
        return buffer

    def _evict_oldest(self) -> None:
        """It waits for the kernels that read that table, which have most often long finished."""
        _, buffer = self._recent.popitem(last=False)
        self._recent_bytes -= buffer.size_bytes
        while buffer.last_uses:
            _, event = buffer.last_uses.popitem()
            call(cu.cuEventSynchronize, event)
            self._spare_events.append(event)
        self._spare_buffers[buffer.size_bytes].append(buffer)


_tables_in = functools.cache(_Tables)
