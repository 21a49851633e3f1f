"""Awkward places for an array to lie in memory."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random

import numpy as np

from cutile.testing.values import Array

_GUARD_BYTES = 64
_VECTOR_BYTES = 16  # the alignment that kernels are specialised on; every allocation of NumPy's has it


@dataclass(frozen=True)
class Layout:
    """A view of a flat array. `offset` is the position of its first element; it and the strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def view_of(self, memory: Array) -> Array:
        strides = [stride * memory.itemsize for stride in self.strides]
        return np.ndarray(self.shape, memory.dtype, memory.view(np.uint8), self.offset * memory.itemsize, strides)

    def reversed(self, axis: int) -> Layout:
        strides = tuple(-stride if each == axis else stride for each, stride in enumerate(self.strides))
        return Layout(self.shape, strides, self.offset + self.strides[axis] * max(self.shape[axis] - 1, 0))

    def memory_size(self, itemsize: int) -> int:
        """Elements up to the last one of the view, and then a guard."""
        reach = sum(
            max(stride, 0) * max(extent - 1, 0) for extent, stride in zip(self.shape, self.strides, strict=True)
        )
        return self.offset + reach + 1 + _GUARD_BYTES // itemsize


def dense_layout(shape: tuple[int, ...]) -> Layout:
    return Layout(shape, tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))))


def random_layout(
    random: Random, shape: tuple[int, ...], itemsize: int, *, may_reverse: bool, may_broadcast: bool
) -> Layout:
    """Row-major and aligned, or by turns permuted, stepped, padded, misaligned, reversed and broadcast.

    Guard elements lie before it. Each choice shrinks to the plain one, if `random` is Hypothesis's.
    """

    def one_in(count: int) -> bool:
        return random.randrange(count) == count - 1

    vector = _VECTOR_BYTES // itemsize
    axes = list(range(len(shape)))[::-1]  # fastest first
    if one_in(4):
        random.shuffle(axes)
    strides, stride = [0] * len(shape), random.choice((2, 3)) if one_in(10) else 1
    for axis in axes:
        if not (may_broadcast and one_in(16)):
            strides[axis] = stride
            stride *= max(shape[axis], 1)
            stride += random.choice((0, 0, 0, -stride % vector, -stride % vector + vector, 1))
    layout = Layout(shape, tuple(strides), _GUARD_BYTES // itemsize + (random.randrange(vector) if one_in(5) else 0))
    for axis in axes:
        if may_reverse and one_in(12):
            layout = layout.reversed(axis)
    return layout
