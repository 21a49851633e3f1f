"""Device copies of the tables that describe list arguments.

A table never changes once it is uploaded, so launches on any stream share it, and a repeated launch copies nothing.
"""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict

from cuda.bindings import driver as cu

from cutile.runtime import driver
from cutile.runtime.driver import call
from cutile.runtime.native.warm import Context

MAX_TABLES = 1024  # in each context, besides those that graphs hold

_lock = threading.Lock()


def address_of(table: bytes, context: Context, is_captured: bool) -> int:
    with _lock:
        return _tables_in(context).address_of(table, is_captured)


class _Tables:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._recent: OrderedDict[bytes, int] = OrderedDict()
        self._captured: dict[bytes, int] = {}  # never freed: a graph may be replayed at any time
        with driver.entered(context.handle):
            self._upload_stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def address_of(self, table: bytes, is_captured: bool) -> int:
        if table in self._captured:
            return self._captured[table]
        if len(self._recent) >= MAX_TABLES and not is_captured:
            self._free_older_half()
        address = self._recent.pop(table, None) or self._upload(table)
        (self._captured if is_captured else self._recent)[table] = address
        return address

    def _upload(self, table: bytes) -> int:
        """It waits only for the copy, on a stream that is ordered against no other and is never captured."""
        with driver.entered(self._context.handle):
            address = call(cu.cuMemAlloc, len(table))
            call(cu.cuMemcpyHtoDAsync, address, table, len(table), self._upload_stream)
            call(cu.cuStreamSynchronize, self._upload_stream)
        return int(address)

    def _free_older_half(self) -> None:
        """Kernels may still be reading them, so this waits for the GPU, and is done seldom."""
        with driver.entered(self._context.handle):
            call(cu.cuCtxSynchronize)
            while len(self._recent) > MAX_TABLES // 2:
                call(cu.cuMemFree, self._recent.popitem(last=False)[1])


_tables_in = functools.cache(_Tables)
