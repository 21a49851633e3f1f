"""The inputs of `check_kernel`: their axes, dtypes and values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from cutile.testing.strategies import numpy_views, shapes
from cutile.testing.values import Array, Fill

Axis = str | int | Callable[[Any], int]


@dataclass(frozen=True)
class Input:
    """An input of `check_kernel` that has its own dtype, values or axes.

    A function among the fields is given the example's extents, which has an attribute for each letter.

    Args:
        axes: A letter for each, as "mk". In a list, an axis may also be a number or a function of the extents, as in
            `[lambda e: e.k // 8, "n"]`.
        dtype: As for `arrays`. By default it is that of `check_kernel`.
        fill: As for `arrays`, or a function of the extents. That gives such a fill, as `lambda e: range(e.v)` does
            for labels, or else the values themselves, as an array. By default it is that of `check_kernel`.
    """

    axes: Sequence[Axis]
    dtype: Any = None
    fill: Fill | Callable[[Any], Fill | Array] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.axes, Sequence) and all(map(_is_axis, self.axes))):
            raise TypeError(f"Each axis must be a letter, a number or a function of the extents; got {self.axes!r}")

    @property
    def letters(self) -> set[str]:
        return {axis for axis in self.axes if isinstance(axis, str)}

    def views(self, extents: Any, dtype: Any, fill: Fill, *, may_reverse: bool) -> st.SearchStrategy[Array]:
        """`dtype` and `fill` are the defaults."""
        shape = tuple(_extent_of(axis, extents) for axis in self.axes)
        dtype = dtype if self.dtype is None else self.dtype
        values = fill if self.fill is None else self.fill(extents) if callable(self.fill) else self.fill
        if not isinstance(values, np.ndarray):
            return numpy_views(dtype, shape, values, writable=False, may_reverse=may_reverse)
        if values.shape != shape:
            raise ValueError(f"The fill of an input of shape {shape} gave an array of shape {values.shape}")

        def holding_values(view: Array) -> Array:
            view[...] = values
            view.flags.writeable = False
            return view

        element = values.dtype if self.dtype is None else dtype
        return numpy_views(element, shape, range(1), writable=True, may_reverse=may_reverse).map(holding_values)


def described(inputs: Sequence[str | Input]) -> list[Input]:
    def is_input(each: object) -> bool:
        return isinstance(each, Input) or (isinstance(each, str) and each.isalpha())

    if not isinstance(inputs, list | tuple) or not all(map(is_input, inputs)):
        raise TypeError(
            f'inputs must be a list with letters for each input\'s axes, as ["mk", "kn"], or an Input; got {inputs!r}'
        )
    return [each if isinstance(each, Input) else Input(each) for each in inputs]


def extents_for(inputs: Sequence[Input], fixed: Mapping[str, Any], max_extent: int) -> st.SearchStrategy[Any]:
    """Namespaces with an extent for each letter."""
    letters = {letter for each in inputs for letter in each.letters}
    has_functions = any(callable(field) for each in inputs for field in (*each.axes, each.fill))
    if not isinstance(fixed, Mapping):
        raise TypeError(f'extents must be a dict by letter, as {{"d": 64}}; got {fixed!r}')
    if (unused := fixed.keys() - letters) and not has_functions:
        raise ValueError(f"extents names {min(unused)!r}, but the inputs' axes are {', '.join(sorted(letters))}")
    free = shapes(1, max_extent=max_extent).map(operator.itemgetter(0))
    strategies = dict.fromkeys(sorted(letters), free) | {letter: _choices(letter, fixed[letter]) for letter in fixed}
    return st.builds(SimpleNamespace, **strategies)


def _choices(letter: str, given: Any) -> st.SearchStrategy[int]:
    if isinstance(given, st.SearchStrategy):
        return given
    choices = given if isinstance(given, range | list) else [given]
    if not choices or not all(map(_is_extent, choices)):
        raise ValueError(f"The extent of {letter!r} must be a number, or a range or list of them; got {given!r}")
    return st.sampled_from(choices)


def _extent_of(axis: Axis, extents: Any) -> int:
    extent = getattr(extents, axis) if isinstance(axis, str) else axis(extents) if callable(axis) else axis
    if not _is_extent(extent):
        raise ValueError(f"An axis has the extent {extent!r}, with {vars(extents)}")
    return int(extent)


def _is_extent(value: object) -> bool:
    return isinstance(value, int | np.integer) and bool(value >= 0)


def _is_axis(axis: object) -> bool:
    return callable(axis) or _is_extent(axis) or (isinstance(axis, str) and len(axis) == 1 and axis.isalpha())
