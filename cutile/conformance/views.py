"""Descriptions of array arguments, short enough to print in a failure's script."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from cutile.testing.layouts import Layout, dense_layout, random_layout
from cutile.testing.values import Array, Fill, filled

_filled = functools.lru_cache(64)(filled)  # a case is allocated several times


@dataclass(frozen=True)
class Memory:
    """A flat allocation and its first contents. Views of equal memories share one allocation."""

    dtype: str
    size: int
    fill: Fill
    seed: int

    def allocate(self) -> Array:
        return _filled(np.dtype(self.dtype), self.size, self.fill, self.seed).copy()

    def __repr__(self) -> str:
        return f"Memory({self.dtype!r}, {self.size}, {self.fill!r}, seed={self.seed})"


@dataclass(frozen=True)
class View:
    memory: Memory
    layout: Layout
    writable: bool = False

    def __repr__(self) -> str:
        layout = f"Layout({self.layout.shape}, {self.layout.strides}, {self.layout.offset})"
        return f"View({self.memory}, {layout}{', writable=True' * self.writable})"


def view_with(layout: Layout, dtype: str, fill: Fill, seed: int, writable: bool) -> View:
    return View(Memory(dtype, layout.memory_size(np.dtype(dtype).itemsize), fill, seed), layout, writable)


def dense_view(dtype: str, shape: tuple[int, ...], fill: Fill, seed: int, *, writable: bool = False) -> View:
    return view_with(dense_layout(shape), dtype, fill, seed, writable)


def random_view(
    random: Random, dtype: str, shape: tuple[int, ...], fill: Fill, seed: int, *, may_reverse: bool, writable: bool
) -> View:
    itemsize = np.dtype(dtype).itemsize
    layout = random_layout(random, shape, itemsize, may_reverse=may_reverse, may_broadcast=not writable)
    return view_with(layout, dtype, fill, seed, writable)


def allocate(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with fresh NumPy arrays for the views."""
    memories = {memory: memory.allocate() for memory in {view.memory for view in views_among(arguments.values())}}

    def array_for(view: View) -> Array:
        array = view.layout.view_of(memories[view.memory])
        array.flags.writeable = view.writable
        return array

    return {name: array_for(value) if isinstance(value, View) else value for name, value in arguments.items()}


def views_among(arguments: Iterable[Any]) -> list[View]:
    return [argument for argument in arguments if isinstance(argument, View)]
