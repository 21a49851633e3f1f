"""Runs a GPU back end and its external compiler, under the settings: the disk cache, the time limit, the dumps."""

from __future__ import annotations

import concurrent.futures
import hashlib
import sys
import threading
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

from cutile import ir
from cutile.base.errors import CompilerTimeoutError, InternalCompilerError
from cutile.base.hints import Hints
from cutile.base.recipe import LaunchRecipe
from cutile.ir.printer import format_kernel
from cutile.runtime import disk_cache
from cutile.runtime.settings import Settings


def through_cuda(kernel: ir.Kernel, capability: tuple[int, int], settings: Settings) -> tuple[bytes, LaunchRecipe]:
    from cutile.backends import cuda
    from cutile.backends.cuda import nvrtc

    program = cuda.generate(kernel, capability)
    if "CUDA" in settings.logs:
        log("CUDA", kernel.name, program.source)

    def compile_source() -> bytes:
        return nvrtc.compile_source(program.source, program.gpu_name, line_info=settings.debug_build).cubin

    command = [f"nvrtc {nvrtc.version()}", *nvrtc.options(program.gpu_name, line_info=settings.debug_build)]
    cubin = _build(kernel, program.source, command, lambda: _within(settings.timeout_sec, compile_source), settings)
    return cubin, program.recipe


def through_tileir(
    kernel: ir.Kernel, capability: tuple[int, int], hints: Hints, settings: Settings
) -> tuple[bytes, LaunchRecipe]:
    from cutile.backends import tileir

    program = tileir.generate(kernel, capability, hints)
    stem = f"{kernel.name}.{hashlib.sha256(program.bytecode).hexdigest()[:8]}"
    if "TILEIR" in settings.logs:
        log("NVIDIA Tile IR", kernel.name, tileir.disassemble(program.bytecode))
    if settings.bytecode_dump_directory:
        _dump(settings.bytecode_dump_directory / f"{stem}.tileirbc", program.bytecode)
    if settings.tileir_dump_directory:
        _dump(settings.tileir_dump_directory / f"{stem}.tileir", tileir.disassemble(program.bytecode).encode())
    opt_level, debug_info = (0, "full") if settings.debug_build else (hints.opt_level, "line")

    def assemble() -> bytes:
        return tileir.assemble(
            program.bytecode,
            program.gpu_name,
            opt_level=opt_level,
            debug_info=debug_info,
            timeout_sec=settings.timeout_sec,
        )

    command = [f"tileiras {tileir.assembler_version()}", program.gpu_name, f"-O{opt_level}", debug_info]
    return _build(kernel, program.bytecode, command, assemble, settings), program.recipe


def log(language: str, kernel_name: str, text: str) -> None:
    print(f"==== {language} of {kernel_name} ====\n{text}", file=sys.stderr)


def _build(
    kernel: ir.Kernel, code: str | bytes, command: list[str], run_compiler: Callable[[], bytes], settings: Settings
) -> bytes:
    try:
        directory, limit_bytes = settings.cache_directory, settings.cache_limit_bytes
        return disk_cache.fetch_or_build(directory, limit_bytes, (code, *command), run_compiler)
    except InternalCompilerError as error:
        if settings.crash_dump:
            with zipfile.ZipFile(f"crash_dump_{kernel.name}_{time.time_ns()}.zip", "w") as archive:
                archive.writestr("error.txt", f"{' '.join(command)}\n{error}")
                archive.writestr("kernel.ir", format_kernel(kernel))
                archive.writestr("kernel.cu" if isinstance(code, str) else "kernel.tileirbc", code)
            error.message += f"\nWhat the compiler was given is in {archive.filename}"
        raise


def _within(timeout_sec: float | None, run_nvrtc: Callable[[], bytes]) -> bytes:
    """NVRTC cannot be interrupted, so past the limit it is left to finish on a thread that nobody waits for."""
    if timeout_sec is None:
        return run_nvrtc()
    outcome: concurrent.futures.Future[bytes] = concurrent.futures.Future()

    def work() -> None:
        try:
            outcome.set_result(run_nvrtc())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="cutile-nvrtc", daemon=True).start()
    try:
        return outcome.result(timeout_sec)
    except TimeoutError:
        raise CompilerTimeoutError(
            f"NVRTC exceeded the timeout of {timeout_sec} s. Use smaller tiles, or raise the limit "
            "(ct.compiler_timeout, CUDA_TILE_COMPILER_TIMEOUT_SEC)"
        ) from None


def _dump(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
