"""Which lanes of a tile are absent: those past an array's edge under default padding, and what is made of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from cutile.conformance.model.verdicts import Undefined
from cutile.testing.values import Array


class Cause(NamedTuple):
    axes: frozenset[int]  # along which the array ended
    moves: bool  # with the counter of a loop


Absence = dict[Cause, Array]
"""For each cause, bools of the tile's shape that are true for at least one lane."""


def joined(parts: Iterable[tuple[Cause, Array]]) -> Absence:
    absence: Absence = {}
    for cause, lanes in parts:
        if lanes.any() and not cause.axes:
            require_present({cause: lanes})
        elif lanes.any():
            absence[cause] = lanes | absence.get(cause, False)
    return absence


def lanes_of(absence: Absence) -> Array:
    return np.asarray(np.any(list(absence.values()), axis=0))


def require_present(absence: Absence, among: Array | bool = True) -> None:
    if absence and np.any(lanes_of(absence) & among):
        raise Undefined("an absent lane decides a result")


def broadcast(shape: tuple[int, ...], *operands: Absence) -> Absence:
    """Of an elementwise result."""
    return joined(
        (cause._replace(axes=frozenset(a + len(shape) - lanes.ndim for a in cause.axes)), np.broadcast_to(lanes, shape))
        for absence in operands
        for cause, lanes in absence.items()
    )


def only(absence: Absence, among: Array) -> Absence:
    return joined((cause, lanes & among) for cause, lanes in absence.items())


def moved(absence: Absence, move: Callable[[Array], Array]) -> Absence:
    """An edge lies along those new axes along which one of its old coordinates changes."""

    def new_axes(cause: Cause, shape: tuple[int, ...]) -> frozenset[int]:
        coordinates = [np.asarray(move(np.indices(shape)[axis])) for axis in cause.axes]
        return frozenset(axis for each in coordinates for axis in range(each.ndim) if np.diff(each, axis=axis).any())

    return joined((c._replace(axes=new_axes(c, lanes.shape)), np.asarray(move(lanes))) for c, lanes in absence.items())


def reduced(absence: Absence, axes: tuple[int, ...]) -> Absence:
    """With the axes kept. Where no lane is present the result is absent, if the array ended along another axis."""
    axes = tuple(axis % lanes_of(absence).ndim for axis in axes) if absence else ()
    result = joined(
        (cause._replace(axes=cause.axes.difference(axes)), np.asarray(lanes.all(axes, keepdims=True)))
        for cause, lanes in absence.items()
    )
    if np.any(lanes_of(result) != lanes_of(absence).all(axes, keepdims=True)):
        raise Undefined("no lane is present, though no one edge is the cause")
    return result
