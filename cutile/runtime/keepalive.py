"""Holds DLPack capsules until the kernels that use their memory have finished.

DLPack cannot tell a producer to wait for its consumer. Were a capsule dropped at once, JAX could hand the buffer
of a deleted array to someone else while the kernel still reads it.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque

from cuda.bindings import driver as cu

from cutile.base import forks
from cutile.runtime import driver
from cutile.runtime.native.warm import Context

_POLL_SEC = 0.002

_lock = forks.Lock()
_in_flight: dict[tuple[Context, int], deque[tuple[int, object]]] = {}  # for each stream: events and their capsules
_spare_events: dict[Context, list[int]] = defaultdict(list)


def hold(capsules: object, context: Context, stream: int) -> None:
    """The context must be current."""
    with _lock:
        spare = _spare_events[context]
        event = spare.pop() if spare else driver.new_event()
        driver.call(cu.cuEventRecord, event, stream)
        if not _in_flight:
            threading.Thread(target=_release_until_idle, name="cutile-keepalive", daemon=True).start()
        _in_flight.setdefault((context, stream), deque()).append((event, capsules))


def _release_until_idle() -> None:
    is_idle = False
    while not is_idle:
        time.sleep(_POLL_SEC)
        with _lock:
            finished = [(context, _take_finished(context, stream)) for context, stream in list(_in_flight)]
            is_idle = not _in_flight
        # Deleters run the producer's code: it may launch, which takes the lock, or free memory during a capture.
        for context, capsules in finished:
            with driver.entered(context.handle):
                capsules.clear()


def _take_finished(context: Context, stream: int) -> list[object]:
    """Any answer but "not ready" means that the kernel is over, if only because it failed."""
    queue, finished = _in_flight[context, stream], []
    with driver.entered(context.handle):
        while queue and cu.cuEventQuery(queue[0][0])[0] != cu.CUresult.CUDA_ERROR_NOT_READY:
            event, capsules = queue.popleft()
            _spare_events[context].append(event)
            finished.append(capsules)
    if not queue:
        del _in_flight[context, stream]
    return finished
