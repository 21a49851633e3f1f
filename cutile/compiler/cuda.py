"""The CUDA back end and NVRTC, as the driver calls them."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from cutile import ir
from cutile.backends import cuda
from cutile.backends.cuda import nvrtc
from cutile.base.errors import faults_reported_as_ours
from cutile.base.options import CompilerOptions
from cutile.base.target import GpuTarget
from cutile.compiler import toolchain
from cutile.compiler.backend import Export, GpuKernel, Job
from cutile.compiler.launch_facts import define_launch_facts
from cutile.compiler.settings import Settings
from cutile.passes import Extents

LOWERS_SCALED_MMA = False
EXTENTS = Extents.PIECES
CHECKS_EXECUTION = False


def compile(job: Job[GpuTarget]) -> GpuKernel:
    program, line_info = generate(job.kernel, job.target, job.options, job.settings), job.settings.debug_build

    def build() -> bytes:
        return run_nvrtc(program.source, program.gpu_name, job.settings, line_info=line_info).cubin

    command = [f"nvrtc {nvrtc.version()}", *nvrtc.options(program.gpu_name, line_info=line_info)]
    cubin = toolchain.cached_build(job.kernel, program.source, command, build, job.settings)
    return GpuKernel(job.array_uses, cubin, program.recipe)


def export(kernels: Mapping[str, ir.Kernel], request: Export) -> bytes:
    assert request.target
    for symbol in filter(cuda.is_reserved, kernels):
        raise ValueError(f"The symbol {symbol!r} is reserved in CUDA C++; choose another with `with_symbol`")
    programs = [
        generate(kernel, request.target, request.options, request.settings, symbol)
        for symbol, kernel in kernels.items()
    ]
    facts = define_launch_facts([(kernels[program.recipe.symbol], program.recipe) for program in programs])
    source = "\n".join([cuda.source_of(programs), facts])
    gpu_name = max((program.gpu_name for program in programs), default=request.target.name)  # "sm_90a" if any needs it
    return run_nvrtc(source, gpu_name, request.settings, line_info=request.debug_info != "none").cubin


def generate(
    kernel: ir.Kernel, target: GpuTarget, options: CompilerOptions, settings: Settings, symbol: str | None = None
) -> cuda.CudaProgram:
    def log_pass(name: str, text: str) -> None:
        toolchain.log(name, kernel.name, text)

    toolchain.require_parameters_to_fit(kernel)  # again below, with those that the back end adds
    with faults_reported_as_ours():
        hints, dump = options.hints_for_target(target.name), log_pass if "PASSES" in settings.logs else None
        program = cuda.generate(kernel, target.capability, symbol, hints=hints, dump=dump)
    toolchain.require_parameters_to_fit(kernel, program.recipe)
    if "CUDA" in settings.logs:
        toolchain.log("CUDA", kernel.name, program.source)
    return program


def run_nvrtc(source: str, gpu_name: str, settings: Settings, *, line_info: bool = False) -> nvrtc.Binary:
    run = functools.partial(nvrtc.compile_source, source, gpu_name, line_info=line_info)
    return toolchain.within_time_limit("NVRTC", settings.timeout_sec, run)
