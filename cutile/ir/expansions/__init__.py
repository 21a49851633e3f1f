"""Elementwise functions written in terms of simpler ones, for a back end whose library lacks them."""

from __future__ import annotations

from collections.abc import Callable, Collection

from cutile.base.dtypes import float32, float64
from cutile.ir import ops
from cutile.ir.builder import Builder
from cutile.ir.core import Block, Op, Value
from cutile.ir.expansions import bits, elementary, special
from cutile.ir.functions import Fn
from cutile.ir.rewriting import rewrite
from cutile.ir.terms import Term

EXPANSIONS: dict[Fn, Callable[..., Term]] = bits.EXPANSIONS | elementary.EXPANSIONS | special.EXPANSIONS


def expand_functions(block: Block, lacking: Collection[Fn]) -> None:
    """Replaces each use of these functions, which must be among `EXPANSIONS`, by ops that use none of them."""

    def rule(builder: Builder, op: Op) -> Value | None:
        if not (isinstance(op, ops.Elementwise) and op.fn in lacking):
            return None
        with builder.inside(Block()) as expansion:
            expansion.yields = (expand(builder, op.fn, *op.inputs),)
        rewrite(expansion, rule)
        builder.block.ops += expansion.ops
        return expansion.yields[0]

    rewrite(block, rule)


def expand(builder: Builder, fn: Fn, *inputs: Value) -> Value:
    """The function's result, from ops that may have expansions of their own."""
    dtype = working = inputs[0].dtype
    if dtype.is_float:
        working = float64 if dtype is float64 or fn in special.EXPANSIONS else float32
    return EXPANSIONS[fn](*(Term(builder, value).cast(working) for value in inputs)).cast(dtype).value
