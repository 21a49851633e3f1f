"""A second model, for functions whose last bits are open: NumPy and SciPy, in double precision.

It runs kernels that load whole arrays, and rounds only what they store.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from cutile.conformance.model.dtypes import widened
from cutile.testing.values import Array


def _digamma(x: Any) -> Any:
    """SciPy's rounds the angle of its reflection, and so loses digits beside the poles."""
    from scipy import special

    fraction = x - np.round(x)
    reflected = special.digamma(1 - x) - np.pi / np.tan(np.pi * fraction)
    return np.where((x < -0.5) & (abs(fraction) > 0), reflected, special.digamma(x))


def launch(source: str, arguments: Iterable[Any]) -> None:
    """Runs the function `kernel` of the source, as one block."""
    names: dict[str, Any] = {"ct": SimpleNamespace(**_functions())}
    exec(source, names)
    with np.errstate(all="ignore"):
        names["kernel"](*arguments)


def _functions() -> dict[str, Any]:
    from scipy import linalg, special  # slow to import, and only this model needs it

    def solve_triangular(a: Array, b: Array, lower: bool = True, unit_diagonal: bool = False) -> Any:
        return np.stack(
            [linalg.solve_triangular(m, v, lower=lower, unit_diagonal=unit_diagonal) for m, v in zip(a, b, strict=True)]
        )

    return {
        **vars(np),
        **{name: getattr(special, name) for name in ("erf", "j0", "j1")},
        "digamma": _digamma,
        "erfc": np.vectorize(math.erfc),  # SciPy's loses digits far out
        "erfinv": lambda x: np.copysign(special.erfinv(x), x),
        "lgamma": lambda x: np.select([np.isinf(x), abs(x) < 1e-300], [np.inf, -np.log(abs(x))], special.gammaln(x)),
        "i0": lambda x: np.where(np.isinf(x), np.inf, special.i0(x)),
        "i1": lambda x: np.copysign(np.where(np.isinf(x), x, special.i1(x)), x),
        "sigmoid": special.expit,
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "fma": lambda x, y, z: (np.longdouble(x) * y + z).astype(np.float64),
        "complex": _complex,
        "cat": np.concatenate,
        "cholesky": np.linalg.cholesky,
        "solve_triangular": solve_triangular,
        "fft": lambda x, axis=-1, norm=None: np.fft.fft(x, axis=axis, norm=norm),
        "ifft": lambda x, axis=-1, norm=None: np.fft.ifft(x, axis=axis, norm=norm),
        "arange": lambda size: np.arange(size, dtype=np.int32),
        "int4": ml_dtypes.int4,
        "uint4": ml_dtypes.uint4,
        "unpack_from_bytes": lambda x, dtype: np.stack([x & 15, x >> 4], -1).ravel().view(dtype),
        "pack_to_bytes": _pack_nibbles,
        "load": lambda array, index, shape: widened(array),
        "store": lambda array, index, tile: np.copyto(array, tile, casting="unsafe"),
    }


def _complex(real: Array, imag: Array) -> Array:
    """`real + 1j * imag` would make NaNs of infinities."""
    return np.stack(np.broadcast_arrays(real, imag), -1).astype(np.float64).view(np.complex128)[..., 0]


def _pack_nibbles(x: Array) -> Array:
    low, high = (x.ravel().view(np.uint8).reshape(-1, 2) & 15).T
    return np.asarray(low | high << 4)
