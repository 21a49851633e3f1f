"""Loads and stores. Offsets count elements, and their form picks a scalar, a vector or a gathered access."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cutile.backends.cpu.llvm.flow import Variable, count, either
from cutile.backends.cpu.llvm.lanes import Lanes, bits_in, call, constant, ramp, suffix, together, type_name, where

_MAX_SPREAD = 4  # of a vector's elements, in vectors, beyond which a gather is quicker than loads and shuffles


def advance(pointer: Lanes, kind: str, offset: Lanes | int) -> Lanes:
    offset = offset if isinstance(offset, Lanes) else constant(pointer.function, "i64", offset)
    if offset.known == 0:
        return pointer
    return pointer.computed(f"getelementptr {kind}, {pointer.typed}, {offset.typed}", width=offset.width)


def load(kind: str, pointer: Lanes, offset: Lanes | int = 0) -> Lanes:
    """It may also read what lies between the elements."""
    if isinstance(offset, int) or offset.width == 1:
        return pointer.computed(f"load {kind}, {advance(pointer, kind, offset).typed}, align 1", kind)
    if run := _Run.of(offset, kind, pointer):
        vector = pointer.computed(f"load {type_name(kind, run.length)}, {run.start.typed}, align 1", kind, run.length)
        return run.to_lanes(vector)
    return load_where(_always(pointer), pointer, offset, constant(pointer.function, kind, 0))


def store(value: Lanes, pointer: Lanes, offset: Lanes | int = 0) -> None:
    if isinstance(offset, int) or offset.width == value.width == 1:
        pointer.function.add(f"store {value.typed}, {advance(pointer, value.kind, offset).typed}, align 1")
    elif (run := _Run.of(offset, value.kind, pointer)) and run.is_full:
        store(run.to_memory_order(value, value.like(0)), run.start)
    else:
        store_where(_always(pointer), value, pointer, offset)


def load_where(mask: Lanes, pointer: Lanes, offset: Lanes, otherwise: Lanes) -> Lanes:
    """Lanes outside the mask touch no memory."""
    kind = otherwise.kind
    if offset.width == 1:
        spare = _spare(pointer, kind)
        return where(mask, load(kind, where(mask.any(), advance(pointer, kind, offset), spare)), otherwise)
    if not (run := _masked_run(offset, kind, pointer)):
        return _masked(
            "gather", kind, advance(pointer, kind, offset), mask.spread(offset.width), otherwise.spread(offset.width)
        )

    def some() -> Lanes:
        operands = run.to_memory_order(mask, mask.like(False)), run.to_memory_order(otherwise, otherwise.like(0))
        return run.to_lanes(_masked("load", kind, run.start, *operands))

    if pointer.function.machine.masks_accesses(bits_in(kind)):
        return some()
    result = Variable(pointer.function, kind, offset.width)
    for is_partial in either((~mask).any(), seldom=True):
        result.set(some() if is_partial else load(kind, pointer, offset))
    return result.get()


def store_where(mask: Lanes, value: Lanes, pointer: Lanes, offset: Lanes) -> None:
    """Lanes outside the mask touch no memory. Of those with one offset, the last wins."""
    kind = value.kind
    if mask.width == offset.width == value.width == 1:
        store(value, where(mask, advance(pointer, kind, offset), _spare(pointer, kind)))
        return
    if not (run := _masked_run(offset, kind, pointer)):
        mask, value, offset = together(mask, value, offset)
        _masked("scatter", "void", value, advance(pointer, kind, offset), mask)
        return

    def some() -> None:
        elements, active = run.to_memory_order(value, value.like(0)), run.to_memory_order(mask, mask.like(False))
        if pointer.function.machine.has_avx512 and bits_in(kind) < 64:
            # If LLVM 22 knows that one lane is active, a store that truncates writes all the bytes of the wide element.
            active &= Lanes(pointer.function, "i1", 1, pointer.function.opaque_true)
        _masked("store", "void", elements, run.start, active)

    if pointer.function.machine.masks_accesses(bits_in(kind)):
        some()
        return
    for is_partial in either((~mask).any(), seldom=True):
        some() if is_partial else store(value, pointer, offset)


def guessing_neighbours(offset: Lanes, rises: Sequence[int] = ()) -> Iterator[Lanes]:
    """Branches on whether the offsets happen to be consecutive, or rise so, and gives them as a ramp in that branch."""
    if offset.width == 1 or offset.first:
        yield offset
        return
    guess = ramp(offset.lane(0), rises or range(offset.width))
    for is_wrong in either(offset.ne(guess).any()):
        yield offset if is_wrong else guess


def lane_by_lane(scalar_function: Callable[..., Lanes], *operands: Lanes) -> Lanes:
    """Applies a function in a loop over the lanes. It takes and gives doubles, and must not use `on_stack`."""
    function, kind, width = operands[0].function, "double", max(operand.width for operand in operands)
    if width == 1:
        return scalar_function(*operands)
    shared = Lanes(function, "ptr", 1, function.shared_words(len(operands) * width))
    arrays = [advance(shared, kind, number * width) for number in range(len(operands))]
    for operand, array in zip(operands, arrays, strict=True):
        store(operand.spread(width), array)
    with count(function, width) as lane:
        store(scalar_function(*(load(kind, array, lane) for array in arrays)), arrays[0], lane)
    return load(kind, arrays[0], ramp(lane.like(0), range(width)))


def on_stack(words: Sequence[Lanes]) -> Lanes:
    """The address of an array of these integers, as int64. The next one overwrites it."""
    function = words[0].function
    array = Lanes(function, "ptr", 1, function.shared_words(sum(word.width for word in words)))
    position = 0
    for word in words:
        store(word.to("i64"), array, position)
        position += word.width
    return array


def prefetch(pointer: Lanes) -> None:
    """Asks for a cache line that will be read. The address need not be valid."""
    read, into_every_level, data = (constant(pointer.function, "i32", number) for number in (0, 3, 1))
    call("void", "llvm.prefetch.p0", [pointer, read, into_every_level, data])


def _masked(access: str, kind: str, *operands: Lanes) -> Lanes:
    """LLVM 22 dropped the operand for the alignment, but still reads this form."""
    is_load = kind != "void"
    vector, place = (operands[-1], operands[0]) if is_load else operands[:2]
    arguments = list(operands)
    arguments.insert(1 if is_load else 2, constant(place.function, "i32", 1))
    return call(
        kind, f"llvm.masked.{access}.{suffix(vector)}.{suffix(place)}", arguments, vector.width if is_load else 1
    )


class _Run(NamedTuple):
    """A short stretch of memory that holds all the elements of an access, so that a shuffle can pick them."""

    start: Lanes
    places: tuple[int, ...]  # of each lane's element

    @staticmethod
    def of(offset: Lanes, kind: str, pointer: Lanes) -> _Run | None:
        if not offset.first or max(offset.rises) - (lowest := min(offset.rises)) >= _MAX_SPREAD * offset.width:
            return None
        return _Run(advance(pointer, kind, offset.first + lowest), tuple(rise - lowest for rise in offset.rises))

    @property
    def length(self) -> int:
        return max(self.places) + 1

    @property
    def is_full(self) -> bool:
        return sorted(self.places) == list(range(self.length))

    def to_lanes(self, elements: Lanes) -> Lanes:
        return elements if self.places == tuple(range(self.length)) else elements.pick(self.places)

    def to_memory_order(self, lanes: Lanes, between: Lanes) -> Lanes:
        """No two lanes may have one place."""
        width, by_place = len(self.places), {place: lane for lane, place in enumerate(self.places)}
        if self.places == tuple(range(width)):
            return lanes.spread(width)
        return lanes.spread(width).pick((by_place.get(i, width) for i in range(self.length)), between.spread(width))


def _masked_run(offset: Lanes, kind: str, pointer: Lanes) -> _Run | None:
    run = _Run.of(offset, kind, pointer)
    has_masks = pointer.function.machine.masks_accesses(bits_in(kind))
    return run if run and (run.is_full or (has_masks and len(set(run.places)) == offset.width)) else None


def _always(like: Lanes) -> Lanes:
    return constant(like.function, "i1", True)


def _spare(like: Lanes, kind: str) -> Lanes:
    """A place for an access that must have no effect, which saves a branch."""
    place = Lanes(like.function, "ptr", 1, like.function.allocate(kind))
    store(constant(like.function, kind, 0), place)
    return place
