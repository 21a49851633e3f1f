"""The successive tiles that the variables of an unrolled loop hold.

The loop leaves no trace in the IR, but its accumulators must skip absent lanes as those of any other loop do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cutile.frontend.scopes import Variables
from cutile.ir import Value, ops
from cutile.language.protocol import flatten
from cutile.language.tile import content_of

_MAX_TUPLE_ITEMS = 64  # a longer one is a table that the loop builds, and would take quadratic time to follow


class Histories:
    def __init__(self, names: Sequence[str], at_start: Variables) -> None:
        self._names = names
        self._tiles: dict[tuple[str, int], list[Value]] = defaultdict(list)
        self._numbers: set[tuple[str, int]] = set()
        self.note(at_start)

    def note(self, variables: Variables) -> None:
        for name in self._names:
            if isinstance(held := variables[name], tuple) and len(held) > _MAX_TUPLE_ITEMS:
                continue
            for position, content in enumerate(map(content_of, flatten(held)[1])):
                if not isinstance(content, Value):
                    self._numbers.add((name, position))
                elif content.shape:
                    history = self._tiles[name, position]
                    if not history and (name, position) in self._numbers and content.producer:
                        # A start such as `total = 0.0` became a tile inside the first addition.
                        history += [x for x in content.producer.operands() if ops.constant_of(x) is not None][:1]
                    history.append(content)

    def __iter__(self) -> Iterator[tuple[Value, ...]]:
        return (tuple(history) for history in self._tiles.values() if len(history) > 1)
