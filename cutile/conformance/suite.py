"""The properties by name, and the numbered cases of each."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from random import Random

from hypothesis import strategies as st

from cutile.conformance import programs
from cutile.conformance.case import Case
from cutile.conformance.properties import (
    agreement,
    atomics,
    caching,
    derivatives,
    integer_chains,
    library,
    scalars,
    special_values,
)
from cutile.conformance.target import Target

AnyCase = Case | caching.Launches


@dataclass(frozen=True)
class Property:
    name: str
    draw: Callable[[Random, Target], AnyCase]
    sweep: Callable[[Target], Iterable[AnyCase]] = lambda target: ()
    weight: int = 1  # its share of a time budget
    needs_cutile: bool = False

    def applies_to(self, target: Target) -> bool:
        return target.is_cutile or not self.needs_cutile

    def drawn(self, target: Target, seed: int, number: int) -> AnyCase:
        """Depends on nothing else, so that any process can make any case of a run."""
        return self.draw(Random(f"{self.name}/{seed}/{number}"), target)

    def cases(self, target: Target) -> st.SearchStrategy[AnyCase]:
        return st.integers(0, 2**32).map(lambda seed: self.drawn(target, seed, 0))

    def sequence(self, target: Target, seed: int) -> Iterator[Callable[[], AnyCase]]:
        """An endless one, in which drawn cases take turns with the sweep while that lasts."""
        sweep = iter(self.sweep(target))
        for number in itertools.count():
            yield functools.partial(self.drawn, target, seed, number)
            for case in itertools.islice(sweep, _SWEPT_PER_DRAWN):
                yield functools.partial(_itself, case)


def _itself(case: AnyCase) -> AnyCase:
    return case


_SWEPT_PER_DRAWN = 10  # most are refusals, which cost little

PROPERTIES = {
    each.name: each
    for each in (
        *(Property(name, topic.sample, topic.sweep) for name, topic in scalars.TOPICS.items()),
        Property("agreement", agreement.arithmetic, needs_cutile=True),
        Property("special-values", special_values.chains, weight=2),
        Property("integer-chains", integer_chains.chains),
        Property("library", library.sample, library.sweep, weight=2, needs_cutile=True),
        Property("atomics", atomics.collision, atomics.sweep),
        Property("synchronisation", atomics.synchronisation),
        Property("caching", caching.walk, caching.sweep, needs_cutile=True),
        Property("derivatives", derivatives.program, weight=2, needs_cutile=True),
        Property("accesses", programs.of_accesses, weight=2),
        Property("products", programs.of_products, weight=3),
        Property("spelled-products", programs.of_spelled_products, weight=3),
        Property("small-blocks", programs.of_small_blocks, weight=3),
        Property("streams", programs.of_streams, weight=3),
        Property("pairs", programs.of_pairs, weight=2),
        Property("ports", programs.of_ports, weight=2),
        Property("padding", programs.of_absent_lanes, weight=4, needs_cutile=True),
        Property("extents", programs.of_any_extents, weight=4, needs_cutile=True),
        Property("programs", programs.mixed, weight=8),
    )
}
