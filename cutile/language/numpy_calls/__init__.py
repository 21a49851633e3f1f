"""What a call of a NumPy or SciPy function means in a kernel. CuPy's and JAX's functions of the same names count too.

Each keeps NumPy's parameters, defaults and treatment of NaNs. Promotion and default dtypes are the tile language's.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

# Importing these modules fills the tables.
from cutile.language.numpy_calls import (  # noqa: F401
    arrays,
    functions,
    products,
    questions,
    reductions,
    scipy_special,
    signals,
    solvers,
    summaries,
    transforms,
    ufunc_methods,
)
from cutile.language.numpy_calls.table import (
    LINEAR_ALGEBRA,
    NUMPY,
    SCIPY_LINEAR_ALGEBRA,
    SPECIAL,
    TRANSFORMS,
    UFUNC_METHODS,
)

__all__ = ["find"]

_NUMPY_LIKE = ("numpy", "cupy", "jax.numpy")
_SCIPY_LIKE = ("scipy", "cupyx.scipy", "jax.scipy")

_BY_MODULE: dict[str, Mapping[str, Callable[..., Any]]] = {
    **dict.fromkeys(_NUMPY_LIKE, NUMPY),
    **{f"{package}.linalg": LINEAR_ALGEBRA for package in _NUMPY_LIKE},
    **{f"{package}.linalg": SCIPY_LINEAR_ALGEBRA for package in _SCIPY_LIKE},
    **{f"{package}.fft": TRANSFORMS for package in _NUMPY_LIKE + _SCIPY_LIKE},
    **{f"{package}.special": SPECIAL for package in _SCIPY_LIKE},
}


def find(callee: object) -> Callable[..., Any] | None:
    """The operation that stands for a library's function, if there is one."""
    imported = tuple(name for name in _BY_MODULE if name in sys.modules)
    return _by_identity(imported).get(id(callee))


@functools.lru_cache(maxsize=1)
def _by_identity(modules: tuple[str, ...]) -> dict[int, Callable[..., Any]]:
    """Functions go by identity, since libraries give them other names, as `arcsin` for `asin`."""
    return {
        id(function): operation
        for module in modules
        for name, operation in _BY_MODULE[module].items()
        if (function := vars(sys.modules[module]).get(name)) is not None
    } | {id(vars(np.ufunc)[name]): operation for name, operation in UFUNC_METHODS.items()}
