"""Gives each tile of a gradient a block of its own, where many blocks would add products to it.

The transpose of a matrix product adds to `dA[i, k]` from every block `(i, j)`. Interchanging the loop with the grid
turns those atomic additions into an accumulator:

    block (i, j):                       block (i, j):       store stash[i, j], %g
      %g = ...                   ──►    block (i, k):       for j:  %sum = mma stash[i, j], B[k, j]', %sum
      for k:                                                store dA[i, k], %sum
        add dA[i, k], %g @ B[k, j]'

The same gives attention its kernel for keys and values. Blocks may find their tiles by any arithmetic, such as a
swizzle, so a small kernel first lists for each tile the blocks that add to it.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from cutile.autodiff.calculus.scratch import Scratch
from cutile.autodiff.program.additions import AddTile, additions
from cutile.autodiff.program.arrays import Array, array_of
from cutile.autodiff.program.dataflow import tidy
from cutile.autodiff.program.motion import copy_into, has_product, hoist_invariant_tiles, is_repeatable, slice_of
from cutile.autodiff.program.numbering import block_number
from cutile.autodiff.summing import listing, retiling
from cutile.autodiff.summing.orientation import orient_products
from cutile.autodiff.summing.regrouping import sink
from cutile.base.dtypes import int32
from cutile.ir import Block, Builder, Fn, Op, Positional, Shape, TileType, Value, View, ops, with_extent
from cutile.ir.rewriting import Substitution, use_counts
from cutile.ir.terms import Term

_DEPTH_BYTES = 128
"""Of a factor in one step: a cache line, and the widest swizzle."""
_INDEX_ARITHMETIC = (ops.Constant, ops.Elementwise, ops.Cast, ops.BlockIndex, ops.GridExtent)


def interchangeable(kernel: Block) -> dict[Array, AddTile]:
    """The arrays that get one addition: of a product, in a loop whose counter is one of the tile's indices."""
    found, all_additions = {}, additions(kernel)
    for loop in (op for op in kernel.ops if isinstance(op, ops.For)):
        for op in (op for op in loop.body.ops if isinstance(op, AddTile)):
            array = array_of(op)
            if not array or len(all_additions[array]) > 1 or op.array.pointer is not array or op.may_start_outside:
                continue
            needed, outer = slice_of(loop.body, [op.value])
            others = [index for index in op.index if index is not loop.counter]
            steering, _ = slice_of(kernel, [*others, *loop.steering])
            if (
                op.steps == op.value.shape
                and set(op.array.shape) == set(array.extents)
                and len(others) == len(op.index) - 1
                and not slice_of(loop.body, others)[0]
                and set(others).isdisjoint(loop.carried)
                and all(isinstance(each, _INDEX_ARITHMETIC) and not each.result.shape for each in steering)
                and outer.isdisjoint(loop.carried)
                and has_product(needed)
                and all(is_repeatable(each, kernel) for each in needed)
            ):
                found[array] = op
    return found


def can_widen(kernel: Block, addition: AddTile) -> bool:
    """Whether the tiles of several iterations can be one: all blocks run them all, and on a plain product."""
    loop, product = _loop_of(kernel, addition), _plain_product(kernel, addition)
    is_uniform = not any(isinstance(op, ops.BlockIndex) for op in slice_of(kernel, loop.steering)[0])
    if not (product and is_uniform and (ops.constant_of(loop.start), ops.constant_of(loop.step)) == (0, 1)):
        return False
    axis = addition.index.index(loop.counter)
    if addition.steps[axis] == 1:
        return False
    side = retiling.same_axis(addition.steps, axis, product.result.shape)
    found = retiling.origin((product.a, product.b)[side], side)
    uses = use_counts(Block(ops=slice_of(loop.body, [addition.value])[0]))[loop.counter]
    return found is not None and found[0].index[found[1]] is loop.counter and uses == 1


def _plain_product(kernel: Block, addition: AddTile) -> ops.Mma | None:
    """The addition's product, if its factors will be views of loads: of arguments, or of stashes."""

    def is_stashed(value: Value) -> bool:
        op = value.producer
        return op is not None and op in kernel.ops and not _is_cheap(op, kernel, {})

    product = retiling.product_of(addition.value)
    return product if product and all(retiling.is_view(x, is_stashed) for x in (product.a, product.b)) else None


def counter_axis(kernel: Block, addition: AddTile) -> int:
    return addition.index.index(_loop_of(kernel, addition).counter)


def _loop_of(kernel: Block, addition: AddTile) -> ops.For:
    return next(op for op in kernel.ops if isinstance(op, ops.For) and addition in op.body.ops)


@dataclass(frozen=True)
class Group:
    """Gradients that are `interchangeable`, with equal indices and equal numbers of tiles."""

    arrays: tuple[Array, ...]
    width: int = 1
    """How many iterations' tiles make one. See `can_widen`."""
    is_shared: bool = False
    """Whether the blocks along the grid's second axis share a tile's terms, as in a split-K product."""
    is_ordered: bool = True
    """Whether the blocks are listed `by_search`, or else `by_ticket`."""


@dataclass(frozen=True)
class Interchange:
    """Two kernels. The owner has a block for every tile of the gradient."""

    lister: Block
    owner: Block
    members: Scratch
    """For each tile, the numbers of the blocks that add to it."""
    counts: Scratch
    array: Array
    tile: Shape
    """In the order of the array's axes."""


def interchange(kernel: Block, group: Group, stashes: dict[Value, Scratch]) -> Interchange:
    """Takes the group's additions out of `kernel`, which stores in `stashes` what is costly to compute again."""
    moved = [op for array in group.arrays for op in additions(kernel)[array] if isinstance(op, AddTile)]
    loop, axis = _loop_of(kernel, moved[0]), counter_axis(kernel, moved[0])
    first = dataclasses.replace(moved[0], steps=with_extent(moved[0].steps, axis, moved[0].steps[axis] * group.width))
    members, counts = Scratch.of("members", TileType(int32), slot_axes=1), Scratch.of("counts", TileType(int32))
    if group.is_ordered:
        lister = listing.by_search(kernel, loop, first, members, counts)
    else:
        lister = listing.by_ticket(kernel, loop, first, members, counts, group.width)
    owner = Block()

    builder = Builder(owner, first.location)
    tile, coordinates = listing.own_tile(builder, first)
    known = {index: own for index, own in zip(first.index, coordinates, strict=True) if ops.constant_of(index) is None}
    needed, outer = slice_of(loop.body, [op.value for op in moved])
    recomputed, stashed = slice_of(kernel, outer.difference(known), lambda op: not _is_cheap(op, kernel, known))
    product = _plain_product(kernel, moved[0]) if len(moved) == 1 else None
    depth_bytes = product.a.shape[1] * product.a.dtype.size_bytes if product else 0
    pieces = depth_bytes // _DEPTH_BYTES if depth_bytes and not depth_bytes % _DEPTH_BYTES else 1

    step = Value(TileType(int32), "step")
    with builder.inside(Block((step,))) as body:
        block = members.restore(builder, (tile, builder.apply(Fn.FLOORDIV, step, pieces)))
        for value in [result for op in kernel.ops for result in op.results if result in stashed - set(known)]:
            known[value] = _stashed(kernel, value, stashes).restore(builder, (block,))
        copy_into(body, [*recomputed, *needed], known)
        for op in moved:
            term = known[op.value]
            if product:
                term = _retiled(builder, term, axis, group.width, builder.apply(Fn.MOD, step, pieces), pieces)
            builder.add(dataclasses.replace(op, index=coordinates, steps=term.shape, value=term, check_bounds=True))
    listing.as_block(body, block)
    start, stride = (
        builder.value(kind(1), int32) if group.is_shared else builder.constant(alone, int32)
        for kind, alone in ((ops.BlockIndex, 0), (ops.GridExtent, 1))
    )
    builder.add(ops.For(start, builder.apply(Fn.MUL, counts.restore(builder, (tile,)), pieces), stride, (), body))
    tidy(owner)
    orient_products(owner)
    hoist_invariant_tiles(owner, with_loads=True)
    sink(owner, group.arrays, through_branches=False)

    loop.body.ops = [op for op in loop.body.ops if op not in moved]
    lengths, array = dict(zip(first.array.shape, first.steps, strict=True)), group.arrays[0]
    return Interchange(lister, owner, members, counts, array, tuple(lengths[extent] for extent in array.extents))


def _retiled(builder: Builder, term: Value, axis: int, width: int, piece: Value, pieces: int) -> Value:
    """A product that is `width` times as wide along `axis`, over one of the `pieces` of its depth."""
    product = retiling.product_of(term)
    assert product
    factors, shape = [product.a, product.b], with_extent(term.shape, axis, term.shape[axis] * width)
    if width > 1:
        side = retiling.same_axis(term.shape, axis, product.result.shape)
        factors[side] = retiling.resized(builder, factors[side], side, shape[axis], lambda index: index)

    def index(whole: Value) -> Value:
        return (Term(builder, whole) * pieces + Term(builder, piece).cast(whole.dtype)).value

    a, b = (retiling.resized(builder, x, 1 - i, x.shape[1 - i] // pieces, index) for i, x in enumerate(factors))
    zeros = builder.constant(0, term.dtype, (a.shape[0], b.shape[1]))
    return builder.reshape(builder.value(ops.Mma(a, b, zeros), zeros.dtype, zeros.shape), shape)


def _is_cheap(op: Op, kernel: Block, known: Substitution) -> bool:
    """Whether to repeat it for each tile that the block adds to, rather than to store its result once."""
    if op.blocks or not known.keys().isdisjoint(op.results) or not is_repeatable(op, kernel):
        return False
    if isinstance(op, ops.Load | View) or not any(value.shape for value in op.operands()):
        return True
    source = op.operands()[0].producer
    is_converted_load = isinstance(op, ops.Cast) and isinstance(source, ops.Load | View) and _is_loaded(op.source)
    return is_converted_load or (isinstance(op, Positional) and all(v.dtype.is_integer for v in op.operands()))


def _is_loaded(value: Value) -> bool:
    return (
        _is_loaded(value.producer.source) if isinstance(value.producer, View) else isinstance(value.producer, ops.Load)
    )


def _stashed(kernel: Block, value: Value, stashes: dict[Value, Scratch]) -> Scratch:
    if value not in stashes:
        assert value.producer
        builder = Builder(Block(), value.producer.location)
        stashes[value] = Scratch.of(f"stash_{value.name}", value.type)
        stashes[value].save(builder, (block_number(builder),), value)
        place = kernel.ops.index(value.producer) + 1
        kernel.ops[place:place] = builder.block.ops
    return stashes[value]
