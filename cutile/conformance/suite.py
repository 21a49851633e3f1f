"""The properties by name, and the numbered cases of each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random

from hypothesis import strategies as st

from cutile.conformance import programs
from cutile.conformance.case import Case
from cutile.conformance.properties import atomics, scalars
from cutile.conformance.target import Target


@dataclass(frozen=True)
class Property:
    name: str
    draw: Callable[[Random, Target], Case]
    sweep: Callable[[Target], Iterable[Case]] = lambda target: ()

    def numbered(self, target: Target, seed: int, number: int) -> Case:
        """Depends on nothing else, so that any process can make any case of a run."""
        return self.draw(Random(f"{self.name}/{seed}/{number}"), target)

    def cases(self, target: Target) -> st.SearchStrategy[Case]:
        return st.integers(0, 2**32).map(lambda seed: self.numbered(target, seed, 0))


PROPERTIES = {
    each.name: each
    for each in (
        *(Property(name, topic.sample, topic.sweep) for name, topic in scalars.TOPICS.items()),
        Property("atomics", atomics.collision, atomics.sweep),
        Property("synchronisation", atomics.synchronisation),
        Property("accesses", programs.of_accesses),
        Property("products", programs.of_products),
        Property("programs", programs.mixed),
    )
}
