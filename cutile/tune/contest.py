"""Takes configurations through compiling and timing, and drops each that fails on the way."""

from __future__ import annotations

import concurrent.futures
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from cutile.base import forks
from cutile.base.constraints import ParameterConstraint
from cutile.base.target import target_of
from cutile.runtime.kernel import kernel as Kernel
from cutile.runtime.native import warm
from cutile.tune.benches import Bench
from cutile.tune.results import Measurement, TuningResult

_WARM_UP_RUNS = 3
_BATCH_RUNS = 5
_RELATIVE_MARGIN = 0.01
_ABSOLUTE_MARGIN_US = 0.5

one_at_a_time = forks.Lock()
"""Two contests would disturb each other's times."""


class Budget(NamedTuple):
    """When to stop timing a configuration whose mean is still uncertain."""

    samples: int
    seconds: float
    places: int
    """It stops, too, once it cannot be among this many fastest."""


THOROUGH = Budget(samples=1000, seconds=5, places=5)
BRISK = Budget(samples=200, seconds=0.25, places=1)


@dataclass(eq=False)
class Entrant:
    config: Any
    grid: Any
    kernel: Kernel
    make_args: Callable[[], Sequence[Any]]
    constraints: Sequence[ParameterConstraint] = ()
    error: Exception | None = None
    samples_us: list[float] = field(default_factory=list)
    spent_sec: float = 0

    def survey(self, stream: object) -> int | None:
        """Learns what to compile. Gives the ordinal of the GPU that it would run on, or None."""
        args = self.make_args()
        self.constraints = self.kernel.constraints_for(args)
        return self.kernel.survey(stream, args)[0]

    def prepare(self, stream: object) -> Callable[[], None]:
        """Does all that a run needs but the launch, which it returns."""
        return functools.partial(warm.launch, stream, self.grid, self.kernel, self.make_args())

    def measurement(self) -> Measurement[Any]:
        count = len(self.samples_us)
        students_t = 1.96 + 2.4 / (count - 1) + 3.4 / (count - 1) ** 2  # within 0.5% from five samples on
        margin_us = students_t * float(np.std(self.samples_us, ddof=1)) / math.sqrt(count)
        mean_us = float(np.mean(self.samples_us))
        return Measurement(config=self.config, mean_us=mean_us, num_samples=count, error_margin_us=margin_us)


class Contest:
    def __init__(self, entrants: Sequence[Entrant], *, quiet: bool = False) -> None:
        self._entrants = entrants
        self._shows_progress = not quiet and sys.stderr is not None and sys.stderr.isatty()

    def __enter__(self) -> Self:
        one_at_a_time.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        one_at_a_time.__exit__()
        self._show("")

    @property
    def remaining(self) -> list[Entrant]:
        return [entrant for entrant in self._entrants if entrant.error is None]

    @property
    def failures(self) -> tuple[tuple[Any, type[BaseException], str], ...]:
        return tuple((each.config, type(each.error), str(each.error)) for each in self._entrants if each.error)

    def result(self) -> TuningResult[Any]:
        successes = tuple(entrant.measurement() for entrant in self.remaining)
        best = min(successes, key=lambda each: each.mean_us)
        return TuningResult(best=best, successes=successes, failures=self.failures)

    def each(self, stage: str, step: Callable[[Entrant], object], among: Sequence[Entrant] | None = None) -> None:
        entrants = self.remaining if among is None else among
        for number, entrant in enumerate(entrants, 1):
            self._show(f"Tuning {entrant.kernel.__name__}: {stage} {number} of {len(entrants)}")
            try:
                step(entrant)
            except Exception as error:
                entrant.error = error

    def compile(self, bench: Bench) -> None:
        """On threads: NVRTC and tileiras, which take most of the time, run without the GIL."""
        pool = concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0)), "cutile-tune")
        try:
            jobs = {
                entrant: pool.submit(entrant.kernel.compiled_for, entrant.constraints, target_of(bench.capability))
                for entrant in self.remaining
            }
            self.each("compiling", lambda entrant: jobs[entrant].result())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def time(self, bench: Bench, budget: Budget) -> None:
        """In rounds, so that a drifting clock rate touches all alike."""

        def sample(entrant: Entrant) -> None:
            start = time.perf_counter()
            entrant.samples_us += bench.time_us(entrant.prepare, _BATCH_RUNS)
            entrant.spent_sec += time.perf_counter() - start

        self.each("warming up", lambda entrant: bench.time_us(entrant.prepare, _WARM_UP_RUNS))
        unsettled, rounds = self.remaining, 0
        while unsettled:
            rounds += 1
            self.each(f"round {rounds}, timing", sample, unsettled)
            unsettled = self._unsettled(budget)

    def _unsettled(self, budget: Budget) -> list[Entrant]:
        measured = {entrant: entrant.measurement() for entrant in self.remaining}
        upper_bounds_us = sorted(each.mean_us + each.error_margin_us for each in measured.values())[: budget.places]
        return [
            entrant
            for entrant, each in measured.items()
            if each.error_margin_us > max(_RELATIVE_MARGIN * each.mean_us, _ABSOLUTE_MARGIN_US)
            and each.num_samples < budget.samples
            and entrant.spent_sec < budget.seconds
            and each.mean_us - each.error_margin_us <= upper_bounds_us[-1]
        ]

    def _show(self, text: str) -> None:
        if self._shows_progress:
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
