"""`python -m cutile conformance`: its options, its progress bar, its table and its report."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import json
import re
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from cutile.base.options import GPU_BACKENDS
from cutile.conformance.running import CannotRun, Outcome, Plan, run
from cutile.conformance.suite import PROPERTIES
from cutile.conformance.target import IMPLEMENTATIONS, Target
from cutile.testing.frameworks import FRAMEWORKS

REPORT_VERSION = 1
_DEFAULT_SECONDS = 60
_MOST_FAILURES_SHOWN = 10
_MOST_LINES_SHOWN = 12  # of a failure's kernel


def main(argv: Sequence[str]) -> int:
    description = "Holds an implementation of the tile language to a model of it in NumPy."
    parser = argparse.ArgumentParser(prog="python -m cutile conformance", description=description)
    add = parser.add_argument
    add("--implementation", choices=IMPLEMENTATIONS, default="cutile", help="cuda.tile is NVIDIA's (default: cutile)")
    add(
        "--framework",
        choices=FRAMEWORKS,
        default="numpy",
        help="whose arrays to pass; they decide on CPU or GPU (default: numpy)",
    )
    add("--backend", choices=GPU_BACKENDS, help="cutile's back end for the GPU")
    add_run_options(parser)
    options = parser.parse_args(argv)
    on_cpu = options.framework == "numpy" or options.framework.endswith("-cpu")
    if on_cpu and (options.backend or options.implementation != "cutile"):
        parser.error(
            f"{options.backend or options.implementation} needs arrays on a GPU: add --framework cupy or torch"
        )
    if options.backend and options.implementation != "cutile":
        parser.error("only cutile has a choice of back ends")
    subject = {name: getattr(options, name) for name in ("implementation", "framework", "backend")}
    return run_and_report(functools.partial(Target.named, **subject), subject, options)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", nargs="+", choices=list(PROPERTIES), metavar="PROPERTY", help=f"among {', '.join(PROPERTIES)}")
    add("--seconds", type=_positive, help=f"the time budget (default: {_DEFAULT_SECONDS}, or none with --cases)")
    add("--cases", type=_positive, help="stop each property after this many")
    add("--seed", type=int, default=secrets.randbelow(10**6), help="repeats a run (default: a random one)")
    add("--jobs", type=_positive, default=1, help="worker processes (default: 1)")
    add("--shrinking-seconds", type=_positive, default=30, metavar="SECONDS", help="for each failure (default: 30)")
    add("--hang-seconds", type=_positive, default=180, metavar="SECONDS", help="for one case (default: 180)")
    add("--report", type=Path, metavar="FILE", help="write the results here, as JSON")
    add(
        "--failures",
        type=Path,
        default=Path("conformance-failures"),
        metavar="FOLDER",
        help="for a script of each failure (default: %(default)s)",
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def run_and_report(make_target: Callable[[], Target], subject: dict[str, Any], options: argparse.Namespace) -> int:
    """The exit status is 0 if all passed, 1 if a case failed, and 2 if none could run."""
    console, errors = Console(highlight=False, markup=False), Console(stderr=True, highlight=False, markup=False)
    if options.report and (options.report.is_dir() or not options.report.parent.is_dir()):
        errors.print(
            f"cannot write the report to {options.report}: name a file in a folder that exists", soft_wrap=True
        )
        return 2
    seconds = options.seconds or (None if options.cases else _DEFAULT_SECONDS)
    names = tuple(dict.fromkeys(options.only or PROPERTIES))
    plan = Plan(
        make_target,
        names,
        options.seed,
        seconds,
        options.cases,
        options.jobs,
        options.shrinking_seconds,
        options.hang_seconds,
    )
    title = ", ".join([*filter(None, subject.values()), f"--seed {plan.seed}"])
    outcomes: list[Outcome] = []
    try:
        _gather(plan, outcomes, options.failures, title, errors)
    except CannotRun as error:
        errors.print(f"cannot run on {title}: {error}", soft_wrap=True)
        return 2
    except KeyboardInterrupt:
        errors.print("interrupted")
    if not outcomes:
        errors.print("no case ran: allow more time, or choose properties that apply to this implementation")
        return 2
    report = {"version": REPORT_VERSION, **subject, "seed": plan.seed, **_results(names, outcomes)}
    if options.report:
        options.report.write_text(json.dumps(report, indent=2) + "\n")
    _show(report, title, options.failures, console)
    return int(bool(report["failures"]))


def _gather(plan: Plan, outcomes: list[Outcome], folder: Path, title: str, console: Console) -> None:
    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[counts]}"), TimeElapsedColumn()
    start, failed = time.monotonic(), 0
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=1, counts="")
        for outcome in run(plan):
            outcomes.append(outcome)
            if outcome.error:
                failed += 1
                folder.mkdir(parents=True, exist_ok=True)
                _script_path(folder, plan.seed, outcome.property, outcome.number).write_text(outcome.script)
            by_time = (time.monotonic() - start) / plan.seconds if plan.seconds else 0
            by_count = len(outcomes) / plan.cases / len(plan.properties) if plan.cases else 0
            progress.update(task, completed=max(by_time, by_count), counts=f"{len(outcomes)} cases, {failed} failed")


def _script_path(folder: Path, seed: int, name: str, number: int) -> Path:
    return folder / f"{name}-{seed}-{number}.py"


def _results(names: Sequence[str], outcomes: list[Outcome]) -> dict[str, Any]:
    properties = {
        name: {
            "cases": len(own),
            "failed": sum(bool(outcome.error) for outcome in own),
            "seconds": round(sum(outcome.seconds for outcome in own), 1),
        }
        for name in names
        if (own := [outcome for outcome in outcomes if outcome.property == name])
    }
    failures = sorted((outcome for outcome in outcomes if outcome.error), key=lambda outcome: len(outcome.script))
    return {"properties": properties, "failures": list(map(dataclasses.asdict, failures))}


def _show(report: dict[str, Any], title: str, folder: Path, console: Console) -> None:
    console.print(title)
    table = Table("property")
    for heading in ("cases", "failed", "seconds"):
        table.add_column(heading, justify="right")
    for name, row in report["properties"].items():
        table.add_row(name, *map(str, row.values()), style="red" if row["failed"] else None)
    console.print(table)
    for failure in report["failures"][:_MOST_FAILURES_SHOWN]:
        path = _script_path(folder, report["seed"], failure["property"], failure["number"])
        console.print(f"{path}: {': '.join(failure['error'].splitlines()[:2])[:400]}", soft_wrap=True)
        for kernel in _short_kernels(failure["script"]):
            console.print(kernel, soft_wrap=True)
    if (more := len(report["failures"]) - _MOST_FAILURES_SHOWN) > 0:
        console.print(f"and {more} more in {folder}", soft_wrap=True)


def _short_kernels(script: str) -> list[str]:
    return [
        source
        for source in re.findall(r"(?m)^def kernel.*\n(?: .*\n)+", script)
        if source.count("\n") <= _MOST_LINES_SHOWN
    ]
