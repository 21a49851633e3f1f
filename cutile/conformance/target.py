"""What is being tested: an implementation of the language, and a way to launch its kernels."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from cutile.testing import values
from cutile.testing.frameworks import framework_named

IMPLEMENTATIONS = ("cutile", "cuda.tile")

_BLOCKS_PER_SM = 32
GPU_RESIDENT_BLOCKS = 192 * _BLOCKS_PER_SM  # of the largest GPU


@dataclass(frozen=True)
class Target:
    """`run(kernel, grid, *args)` launches on NumPy arrays, which hold the results when it returns.

    `recipe` is the Python that makes the same `target` in a failure's script.
    """

    name: str
    ct: ModuleType
    run: Callable[..., object]
    recipe: str
    dtypes: tuple[str, ...] = values.ALL
    takes_negative_strides: bool = True
    is_hopper_or_later: bool = True
    resident_blocks: int = 4 * _BLOCKS_PER_SM  # at least as many as run at once, on an emulated GPU
    options: dict[str, str] = field(default_factory=dict)  # for every kernel

    @property
    def is_cutile(self) -> bool:
        """Only cutile is held to its own additions: any extents, absent lanes, arguments that overlap, and more."""
        return self.ct.__name__ == "cutile"

    @staticmethod
    def named(implementation: str = "cutile", framework: str = "numpy", backend: str | None = None) -> Target:
        ct, arrays = importlib.import_module(implementation), framework_named(framework)

        def run(kernel: Any, grid: tuple[int, ...], *args: Any) -> None:
            arrays.launch(ct.launch, kernel, grid, args)

        recipe = f"from {__package__} import Target\n\ntarget = Target.named{(implementation, framework, backend)}"
        capability = arrays.capability() or (9, 0)
        return Target(
            f"{implementation} on {framework}",
            ct,
            run,
            recipe,
            tuple(name for name in arrays.dtypes if name not in values.FLOAT8 or capability >= (8, 9)),
            takes_negative_strides=arrays.has_negative_strides and implementation == "cutile",
            is_hopper_or_later=capability >= (9, 0),
            resident_blocks=GPU_RESIDENT_BLOCKS if arrays.capability() else Target.resident_blocks,
            options={"backend": backend} if backend else {},
        )

    def having(self, dtypes: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in dtypes if name in self.dtypes)
