"""Checks the derivatives of one launch against finite differences, and the two modes against each other."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.autodiff import calls
from cutile.portable.call import Output, numpy_dtype_of
from cutile.runtime import leaves
from cutile.testing.values import Array, is_float

Run = Callable[..., object]
"""`run(kernel, grid, *args)` launches on NumPy arrays, which hold the results when it returns."""

_STEP = 1e-6
_KINK = 1e-3
"""Where the slopes on the two sides differ by more than this share, a finite difference says nothing."""


@dataclass(frozen=True)
class Differentiated:
    """A launch as a function. Positions count the leaves of `args`; the arrays in `written` are its results."""

    run: Run
    kernel: Any
    grid: Any
    args: Sequence[Any]
    written: Collection[int]

    def jvp(self, tangents: Mapping[int, Array]) -> dict[int, Array]:
        call = self._call()
        found = calls.jvp(call, [tangents.get(i) for i in range(len(call.values))], self._launch)
        return self._with_zeros(dict(zip(call.results, found, strict=True)))

    def vjp(self, cotangents: Mapping[int, Array], wanted: Collection[int]) -> dict[int, Array]:
        call = self._call()
        flags = [i in wanted for i in range(len(call.values))]
        found = calls.vjp(call, [cotangents.get(i) for i in call.results], flags, self._launch)
        return self._with_zeros({i: found[i] for i in wanted})

    @property
    def values(self) -> Sequence[Any]:
        return self._call().values

    def _call(self) -> calls.KernelCall:
        values, skeleton = leaves.flatten_arguments(self.args)
        return calls.KernelCall(self.grid, self.kernel, skeleton, values, frozenset(self.written))

    def _with_zeros(self, derivatives: Mapping[int, Array | None]) -> dict[int, Array]:
        like = self.values
        return {i: np.zeros(like[i].shape, like[i].dtype) if d is None else d for i, d in derivatives.items()}

    def _launch(self, grid: Any, kernel: Any, values: Sequence[Any], updated: frozenset[int]) -> list[Array]:
        arrays = [_allocated(value) if isinstance(value, Output) else value for value in values]
        self.run(kernel, grid, *arrays)
        return [arrays[i] for i, value in enumerate(values) if isinstance(value, Output) or i in updated]


def _allocated(output: Output) -> Array:
    """What would be uninitialised is NaN, so that a use of it shows."""
    dtype = numpy_dtype_of(output)
    return np.full(output.shape, output.fill if output.fill is not None else np.nan if is_float(dtype) else 1, dtype)


def check_derivatives(
    launch: Differentiated,
    reference: Callable[[Mapping[int, Array]], Mapping[int, Array]],
    varied: Collection[int],
    rtol: float,
    seed: int = 0,
) -> None:
    """`reference` gives some results in float64, from float64 arrays that replace the arguments in `varied`.

    A result that is not finite, or at which the function has a kink or a jump, is passed over.
    """
    random, values = np.random.default_rng(seed), launch.values
    tangents = {i: random.standard_normal(values[i].shape).astype(values[i].dtype) for i in varied}
    with np.errstate(all="ignore"):
        before, at, after = (
            reference({i: _exact(values[i]) + step * _exact(tangents[i]) for i in varied})
            for step in (-_STEP, 0, _STEP)
        )
        forward, cotangents = launch.jvp(tangents), {}
        for i in at:
            left, right = (at[i] - before[i]) / _STEP, (after[i] - at[i]) / _STEP
            slope, noise = (left + right) / 2, 1e-14 / _STEP * (1 + np.abs(at[i]))
            is_smooth = np.isfinite(slope) & (np.abs(left - right) <= _KINK * np.abs(slope) + noise)
            allowed = rtol * (1 + np.abs(slope[is_smooth]).max(initial=0)) + np.abs(left - right) + noise
            wrong = np.argwhere(is_smooth & ~(np.abs(_exact(forward[i]) - slope) <= allowed))
            if len(wrong):
                raise AssertionError(
                    f"the JVP differs from finite differences\nargument {i}: {len(wrong)} of {slope.size} differ: "
                    f"{wrong[0].tolist()} is {forward[i][*wrong[0]]}, not {slope[*wrong[0]]}"
                )
            cotangents[i] = np.where(is_smooth, random.standard_normal(slope.shape), 0).astype(values[i].dtype)

        backward = launch.vjp(cotangents, varied)
        pushed = [(_exact(c) * _exact(forward[i]))[c != 0] for i, c in cotangents.items()]
        pulled = [_exact(tangents[i]) * _exact(backward[i]) for i in varied]
        first, second = (sum(float(terms.sum()) for terms in side) for side in (pushed, pulled))
        size = sum(float((terms**2).sum()) for terms in (*pushed, *pulled)) ** 0.5
    if not abs(first - second) <= rtol * (1 + size):
        raise AssertionError(f"the VJP is not the transpose of the JVP\n<u, J v> is {first}, but <J'u, v> is {second}")


def _exact(array: Array) -> Array:
    return np.asarray(array, np.float64)
