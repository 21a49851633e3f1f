"""Checked execution: the plain interpreter, run on a copy of the kernel that has probes between its ops."""

from __future__ import annotations

from cutile.backends.cpu.checking.bounds import Bounds
from cutile.backends.cpu.checking.poison import track_poison
from cutile.backends.cpu.checking.probes import Probe, lower_probe
from cutile.backends.cpu.checking.races import RaceDetector
from cutile.backends.cpu.frame import Launch, Step
from cutile.backends.cpu.interpreter import LOWERINGS, lower_block
from cutile.ir import Kernel
from cutile.ir.aliasing import Aliasing
from cutile.ir.rewriting import all_blocks, clone_block


def lower_with_checks(kernel: Kernel, launch: Launch) -> Step:
    """The step for one launch, whose history it keeps."""
    kernel = Kernel(kernel.name, kernel.parameters, clone_block(kernel.body, {}))
    aliasing = Aliasing(kernel)
    checkers = Bounds(kernel, aliasing, launch), RaceDetector(kernel, aliasing)
    track_poison(kernel.body)
    for block in all_blocks(kernel.body):
        old_ops, block.ops = block.ops, []
        for op in old_ops:
            block.ops += [Probe(check) for checker in checkers if (check := checker.check_before(op))]
            block.ops.append(op)
    return lower_block(kernel.body, {**LOWERINGS, Probe: lower_probe})
