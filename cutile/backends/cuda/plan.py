"""The heuristics: how many threads, which instruction for each product, and how deep the rings are.

Nothing here may depend on a hint if it could change a result. The number of threads can, as it shapes the
order of a floating-point sum.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from cutile.backends.cuda.cuda_ops import Copy, Ring
from cutile.backends.cuda.layouts.registers import WARP_THREADS
from cutile.backends.cuda.options import Decision, Overrides
from cutile.backends.cuda.products.instructions import (
    MAX_ACCUMULATOR_REGISTERS,
    ProductForm,
    choose_form,
    computed_size,
    may_use_wgmma,
)
from cutile.backends.cuda.target import MAX_BLOCK_THREADS, REGISTERS_PER_SM, WARPGROUP_THREADS, Target
from cutile.base.dtypes import float32
from cutile.base.errors import UnsupportedFeatureError
from cutile.ir import Block, Value, ops
from cutile.ir.rewriting import all_blocks, control_flow_edges

MAX_TILE_ELEMENTS = 1 << 22
MAX_CROWDED_REGISTERS = 192  # for all the accumulators of one loop
PRODUCER_THREADS = WARPGROUP_THREADS
SCRATCH_BYTES = 32 * 1024
"""Enough shared memory to convert any layout at full speed, or to stage the stores of eight warps."""

MIN_SCRATCH_BYTES = 4 * 1024
_BARRIER_BYTES = 1024  # for all rings, with the padding that follows
_DRIVER_BYTES = 1024  # of shared memory, for each resident block
_MAX_STAGES = 6


class OutOfSharedMemory(Exception):
    pass


@dataclass
class Plan:
    target: Target
    overrides: Overrides
    threads: int  # without the producer's
    forms: dict[ops.Mma, ProductForm] = field(default_factory=dict)
    made_by_products: set[Value] = field(default_factory=set)
    decisions: list[Decision] = field(default_factory=list)
    rings: list[Ring] = field(default_factory=list)
    blocks_per_sm: int = 1
    persistent: bool = False

    @property
    def cluster_blocks(self) -> int:
        return 2 if any(ring.multicast for ring in self.rings) else 1

    @property
    def uses_hopper(self) -> bool:
        return self.target.is_hopper and not self.overrides.portable

    @property
    def shared_bytes(self) -> int:
        return (self.target.shared_bytes + _DRIVER_BYTES) // self.blocks_per_sm - _DRIVER_BYTES

    @property
    def block_threads(self) -> int:
        return self.threads + (PRODUCER_THREADS if self.rings else 0)

    @property
    def launch_registers(self) -> int:
        """Of each thread. ptxas refuses an instruction that needs more, whatever `setmaxnreg` adds later."""
        return REGISTERS_PER_SM // self.blocks_per_sm // self.block_threads // 8 * 8

    @property
    def register_split(self) -> tuple[int, int] | None:
        """The registers of a producer and of a consumer thread, if `setmaxnreg` should move some across."""
        at_launch = self.launch_registers
        if not self.uses_hopper or self.threads % WARPGROUP_THREADS or at_launch > 240:
            return None
        is_crowded = sum(map(accumulator_registers, self.forms.values())) >= MAX_CROWDED_REGISTERS
        producer = 88 if any(ring.copy is not Copy.TMA for ring in self.rings) else 24 if is_crowded else 40
        consumer = (at_launch * self.block_threads - producer * PRODUCER_THREADS) // self.threads // 8 * 8
        return (producer, consumer) if consumer > at_launch else None

    @property
    def consumer_registers(self) -> int:
        return self.register_split[1] if self.register_split else self.launch_registers

    def size_rings(self, rings: list[Ring], staged_bytes: int) -> None:
        """Shares out shared memory: two blocks on an SM if each is one warpgroup, then as many stages as fit."""
        self.rings = rings
        repeated = sum(ring.stage_bytes for ring in rings if ring.in_loop)
        once = sum(ring.stage_bytes for ring in rings if not ring.in_loop)

        def stages_beside(other_bytes: int) -> int:
            return (self.shared_bytes - _BARRIER_BYTES - staged_bytes - once - other_bytes) // repeated

        scratch = SCRATCH_BYTES * min(self.threads, 256) // 256
        self.blocks_per_sm = self.overrides.blocks_per_sm or (2 if self._suits_two_blocks() else 1)
        if stages_beside(scratch) < 2:
            self.blocks_per_sm = 1
        if stages_beside(scratch) < 2:
            scratch = MIN_SCRATCH_BYTES
        stages = min(stages_beside(scratch), self.overrides.stages or _MAX_STAGES)
        if stages < 1 or 16 * _MAX_STAGES * len(rings) > _BARRIER_BYTES:
            raise OutOfSharedMemory
        for ring in rings:
            ring.stages = stages if ring.in_loop else 2 if stages_beside(scratch + once) >= stages else 1

    def _suits_two_blocks(self) -> bool:
        """Each hides the other's waits, but has only half the registers."""
        accumulators = sum(
            form.acc.size * (form.acc.dtype.size_bytes // 4 + form.in_short_sums) for form in self.forms.values()
        )
        return self.threads <= WARPGROUP_THREADS and accumulators <= self.threads * (128 if self.uses_hopper else 64)


def make_plan(body: Block, target: Target, overrides: Overrides) -> Plan:
    products = [op for op in body.walk() if isinstance(op, ops.Mma)]
    largest = _largest_tile(body)
    plan = Plan(target, overrides, overrides.threads or _threads_for_tile(largest))
    if not products:
        return plan
    plan.made_by_products = _made_by_products(body)
    plan.threads = overrides.threads or max(_threads_for_products(body, plan), min(largest // 512, MAX_BLOCK_THREADS))
    chained = any(op.a in plan.made_by_products for op in products)
    for op in products:
        form, reason = choose_form(op, plan.threads, target, wgmma=plan.uses_hopper, chained=chained)
        plan.forms[op] = form
        plan.decisions.append(Decision(op.location, "product", form.unit.value, reason))
    return plan


def _largest_tile(body: Block) -> int:
    size, location = max(
        ((result.type.size, op.location) for op in body.walk() for result in op.results),
        key=lambda pair: pair[0],
        default=(1, None),
    )
    if location and size > MAX_TILE_ELEMENTS:
        message = f"A tile on the GPU has at most {MAX_TILE_ELEMENTS} elements, not {size}: loop over smaller tiles"
        raise UnsupportedFeatureError(message, location)
    return size


def _threads_for_tile(size: int) -> int:
    """Few enough that each thread has several 16-byte loads in flight, and enough that it keeps them in registers."""
    if size < 2048:
        return max(WARP_THREADS, min(size // 4, 128))
    return min(max(size // 32, 256), MAX_BLOCK_THREADS)


def _threads_for_products(body: Block, plan: Plan) -> int:
    registers: Counter[Block] = Counter()
    threads = WARP_THREADS
    budget = MAX_ACCUMULATOR_REGISTERS
    for block in all_blocks(body):
        for op in block.ops:
            if not isinstance(op, ops.Mma):
                continue
            size = computed_size(op, plan.target)
            words = size * (2 if op.a.dtype is float32 or op.a.dtype.size_bytes == 8 else 1)
            registers[block] += 0 if isinstance(op.acc.producer, ops.Mma) else words
            threads = max(threads, min(size // 8, WARPGROUP_THREADS), words // MAX_ACCUMULATOR_REGISTERS)
            if plan.uses_hopper and may_use_wgmma(op):
                warpgroups = min(size // op.acc.shape[-1] // 64, 2)
                threads = max(threads, warpgroups * WARPGROUP_THREADS)
                if warpgroups == 1 and op.acc.shape[-1] <= 64:  # a second one would find nothing to do
                    budget = MAX_CROWDED_REGISTERS
    crowded = max(registers.values()) > WARPGROUP_THREADS * budget
    return min(max(threads, 2 * WARPGROUP_THREADS if crowded else 0), MAX_BLOCK_THREADS // 2)


def _made_by_products(body: Block) -> set[Value]:
    """The tiles that are computed in registers from the result of a product."""
    made: set[Value] = set()

    def visit(block: Block) -> None:
        for op in block.ops:
            for inner in op.blocks:
                visit(inner)
            made.update(target for source, target in control_flow_edges(op) if source in made)
            if isinstance(op, ops.Mma) or (not isinstance(op, ops.Access) and made.intersection(op.operands())):
                made.update(op.results)

    visit(body)
    return made


def accumulator_registers(form: ProductForm) -> int:
    return 1 << len(form.acc_layout.registers)
