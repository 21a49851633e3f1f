"""Chooses between inline code and its fallback.

Assumes valid IR, and never declines. Guarantees that no `InlineCode` has a fallback, and leaves the loser as dead code.
"""

from __future__ import annotations

from cutile.ir import Block
from cutile.ir.inline_code import InlineCode
from cutile.ir.rewriting import rewrite


def use_fallbacks(block: Block) -> None:
    if any(isinstance(op, InlineCode) for op in block.walk()):
        rewrite(block, lambda builder, op: op.fallback if isinstance(op, InlineCode) else None)


def drop_fallbacks(block: Block) -> None:
    for op in block.walk():
        if isinstance(op, InlineCode):
            op.fallback = None
