"""Chooses the plan for a kernel: its threads, and which optimisations its registers and shared memory can afford.

The first candidate has every optimisation on. Lowering it gives its price: how far it is short of each resource. While
it is short, the planner gives up the cheapest thing that saves what is lacking, and keeps that only if the price
falls. At the end it takes back whatever a later saving has made needless. Most kernels are lowered once.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from cutile.backends.cuda.assignment.pricing import Pricing
from cutile.backends.cuda.assignment.search import search_anchor
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.lookahead import Lookahead
from cutile.backends.cuda.lowered import Lowered
from cutile.backends.cuda.mapping.row_order import choose_first_axis
from cutile.backends.cuda.mapping.spreading import max_spread
from cutile.backends.cuda.mapping.threads import choose_threads
from cutile.backends.cuda.mapping.tile_threads import LOADED_BYTES, choose_packing, exchange_bytes, small_grid_bytes
from cutile.backends.cuda.mapping.unmasking import without_masks
from cutile.backends.cuda.mapping.versioning import assuming, guess_scalars
from cutile.backends.cuda.options import Overrides
from cutile.backends.cuda.plan import Guesses, Plan
from cutile.backends.cuda.products.selection import first_operands_in_registers
from cutile.backends.cuda.structure import contains, may_compile_twice
from cutile.backends.cuda.target import WARPGROUP_THREADS, Target
from cutile.base.errors import TileUnsupportedFeatureError
from cutile.ir import Kernel, LoopLike, ops

_WORTH_A_COPY = 0.875  # of the instructions


class Price(NamedTuple):
    """What a candidate lacks, the worst first. A lower price is a better one."""

    memory: int  # bytes, without which it cannot run
    registers: int  # of each thread, which would spill
    stages: int  # bytes, without which a ring cannot be filled while it is read

    @staticmethod
    def of(candidate: Lowered) -> Price:
        memory, registers = candidate.memory, candidate.registers
        excess_bytes = max(candidate.shared_bytes - candidate.plan.shared_bytes, 0)
        return Price(excess_bytes, max(registers.needed - registers.available, 0), memory.shortfall_bytes)


@dataclass(frozen=True)
class Fallback:
    """A cheaper value for some of a plan's fields."""

    choice: str
    saves: tuple[str, ...]  # fields of `Price`
    changes: dict[str, Any]

    def applies_to(self, plan: Plan, price: Price) -> bool:
        is_change = any(getattr(plan, name) > value for name, value in self.changes.items())
        return is_change and any(getattr(price, resource) for resource in self.saves)


_REGISTERS, _MEMORY, _STAGES = ("registers",), ("memory",), ("memory", "stages")
_FALLBACKS = (  # from the least loss of speed to the greatest
    Fallback("loads do not run ahead", _REGISTERS, {"prefetch_ahead": False}),
    Fallback("stores are not deferred", _REGISTERS, {"defer_store": False}),
    Fallback("products start in turn", _REGISTERS, {"issue_early": False}),
    Fallback("at most two on an SM", _REGISTERS + _STAGES, {"blocks_per_sm": 2}),
    Fallback("loops are not rotated", _REGISTERS, {"rotate": False}),
    Fallback("layouts change in small rounds", _STAGES, {"scratch_bytes": 4096}),
    Fallback("stores do not use TMA", _STAGES, {"tma_store": False, "scratch_bytes": 4096}),
    Fallback("one on an SM", _REGISTERS + _STAGES, {"blocks_per_sm": 1}),
    Fallback("only operands are pipelined", _STAGES, {"pipeline_arithmetic": False}),
    Fallback("rings may have one stage", _MEMORY, {"overlap": False}),
    Fallback("no load is pipelined", _MEMORY, {"pipeline": False}),
    Fallback("operands are staged for each product", _MEMORY, {"stage_early": False}),
    Fallback("all exchanges use the same bytes", _MEMORY, {"separate_exchanges": False}),  # for packed blocks
)


def first_plan(kernel: Kernel, target: Target, overrides: Overrides, report: Report) -> Plan:
    if not contains(kernel.body, ops.Mma):
        return _plan_without_products(kernel, target, overrides, report)
    threads = overrides.threads or choose_threads(kernel, target)
    lookahead = Lookahead(kernel)
    pipeline = target.has_async_copy and not all(map(lookahead.obstacle, lookahead.loads_beside_products()))
    pipeline &= overrides.pipeline is not False
    plan = Plan(
        target,
        threads,
        blocks_per_sm=_blocks_per_sm(kernel, target, threads) if pipeline else 1,
        pipeline_arithmetic=True,
        batch_fills=True,
        persistent=None if target.is_hopper else False,
        order_blocks=True,
        multicast=None,
        overlap=True,
        rotate=target.is_hopper,
        ping_pong=target.is_hopper,
        interleave=target.is_hopper,
        issue_early=target.is_hopper,
        pipeline_epilogue=True,
        tma_store=target.is_hopper,
        defer_store=target.is_hopper,
        stage_early=True,
    )
    fields = {field.name for field in dataclasses.fields(Plan)}
    return dataclasses.replace(_overridden(plan, overrides, fields), pipeline=pipeline)


def _plan_without_products(kernel: Kernel, target: Target, overrides: Overrides, report: Report) -> Plan:
    guesses = guess_scalars(kernel, report) if overrides.guess_scalars else Guesses()
    usual = assuming(kernel, guesses)
    threads, packed_blocks = choose_packing(kernel, overrides.threads or choose_threads(usual, target), report)
    plan = Plan(
        target,
        threads,
        scratch_bytes=exchange_bytes(threads, target),
        packed_blocks=packed_blocks,
        first_axis=choose_first_axis(kernel, report) if overrides.order_blocks is not False else 0,
        max_spread=max_spread(kernel),
        prefetch_bytes=LOADED_BYTES,
        evict_last_pass=True,
        guesses=guesses,
    )
    plan = _with_less_arithmetic(usual, plan, overrides, report)
    return _overridden(plan, overrides, ("prefetch_bytes", "prefetch_ahead", "evict_last_pass", "unmask"))


def _with_less_arithmetic(kernel: Kernel, plan: Plan, overrides: Overrides, report: Report) -> Plan:
    """Chooses what gains nothing unless instructions, and not memory, bound the kernel."""
    has_loop = contains(kernel.body, LoopLike)
    unmasked = without_masks(kernel) if has_loop and not plan.guesses and may_compile_twice(kernel) else None
    pricing = Pricing(unmasked or kernel, plan.threads)
    anchor = search_anchor(kernel, pricing, report) if overrides.search_layouts else None
    unmask = False
    if unmasked:
        with_masks = Pricing(kernel, plan.threads).under(anchor).slots(kernel.body)
        unmask = max(pricing.under(anchor).slots(unmasked.body), pricing.memory_slots) < _WORTH_A_COPY * with_masks
    if unmask:
        report.add(kernel, "versions", "one without masks runs if the block's tiles are whole")
    return dataclasses.replace(plan, anchor=anchor, unmask=unmask)


def small_grid_plan(kernel: Kernel, first: Plan, overrides: Overrides) -> Plan | None:
    """A second plan, for a grid whose blocks all run at once.

    In a larger one, registers that hold tiles ahead would keep other blocks out, whose loads hide latency as well.
    """
    loops = (op for op in kernel.body.walk() if isinstance(op, ops.For))
    loads_in_loop = any(isinstance(op, ops.Load | ops.Gather) for loop in loops for op in loop.body.ops)
    if not (first.prefetch_bytes and loads_in_loop and may_compile_twice(kernel)) or overrides.small_grid_bytes == 0:
        return None
    prefetch_bytes = overrides.small_grid_bytes or small_grid_bytes(first.threads * first.packed_blocks)
    return dataclasses.replace(first, prefetch_bytes=prefetch_bytes, prefetch_ahead=True)


def _blocks_per_sm(kernel: Kernel, target: Target, threads: int) -> int:
    """Blocks of one warpgroup hide one another's waits. Those that compute an operand from loads wait the most."""
    if threads > WARPGROUP_THREADS:
        return 1
    products = [op for op in kernel.body.walk() if isinstance(op, ops.Mma)]
    return 4 if set(products) == first_operands_in_registers(kernel, target) else 2


def _overridden(plan: Plan, overrides: Overrides, fields: Collection[str]) -> Plan:
    chosen = {name: value for name, value in vars(overrides).items() if name in fields and value is not None}
    return dataclasses.replace(plan, **chosen)


def choose_plan(kernel: Kernel, first: Plan, lower: Callable[[Plan], Lowered], report: Report) -> Lowered:
    def lowered_with(fallbacks: list[Fallback]) -> Lowered:
        changes = [change for fallback in fallbacks for change in fallback.changes.items()]
        return lower(dataclasses.replace(first, **dict(changes)))

    best, taken = lower(first), list[Fallback]()
    for fallback in _FALLBACKS:
        if fallback.applies_to(best.plan, Price.of(best)):
            trial = lowered_with([*taken, fallback])
            # Past the limit, what saves nothing alone may do so together with a later one.
            if Price.of(trial) < Price.of(best) or Price.of(trial).memory >= Price.of(best).memory > 0:
                best, taken = trial, [*taken, fallback]
    if Price.of(best).memory:
        message = f"The operands of the kernel's products do not fit in the shared memory of {first.target.name}"
        raise TileUnsupportedFeatureError(f"{message}: use smaller tiles", kernel.location)
    for fallback in reversed(taken[:-1]):
        others = [other for other in taken if other is not fallback]
        if Price.of(trial := lowered_with(others)) <= Price.of(best):
            best, taken = trial, others
    for fallback in taken:
        lacking = {"registers" if resource == "registers" else "shared memory" for resource in fallback.saves}
        report.add(kernel, "blocks", fallback.choice, f"for lack of {' or '.join(sorted(lacking))}")
    return best
