"""Memory in which each block keeps tiles for later, and the tape of a loop that is run backwards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from cutile.autodiff.inspection.inspector import Inspector, Sizes
from cutile.autodiff.program.arrays import Array
from cutile.autodiff.program.numbering import block_number, counter_at, iteration_number, trip_count
from cutile.base.dtypes import Category, float32, int32
from cutile.base.enums import PaddingMode
from cutile.ir import Block, Builder, Effect, Fn, Op, Shape, TileType, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import clone_op, rewrite

BUDGET_BYTES = 256 << 20
"""For the tape of one loop, or one log, over all blocks. A log whose length is known takes what it needs."""
MOST_UNCOUNTED_SLOTS = 1024
"""For a loop whose length depends on data."""
_FEWEST_SLOTS = 8


@dataclass(eq=False)
class Scratch(Array):
    """An array of shape `(blocks, *slots, *stored_shape)`. A `Reserve` op says how many slots are wanted."""

    tile: TileType = field(init=False)

    @staticmethod
    def of(name: str, tile: TileType, slot_axes: int = 0) -> Scratch:
        element = float32 if tile.dtype.category is Category.RESTRICTED_FLOAT else tile.dtype
        scratch = Scratch.declare(name, element, 1 + slot_axes + sum(n > 1 for n in tile.shape))
        scratch.tile = tile
        return scratch

    @property
    def stored_shape(self) -> Shape:
        return tuple(extent for extent in self.tile.shape if extent > 1)

    def save(self, builder: Builder, index: Sequence[Value], value: Value) -> None:
        position, shape = self._place(builder, index)
        stored = builder.reshape(builder.cast(value, self.element), shape)
        builder.add(ops.Store(array=self.whole, index=position, steps=shape, value=stored))

    def restore(self, builder: Builder, index: Sequence[Value]) -> Value:
        position, shape = self._place(builder, index)
        load = ops.Load(array=self.whole, index=position, steps=shape, padding=PaddingMode.ZERO)
        return builder.cast(builder.reshape(builder.value(load, self.element, shape), self.tile.shape), self.tile.dtype)

    def _place(self, builder: Builder, index: Sequence[Value]) -> tuple[tuple[Value, ...], Shape]:
        origin = [builder.constant(0, int32)] * len(self.stored_shape)
        return (*(builder.cast(each, int32) for each in index), *origin), (1,) * len(index) + self.stored_shape


@dataclass(eq=False)
class Reserve(Op):
    """Asks for `counts` slots in each of `arrays`. The host grants the most that any block asks for, if it can tell.

    An elastic request makes do with any number of slots.
    """

    EFFECT = Effect.OBSERVABLE

    arrays: tuple[Scratch, ...]
    counts: tuple[Value, ...]
    is_elastic: bool


def granted_slots(block: Block, sizes: Sizes) -> dict[Scratch, Shape]:
    if not (requests := [op for op in block.walk() if isinstance(op, Reserve)]):
        return {}
    inspector, blocks = Inspector(block, sizes), max(math.prod(sizes.grid or ()), 1)
    granted: dict[Scratch, Shape] = {}
    for op in requests:
        wanted = [inspector.greatest(count, op) for count in op.counts]
        slot_bytes = blocks * sum(array.tile.size * array.element.size_bytes for array in op.arrays)
        if op.is_elastic:
            affordable = max(BUDGET_BYTES // slot_bytes, _FEWEST_SLOTS)
            slots = [min(MOST_UNCOUNTED_SLOTS if count is None else count, affordable) for count in wanted]
        else:
            room = BUDGET_BYTES / slot_bytes / math.prod(count or 1 for count in wanted)
            share = min(max(int(room ** (1 / max(wanted.count(None), 1))), _FEWEST_SLOTS), MOST_UNCOUNTED_SLOTS)
            slots = [share if count is None else count for count in wanted]
        granted |= dict.fromkeys(op.arrays, tuple(max(count, 1) for count in slots))
    return granted


def check_reservations(block: Block) -> None:
    """Replaces each request by a test that it was met."""

    def rule(builder: Builder, op: Op) -> Sequence[Value] | None:
        if not isinstance(op, Reserve):
            return None
        for count, slots in zip(() if op.is_elastic else op.counts, op.arrays[0].extents[1:], strict=False):
            message = "the loop around this read runs too long for its gradient; give it bounds that the host knows"
            builder.add(ops.Assert(builder.apply(Fn.LE, count, builder.cast(slots, count.dtype)), message))
        return ()

    rewrite(block, rule)


def recall(builder: Builder, outer: Block, loop: ops.For, slots: Sequence[int], iteration: Value) -> list[Value]:
    """What some carried values of `loop`, an op of `outer` that writes nothing, were at the start of an iteration.

    The loop is made to save them on a tape. If that has fewer slots than the loop has iterations, only every
    n-th is saved, and those in between are recomputed. So a tape of any size will do, and memory stays bounded.
    """
    saved = _with_their_inputs(loop, slots)
    tapes = {i: Scratch.of(f"tape_{loop.carried[i].name}", loop.carried[i].type, slot_axes=1) for i in saved}
    catch_up = clone_op(loop, {})
    assert isinstance(catch_up, ops.For)

    with builder.inside(Block()) as before:
        block, trips = block_number(builder), trip_count(builder, loop)
        builder.add(Reserve(tuple(tapes.values()), (trips,), is_elastic=True))
        capacity = builder.cast(tapes[saved[0]].extents[1], trips.dtype)
        interval = builder.apply(Fn.MAX, builder.apply(Fn.CEILDIV, trips, capacity), 1)
    place = outer.ops.index(loop)
    outer.ops[place:place] = before.ops

    with builder.inside(Block()) as saving:
        number = iteration_number(builder, loop)
        is_due = builder.apply(Fn.EQ, builder.apply(Fn.MOD, number, interval), 0)
        with builder.inside(Block()) as then:
            for i, tape in tapes.items():
                tape.save(builder, (block, builder.apply(Fn.FLOORDIV, number, interval)), loop.carried[i])
        builder.add(ops.If(is_due, then, Block()))
    loop.body.ops[:0] = saving.ops

    slot = builder.apply(Fn.FLOORDIV, iteration, interval)
    catch_up.start = counter_at(builder, loop, builder.apply(Fn.MUL, slot, interval))
    catch_up.stop = counter_at(builder, loop, iteration)
    catch_up.initial = tuple(
        tapes[i].restore(builder, (block, slot)) if i in tapes else value for i, value in enumerate(loop.initial)
    )
    builder.block.ops.append(catch_up)
    return [catch_up.results[i] for i in slots]


def _with_their_inputs(loop: ops.For, slots: Sequence[int]) -> list[int]:
    """The slots, and all that their next values are computed from."""
    needed = Dependencies(Block(ops=[loop])).needed_by(loop.carried[i] for i in slots)
    return [i for i, value in enumerate(loop.carried) if value in needed]
