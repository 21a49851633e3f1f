"""`exhaustive_search`. It loads the driver and the compiler only when it is called."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cutile.base import forks
from cutile.runtime.kernel import kernel as Kernel
from cutile.tune.results import Config, TuningResult, describe_failure


def exhaustive_search(
    search_space: Iterable[Config],
    stream: object,
    grid_fn: Callable[[Config], Any],
    kernel: Kernel | Callable[[Config], Kernel],
    args_fn: Callable[[Config], Sequence[Any]],
    hints_fn: Callable[[Config], Mapping[str, Any]] | None = None,
    *,
    quiet: bool = False,
    single_run_timeout_sec: float | None = None,
    flush_l2: bool = True,
) -> TuningResult[Config]:
    """Times a kernel in every configuration, on the GPU or the CPU as its arrays decide. Nothing is cached.

    What `args_fn`, the compiler or a launch raises is recorded as that configuration's failure.

    Args:
        search_space: The configurations, which may be any objects.
        stream: As for `ct.launch`.
        grid_fn: Gives a configuration's grid.
        kernel: A kernel, or a function that gives a configuration's.
        args_fn: Gives a configuration's arguments, for every run. What the kernel writes is not restored.
        hints_fn: Gives a configuration's keywords for `replace_hints`.
        quiet: Whether to print neither the summary nor, on a terminal, the progress.
        single_run_timeout_sec: Makes each first run in a child process, which is killed after this long.
        flush_l2: Whether to evict the GPU's L2 cache before each run.
    """
    with forks.importing:
        from cutile.tune import benches, contest, isolation

    if single_run_timeout_sec is not None and not single_run_timeout_sec > 0:
        raise ValueError(f"single_run_timeout_sec must be positive, got {single_run_timeout_sec!r}")
    entrants = []
    for config in search_space:
        chosen = kernel(config) if callable(kernel) and not isinstance(kernel, Kernel) else kernel
        if not isinstance(chosen, Kernel):
            raise TypeError(f"`kernel` must be decorated with @ct.kernel, or give such a kernel, got {chosen!r}")
        chosen = chosen.replace_hints(**hints_fn(config)) if hints_fn else chosen
        entrants.append(contest.Entrant(config, grid_fn(config), chosen, functools.partial(args_fn, config)))
    if not entrants:
        raise ValueError("The search space is empty")
    ordinals: list[int | None] = []
    with contest.Contest(entrants, quiet=quiet) as race:
        race.each("reading", lambda entrant: ordinals.append(entrant.survey(stream)))
        if len(set(ordinals)) > 1:
            raise ValueError("args_fn must give arrays on one device for every configuration")
        if ordinals:
            with benches.bench_for(ordinals[0], stream, flush_l2=flush_l2) as bench:
                race.compile(bench)
                if single_run_timeout_sec is not None:
                    race.each("trying", lambda entrant: isolation.run(entrant, bench, single_run_timeout_sec))
                race.time(bench, contest.THOROUGH)
    if not race.remaining:
        reasons = "\n".join(map(describe_failure, race.failures))
        raise ValueError(f"No configuration succeeded:\n{reasons}") from entrants[0].error
    result = race.result()
    if not quiet:
        print(result)
    return result
