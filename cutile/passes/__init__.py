"""The passes that every back end shares. Only the forming of fused multiply-adds changes a result."""

from cutile.ir.core import Kernel
from cutile.ir.verifier import verify_if_asked
from cutile.passes.common_subexpressions import merge_common_subexpressions
from cutile.passes.dead_code import remove_dead_code
from cutile.passes.forwarding import forward_unchanged_values
from cutile.passes.fusion import fuse_multiply_adds
from cutile.passes.hoisting import hoist_invariant_scalars
from cutile.passes.scaled_mma import expand_scaled_mma
from cutile.passes.simplification import simplify

__all__ = ["optimize"]

_PIPELINE = (
    remove_dead_code,  # a dead use must not keep a product from being fused
    fuse_multiply_adds,  # early, so that the source decides what is fused, and not what later passes find
    expand_scaled_mma,
    forward_unchanged_values,  # shows the constants and invariants that loops merely carry
    simplify,
    hoist_invariant_scalars,
    merge_common_subexpressions,  # after hoisting, which brings twins from different loops together
    remove_dead_code,  # every other pass leaves what it replaced to this one
)


def optimize(kernel: Kernel, *, keep_scaled_mma: bool = False) -> None:
    verify_if_asked(kernel, "the front end")
    for run_pass in _PIPELINE:
        if not (keep_scaled_mma and run_pass is expand_scaled_mma):
            run_pass(kernel.body)
            verify_if_asked(kernel, run_pass.__name__)
