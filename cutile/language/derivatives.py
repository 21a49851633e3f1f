"""Differentiation.

These change no value. They matter only when a kernel's gradient is derived.
"""

from __future__ import annotations

from cutile.ir.surrogate import surrogate
from cutile.language.context import builder, operation
from cutile.language.operands import numeric, to_value
from cutile.language.tile import Tile, TileLike


@operation
def stop_gradient(x: TileLike, /) -> Tile:
    """`x`, as a constant to differentiation. `x + ct.stop_gradient(f(x) - x)` is `f(x)` with the derivative of `x`.

    >>> ct.stop_gradient(ct.arange(4))
    [0, 1, 2, 3]
    """
    return Tile(surrogate(builder(), to_value(numeric(x))))


def sloping_as(x: Tile, like: Tile) -> Tile:
    """`x`, with the derivatives of a formula that lacks its special cases. A special case alone would be flat."""
    return Tile(surrogate(builder(), to_value(x), to_value(like, x.dtype, x.shape)))
