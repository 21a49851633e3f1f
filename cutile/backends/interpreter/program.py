"""A kernel, ready to be interpreted."""

from __future__ import annotations

import dataclasses
import functools
import os
import threading
from collections.abc import Sequence

import numpy as np

from cutile.backends.interpreter import checking, lockstep
from cutile.backends.interpreter.frame import Launch, Step
from cutile.backends.interpreter.guards import Guards
from cutile.backends.interpreter.lowering import LOWERINGS, lower_block
from cutile.backends.interpreter.probes import Probe, insert_checks, lower_probe
from cutile.backends.interpreter.scheduler import run_blocks
from cutile.backends.interpreter.tiles import scalar
from cutile.base.execution import is_checked
from cutile.ir import Kernel
from cutile.ir.rewriting import clone_block

_one_launch_at_a_time = threading.RLock()
"""An atomic takes several calls of NumPy, and a deadlock is plain only if no other thread's launch can end it."""


def _renew_lock() -> None:
    global _one_launch_at_a_time
    _one_launch_at_a_time = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Program:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def run(self, grid: Sequence[int], arguments: Sequence[bool | int | float]) -> None:
        """Runs every block to its end. `arguments` are the binary parameters, with addresses as ints."""
        values = (parameter.value for parameter in self._kernel.parameters)
        tiles = {value: scalar(argument, value.dtype) for value, argument in zip(values, arguments, strict=True)}
        launch = Launch((*grid, 1, 1, 1)[:3], tiles)
        columns = range(launch.grid[0])
        with _one_launch_at_a_time, np.errstate(all="ignore"):
            if is_checked():
                checking.instrument(kernel := self._copy())
                run_blocks(_lower(kernel), launch, columns)
            elif len(columns) >= lockstep.MAX_BLOCKS and self._lockstep:
                blocks, body = self._lockstep
                groups = len(columns) // blocks
                run_blocks(body, launch, range(groups))
                run_blocks(self._body, launch, columns[groups * blocks :])
            else:
                run_blocks(self._body, launch, columns)

    def _copy(self) -> Kernel:
        return dataclasses.replace(self._kernel, body=clone_block(self._kernel.body, {}))

    @functools.cached_property
    def _body(self) -> Step:
        kernel = self._copy()
        insert_checks(kernel.body, Guards(kernel).check_before)
        return _lower(kernel)

    @functools.cached_property
    def _lockstep(self) -> tuple[int, Step] | None:
        if any(map(Guards(self._kernel).check_before, self._kernel.body.walk())):
            return None
        merged = lockstep.in_lockstep(self._kernel.body)
        return (merged.blocks, lower_block(merged.body, LOWERINGS)) if merged else None


def _lower(kernel: Kernel) -> Step:
    return lower_block(kernel.body, {**LOWERINGS, Probe: lower_probe})


def compile_kernel(kernel: Kernel) -> Program:
    return Program(kernel)
