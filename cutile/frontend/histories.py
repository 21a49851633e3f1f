"""The successive tiles that the variables of an unrolled loop hold.

The loop leaves no trace in the IR, but its accumulators must skip absent lanes as those of any other loop do.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cutile.frontend.scopes import Variables
from cutile.ir import LoopLike, Value, ops
from cutile.language.protocol import flatten
from cutile.language.tile import content_of

_MAX_TUPLE_ITEMS = 64  # a longer one is a table that the loop builds, and would take quadratic time to follow
_MAX_SEARCHED = 1000  # values, nearest first; otherwise each loop would search all that came before it


class Histories:
    def __init__(self, names: Sequence[str], at_start: Variables) -> None:
        self._names = names
        self._tiles: dict[tuple[str, int], list[Value]] = defaultdict(list)
        self._start_as_scalars: set[tuple[str, int]] = set()
        self.note(at_start)

    def note(self, variables: Variables) -> None:
        for name in self._names:
            if isinstance(held := variables.get(name), tuple) and len(held) > _MAX_TUPLE_ITEMS:
                continue
            for position, content in enumerate(map(content_of, flatten(held)[1])):
                if isinstance(content, Value) and content.shape:
                    self._tiles[name, position].append(content)
                elif (name, position) not in self._tiles:
                    self._start_as_scalars.add((name, position))

    def __iter__(self) -> Iterator[tuple[Value, ...]]:
        """A start such as `0.0`, or a row of biases, became a whole tile only inside the first iteration."""
        for place, tiles in self._tiles.items():
            is_widened = len(tiles) > 2 and tiles[0].type != tiles[1].type == tiles[2].type
            later = tiles[1:] if is_widened else tiles
            if (is_widened or place in self._start_as_scalars) and (starts := _starts_of(*later[:2])):
                yield from ((start, *later) for start in starts)
            elif len(tiles) > 1:
                yield tuple(tiles)


def _starts_of(first: Value, second: Value | None = None) -> list[Value]:
    """The tiles that the first iteration made of the start, one for each branch. The second shows where they enter."""
    if second:
        later = _between(first, second)
        if starts := _counterparts([(first, second)], later, set()):
            return starts
    operands = first.producer.operands() if first.producer else ()
    return [x for x in operands if ops.constant_of(x) is not None][:1]  # if the iterations differ, or there is one


def _between(first: Value, second: Value) -> set[Value]:
    """The values through which one iteration's result reaches the next one's."""
    users: dict[Value, list[Value]] = defaultdict(list)
    pending = [second]
    for value in itertools.islice(pending, _MAX_SEARCHED):
        for source in () if value is first else _sources(value):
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
        sources = list(zip(_sources(early), _sources(late), strict=False))
        if _kind_of(early) != _kind_of(late) or later.isdisjoint(_sources(late)):
            return [early]
        if not isinstance(early.producer, ops.If):
            pairs += sources
        elif found := [start for arm in sources for start in _counterparts([arm], later, seen)]:
            return found
    return []


def _kind_of(value: Value) -> object:
    return type(value.producer), getattr(value.producer, "fn", None)


def _sources(value: Value) -> Sequence[Value]:
    match op := value.producer:
        case ops.If():
            return [block.yields[op.results.index(value)] for block in op.blocks]
        case LoopLike():
            return [op.initial[op.results.index(value)]]
    return tuple(op.operands()) if op else ()
