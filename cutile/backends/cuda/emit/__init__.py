"""Writes CUDA C++ in one pass over the IR, placing buffers and barriers as it goes."""

# Importing a family of lowerings registers it.
from cutile.backends.cuda.emit import (  # noqa: F401
    arithmetic,
    atomics,
    combining,
    control_flow,
    memory,
    operands,
    products,
    reports,
    shapes,
)
from cutile.backends.cuda.emit.entry import CudaProgram, emit_entry, source_of

__all__ = ["CudaProgram", "emit_entry", "source_of"]
