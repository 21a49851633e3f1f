"""What a kernel compiles to, for its author to read."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cutile.backends import cuda
from cutile.backends.cuda import nvrtc
from cutile.backends.cuda.options import Decision
from cutile.base.options import CompilerOptions, format_sm_arch, parse_sm_arch
from cutile.base.signature import KernelSignature
from cutile.frontend import build_ir
from cutile.ir.printer import format_kernel
from cutile.passes import optimize
from cutile.runtime import compiler, driver

_TUNED_CAPABILITY = (9, 0)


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
    shared_bytes: int
    """Of each block."""
    warnings: tuple[str, ...]
    """What ptxas said about lost performance."""
    decisions: tuple[Decision, ...] = field(repr=False)
    signature: KernelSignature = field(repr=False)
    ir: str = field(repr=False)
    cuda: str = field(repr=False)
    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)

    def __str__(self) -> str:
        spills = f"{self.spill_bytes} bytes of spills" if self.spill_bytes else "no spills"
        lines = [
            f"{self.name} for {self.arch}: {self.threads} threads, {self.registers} registers, "
            f"{self.shared_bytes} bytes of shared memory, {spills}",
            *(f"warning: {warning}" for warning in self.warnings),
        ]
        for _, group in itertools.groupby(sorted(self.decisions, key=_source_order), _source_order):
            decisions = list(group)
            place = decisions[0].location
            lines.append(f"{place.function}, line {place.line}: {place.source_line.strip()}" if place.line else "")
            lines += dict.fromkeys(map(_sentence, decisions))  # an unrolled loop repeats itself
        return "\n".join(lines)


def inspect(
    function: Callable[..., Any], signature: KernelSignature, options: CompilerOptions, arch: str | None
) -> Inspection:
    capability = parse_sm_arch(arch) if arch else driver.capability(0) if driver.has_gpu() else _TUNED_CAPABILITY
    arch = format_sm_arch(*capability)
    with compiler.faults_reported_as_ours():
        kernel = build_ir(function, signature.parameters)
        optimize(kernel)
        program = cuda.generate(kernel, capability)
        binary = nvrtc.compile_source(program.source, program.gpu_name)
    return Inspection(
        name=kernel.name,
        arch=arch,
        threads=program.recipe.threads,
        registers=binary.registers,
        spill_bytes=binary.spill_bytes,
        shared_bytes=program.recipe.shared_bytes,
        warnings=tuple(binary.performance_warnings),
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
