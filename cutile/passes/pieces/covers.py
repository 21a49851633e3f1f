"""Which pieces make up an extent.

The choice depends on nothing but the extent and the kernel, so tiles of one shape split alike. Pieces descend in size,
so each starts at a multiple of its size, and only the last can have padding: 80 is 64 + 16, 200 is 128 + 64 + 16 with
8 lanes of padding, and 1000 is 1024.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from cutile.base.dtypes import float32, float64
from cutile.ir import Block, Shape, ops

_MAX_PIECES_PER_AXIS = 3
_MAX_PIECES_PER_TILE = 12  # each is a copy of the code
_MIN_PIECE_ELEMS = 4  # one 16-byte access to float32
_FINEST_FRACTION = 8  # a piece below an eighth of the first would leave most threads idle

# The smallest tensor-core instructions that run at full rate (PTX ISA, `wgmma.mma_async`).
_ROW_GRANULE, _COLUMN_GRANULE, _DEPTH_GRANULE_BYTES = 64, 8, 32


class Piece(NamedTuple):
    """A stretch of one axis."""

    start: int
    size: int  # a power of two
    length: int  # the lanes from here to `size` are padding, and may hold anything

    @property
    def stop(self) -> int:
        return self.start + self.length

    @property
    def is_padded(self) -> bool:
        return self.length < self.size


Cell = tuple[Piece, ...]
"""A box within a tile: one piece for each axis."""


def whole(extent: int) -> Piece:
    """The one piece that covers an extent."""
    return Piece(0, 1 << (extent - 1).bit_length(), extent)


def is_power_of_two(extent: int) -> bool:
    return extent.bit_count() == 1


def sizes(cell: Cell) -> Shape:
    return tuple(piece.size for piece in cell)


class Covers:
    def __init__(self, body: Block, *, pad_only: bool = False) -> None:
        self._granules: dict[int, int] = {}
        for extent, granule in _product_granules(body):
            self._granules[extent] = max(granule, self._granules.get(extent, 1))
        shapes = {result.shape for op in body.walk() for result in op.results}
        self._max_pieces = 1 if pad_only else _MAX_PIECES_PER_AXIS
        while any(math.prod(len(self.of(extent)) for extent in shape) > _MAX_PIECES_PER_TILE for shape in shapes):
            self._max_pieces -= 1

    def of(self, extent: int) -> list[Piece]:
        granule = self._granules.get(extent) or max(_MIN_PIECE_ELEMS, whole(extent).size // 2 // _FINEST_FRACTION)
        while (padded := min(extent + -extent % granule, whole(extent).size)).bit_count() > self._max_pieces:
            granule *= 2
        pieces, start = [], 0
        while start < extent:
            size = 1 << (padded - start).bit_length() - 1
            pieces.append(Piece(start, size, min(size, extent - start)))
            start += size
        return pieces

    def cells(self, shape: Shape) -> list[Cell]:
        return list(itertools.product(*map(self.of, shape)))


def _product_granules(body: Block) -> Iterator[tuple[int, int]]:
    """The extents of products on tensor cores, each with the multiple in which the instructions cover it."""
    for op in body.walk():
        if isinstance(op, ops.Mma) and op.a.dtype not in (float32, float64):
            yield op.a.shape[-2], _ROW_GRANULE
            yield op.b.shape[-1], _COLUMN_GRANULE
            yield op.a.shape[-1], _DEPTH_GRANULE_BYTES // op.a.dtype.size_bytes
