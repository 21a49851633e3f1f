"""What each iteration of an unrolled loop makes of the tiles in its variables.

The loop leaves no trace in the IR, but its accumulators must skip absent lanes as those of any other loop do.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from cutile.base.errors import TileError
from cutile.frontend.scopes import Variables
from cutile.ir import Block, Iteration, Value, ops
from cutile.ir.handovers import MAX_SEARCHED, Held, handovers, sources
from cutile.language.context import builder
from cutile.language.operands import broadcast_shapes, shape_of, to_value
from cutile.language.protocol import flatten
from cutile.language.tile import Tile, TileLike, content_of

_MAX_TUPLE_ITEMS = 64  # a longer one is a table that the loop builds, and would take quadratic time to follow

_Place = tuple[str, int]
"""A variable's name, and a position among the items that it holds."""


class _Change(NamedTuple):
    iteration: int
    old: Held
    new: Value

    @property
    def keeps_type(self) -> bool:
        return isinstance(self.old, Value) and self.old.type == self.new.type


class Histories:
    def __init__(self, names: Sequence[str], at_start: Variables) -> None:
        self._names = names
        self._states: list[dict[_Place, Held]] = []
        self._sites: list[tuple[Block, int]] = []  # where each iteration's ops begin
        self._widenings: dict[int, Block] = defaultdict(Block)  # by the iteration that they precede
        self.note(at_start)

    def note(self, variables: Variables) -> None:
        state: dict[_Place, Held] = {}
        for name in self._names:
            if isinstance(held := variables.get(name), tuple) and len(held) > _MAX_TUPLE_ITEMS:
                continue
            contents = enumerate(map(content_of, flatten(held)[1]))
            state |= {(name, position): x for position, x in contents if isinstance(x, Value | int | float | complex)}
        self._states.append(state)
        self._sites.append((block := builder().block, len(block.ops)))

    def finish(self) -> list[tuple[Iteration, ...]]:
        """The iterations of each variable, as in `ir.Kernel`."""
        histories = [tuple(self._iterations(changes)) for changes in self._changes().values()]
        for iteration in sorted(self._widenings, reverse=True):
            block, position = self._sites[iteration]
            block.ops[position:position] = self._widenings[iteration].ops
        return histories

    def _changes(self) -> dict[_Place, list[_Change]]:
        taken: dict[tuple[int, _Place], list[_Change]] = defaultdict(list)
        for iteration, giver, taker, tile in handovers(self._states):
            taken[iteration, taker].append(_Change(iteration, self._states[iteration][giver], tile))
        changes: dict[_Place, list[_Change]] = defaultdict(list)
        for iteration, (before, after) in enumerate(itertools.pairwise(self._states)):
            for place, new in after.items():
                if isinstance(new, Value) and new.shape:
                    changes[place] += (handed := taken[iteration, place])
                    if place in before and all(change.new is not new for change in handed):
                        changes[place].append(_Change(iteration, before[place], new))
        return changes

    def _iterations(self, changes: list[_Change]) -> Iterator[Iteration]:
        """A start such as `0.0`, or a row of biases, became a whole tile only inside its iteration."""
        for number, change in enumerate(changes):
            _, old, new = change
            later = itertools.islice(changes, number + 1, number + 1 + _MAX_TUPLE_ITEMS)
            is_tile = isinstance(old, Value) and bool(old.shape)
            like = None if change.keeps_type else next((x for x in later if _is_like(x, change)), None)
            if (like or not is_tile) and (entries := _entries_of(change, like)):
                start = self._widened(change)
                yield from (Iteration(start or entry, entry, new) for entry in entries)
            elif isinstance(old, Value) and is_tile:
                yield Iteration(old, old, new)

    def _widened(self, change: _Change) -> Value | None:
        """The start as a tile, for the lanes that its iteration leaves alone. None if it does not fit."""
        start, new = cast(TileLike, Tile(change.old) if isinstance(change.old, Value) else change.old), change.new
        with contextlib.suppress(TileError), builder().inside(self._widenings[change.iteration]):
            if broadcast_shapes(shape_of(start), new.shape) == new.shape:
                return to_value(start, new.dtype, new.shape)
        return None


def _is_like(later: _Change, first: _Change) -> bool:
    return later.keeps_type and later.new.type == first.new.type and later.new is not later.old


def _entries_of(first: _Change, like: _Change | None) -> list[Value]:
    """The tiles that an iteration made of the start, one for each branch. A later one shows where they enter."""
    entries = []
    if like and isinstance(like.old, Value):
        entries = _counterparts([(first.new, like.new)], _between(like.old, like.new), set())
    if entries and entries != [first.new]:
        return entries
    # The iterations differ, or no other starts with a tile.
    operands = list(first.new.producer.operands()) if first.new.producer else []
    if starts := [x for x in operands if first.old in (ops.constant_of(x), ops.unviewed(x))]:
        return starts[:1]
    if isinstance(first.old, Value):
        made_of_start = _between(first.old, first.new)
        if starts := [x for x in operands if ops.unviewed(x) in made_of_start and not ops.unviewed(x).shape]:
            return starts[:1]
    return entries or [x for x in operands if ops.constant_of(x) is not None][:1]


def _between(first: Value, second: Value) -> set[Value]:
    """The values through which one iteration's result reaches the next one's."""
    users: dict[Value, list[Value]] = defaultdict(list)
    pending = [second]
    for value in itertools.islice(pending, MAX_SEARCHED):
        for source in () if value is first else sources(value):
            if source not in users:
                pending.append(source)
            users[source].append(value)
    found, pending = {first}, [first]
    for value in pending:
        pending += (new := set(users[value]) - found)
        found |= new
    return found


def _counterparts(pairs: list[tuple[Value, Value]], later: set[Value], seen: set[tuple[Value, Value]]) -> list[Value]:
    """Walks back through two iterations in step. The nearest use of the start counts."""
    for pair in pairs:
        early, late = pair
        if late not in later or pair in seen:
            continue
        seen.add(pair)
        earlier = list(zip(sources(early), sources(late), strict=False))
        if _kind_of(early) != _kind_of(late) or later.isdisjoint(sources(late)):
            return [early]
        if not isinstance(early.producer, ops.If):
            pairs += earlier
        elif found := [start for arm in earlier for start in _counterparts([arm], later, seen)]:
            return found
    return []


def _kind_of(value: Value) -> object:
    return type(value.producer), getattr(value.producer, "fn", None)
