"""The variables that a run-time loop carries from one iteration to the next."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from cutile.ir import Value
from cutile.language.protocol import can_become, common_structure, constant_of, flatten, rebuild, type_of


class Carried:
    """A variable that is defined before a loop and assigned in it. Each of its leaves becomes a block argument."""

    def __init__(self, name: str, initial: Any) -> None:
        self.name = name
        self.structure, self.leaves = flatten(initial)
        self.types = [type_of(leaf) for leaf in self.leaves]
        self._undecided = {i for i, leaf in enumerate(self.leaves) if can_become(leaf, self.types[i])}

    @property
    def has_loose_start(self) -> bool:
        """Whether it starts from a plain number, such as the `0.0` of a sum, that could still take another type."""
        return bool(self._undecided)

    def new_values(self) -> list[Value]:
        return [Value(leaf_type, self.name) for leaf_type in self.types]

    def holding(self, values: Collection[Value]) -> Any:
        return rebuild(self.structure, values)

    def with_loose_start(self, arguments: Collection[Value]) -> Any:
        """The variable in the first iteration, had the loop been unrolled."""
        return rebuild(self.structure, (self.leaves[i] if i in self._undecided else a for i, a in enumerate(arguments)))

    def fits(self, value: object) -> bool:
        leaves = self._leaves_of(value)
        return leaves is not None and [type_of(leaf) for leaf in leaves] == self.types

    def widen(self, value: object) -> bool:
        """Gives loose starts the types of the tiles in `value`, and says whether any type changed."""
        before = list(self.types)
        for i, leaf in enumerate(self._leaves_of(value) or ()):
            is_new = i in self._undecided and type_of(leaf) != self.types[i]
            if is_new and constant_of(leaf) is None and can_become(self.leaves[i], type_of(leaf)):
                self.types[i] = type_of(leaf)
                self._undecided.remove(i)
        return self.types != before

    def weaken(self, value: object) -> bool:
        """Keeps only the promises that `value` makes too, and says whether any was dropped."""
        before = self.structure
        self.structure = common_structure(before, flatten(value)[0]) or before
        return self.structure != before

    def _leaves_of(self, value: object) -> list[Any] | None:
        structure, leaves = flatten(value)
        return leaves if common_structure(self.structure, structure) == self.structure else None
