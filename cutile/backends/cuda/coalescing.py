"""How the elements of one access lie in global memory, and which layouts reach them efficiently."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from cutile.analysis.facts import Fact, Facts, uniform
from cutile.analysis.flat_bits import BitMap, Bits, axis_bits, bits_of, numbering
from cutile.backends.cuda.cuda_ops import Rotated
from cutile.backends.cuda.layouts.registers import LANE_BITS, WORD_BYTES, Layout
from cutile.backends.cuda.layouts.shared import BANK_ROW_BYTES, VECTOR_BYTES, SharedLayout, contiguous_run
from cutile.base.enums import MemoryOrder
from cutile.ir import AtomicFn, Block, Effect, Value, ops
from cutile.ir.ops import tile_of

SECTOR_BYTES = 32
_LARGE_SHARE_BYTES = 128  # of one thread
_MAX_EXACT_STEP = 1 << 25


@dataclass(frozen=True)
class Footprint:
    size: int
    element_bytes: int
    contiguous: Bits  # the flat bits that step through neighbouring elements
    vector: Bits  # the first of those, as far as one instruction may cover them
    equally_active: Bits  # along these, elements are all inside the array and the mask, or all outside
    repeated: Bits  # along these, a plain load reads the same element
    steps: tuple[BitMap, ...]  # for each axis, the bits that add a known amount to the index of an active element

    @staticmethod
    def of(access: ops.Access, facts: Facts) -> Footprint:
        tile, array = tile_of(access).type, access.array
        offset = uniform(tile.size, 0)
        equally_active = set(offset.steps)
        coordinates = _coordinates(access, facts)
        for coordinate, extent, stride in zip(coordinates, array.shape, array.strides, strict=True):
            offset = offset.plus(facts.product(coordinate, stride, tile.size))
            if access.check_bounds:
                run = coordinate.aligned_run(uniform(tile.size, facts[extent].divisor))
                equally_active &= {*coordinate.constant_bits, *run}
        if isinstance(access, ops.IndexedAccess) and access.mask:
            equally_active &= set(facts[access.mask].constant_bits)

        in_vectors = _has_vector_form(access)
        widest = min(facts[array.pointer].divisor, VECTOR_BYTES) // tile.dtype.size_bytes if in_vectors else 1
        vector = offset.aligned_run()[: max(widest, 1).bit_length() - 1]
        if isinstance(access, Rotated):  # each thread tests whether its vectors are aligned indeed
            vector, equally_active = offset.consecutive_bits[: widest.bit_length() - 1], set()
        repeated = tuple(bit for bit in offset.constant_bits if bit in equally_active and _may_share_reads(access))
        contiguous, indices = offset.consecutive_bits, access.indices if isinstance(access, ops.IndexedAccess) else ()
        steps = tuple(map(_exact_steps, indices, coordinates))
        return Footprint(tile.size, tile.dtype.size_bytes, contiguous, vector, tuple(equally_active), repeated, steps)

    @property
    def vector_bytes(self) -> int:
        return self.element_bytes << len(self.vector)

    @property
    def contiguous_bytes(self) -> int:
        return self.element_bytes << len(self.contiguous)

    @property
    def distinct_bytes(self) -> int:
        return self.size * self.element_bytes >> len(self.repeated)

    def held_bytes(self, thread_count: int) -> int:
        """The registers that a thread loads its elements into, in bytes. No two instructions share a register."""
        elements = max(self.size // thread_count, 1)
        return max(elements * self.element_bytes, max(elements >> len(self.vector), 1) * WORD_BYTES)

    def best_layout(self, thread_count: int, *, whole_runs: bool, combined: Collection[int] = ()) -> Layout:
        """The layout that coalesces. With `whole_runs`, a small tile idles threads rather than narrow its vectors.

        Warps take the bits along which the tile is `combined` last, since they would have to meet to combine it.
        """
        order, in_warp = tuple(dict.fromkeys((*self.contiguous, *bits_of(self.size - 1)))), len(self.vector) + LANE_BITS
        order = (*order[:in_warp], *sorted(order[in_warp:], key=combined.__contains__))
        layout = Layout.blocked(self.size, thread_count, order, len(self.vector))
        return layout.all_gathered(self.vector) if whole_runs else layout

    def transposing_layout(self, thread_count: int, shared: SharedLayout, shared_element_bytes: int) -> Layout:
        """The layout of a copy that makes another axis contiguous in shared memory: it stores vectors, and loads
        words. Wider loads take more cache lines at once, which pays only for a large tile.

        The eight lanes that store together take bits that lead to different banks, as far as there are any.
        """
        loaded_bytes = 2 * WORD_BYTES if self.held_bytes(thread_count) >= _LARGE_SHARE_BYTES else WORD_BYTES
        loaded = self.vector[: max(loaded_bytes // self.element_bytes, 1).bit_length() - 1]
        vector = contiguous_run(shared.offsets, shared.bits_by_offset, shared_element_bytes, VECTOR_BYTES)
        kept = tuple(dict.fromkeys((*loaded, *vector)))
        others = [bit for bit in (*self.contiguous, *shared.bits_by_offset) if bit not in kept]
        lanes, banks = [], {0}
        for bit in others:
            if (bank := shared.offsets[bit] % BANK_ROW_BYTES) not in banks:
                lanes.append(bit)
                banks |= {bank ^ other for other in banks}
        order = tuple(dict.fromkeys((*kept, *lanes, *others)))
        return Layout.blocked(self.size, thread_count, order, len(kept))

    def layout_near(self, layout: Layout) -> Layout | None:
        """Where four lanes share each vector, as in an accumulator, they need only trade among themselves."""
        traded = layout.with_registers(self.vector)
        return traded if set(layout.lanes[:2]) <= set(self.vector) and self.suits(traded) else None

    def run_in(self, layout: Layout) -> Bits:
        """The register bits that one instruction covers."""
        return tuple(itertools.takewhile(layout.registers.__contains__, self.vector))

    def run_into(self, shared: SharedLayout) -> Bits:
        """The bits along which elements are neighbours in both memories, and are copied or padded together."""
        pairs = zip(self.vector, shared.bits_by_offset, strict=False)
        return tuple(
            bit for bit, _ in itertools.takewhile(lambda pair: pair[0] == pair[1] in self.equally_active, pairs)
        )

    def suits(self, layout: Layout) -> bool:
        """Whether using this layout as it is costs less than converting from the best one."""
        run = self.run_in(layout)
        nearby = layout.registers if self.element_bytes << len(run) == VECTOR_BYTES else run
        covered = list(itertools.takewhile({*nearby, *layout.lanes}.__contains__, self.contiguous))
        return len(covered) == len(self.contiguous) or self.element_bytes << len(covered) >= SECTOR_BYTES


def footprints_of(body: Block, facts: Facts) -> dict[ops.Access, Footprint]:
    return {op: Footprint.of(op, facts) for op in body.walk() if isinstance(op, ops.Access)}


def _has_vector_form(access: ops.Access) -> bool:
    dtype = access.array.dtype
    if isinstance(access, ops.Atomic):
        return access.fn is AtomicFn.ADD and dtype.is_float and dtype.bitwidth <= 32
    return access.order is MemoryOrder.WEAK and dtype.bitwidth >= 8


def _exact_steps(index: Value, fact: Fact) -> BitMap:
    """Steps hold modulo the dtype's range. Going back by short ones from an index within an array cannot wrap."""
    is_wide = index.dtype.is_signed and index.dtype.bitwidth >= 32
    return {bit: step for bit, step in fact.steps.items() if is_wide and 0 <= step < _MAX_EXACT_STEP}


def _may_share_reads(access: ops.Access) -> bool:
    """Whether elements that are equally active, and lie at one address, are equal."""
    padding = access.padding if isinstance(access, ops.Gather) else None
    is_plain_read = access.effect is Effect.READ
    return is_plain_read and (padding is None or ops.constant_of(padding) is not None)


def _coordinates(access: ops.Access, facts: Facts) -> list[Fact]:
    if isinstance(access, ops.IndexedAccess):
        return [facts[index] for index in access.indices]
    assert isinstance(access, ops.TileAccess)
    tile = tile_of(access).type
    starts = (uniform(tile.size, facts[i].divisor * step) for i, step in zip(access.index, access.steps, strict=True))
    return [
        Fact({**start.steps, **numbering(axis_bits(tile.shape, axis))}, start.divisor)
        for axis, start in enumerate(starts)
    ]
