"""Overlaps the fetching of the next tile with the arithmetic on this one.

A kernel such as a softmax first waits for memory, in a cheap loop, and then leaves memory idle through a costly one.
So each load guesses that its next tile lies as far on from this one as this lies from the last, be that in the next
iteration or in the next block. The next costly loop over a tile of that shape then asks for it, a vector at a time.
"""

from __future__ import annotations

import dataclasses

from cutile.backends.cpu.llvm import flow, memory
from cutile.backends.cpu.tiles import Buffer, Point, Tile

_COSTLY_FORMULA = 16


def next_tile(loaded: Buffer) -> Buffer:
    """The first guess is wild, which does a prefetch no harm."""
    address, previous = loaded.pointer.converted("ptrtoint", "i64"), flow.Variable(loaded.pointer.function, "i64")
    last = previous.get()
    previous.set(address)
    distance = address - last.computed(f"freeze {last.typed}")
    return dataclasses.replace(loaded, pointer=memory.advance(loaded.pointer, "i8", distance))


def take_for(computed: Tile, wanted: list[Buffer]) -> list[Buffer]:
    """Removes the tiles that the loop over this one is to prefetch, and gives them in its shape."""
    taken = [tile for tile in wanted if computed.cost >= _COSTLY_FORMULA and tile.long_extents == computed.long_extents]
    wanted[:] = [tile for tile in wanted if tile not in taken]
    return [tile.with_unit_axes_of(computed.shape) for tile in taken]


def prefetch(tiles: list[Buffer], point: Point) -> None:
    for tile in tiles:
        memory.prefetch(memory.advance(tile.pointer, tile.kind, tile.offset(point.first)))
