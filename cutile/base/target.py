"""What a kernel is compiled for."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.base.options import format_sm_arch, parse_sm_arch


@dataclass(frozen=True)
class CpuTarget:
    """The processor that runs this program."""

    name = "cpu"


@dataclass(frozen=True)
class GpuTarget:
    """The NVIDIA GPUs of one compute capability."""

    capability: tuple[int, int]

    @staticmethod
    def named(name: str) -> GpuTarget:
        return GpuTarget(parse_sm_arch(name))

    @property
    def name(self) -> str:
        """Such as "sm_90"."""
        return format_sm_arch(*self.capability)


Target = CpuTarget | GpuTarget

CPU = CpuTarget()


def target_of(capability: tuple[int, int] | None) -> Target:
    """The GPU of a compute capability, or the CPU, which has none."""
    return CPU if capability is None else GpuTarget(capability)
