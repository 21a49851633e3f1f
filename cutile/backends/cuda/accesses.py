"""Chooses the form of each access to global memory, once its layout is known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cutile.analysis.flat_bits import Bits
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.eviction import last_pass_accesses
from cutile.backends.cuda.layouts.assigned import Layouts
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.stores.tma_stores import TmaStores
from cutile.backends.cuda.synchronization import waits_for_others
from cutile.backends.cuda.tensor_maps import WarpStore
from cutile.base.enums import MemoryOrder
from cutile.ir import Effect, Kernel, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.rewriting import use_counts


@dataclass(frozen=True)
class AccessForm:
    footprint: Footprint
    vector: Bits  # the register bits that one instruction covers, where its elements are all active
    is_invariant: bool  # nothing writes what it reads while the kernel runs, so it may take the read-only path
    evicts_first: bool
    result_is_used: bool
    acquires: bool  # a kernel that ignores what an acquire read cannot rely on it
    warp_store: WarpStore | None


def choose_access_forms(
    kernel: Kernel,
    layouts: Layouts,
    footprints: Mapping[ops.Access, Footprint],
    tma_stores: TmaStores,
    plan: Plan,
    report: Report,
) -> dict[ops.Access, AccessForm]:
    aliasing, uses = Aliasing(kernel), use_counts(kernel.body)
    others_may_write = waits_for_others(kernel)
    last_pass = last_pass_accesses(kernel) if plan.evict_last_pass else set()
    forms = {}
    for op, layout in layouts.of_access.items():
        footprint, is_used = footprints[op], any(result in uses for result in op.results)
        is_scalar_atomic = isinstance(op, ops.Atomic) and (is_used or plan.target.capability < (9, 0))
        vector = () if is_scalar_atomic else footprint.run_in(layout)
        warp_store, why_not_tma = None, ""
        if isinstance(op, ops.Store) and tma_stores.are_wanted:
            try:
                warp_store = tma_stores.plan(op, layout)
            except Declined as declined:
                why_not_tma = f"no TMA, since {declined}"
        is_invariant = op.order is MemoryOrder.WEAK and not others_may_write and aliasing.is_read_only(op)
        forms[op] = AccessForm(
            footprint, vector, is_invariant, op in last_pass, is_used, op.acquires and is_used, warp_store
        )

        subject = "atomic" if isinstance(op, ops.Atomic) else "store" if Effect.WRITE in op.effect else "load"
        if warp_store:
            report.add(op, subject, "TMA")
        elif not isinstance(op, cuda_ops.Fetch | cuda_ops.Prefetch):
            reason = "; ".join(filter(None, [why_not_tma, _why_narrow(op, forms[op], layout)]))
            report.add(op, subject, f"{footprint.element_bytes << len(vector)}-byte accesses", reason)
    return forms


def _why_narrow(op: ops.Access, form: AccessForm, layout: Layout) -> str:
    footprint = form.footprint
    if footprint.element_bytes << len(form.vector) == VECTOR_BYTES or len(form.vector) == len(layout.registers):
        return ""
    if isinstance(op, ops.Atomic) and not (footprint.vector and form.vector):
        return "only sums of floats whose result is unused come in vectors, from sm_90 on"
    if op.order is not MemoryOrder.WEAK and not isinstance(op, ops.Atomic):
        return "an ordered access has no vectors"
    if len(form.vector) < len(footprint.vector):
        return "the tile's layout, which another op chose, puts neighbours in different threads"
    if len(footprint.vector) < len(footprint.contiguous):
        return "its runs are not known to start at multiples of 16 bytes"
    return "no more of its elements are known to be neighbours"
