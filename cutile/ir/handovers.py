"""Finds the tiles that go round several variables of a loop, as in `a, b = b + t, a`.

A variable *takes over* from another if its next tile is made from the other's last, and not from its own. That counts
only on a ring of such variables: in `total, previous = total + t, total`, `previous` is no more than a copy.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from cutile.ir import ops
from cutile.ir.core import Value
from cutile.ir.traits import LoopLike

MAX_SEARCHED = 1000  # values, nearest first; otherwise each loop would search all that came before it

K = TypeVar("K", bound=Hashable)
Held = Value | complex
"""What a variable holds. A number is a constant that is not in the IR."""


class Handover(NamedTuple, Generic[K]):
    iteration: int
    giver: K
    taker: K
    tile: Value  # the taker's next one, or one of those among which branches choose that


def handovers(states: Sequence[Mapping[K, Held]]) -> list[Handover[K]]:
    """`states` has the variables before each iteration, and after the last."""
    if len(_tiles(states[-1])) < 2:
        return []
    found: list[Handover[K]] = []
    for iteration, (before, after) in enumerate(itertools.pairwise(states)):
        holders: dict[Held, list[K]] = defaultdict(list)
        for variable, held in before.items():
            holders[held].append(variable)
        for taker, new in _tiles(after).items():
            for tile in _alternatives(new, holders):
                found += (Handover(iteration, giver, taker, tile) for giver in _givers(tile, taker, holders))
    takers: dict[K, set[K]] = defaultdict(set)
    for each in found:
        takers[each.giver].add(each.taker)
    reached = {variable: _reached_from(variable, takers) for variable in {each.taker for each in found}}
    return [each for each in found if each.giver in reached[each.taker]]


def sources(value: Value) -> Sequence[Value]:
    """What it is made from. A loop's result stands for its first value."""
    match op := value.producer:
        case ops.If():
            return [block.yields[op.results.index(value)] for block in op.blocks]
        case LoopLike():
            return [op.initial[op.results.index(value)]]
    return tuple(op.operands()) if op else ()


def _tiles(state: Mapping[K, Held]) -> dict[K, Value]:
    return {variable: held for variable, held in state.items() if isinstance(held, Value) and held.shape}


def _alternatives(tile: Value, holders: Mapping[Held, list[K]]) -> Iterator[Value]:
    for value in itertools.islice(pending := [tile], MAX_SEARCHED):
        if value in holders or not isinstance(value.producer, ops.If):
            yield value
        else:
            pending += (source for source in sources(value) if source not in pending)


def _givers(tile: Value, taker: K, holders: Mapping[Held, list[K]]) -> Iterable[K]:
    """The variables that reach the tile by no reduction or access, unless the taker itself is one of them."""
    givers: list[K] = []
    seen = {tile}
    for value in itertools.islice(pending := [tile], MAX_SEARCHED):
        constant = ops.constant_of(value)
        if variables := holders.get(value) or (constant is not None and holders.get(constant)):
            if taker in variables:
                return ()
            givers += variables
        elif not isinstance(value.producer, ops.Access):
            pending += (new := [x for x in sources(value) if x not in seen and x.type.size <= value.type.size])
            seen.update(new)
    return dict.fromkeys(givers)


def _reached_from(start: K, takers: Mapping[K, set[K]]) -> set[K]:
    reached, pending = {start}, [start]
    for variable in pending:
        pending += (new := takers[variable] - reached)
        reached |= new
    return reached
