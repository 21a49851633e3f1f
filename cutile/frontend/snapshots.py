"""The state of a mutable object as an immutable value, which a guard takes again at each launch and compares."""

from __future__ import annotations

import contextvars
import ctypes
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.base.guards import ABSENT

MAX_ITEMS = 1 << 22
"""Of a larger container, about this many are compared, at even intervals."""

_MAX_TENSOR_BYTES = 1 << 16
"""A larger tensor is most likely a weight that the code only measures, so its count of writes must do."""


@dataclass(frozen=True)
class ItemAt:
    key: Any

    def __call__(self, container: Any) -> Any:
        item = container.get(self.key, ABSENT) if isinstance(container, Mapping) else container[self.key]
        is_view = isinstance(container, np.ndarray) and isinstance(item, np.ndarray | np.void)
        return contents(np.asarray(item)) if is_view else item


@dataclass(frozen=True)
class OwnAttribute:
    name: str

    def __call__(self, instance: object) -> Any:
        return vars(instance).get(self.name, ABSENT)


def contents(container: Any) -> tuple[Any, ...]:
    if isinstance(container, np.ndarray):
        step = container.size // MAX_ITEMS + 1
        elements = container if step == 1 else container.flat[::step]
        return (
            container.shape,
            container.dtype,
            tuple(elements.flat) if elements.dtype.hasobject else elements.tobytes(),
        )
    items = (*container, *container.values()) if isinstance(container, Mapping) else tuple(container)
    return items if len(items) <= MAX_ITEMS else (len(items), *items[:: len(items) // MAX_ITEMS + 1])


def mapping_of(snapshot: tuple[Any, ...]) -> dict[Any, Any]:
    """The inverse of `contents`."""
    return dict(zip(snapshot, snapshot[len(snapshot) // 2 :], strict=False))


def attributes(owner: object) -> object:
    return contents({name: value for name, value in vars(owner).items() if not name.startswith("__")})


def tensor_state(tensor: Any) -> object:
    """PyTorch counts the writes to a tensor, but not those through its `data`. A GPU's memory is too far to read."""
    if type(tensor).__name__ not in ("Tensor", "Parameter") or not tensor.is_cpu:
        return tensor._version, tensor.data_ptr()
    span = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    if (size_bytes := span * tensor.element_size()) > _MAX_TENSOR_BYTES:
        return tensor._version, tensor.data_ptr()
    has_memory = math.prod(tensor.shape) and tensor.untyped_storage().nbytes()
    return tensor.stride(), ctypes.string_at(tensor.data_ptr(), size_bytes) if has_memory else b""


def present_value(variable: contextvars.ContextVar[Any]) -> object:
    return variable.get(ABSENT)


def cached_result(function: Any) -> object:
    """Of a function of `functools.cache` that has no parameters."""
    return function() if function.cache_info().currsize else ABSENT
