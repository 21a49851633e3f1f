"""Which memory belongs to each argument, and which accesses cannot leave it.

A GPU trusts a kernel's slices, raw offsets and list indices. On the host a wrong one would corrupt the user's
process, so an access is checked against its argument unless its array *is* that argument. A read may touch any
byte from the argument's lowest element to its highest. A write must hit an element, because the gaps of a strided
view belong to someone else.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from cutile.base.dtypes import int64, integer_range
from cutile.ir import ArrayRef, Kernel, Parameter, Value, ops


@dataclass(frozen=True)
class ArrayArgument:
    position: int  # of the pointer among the binary parameters; the extents and then the strides follow it
    pointer: Parameter
    shape: tuple[Parameter, ...]
    strides: tuple[Parameter, ...]


@dataclass(frozen=True)
class ListArgument:
    position: int  # of the table; the length follows it
    table: Parameter
    length: Parameter


class Ownership:
    def __init__(self, kernel: Kernel) -> None:
        self.arrays: dict[Value, ArrayArgument] = {}
        """By the pointer."""
        self.lists: dict[Value, ListArgument] = {}
        """By the table."""
        for _, group in itertools.groupby(enumerate(kernel.parameters), lambda item: item[1].argument):
            (position, *_), (first, *numbers) = zip(*group, strict=True)
            rank, is_list = divmod(len(numbers), 2)
            if first.value.dtype.pointee and is_list:
                self.lists[first.value] = ListArgument(position, first, numbers[0])
            elif first.value.dtype.pointee:
                self.arrays[first.value] = ArrayArgument(position, first, (*numbers[:rank],), (*numbers[rank:],))

    def is_whole_argument(self, array: ArrayRef) -> bool:
        """Whether the array is an argument with its axes in any order, so that its own bounds are check enough."""
        argument = self.arrays.get(array.pointer)
        if argument is None:
            return False
        unmatched = list(zip(argument.shape, argument.strides, strict=True))
        for extent, stride in zip(array.shape, array.strides, strict=True):
            twin = next((axis for axis in unmatched if _is(extent, axis[0]) and _is(stride, axis[1])), None)
            if twin is None:
                return False
            unmatched.remove(twin)
        return not unmatched


def is_raw(array: ArrayRef) -> bool:
    """Raw memory poses as the longest vector, but its offsets may be negative."""
    return [ops.constant_of(extent) for extent in array.shape] == [integer_range(int64)[-1]]


def promises_bounds(op: ops.Access) -> bool:
    """Whether it is a fault if an active element's index is outside the array's shape."""
    return isinstance(op, ops.IndexedAccess) and not op.check_bounds and not is_raw(op.array)


def base_pointer(pointer: Value) -> Value:
    """The pointer that this one was computed from, as far back as straight-line code shows."""
    while True:
        match pointer.producer:
            case ops.OffsetPointer(pointer=source) | ops.Assume(source) | ops.Bitcast(source):
                pointer = source
            case _:
                return pointer


def _is(value: Value, parameter: Parameter) -> bool:
    if isinstance(value.producer, ops.Cast) and value.dtype is int64:
        value = value.producer.source
    return value is parameter.value or (parameter.constant is not None and ops.constant_of(value) == parameter.constant)
