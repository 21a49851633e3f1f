"""From a Python function and a signature to something that runs: the front end, the passes and one back end."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cutile import ir
from cutile.base.dtypes import DType, bool_, float32, float64
from cutile.base.errors import InternalError, TileError
from cutile.base.location import Location
from cutile.base.options import CompilerOptions, format_sm_arch
from cutile.base.recipe import LaunchRecipe
from cutile.base.signature import KernelSignature
from cutile.frontend import build_ir
from cutile.ir import ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.printer import format_kernel
from cutile.passes import optimize
from cutile.runtime import binaries
from cutile.runtime.settings import Settings


@dataclass(frozen=True)
class ArrayUse:
    """Where a kernel first writes an array or list argument, if it does."""

    write: Location | None
    plain_store: Location | None  # that is, not an atomic


@dataclass(frozen=True)
class CpuKernel:
    array_uses: tuple[ArrayUse, ...]
    run_program: Callable[[tuple[int, int, int], Sequence[Any]], object]
    parameter_words: struct.Struct

    def run(self, grid: tuple[int, int, int], parameters: bytes) -> None:
        self.run_program(grid, self.parameter_words.unpack(parameters))


@dataclass(frozen=True)
class GpuKernel:
    array_uses: tuple[ArrayUse, ...]
    cubin: bytes
    recipe: LaunchRecipe


CompiledKernel = CpuKernel | GpuKernel


def compile_tile(
    function: Callable[..., Any],
    signature: KernelSignature,
    options: CompilerOptions,
    settings: Settings,
    capability: tuple[int, int] | None,
) -> CompiledKernel:
    """Every miss of a kernel's own cache comes here. A capability of None is the CPU."""
    with faults_reported_as_ours():
        return compile_ir(build_ir(function, signature.parameters), options, settings, capability)


def compile_ir(
    kernel: ir.Kernel, options: CompilerOptions, settings: Settings, capability: tuple[int, int] | None
) -> CompiledKernel:
    backend = "cpu" if capability is None else options.backend or settings.backend
    with faults_reported_as_ours():
        uses = array_uses(kernel)  # before any pass runs, so that every back end refuses the same arguments
        optimize(kernel, keep_scaled_mma=backend == "tileir")
        if "CUTILEIR" in settings.logs:
            binaries.log("Tile IR", kernel.name, format_kernel(kernel))
        if capability is None:
            from cutile.backends import cpu

            words = "".join(_word_format(parameter.value.dtype) for parameter in kernel.parameters)
            return CpuKernel(uses, cpu.compile_kernel(kernel).run, struct.Struct("<" + words))
        if backend != "tileir":
            return GpuKernel(uses, *binaries.through_cuda(kernel, capability, settings))
        hints = options.hints_for_target(format_sm_arch(*capability))
        return GpuKernel(uses, *binaries.through_tileir(kernel, capability, hints, settings))


def array_uses(kernel: ir.Kernel) -> tuple[ArrayUse, ...]:
    """One for each array or list among the arguments, in order."""
    writes = Aliasing(kernel).writes
    return tuple(
        ArrayUse(
            write=next((op.location for op in writes.get(parameter, ())), None),
            plain_store=next((op.location for op in writes.get(parameter, ()) if not isinstance(op, ops.Atomic)), None),
        )
        for parameter in kernel.parameters
        if parameter.value.dtype.pointee
    )


@contextlib.contextmanager
def faults_reported_as_ours() -> Iterator[None]:
    try:
        yield
    except (TileError, Warning, OSError, MemoryError):
        raise
    except Exception as fault:
        raise InternalError(f"This is a fault of cutile, so please report it, with the kernel: {fault!r}") from fault


def _word_format(dtype: DType) -> str:
    """How `struct` reads a binary parameter from the 64-bit word that the warm path packed it in."""
    return {bool_: "?7x", float32: "f4x", float64: "d"}.get(dtype, "q" if dtype.is_signed else "Q")
