"""Passes a Python float as a float32 where the kernel needs no more of it, so that no thread has to convert it.

Assumes that no pass has run. Guarantees that no result changes, if the caller rounds the arguments that it is told to.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from cutile.base.dtypes import float32
from cutile.ir import Kernel, Op, TileType, Value, ops
from cutile.ir.rewriting import rewrite, use_counts


def narrow_double_parameters(kernel: Kernel) -> tuple[int, ...]:
    """Gives the positions of the binary parameters that have become float32."""
    if not any(parameter.is_double for parameter in kernel.parameters):
        return ()
    uses = use_counts(kernel.body)
    casts = [op for op in kernel.body.walk() if isinstance(op, ops.Cast) and not op.rounding]
    roundings: dict[Op, Value] = {op: op.source for op in casts if op.result.dtype is float32}
    uses.subtract(roundings.values())
    positions = tuple(i for i, p in enumerate(kernel.parameters) if p.is_double and not uses[p.value])
    narrow = {p.value: Value(TileType(float32), p.value.name) for p in map(kernel.parameters.__getitem__, positions)}
    rewrite(kernel.body, lambda builder, op: narrow.get(roundings[op]) if op in roundings else None)
    kernel.parameters = tuple(
        dataclasses.replace(p, value=narrow[p.value], is_double=False) if p.value in narrow else p
        for p in kernel.parameters
    )
    return positions


def narrowed_with(kernel: Kernel, words: Sequence[int]) -> list[int]:
    """Narrows the parameters of a kernel whose arguments are known, and gives their words as it then takes them."""
    narrowed = list(words)
    with np.errstate(over="ignore"):
        for i in narrow_double_parameters(kernel):
            narrowed[i] = int(np.uint64(words[i]).view(np.float64).astype(np.float32).view(np.uint32))
    return narrowed
