"""A decorated function has lost its name to what the decorator made of it, which is then pickled by that name."""

import functools
import sys
from typing import Any


def find(module: object, qualified_name: str) -> Any:
    return functools.reduce(lambda scope, name: getattr(scope, name, None), qualified_name.split("."), module)


def is_found_by_name(decorated: Any) -> bool:
    return find(sys.modules.get(decorated.__module__), decorated.__qualname__) is decorated
