"""When the warps that hold a product's result may each store their part by TMA, and go on at once."""

from __future__ import annotations

from cutile.backends.cuda.cuda_ops import DeferredStore
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.tensor_maps import Declined, MappedArray, WarpStore
from cutile.base.enums import MemoryOrder
from cutile.ir import Kernel, ops
from cutile.ir.aliasing import Aliasing


def plan_warp_store(op: ops.Access, layout: Layout, kernel: Kernel, plan: Plan, aliasing: Aliasing) -> WarpStore | None:
    """Nothing waits for such a store, so nothing else in the kernel may depend on it."""
    if not (isinstance(op, ops.Store) and plan.uses_hopper and plan.forms and plan.overrides.tma_store is not False):
        return None
    if op.order is not MemoryOrder.WEAK or layout.replicas or op.steps != op.value.shape or op.may_start_outside:
        return None
    sets = aliasing.alias_sets(op)
    for other in kernel.body.walk():
        if isinstance(other, ops.LaunchNextGrid):
            return None
        same_block = not (isinstance(op, DeferredStore) or isinstance(other, DeferredStore))
        if (
            isinstance(other, ops.Access)
            and other is not op
            and same_block
            and (other.releases or sets & aliasing.alias_sets(other))
        ):
            return None
    try:
        array = MappedArray.of(op, kernel)
        staging = array.warp_staging(layout)
        return WarpStore(staging, array.boxes(staging, op.value.dtype))
    except Declined:
        return None
