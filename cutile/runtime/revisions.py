"""Keeps a kernel's compiled code current, while the globals, helpers and attributes that it read change.

A *revision* is one state of all those values, and has a number, which is part of every cache's key. When a guard
fails, the kernel moves to another revision: an earlier one, if its guards hold again, or else a new one.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

from cutile.base import forks, guards
from cutile.runtime.native import warm

_KEPT = 16
"""Earlier revisions, so that a flag which goes back and forth compiles once for each value."""

_numbers = itertools.count(1)
_lock = forks.Lock()


class Revisions(warm.RevisionCheck):
    """Those of one definition. Kernels that differ only in their hints share them."""

    def __init__(self) -> None:
        self._guards_by_number: dict[int, guards.Guards] = {0: {}}  # the current one is last
        self.last_change = ""
        """What the latest revision was made for, such as "global 'SCALE'"."""

    def __contains__(self, number: int) -> bool:
        """Whether the revision may become current again."""
        return number in self._guards_by_number

    @contextlib.contextmanager
    def recording(self, number: int) -> Iterator[None]:
        """What the `with` body reads from the host becomes part of this revision."""
        with guards.recording() as found:
            try:
                yield
            finally:
                self._extend(number, found)

    def _extend(self, number: int, found: guards.Guards) -> None:
        with _lock:
            if (known := self._guards_by_number.get(number)) is None:
                return
            # A place that changed during the compilation, or whose owner's id was reused, keeps both guards.
            for identity, guard in found.items():
                if not guard.agrees_with(known.setdefault(identity, guard)):
                    known[guard] = guard
            if number == next(reversed(self._guards_by_number)):
                self._arm(number, known.values())

    def _advance(self) -> int:
        """The warm path calls this."""
        # Outside the lock, since a guard may run the user's `__getattr__`.
        failed = {
            number: [guard for guard in list(known.values()) if not guard.holds()]
            for number, known in list(self._guards_by_number.items())
        }
        with _lock:
            revisions = self._guards_by_number
            changed = failed.get(next(reversed(revisions)), [])
            self.last_change = changed[0].subject if changed else self.last_change
            current = next((n for n in reversed(failed) if not failed[n] and n in revisions), None)
            if current is None:
                current = next(_numbers)
            revisions[current] = revisions.pop(current, {})
            for number in list(revisions):
                # An object that was replaced seldom returns, and its guards would keep it alive.
                is_worth_keeping = all(guard.expects_constant for guard in failed.get(number, ()))
                if number != current and (len(revisions) > _KEPT + 1 or not is_worth_keeping):
                    del revisions[number]
            self._arm(current, revisions[current].values())
            return current
