"""The limit on a value's size. A tuple, string or record that doubles in each step would soon take all memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any

from cutile.base.dtypes import DType
from cutile.base.errors import TileValueError
from cutile.frontend.syntax import Definition
from cutile.ir import Value

MAX_ITEMS = 100_000
"""Items and characters in one value, at any depth. A part counts as often as it occurs."""


class Sizes:
    """Measures values. Each container is measured once, so a new one costs only its own length."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, int]] = {}  # by id; holding the value keeps the id its own

    def check(self, value: object) -> int:
        """Gives the number of items that were visited for the first time."""
        parts = _parts_of(value)
        if isinstance(value, str) or (parts and id(value) not in self._known):
            if self._size_of(value) > MAX_ITEMS:
                raise TileValueError(f"A tuple, string or dataclass may hold at most {MAX_ITEMS:,} items, at any depth")
            return len(parts)
        return 0

    def _size_of(self, value: object) -> int:
        if isinstance(value, str):
            return len(value)
        if id(value) not in self._known:
            if not (parts := _parts_of(value)):
                return 1
            self._known[id(value)] = value, sum(max(self._size_of(part), 1) for part in parts)
        return self._known[id(value)][1]


def _parts_of(value: Any) -> Collection[object]:
    if isinstance(value, tuple | dict):
        return value.values() if isinstance(value, dict) else value
    if hasattr(type(value), "__dataclass_fields__") and not isinstance(value, DType | Definition | Value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return ()
