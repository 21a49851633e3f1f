"""From a kernel's definition to something that runs: its IR, the shared passes, and one back end."""

from __future__ import annotations

import dataclasses

from cutile import ir
from cutile.base import forks
from cutile.base.errors import faults_reported_as_ours
from cutile.base.options import GPU_BACKENDS, HOST_BACKENDS, CompilerOptions
from cutile.base.signature import KernelSignature
from cutile.base.target import CpuTarget, GpuTarget, Target
from cutile.compiler import toolchain
from cutile.compiler.backend import (
    ArrayUse,
    Backend,
    CompiledKernel,
    CpuKernel,
    GpuBackend,
    HostBinary,
    Interpreted,
    Job,
)
from cutile.compiler.definition import KernelDefinition
from cutile.compiler.settings import Settings
from cutile.compiler.specialization import Watch, ragged_extents, watched_extents
from cutile.ir import ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.checkpoint import first_breakpoint, refuse_breakpoints
from cutile.ir.printer import format_kernel
from cutile.ir.rewriting import clone_kernel
from cutile.passes import optimize
from cutile.passes.double_parameters import narrow_double_parameters


def compile_tile(
    definition: KernelDefinition,
    signature: KernelSignature,
    options: CompilerOptions,
    settings: Settings,
    target: Target,
) -> CompiledKernel:
    """Every miss of a kernel's own cache comes here."""
    kernel = definition.build_ir(signature.parameters)
    doubles = narrow_double_parameters(kernel)
    return dataclasses.replace(compile_ir(kernel, options, settings, target), narrowed_doubles=doubles)


def compile_ir(kernel: ir.Kernel, options: CompilerOptions, settings: Settings, target: Target) -> CompiledKernel:
    """Compiles IR on which no pass has run, and changes it on the way."""
    with faults_reported_as_ours():
        uses = array_uses(kernel)  # before any pass runs, so that every back end refuses the same arguments
        if isinstance(target, CpuTarget):
            return _for_host(Job(kernel, uses, target, options, settings))
        gpu = gpu_backend(target, options, settings)
        return gpu.compile(Job(run_passes(kernel, gpu, settings), uses, target, options, settings))


def optimized(
    definition: KernelDefinition, signature: KernelSignature, backend: Backend, settings: Settings
) -> ir.Kernel:
    """What a launch would give the back end. Export and `inspect` ask more of it than `compile`."""
    kernel = definition.build_ir(signature.parameters)
    narrow_double_parameters(kernel)
    return run_passes(kernel, backend, settings)


def watches(kernel: ir.Kernel, options: CompilerOptions, settings: Settings, target: GpuTarget) -> tuple[Watch, ...]:
    """The parameters that a launch should specialise on. It leaves `kernel`, on which no pass has run, as it is."""
    has_product = any(isinstance(op, ops.Mma | ops.ScaledMma) for op in kernel.body.walk())
    if not has_product or backend_name(target, options, settings) != "cuda":
        return ()
    with forks.importing:
        from cutile.backends.cuda import integer_arguments, watched_scalars

    with faults_reported_as_ours():
        ragged = ragged_extents(kernel)
        if not (ragged or integer_arguments(kernel)):  # which spares most kernels a second run of the passes
            return ()
        quiet = dataclasses.replace(settings, logs=frozenset())
        optimized = run_passes(clone_kernel(kernel), gpu_backend(target, options, settings), quiet)
        return (*map(Watch, watched_scalars(optimized)), *watched_extents(ragged, optimized))


def run_passes(kernel: ir.Kernel, backend: Backend, settings: Settings) -> ir.Kernel:
    """The shared passes, which change `kernel` in place."""
    if not backend.CHECKS_EXECUTION:
        refuse_breakpoints(kernel)
    with faults_reported_as_ours():
        optimize(
            kernel,
            keep_scaled_mma=backend.LOWERS_SCALED_MMA,
            keep_inline_code=backend.RUNS_INLINE_CODE,
            extents=backend.EXTENTS,
            for_checking=backend.CHECKS_EXECUTION,
        )
    if "CUTILEIR" in settings.logs:
        toolchain.log("Tile IR", kernel.name, format_kernel(kernel))
    return kernel


def backend_name(target: Target, options: CompilerOptions, settings: Settings) -> str:
    """The kernel's choice, else the environment's, else the default. A choice for the other kind of target is none."""
    names = HOST_BACKENDS if isinstance(target, CpuTarget) else GPU_BACKENDS
    return next(name for name in (options.backend, settings.backend, names[0]) if name and name in names)


# A back end is imported on first use, since each takes a while.


def _for_host(unoptimized: Job[CpuTarget]) -> CpuKernel:
    """Whether a launch is checked, and so interpreted, is known only when it runs."""
    options, settings = unoptimized.options, unoptimized.settings

    def job_for(backend: Backend) -> Job[CpuTarget]:
        return dataclasses.replace(unoptimized, kernel=run_passes(clone_kernel(unoptimized.kernel), backend, settings))

    def build() -> HostBinary | None:
        chosen = backend_name(unoptimized.target, options, settings)
        if chosen == "interpreter" or first_breakpoint(unoptimized.kernel):
            return None
        with forks.importing:
            from cutile.compiler import cpu
        with faults_reported_as_ours():
            return cpu.compile(job_for(cpu))

    def interpret() -> Interpreted:
        with forks.importing:
            from cutile.compiler import interpreter
        with faults_reported_as_ours():
            return interpreter.compile(job_for(interpreter))

    return CpuKernel(unoptimized.array_uses, build, interpret)


def gpu_backend(target: GpuTarget, options: CompilerOptions, settings: Settings) -> GpuBackend:
    with forks.importing:
        if backend_name(target, options, settings) == "tileir":
            from cutile.compiler import tileir

            return tileir
        from cutile.compiler import cuda

        return cuda


def array_uses(kernel: ir.Kernel) -> tuple[ArrayUse, ...]:
    """One for each array or list among the arguments, in order."""
    aliasing = Aliasing(kernel)
    writes = aliasing.writes
    return tuple(
        ArrayUse(
            write=next((op.location for op in writes.get(parameter, ())), None),
            plain_store=next((op.location for op in writes.get(parameter, ()) if not isinstance(op, ops.Atomic)), None),
            is_updated=parameter in writes and parameter in aliasing.read,
        )
        for parameter in kernel.parameters
        if parameter.value.dtype.pointee
    )
