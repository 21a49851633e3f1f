"""Writes a lowered kernel as CUDA C++, in one walk. Layouts, buffers and barriers are all given."""

# Importing a family of lowerings registers it.
from cutile.backends.cuda.printer import (  # noqa: F401
    arithmetic,
    atomics,
    combining,
    control_flow,
    grid,
    memory,
    products,
    reports,
    rings,
    shapes,
)
from cutile.backends.cuda.printer.entry import CudaProgram, print_program, source_of
from cutile.backends.cuda.printer.inline_code import trial_of

__all__ = ["CudaProgram", "print_program", "source_of", "trial_of"]
