"""Drives NVIDIA's `tileiras` and `tileirdisasm`. Neither needs a GPU."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cutile.backends.tileir.bytecode import MAGIC, BytecodeVersion
from cutile.base.errors import TileCompilerExecutionError, TileCompilerTimeoutError
from cutile.base.location import UNKNOWN_LOCATION, Location

_PACKAGE = "nvidia-cuda-tileiras"
_INSTALL = "pip install 'cutile[tileir]'"
_DEBUG_FLAGS = {"none": [], "line": ["--lineinfo"], "full": ["--device-debug"]}


def is_installed(program: str = "tileiras") -> bool:
    return _find(program) is not None


def assembler_version() -> str:
    """Such as "13.5.37"."""
    return _version_of(_require("tileiras"))


def newest_bytecode_version() -> BytecodeVersion:
    """The newest that the assembler reads. Writing bytecode needs no assembler: with none, the newest that we write."""
    if not is_installed():
        return max(BytecodeVersion)
    major, minor = map(int, assembler_version().split(".")[:2])
    return max((v for v in BytecodeVersion if v <= 100 * major + minor), default=min(BytecodeVersion))


def assemble(
    bytecode: bytes, gpu_name: str, *, opt_level: int = 3, debug_info: str = "line", timeout_sec: float | None = None
) -> bytes:
    """The cubin for a GPU such as "sm_90"."""
    program, version = _require("tileiras"), assembler_version()
    flags = ["--gpu-name", gpu_name, f"-O{0 if debug_info == 'full' else opt_level}", *_DEBUG_FLAGS[debug_info]]
    with _scratch_directory() as folder:
        source, cubin = Path(folder, "kernel.tileirbc"), Path(folder, "kernel.cubin")
        source.write_bytes(bytecode)
        try:
            result = _run(program, [str(source), "-o", str(cubin), *flags], timeout_sec)
        except subprocess.TimeoutExpired:
            message = f"tileiras did not finish within {timeout_sec} s; use smaller tiles, or raise the time limit"
            raise TileCompilerTimeoutError(message, UNKNOWN_LOCATION, " ".join(flags), version) from None
        if result.returncode == 0:
            return cubin.read_bytes()
    message = f"tileiras {version} {_cause(result, bytecode, gpu_name)}\n{result.stderr.strip()}"
    raise TileCompilerExecutionError(message, _first_location(result.stderr), " ".join(flags), version)


def disassemble(bytecode: bytes) -> str:
    with _scratch_directory() as folder:
        source = Path(folder, "kernel.tileirbc")
        source.write_bytes(bytecode)
        result = _run(_require("tileirdisasm"), [str(source)])
    if result.returncode:
        raise TileCompilerExecutionError(f"tileirdisasm rejected the bytecode:\n{result.stderr.strip()}")
    return result.stdout


def _scratch_directory() -> tempfile.TemporaryDirectory[str]:
    if parent := os.environ.get("CUDA_TILE_TEMP_DIR"):
        os.makedirs(parent, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="cutile-", dir=parent or None)


def _cause(result: subprocess.CompletedProcess[str], bytecode: bytes, gpu_name: str) -> str:
    major, minor = bytecode[len(MAGIC) : len(MAGIC) + 2]
    if 100 * major + minor > newest_bytecode_version():
        return f"is too old for bytecode version {major}.{minor}; upgrade it with `{_INSTALL} --upgrade`"
    if "--gpu-name" in result.stderr:
        return f"does not support {gpu_name}; a newer release may (`{_INSTALL} --upgrade`)"
    if result.returncode < 0:
        return f'crashed with {signal.Signals(-result.returncode).name}; use backend="cuda" for this kernel'
    if result.stderr.strip().removeprefix("error: ") == "failed to compile Tile IR program":
        return (
            "failed and gave no reason. It does so when ptxas or libnvvm is missing, or is of another release, and on"
            ' a few valid kernels, for which use backend="cuda"'
        )
    return "rejected the kernel"


def _first_location(log: str) -> Location:
    if not (match := re.search(r'"([^"]+)":([0-9]+):([0-9]+)', log)):
        return UNKNOWN_LOCATION
    line, column = int(match[2]), int(match[3])
    return Location(match[1], "<kernel>", line, column, line, column + 1)


@functools.cache
def _packaged(name: str) -> str | None:
    for distribution in importlib.metadata.distributions(name=_PACKAGE):
        for file in distribution.files or ():
            if file.name == name:
                return str(file.locate())
    return None


def _find(name: str) -> str | None:
    toolkits = [Path(os.environ.get(variable, "/usr/local/cuda"), "bin") for variable in ("CUDA_HOME", "CUDA_PATH")]
    return _packaged(name) or shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, toolkits)))


def _require(name: str) -> str:
    if program := _find(name):
        return program
    raise TileCompilerExecutionError(
        f"{name} was not found in the {_PACKAGE} package, on PATH or under CUDA_HOME; install it with `{_INSTALL}`"
    )


@functools.cache
def _version_of(program: str) -> str:
    result = _run(program, ["--version"])
    if not (match := re.search(r"\bV([0-9]+\.[0-9]+[0-9.]*)", result.stdout)):
        raise TileCompilerExecutionError(f"`{program} --version` gave no version:\n{result.stdout}{result.stderr}")
    return match[1]


def _run(program: str, arguments: Sequence[str], timeout_sec: float | None = None) -> subprocess.CompletedProcess[str]:
    # The packaged assembler finds its own ptxas and libnvvm only if no toolkit is named.
    hidden = ("CUDA_HOME", "CUDA_PATH") if program == _packaged("tileiras") else ()
    with subprocess.Popen(
        [program, *arguments],
        env={name: value for name, value in os.environ.items() if name not in hidden},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        process_group=0,  # so that its ptxas can be ended with it
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout_sec)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
