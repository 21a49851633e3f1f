"""A kernel, ready to run on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from cutile.backends.cpu import lockstep
from cutile.backends.cpu.checking import lower_with_checks
from cutile.backends.cpu.frame import Launch, Step
from cutile.backends.cpu.interpreter import LOWERINGS, lower_block
from cutile.backends.cpu.scheduler import run_blocks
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
        columns = range(launch.grid[0])
        with np.errstate(all="ignore"):
            if is_checked():
                run_blocks(lower_with_checks(self._kernel, launch), launch, columns)
            elif len(columns) >= lockstep.MAX_BLOCKS and self._lockstep:
                blocks, body = self._lockstep
                groups = len(columns) // blocks
                run_blocks(body, launch, range(groups))
                run_blocks(self._body, launch, columns[groups * blocks :])
            else:
                run_blocks(self._body, launch, columns)

    @functools.cached_property
    def _lockstep(self) -> tuple[int, Step] | None:
        merged = lockstep.in_lockstep(self._kernel.body)
        return (merged.blocks, lower_block(merged.body, LOWERINGS)) if merged else None


def compile_kernel(kernel: Kernel) -> Program:
    return Program(kernel)
