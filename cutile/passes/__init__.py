"""The passes that every back end shares."""

from cutile.ir.core import Kernel
from cutile.ir.verifier import verify_if_asked
from cutile.passes.dead_code import remove_dead_code

__all__ = ["optimize"]


def optimize(kernel: Kernel, *, keep_scaled_mma: bool = False) -> None:
    verify_if_asked(kernel, "the front end")
    remove_dead_code(kernel.body)
    verify_if_asked(kernel, "remove_dead_code")
