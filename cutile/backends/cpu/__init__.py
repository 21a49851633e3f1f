"""The compiled back end for host arrays: tile IR to vectorised LLVM IR. `docs/cpu.md` gives the design.

exchanges        a rewrite of sorting networks
plan, fusion     what is decided first: which tiles are stored, which loops wait, which arrays are tallies
entry, emitter   the kernel's function, and the state of writing it
lowering/        the code for each op, on `tiles` in `scratch` memory
numerics/        arithmetic and conversions
prefetching      fetching the next tile during the arithmetic on this one
pointers         the tag by which an access is checked against its argument
services         what the code asks of the runtime
llvm/            LLVM IR as text, and llvmlite
"""

from cutile.backends.cpu.entry import CpuProgram, can_compile, generate

__all__ = ["CpuProgram", "can_compile", "generate"]
