"""The accesses that other threads may watch. Each takes its elements one at a time, in row-major order."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from cutile.backends.cpu.emitter import Emitter
from cutile.backends.cpu.llvm import flow, memory
from cutile.backends.cpu.llvm.lanes import Lanes, bits_in, where
from cutile.backends.cpu.lowering.addressing import Addressing
from cutile.backends.cpu.numerics import elementwise
from cutile.backends.cpu.numerics.conversions import kind_of
from cutile.backends.cpu.tiles import SHORT_ROW, Formula, Point, to_stored, vector_axis
from cutile.base.dtypes import DType, float32
from cutile.base.enums import MemoryOrder
from cutile.ir import AtomicFn, Fn, ops

_ORDERINGS = {
    MemoryOrder.WEAK: "monotonic",
    MemoryOrder.RELAXED: "monotonic",
    MemoryOrder.ACQUIRE: "acquire",
    MemoryOrder.RELEASE: "release",
    MemoryOrder.ACQ_REL: "acq_rel",
}

_IDEMPOTENT = (AtomicFn.MIN, AtomicFn.MAX, AtomicFn.AND, AtomicFn.OR)

_MIXER = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


def load(op: ops.Access, pointer: Lanes, offset: Lanes, active: Lanes, otherwise: Lanes, order: MemoryOrder) -> Lanes:
    result, is_packed = flow.Variable.holding(otherwise), op.array.dtype.bitwidth == 4
    with flow.when(active):
        place = memory.advance(pointer, otherwise.kind, offset >> 1 if is_packed else offset)
        found = _load(place, otherwise.kind, order)
        result.set(found.unsigned_shift(_nibble_shift(offset)) & 15 if is_packed else found)
    return result.get()


def store(op: ops.Store | ops.Scatter, e: Emitter) -> None:
    addressing = Addressing(op, e)
    for point in e.sweep(op.value.shape, lanes=1):
        (offset, active), value = addressing.at(point), to_stored(point[e[op.value]]).bits
        with flow.when(active):
            if op.array.dtype.bitwidth == 4:
                _store_nibble(op, addressing.pointer, offset, value, e)
                continue
            place = memory.advance(addressing.pointer, value.kind, offset)
            if e.plan.waits:
                _note_change(place, _load(place, value.kind, MemoryOrder.RELAXED), value, e)
            e.function.add(
                f"store atomic {value.typed}, {place.typed} {_ORDERINGS[op.order]}, {_alignment(value.kind)}"
            )


def atomic(op: ops.Atomic, e: Emitter) -> None:
    dtype, is_used = op.array.dtype, bool(e.plan.uses[op.result])
    target = e.buffer_for(op.result) if is_used else None
    is_private = e.private_tallies.get(op.array.pointer)
    for counts_alone in flow.either(is_private) if is_private else [False]:
        if counts_alone and _goes_along_rows(op, e):
            _count_in_vectors(op, e)
            continue
        with _operands_in_memory(op, e):
            addressing = Addressing(op, e)
            for point in e.sweep(op.result.shape, lanes=1):
                previous = _update_element(op, addressing, point, counts_alone, e)
                if target:
                    target.write(point, previous.view(kind_of(dtype)))
    e[op.result] = target or e.constant(kind_of(dtype), 0)


@contextlib.contextmanager
def _operands_in_memory(op: ops.Atomic, e: Emitter) -> Iterator[None]:
    """Those that take arithmetic are computed in vectors first."""
    tiles = {x: e[x] for x in op.operands()}
    with e.temporaries():
        for value, tile in tiles.items():
            if isinstance(tile, Formula) and not e.plan.fusion.is_positional(value):
                e[value] = e.in_memory(tile)
        yield
    for value, tile in tiles.items():
        e[value] = tile


def _goes_along_rows(op: ops.Atomic, e: Emitter) -> bool:
    """Whether the tile's rows are likely to be stretches of the array's."""
    axis = vector_axis(op.result.shape)
    is_long = axis is not None and op.result.shape[axis] > SHORT_ROW
    return is_long and bool(op.indices) and not e.plan.is_loaded(op.indices[-1])


def _count_in_vectors(op: ops.Atomic, e: Emitter) -> None:
    """Adds to this thread's own copy of a tally."""
    addressing, zero = Addressing(op, e), e.constant(f"i{op.array.dtype.bitwidth}", 0)

    def add(offsets: Lanes, active: Lanes, terms: Lanes) -> None:
        old = memory.load_where(active, addressing.pointer, offsets, zero)
        memory.store_where(active, _updated(op.fn, op.array.dtype, old, terms, zero), addressing.pointer, offsets)

    for point in e.sweep(op.result.shape):
        (offsets, active), terms = addressing.at(point), point[e[op.value]].bits
        for guess in memory.guessing_neighbours(offsets):
            if len(set(guess.rises)) == point.width:
                add(guess, active, terms)
                continue
            for lane in range(point.width):  # two of them may name one element
                add(guess.lane(lane), active.lane(lane), terms.lane(lane))


def _update_element(op: ops.Atomic, addressing: Addressing, point: Point, counts_alone: bool, e: Emitter) -> Lanes:
    """Gives the bits that were there."""
    offset, active = addressing.at(point)
    value = point[e[op.value]].bits
    expected = point[e[op.expected]].bits if op.expected else value.like(0)
    previous = flow.Variable.holding(expected)

    def updated(old: Lanes) -> Lanes:
        return _updated(op.fn, op.array.dtype, old, value, expected)

    place = memory.advance(addressing.pointer, value.kind, offset)
    if op.fn in _IDEMPOTENT and not e.plan.uses[op.result]:
        # Nobody can tell that an update which changes nothing was only a read, and that locks no cache line.
        seen = load(op, addressing.pointer, offset, active, value.like(0), MemoryOrder.ACQUIRE)
        active &= updated(seen).ne(seen)
    with flow.when(active):
        if counts_alone:
            memory.store(updated(old := memory.load(value.kind, place)), place)
        elif op.fn is AtomicFn.CAS:
            old = _compare_exchange(place, expected, value, op.order)
        elif op.fn is AtomicFn.XCHG or not op.array.dtype.is_float:
            name = "u" * (op.fn in (AtomicFn.MIN, AtomicFn.MAX) and not op.array.dtype.is_signed) + op.fn.value
            old = value.computed(f"atomicrmw {name} {place.typed}, {value.typed} {_ORDERINGS[op.order]}")
        else:
            old = _retry_until_swapped(place, value.kind, updated, op.order)
        if e.plan.waits:
            _note_change(place, old, updated(old), e)
        previous.set(old)
    return previous.get()


def _updated(fn: AtomicFn, dtype: DType, old: Lanes, value: Lanes, expected: Lanes) -> Lanes:
    """On bits."""
    if fn is AtomicFn.XCHG:
        return value
    if fn is AtomicFn.CAS:
        return where(old.eq(expected), value, old)
    if dtype.is_float and fn is not AtomicFn.ADD:
        old_rank, new_rank = (bits ^ (bits >> dtype.bitwidth - 1).unsigned_shift(1) for bits in (old, value))
        return where(new_rank > old_rank if fn is AtomicFn.MAX else new_rank < old_rank, value, old)
    operands = [bits.view(kind_of(dtype)) for bits in (old, value)]
    # The GPU's float32 atomic addition to global memory has no form that keeps subnormals.
    return elementwise.apply(Fn[fn.name], dtype, operands, flush_to_zero=dtype is float32).bits


def _store_nibble(op: ops.Access, pointer: Lanes, offset: Lanes, code: Lanes, e: Emitter) -> None:
    """The other half of the byte may be another block's."""
    place, shift = memory.advance(pointer, "i8", offset >> 1), _nibble_shift(offset)

    def merged(pair: Lanes) -> Lanes:
        return pair & ~(pair.like(15) << shift) | code << shift

    old = _retry_until_swapped(place, "i8", merged, op.order)
    if e.plan.waits:
        _note_change(place, old, merged(old), e)


def _nibble_shift(offset: Lanes) -> Lanes:
    return (offset.to("i8") & 1) * 4


def _load(place: Lanes, kind: str, order: MemoryOrder) -> Lanes:
    return place.computed(f"load atomic {kind}, {place.typed} {_ORDERINGS[order]}, {_alignment(kind)}", kind)


def _alignment(kind: str) -> str:
    return f"align {bits_in(kind) // 8}"


def _compare_exchange(place: Lanes, expected: Lanes, new: Lanes, order: MemoryOrder) -> Lanes:
    on_failure = "acquire" if order in (MemoryOrder.ACQUIRE, MemoryOrder.ACQ_REL) else "monotonic"
    pair = place.function.assign(
        f"cmpxchg {place.typed}, {expected.typed}, {new.typed} {_ORDERINGS[order]} {on_failure}"
    )
    return new.computed(f"extractvalue {{{new.kind}, i1}} {pair}, 0")


def _retry_until_swapped(place: Lanes, kind: str, update: Callable[[Lanes], Lanes], order: MemoryOrder) -> Lanes:
    """Gives the bits that were replaced."""
    seen = flow.Variable.holding(_load(place, kind, MemoryOrder.RELAXED))
    with flow.repeat(place.function) as go_on_if:
        guess = seen.get()
        seen.set(found := _compare_exchange(place, guess, update(guess), order))
        go_on_if(found.ne(guess))
    return seen.get()


def _note_change(place: Lanes, old: Lanes, new: Lanes, e: Emitter) -> None:
    """The version follows a hash of memory, so a lock that is taken and given back leaves it as it was."""
    mixed = place.converted("ptrtoint", "i64") * _MIXER
    weight = (mixed ^ mixed.unsigned_shift(32)) * _MIXER | 1
    e.memory_version.set(e.memory_version.get() + (new.to("i64") - old.to("i64")) * weight)
