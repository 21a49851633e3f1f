"""The choices that trade speed against registers and shared memory. The planner makes them, and passes obey."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from cutile.backends.cuda.layouts.assigned import Anchor
from cutile.backends.cuda.target import REGISTERS_PER_SM, WARPGROUP_THREADS, Target
from cutile.ir import Value

PRODUCER_THREADS = WARPGROUP_THREADS
_DRIVER_BYTES = 1024  # of shared memory, for each resident block


@dataclass(frozen=True)
class Guesses:
    """Scalars that are taken to be 1, to be multiples of `unit` and not negative, and to be above zero."""

    ones: tuple[Value, ...] = ()
    multiples: tuple[Value, ...] = ()
    positives: tuple[Value, ...] = ()
    unit: int = 16

    @property
    def scalars(self) -> tuple[Value, ...]:
        return tuple(dict.fromkeys((*self.ones, *self.multiples, *self.positives)))

    def __bool__(self) -> bool:
        return bool(self.scalars)

    def about(self, copies: Mapping[Value, Value]) -> Guesses:
        """The same guesses about a copy of the kernel."""
        groups = self.ones, self.multiples, self.positives
        ones, multiples, positives = (tuple(copies.get(value, value) for value in group) for group in groups)
        return Guesses(ones, multiples, positives, self.unit)


@dataclass(frozen=True)
class Plan:
    """An option that is on applies wherever its pass finds it legal."""

    target: Target
    threads: int  # that work on one logical block, without the producer's
    blocks_per_sm: int = 1  # that must fit at once, if there is a producer
    stages: int = 6  # the most that a ring gets
    scratch_bytes: int = 32 * 1024  # the most that one op exchanges at once; this much does so at full speed
    separate_exchanges: bool = True  # a small one avoids the bytes of the last two, which saves a barrier

    packed_blocks: int = 1  # the logical blocks in one thread block
    first_axis: int = 0  # of the grid, along which blocks start in turn
    max_spread: int = 1  # the largest cluster that a launch may spread a logical block over
    prefetch_bytes: int = 0  # that each thread loads at once in a loop without products; 0 leaves such loops alone
    prefetch_ahead: bool = False  # and it does so before it works on what it loaded last
    evict_last_pass: bool = False  # the caches give up first what the last of two passes over a row touches
    guesses: Guesses = field(default_factory=Guesses)  # for which the kernel has a second version
    unmask: bool = False  # it has a second version for whole tiles instead
    anchor: Anchor | None = None  # None lets the accesses choose all layouts

    pipeline: bool = False  # a producer runs loads ahead, through rings
    pipeline_arithmetic: bool = False  # also those that are not themselves operands of a product
    pipeline_epilogue: bool = False  # and large ones outside the products' loop
    batch_fills: bool = False  # a producer that copies through its registers loads several tiles at once
    persistent: bool | None = False  # resident blocks loop over the grid; None is "where it pays"
    order_blocks: bool = False  # in an order that lets them share tiles in the L2 cache
    multicast: bool | None = False  # pairs of them load a common tile once; likewise
    overlap: bool = False  # a product runs on while the next iteration's is issued
    rotate: bool = False  # the second of two chained products runs beside the next iteration's arithmetic
    ping_pong: bool = False  # and two warpgroups issue them in turns
    interleave: bool = False  # a product starts in parts, each as soon as its first operand is computed
    issue_early: bool = False  # independent products run side by side
    tma_store: bool = False
    defer_store: bool = False  # a tile is stored while the next one's products run
    stage_early: bool = False  # an operand that a loop does not change is written to shared memory once

    @property
    def block_threads(self) -> int:
        return self.threads + PRODUCER_THREADS * self.pipeline

    @property
    def shared_bytes(self) -> int:
        """The most that one block may use."""
        return (self.target.shared_bytes + _DRIVER_BYTES) // self.blocks_per_sm - _DRIVER_BYTES

    @property
    def launch_registers(self) -> int:
        """The registers that each thread starts with. No instruction may need more, whatever `setmaxnreg` adds."""
        return REGISTERS_PER_SM // self.blocks_per_sm // self.block_threads // 8 * 8
