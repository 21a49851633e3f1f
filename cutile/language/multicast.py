"""Multicast.

These names exist so that programs import, but each raises `TileUnsupportedFeatureError`: writing to the memory of
several GPUs at once is not implemented.
"""

from __future__ import annotations

from typing import NoReturn

from cutile.base.enums import MemoryOrder
from cutile.base.errors import TileUnsupportedFeatureError
from cutile.language.context import operation
from cutile.language.tile import Integers, TileLike


def unsupported(what: str) -> TileUnsupportedFeatureError:
    return TileUnsupportedFeatureError(
        f"{what} needs multicast memory across several Blackwell GPUs, which cutile does not support; "
        "store to each GPU's array in turn, or use a collective library"
    )


def _refuse(self: object) -> NoReturn:
    raise unsupported("A MulticastArray")


class MulticastArray:
    """An array with a copy on each of several GPUs."""

    __init__ = _refuse
    dtype = ndim = shape = strides = property(_refuse)


def multicast_array_from_torch_symmetric_memory(tensor: object, group: str) -> MulticastArray:
    raise unsupported("multicast_array_from_torch_symmetric_memory()")


@operation
def multicast_store(
    array: MulticastArray,
    index: Integers,
    tile: TileLike,
    /,
    *,
    check_bounds: bool = True,
    memory_order: MemoryOrder = MemoryOrder.RELAXED,
) -> None:
    raise unsupported("multicast_store()")


@operation
def multicast_atomic_store_add(
    array: MulticastArray,
    index: Integers,
    update: TileLike,
    /,
    *,
    check_bounds: bool = True,
    memory_order: MemoryOrder = MemoryOrder.RELAXED,
) -> None:
    raise unsupported("multicast_atomic_store_add()")


@operation
def multicast_atomic_store_max(
    array: MulticastArray,
    index: Integers,
    update: TileLike,
    /,
    *,
    check_bounds: bool = True,
    memory_order: MemoryOrder = MemoryOrder.RELAXED,
) -> None:
    raise unsupported("multicast_atomic_store_max()")


@operation
def multicast_atomic_store_min(
    array: MulticastArray,
    index: Integers,
    update: TileLike,
    /,
    *,
    check_bounds: bool = True,
    memory_order: MemoryOrder = MemoryOrder.RELAXED,
) -> None:
    raise unsupported("multicast_atomic_store_min()")


@operation
def multicast_atomic_store_and(
    array: MulticastArray,
    index: Integers,
    update: TileLike,
    /,
    *,
    check_bounds: bool = True,
    memory_order: MemoryOrder = MemoryOrder.RELAXED,
) -> None:
    raise unsupported("multicast_atomic_store_and()")


@operation
def multicast_atomic_store_or(
    array: MulticastArray,
    index: Integers,
    update: TileLike,
    /,
    *,
    check_bounds: bool = True,
    memory_order: MemoryOrder = MemoryOrder.RELAXED,
) -> None:
    raise unsupported("multicast_atomic_store_or()")


@operation
def multicast_atomic_store_xor(
    array: MulticastArray,
    index: Integers,
    update: TileLike,
    /,
    *,
    check_bounds: bool = True,
    memory_order: MemoryOrder = MemoryOrder.RELAXED,
) -> None:
    raise unsupported("multicast_atomic_store_xor()")
