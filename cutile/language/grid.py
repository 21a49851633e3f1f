"""Blocks and the grid."""

from __future__ import annotations

from cutile.base.dtypes import int32
from cutile.base.errors import TileTypeError
from cutile.ir import ops
from cutile.language import checks
from cutile.language.context import builder, operation
from cutile.language.operands import constant_of, to_value
from cutile.language.tile import Integer, Scalar, Tile


def _grid_axis(axis: object) -> int:
    if (number := checks.integer(axis, "A grid axis")) not in range(3):
        raise TileTypeError(f"A grid axis must be 0, 1 or 2, not {number}")
    return number


@operation
def bid(axis: int) -> Integer:
    """This block's int32 index along axis 0, 1 or 2 of the grid.

    >>> ct.bid(0)
    0
    """
    return Tile(builder().value(ops.BlockIndex(_grid_axis(axis)), int32))


@operation
def num_blocks(axis: int) -> Integer:
    """The int32 extent of the grid along axis 0, 1 or 2.

    >>> ct.num_blocks(2)
    1
    """
    return Tile(builder().value(ops.GridExtent(_grid_axis(axis)), int32))


@operation
def assume_divisible_by(x: Scalar, divisor: int) -> Integer:
    """The integer scalar `x`, with a promise that can widen memory accesses. A false one is undefined behaviour.

    >>> ct.assume_divisible_by(vector.shape[0], 4)
    8
    """
    x = checks.integer_operand(checks.scalar(x, "`x`"), "`x`")
    if (divisor := checks.integer(divisor, "The divisor")) < 1:
        raise TileTypeError(f"The divisor must be positive, not {divisor}")
    if (known := constant_of(x)) is None:
        value = to_value(x)
        return Tile(builder().value(ops.Assume(value, divisor), value.dtype))
    if known % divisor:
        raise TileTypeError(f"The constant {known} is not divisible by {divisor}")
    return x


@operation
def grid_dependency_control_wait() -> None:
    """Waits until the preceding kernel in the stream has finished, and its writes are visible.

    A kernel that is launched with `programmatic_dependent_launch=True` must call this before it reads them.

    >>> ct.grid_dependency_control_wait()
    """
    builder().add(ops.WaitForPreviousGrid())


@operation
def grid_dependency_control_launch_dependents() -> None:
    """Lets the next kernel in the stream start early, if it was launched to. It publishes no writes.

    >>> ct.grid_dependency_control_launch_dependents()
    """
    builder().add(ops.LaunchNextGrid())
