"""The passes of the CUDA back end, in order. Each leaves valid IR, gives a frozen result, or both."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from cutile.backends.cuda.accesses import choose_access_forms
from cutile.backends.cuda.assignment import assign_layouts
from cutile.backends.cuda.assignment.conversions import verify_layouts
from cutile.backends.cuda.assignment.pairing import choose_pairs
from cutile.backends.cuda.coalescing import footprints_of
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.dumps import describe
from cutile.backends.cuda.loops import count_from_zero
from cutile.backends.cuda.lowered import Grid, Lowered
from cutile.backends.cuda.mapping.block_splitting import split_blocks
from cutile.backends.cuda.mapping.gathers import unselect_indices
from cutile.backends.cuda.mapping.invariants import group_invariant_factors
from cutile.backends.cuda.mapping.late_reductions import defer_reductions, shrink_accumulators
from cutile.backends.cuda.mapping.multicast import share_loads
from cutile.backends.cuda.mapping.packing import pack_blocks
from cutile.backends.cuda.mapping.persistence import make_persistent
from cutile.backends.cuda.mapping.predication import predicate_loads
from cutile.backends.cuda.mapping.prefetch import prefetch_loads
from cutile.backends.cuda.mapping.realignment import realign_rows
from cutile.backends.cuda.mapping.row_order import start_blocks_along
from cutile.backends.cuda.mapping.short_rows import merge_short_rows
from cutile.backends.cuda.mapping.spreading import keep_to_one_rank, max_spread, spread_loops
from cutile.backends.cuda.mapping.streaming import CHUNK_ELEMS, stream_large_tiles
from cutile.backends.cuda.mapping.unmasking import add_unmasked_version
from cutile.backends.cuda.mapping.versioning import add_version
from cutile.backends.cuda.memory.allocation import allocate_shared_memory
from cutile.backends.cuda.memory.barriers import place_barriers
from cutile.backends.cuda.memory.handshakes import choose_handshakes
from cutile.backends.cuda.options import Overrides
from cutile.backends.cuda.pipelining.batching import batch_fills
from cutile.backends.cuda.pipelining.epilogue import pipeline_epilogue_loads
from cutile.backends.cuda.pipelining.interleaving import interleave_products
from cutile.backends.cuda.pipelining.operands import feed_products
from cutile.backends.cuda.pipelining.ping_pong import take_turns
from cutile.backends.cuda.pipelining.roles import producer_threads, split_off_producers
from cutile.backends.cuda.pipelining.schedule import schedule_products
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.products.demotion import demote_operands
from cutile.backends.cuda.products.k_chunks import chunk_products
from cutile.backends.cuda.products.legalize import legalize_products
from cutile.backends.cuda.products.operand_masks import fold_masks_into_reads
from cutile.backends.cuda.products.orientation import orient_products
from cutile.backends.cuda.products.selection import choose_forms
from cutile.backends.cuda.products.sum_folding import fold_sums_into_products
from cutile.backends.cuda.register_pressure import budget_registers
from cutile.backends.cuda.role import Role
from cutile.backends.cuda.small_casts import speed_up_small_casts
from cutile.backends.cuda.stores.deferral import defer_store
from cutile.backends.cuda.stores.tma_stores import TmaStores
from cutile.backends.cuda.structure import contains
from cutile.backends.cuda.target import Target
from cutile.backends.cuda.tensor_maps import TensorMaps
from cutile.backends.cuda.verifier import verify_schedule
from cutile.base.hints import Hints
from cutile.base.switches import is_on
from cutile.ir import Fn, Kernel, ops
from cutile.ir.expansions import expand_functions
from cutile.ir.rewriting import Substitution, clone_block
from cutile.ir.verifier import verify
from cutile.passes import clean_up
from cutile.passes.counted_loops import count_while_loops
from cutile.passes.induction import close_induction_variables
from cutile.passes.narrowing import narrow_indices

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

Dump = Callable[[str, str], None]
"""Takes the name of a pass, and what it made as text."""


def prepare(
    source: Kernel, target: Target, hints: Hints, overrides: Overrides, report: Report, dump: Dump | None
) -> Kernel:
    """The passes that no plan steers, on a copy of `source`."""
    kernel = _copy(source, {})
    run = _Runner(kernel, dump)
    run(expand_functions, kernel.body, {Fn.HYPOT})  # libdevice's overflows for the largest float
    run(speed_up_small_casts, kernel)
    if contains(kernel.body, ops.Mma):
        run(close_induction_variables, kernel.body)
        run(fold_masks_into_reads, kernel)
        run(unselect_indices, kernel)
        run(demote_operands, kernel, report)
        run(clean_up, kernel.body)
        run(fold_sums_into_products, kernel)
        run(legalize_products, kernel, target)
        run(split_blocks, kernel, hints, report)
        run(orient_products, kernel, target, report)
        run(chunk_products, kernel, target, report)
    else:
        run(count_while_loops, kernel)
        run(close_induction_variables, kernel.body)
        run(predicate_loads, kernel)
        run(count_from_zero, kernel)
        run(group_invariant_factors, kernel)
        run(unselect_indices, kernel)
        run(shrink_accumulators, kernel.body, report)
        run(stream_large_tiles, kernel, report, overrides.chunk_elems or CHUNK_ELEMS)
        run(clean_up, kernel.body)
        if target.has_clusters and overrides.spread:
            run(spread_loops, kernel, report)
        if overrides.realign:
            run(realign_rows, kernel, report)
        run(defer_reductions, kernel.body, report)
        run(clean_up, kernel.body)
    return kernel


def lower(prepared: Kernel, plan: Plan, dump: Dump | None) -> Lowered:
    """Decides all that the printer needs, under one plan, on a copy of `prepared`."""
    copies, report = Substitution(), Report()
    kernel = _copy(prepared, copies)
    run = _Runner(kernel, dump)
    grid, producer_kernels = Grid(), []
    if forms := run(choose_forms, kernel, plan, report):
        run(feed_products, kernel, forms, plan, report)
        run(pipeline_epilogue_loads, kernel, plan, report)
        if blocks := run(make_persistent, kernel, plan, report):
            grid = Grid(True, run(share_loads, kernel, blocks, plan, report), blocks.parts)
        producer_kernels = run(split_off_producers, kernel)
        run(schedule_products, kernel, plan, report)
        run(defer_store, kernel, plan, report)
        if plan.interleave:
            run(interleave_products, kernel, report)
    else:
        if plan.guesses:
            run(add_version, kernel, plan.guesses.about(copies))
            run(unselect_indices, kernel)
        if plan.max_spread < max_spread(kernel):
            run(keep_to_one_rank, kernel)
        run(merge_short_rows, kernel, plan.threads, report)
        if plan.unmask:
            run(add_unmasked_version, kernel)
        run(narrow_indices, kernel)
        run(clean_up, kernel.body)
        if plan.prefetch_bytes:
            run(prefetch_loads, kernel, plan, report)
        if plan.packed_blocks > 1:
            run(pack_blocks, kernel, plan.first_axis)
        elif plan.first_axis:
            run(start_blocks_along, kernel, plan.first_axis)
        grid = Grid(plan.packed_blocks > 1, packed_blocks=plan.packed_blocks, max_spread=plan.max_spread)

    consumers = _role(kernel, plan.threads, plan, report, dump)
    registers = run(budget_registers, kernel.body, consumers.layouts, consumers.rings, plan)
    for each in producer_kernels if plan.batch_fills else ():
        _Runner(each, dump)(batch_fills, each, registers, plan, report)
    producers = tuple(_role(each, producer_threads(each), plan, report, dump) for each in producer_kernels)
    memory = run(allocate_shared_memory, consumers, producers, plan)
    handshakes = run(choose_handshakes, consumers, producers)
    for role in (consumers, *producers):
        _Runner(role.kernel, dump)(place_barriers, role, memory)
    if plan.ping_pong:
        run(take_turns, consumers, memory, report)
    return Lowered(plan, consumers, producers, registers, memory, handshakes, grid, tuple(report.decisions))


def _role(kernel: Kernel, threads: int, plan: Plan, report: Report, dump: Dump | None) -> Role:
    run, maps = _Runner(kernel, dump), TensorMaps(kernel)
    footprints = footprints_of(kernel.body, maps.facts)
    tma_stores = TmaStores(kernel, maps, plan)
    layouts = run(assign_layouts, kernel, threads, footprints, tma_stores.accepts, plan.anchor)
    accesses = run(choose_access_forms, kernel, layouts, footprints, tma_stores, plan, report)
    if run.verifies:
        verify_layouts(kernel.body, layouts)
        verify_schedule(kernel)
    return Role(kernel, layouts, accesses, run(choose_pairs, kernel.body, layouts), maps.facts)


def _copy(kernel: Kernel, copies: Substitution) -> Kernel:
    return dataclasses.replace(kernel, body=clone_block(kernel.body, copies))


@dataclass(frozen=True)
class _Runner:
    """Calls a pass, and then verifies and dumps the kernel if that is asked for."""

    kernel: Kernel
    dump: Dump | None

    @property
    def verifies(self) -> bool:
        return is_on("CUTILE_VERIFY_IR")

    def __call__(
        self, run_pass: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> _Result:
        result = run_pass(*args, **kwargs)
        if self.verifies:
            verify(self.kernel, run_pass.__name__)
        if self.dump:
            self.dump(run_pass.__name__, describe(self.kernel, result))
        return result
