"""The CUDA back end and NVRTC, as the driver calls them."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

from cutile import ir
from cutile.backends import cuda
from cutile.backends.cuda import nvrtc
from cutile.base.errors import TileCompilerExecutionError, TileSyntaxError, faults_reported_as_ours
from cutile.base.options import CompilerOptions
from cutile.base.target import GpuTarget
from cutile.compiler import toolchain
from cutile.compiler.backend import Export, GpuKernel, Job
from cutile.compiler.launch_facts import define_launch_facts
from cutile.compiler.settings import Settings
from cutile.ir.inline_code import InlineCode, Snippet
from cutile.passes import Extents

LOWERS_SCALED_MMA = False
RUNS_INLINE_CODE = True
EXTENTS = Extents.PIECES
CHECKS_EXECUTION = False


def compile(job: Job[GpuTarget]) -> GpuKernel:
    program, line_info = generate(job.kernel, job.target, job.options, job.settings), job.settings.debug_build

    def build() -> bytes:
        return run_nvrtc(program.source, program.gpu_name, job.settings, line_info=line_info).cubin

    command = [f"nvrtc {nvrtc.version()}", *nvrtc.options(program.gpu_name, line_info=line_info)]
    cubin = toolchain.cached_build(job.kernel, program.source, command, build, job.settings)
    return GpuKernel(job.array_uses, cubin, program.recipe, program.least_blocks_per_sm)


def export(kernels: Mapping[str, ir.Kernel], request: Export) -> bytes:
    assert request.target
    if reserved := next(filter(cuda.is_reserved, kernels), None):
        raise ValueError(f"The symbol {reserved!r} is reserved in CUDA C++; choose another with `with_symbol`")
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
        program = cuda.generate(
            kernel, target.capability, symbol, hints=hints, blocks_per_sm=settings.blocks_per_sm, dump=dump
        )
    toolchain.require_parameters_to_fit(kernel, program.recipe)
    if "CUDA" in settings.logs:
        toolchain.log("CUDA", kernel.name, program.source)
    for snippet in dict.fromkeys(op.snippet for op in kernel.body.walk() if isinstance(op, InlineCode)):
        _check_snippet(snippet, program.gpu_name, settings)
    return program


def _check_snippet(snippet: Snippet, gpu_name: str, settings: Settings) -> None:
    """Compiles a user's own code by itself, since a failure of the whole kernel counts as a fault of ours."""
    nvrtc.version()  # NVRTC's absence is not the snippet's fault
    try:
        run_nvrtc(cuda.trial_of(snippet), gpu_name, settings)
    except TileCompilerExecutionError as error:
        complaints = "\n".join(re.findall(r"(?:error|fatal) *: (.*)", error.message)[:3])
        language = "PTX" if snippet.is_ptx else "CUDA"
        raise TileSyntaxError(
            f"This {language} does not compile for {gpu_name}: {complaints}", snippet.location
        ) from None


def run_nvrtc(source: str, gpu_name: str, settings: Settings, *, line_info: bool = False) -> nvrtc.Binary:
    run = functools.partial(nvrtc.compile_source, source, gpu_name, line_info=line_info)
    return toolchain.within_time_limit("NVRTC", settings.timeout_sec, run)
