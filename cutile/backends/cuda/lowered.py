"""A kernel about which everything is decided. The planner prices it, and the printer writes it down."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cutile.backends.cuda.cuda_ops import Ring
from cutile.backends.cuda.decisions import Decision
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES
from cutile.backends.cuda.memory.allocation import SharedMemory
from cutile.backends.cuda.memory.handshakes import Handshake
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.register_pressure import RegisterBudget
from cutile.backends.cuda.role import Role


@dataclass(frozen=True)
class Grid:
    """How thread blocks relate to logical blocks. `LaunchRecipe` has the same fields."""

    persistent: bool = False
    cluster_blocks: int = 1
    split_blocks: int = 1
    packed_blocks: int = 1
    max_spread: int = 1


@dataclass(frozen=True)
class Lowered:
    plan: Plan
    consumers: Role  # all threads, if there is no producer
    producers: tuple[Role, ...]  # each starts at the next warp after the consumers
    registers: RegisterBudget
    memory: SharedMemory
    handshakes: Mapping[Ring, Handshake]
    grid: Grid
    decisions: tuple[Decision, ...]

    @property
    def group_bytes(self) -> int:
        """The shared memory of each of the logical blocks that are packed into a thread block."""
        return self.memory.size_bytes + -self.memory.size_bytes % VECTOR_BYTES

    @property
    def shared_bytes(self) -> int:
        """The shared memory of a whole thread block."""
        return self.group_bytes * self.plan.packed_blocks if self.plan.packed_blocks > 1 else self.memory.size_bytes
