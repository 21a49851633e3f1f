"""A kernel, ready to be interpreted."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from cutile.backends.interpreter import checking
from cutile.backends.interpreter.frame import Launch, Step
from cutile.backends.interpreter.lowering import LOWERINGS, lower_block
from cutile.backends.interpreter.ownership_checks import OwnershipChecks
from cutile.backends.interpreter.probes import Probe, insert_checks, lower_probe
from cutile.backends.interpreter.scheduler import run_blocks
from cutile.backends.interpreter.tiles import scalar
from cutile.base import forks
from cutile.base.execution import is_checked
from cutile.ir import Kernel
from cutile.ir.checkpoint import Checkpoint, first_breakpoint
from cutile.ir.rewriting import clone_kernel

_one_launch_at_a_time = forks.Lock()
"""An atomic takes several calls of NumPy, and a deadlock is plain only if no other thread's launch can end it."""


class Program:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        guarded = clone_kernel(kernel)
        insert_checks(guarded.body, OwnershipChecks(guarded).check_before)
        self._body = _lower(guarded)

    def run(self, grid: Sequence[int], arguments: Sequence[bool | int | float]) -> None:
        """Runs every block to its end. `arguments` are the binary parameters, with addresses as ints."""
        values = (parameter.value for parameter in self._kernel.parameters)
        tiles = {value: scalar(argument, value.dtype) for value, argument in zip(values, arguments, strict=True)}
        with _one_launch_at_a_time, np.errstate(all="ignore"):
            run_blocks(self._checked_body() if is_checked() else self._body, Launch((*grid, 1, 1, 1)[:3], tiles))

    def _checked_body(self) -> Step:
        checking.instrument(kernel := clone_kernel(self._kernel))
        return _lower(kernel)


def _lower(kernel: Kernel) -> Step:
    lowerings = {**LOWERINGS, Probe: lower_probe}
    if first_breakpoint(kernel):
        from cutile.backends.interpreter.debugger import lower_checkpoint  # pdb takes a while to import

        lowerings[Checkpoint] = functools.partial(lower_checkpoint, OwnershipChecks(kernel))
    return lower_block(kernel.body, lowerings)


def compile_kernel(kernel: Kernel) -> Program:
    return Program(kernel)
