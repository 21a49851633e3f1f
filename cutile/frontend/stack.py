"""Lets the interpreter recurse further than Python would.

Raising Python's recursion limit would affect the whole process, and could overflow the C stack. Each thread has a
count and a C stack of its own, so deep work moves to a new thread while the old one waits.
"""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable
from typing import Any

CHECK_INTERVAL = 8
"""How many levels of syntax may lie between two calls of `with_headroom`."""


def with_headroom(work: Callable[..., Any], *args: object) -> Any:
    if not _is_deep():
        return work(*args)
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and few kernels recurse this far

    with ThreadPoolExecutor(max_workers=1) as executor:
        return executor.submit(contextvars.copy_context().run, work, *args).result()


def _is_deep() -> bool:
    try:
        sys._getframe(min(sys.getrecursionlimit(), 1000) // 3)
    except ValueError:
        return False
    return True
