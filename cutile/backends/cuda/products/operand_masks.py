"""Makes a select part of the read that it masks, so that a product's pipeline can copy the operand as it is.

    a = select(inside, gather(x, i), 0)                    ->    a = gather(x, i, mask=inside)
    b = select(64 * j + iota < n, load(y, j, 64), 0)       ->    b = load(y[:n], j, 64)

Assumes simplified IR with no dead code, and changes no result. Declines unless the read has no other use, pads with
the select's constant, checks its bounds, and is of an array that the kernel neither writes nor waits for. A load's mask
must keep the first lanes along its axes, and must cut rows at multiples of 16 bytes, or they could not be copied.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from cutile.analysis.facts import Facts
from cutile.analysis.flat_bits import BitMap, axis_bits, bits_of, inverse, numbering, source_bits
from cutile.backends.cuda.mapping.reordering import Reordering
from cutile.base.dtypes import int32
from cutile.base.enums import PaddingMode
from cutile.ir import Block, Builder, Fn, Kernel, Op, Value, View, ops
from cutile.ir.folding import fold_cast
from cutile.ir.rewriting import clone_op, rewrite, use_counts
from cutile.passes.absence.edges import zero_bits

_COPY_BITS = 128
_ZERO_PADDINGS = PaddingMode.ZERO, PaddingMode.UNDETERMINED


class _Cut(NamedTuple):
    """Keeps the lanes where `positions < limit`. The positions count up along `axis`, and the limit is uniform."""

    axis: int
    positions: Value
    limit: Value


def fold_masks_into_reads(kernel: Kernel) -> None:
    """Leaves dead code behind."""
    if not any(isinstance(op, ops.Elementwise) and op.fn is Fn.SELECT for op in kernel.body.walk()):
        return
    reordering, uses, facts = Reordering(kernel), use_counts(kernel.body), Facts(kernel)

    def masked(builder: Builder, tile: Value, keep: Value, bits: BitMap, filler: float) -> Value | None:
        """`bits` maps the flat bits of the tile to those of `keep`."""
        op = tile.producer
        if uses[tile] > 1 or op not in builder.block.ops:
            return None
        passed = Block(ops=builder.block.ops[builder.block.ops.index(op) :]).walk()
        if any(isinstance(each, ops.Access) and each.releases for each in passed):  # the read must stay before it
            return None
        match op:
            case ops.Cast() if filler == 0 and repr(fold_cast(op, 0)) == repr(filler):
                source = masked(builder, op.source, keep, bits, 0.0 if op.source.dtype.is_float else 0)
                return source and builder.cast(source, tile.dtype, op.rounding)
            case ops.Reshape() | ops.Permute():
                before = {bit: bits[after] for bit, after in inverse(source_bits(op)).items()}
                source = masked(builder, op.source, keep, before, filler)
                return source and builder.value(clone_op(op, {op.source: source}), tile.dtype, tile.shape)
            case ops.Gather(check_bounds=True, padding=Value() as padding) if reordering.is_unchanging(op):
                is_in_order = all(bit == image for bit, image in bits.items())
                if is_in_order and repr(ops.constant_of(padding)) == repr(filler):
                    keep = builder.reshape(keep, tile.shape)
                    mask = builder.apply(Fn.AND, op.mask, keep) if op.mask else keep
                    return builder.value(dataclasses.replace(op, mask=mask), tile.dtype, tile.shape)
            case ops.Load(check_bounds=True, may_start_outside=False) if reordering.is_unchanging(op):
                pads_alike = op.padding in _ZERO_PADDINGS and repr(zero_bits(tile.dtype)) == repr(filler)
                if pads_alike and (cuts := _cuts(op, keep, bits, facts)):
                    return _clipped(builder, op, cuts)
        return None

    def fold(builder: Builder, op: Op) -> Value | None:
        match op:
            case ops.Elementwise(Fn.SELECT, (keep, tile, filler)) if (number := ops.constant_of(filler)) is not None:
                if result := masked(builder, tile, keep, {bit: bit for bit in bits_of(tile.type.size - 1)}, number):
                    uses[result] = uses[op.result]
                return result
        return None

    rewrite(kernel.body, fold)


def _cuts(load: ops.Load, mask: Value, bits: BitMap, facts: Facts) -> list[_Cut] | None:
    """The mask as cuts of the load's axes, if all of it is such. `bits` maps the load's flat bits to the mask's."""
    match mask.producer:
        case View() as view:
            origins = source_bits(view)
            return _cuts(load, view.source, {bit: origins[at] for bit, at in bits.items() if at in origins}, facts)
        case ops.Elementwise(Fn.AND, operands):
            left, right = (_cuts(load, operand, bits, facts) for operand in operands)
            return left and right and left + right
        case ops.Elementwise(Fn.LT, (positions, limit)) | ops.Elementwise(Fn.GT, (limit, positions)):
            cuts = (_Cut(axis, positions, limit) for axis, extent in enumerate(load.result.shape) if extent > 1)
            return [cut for cut in cuts if _fits(load, cut, bits, facts)]
    return None


def _fits(load: ops.Load, cut: _Cut, bits: BitMap, facts: Facts) -> bool:
    run = tuple(bits.get(bit, 0) for bit in axis_bits(load.result.shape, cut.axis))
    positions, limit = facts[cut.positions], facts[cut.limit]
    uniform = dict.fromkeys(bits_of(cut.limit.type.size - 1), 0)
    if limit.steps != uniform or positions.steps != uniform | numbering(run) or positions.aligned_run() != run:
        return False
    splits_rows = ops.constant_of(load.array.strides[cut.axis]) == 1
    return not splits_rows or min(positions.divisor, limit.divisor) * load.array.dtype.bitwidth >= _COPY_BITS


def _clipped(builder: Builder, load: ops.Load, cuts: list[_Cut]) -> Value:
    extents = list(load.array.shape)
    for cut in cuts:
        first, limit = _first_lane(builder, cut.positions), _first_lane(builder, cut.limit)
        extents[cut.axis] = _end_of_kept_lanes(builder, load, cut.axis, extents[cut.axis], first, limit)
    array = dataclasses.replace(load.array, shape=tuple(extents))
    twin = dataclasses.replace(load, array=array, padding=PaddingMode.ZERO)
    return builder.value(twin, load.result.dtype, load.result.shape)


def _end_of_kept_lanes(build: Builder, load: ops.Load, axis: int, extent: Value, first: Value, limit: Value) -> Value:
    """No sum wraps if the tile starts inside the array. Otherwise, any extent up to the array's own will do."""
    index, step = load.index[axis], load.steps[axis]
    match first.producer:
        case ops.Elementwise(Fn.MUL, (left, right)) if (left, ops.constant_of(right)) == (index, step):
            return extent if limit is extent else build.apply(Fn.MIN, extent, build.apply(Fn.MAX, limit, 0))
    keeps_all = build.apply(Fn.LT, build.apply(Fn.ADD, first, load.result.shape[axis] - 1), limit)
    kept = build.cast(build.apply(Fn.SUB, build.apply(Fn.MAX, limit, first), first), extent.dtype)
    start = build.apply(Fn.MUL, index, step)
    end = build.apply(Fn.ADD, start, build.apply(Fn.MIN, kept, build.apply(Fn.SUB, extent, start)))
    return build.apply(Fn.SELECT, keeps_all, extent, build.apply(Fn.MIN, extent, build.apply(Fn.MAX, end, 0)))


def _first_lane(build: Builder, tile: Value) -> Value:
    if not tile.shape:
        return tile
    match tile.producer:
        case View() as view:
            return _first_lane(build, view.source)
        case ops.Constant(number):
            return build.constant(number, tile.dtype)
        case ops.Iota():
            return build.constant(0, tile.dtype)
        case ops.Cast(source):
            return build.cast(_first_lane(build, source), tile.dtype)
        case ops.Elementwise(Fn.ADD | Fn.SUB | Fn.MUL as fn, operands):
            left, right = (_first_lane(build, operand) for operand in operands)
            if fn is Fn.ADD and 0 in (ops.constant_of(left), ops.constant_of(right)):
                return left if ops.constant_of(right) == 0 else right
            return build.apply(fn, left, right)
    origin = tuple(build.constant(0, int32) for _ in tile.shape)
    return build.reshape(build.value(ops.Extract(tile, origin), tile.dtype, (1,) * len(origin)), ())
