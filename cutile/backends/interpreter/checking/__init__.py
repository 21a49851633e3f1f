"""Checked execution: the plain interpreter, run on a copy of the kernel that has probes between its ops."""

from __future__ import annotations

import functools

from cutile.backends.interpreter.checking import bounds
from cutile.backends.interpreter.checking.poison import track_poison
from cutile.backends.interpreter.checking.races import RaceDetector
from cutile.backends.interpreter.ownership_checks import OwnershipChecks
from cutile.backends.interpreter.probes import insert_checks
from cutile.ir import Kernel
from cutile.ir.aliasing import Aliasing


def instrument(kernel: Kernel) -> None:
    """Adds the checks, and those of a plain launch. They keep a history, so the kernel is then good for one launch."""
    ownership, races = OwnershipChecks(kernel), RaceDetector(kernel, Aliasing(kernel))
    track_poison(kernel.body)
    insert_checks(
        kernel.body, functools.partial(bounds.check_before, ownership), ownership.check_before, races.check_before
    )
