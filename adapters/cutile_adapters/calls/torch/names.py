"""Lets a graph refer to Python objects by strings, which are all that it can hold."""

import hashlib
import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from cutile_adapters.calls.torch import modes


@dataclass(eq=False)
class _Entry:
    content: Any

    def __call__(self) -> None:
        """Dynamo calls its cleanups as it drops them."""


_permanent: set[_Entry] = set()


class Names:
    """They repeat between processes, so PyTorch's caches hit. None is reused, so a stale one finds no other object."""

    def __init__(self) -> None:
        self._entries: dict[str, weakref.ref[_Entry]] = {}

    def of(self, label: str, content: Any, owner: object = None) -> str:
        """Equal contents must have equal `repr`s too, since 1 == 1.0 and 0.0 == -0.0.

        `owner` is the kernel or the op that `content` refers to, and so must not keep alive for good.
        """
        digest, new = hashlib.sha256(repr(content).encode()).hexdigest()[:12], _Entry(content)
        for serial in itertools.count():
            name = f"{label}-{digest}-{serial}"
            entry = self._entries.setdefault(name, weakref.ref(new))()
            if entry and content in [entry.content]:  # NaN is itself
                break
        assert entry
        _keep(entry, owner)
        return name

    def __getitem__(self, name: str) -> Any:
        if name not in self._entries:
            raise LookupError(f"The graph's launch of {name} was traced by another process; save it with torch.export")
        if not (entry := self._entries[name]()):
            raise LookupError(f"The graph outlived both its compilation and {name}; keep that kernel or op alive")
        return entry.content


def _keep(entry: _Entry, owner: object) -> None:
    """For as long as a graph may run. That can be told only of `torch.compile`, and not of `make_fx` and its like."""
    if owner is None or not (translator := modes.dynamo_translator()):
        _permanent.add(entry)
        return
    translator.output.cleanups.append(entry)  # until Dynamo drops the compiled code
    # A backward may run later still, and holds the context that it was traced in.
    for holder in (torch._guards.TracingContext.get(), owner):
        vars(holder).setdefault("_cutile_names", set()).add(entry)
