"""Kernels that list, for each tile of a gradient, the blocks that add to it. See `interchange`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from cutile.autodiff.calculus.linearization import on_tiles, running_sum
from cutile.autodiff.calculus.scratch import Scratch
from cutile.autodiff.program.additions import AddTile
from cutile.autodiff.program.arrays import CALL_GRID
from cutile.autodiff.program.motion import copy_into, slice_of
from cutile.autodiff.program.numbering import block_number
from cutile.base.dtypes import bool_, int32
from cutile.base.enums import MemoryOrder, MemoryScope
from cutile.ir import AtomicFn, Block, Builder, Fn, Op, TileType, Value, ops
from cutile.ir.rewriting import Substitution, rewrite
from cutile.ir.terms import Term

LISTED_AT_ONCE = 1024


def own_tile(builder: Builder, addition: AddTile) -> tuple[Value, tuple[Value, ...]]:
    """The block's number, and the indices of its tile."""
    number = builder.value(ops.BlockIndex(0), int32)
    rest, indices = builder.cast(number, addition.index[0].dtype), list[Value]()
    for extent, step in reversed(list(zip(addition.array.shape, addition.steps, strict=True))):
        count = builder.apply(Fn.CEILDIV, extent, step)
        indices.insert(0, builder.apply(Fn.MOD, rest, count))
        rest = builder.apply(Fn.FLOORDIV, rest, count)
    return number, tuple(indices)


def as_block(block: Block, number: Value) -> None:
    """Makes `block` see the call's grid, and itself as the block of that number."""

    def rule(builder: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.GridExtent):
            return CALL_GRID[op.axis]
        if not isinstance(op, ops.BlockIndex):
            return None
        rest = functools.reduce(functools.partial(builder.apply, Fn.FLOORDIV), CALL_GRID[: op.axis], number)
        return builder.apply(Fn.MOD, rest, CALL_GRID[op.axis])

    rewrite(block, rule)


def by_search(kernel: Block, loop: ops.For, addition: AddTile, members: Scratch, counts: Scratch) -> Block:
    """Has a block for each tile, which tests all the call's blocks, many at a time, and so lists them in order."""
    builder, shape = Builder(Block(), addition.location), (LISTED_AT_ONCE,)
    tile, coordinates = own_tile(builder, addition)
    x, y, z = (Term(builder, extent) for extent in CALL_GRID)
    blocks, start, count = (x * y * z).value, Value(TileType(int32)), Value(TileType(int32), "count")
    test = _membership(kernel, loop, addition, coordinates)

    with builder.inside(Block((start, count))) as body:
        numbers = Term(builder, builder.broadcast(start, shape)) + Term(builder, builder.iota(shape))
        last = Term(builder, builder.broadcast(blocks, shape)) - 1
        (passes,) = on_tiles(test, [numbers.apply(Fn.MIN, last).value], shape, builder, body.ops.append)
        is_member = Term(builder, passes) & (numbers <= last)
        ones = is_member.cast(int32).value
        places = (
            Term(builder, running_sum(builder, ones, 0, False)) + Term(builder, builder.broadcast(count, shape)) - 1
        )
        indices = builder.broadcast(tile, shape), places.value
        builder.add(ops.Scatter(array=members.whole, indices=indices, mask=is_member.value, value=numbers.value))
        body.yields = (builder.apply(Fn.ADD, count, builder.reshape(builder.reduce(Fn.ADD, ones, 0, 0), ())),)
    zero, step = builder.constant(0, int32), builder.constant(LISTED_AT_ONCE, int32)
    counts.save(builder, (tile,), builder.value(ops.For(zero, blocks, step, (zero,), body), int32))
    return builder.block


def _membership(kernel: Block, loop: ops.For, addition: AddTile, coordinates: Sequence[Value]) -> Block:
    """Takes a block's number, and yields whether that block adds to the tile at `coordinates`."""
    number, known = Value(TileType(int32)), Substitution()
    builder = Builder(Block((number,)), addition.location)
    copy_into(builder.block, slice_of(kernel, [*addition.index, *loop.steering])[0], known)

    def term(value: Value) -> Term:
        return Term(builder, known.get(value, value))

    own = dict(zip(addition.index, coordinates, strict=True))
    counter, (start, stop, step) = term(own[loop.counter]), map(term, loop.steering)
    passes = (start <= counter) & (counter < stop) & (counter - start).apply(Fn.MOD, step).equals(0)
    for index, coordinate in zip(addition.index, coordinates, strict=True):
        if index is not loop.counter:
            passes &= term(index).equals(term(coordinate))
    builder.block.yields = (passes.value,)
    as_block(builder.block, number)
    return builder.block


def by_ticket(kernel: Block, loop: ops.For, addition: AddTile, members: Scratch, counts: Scratch, width: int) -> Block:
    """Has the call's grid, and each block signs up with its tiles. That takes linear time, but fixes no order.

    `counts` starts at zero.
    """
    builder, known = Builder(Block(), addition.location), {loop.counter: Value(loop.counter.type)}
    copy_into(builder.block, slice_of(kernel, [*addition.index, *loop.steering])[0], known)
    start, stop, step = (known.get(value, value) for value in loop.steering)
    with builder.inside(Block((known[loop.counter],))) as body:
        number, exists = Term(builder, builder.constant(0, int32)), Term(builder, builder.constant(True, bool_))
        for value, extent, length in zip(addition.index, addition.array.shape, addition.steps, strict=True):
            index, count = Term(builder, known.get(value, value)), Term(builder, extent).apply(Fn.CEILDIV, length)
            number, exists = number * count.cast(int32) + index.cast(int32), exists & (index >= 0) & (index < count)
        ticket = ops.Atomic(
            array=counts.whole, indices=(number.value,), mask=exists.value, fn=AtomicFn.ADD,
            value=builder.constant(1, int32), order=MemoryOrder.RELAXED, scope=MemoryScope.DEVICE,
        )  # fmt: skip
        place, block = (number.value, builder.value(ticket, int32)), block_number(builder)
        builder.add(ops.Scatter(array=members.whole, indices=place, mask=exists.value, value=block))
    builder.add(ops.For(start, builder.apply(Fn.CEILDIV, stop, width), step, (), body))
    return builder.block
