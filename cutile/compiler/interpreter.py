"""The interpreter, as the driver calls it."""

from __future__ import annotations

import struct

from cutile.backends import interpreter
from cutile.base.dtypes import DType, bool_, float32, float64
from cutile.base.target import CpuTarget
from cutile.compiler.backend import Interpreted, Job
from cutile.passes import Extents

LOWERS_SCALED_MMA = False
RUNS_INLINE_CODE = False
EXTENTS = Extents.ANY
CHECKS_EXECUTION = True


def compile(job: Job[CpuTarget]) -> Interpreted:
    program = interpreter.compile_kernel(job.kernel)
    words = struct.Struct("<" + "".join(_word_format(parameter.value.dtype) for parameter in job.kernel.parameters))
    return lambda grid, parameters: program.run(grid, words.unpack(parameters))


def _word_format(dtype: DType) -> str:
    """How `struct` reads a binary parameter from the 64-bit word that the warm path packed it in."""
    return {bool_: "?7x", float32: "f4x", float64: "d"}.get(dtype, "q" if dtype.is_signed else "Q")
