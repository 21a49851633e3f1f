"""Lets a forked child go on, though the threads that held locks in its parent are gone."""

from __future__ import annotations

import os
import threading
import weakref


class Lock:
    """A reentrant lock. In a forked child it is free, unless the thread that forked holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def free_if_abandoned(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()

importing = threading.RLock()
"""Held around an import on first use. A fork waits for it, since the child could never finish that import."""


def _after_fork_in_child() -> None:
    importing.release()
    for lock in list(_locks):
        lock.free_if_abandoned()


os.register_at_fork(before=importing.acquire, after_in_parent=importing.release, after_in_child=_after_fork_in_child)
