"""The one op that exists only for differentiation. No back end sees it."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.ir.builder import Builder
from cutile.ir.core import TileType, Value
from cutile.ir.traits import Pointwise
from cutile.ir.verifier import require, result_types


@dataclass(eq=False)
class Surrogate(Pointwise):
    """The value of `source`, with the derivative of `like`. Without a `like`, the derivative is zero."""

    SPECULATABLE = True

    source: Value
    like: Value | None = None


def surrogate(builder: Builder, source: Value, like: Value | None = None) -> Value:
    return builder.value(Surrogate(source, like), source.dtype, source.shape)


@result_types.register
def _result_types(op: Surrogate) -> list[TileType]:
    require(op.like is None or op.like.type == op.source.type, "both tiles have one type")
    return [op.source.type]
