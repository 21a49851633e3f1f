"""The wording of the faults that both back ends raise."""

from __future__ import annotations

from collections.abc import Sequence

from cutile.base.execution import KernelFault
from cutile.base.location import Location
from cutile.ir import ops
from cutile.ir.aliasing import Aliasing

Index = tuple[int, ...]

MAX_WAITING_BLOCKS = 1 << 14
"""Several times what any GPU holds at once, so a kernel that needs more cannot finish there either."""

OUTSIDE_ARGUMENT = "which lies outside the memory of that argument"


def access_name(op: ops.Access) -> str:
    return f"atomic {op.fn.value}" if isinstance(op, ops.Atomic) else type(op).__name__.lower()


def array_name(op: ops.Access, aliasing: Aliasing) -> str:
    return " or ".join(sorted(f"'{parameter.argument}'" for parameter in aliasing.origins(op)))


def outside_shape(shape: Sequence[int]) -> str:
    return f"outside the shape {tuple(shape)}, with check_bounds=False"


def stray_access(
    op: ops.Access, aliasing: Aliasing, index: Sequence[int], problem: str, block: Index, element: Index
) -> KernelFault:
    message = f"This {access_name(op)} of {array_name(op, aliasing)} names index {list(index)}, {problem}"
    return KernelFault("bounds", message, op.location, block, element)


def stray_list_index(op: ops.ListItem, index: int, length: int, block: Index) -> KernelFault:
    return KernelFault("bounds", f"Index {index} is outside a list of {length} arrays", op.location, block)


def slice_within_byte(op: ops.OffsetPointer, block: Index) -> KernelFault:
    message = f"A slice of a {op.pointer.dtype.pointee} array must start on a byte, at an even element"
    return KernelFault("bounds", message, op.location, block)


def false_assertion(op: ops.Assert, block: Index, element: Index) -> KernelFault:
    message = f"Assertion failed: {op.message}" if op.message else "Assertion failed"
    return KernelFault("assertion", message, op.location, block, element)


def deadlock(waiting_blocks: int, are_too_many: bool, location: Location, block: Index) -> KernelFault:
    if are_too_many:
        message = f"Deadlock: {waiting_blocks} blocks, more than a GPU runs at once, all wait for memory to change"
    else:
        message = f"Deadlock: every unfinished block ({waiting_blocks} in all) waits for memory that none will change"
    return KernelFault("deadlock", message, location, block)
