"""Runs an external compiler under the settings: the disk cache, the time limit, the logs and the crash dumps."""

from __future__ import annotations

import concurrent.futures
import sys
import threading
import time
import zipfile
from collections.abc import Callable
from typing import TypeVar

from cutile import ir
from cutile.base.errors import InternalCompilerError, TileCompilerTimeoutError, TileUnsupportedFeatureError
from cutile.base.recipe import LaunchRecipe
from cutile.compiler import disk_cache
from cutile.compiler.settings import Settings
from cutile.ir.printer import format_kernel

T = TypeVar("T")

_MAX_PARAMETER_BYTES = 32764  # CUDA C++ Programming Guide, "__global__ Function Argument Processing"
_TENSOR_MAP_BYTES = 128
_TENSOR_MAP_ALIGNMENT_BYTES = 64


def log(language: str, kernel_name: str, text: str) -> None:
    print(f"==== {language} of {kernel_name} ====\n{text}", file=sys.stderr)


def require_parameters_to_fit(kernel: ir.Kernel, recipe: LaunchRecipe | None = None) -> None:
    """Otherwise the external compiler would fail, as if the generated code were at fault."""
    size_bytes = 0
    for each_bytes in (parameter.value.dtype.size_bytes for parameter in kernel.parameters):
        size_bytes += -size_bytes % each_bytes + each_bytes
    if recipe and recipe.tensor_maps:
        size_bytes += -size_bytes % _TENSOR_MAP_ALIGNMENT_BYTES + len(recipe.tensor_maps) * _TENSOR_MAP_BYTES
    if recipe and recipe.persistent:
        size_bytes += -size_bytes % 4 + 3 * 4  # the logical grid
    if size_bytes > _MAX_PARAMETER_BYTES:
        raise TileUnsupportedFeatureError(
            f"The kernel's arguments take {size_bytes:,} bytes, but a launch on a GPU can pass "
            f"{_MAX_PARAMETER_BYTES:,}. Pass many arrays as a list, which has no limit, and not as a tuple",
            kernel.location,
        )


def cached_build(
    kernel: ir.Kernel, code: str | bytes, command: list[str], run_compiler: Callable[[], bytes], settings: Settings
) -> bytes:
    """The binary for `code`, from the disk cache if it is there. `command` names the compiler and its options."""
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


def within_time_limit(compiler_name: str, timeout_sec: float | None, run_compiler: Callable[[], T]) -> T:
    """A library cannot be interrupted, so past the limit it is left to finish on a thread that nobody waits for."""
    if timeout_sec is None:
        return run_compiler()
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def work() -> None:
        try:
            outcome.set_result(run_compiler())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name=f"cutile-{compiler_name}", daemon=True).start()
    try:
        return outcome.result(timeout_sec)
    except TimeoutError:
        raise TileCompilerTimeoutError(
            f"{compiler_name} exceeded the timeout of {timeout_sec} s. Use smaller tiles, or raise the limit "
            "(ct.compiler_timeout, CUDA_TILE_COMPILER_TIMEOUT_SEC)"
        ) from None
