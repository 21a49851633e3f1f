"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cutile.backends.cpu import prefetching
from cutile.backends.cpu.emitter import Emitter
from cutile.backends.cpu.llvm import flow, memory
from cutile.backends.cpu.llvm.lanes import Lanes, Number, ramp, where
from cutile.backends.cpu.lowering.pointwise import compute
from cutile.backends.cpu.numerics.conversions import constant_in
from cutile.backends.cpu.tiles import SHORT_ROW, Buffer, Point, Tile, from_stored, size_bytes, to_stored
from cutile.base.dtypes import DType, integer_range
from cutile.ir import Fn, TileType, ops, with_extent


def reduce(op: ops.Reduce, e: Emitter) -> None:
    targets = [e.buffer_for(result) for result in op.results]
    shape, tiles = op.inputs[0].shape, [e[value] for value in op.inputs]
    extent, inner = shape[op.axis], math.prod(shape[op.axis + 1 :])
    with e.temporaries():
        if extent == 1:
            pass
        elif (identity := _identity_if_commutative(op)) is not None:
            neutral = constant_in(e.function, tiles[0].type.dtype, identity)
            by_rows = inner == 1 and (extent > SHORT_ROW or targets[0].type.size < extent)
            (_fold_rows if by_rows else _fold_columns)(op, targets[0], neutral, e)
            tiles = [targets[0]]
        elif inner.bit_count() == 1:
            tiles = [*_halve(op, e)]
        else:
            last = e.origin(shape).moved(op.axis, e.int64(extent - 1)).index
            tiles = [scanned.part(last, op.results[0].shape) for scanned in _scan(op, False, e)]
        for result, target, tile in zip(op.results, targets, tiles, strict=True):
            e[result] = e.copy(target, tile)


def scan(op: ops.Scan, e: Emitter) -> None:
    """One step after another if the columns fill vectors, but not on 16-bit floats, whose errors would pile up."""
    is_coarse = any(value.dtype.is_float and value.dtype.bitwidth == 16 for value in op.inputs)
    in_steps = math.prod(op.inputs[0].shape[op.axis + 1 :]) >= SHORT_ROW and not is_coarse
    for result, buffer in zip(op.results, _scan_columns(op, e) if in_steps else _scan(op, op.reverse, e), strict=True):
        e[result] = buffer


def _scan_columns(op: ops.Scan, e: Emitter) -> list[Buffer]:
    buffers = [e.copy(e.buffer_for(result), e[value]) for result, value in zip(op.results, op.inputs, strict=True)]
    shape = op.inputs[0].shape
    if shape[op.axis] > 1:
        with flow.count(e.function, shape[op.axis] - 1) as step:
            before, position = (
                (shape[op.axis] - 1 - step, shape[op.axis] - 2 - step) if op.reverse else (step, step + 1)
            )
            for columns in e.sweep(with_extent(shape, op.axis, 1)):
                earlier, point = columns.moved(op.axis, before), columns.moved(op.axis, position)
                combined = _combine(op, [earlier[x] for x in buffers], [point[x] for x in buffers], e)
                for buffer, elements in zip(buffers, combined, strict=True):
                    buffer.write(point, elements)
    return buffers


def _combine(op: ops.Combine, left: Sequence[Lanes], right: Sequence[Lanes], e: Emitter) -> list[Lanes]:
    """Runs the body, which is written for scalars, on vectors."""
    values = dict(zip(op.body.arguments, (*left, *right), strict=True))
    for inner in op.body.ops:
        values[inner.result] = compute(inner, [values.get(x) or e.scalar(x) for x in inner.operands()], e)
    return [values.get(x) or e.scalar(x) for x in op.body.yields]


def _identity_if_commutative(op: ops.Combine) -> Number | None:
    """Not for sums and products of 16-bit floats, whose errors must not grow with the extent."""
    function, dtype = op.sole_function, op.inputs[0].dtype
    if function is None or function.rounding:
        return None
    if not dtype.is_float:
        return _integer_identities(dtype).get(function.fn)
    extrema = {Fn.MIN: math.nan, Fn.MAX: math.nan, Fn.MIN_NAN: math.inf, Fn.MAX_NAN: -math.inf}
    return (extrema if dtype.bitwidth == 16 else extrema | {Fn.ADD: -0.0, Fn.MUL: 1.0}).get(function.fn)


def _integer_identities(dtype: DType) -> dict[Fn, int]:
    values = integer_range(dtype)
    return {Fn.ADD: 0, Fn.MUL: 1, Fn.MIN: values[-1], Fn.MAX: values[0], Fn.AND: -1, Fn.OR: 0, Fn.XOR: 0}


def _fold_rows(op: ops.Reduce, target: Buffer, identity: Lanes, e: Emitter) -> None:
    """Along the vector axis: each lane accumulates a share of the row, and then the lanes are folded in halves."""
    source = e[op.inputs[0]]
    extent = source.shape[op.axis]
    lanes = min(e.lanes_for(source), 1 << (extent - 1).bit_length())
    wanted = prefetching.take_for(source, e.next_tiles)
    for row in e.sweep(target.shape, lanes=1):
        total = flow.Variable.holding(identity, lanes)
        for position in e.vectors(extent, lanes):
            prefetching.prefetch(wanted, point := row.moved(op.axis, position))
            part = point[source].spread(position.width)
            if part.width < lanes:
                part = part.pick((min(lane, part.width) for lane in range(lanes)), identity.spread(part.width))
            total.set(part if extent <= lanes else _combine(op, [total.get()], [part], e)[0])
        folded = total.get()
        while half := folded.width // 2:
            (folded,) = _combine(op, [folded.pick(range(half))], [folded.pick(range(half, 2 * half))], e)
        target.write(row, folded)


def _fold_columns(op: ops.Reduce, target: Buffer, identity: Lanes, e: Emitter) -> None:
    source = e[op.inputs[0]]
    extent = source.shape[op.axis]
    for columns in e.sweep(target.shape, e.lanes_for(source) if extent > SHORT_ROW else None):
        if extent == 2 and not source.cost:
            left, right = (columns.moved(op.axis, e.int64(position))[source] for position in range(2))
            target.write(columns, *_combine(op, [left], [right], e))
            continue
        total = flow.Variable.holding(identity, columns.width)
        with flow.count(e.function, extent) as position:
            total.set(*_combine(op, [total.get()], [columns.moved(op.axis, position)[source]], e))
        target.write(columns, total.get())


def _halve(op: ops.Reduce, e: Emitter) -> list[Buffer]:
    """Combines neighbours along the axis, in place, until one is left. The extents after it are powers of two.

    The axis gets room for a power of two as well, so in the flattened tile neighbours are alternate runs of `inner`
    elements. That room, and spare memory for a last vector, hold anything, which is harmless as the body is pure.
    """
    given, extent = op.inputs[0].shape, op.inputs[0].shape[op.axis]
    shape = with_extent(given, op.axis, room := 1 << (extent - 1).bit_length())
    size, inner = math.prod(shape), math.prod(shape[op.axis + 1 :])
    lanes = min(e.machine.lanes, 1 << (size // 2 - 1).bit_length())
    buffers = [e.allocate(TileType(x.dtype, shape), size_bytes(TileType(x.dtype, (2 * lanes,)))) for x in op.inputs]
    for buffer, value in zip(buffers, op.inputs, strict=True):
        e.copy(buffer.part(e.origin(shape).index, given), e[value])
    flat = [buffer.reinterpreted(TileType(buffer.type.dtype, (size,))) for buffer in buffers]

    def pair(tile: Tile, start: Lanes) -> tuple[Lanes, Lanes]:
        if inner >= lanes:
            first = start + (start & -inner)
            return Point([ramp(first, range(lanes))])[tile], Point([ramp(first + inner, range(lanes))])[tile]
        both, left = Point([ramp(start * 2, range(2 * lanes))])[tile], [i + (i & -inner) for i in range(lanes)]
        return both.pick(left), both.pick(i + inner for i in left)

    depth = flow.Variable.holding(e.int64(0))
    with flow.repeat(e.function) as go_on_if:
        level = depth.get()
        depth.set(level + 1)
        half, row, last = (e.int64(number) >> level for number in (size // 2, room // 2 * inner, extent - 1))
        with flow.count(e.function, half, lanes) as start:
            place = ramp(start, range(lanes))
            # The last of an odd number has no neighbour, and goes on as it is.
            is_alone = (place.to("i32") & (row - 1).to("i32")) >= (((last + 1) >> 1) * inner).to("i32")
            left, right = zip(*(pair(tile, start) for tile in flat), strict=True)
            for tile, own, combined in zip(flat, left, _combine(op, left, right, e), strict=True):
                tile.write(Point([place]), combined if room == extent else where(is_alone, own, combined))
        go_on_if(half > op.results[0].type.size)
    return [buffer.reinterpreted(result.type) for buffer, result in zip(buffers, op.results, strict=True)]


def _scan(op: ops.Combine, reverse: bool, e: Emitter) -> list[Buffer]:
    """Hillis and Steele's: combines each element with the one 1, 2, 4, ... places before it, between two buffers."""
    shape = op.inputs[0].shape
    extent, levels = shape[op.axis], (shape[op.axis] - 1).bit_length()
    results = [e.allocate(value.type) for value in op.inputs]
    with e.temporaries():
        others = [e.allocate(value.type) for value in op.inputs]
        olds, news = (others, results) if levels % 2 else (results, others)
        for old, value in zip(olds, op.inputs, strict=True):
            e.copy(old, e[value])
        if not levels:
            return results
        with flow.count(e.function, levels) as level:
            sources, targets = _swapped_if((level & 1).ne(0), olds, news), _swapped_if((level & 1).ne(0), news, olds)
            distance = level.like(1) << level
            for point in e.sweep(shape):
                before = point.index[op.axis] + (distance if reverse else -distance)
                exists = before.to("i32").unsigned_below(extent)
                own = [point[source] for source in sources]
                earlier = [_read_where(exists, source, point.moved(op.axis, before)) for source in sources]
                for target, combined, unchanged in zip(targets, _combine(op, earlier, own, e), own, strict=True):
                    target.write(point, where(exists, combined, unchanged))
    return results


def _swapped_if(condition: Lanes, usual: list[Buffer], others: list[Buffer]) -> list[Buffer]:
    pairs = zip(usual, others, strict=True)
    return [Buffer(a.type, where(condition, b.pointer, a.pointer), a.strides) for a, b in pairs]


def _read_where(mask: Lanes, buffer: Buffer, point: Point) -> Lanes:
    offset = buffer.offset(point)
    assert isinstance(offset, Lanes)
    zero = to_stored(constant_in(mask.function, buffer.type.dtype, 0))
    return from_stored(memory.load_where(mask, buffer.pointer, offset, zero), buffer.type.dtype)
