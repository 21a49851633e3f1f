"""Atomic operations.

They index as `gather` does, apply each active element's update once, in no particular order, and give the previous
values. `memory_order` is anything but `WEAK`, and `memory_scope` is `BLOCK`, `DEVICE` or `SYS`.

| Operation | Array dtypes, besides 32-bit and 64-bit integers | Update |
|---|---|---|
| add | float16, bfloat16, float32, float64, complex64, complex128 | cast implicitly |
| max, min, xchg, cas | float32, float64 | cast implicitly |
| and, or, xor | | exactly the array's dtype |
"""

from __future__ import annotations

from cutile.base.enums import MemoryOrder, MemoryScope
from cutile.ir import AtomicFn
from cutile.language import access
from cutile.language.access import Elements
from cutile.language.array import Array, strided_of
from cutile.language.context import operation
from cutile.language.tile import Integers, Tile, TileLike


def _elements(array: Array, indices: Integers, mask: TileLike | None, check_bounds: bool) -> Elements:
    return Elements(strided_of(array), indices, mask, **access.options(check_bounds))


@operation
def atomic_add(
    array: Array,
    indices: Integers,
    update: TileLike,
    /,
    *,
    mask: TileLike | None = None,
    check_bounds: bool = True,
    memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope | str = MemoryScope.DEVICE,
) -> Tile:
    """Adds `update` to each element.

    >>> ct.atomic_add(vector, ct.arange(4), 2), ct.load(vector, 0, 4)
    ([0, 1, 2, 3], [2, 3, 4, 5])
    """
    return _elements(array, indices, mask, check_bounds).atomic(AtomicFn.ADD, update, memory_order, memory_scope)


@operation
def atomic_max(
    array: Array,
    indices: Integers,
    update: TileLike,
    /,
    *,
    mask: TileLike | None = None,
    check_bounds: bool = True,
    memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope | str = MemoryScope.DEVICE,
) -> Tile:
    """Keeps the greater of each element and `update`. Floats go by sign and magnitude, so a positive NaN wins.

    >>> ct.atomic_max(vector, ct.arange(4), 2), ct.load(vector, 0, 4)
    ([0, 1, 2, 3], [2, 2, 2, 3])
    """
    return _elements(array, indices, mask, check_bounds).atomic(AtomicFn.MAX, update, memory_order, memory_scope)


@operation
def atomic_min(
    array: Array,
    indices: Integers,
    update: TileLike,
    /,
    *,
    mask: TileLike | None = None,
    check_bounds: bool = True,
    memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope | str = MemoryScope.DEVICE,
) -> Tile:
    """Keeps the lesser of each element and `update`. Floats go by sign and magnitude, so a negative NaN wins.

    >>> ct.atomic_min(vector, ct.arange(4), 2), ct.load(vector, 0, 4)
    ([0, 1, 2, 3], [0, 1, 2, 2])
    """
    return _elements(array, indices, mask, check_bounds).atomic(AtomicFn.MIN, update, memory_order, memory_scope)


@operation
def atomic_and(
    array: Array,
    indices: Integers,
    update: TileLike,
    /,
    *,
    mask: TileLike | None = None,
    check_bounds: bool = True,
    memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope | str = MemoryScope.DEVICE,
) -> Tile:
    """Clears the bits of each element that `update` lacks.

    >>> ct.atomic_and(vector, ct.arange(4), 2), ct.load(vector, 0, 4)
    ([0, 1, 2, 3], [0, 0, 2, 2])
    """
    return _elements(array, indices, mask, check_bounds).atomic(AtomicFn.AND, update, memory_order, memory_scope)


@operation
def atomic_or(
    array: Array,
    indices: Integers,
    update: TileLike,
    /,
    *,
    mask: TileLike | None = None,
    check_bounds: bool = True,
    memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope | str = MemoryScope.DEVICE,
) -> Tile:
    """Sets the bits of each element that `update` has.

    >>> ct.atomic_or(vector, ct.arange(4), 2), ct.load(vector, 0, 4)
    ([0, 1, 2, 3], [2, 3, 2, 3])
    """
    return _elements(array, indices, mask, check_bounds).atomic(AtomicFn.OR, update, memory_order, memory_scope)


@operation
def atomic_xor(
    array: Array,
    indices: Integers,
    update: TileLike,
    /,
    *,
    mask: TileLike | None = None,
    check_bounds: bool = True,
    memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope | str = MemoryScope.DEVICE,
) -> Tile:
    """Flips the bits of each element that `update` has.

    >>> ct.atomic_xor(vector, ct.arange(4), 2), ct.load(vector, 0, 4)
    ([0, 1, 2, 3], [2, 3, 0, 1])
    """
    return _elements(array, indices, mask, check_bounds).atomic(AtomicFn.XOR, update, memory_order, memory_scope)


@operation
def atomic_xchg(
    array: Array,
    indices: Integers,
    update: TileLike,
    /,
    *,
    mask: TileLike | None = None,
    check_bounds: bool = True,
    memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope | str = MemoryScope.DEVICE,
) -> Tile:
    """Replaces each element by `update`.

    >>> ct.atomic_xchg(vector, ct.arange(4), 2), ct.load(vector, 0, 4)
    ([0, 1, 2, 3], [2, 2, 2, 2])
    """
    return _elements(array, indices, mask, check_bounds).atomic(AtomicFn.XCHG, update, memory_order, memory_scope)


@operation
def atomic_cas(
    array: Array,
    indices: Integers,
    expected: TileLike,
    desired: TileLike,
    /,
    *,
    mask: TileLike | None = None,
    check_bounds: bool = True,
    memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope | str = MemoryScope.DEVICE,
) -> Tile:
    """Replaces each element whose bits equal `expected` by `desired`. An inactive element gives `expected`.

    >>> ct.atomic_cas(vector, ct.arange(4), 2, 9), ct.load(vector, 0, 4)
    ([0, 1, 2, 3], [0, 1, 9, 3])
    """
    elements = _elements(array, indices, mask, check_bounds)
    return elements.atomic(AtomicFn.CAS, desired, memory_order, memory_scope, expected)
