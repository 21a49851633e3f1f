"""Removes what only differentiation needs.

Assumes valid IR, and never declines. Guarantees that no `Surrogate` is left.
"""

from __future__ import annotations

from cutile.ir import Block
from cutile.ir.rewriting import rewrite
from cutile.ir.surrogate import Surrogate


def remove_surrogates(block: Block) -> None:
    if any(isinstance(op, Surrogate) for op in block.walk()):
        rewrite(block, lambda builder, op: op.source if isinstance(op, Surrogate) else None)
