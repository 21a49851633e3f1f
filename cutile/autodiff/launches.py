"""The launches that a derivative would make, on arrays that need not exist."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cutile.portable.call import Output, extents_of
from cutile.runtime import leaves
from cutile.runtime.adapters import ArrayView
from cutile.runtime.kernel import kernel as Kernel

_FIRST_NUMBER = 1 << 12
"""Of a stand-in, beyond those of the arguments."""


class DerivedLaunch(NamedTuple):
    """`kernel.inspect(args)` shows its IR, its CUDA and the compiler's decisions."""

    grid: tuple[int, ...]
    kernel: Kernel
    args: tuple[Any, ...]


class Recorder:
    """A `Launcher` that launches nothing. `allocate` makes its arrays, which by default have no memory."""

    def __init__(self, allocate: Callable[[Output], ArrayView] | None = None) -> None:
        self.launches: list[DerivedLaunch] = []
        self.allocate = allocate or self._stand_in
        self._numbers = itertools.count(_FIRST_NUMBER)

    def __call__(self, grid: Any, kernel: Kernel, values: Sequence[Any], updated: frozenset[int]) -> list[Any]:
        args = tuple(self.allocate(value) if isinstance(value, Output) else value for value in values)
        self.launches.append(DerivedLaunch(tuple(grid), kernel, args))
        return [args[i] for i, value in enumerate(values) if isinstance(value, Output) or i in updated]

    def _stand_in(self, output: Output) -> ArrayView:
        return leaves.stand_in(next(self._numbers), extents_of(output), output.dtype)
