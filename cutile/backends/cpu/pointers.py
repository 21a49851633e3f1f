"""A pointer carries its *owner*, the argument that it came from, so that any access can be checked against that.

In a register it is 128 bits: the owner's tag above the address. LLVM folds the tag away wherever it is known.
"""

from __future__ import annotations

from cutile.backends.cpu.llvm.lanes import Lanes
from cutile.base.dtypes import DType


def owner_tag(position: int, rank: int = 0, dtype: DType | None = None) -> int:
    """Of an array argument, by its position among the binary parameters. A list's table has no rank or dtype."""
    return position | rank << 16 | (dtype.bitwidth if dtype else 0) << 24


def item_tag(table_tag: Lanes, index: Lanes, rank: int, dtype: DType) -> Lanes:
    return table_tag | owner_tag(0, rank, dtype) | index + 1 << 32


def position_in(tag: Lanes) -> Lanes:
    return tag & 0xFFFF


def make_pointer(address: Lanes, tag: Lanes) -> Lanes:
    return address.to("i128", signed=False) | tag.to("i128", signed=False).binary("shl", 64)


def address_of(pointer: Lanes) -> Lanes:
    return pointer.to("i64")


def owner_of(pointer: Lanes) -> Lanes:
    return pointer.unsigned_shift(64).to("i64")


def target_of(pointer: Lanes) -> Lanes:
    """As one of LLVM's pointers."""
    return address_of(pointer).converted("inttoptr", "ptr")
