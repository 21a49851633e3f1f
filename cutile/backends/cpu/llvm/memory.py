"""Loads and stores. Offsets count elements, and their form picks a scalar, a vector or a gathered access."""

from __future__ import annotations

from collections.abc import Sequence

from cutile.backends.cpu.llvm.flow import Variable, either
from cutile.backends.cpu.llvm.lanes import Lanes, bits_in, call, constant, suffix, type_name, where


def advance(pointer: Lanes, kind: str, offset: Lanes | int) -> Lanes:
    offset = offset if isinstance(offset, Lanes) else constant(pointer.function, "i64", offset)
    if offset.known == 0:
        return pointer
    return pointer.computed(f"getelementptr {kind}, {pointer.typed}, {offset.typed}", width=offset.width)


def load(kind: str, pointer: Lanes, offset: Lanes | int = 0) -> Lanes:
    if isinstance(offset, int) or offset.width == 1:
        return pointer.computed(f"load {kind}, {advance(pointer, kind, offset).typed}, align 1", kind)
    if offset.first and abs(offset.step) == 1:
        place = _lowest(pointer, kind, offset)
        vector = pointer.computed(f"load {type_name(kind, offset.width)}, {place.typed}, align 1", kind, offset.width)
        return _in_memory_order(vector, offset)
    return load_where(_always(pointer), pointer, offset, constant(pointer.function, kind, 0))


def store(value: Lanes, pointer: Lanes, offset: Lanes | int = 0) -> None:
    if isinstance(offset, int) or offset.width == value.width == 1:
        pointer.function.add(f"store {value.typed}, {advance(pointer, value.kind, offset).typed}, align 1")
    elif offset.first and abs(offset.step) == 1:
        store(_in_memory_order(value.spread(offset.width), offset), _lowest(pointer, value.kind, offset))
    else:
        store_where(_always(pointer), value, pointer, offset)


def load_where(mask: Lanes, pointer: Lanes, offset: Lanes, otherwise: Lanes) -> Lanes:
    """Lanes outside the mask touch no memory."""
    kind, width = otherwise.kind, max(mask.width, offset.width)
    if offset.width == 1:
        spare = _spare(pointer, kind)
        return where(mask, load(kind, where(mask.any(), advance(pointer, kind, offset), spare)), otherwise)
    mask, otherwise = mask.spread(width), otherwise.spread(width)
    if not (offset.first and abs(offset.step) == 1):
        return _masked("gather", kind, advance(pointer, kind, offset), mask, otherwise)

    def some() -> Lanes:
        in_order = (_in_memory_order(vector, offset) for vector in (mask, otherwise))
        return _in_memory_order(_masked("load", kind, _lowest(pointer, kind, offset), *in_order), offset)

    if pointer.function.machine.masks_accesses(bits_in(kind)):
        return some()
    result = Variable(pointer.function, kind, width)
    for is_partial in either((~mask).any(), seldom=True):
        result.set(some() if is_partial else load(kind, pointer, offset))
    return result.get()


def store_where(mask: Lanes, value: Lanes, pointer: Lanes, offset: Lanes) -> None:
    """Lanes outside the mask touch no memory. Of those with one offset, the last wins."""
    kind, width = value.kind, max(mask.width, offset.width, value.width)
    if width == 1:
        store(value, where(mask, advance(pointer, kind, offset), _spare(pointer, kind)))
        return
    mask, value = mask.spread(width), value.spread(width)
    if not (offset.first and abs(offset.step) == 1):
        _masked("scatter", "void", value, advance(pointer, kind, offset.spread(width)), mask)
        return

    def some() -> None:
        place = _lowest(pointer, kind, offset)
        _masked("store", "void", _in_memory_order(value, offset), place, _in_memory_order(mask, offset))

    if pointer.function.machine.masks_accesses(bits_in(kind)):
        some()
        return
    for is_partial in either((~mask).any(), seldom=True):
        some() if is_partial else store(value, pointer, offset)


def on_stack(words: Sequence[Lanes]) -> Lanes:
    """The address of an array of these integers, as int64."""
    function = words[0].function
    array = Lanes(function, "ptr", 1, function.allocate(f"[{sum(word.width for word in words)} x i64]"))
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


def _lowest(pointer: Lanes, kind: str, neighbours: Lanes) -> Lanes:
    assert neighbours.first
    return advance(pointer, kind, neighbours.first + min(neighbours.step, 0) * (neighbours.width - 1))


def _in_memory_order(vector: Lanes, neighbours: Lanes) -> Lanes:
    return vector if neighbours.step == 1 else vector.pick(reversed(range(vector.width)))


def _always(like: Lanes) -> Lanes:
    return constant(like.function, "i1", True)


def _spare(like: Lanes, kind: str) -> Lanes:
    """A place for an access that must have no effect, which saves a branch."""
    place = Lanes(like.function, "ptr", 1, like.function.allocate(kind))
    store(constant(like.function, kind, 0), place)
    return place
