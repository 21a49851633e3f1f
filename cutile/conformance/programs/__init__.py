"""Short, well-typed kernels that mix every feature, written move by move (writer.py).

Each program leaves out about half of the moves, so the others meet far more often than in an even mix
(Groce and others, "Swarm Testing").
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from random import Random

from cutile.conformance.case import Case, kernel_source, random_hints
from cutile.conformance.programs import (
    accessing,
    computing,
    control,
    memory_bound,
    operands,
    pairwise,
    ports,
    products,
    ragged,
    spelled_products,
)
from cutile.conformance.programs.writer import Counter, Move, Writer
from cutile.conformance.target import Target
from cutile.conformance.views import View

_ACCESSES: dict[Move, float] = {
    **dict.fromkeys(
        (accessing.load, accessing.store, accessing.scatter, accessing.through_view, accessing.nearly_aligned), 2
    ),
    **dict.fromkeys((accessing.gather, accessing.read_back), 4),
}
_OTHERS: dict[Move, float] = {
    **dict.fromkeys(
        (computing.factory, computing.rearrange, computing.combine, computing.library, accessing.load_new), 1
    ),
    **dict.fromkeys((computing.unary, computing.select, computing.convert, computing.reshape, computing.scan), 2),
    **dict.fromkeys((computing.binary, computing.permute, computing.pieces, computing.reduce), 3),
    **dict.fromkeys((accessing.atomic_own, accessing.atomic_shared, control.branch, control.for_loop), 2),
    **dict.fromkeys((control.while_loop, products.product, products.product_loop), 1),
}
_STREAMS: dict[Move, float] = {
    memory_bound.accumulating_loop: 4,
    memory_bound.flat_indices: 3,
    memory_bound.persistent_loop: 2,
    memory_bound.pointer_loop: 3,
    memory_bound.reduced_tile: 1,
    memory_bound.normalised_tile: 1,
}
_LARGE_GRIDS = ((17,), (32,), (67,), (130,), (8, 5), (3, 22), (24, 3), (2, 4, 9), (16, 2, 3))
GRIDS = ((1,), (1,), (2,), (2,), (3,), (5,), (2, 2), (2, 1, 3))


def mixed(random: Random, target: Target) -> Case:
    most_elements = random.choice((4, 16, 64, 128, 256, 512, 1024, 2048, 4096, 8192))
    most_elements *= 8 if random.random() < 0.1 else 1
    return _program(random, target, most_elements, _swarm(random, target), [None] * random.randint(3, 8))


def of_accesses(random: Random, target: Target) -> Case:
    most_elements = random.choice((4, 32, 128, 512, 1024, 4096))
    return _program(
        random, target, most_elements, _ACCESSES, [accessing.copy, None, None, None, *[accessing.nearly_aligned] * 3]
    )


def of_products(random: Random, target: Target) -> Case:
    first = random.choice((products.product, products.product_loop, products.product_loop))
    moves = [first, *[None] * random.randint(0, 2)]
    most_elements = random.choice((64, 1024, 2048, 4096) * 4 + (4096, 4096, 4096, 16384))
    return _program(random, target, most_elements, _swarm(random, target), moves)


def of_spelled_products(random: Random, target: Target) -> Case:
    if random.random() < 0.15:
        grid = random.choice(((17,), (32,), (8, 5), (3, 11), (2, 5, 3)))
        w = Writer(random, target, grid, 4096, {computing.binary: 1})
        return written(w, [spelled_products.tiled_product], has_any_extents=False)
    if random.random() < 0.15:
        return _program(random, target, 4096, {computing.binary: 1}, [spelled_products.running_totals])
    most_elements = random.choice((4096,) * 9 + (16384,))
    move = spelled_products.chained_loop if most_elements > 4096 and random.random() < 0.5 else None
    return _program(random, target, most_elements, _swarm(random, target), [move or spelled_products.spelled_loop])


def of_small_blocks(random: Random, target: Target) -> Case:
    """So many, and so small, that a compiler runs several in one thread block. The last of those is seldom full."""
    weights = _swarm(random, target) | {
        memory_bound.own_row: 3,
        memory_bound.flat_indices: 2,
        memory_bound.accumulating_loop: 2,
    }
    for move in (products.product, products.product_loop):
        weights.pop(move, None)
    w = Writer(random, target, random.choice(_LARGE_GRIDS), random.choice((1, 8, 32, 64, 128, 256)), weights)
    first = random.choice((memory_bound.own_row, memory_bound.own_row, accessing.copy, None))
    return written(w, [first, *[None] * random.randint(1, 3)], has_any_extents=target.is_cutile and w.chance(0.15))


def of_streams(random: Random, target: Target) -> Case:
    """Loops over tiles, tiles beyond the registers of one thread block, and flat indices."""
    moves: list[Move | None] = [*random.choices(list(_STREAMS), list(_STREAMS.values()), k=random.randint(1, 3))]
    most_elements = random.choice((64, 256, 1024, 1024, 4096, 4096, 16384))
    if random.random() < 0.2:
        large = memory_bound.reduced_tile, memory_bound.normalised_tile, memory_bound.accumulating_loop
        moves, most_elements = [random.choice(large)], 1 << 17
    elif random.random() < 0.5:
        moves.append(None)
    has_any_extents = target.is_cutile and random.random() < 0.15
    case = _program(random, target, most_elements, _swarm(random, target), moves, has_any_extents=has_any_extents)
    return _among_idle_blocks(case, target) if len(case.grid) < 3 and random.random() < 0.15 else case


def _among_idle_blocks(case: Case, target: Target) -> Case:
    """A grid that fills a GPU may get other code than a small one, and the model is quick only where blocks return."""
    header, _, body = case.source.partition("\n")
    grid = (*case.grid, 1)[:2]
    source = f"{header}\n    if ct.bid(2) > 0:\n        return\n{body}"
    return dataclasses.replace(case, source=source, grid=(*grid, target.resident_blocks // math.prod(grid) + 1))


def of_pairs(random: Random, target: Target) -> Case:
    w = Writer(random, target, random.choice(GRIDS), random.choice((256, 1024, 4096, 8192)), {computing.binary: 1})
    w.pads_by_default = target.is_cutile and w.chance(0.4)
    move = random.choice((pairwise.pairs, pairwise.recurrence))
    return written(w, [move], has_any_extents=target.is_cutile and w.chance(0.15))


def of_ports(random: Random, target: Target) -> Case:
    if random.random() < 0.2:
        return _program(random, target, 1, {computing.binary: 1}, [memory_bound.odd_rows])
    moves = random.choices((ports.planes, ports.lookups, ports.segment_sum), k=random.choice((1, 1, 2)))
    return _program(random, target, random.choice((32, 256, 1024, 2048)), {computing.binary: 1}, moves)


def of_any_extents(random: Random, target: Target) -> Case:
    """With extents from 1 to 200, and the slices, joins and offsets that go with them."""
    weights = _swarm(random, target) | {computing.slices: 3, computing.unequal_cat: 2, accessing.at_offset: 2}
    weights[accessing.short_rows] = 2
    moves: list[Move | None] = [None] * random.randint(2, 5)
    if random.random() < 0.25:
        moves = [random.choice((products.product, products.product_loop)), None]
    return _program(random, target, random.choice((16, 256, 1024, 2048, 4096)), weights, moves, has_any_extents=True)


def of_absent_lanes(random: Random, target: Target) -> Case:
    """With ragged arrays and default padding. Loops are only of the forms in which the model knows accumulators."""
    weights = _swarm(random, target) | {computing.reduce: 3, computing.slices: 1, accessing.at_offset: 1}
    for move in (control.for_loop, control.while_loop, products.product_loop):
        weights.pop(move, None)
    w = Writer(random, target, random.choice(GRIDS), random.choice((16, 64, 256, 1024, 2048)), weights)
    w.pads_by_default = True
    first = random.choice(
        (ragged.accumulation, ragged.accumulation, ragged.accumulated_product, products.product, None, None)
    )
    return written(w, [first, *[None] * random.randint(1, 4)], has_any_extents=w.chance(0.5))


def _swarm(random: Random, target: Target) -> dict[Move, float]:
    weights = {move: weight for move, weight in (_ACCESSES | _OTHERS).items() if random.random() < 0.5}
    if not target.is_cutile:
        weights = {move: n for move, n in weights.items() if move not in (computing.rearrange, computing.library)}
    return weights | {computing.binary: 2}


def _program(
    random: Random,
    target: Target,
    most_elements: int,
    weights: Mapping[Move, float],
    moves: Sequence[Move | None],
    *,
    has_any_extents: bool = False,
) -> Case:
    return written(Writer(random, target, random.choice(GRIDS), most_elements, weights), moves, has_any_extents)


def written(w: Writer, moves: Sequence[Move | None], has_any_extents: bool) -> Case:
    """A move of None is left to chance."""
    random, grid = w.random, w.grid
    w.is_tidy, w.has_any_extents = w.chance(0.4), has_any_extents
    strides = (1, grid[0], w.blocks // grid[-1])
    w.do("b = " + " + ".join(f"ct.bid({axis})" + f" * {strides[axis]}" * (axis > 0) for axis in range(len(grid))))
    w.counters += [*(Counter(f"ct.bid({axis})", extent) for axis, extent in enumerate(grid)), Counter("b", w.blocks)]
    for move in moves:
        if move is None or not any(w.attempt(move) for _ in range(4)):
            w.make_moves(1)
        if w.blocks > 1 and w.chance(0.02):
            w.lines += [f"if b == {random.randrange(w.blocks)}:", "    return"]
    operands.pick(w)  # so that there is a result
    control.keep_unread(w, 0)
    parameters = [
        name + ": ct.IndexedWithInt64" * (isinstance(value, View) and w.chance(0.05)) for name, value in w.arguments
    ]
    return Case(kernel_source(parameters, w.lines), grid, dict(w.arguments), random_hints(random))
