"""How kernels and ops are found again: by name for pickle, and by `id` for `torch.compile`."""

import functools
import sys
import weakref
from typing import Any

BY_ID: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def stand_for(function: Any, decorated: Any) -> None:
    """Gives `decorated` the name and the documentation of the function that it replaces, if any."""
    if function is not None:
        functools.update_wrapper(decorated, function, updated=())
    BY_ID[id(decorated)] = decorated


def find(module: object, qualified_name: str) -> Any:
    return functools.reduce(lambda scope, name: getattr(scope, name, None), qualified_name.split("."), module)


def is_found_by_name(decorated: Any) -> bool:
    return find(sys.modules.get(decorated.__module__), decorated.__qualname__) is decorated
