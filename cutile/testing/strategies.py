"""Hypothesis strategies for the arguments that kernels get wrong."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from hypothesis import strategies as st

from cutile.base.dtypes import DType
from cutile.testing import values
from cutile.testing.frameworks import framework_named
from cutile.testing.layouts import random_layout
from cutile.testing.values import Array, Fill

_KINDS = {
    "float": values.FLOATS,
    "signed": values.SIGNED,
    "unsigned": values.UNSIGNED,
    "bool": ("bool_",),
    "float8": values.FLOAT8,
    "complex": values.COMPLEX,
}
_NAMED_FILLS = ("normal", "special", "edges", "bits")


def dtypes(*kinds: str, framework: str = "numpy") -> st.SearchStrategy[np.dtype[Any]]:
    """The NumPy dtypes of these kinds that the framework has too.

    The kinds are "float", "signed", "unsigned", "bool", "float8" and "complex". The default is the first four.
    """
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise ValueError(f"a kind of dtype must be one of {', '.join(_KINDS)}; got {unknown[0]!r}")
    wanted = [name for kind in kinds for name in _KINDS[kind]] or values.ARITHMETIC
    if not (names := [name for name in wanted if name in framework_named(framework).dtypes + values.COMPLEX]):
        raise ValueError(f"{framework} has no dtype of the kinds {kinds}")
    return st.sampled_from([np.dtype(name) for name in names])


def shapes(rank: int, *, min_extent: int = 1, max_extent: int = 200) -> st.SearchStrategy[tuple[int, ...]]:
    """Extents that tend to lie at, just below or just above the edge of a tile."""
    if rank < 0 or not 0 <= min_extent <= max_extent:
        raise ValueError(f"there are no shapes of rank {rank} with extents from {min_extent} to {max_extent}")
    near_edges = {(1 << bits) + step for bits in range(max_extent.bit_length() + 1) for step in (-1, 0, 1)}
    special = sorted({min_extent, *(extent for extent in near_edges if min_extent <= extent <= max_extent)})
    return st.tuples(*[st.integers(min_extent, max_extent) | st.sampled_from(special)] * rank)


def arrays(
    dtype: Any, shape: Any, *, fill: Fill = "normal", writable: bool = False, framework: str = "numpy"
) -> st.SearchStrategy[Any]:
    """Views that are by turns permuted, stepped, padded, misaligned, reversed and broadcast. They shrink to dense.

    Args:
        dtype: NumPy's or cutile's, or its name; or a list of them, or a strategy.
        shape: A tuple, or a strategy for one.
        fill: "normal" is a bell curve, or small integers, and "special" replaces half of those by zeros, infinities,
            NaN and limits. "bits" is any value of the dtype, and "edges" puts awkward ones among those. A `range`
            gives its integers, whose sums are exact, and a pair `(low, high)` gives floats between the two.
        writable: Whether a kernel may store to it. Then no two elements share an address.
        framework: "numpy", "torch-cpu" or "jax-cpu"; on the GPU, "cupy", "torch", "numba" or "jax". Layouts that
            it cannot express are left out. JAX's arrays are dense, and NumPy or CuPy stands in for writable ones.
    """
    presenter = framework_named(framework)
    views = numpy_views(dtype, shape, fill, writable=writable, may_reverse=presenter.has_negative_strides)
    return views.map(presenter.convert)


def numpy_views(dtype: Any, shape: Any, fill: Fill, *, writable: bool, may_reverse: bool) -> st.SearchStrategy[Array]:
    """Each has a memory of its own, with guard elements around it."""
    if not _is_fill(fill):
        raise ValueError(
            f"fill must be one of {', '.join(_NAMED_FILLS)}, a range of step 1, or (low, high); got {fill!r}"
        )

    any_dtype = dtypes_from(dtype)

    @st.composite
    def views(draw: st.DrawFn) -> Array:
        element, extents = draw(any_dtype), tuple(draw(as_strategy(shape)))
        _check_fit(fill, element)
        random = draw(st.randoms(note_method_calls=False, use_true_random=False))
        layout = random_layout(random, extents, element.itemsize, may_reverse=may_reverse, may_broadcast=not writable)
        view = layout.view_of(
            values.filled(element, layout.memory_size(element.itemsize), fill, draw(st.integers(0, 999)))
        )
        view.flags.writeable = writable
        return view

    return views()


def dtypes_from(given: Any) -> st.SearchStrategy[np.dtype[Any]]:
    """One dtype, a list of them, or a strategy."""
    if isinstance(given, st.SearchStrategy):
        return given.map(_as_dtype)
    return st.sampled_from(list(map(_as_dtype, given if isinstance(given, list | tuple) and given else [given])))


def _as_dtype(given: Any) -> np.dtype[Any]:
    names = values.ALL + values.COMPLEX
    with contextlib.suppress(TypeError):
        if (dtype := np.dtype(given.name if isinstance(given, DType) else given)) in map(np.dtype, names):
            return dtype
    raise ValueError(f"dtype must be one of {', '.join(names)}; got {given}")


def _is_fill(fill: object) -> bool:
    match fill:
        case range():
            return bool(fill) and fill.step == 1
        case tuple((int() | float() as low, int() | float() as high)):
            return -np.inf < low <= high < np.inf
    return isinstance(fill, str) and fill in _NAMED_FILLS


def _check_fit(fill: Fill, dtype: np.dtype[Any]) -> None:
    if isinstance(fill, tuple) and not values.is_float(dtype):
        raise ValueError(f"fill={fill} gives floats; for {dtype}, give a range")
    if (
        isinstance(fill, range)
        and dtype.kind in "iu"
        and not np.iinfo(dtype).min <= fill[0] <= fill[-1] <= np.iinfo(dtype).max
    ):
        raise ValueError(f"{dtype} cannot hold every value of fill={fill}")


def as_strategy(value: Any) -> st.SearchStrategy[Any]:
    return value if isinstance(value, st.SearchStrategy) else st.just(value)
