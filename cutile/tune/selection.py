"""Picks an autotuned kernel's configuration for a launch: the fastest that passes the check on such a launch.

Configurations are timed once for each key. They are checked for each shape, and each class of run-time scalars.
"""

from __future__ import annotations

import hashlib
import json
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from cutile.base.constraints import ConstantConstraint, ScalarConstraint
from cutile.base.errors import TileError
from cutile.base.target import target_of
from cutile.compiler import settings
from cutile.ir.printer import format_kernel
from cutile.runtime import driver, leaves
from cutile.tune import benches, contest, probes, records
from cutile.tune.candidates import Candidate, SearchSpace, Trial, each_that_compiles
from cutile.tune.checking import ADVICE, Check, Disagreement
from cutile.tune.records import Record
from cutile.tune.regions import Placed
from cutile.tune.results import describe_failure

# Endings for the text of a launch whose check does not settle the real launches of its shapes.
_BLIND, _TRACED, _ANY_INTEGERS = ", unsettled", ", traced", ", any integers"

_log = logging.getLogger("cutile")


class Selector:
    def __init__(self, space: SearchSpace) -> None:
        self._space, self._name = space, space.kernel.__name__
        self._candidates = {str(candidate): candidate for candidate in space.candidates}
        self._records: dict[str, Record] = {}

    def for_launch(
        self, ordinal: int | None, stream: object, grids: Sequence[Any], args: Sequence[Any]
    ) -> tuple[Candidate, bool]:
        """The candidate, and whether that is settled. If the check was blind, the next launch is checked too."""
        with contest.one_at_a_time:
            record, launch = self._record(ordinal, args), self._launch_text(args)
            if launch in record.checked:
                return self._candidates[record.checked[launch]], True
            try:
                with benches.bench_for(ordinal, stream) as bench:
                    check = self._check(record, bench, Trial(self._space, grids, args), is_traced=False)
            except benches.Capturing:
                if launch + _BLIND not in record.checked:
                    raise
                return self._candidates[record.checked[launch + _BLIND]], False
            if check.blindness and launch + _BLIND not in record.checked:
                self._warn(f"will be checked at each launch, until the values are more telling: {check.blindness}")
            winner = self._conclude(record, check, launch + _BLIND * bool(check.blindness), args)
            return self._candidates[winner], not check.blindness

    def for_stand_ins(self, ordinal: int | None, args: Sequence[Any], trial: Trial) -> int:
        """The candidate's position. `trial` may be of a derived kernel, for whose traced scalars `args` has 1."""
        if trial.is_empty:
            return self.first_valid(ordinal, trial)
        with contest.one_at_a_time:
            record, launch = self._record(ordinal, args), self._launch_text(args)
            # An integer that is traced is an array to the derived kernel, so the check holds for no class of it.
            if _integer_count(self._space, args) > _integer_count(trial.space, trial.args):
                launch += _ANY_INTEGERS
            config = record.checked.get(launch) or record.checked.get(launch + _TRACED)
            config = config or self._on_made_up_values(record, ordinal, args, launch + _TRACED, trial)
            return self._space.candidates.index(self._candidates[config])

    @staticmethod
    def first_valid(ordinal: int | None, trial: Trial) -> int:
        """The position of the first candidate that compiles. Nothing is run or recorded."""
        target = target_of(None if ordinal is None else driver.capability(ordinal))

        def compiled(candidate: Candidate) -> object:
            kernel = candidate.kernel
            return kernel.compiled_for(kernel.constraints_for(candidate.arguments(trial.args)), target)

        return next(each_that_compiles(compiled, trial.space.candidates))[0]

    def trusted(self, ordinal: int | None, args: Sequence[Any], trial: Trial, *, may_run: bool) -> list[int]:
        """The positions of the candidates that pass a check on made-up values, or else of the winner on real ones."""
        with contest.one_at_a_time:
            record, passed = self._record(ordinal, args), list[str]()
            if may_run:
                with benches.bench_for(ordinal, None) as bench:
                    zeros = probes.with_memory(trial.args, trial.space.parts(trial.args), bench)
                    grids = dict(zip(trial.space.candidates, trial.grids, strict=True))
                    check = self._run(Check(trial.space, grids, bench, zeros, is_traced=True), None)
                if not (check.dispute or check.blindness):
                    passed = [str(entrant.config) for entrant in check.contest.remaining]
            # A real launch may have another record, since stand-ins are aligned and never overlap.
            winners = (self._on_real_arrays(each, args) for each in (record, *self._records.values()))
            winner = record.checked.get(self._launch_text(args)) or next(filter(None, winners), None)
            if winner and winner not in passed:
                passed = [winner]
            kept = [config for config in passed if config not in record.dropped] or passed
            return [position for position, each in enumerate(self._space.candidates) if str(each) in kept]

    def _on_real_arrays(self, record: Record, args: Sequence[Any]) -> str | None:
        real = (each for each in reversed(record.checked) if not each.endswith((_BLIND, _TRACED)))
        return next((record.checked[each] for each in real if each.startswith(self._shapes(args))), None)

    def _on_made_up_values(
        self, record: Record, ordinal: int | None, args: Sequence[Any], launch: str, trial: Trial
    ) -> str:
        """Where they cannot decide, the latest check on real arrays of these shapes serves."""
        on_real_arrays = self._on_real_arrays(record, args)
        try:
            with benches.bench_for(ordinal, None) as bench:
                zeros = probes.with_memory(trial.args, trial.space.parts(trial.args), bench)
                check = self._check(record, bench, trial._replace(args=zeros), is_traced=True)
        except ValueError as error:
            if on_real_arrays:
                return on_real_arrays
            error.add_note("Traced arrays have no values, so made-up ones were used. Tune on real arrays first.")
            raise
        if not check.blindness:
            return self._conclude(record, check, launch, args)
        if not on_real_arrays:
            self._warn(f"is not tuned, since {check.blindness}. Launch it on real arrays first, or call `best_config`")
        return on_real_arrays or str(check.contest.remaining[0].config)

    def _check(self, record: Record, bench: benches.Bench, trial: Trial, *, is_traced: bool) -> Check:
        """Once they are timed, it is enough that the winner agrees with the slowest and with the first in the list."""
        space, grids, args = trial
        every_grid, ranking = dict(zip(space.candidates, grids, strict=True)), record.ranking()
        if len(ranking) > 2:
            first = next(config for config in self._candidates if config in ranking[1:-1])
            few = {each: grid for each, grid in every_grid.items() if str(each) in (ranking[0], first, ranking[-1])}
            check = self._run(Check(space, few, bench, args, is_traced=is_traced), None)
            if not (check.dispute or check.blindness or check.contest.failures):
                return check
        check = self._run(Check(space, every_grid, bench, args, is_traced=is_traced), None if ranking else bench)
        if check.dispute:
            raise ValueError(f"Kernel '{self._name}' {check.dispute}. {ADVICE}")
        if not check.contest.remaining:
            error = check.entrants[0].error
            assert error is not None
            reasons = "\n".join(map(describe_failure, check.contest.failures))
            error.add_note(f"Every configuration of kernel '{self._name}' failed:\n{reasons}")
            raise error
        return check

    @staticmethod
    def _run(check: Check, bench_for_timing: benches.Bench | None) -> Check:
        with check.contest:
            check.prepare()
            check.on_callers_values()
            if not check.dispute:
                if bench_for_timing:
                    check.contest.time(bench_for_timing, contest.BRISK)
                check.on_probes()
        return check

    def _conclude(self, record: Record, check: Check, launch: str, args: Sequence[Any]) -> str:
        """After a blind check speed earns nothing, and the first in the author's list is taken."""
        failures = {str(each.config): each.error for each in check.entrants if each.error}
        for config, error in failures.items():
            if isinstance(error, Disagreement):
                self._warn(f"will not use ({config}): {error}. {ADVICE}")
        passed = [str(entrant.config) for entrant in check.contest.remaining]
        if not record.winner:
            timed = (entrant for entrant in check.entrants if entrant.samples_us)
            record.mean_us = {str(entrant.config): round(entrant.measurement().mean_us, 2) for entrant in timed}
            record.dropped = {config: f"{type(error).__name__}: {error}" for config, error in failures.items()}
            record.winner = min(passed, key=record.mean_us.__getitem__)
            _log.info("Tuned kernel '%s': %s", self._name, check.contest.result())
        winner = passed[0] if check.blindness else next(each for each in record.ranking() + passed if each in passed)
        if record.checked.get(launch) != winner:
            record.checked[launch] = winner
            record.winner_program = self._digest_of_chosen(record, args)
            records.store(record)
        return winner

    def _record(self, ordinal: int | None, args: Sequence[Any]) -> Record:
        question = self._question(ordinal, args)
        record = self._records.get(text := json.dumps(question)) or records.load(question)
        if record.winner_program and record.winner_program != self._digest_of_chosen(record, args):
            record = Record(question)
        self._records[text] = record
        return record

    def _digest_of_chosen(self, record: Record, args: Sequence[Any]) -> str:
        """Of the winner, and of those that take its place for some launches."""
        chosen = sorted({record.winner, *record.checked.values()})
        return " ".join(_program_digest(self._candidates[config], args) for config in chosen)

    def _question(self, ordinal: int | None, args: Sequence[Any]) -> dict[str, Any]:
        """All that the times depend on, the same in every process."""
        space = self._space
        programs = (_program_digest(candidate, args) for candidate in space.candidates)
        return {
            "kernel": self._name,
            "device": benches.device_name(ordinal),
            "backend": "cpu" if ordinal is None else space.kernel.options.backend or settings.current().backend,
            "arguments": ", ".join(map(_describe, space.parts(args))),
            "key": _key_text(space.key(*args)) if space.key else self._shapes(args),
            "configs": [str(candidate) for candidate in space.candidates],
            "checks": f"tolerance={space.tolerance}, ignore={space.ignore}",
            "program": next(filter(None, programs), ""),  # it also holds the layouts, and covers helpers and globals
        }

    def _shapes(self, args: Sequence[Any]) -> str:
        parts = (part for part in self._space.parts(args) if part.arrays)
        return str({part.name: [list(Placed.of(array).shape) for array in part.arrays] for part in parts})

    def _launch_text(self, args: Sequence[Any]) -> str:
        return f"{self._shapes(args)} {self._space.scalar_classes(args)}"

    def _warn(self, text: str) -> None:
        warnings.warn(f"Kernel '{self._name}' {text}", RuntimeWarning, stacklevel=2)


def _integer_count(space: SearchSpace, args: Sequence[Any]) -> int:
    return sum(isinstance(each, tuple) for each in space.scalar_classes(args))


def _describe(part: leaves.Leaf) -> str:
    if isinstance(part.constraint, ConstantConstraint):
        return f"{part.name}={part.constraint.value!r}"
    if isinstance(part.constraint, ScalarConstraint):
        return f"{part.name}: {part.constraint.dtype}"
    return f"{part.name}: {Placed.of(part.arrays[0]).dtype} {'list' if isinstance(part.value, list) else 'array'}"


def _key_text(key: object) -> str:
    if isinstance(key, tuple):
        return f"({', '.join(map(_key_text, key))})"
    if key is None or isinstance(key, int | float | str | np.generic):
        return str(key)
    raise TypeError(f"The key of ct.autotune must give numbers, strings or tuples of those, got {key!r}")


def _program_digest(candidate: Candidate, args: Sequence[Any]) -> str:
    """Empty if the front end refuses the configuration."""
    try:
        program = candidate.kernel.build_ir(candidate.kernel.constraints_for(candidate.arguments(args)))
    except TileError:
        return ""
    return hashlib.sha256(f"{candidate.kernel.options}{format_kernel(program)}".encode()).hexdigest()[:16]
