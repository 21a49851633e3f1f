"""Lets a forked child go on, though the threads that held locks in its parent are gone."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref

_LONGEST_WAIT_SEC = 20
"""Another library's fork hook may hold what the awaited thread needs, and the parent must not hang for that."""

_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_awaited: list[Lock] = []


class Lock:
    """A reentrant lock. In a forked child it is free, unless the thread that forked holds it.

    A fork waits for one that `delays_forks`: it guards work that a child could neither finish nor begin again.
    """

    def __init__(self, *, delays_forks: bool = False, shared: threading.RLock | None = None) -> None:
        """`shared` is another library's lock, which this one is to be."""
        self._lock = shared or threading.RLock()
        _locks.add(self)
        if delays_forks:
            _awaited.append(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


importing = Lock(delays_forks=True)
"""Held around an import on first use. It is awaited first, since the import may add to the others."""


@functools.cache
def start_delaying() -> None:
    """Called when a kernel is made, which spares `import cutile` the time that `logging` takes to load.

    The hook that is registered last runs first. That of `logging` takes a lock that imports need, so it must follow.
    """
    import logging  # noqa: F401

    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def _before_fork() -> None:
    for lock in _awaited:
        lock._lock.acquire(timeout=_LONGEST_WAIT_SEC)


def _after_fork() -> None:
    for lock in list(_awaited):
        with contextlib.suppress(RuntimeError):  # the wait for it timed out
            lock._lock.release()


def _free_abandoned_locks() -> None:
    for lock in list(_locks):
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_abandoned_locks)
