"""Finds the integer arguments whose divisors would widen the accesses of a kernel with products."""

from __future__ import annotations

from cutile.analysis.facts import Facts
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES
from cutile.backends.cuda.mapping.invariants import integer_arguments
from cutile.backends.cuda.products.operand_masks import fold_masks_into_reads
from cutile.ir import Fn, Kernel, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import clone_kernel
from cutile.passes.dead_code import remove_dead_code
from cutile.passes.whole_tiles import is_just_read

_LEAST_ELEMS = 512  # a smaller access, as of a bias or of scales, is not worth a variant


def watched_scalars(kernel: Kernel) -> tuple[int, ...]:
    """The positions of those that place a large access which is narrow, or whose vectors a mask may cut."""
    if not (scalars := set(integer_arguments(kernel))):
        return ()
    kernel = clone_kernel(kernel)
    fold_masks_into_reads(kernel)
    remove_dead_code(kernel.body)
    facts, places = Facts(kernel), []
    for op in kernel.body.walk():
        match op:
            case ops.Elementwise(Fn.SELECT, (keep, tile, filler)) if tile.type.size >= _LEAST_ELEMS:
                places += [keep] * (is_just_read(tile) and ops.constant_of(filler) == 0)
        if isinstance(op, ops.Access) and (footprint := Footprint.of(op, facts)).size >= _LEAST_ELEMS:
            uncut = footprint.equally_active if isinstance(op, ops.IndexedAccess) else footprint.vector
            if footprint.element_bytes << len(set(footprint.vector) & set(uncut)) < VECTOR_BYTES:
                places += _place_of(op)
    needed = Dependencies(kernel.body).needed_by(places)
    return tuple(position for position, p in enumerate(kernel.parameters) if p.value in needed and p.value in scalars)


def _place_of(access: ops.Access) -> list[Value]:
    """A tile's own index matters only where it counts elements."""
    array = [access.array.pointer, *access.array.strides]
    if isinstance(access, ops.IndexedAccess):
        return [*array, *access.indices, *filter(None, [access.mask])]
    assert isinstance(access, ops.TileAccess)
    return [*array, *(index for index, step in zip(access.index[-1:], access.steps[-1:], strict=True) if step == 1)]
