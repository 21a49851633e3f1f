"""What a kernel compiles to, for its author to read."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from types import SimpleNamespace

from cutile.backends.cuda.decisions import Decision
from cutile.base.options import CompilerOptions
from cutile.base.signature import KernelSignature
from cutile.base.target import GpuTarget
from cutile.compiler import cuda, pipeline
from cutile.compiler.definition import KernelDefinition
from cutile.compiler.settings import Settings
from cutile.ir.printer import format_kernel

_OTHER_BACKEND = "this is the code of the CUDA back end, but the kernel is launched through {}"


@dataclass(frozen=True)
class Inspection:
    """Its `str` is a summary: the resources, and then each decision under the source line that it concerns."""

    name: str
    arch: str
    threads: int
    registers: int
    """Of each thread."""
    spill_bytes: int
    """That each thread stores because it ran out of registers."""
    local_bytes: int
    """Of each thread, in slow memory: the spills, and tiles that are too large for registers or indexed at run time.

    A large division reserves some for extreme quotients, and otherwise never touches it.
    """
    shared_bytes: int
    """Of each block."""
    warnings: tuple[str, ...]
    """What ptxas said about lost performance, and whether a launch would use another back end."""
    decisions: tuple[Decision, ...] = field(repr=False)
    signature: KernelSignature = field(repr=False)
    ir: str = field(repr=False)
    cuda: str = field(repr=False)
    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    config: SimpleNamespace | None = None
    """That of an autotuned kernel."""

    def __str__(self) -> str:
        config = ", ".join(f"{name}={value!r}" for name, value in vars(self.config).items()) if self.config else ""
        resources = [
            f"{self.threads} threads",
            f"{self.registers} registers",
            f"{self.shared_bytes} bytes of shared memory",
        ]
        if self.local_bytes:
            resources.append(f"{self.local_bytes} bytes of local memory for each thread")
        if self.spill_bytes or not self.local_bytes:
            resources.append(f"{self.spill_bytes} bytes of spills" if self.spill_bytes else "no spills")
        lines = [
            f"{self.name}{f' ({config})' if config else ''} for {self.arch}: {', '.join(resources)}",
            *(f"warning: {warning}" for warning in self.warnings),
        ]
        for _, group in itertools.groupby(sorted(self.decisions, key=_source_order), _source_order):
            decisions = list(group)
            place = decisions[0].location
            lines.append(f"{place.function}, line {place.line}: {place.source_line.strip()}" if place.line else "")
            lines += dict.fromkeys(map(_sentence, decisions))  # an unrolled loop repeats itself
        return "\n".join(lines)


def inspect(
    definition: KernelDefinition,
    signature: KernelSignature,
    options: CompilerOptions,
    settings: Settings,
    target: GpuTarget,
) -> Inspection:
    kernel = pipeline.optimized(definition, signature, cuda, settings)
    program = cuda.generate(kernel, target, options, settings)
    binary = cuda.run_nvrtc(program.source, program.gpu_name, settings)
    warnings = binary.performance_warnings
    if (backend := pipeline.backend_name(target, options, settings)) != "cuda":
        warnings.append(_OTHER_BACKEND.format("Tile IR" if backend == "tileir" else repr(backend)))
    return Inspection(
        name=kernel.name,
        arch=target.name,
        threads=program.recipe.threads,
        registers=binary.registers,
        spill_bytes=binary.spill_bytes,
        local_bytes=binary.stack_bytes,
        shared_bytes=program.recipe.shared_bytes,
        warnings=tuple(warnings),
        decisions=tuple(program.decisions),
        signature=signature,
        ir=format_kernel(kernel),
        cuda=program.source,
        ptx=binary.ptx,
        cubin=binary.cubin,
    )


def _source_order(decision: Decision) -> list[int]:
    """A helper's lines come where it is called."""
    return [frame.line for frame in decision.location.frames()]


def _sentence(decision: Decision) -> str:
    return f"    {decision.subject}: {decision.choice}" + (f" ({decision.reason})" if decision.reason else "")
