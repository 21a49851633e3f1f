"""Finds the configurations that compute something else than the rest.

They vote: first on the caller's values, and then on two probes, because zeros or one huge element make wrong answers
look right. A probe changes every array that is only computed with. It changes one that steers the kernel only if that
is all zeros, and no value in it could do harm.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from cutile.base.execution import KernelFault
from cutile.runtime.native import warm
from cutile.tune import answers, probes
from cutile.tune.answers import Answer, Elements
from cutile.tune.benches import Bench
from cutile.tune.candidates import Candidate, SearchSpace
from cutile.tune.contest import Contest, Entrant
from cutile.tune.regions import Placed
from cutile.tune.sandbox import Sandbox
from cutile.tune.usage import Usage

ADVICE = "If that is only rounding, give ct.autotune a larger `tolerance`; if it is meant, use `ignore`"


class Disagreement(Exception):
    """A configuration's answer differs from the most common one."""


@dataclasses.dataclass
class _Faction:
    """Configurations that gave one answer."""

    answer: Answer
    members: list[Entrant]


class Check:
    """Of some candidates, on one launch's arguments. Each that fails or is outvoted gets an `error`.

    With `is_traced`, the arrays' values mean nothing.
    """

    def __init__(
        self, space: SearchSpace, grids: dict[Candidate, Any], bench: Bench, args: Sequence[Any], *, is_traced: bool
    ) -> None:
        self._space, self._bench, self._is_traced = space, bench, is_traced
        self._parts, self._usage = space.parts(args), Usage()
        self.entrants = [
            Entrant(candidate, grid, candidate.kernel, functools.partial(candidate.arguments, args))
            for candidate, grid in grids.items()
        ]
        self.contest = Contest(self.entrants)
        self.dispute = ""
        """Two answers, of which neither is the most common."""
        self.blindness = ""
        """Why the check may have missed a wrong configuration."""

    def prepare(self) -> None:
        self.contest.each("reading", self._study)
        self.contest.compile(self._bench)
        arrays = [array for part in self._parts for array in part.arrays]
        self._sandbox = Sandbox(self._bench, arrays, self._named(self._usage.read), self._named(self._usage.written))
        for entrant in self.entrants:
            entrant.make_args = functools.partial(self._sandbox.fresh, entrant.make_args())
        inputs = self._named(self._usage.steering - self._usage.written)
        contents = self._sandbox.callers_values(inputs)
        telling = {inputs[key] for key, elements in contents.items() if elements.any() and not self._is_traced}
        self._unknown = {inputs[key] for key in contents} - telling
        """The arrays that steer the kernel, and whose values say nothing of those to come."""
        if self._is_traced:
            self._load_probe(signed=False)

    def on_callers_values(self) -> None:
        """For a traced call, on the first probe."""
        self.dispute = self._vote(on_probe=self._is_traced)

    def on_probes(self) -> None:
        if len(self.contest.remaining) < 2:
            return
        if unknown := sorted(self._unknown - self._may_make_up()):
            self.blindness = f"'{unknown[0]}' steers it, and no values for that are at hand"
        for signed in (True,) if self._is_traced else (False, True):
            if self._load_probe(signed=signed) and (dispute := self._vote(on_probe=True)) and not self._was_revealing():
                self.blindness = f"on made-up values it {dispute}"

    def _study(self, entrant: Entrant) -> None:
        warm.read_grid(entrant.grid)
        entrant.survey(self._bench.stream)
        self._usage.add(entrant.kernel.build_ir(entrant.constraints), entrant.kernel.words_for(entrant.make_args()))

    def _named(self, names: Collection[str]) -> dict[int, str]:
        """The names, by the `id` of each of their arrays."""
        return {id(array): part.name for part in self._parts if part.name in names for array in part.arrays}

    def _may_make_up(self) -> set[str]:
        """The CPU raises on a stray access, but a GPU would be lost."""
        harmful = self._usage.constrained | (self._usage.unguarded if self._bench.capability else set())
        return self._unknown - harmful

    def _load_probe(self, *, signed: bool) -> bool:
        """Whether it changes anything."""
        usage, generator, made_up = self._usage, np.random.default_rng(signed), self._may_make_up()
        arrays = [(part.name, Placed.of(array)) for part in self._parts for array in part.arrays]
        longest = max((extent for _, array in arrays for extent in array.shape), default=1)
        extents = {name: usage.indexed_extents.get(name) or longest for name in made_up}
        patterns: dict[int, Elements] = {}
        for name, array in arrays:
            is_safe = name not in usage.steering or (self._is_traced and array.dtype.is_float)
            if name in made_up and all(array.shape):
                patterns[array.identity] = probes.indices(
                    array, generator, extents[name], ascending=name in usage.ranges
                )
            elif name in usage.read and is_safe:
                patterns[array.identity] = probes.numbers(array, generator, signed=signed)
        steering = self._named(usage.steering - made_up) if not self._is_traced else {}  # one array may have two names
        self._sandbox.substitute({key: pattern for key, pattern in patterns.items() if key not in steering})
        return bool(patterns)

    def _was_revealing(self) -> bool:
        """If the first values were, a dispute means only that a probe suits the kernel badly: it overflows, say."""
        if self._unknown or self._is_traced:
            return not self._unknown
        inputs = self._named(self._usage.read - self._usage.steering - self._usage.written or self._usage.read)
        return all(map(answers.is_revealing, self._sandbox.callers_values(inputs).values()))

    def _vote(self, *, on_probe: bool) -> str:
        """Drops all but the largest faction, or else describes the dispute."""
        factions: list[_Faction] = []
        faults: list[KernelFault] = []

        def run(entrant: Entrant) -> None:
            self._sandbox.clear()
            try:
                entrant.prepare(self._bench.stream)()
            except KernelFault as fault:
                if not (on_probe and self._may_make_up()):
                    raise
                return faults.append(fault)
            answer = self._sandbox.answer()
            if own := next((each for each in factions if not self._difference(each.answer, answer)), None):
                own.members.append(entrant)
            else:
                factions.append(_Faction(answer, [entrant]))

        self.contest.each("checking", run)
        if faults:
            self.blindness = f"made-up values of '{min(self._may_make_up())}' do not suit it"
            self._unknown = set()
            self._load_probe(signed=False)
        if faults or len(factions) < 2:
            return ""
        largest, *others = sorted(factions, key=lambda faction: -len(faction.members))
        if rival := next((other for other in others if self._is_rival(other, largest)), None):
            return (
                f"writes different values to '{self._difference(largest.answer, rival.answer)}' with "
                f"({largest.members[0].config}) and with ({rival.members[0].config}), "
                "and no answer is clearly the right one"
            )
        for faction in others:
            name, values = self._difference(largest.answer, faction.answer), " on made-up values" * on_probe
            for entrant in faction.members:
                entrant.error = Disagreement(
                    f"its values in '{name}' disagree{values} with those of {len(largest.members)} others"
                )
        return ""

    def _is_rival(self, faction: _Faction, largest: _Faction) -> bool:
        """It is as large, or fills an output in which the largest leaves gaps: many grids may stop short alike."""
        return len(faction.members) == len(largest.members) or any(
            answers.has_unwritten_floats(largest.answer[key]) and not answers.has_unwritten_floats(faction.answer[key])
            for key in self._compared(faction.answer)
        )

    def _compared(self, answer: Answer) -> dict[int, str]:
        names = self._named({part.name for part in self._parts if part.parameter not in self._space.ignore})
        return {key: name for key, name in names.items() if key in answer}

    def _difference(self, first: Answer, second: Answer) -> str | None:
        """The name of an array in which they disagree."""
        for key, name in self._compared(first).items():
            tolerance = self._usage.tolerance(name) if self._space.tolerance is None else self._space.tolerance
            if not answers.agree(first[key], second[key], tolerance):
                return name
        return None
