"""Chooses between inline code and its fallback.

Assumes valid IR, and never declines. Guarantees that no `InlineCode` has a fallback, and leaves the loser as dead code.
"""

from __future__ import annotations

from cutile.ir import Kernel
from cutile.ir.inline_code import InlineCode
from cutile.ir.rewriting import rewrite_kernel


def use_fallbacks(kernel: Kernel) -> None:
    if any(isinstance(op, InlineCode) for op in kernel.body.walk()):
        rewrite_kernel(kernel, lambda builder, op: op.fallback if isinstance(op, InlineCode) else None)


def drop_fallbacks(kernel: Kernel) -> None:
    for op in kernel.body.walk():
        if isinstance(op, InlineCode):
            op.fallback = None
