"""Puts off a tile's store until the next tile's products are running, so that the tensor cores do not idle.

    for tile:                            for tile:  (carries the waiting tile and its position)
        for k: acc = product(...)            for k:
        store(acc)                 =>            acc = product(...)
                                                 if waiting and k == start: store(waiting)
                                             waiting = acc, if there is a next tile; else store(acc)

The loop over tiles is the kernel's own, or that of a persistent kernel. The store must be its only effect, and nothing
may read what it writes.
"""

from __future__ import annotations

import itertools

from cutile.backends.cuda.cuda_ops import Copy, DeferredStore, Product, Repack, RingRelease, RingWait, WgmmaWait
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.layouts.registers import WARP_THREADS
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.stores.tma_stores import TmaStores
from cutile.backends.cuda.structure import Structure
from cutile.backends.cuda.tensor_maps import STAGING_BYTES_PER_WARP, TensorMaps
from cutile.base.dtypes import uint32, unsigned_of_width
from cutile.ir import Block, Builder, Effect, Fn, Kernel, TileType, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import clone_op


def defer_store(kernel: Kernel, plan: Plan, report: Report) -> None:
    """Defers the store of a loop over tiles, if it can. The products must be scheduled already."""
    structure = Structure(kernel.body)
    stores = [op for op in kernel.body.walk() if isinstance(op, ops.Store) and structure.loops_around(op)]
    for store in stores if plan.tma_store and plan.pipeline else ():
        try:
            tiles, nest = _loops_of(store, kernel, structure)
            _require_tma(store, tiles, kernel, plan)
            if any(isinstance(op, RingWait) and op.ring.copy is Copy.THROUGH_REGISTERS for op in nest[-1].body.walk()):
                raise Declined("the producer is the bound, and has better use for the registers")
            if not plan.defer_store:
                raise Declined("the tile does not fit in registers beside the accumulator")
        except Declined as declined:
            report.add(store, "store", "not deferred", declined)
        else:
            _defer(structure.block_of[tiles], tiles, nest, store, plan)
            report.add(store, "store", "beside the next tile's products")


def _loops_of(store: ops.Store, kernel: Kernel, structure: Structure) -> tuple[ops.For, list[ops.For]]:
    """The loop over tiles, and the nest of loops in it around the product, outermost first."""
    tiles = next(structure.enclosing(store))
    if not isinstance(tiles, ops.For) or store is not tiles.body.ops[-1]:
        raise Declined("it does not end an iteration of a loop over tiles")
    of_rings = RingWait | WgmmaWait | RingRelease
    if any(op.effect & ~Effect.READ and not isinstance(op, of_rings) for op in kernel.body.walk() if op is not store):
        raise Declined("the kernel has another effect")
    match [op for op in tiles.body.walk() if isinstance(op, Product)]:
        case [product] if product.form.is_asynchronous:
            around = list(itertools.takewhile(lambda op: op is not tiles, structure.enclosing(product)))[::-1]
        case _:
            raise Declined("the tile does not come from one wgmma")
    nest = [op for op in around if isinstance(op, ops.For) and ops.constant_of(op.step) == 1]
    bounds = Dependencies(kernel.body).needed_by(bound for op in nest for bound in (op.start, op.stop))
    if not nest or nest != around or any(bounds.intersection(op.body.arguments) for op in (tiles, *nest)):
        raise Declined("the product is not in a loop of a fixed length")
    if any(structure.block_of.get(bound) in [op.body for op in nest] for op in nest for bound in (op.start, op.stop)):
        raise Declined("a loop computes the bounds of another")
    return tiles, nest


def _require_tma(store: ops.Store, tiles: ops.For, kernel: Kernel, plan: Plan) -> None:
    """Only a store that needs no barrier can run beside the products."""
    form, tile = next(op.form for op in tiles.body.walk() if isinstance(op, Product)), store.value.type
    is_transposed = any(isinstance(op, ops.Permute) and op.source.type == form.acc for op in tiles.body.walk())
    if is_transposed or tile.shape[-2:] != form.acc.shape or tile.dtype.size_bytes not in (2, 4):
        raise Declined("the tile is not the accumulator, in 16 or 32 bits")
    if (
        TmaStores(kernel, TensorMaps(kernel), plan).plan(store, form.acc_layout).boxes.window
        or store.array.pointer.producer
    ):
        raise Declined("the array is a slice")


def _defer(outside: Block, tiles: ops.For, nest: list[ops.For], store: ops.Store, plan: Plan) -> None:
    tile, steps = store.value.type, nest[-1]
    staging_bytes = plan.threads // WARP_THREADS * STAGING_BYTES_PER_WARP
    parts = 2 if tile.size * tile.dtype.size_bytes > staging_bytes else 1
    words = TileType(uint32, (*tile.shape[:-1], tile.shape[-1] * tile.dtype.size_bytes // 4))
    position = list(dict.fromkeys(store.index))
    constants = [x.producer for x in dict.fromkeys((*store.array.shape, *store.array.strides)) if x.producer]

    end = Builder(tiles.body, store.location)
    tiles.body.ops.remove(store)
    # The difference is taken without sign, since it may exceed the counter's range.
    unsigned = unsigned_of_width(tiles.counter.dtype.bitwidth)
    left = end.bitcast(end.apply(Fn.SUB, tiles.stop, tiles.counter), unsigned)
    has_next = end.apply(Fn.LT, end.bitcast(tiles.step, unsigned), left)
    defers = has_next
    for loop in nest:
        defers = end.apply(Fn.AND, defers, end.apply(Fn.LT, loop.start, loop.stop))
    if parts == 2:
        defers = end.apply(Fn.AND, defers, end.apply(Fn.NE, end.apply(Fn.SUB, steps.stop, steps.start), 1))
    (packed,) = end.add(Repack(store.value), words)
    end.add(ops.If(defers, Block(), Block(ops=[store])))

    is_waiting, waiting, *place = carried = [Value(value.type, "waiting") for value in (defers, packed, *position)]
    start = Builder(Block())
    tiles.initial += tuple(start.constant(0, value.dtype, value.shape) for value in carried)
    tiles.body.arguments += tuple(carried)
    tiles.body.yields += (defers, packed, *position)
    tiles.define(*tiles.results, *(Value(value.type) for value in carried))
    outside.ops[:0] = start.block.ops

    early = Builder(Block(), store.location)
    for loop in nest[:-1]:
        is_waiting = early.apply(Fn.AND, is_waiting, early.apply(Fn.EQ, loop.counter, loop.start))
    for part in range(parts):
        is_turn = early.apply(Fn.EQ, steps.counter, early.apply(Fn.ADD, steps.start, part))
        with early.inside(Block()) as due:
            names = {store.value: early.add(Repack(waiting), tile)[0], **dict(zip(position, place, strict=True))}
            due.ops += [clone_op(constant, names) for constant in constants]
            early.add(DeferredStore(**clone_op(store, names).fields(), part=part, parts=parts))
        early.add(ops.If(early.apply(Fn.AND, is_waiting, is_turn), due, Block()))
    wait = next(position for position, op in enumerate(steps.body.ops) if isinstance(op, WgmmaWait))
    steps.body.ops[wait:wait] = early.block.ops
