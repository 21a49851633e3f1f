"""The ops that this back end adds to the tile IR. A tile in shared memory is a scalar: its address."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TypeVar

from cutile.backends.cuda.layouts.shared import SharedLayout
from cutile.backends.cuda.products.instructions import ProductForm
from cutile.backends.cuda.tensor_maps import Boxes
from cutile.base.dtypes import DType, uint32
from cutile.base.location import Location
from cutile.ir import Effect, Op, TileType, Value, ops

ADDRESS = TileType(uint32)
_Op = TypeVar("_Op", bound=Op)


def defined(op: _Op, location: Location, *results: Value) -> _Op:
    op.location = location
    op.define(*results)
    return op


class Copy(enum.Enum):
    TMA = "TMA"
    ASYNC = "cp.async"
    THROUGH_REGISTERS = "through the producer's registers"


@dataclass(eq=False)
class Ring:
    """Buffers that the producer fills with a load's tiles, ahead of the consumers that multiply them.

    Loads of like tiles in loops that follow one another share a ring.
    """

    name: str
    dtype: DType
    layout: SharedLayout
    copy: Copy
    in_loop: bool
    read_by_threads: bool = False  # and not only by wgmma
    read_by_wgmma: bool = False
    stages: int = 1
    multicast: bool = False

    @property
    def is_released_by_each_thread(self) -> bool:
        """One lane could speak for its warp, but compute-sanitizer would then report a race with plain stores."""
        return self.read_by_threads and self.copy is Copy.THROUGH_REGISTERS

    @property
    def stage_bytes(self) -> int:
        return max(self.layout.size_bytes, self.layout.alignment_bytes)


@dataclass(eq=False)
class ConvertLayout(Op):
    source: Value


@dataclass(eq=False)
class Stage(Op):
    """Writes a tile from registers to a new buffer of shared memory."""

    source: Value
    layout: SharedLayout
    for_wgmma: bool = False


@dataclass(eq=False)
class Discard(Op):
    """Frees the buffer of a `Stage`."""

    EFFECT = Effect.OBSERVABLE

    address: Value


@dataclass(eq=False, kw_only=True)
class Fill(ops.Access):
    """A load into the next stage of a ring. Its result only stands for the tile, and is never used."""

    ring: Ring
    boxes: Boxes | None  # for TMA
    same_in_peer: Value | None = None  # whether the other block of the cluster loads the same tile

    @property
    def effect(self) -> Effect:
        return Effect.READ | Effect.OBSERVABLE


@dataclass(eq=False, kw_only=True)
class LoadFill(Fill, ops.Load):
    pass


@dataclass(eq=False, kw_only=True)
class GatherFill(Fill, ops.Gather):
    pass


@dataclass(eq=False)
class Acquire(Op):
    """Waits until a ring's next stage is full."""

    EFFECT = Effect.OBSERVABLE

    ring: Ring
    peer_rank: Value | None = None  # for the release of a multicast ring


@dataclass(eq=False)
class Release(Op):
    """Hands back the stage that was acquired last, or `age` times before that."""

    EFFECT = Effect.OBSERVABLE

    ring: Ring
    peer_rank: Value | None
    age: int = 0


@dataclass(eq=False)
class Product(Op):
    """An `Mma` on operands in shared memory. With no `a_layout`, `a` is in registers, as words along K.

    The result of an asynchronous product may only go to `Await`, perhaps by way of an `If`'s result, or to the same
    product in the next iteration.
    """

    a: Value
    b: Value
    acc: Value
    form: ProductForm
    a_layout: SharedLayout | None
    b_layout: SharedLayout


def is_in_flight(value: Value) -> bool:
    return isinstance(value.producer, Product) and value.producer.form.is_asynchronous


@dataclass(eq=False)
class Await(Op):
    """Gives `accumulators` once all but the newest `pending` products have finished reading `buffers`."""

    EFFECT = Effect.OBSERVABLE

    accumulators: tuple[Value, ...]
    buffers: tuple[Value, ...]
    pending: int = 0


@dataclass(eq=False, kw_only=True)
class DeferredStore(ops.Store):
    """One of the equal parts of the previous logical block's store. Nothing is ordered against it."""

    part: int
    parts: int


@dataclass(eq=False)
class HardwareBlock(Op):
    """This block's number and the number of blocks, in the one-dimensional grid of a persistent kernel."""
