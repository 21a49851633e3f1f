"""Keeps the arguments of an op that hold no arrays as they were, for its rules, which run later.

Only plain data is kept: containers, dataclasses, namespaces and NumPy's arrays. A rule gets the caller's own object
unless something in that was overwritten, so it can still add to a log.
"""

from __future__ import annotations

import copy
import dataclasses
import operator
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cutile.base.guards import ABSENT, is_same
from cutile.portable.containers import Tree, items_of

_IMMUTABLE = {int, float, bool, str, type(None)}


def copies_of(trees: Sequence[Tree]) -> dict[int, Any]:
    """By the `id` of each original, which the trees keep alive."""
    return {id(value): kept for value in mutable_parts(trees) if (kept := _copy(value, {})) is not value}


def mutable_parts(trees: Sequence[Tree]) -> Iterator[Any]:
    for tree in trees:
        if tree.kind is object and type(tree.extra) not in _IMMUTABLE:
            yield tree.extra
        elif tree.children:
            yield from mutable_parts(tree.children)


def restored(tree: Tree, copies: dict[int, Any]) -> Tree:
    if tree.kind is not object:
        return tree._replace(children=tuple(restored(child, copies) for child in tree.children))
    kept = copies.get(id(tree.extra), tree.extra)
    return tree if _is_intact(kept, tree.extra, set()) else tree._replace(extra=kept)


def _items(value: Any) -> dict[Any, Any] | None:
    """Those of plain data."""
    namespaces = types.SimpleNamespace, getattr(sys.modules.get("argparse"), "Namespace", ())
    if isinstance(value, namespaces):
        return dict(vars(value))
    is_data = isinstance(value, dict | list) or type(value) is tuple or dataclasses.is_dataclass(value)
    return opened[1] if is_data and (opened := items_of(value)) else None


def _copy(value: Any, made: dict[int, Any]) -> Any:
    if isinstance(value, np.ndarray | set):
        return copy.copy(value)
    if id(value) in made or (items := _items(value)) is None:
        return made.get(id(value), value)
    if type(value) is tuple:
        return tuple(_copy(item, made) for item in value)
    made[id(value)] = kept = copy.copy(value)
    for key, item in items.items():
        if (own := _copy(item, made)) is not item:
            assign: Any = operator.setitem if isinstance(kept, dict | list) else object.__setattr__
            assign(kept, key, own)
    return kept


def _is_intact(kept: Any, value: Any, seen: set[int]) -> bool:
    """Whether `value` still has all that was copied from it."""
    if kept is value or type(kept) is not type(value) or id(kept) in seen:
        return type(kept) is type(value)
    if isinstance(kept, np.ndarray):
        return bool((kept.shape, kept.dtype, kept.tobytes()) == (value.shape, value.dtype, value.tobytes()))
    if isinstance(kept, set):
        return bool(kept <= value)
    if (old := _items(kept)) is None:
        return is_same(kept, value)
    seen.add(id(kept))
    new = _items(value) or {}
    return all(_is_intact(item, new.get(key, ABSENT), seen) for key, item in old.items())
