"""The ops that this back end adds to the tile IR. A tile in shared memory is a scalar: its address."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import TypeVar

from cutile.backends.cuda.layouts.shared import SharedLayout
from cutile.backends.cuda.product_forms import ProductForm
from cutile.backends.cuda.tensor_maps import Boxes
from cutile.base.dtypes import DType, uint32
from cutile.base.location import Location
from cutile.ir import Effect, Fn, Op, TileType, Value, ops

ADDRESS = TileType(uint32)
_Op = TypeVar("_Op", bound=Op)


def defined(op: _Op, location: Location, *results: Value) -> _Op:
    op.location = location
    op.define(*results)
    return op


# Threads and blocks


@dataclass(eq=False)
class HardwareBlock(Op):
    """This thread block's number and the number of them, in the one-dimensional grid of a persistent kernel."""


@dataclass(eq=False)
class LaneGroup(Op):
    """Which of a thread block's groups of lanes this is, and the number of them. Each runs its own logical block."""


@dataclass(eq=False)
class ClusterRank(Op):
    """This rank among the thread blocks, or groups of lanes, that share one logical block, and the number of them."""


@dataclass(eq=False)
class AllReduce(Op):
    """Combines the tiles of all ranks of the cluster, unless `ranks` is 1: then the others have left."""

    EFFECT = Effect.OBSERVABLE

    source: Value
    fn: Fn
    ranks: Value


@dataclass(eq=False)
class BlockPart(Op):
    """Which of the `parts` of its logical block this thread block computes. Persistence replaces it."""

    parts: int


@dataclass(eq=False)
class Barrier(Op):
    """Waits for all threads of the role."""

    EFFECT = Effect.OBSERVABLE


@dataclass(eq=False)
class ProxyFence(Op):
    """Orders this thread's ordinary accesses to shared memory against those of TMA and `wgmma`."""

    EFFECT = Effect.OBSERVABLE


@dataclass(eq=False)
class SchedulingBarrier(Op):
    """The assembler moves no instruction across it."""

    EFFECT = Effect.OBSERVABLE


# Global memory


@dataclass(eq=False, kw_only=True)
class Rotated(ops.IndexedAccess):
    """Element `i` of the tile has the indices of element `(i - shift) % size`, which run along `axis` one by one."""

    shift: Value
    axis: int


@dataclass(eq=False, kw_only=True)
class RotatedGather(Rotated, ops.Gather):
    pass


@dataclass(eq=False, kw_only=True)
class RotatedScatter(Rotated, ops.Scatter):
    pass


@dataclass(eq=False, kw_only=True)
class Prefetch(ops.Access):
    """Starts to bring a tile into the cache. Its result only stands for the tile, and is never used."""

    @property
    def effect(self) -> Effect:
        return Effect.READ | Effect.OBSERVABLE


@dataclass(eq=False, kw_only=True)
class LoadPrefetch(Prefetch, ops.Load):
    pass


@dataclass(eq=False, kw_only=True)
class GatherPrefetch(Prefetch, ops.Gather):
    pass


# Registers


@dataclass(eq=False)
class ConvertLayout(Op):
    """The same tile in another layout. Of the threads that would hold an element, only the leader needs to."""

    source: Value


@dataclass(eq=False)
class Repack(ops.Bitcast):
    """Packs neighbours along the last axis into uint32 words, the first in the low bits, or unpacks such words."""


# Buffers of shared memory


@dataclass(eq=False)
class WriteShared(Op):
    """Writes a tile from registers to a new buffer."""

    source: Value
    layout: SharedLayout


@dataclass(eq=False)
class ReadShared(Op):
    """Reads the tile in a ring's stage into registers, in whatever layout its users want."""

    buffer: Value
    layout: SharedLayout


@dataclass(eq=False)
class FreeShared(Op):
    """Ends the life of a `WriteShared`'s buffer."""

    EFFECT = Effect.OBSERVABLE

    buffer: Value


# Rings


class Copy(enum.Enum):
    TMA = "TMA"
    ASYNC = "cp.async"
    THROUGH_REGISTERS = "through the producer's registers"


@dataclass(frozen=True, eq=False)
class Ring:
    """Stages of shared memory that the producer fills with a load's tiles, ahead of the consumers that read them.

    Loads that take turns, such as those of loops that follow one another, share a ring.
    """

    name: str
    stage_bytes: int
    alignment_bytes: int = field(repr=False)
    copy: Copy = field(repr=False)
    in_loop: bool = field(repr=False)


@dataclass(eq=False, kw_only=True)
class Fetch(ops.Access):
    """A read of a tile on its way to a stage."""

    dtype: DType  # in the stage, to which the elements are cast
    layout: SharedLayout


@dataclass(eq=False, kw_only=True)
class LoadFetch(Fetch, ops.Load):
    pass


@dataclass(eq=False, kw_only=True)
class GatherFetch(Fetch, ops.Gather):
    pass


@dataclass(eq=False)
class FillFrom(Op):
    """Writes a tile from registers to the next stage of a ring."""

    EFFECT = Effect.OBSERVABLE

    source: Value
    ring: Ring
    dtype: DType
    layout: SharedLayout


@dataclass(eq=False, kw_only=True)
class Fill(Fetch):
    """A load into the next stage of a ring. Its result only stands for the tile, and is never used."""

    ring: Ring
    boxes: Boxes | None  # for TMA
    same_in_peer: Value | None = None  # for multicast: whether the other block of the cluster loads the same tile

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
class RingWait(Op):
    """Waits until a ring's next stage is full, and gives its address."""

    EFFECT = Effect.OBSERVABLE

    ring: Ring
    peer_rank: Value | None = None  # for the release of a multicast ring
    outlives_iteration: bool = False  # the stage is still in use while the next is filled, so the ring needs two


@dataclass(eq=False)
class RingRelease(Op):
    """Hands back the stage that was waited for last, or `age` times before that."""

    EFFECT = Effect.OBSERVABLE

    ring: Ring
    peer_rank: Value | None
    age: int = 0


def release_of(wait: RingWait, age: int = 0) -> RingRelease:
    return defined(RingRelease(wait.ring, wait.peer_rank, age), wait.location)


# Products


@dataclass(eq=False)
class Product(Op):
    """An `Mma` on operands in shared memory. With no `a_layout`, `a` is in registers, as words along K.

    An operand that is a piece of a larger tile lies at an offset, an int32 count of bytes, in that tile's buffer.
    The result of an asynchronous product is *in flight* until a `WgmmaWait` takes it. Such a product may add only one
    `part` of the terms, and then the `parts` together count as one product.
    """

    a: Value
    b: Value
    acc: Value
    form: ProductForm
    a_layout: SharedLayout | None
    b_layout: SharedLayout
    a_offset: Value | None = None
    b_offset: Value | None = None
    part: int = 0
    parts: int = 1

    @property
    def buffers(self) -> tuple[Value, ...]:
        return (self.a, self.b) if self.a_layout else (self.b,)


def is_in_flight(value: Value) -> bool:
    return isinstance(value.producer, Product) and value.producer.form.is_asynchronous


@dataclass(eq=False)
class WgmmaWait(Op):
    """Gives `accumulators` once all but the newest `pending` products have finished reading `buffers`."""

    EFFECT = Effect.OBSERVABLE

    accumulators: tuple[Value, ...]
    buffers: tuple[Value, ...]
    pending: int = 0


@dataclass(eq=False)
class TakeTurn(Op):
    """Waits until the other of two warpgroups has passed the turn. With `only`, just that warpgroup does."""

    EFFECT = Effect.OBSERVABLE

    only: int | None = None


@dataclass(eq=False)
class PassTurn(Op):
    """Lets the other warpgroup take its next turn."""

    EFFECT = Effect.OBSERVABLE

    only: int | None = None


# Stores


@dataclass(eq=False, kw_only=True)
class DeferredStore(ops.Store):
    """One of the equal parts of the previous tile's store."""

    part: int
    parts: int
