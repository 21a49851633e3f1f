"""The Tile IR back end and NVIDIA's assembler, as the driver calls them."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from cutile import ir
from cutile.backends import tileir
from cutile.base.errors import faults_reported_as_ours
from cutile.base.target import GpuTarget
from cutile.compiler import toolchain
from cutile.compiler.backend import Export, GpuKernel, Job
from cutile.compiler.settings import Settings
from cutile.passes import Extents

LOWERS_SCALED_MMA = True
RUNS_INLINE_CODE = False
EXTENTS = Extents.PADDED
CHECKS_EXECUTION = False


def compile(job: Job[GpuTarget]) -> GpuKernel:
    toolchain.require_parameters_to_fit(job.kernel)
    settings, hints = job.settings, job.options.hints_for_target(job.target.name)
    program = tileir.generate(job.kernel, job.target.capability, hints)
    _show(job.kernel.name, program.bytecode, settings)
    opt_level, debug_info = (0, "full") if settings.debug_build else (hints.opt_level, "line")

    def assemble() -> bytes:
        return _assemble(program.bytecode, program.gpu_name, opt_level, debug_info, settings)

    command = [f"tileiras {tileir.assembler_version()}", program.gpu_name, f"-O{opt_level}", debug_info]
    cubin = toolchain.cached_build(job.kernel, program.bytecode, command, assemble, settings)
    return GpuKernel(job.array_uses, cubin, program.recipe)


def export(kernels: Mapping[str, ir.Kernel], request: Export) -> bytes:
    assert request.target
    for kernel in kernels.values():
        toolchain.require_parameters_to_fit(kernel)
    opt_level = request.options.hints_for_target(request.target.name).opt_level
    bytecode = export_bytecode(kernels, request)
    return _assemble(bytecode, request.target.name, opt_level, request.debug_info, request.settings)


def export_bytecode(kernels: Mapping[str, ir.Kernel], request: Export) -> bytes:
    version = request.bytecode_version or tileir.assembler.newest_bytecode_version()
    target = tileir.Target(version, request.target.capability if request.target else None)
    with faults_reported_as_ours():
        hints = request.options.hints_by_target()
        return tileir.write_bytecode(kernels, target, hints, with_locations=request.debug_info != "none")


def _assemble(bytecode: bytes, gpu_name: str, opt_level: int, debug_info: str, settings: Settings) -> bytes:
    timeout_sec = settings.timeout_sec
    return tileir.assemble(bytecode, gpu_name, opt_level=opt_level, debug_info=debug_info, timeout_sec=timeout_sec)


def _show(kernel_name: str, bytecode: bytes, settings: Settings) -> None:
    """Writes the logs and dumps that the settings ask for."""
    stem = f"{kernel_name}.{hashlib.sha256(bytecode).hexdigest()[:8]}"
    if "TILEIR" in settings.logs:
        toolchain.log("NVIDIA Tile IR", kernel_name, tileir.disassemble(bytecode))
    if settings.bytecode_dump_directory:
        _dump(settings.bytecode_dump_directory / f"{stem}.tileirbc", bytecode)
    if settings.tileir_dump_directory:
        _dump(settings.tileir_dump_directory / f"{stem}.tileir", tileir.disassemble(bytecode).encode())


def _dump(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
