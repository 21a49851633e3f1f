"""What generated code may ask of the runtime. `cutile/runtime/native/host.pyx` provides it.

Most services take the *worker*, which stands for the calling thread's part in the launch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cutile.backends.cpu.llvm import memory
from cutile.backends.cpu.llvm.lanes import Lanes, call, constant
from cutile.base.enums import RoundingMode
from cutile.ir import Fn

DIRECTED_MODES = (RoundingMode.RZ, RoundingMode.RM, RoundingMode.RP)
_DIRECTED_FUNCTIONS = (Fn.ADD, Fn.MUL, Fn.FMA, Fn.DIV, Fn.SQRT)


class BoxAxis(NamedTuple):
    """A tile's place along one axis of an array, as int64 counts of elements."""

    corner: Lanes
    size: Lanes
    extent: Lanes
    stride: Lanes


class Window(NamedTuple):
    """A stretch of addresses."""

    start: Lanes
    size_bytes: Lanes

    def holds(self, address: Lanes) -> Lanes:
        return (address - self.start).unsigned_below(self.size_bytes)


def attend(worker: Lanes, is_polling: bool) -> Lanes:
    """Lets the thread hear signals, and in a polling loop run other blocks. Gives whether the block must stop."""
    return call("i32", "cutile_attend", [worker, _int(worker, is_polling)]).ne(0)


def wait(worker: Lanes, site: int, memory_version: Lanes) -> None:
    """Suspends a block that can get no further until memory changes. `site` is the fault if it never does."""
    call("void", "cutile_wait", [worker, _int64(worker, site), memory_version])


def fault(worker: Lanes, site: int, block: Sequence[Lanes], element: Lanes, numbers: Sequence[Lanes]) -> None:
    array = memory.on_stack(numbers) if numbers else worker
    arguments = [worker, _int64(worker, site), *block, element, array, _int64(worker, len(numbers))]
    call("void", "cutile_fault", arguments)


def round_directed(fn: Fn, rounding: RoundingMode, *doubles: Lanes) -> Lanes:
    codes = [_int(doubles[0], code) for code in (_DIRECTED_FUNCTIONS.index(fn), DIRECTED_MODES.index(rounding))]
    return call("double", "cutile_round_directed", [*codes, *(doubles * 3)[:3]])


def box(address: Lanes, item_bytes: int, axes: Sequence[BoxAxis]) -> Lanes:
    """Describes a tile's place in an array, for the services below. In scratch memory the last axis is innermost."""
    numbers = [address, address.like(item_bytes), address.like(len(axes))]
    return memory.on_stack([*numbers, *(number for axis in axes for number in axis)])


def load_box(box: Lanes, tile: Lanes, padding_bits: int) -> None:
    call("void", "cutile_load_box", [box, tile, _int64(box, padding_bits)])


def store_box(box: Lanes, tile: Lanes) -> None:
    call("void", "cutile_store_box", [box, tile])


def find_window(worker: Lanes, owner: Lanes, writes: bool) -> Window:
    """Where every access is sound. For a write to an argument with gaps it is empty, and each needs a closer look."""
    found = memory.on_stack([owner.like(0)] * 2)
    call("void", "cutile_find_window", [worker, owner, _int(worker, writes), found])
    return Window(memory.load("i64", found, 0), memory.load("i64", found, 1))


def first_stray_lane(worker: Lanes, owner: Lanes, addresses: Lanes, suspects: Lanes) -> Lanes:
    """The first of the suspects whose write misses the owner's elements, or -1."""
    lanes = suspects.spread(addresses.width).as_bitset().to("i64", signed=False)
    return call("i32", "cutile_first_stray_lane", [worker, owner, memory.on_stack([addresses]), lanes])


def first_stray_in_box(worker: Lanes, owner: Lanes, box: Lanes, writes: bool) -> Lanes:
    """The flat index of the first element that is inside the array but not the owner's, or -1."""
    return call("i64", "cutile_first_stray_in_box", [worker, owner, box, _int(worker, writes)])


def _int(like: Lanes, value: int) -> Lanes:
    return constant(like.function, "i32", value)


def _int64(like: Lanes, value: int) -> Lanes:
    return constant(like.function, "i64", value)
