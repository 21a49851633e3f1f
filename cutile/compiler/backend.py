"""What the driver asks of a back end, and what it gets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from cutile import ir
from cutile.base.location import Location
from cutile.base.options import CompilerOptions
from cutile.base.recipe import HostRecipe, LaunchRecipe
from cutile.base.target import CpuTarget, GpuTarget
from cutile.compiler.settings import Settings

if TYPE_CHECKING:
    from cutile.backends.cpu.emitter import FaultSite
    from cutile.backends.tileir import BytecodeVersion
    from cutile.passes import Extents

T = TypeVar("T", CpuTarget, GpuTarget)


@dataclass(frozen=True)
class ArrayUse:
    """Where a kernel first writes an array or list argument, if it does."""

    write: Location | None
    plain_store: Location | None  # that is, not an atomic
    is_updated: bool = False  # both read and written, so what it held before may matter


@dataclass(frozen=True)
class Job(Generic[T]):
    """One variant of a kernel, after the shared passes."""

    kernel: ir.Kernel
    array_uses: tuple[ArrayUse, ...]
    target: T
    options: CompilerOptions
    settings: Settings


@dataclass(frozen=True, kw_only=True)
class _Compiled:
    narrowed_doubles: tuple[int, ...] = ()
    """The positions of the binary parameters for which a launch must round its double to a float32."""


@dataclass(frozen=True)
class HostBinary:
    object_file: bytes
    recipe: HostRecipe
    fault_sites: tuple[FaultSite, ...]


Interpreted = Callable[[tuple[int, int, int], bytes], None]
"""Takes the grid, and a 64-bit word for each binary parameter."""


@dataclass(frozen=True)
class CpuKernel(_Compiled):
    """Each back end does its work when a launch first needs it, since most kernels only ever need one."""

    array_uses: tuple[ArrayUse, ...]
    build: Callable[[], HostBinary | None]  # gives None for a kernel that is to be interpreted
    interpret: Callable[[], Interpreted]


@dataclass(frozen=True)
class GpuKernel(_Compiled):
    array_uses: tuple[ArrayUse, ...]
    cubin: bytes
    recipe: LaunchRecipe
    least_blocks_per_sm: int = 0
    """It runs a smaller grid too, but a binary that was compiled for that grid would be faster."""


CompiledKernel = CpuKernel | GpuKernel


class Backend(Protocol):
    """A module of this package, which says what it needs of the shared passes. `pipeline` chooses one."""

    LOWERS_SCALED_MMA: bool
    """Otherwise a shared pass expands scaled products."""
    RUNS_INLINE_CODE: bool
    """Otherwise a user's PTX and CUDA give way to their fallbacks."""
    EXTENTS: Extents
    """What becomes of tiles whose extents are not powers of two."""
    CHECKS_EXECUTION: bool
    """If so, it gets every mask of absent lanes, even one that changes no result, and may stop at breakpoints."""


class GpuBackend(Backend, Protocol):
    def compile(self, job: Job[GpuTarget]) -> GpuKernel: ...

    def export(self, kernels: Mapping[str, ir.Kernel], request: Export) -> bytes:
        """One cubin, with an entry point for each symbol."""


@dataclass(frozen=True)
class Export:
    """How to compile kernels ahead of time."""

    target: GpuTarget | None  # bytecode needs none
    options: CompilerOptions
    settings: Settings
    debug_info: str  # "none", "line" or "full"
    bytecode_version: BytecodeVersion | None  # None is the newest that the assembler reads
