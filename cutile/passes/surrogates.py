"""Removes what only differentiation needs.

Assumes valid IR, and never declines. Guarantees that no `Surrogate` is left.
"""

from __future__ import annotations

from cutile.ir import Kernel
from cutile.ir.rewriting import rewrite_kernel
from cutile.ir.surrogate import Surrogate


def remove_surrogates(kernel: Kernel) -> None:
    if any(isinstance(op, Surrogate) for op in kernel.body.walk()):
        rewrite_kernel(kernel, lambda builder, op: op.source if isinstance(op, Surrogate) else None)
