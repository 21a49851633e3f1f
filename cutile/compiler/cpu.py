"""The compiled back end for host arrays, as the driver calls it."""

from __future__ import annotations

import functools

from cutile.backends import cpu
from cutile.backends.cpu.llvm import library
from cutile.base.target import CpuTarget
from cutile.compiler import toolchain
from cutile.compiler.backend import HostBinary, Job
from cutile.passes import Extents

LOWERS_SCALED_MMA = False
RUNS_INLINE_CODE = False
EXTENTS = Extents.ANY
CHECKS_EXECUTION = False


def compile(job: Job[CpuTarget]) -> HostBinary | None:
    """None for a kernel that needs the interpreter."""
    kernel, settings = job.kernel, job.settings
    if not cpu.can_compile(kernel):
        return None
    machine = library.host_machine()
    program = cpu.generate(kernel, machine)
    if "LLVM" in settings.logs:
        toolchain.log("LLVM IR", kernel.name, program.source)

    def run_llvm() -> bytes:
        compile_source = functools.partial(library.compile_module, program.source, machine)
        return toolchain.within_time_limit("LLVM", settings.timeout_sec, compile_source)

    command = [library.version(), machine.cpu, machine.features]
    object_file = toolchain.cached_build(kernel, program.source, command, run_llvm, settings)
    return HostBinary(object_file, program.recipe, program.fault_sites)
