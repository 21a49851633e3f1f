"""The passes that every back end shares. Only masks of absent lanes and fused multiply-adds change a result."""

import enum
from collections.abc import Callable

from cutile.ir.core import Block, Kernel
from cutile.ir.verifier import verify_if_asked
from cutile.passes.absence import mask_absent_lanes
from cutile.passes.common_subexpressions import merge_common_subexpressions
from cutile.passes.dead_code import remove_dead_code
from cutile.passes.forwarding import forward_unchanged_values
from cutile.passes.fusion import fuse_multiply_adds
from cutile.passes.hoisting import hoist_invariant_scalars
from cutile.passes.inline_code import drop_fallbacks, use_fallbacks
from cutile.passes.pieces import has_other_extents, pad_tiles, split_tiles
from cutile.passes.scaled_mma import expand_scaled_mma
from cutile.passes.simplification import simplify
from cutile.passes.surrogates import remove_surrogates
from cutile.passes.whole_tiles import skip_masks_of_whole_tiles

__all__ = ["Extents", "clean_up", "optimize"]


class Extents(enum.Enum):
    """What a back end needs of a tile whose extents are not all powers of two."""

    ANY = enum.auto()  # nothing
    PIECES = enum.auto()  # a few pieces whose extents are
    PADDED = enum.auto()  # one such piece


_CLEAN_UP = (
    forward_unchanged_values,  # shows the constants and invariants that loops merely carry
    simplify,
    hoist_invariant_scalars,
    merge_common_subexpressions,  # after hoisting, which brings twins from different loops together
    remove_dead_code,  # every other pass leaves what it replaced to this one
)


def clean_up(block: Block) -> None:
    """Tidies what a back end's own pass has built."""
    for run_pass in _CLEAN_UP:
        run_pass(block)


def optimize(
    kernel: Kernel,
    *,
    keep_scaled_mma: bool = False,
    keep_inline_code: bool = False,
    extents: Extents = Extents.ANY,
    for_checking: bool = False,
) -> None:
    """`for_checking` keeps every mask of absent lanes, which checked execution needs to see."""

    def run(*passes: Callable[[Block], None]) -> None:
        for run_pass in passes:
            run_pass(kernel.body)
            verify_if_asked(kernel, run_pass.__name__)

    verify_if_asked(kernel, "the front end")
    remove_surrogates(kernel)
    (drop_fallbacks if keep_inline_code else use_fallbacks)(kernel)
    mask_absent_lanes(kernel, explicit=for_checking)
    verify_if_asked(kernel, mask_absent_lanes.__name__)
    run(remove_dead_code)  # a dead use must not keep a product from being fused
    run(fuse_multiply_adds)  # early, so that the source decides what is fused, and not what later passes find
    splits = extents is not Extents.ANY and has_other_extents(kernel.body)
    if splits or not keep_scaled_mma:
        run(expand_scaled_mma)
    run(*_CLEAN_UP)
    if not for_checking and skip_masks_of_whole_tiles(kernel.body):
        run(remove_dead_code, *_CLEAN_UP)
    if splits:
        run(split_tiles if extents is Extents.PIECES else pad_tiles, *_CLEAN_UP)
