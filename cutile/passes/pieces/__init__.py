"""Splits every tile into pieces whose extents are powers of two, which is all that the GPU back ends know.

    x: f32[4, 80] = load (i, 0)             x0: f32[4, 64] = load (i, 0)
    s: f32[4, 1] = sum x, axis 1      =>    x1: f32[4, 16] = load (i, 4)
                                            s: f32[4, 1] = (sum x0, axis 1) + (sum x1, axis 1)

Assumes valid IR with no `ScaledMma`. Guarantees that every extent is a power of two and that `Concat` joins equal
halves. No result changes, but for the association of reductions, scans and products. Never declines.

    covers       which pieces make up an extent
    splitter     a tile as its pieces, and the ops that treat all pieces alike
    movement     ops that move elements from one piece to another
    combining    reductions, scans and products
    effects      accesses, assertions and printing
    windows      beforehand, turns a slice of a load into a smaller load
"""

from cutile.ir import Block
from cutile.passes.dead_code import remove_dead_code
from cutile.passes.pieces import combining, effects, movement  # noqa: F401  # importing them registers their rules
from cutile.passes.pieces.covers import Covers
from cutile.passes.pieces.splitter import Splitter, needs_splitting
from cutile.passes.pieces.windows import load_slices_directly

__all__ = ["has_other_extents", "pad_tiles", "split_tiles"]


def has_other_extents(body: Block) -> bool:
    """Whether some extent is not a power of two."""
    return any(map(needs_splitting, body.walk()))


def split_tiles(body: Block) -> None:
    load_slices_directly(body, mark_outside=False)
    remove_dead_code(body)
    Splitter(Covers(body)).split(body)


def pad_tiles(body: Block) -> None:
    """Makes each tile one piece, for a back end on which a plain tile access must start inside its array."""
    load_slices_directly(body, mark_outside=True)
    remove_dead_code(body)
    Splitter(Covers(body, pad_only=True)).split(body)
