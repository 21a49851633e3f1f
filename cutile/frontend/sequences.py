"""What can be taken apart at compile time: a tuple, a range of constants, or a tile along its first axis."""

from __future__ import annotations

from typing import Any

from cutile.base.errors import TileTypeError
from cutile.frontend.frame import Frame
from cutile.frontend.ranges import Range
from cutile.language.protocol import Tile, describe

_MAX_ROWS = 256


def items_of(frame: Frame, value: object) -> tuple[Any, ...] | None:
    """None for any other value."""
    if isinstance(value, Range) and (numbers := value.as_constant()) is not None:
        frame.compilation.spend(len(numbers))
        return tuple(numbers)
    if isinstance(value, Tile) and value.shape:
        if len(value) > _MAX_ROWS:
            raise TileTypeError(
                f"At most {_MAX_ROWS} rows can be taken one by one, not those of {describe(value)}; "
                "work on the whole tile, or loop over range() and index"
            )
        frame.compilation.spend(len(value))
        return tuple(value[i] for i in range(len(value)))
    return value if isinstance(value, tuple) else None
