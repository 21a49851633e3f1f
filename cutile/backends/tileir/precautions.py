"""Keeps a launched kernel off paths on which tileiras 13.5 has given wrong values. Exported bytecode is left alone."""

from __future__ import annotations

import dataclasses

from cutile.analysis.facts import Facts
from cutile.backends.tileir.bytecode import BytecodeVersion
from cutile.backends.tileir.expansion import fits_a_view
from cutile.ir import Kernel, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.rewriting import clone_block


def with_precautions(kernel: Kernel, version: BytecodeVersion) -> Kernel:
    kernel = dataclasses.replace(kernel, body=clone_block(kernel.body, {}))
    _forgo_tma_beside_pointers(kernel, version)
    return _with_coarse_extents(kernel)


def _forgo_tma_beside_pointers(kernel: Kernel, version: BytecodeVersion) -> None:
    """TMA copies run in warps of their own, which tileiras does not always order against accesses by pointer."""
    aliasing, facts = Aliasing(kernel), Facts(kernel)
    changing = [op for op in kernel.body.walk() if isinstance(op, ops.Access) and not aliasing.is_read_only(op)]
    by_view = [op for op in changing if isinstance(op, ops.Load | ops.Store) and fits_a_view(op, facts, version)]
    reached_by_pointer = {each for op in {*changing} - {*by_view} for each in aliasing.alias_sets(op)}
    for op in by_view:
        if not reached_by_pointer.isdisjoint(aliasing.alias_sets(op)):
            op.allow_tma = False


def _with_coarse_extents(kernel: Kernel) -> Kernel:
    """NVIDIA's launcher says only whether 16 divides an extent. Told more, tileiras takes less-tried paths."""
    extents = {extent for op in kernel.body.walk() if isinstance(op, ops.Access) for extent in op.array.shape}
    parameters = (
        dataclasses.replace(each, divisible_by=1) if each.value in extents and each.divisible_by % 16 else each
        for each in kernel.parameters
    )
    return dataclasses.replace(kernel, parameters=tuple(parameters))
