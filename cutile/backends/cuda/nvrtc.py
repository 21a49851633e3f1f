"""CUDA C++ to a cubin, through NVRTC. This needs neither a GPU nor a driver."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import DynamicLibNotFoundError

from cutile.base.errors import TileCompilerExecutionError, TileUnsupportedFeatureError


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    ptx: str
    log: str  # with ptxas's report
    registers: int  # of each thread
    spill_bytes: int  # that each thread stores because it ran out of registers
    stack_bytes: int  # of local memory for each thread: spills, and arrays that are indexed at run time

    @property
    def performance_warnings(self) -> list[str]:
        """The lines in which ptxas says that it serialised `wgmma` or ignored `setmaxnreg`."""
        return re.findall(r".*\bC75\d\d\b.*", self.log)


@functools.cache
def version() -> tuple[int, int]:
    """NVRTC's major and minor version."""
    try:
        major, minor = _checked(nvrtc.nvrtcVersion())
    except (DynamicLibNotFoundError, RuntimeError) as error:
        raise TileCompilerExecutionError(
            "NVRTC, which compiles kernels for the GPU, was not found. Install it with "
            "`pip install 'cutile[cu13]'`, or `pip install 'cutile[cu12]'` for a CUDA 12 driver"
        ) from error
    return major, minor


def options(gpu_name: str, *, line_info: bool = False) -> list[str]:
    """NVRTC's command line. With the source and `version()`, it determines the binary."""
    # Fusing is left to a shared pass, so that every back end fuses the same pairs.
    flags = [f"--gpu-architecture={gpu_name}", "--std=c++17", "--fmad=false", "--ptxas-options=-v"]
    flags.append("--diag-suppress=177")  # "never referenced": the prelude emits overloads together
    if version() >= (12, 4):
        flags.append("--minimal")  # declares no textures and no device runtime, which saves a few milliseconds
    if version() >= (12, 9):
        flags.append("--no-cache")  # NVRTC's own cache starts the driver, and a hit has no report from ptxas
    return [*flags, "--generate-line-info"] if line_info else flags


def compile_source(source: str, gpu_name: str, *, line_info: bool = False) -> Binary:
    """Compiles for an architecture such as "sm_90a". `line_info` lets profilers name source lines."""
    flags = options(gpu_name, line_info=line_info)
    _require_support(gpu_name)
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _text(_output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status:
            raise TileCompilerExecutionError(
                f"NVRTC rejected the CUDA code generated for {gpu_name} ({status.name}). "
                f"This is a fault of cutile: please report it, with the kernel.\n{log}",
                compiler_flags=" ".join(flags),
                compiler_version=_version_text(),
            )
        return Binary(
            cubin=_output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            ptx=_text(_output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
            log=log,
            registers=_largest(r"Used (\d+) registers", log),
            spill_bytes=_largest(r"(\d+) bytes spill stores", log),
            stack_bytes=_largest(r"(\d+) bytes stack frame", log),
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _require_support(gpu_name: str) -> None:
    (supported,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    names = [f"sm_{number}" for number in supported]
    if gpu_name.rstrip("af") not in names:
        raise TileUnsupportedFeatureError(
            f"NVRTC {_version_text()} cannot compile for {gpu_name}, only for {', '.join(names)}. "
            "A newer GPU needs a newer NVRTC"
        )


def _version_text() -> str:
    return "{}.{}".format(*version())


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise TileCompilerExecutionError(f"NVRTC failed with {result[0].name}")
    return result[1:]


def _output(program: Any, get_size: Callable[..., Any], get_content: Callable[..., Any]) -> bytes:
    (size,) = _checked(get_size(program))
    content = bytearray(size)
    _checked(get_content(program, content))
    return bytes(content)


def _text(content: bytes) -> str:
    return content.replace(b"\0", b"").decode(errors="replace")


def _largest(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)
