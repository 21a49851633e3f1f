"""When the warps that hold a product's result may each store their part by TMA, and go on at once.

Nothing waits for such a store but the next one, so nothing else in the kernel may depend on it. A load of the same
array is harmless if it comes before the store, and no loop of the kernel's own holds both. Each warp waits
only for its own stores, since it has the same part of every tile; but if a loop moves the array, all wait for all.
"""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.decisions import Declined
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.self_overlap import may_overlap_itself
from cutile.backends.cuda.slicing import stays_along
from cutile.backends.cuda.structure import Structure
from cutile.backends.cuda.tensor_maps import TensorMaps, WarpStore
from cutile.base.enums import MemoryOrder
from cutile.ir import Effect, Kernel, LoopLike, Op, ops
from cutile.ir.aliasing import Aliasing


class TmaStores:
    def __init__(self, kernel: Kernel, maps: TensorMaps, plan: Plan) -> None:
        self.are_wanted = plan.tma_store
        self._kernel, self._maps = kernel, maps

    def accepts(self, op: ops.Access, layout: Layout) -> bool:
        if not (self.are_wanted and isinstance(op, ops.Store)):
            return False
        try:
            self.plan(op, layout)
        except Declined:
            return False
        return True

    def plan(self, op: ops.Store, layout: Layout) -> WarpStore:
        if op.order is not MemoryOrder.WEAK:
            raise Declined("it is ordered against other blocks")
        if layout.replicas:
            raise Declined("several threads hold each element")
        if op.steps != op.value.shape or op.may_start_outside:
            raise Declined("its tiles do not partition the array")
        array = self._maps.array_of(op)
        if not isinstance(op, cuda_ops.DeferredStore):  # the store that it was made from has passed
            self._require_independence(op)
        staging = array.warp_staging(layout)
        is_moving = _is_moving(op, Structure(self._kernel.body))
        return WarpStore(staging, array.boxes(staging, op.value.dtype), waits_for_other_warps=is_moving)

    def _require_independence(self, store: ops.Store) -> None:
        aliasing, structure = Aliasing(self._kernel), Structure(self._kernel.body)
        sets, loops = aliasing.alias_sets(store), set(filter(_is_kernels_own, structure.loops_around(store)))
        overlaps = may_overlap_itself(store, self._kernel, aliasing)
        if loops and overlaps:
            raise Declined("its tiles may overlap in memory")
        is_before = True
        for other in self._kernel.body.walk():
            is_before &= other is not store
            if isinstance(other, ops.LaunchNextGrid) or (isinstance(other, ops.Access) and other.releases):
                raise Declined("the kernel signals other blocks")
            if not isinstance(other, ops.Access) or other is store or sets.isdisjoint(aliasing.alias_sets(other)):
                continue
            is_earlier_read = is_before and other.effect is Effect.READ and loops.isdisjoint(structure.enclosing(other))
            if not (
                is_earlier_read
                or isinstance(other, cuda_ops.DeferredStore)
                or (not overlaps and _are_side_by_side(store, other, structure))
            ):
                raise Declined("another access may touch the same array")


def _is_kernels_own(loop: LoopLike) -> bool:
    """The iterations of a persistent kernel's outermost loop are logical blocks, which come in no promised order."""
    return not isinstance(loop.steering[0].producer, cuda_ops.HardwareBlock)


def _is_moving(store: ops.Store, structure: Structure) -> bool:
    return any(map(_is_kernels_own, structure.loops_that_move(store)))


def _are_side_by_side(store: ops.Store, other: Op, structure: Structure) -> bool:
    """Whether two stores keep to different fixed stretches of one axis, as the pieces of a split tile do."""
    if not isinstance(other, ops.Store) or other.array != store.array:
        return False

    def stretch(op: ops.Store, axis: int) -> range | None:
        index, step = ops.constant_of(op.index[axis]), op.steps[axis]
        return None if index is None else range(int(index) * step, int(index) * step + op.value.shape[axis])

    # Along an axis on which a slice slides, one iteration's stretch meets the other's of the next.
    is_moving = _is_moving(store, structure)
    axes = (axis for axis in range(len(store.index)) if not is_moving or stays_along(store.array, axis, structure))
    pairs = ((stretch(store, axis), stretch(other, axis)) for axis in axes)
    return any(a and b and (a.stop <= b.start or b.stop <= a.start) for a, b in pairs)
