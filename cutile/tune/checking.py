"""Finds the configurations that compute something else than the rest.

They vote: first on the caller's values, and then on probes, because zeros or one huge element make wrong answers
look right. A probe changes every array that is only computed with. It changes one that steers the kernel only if that
is all zeros, and no value in it could do harm.

A missing edge can hide in a maximum or a long sum on any such values. But the last element is in every ragged edge, so
each configuration's *reach* is measured too: how many of its results change when only the last elements do.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from cutile.base.execution import KernelFault
from cutile.runtime.native import warm
from cutile.tune import answers, probes
from cutile.tune.answers import Answer, Elements
from cutile.tune.benches import Bench
from cutile.tune.candidates import Candidate, SearchSpace
from cutile.tune.contest import Contest, Entrant
from cutile.tune.probes import Probe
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


class _Reach(NamedTuple):
    """The number of results that change with the inputs' last elements."""

    at_all: int
    clearly: int

    def falls_short_of(self, other: _Reach) -> bool:
        """By a margin, since rounding may swallow a change."""
        return 2 * self.at_all < other.clearly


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
        self._mask_values = {
            key: elements.max(keepdims=True).reshape(1)
            for key, elements in contents.items()
            if inputs[key] in self._usage.only_compared & telling and not elements.flat[-1]
        }
        """For each mask that hides its last element, a value that does not."""
        self._load(Probe.POSITIVE if self._is_traced else None)

    def on_callers_values(self) -> None:
        """For a traced call, on the first probe."""
        self.dispute = self._vote(on_probe=self._is_traced)

    def on_probes(self) -> None:
        if len(self.contest.remaining) < 2:
            return
        if unknown := sorted(self._unknown - self._may_make_up()):
            self.blindness = f"'{unknown[0]}' steers it, and no values for that are at hand"
        for probe in (Probe.SIGNED,) if self._is_traced else (Probe.POSITIVE, Probe.SIGNED):
            if self._load(probe) and (dispute := self._vote(on_probe=True)) and not self._was_revealing():
                self.blindness = f"on made-up values it {dispute}"
        if self._usage.combines_terms and len(self.contest.remaining) > 1:
            self._compare_reaches()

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

    def _load(self, probe: Probe | None) -> bool:
        """Whether it changes anything. None is the caller's values."""
        self._probe = probe
        self._sandbox.substitute(patterns := {} if probe is None else self._patterns_of(probe))
        return bool(patterns)

    def _patterns_of(self, probe: Probe) -> dict[int, Elements]:
        usage, generator, made_up = self._usage, np.random.default_rng(int(probe)), self._may_make_up()
        arrays = [(part.name, Placed.of(array)) for part in self._parts for array in part.arrays]
        longest = max((extent for _, array in arrays for extent in array.shape), default=1)
        extents = {name: usage.indexed_extents.get(name) or longest for name in made_up}
        patterns: dict[int, Elements] = {}
        for name, array in arrays:
            is_safe = name not in usage.steering or (self._is_traced and array.dtype.is_float)
            if name in made_up and all(array.shape):
                is_range = name in usage.ranges
                extent = self._ragged(extents[name]) if is_range and probe is Probe.SIGNED else extents[name]
                patterns[array.identity] = probes.indices(array, generator, extent, ascending=is_range)
            elif name in usage.read and is_safe:
                patterns[array.identity] = probes.numbers(array, generator, probe)
        steering = self._named(usage.steering - made_up) if not self._is_traced else {}  # one array may have two names
        patterns = {key: pattern for key, pattern in patterns.items() if key not in steering}
        return patterns | self._mask_values if probe is Probe.FAINT else patterns

    def _ragged(self, extent: int) -> int:
        """A length that the smaller tiles still divide, but not the larger. Real lengths may well be such."""
        sizes = self._space.tile_sizes
        return extent - step if sizes and extent > (step := sizes[len(sizes) // 2]) else extent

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
            try:
                answer = self._answer_of(entrant)
            except KernelFault as fault:
                if not (on_probe and self._may_make_up()):
                    raise
                return faults.append(fault)
            if own := next((each for each in factions if not self._difference(each.answer, answer)), None):
                own.members.append(entrant)
            else:
                factions.append(_Faction(answer, [entrant]))

        self.contest.each("checking", run)
        if faults:
            self.blindness = f"made-up values of '{min(self._may_make_up())}' do not suit it"
            self._unknown = set()
            self._load(Probe.POSITIVE)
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

    def _answer_of(self, entrant: Entrant, fill: int = answers.UNWRITTEN_BYTE) -> Answer:
        self._sandbox.clear(fill)
        entrant.prepare(self._bench.stream)()
        return self._sandbox.answer()

    def _is_rival(self, faction: _Faction, largest: _Faction) -> bool:
        """It is as large, or it reaches further: many grids and loops may stop short alike.

        A large tile may also read too far, so reading further counts only for the faction of the smallest.
        """
        if len(faction.members) == len(largest.members) or self._gaps_of(largest) - self._gaps_of(faction):
            return True
        if (smallest := self._smallest()) not in faction.members:
            return False
        reaches = self._reaches([smallest, largest.members[0]])
        return bool(reaches) and reaches[largest.members[0]].falls_short_of(reaches[smallest])

    def _smallest(self) -> Entrant:
        return min(self.contest.remaining, key=lambda entrant: math.prod(entrant.config.sizes))

    def _gaps_of(self, faction: _Faction) -> set[int]:
        """The outputs in which it leaves an element unwritten."""
        again = self._answer_of(faction.members[0], fill=0)
        return {key for key in self._compared(again) if answers.has_gaps(faction.answer[key], again[key])}

    def _compare_reaches(self) -> None:
        """Drops those that stop short. If most do, and the smallest too, it is the others that read too far."""
        if not (reaches := self._reaches(self.contest.remaining)):
            return
        furthest = max(reaches.values(), key=lambda reach: reach.clearly)
        short = [entrant for entrant, reach in reaches.items() if reach.falls_short_of(furthest)]
        if 2 * len(short) > len(reaches) and self._smallest() in short:
            for entrant in reaches.keys() - short:
                entrant.error = Disagreement(f"it reads the end of an array, which {len(short)} others do not")
        else:
            for entrant in short:
                entrant.error = Disagreement("it leaves out the end of an array, which another reads")

    def _reaches(self, entrants: Sequence[Entrant]) -> dict[Entrant, _Reach]:
        """Empty if the values do not suit the kernel."""
        present = self._probe
        try:
            return {entrant: self._reach_of(entrant) for entrant in entrants} if self._load(Probe.FAINT) else {}
        except KernelFault:
            return {}
        finally:
            self._load(present)

    def _reach_of(self, entrant: Entrant) -> _Reach:
        data = [
            Placed.of(each) for part in self._parts if part.name not in self._usage.steering for each in part.arrays
        ]
        found = []
        for value in probes.SPIKES:
            spikes = {array.identity: probes.spike(array, value) for array in data}
            self._sandbox.set_last_elements({key: spike for key, spike in spikes.items() if spike is not None})
            found.append(self._answer_of(entrant))
        first, second = found
        counts = [
            answers.count_changes(first[key], second[key], self._tolerance(name))
            for key, name in self._compared(first).items()
        ]
        return _Reach(sum(at_all for at_all, _ in counts), sum(clearly for _, clearly in counts))

    def _tolerance(self, name: str) -> float:
        return self._usage.tolerance(name) if self._space.tolerance is None else self._space.tolerance

    def _compared(self, answer: Answer) -> dict[int, str]:
        names = self._named({part.name for part in self._parts if part.parameter not in self._space.ignore})
        return {key: name for key, name in names.items() if key in answer}

    def _difference(self, first: Answer, second: Answer) -> str | None:
        """The name of an array in which they disagree."""
        for key, name in self._compared(first).items():
            if not answers.agree(first[key], second[key], self._tolerance(name)):
                return name
        return None
