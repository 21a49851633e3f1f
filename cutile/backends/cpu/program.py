"""A kernel, ready to run on the CPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cutile.backends.cpu.checking import lower_with_checks
from cutile.backends.cpu.frame import Launch
from cutile.backends.cpu.interpreter import LOWERINGS, lower_block
from cutile.backends.cpu.scheduler import run_grid
from cutile.backends.cpu.tiles import scalar
from cutile.base.execution import is_checked
from cutile.ir import Kernel


class Program:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._body = lower_block(kernel.body, LOWERINGS)

    def run(self, grid: Sequence[int], arguments: Sequence[bool | int | float]) -> None:
        """Runs every block to its end. `arguments` are the binary parameters, with addresses as ints."""
        values = (parameter.value for parameter in self._kernel.parameters)
        tiles = {value: scalar(argument, value.dtype) for value, argument in zip(values, arguments, strict=True)}
        launch = Launch((*grid, 1, 1, 1)[:3], tiles)
        with np.errstate(all="ignore"):
            run_grid(lower_with_checks(self._kernel, launch) if is_checked() else self._body, launch)


def compile_kernel(kernel: Kernel) -> Program:
    return Program(kernel)
