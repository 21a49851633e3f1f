"""Finds out what this machine has of all that cutile can use, and what to install."""

from __future__ import annotations

import importlib.metadata
import platform
from collections.abc import Iterator
from dataclasses import dataclass

from cutile.backends import tileir
from cutile.backends.cpu.llvm import library
from cutile.backends.cuda import nvrtc
from cutile.base.errors import TileError
from cutile.base.options import format_sm_arch
from cutile.compiler import settings
from cutile.runtime import driver
from cutile.runtime.native import host

_OLDEST_CAPABILITY = (7, 5)

_NEWEST_NVRTC = "nvidia-cuda-nvrtc"  # that of CUDA 12 is another distribution

_DISTRIBUTIONS = {  # by extra
    "cupy": ("cupy-cuda13x", "cupy-cuda12x", "cupy"),
    "jax": ("jax",),
    "numba": ("numba-cuda",),
    "torch": ("torch",),
}


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    is_fault: bool = False  # it keeps kernels off a GPU that is there, or from compiling at all

    def __str__(self) -> str:
        return f"{self.subject:10}{'PROBLEM: ' * self.is_fault}{self.text}"


def examine() -> Iterator[Finding]:
    """No framework is imported, since that can take seconds and much of a GPU's memory."""
    yield Finding("cutile", f"{_version('cutile') or 'not installed'}, on Python {platform.python_version()}")
    yield _cpu()
    try:
        driver_major, driver_minor = divmod(driver.start() // 10, 100)
    except RuntimeError as error:
        driver_major = 0
        yield Finding("driver", f"none usable ({error.__cause__ or error}); kernels run on the CPU, on host arrays")
    else:
        yield Finding("driver", f"for CUDA {driver_major}.{driver_minor}")
        yield from map(_gpu, range(driver.device_count()))
    yield _nvrtc(driver_major)
    yield _tileiras()
    for extra, distributions in _DISTRIBUTIONS.items():
        version = next(filter(None, map(_version, distributions)), None)
        yield Finding(extra, version or f"not installed (optional: pip install 'cutile[{extra}]')")
    yield _cache()


def _cpu() -> Finding:
    machine = library.host_machine()
    try:
        threads = host.count_threads()
    except ValueError as error:
        return Finding("CPU", str(error), is_fault=True)
    text = f"{machine.cpu}, {machine.vector_bits}-bit vectors, {threads} thread{'s' * (threads > 1)}"
    return Finding("CPU", f"{text}; compiled by {library.version()}")


def _gpu(ordinal: int) -> Finding:
    capability = driver.capability(ordinal)
    text = f"{driver.device_name(ordinal)}, {format_sm_arch(*capability)}"
    if capability < _OLDEST_CAPABILITY:
        return Finding(f"GPU {ordinal}", f"{text} is older than {format_sm_arch(*_OLDEST_CAPABILITY)}", is_fault=True)
    return Finding(f"GPU {ordinal}", text)


def _nvrtc(driver_major: int) -> Finding:
    """`driver_major` is 0 if there is no driver."""
    advice = f"pip install 'cutile[cu{12 if driver_major == 12 else 13}]'"
    try:
        major, minor = nvrtc.version()
    except TileError:
        return Finding("NVRTC", f"not found; to compile for a GPU, {advice}", is_fault=driver_major > 0)
    if 0 < driver_major < major:
        if _version(_NEWEST_NVRTC):  # it would still be found first
            advice = f"pip uninstall {_NEWEST_NVRTC} && {advice}"
        return Finding("NVRTC", f"{major}.{minor} is too new for the driver; {advice}", is_fault=True)
    return Finding("NVRTC", f"{major}.{minor}")


def _tileiras() -> Finding:
    try:
        return Finding("tileiras", tileir.assembler_version())
    except TileError:
        return Finding("tileiras", "not found (optional, for backend=\"tileir\": pip install 'cutile[tileir]')")


def _cache() -> Finding:
    try:
        return Finding("cache", str(settings.current().cache_directory or "off"))
    except (ValueError, RuntimeError) as error:
        return Finding("settings", str(error), is_fault=True)


def _version(distribution: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=distribution)), None)
