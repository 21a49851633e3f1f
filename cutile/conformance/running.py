"""Runs properties in worker processes, so that a case which crashes, hangs or breaks the GPU's context is reported."""

from __future__ import annotations

import itertools
import multiprocessing
import multiprocessing.connection
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cutile.conformance.case import Case
from cutile.conformance.shrinking import shrink
from cutile.conformance.suite import PROPERTIES, AnyCase
from cutile.conformance.target import Target
from cutile.conformance.views import dense_view

_STARTING_SECONDS = 180  # for a worker to import its framework


@dataclass(frozen=True)
class Plan:
    make_target: Callable[[], Target]  # workers get it by pickling
    properties: tuple[str, ...]
    seed: int
    seconds: float | None
    cases: int | None  # of each property
    jobs: int
    shrinking_seconds: float
    hang_seconds: float


@dataclass(frozen=True)
class Outcome:
    """Of one case. If it failed, `script` repeats that."""

    property: str
    number: int
    seconds: float = 0.0
    error: str = ""
    script: str = ""


class CannotRun(Exception):
    """The target cannot launch even the simplest kernel."""


@dataclass(frozen=True)
class _Suspect:
    """What to report if the worker is never heard from again."""

    outcome: Outcome
    patience_seconds: float


@dataclass
class _Worker:
    share: int
    done: Counter[str] = field(default_factory=Counter)
    process: Any = None
    connection: Any = None
    suspect: Outcome | None = None
    give_up_at: float = 0.0

    def start(self, plan: Plan, deadline: float) -> None:
        context = multiprocessing.get_context("spawn")  # a CUDA context does not survive a fork
        self.connection, other_end = context.Pipe(duplex=False)
        self.process = context.Process(
            target=_work, args=(plan, self.share, self.done, deadline, other_end), daemon=True
        )
        self.process.start()
        other_end.close()
        self.suspect, self.give_up_at = None, time.time() + _STARTING_SECONDS

    def receive(self) -> object:
        """A message, None if there is none yet, or EOFError if there never will be."""
        if not self.connection.poll():
            return EOFError if time.time() > self.give_up_at else None
        try:
            message = self.connection.recv()
        except EOFError:
            return EOFError
        self.give_up_at = time.time() + (
            message.patience_seconds if isinstance(message, _Suspect) else _STARTING_SECONDS
        )
        return message

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def run(plan: Plan) -> Iterator[Outcome]:
    deadline = time.time() + (plan.seconds or float("inf"))
    workers = [_Worker(share) for share in range(plan.jobs)]
    for worker in workers:
        worker.start(plan, deadline)
    try:
        while workers:
            multiprocessing.connection.wait([worker.connection for worker in workers], timeout=1)
            for worker in workers[:]:
                message = worker.receive()
                if message is EOFError:
                    worker.stop()
                    if worker.suspect is None:
                        raise CannotRun(f"a worker ended with status {worker.process.exitcode} outside any case")
                    message = worker.suspect
                    worker.done[message.property] += 1
                    if time.time() < deadline:
                        worker.start(plan, deadline)
                    else:
                        workers.remove(worker)
                    yield message
                elif isinstance(message, Outcome):
                    worker.done[message.property] += 1
                    worker.suspect = None
                    yield message
                elif isinstance(message, _Suspect):
                    worker.suspect = message.outcome
                elif isinstance(message, CannotRun):
                    raise message
                elif message is StopIteration:
                    worker.stop()
                    workers.remove(worker)
    finally:
        for worker in workers:
            worker.stop()


def _work(plan: Plan, share: int, done: Counter[str], deadline: float, connection: Any) -> None:
    """Takes every `plan.jobs`-th case, always of the property that is furthest behind its share of the time."""
    try:
        target = plan.make_target()
        _simplest_case().check(target)
    except Exception as obstacle:
        connection.send(CannotRun(_describe(obstacle)))
        return
    names = [name for name in plan.properties if PROPERTIES[name].applies_to(target)]
    spent = dict.fromkeys(names, 0.0)
    cases = {
        name: itertools.islice(
            enumerate(PROPERTIES[name].sequence(target, plan.seed)),
            share + done[name] * plan.jobs,
            plan.cases,
            plan.jobs,
        )
        for name in names
    }
    while spent and time.time() < deadline:
        name, start = min(spent, key=lambda name: spent[name] / PROPERTIES[name].weight), time.time()
        if not (numbered := next(cases[name], None)):
            del spent[name]
            continue
        number, case = numbered[0], numbered[1]()
        error = "the process crashed or hung"
        connection.send(_Suspect(Outcome(name, number, 0, error, case.script(target, error)), plan.hang_seconds))
        error = script = ""
        try:
            case.check(target)
        except Exception as failure:
            error = _describe(failure)
            unshrunk = Outcome(name, number, time.time() - start, error, case.script(target, error))
            connection.send(_Suspect(unshrunk, plan.hang_seconds + plan.shrinking_seconds))
            if not _still_works(target):
                return
            seconds = min(plan.shrinking_seconds, deadline - time.time())
            error, script = _shrunk(case, failure, target, seconds)
        spent[name] += time.time() - start
        connection.send(Outcome(name, number, time.time() - start, error, script))
    connection.send(StopIteration)


def _shrunk(case: AnyCase, failure: Exception, target: Target, seconds: float) -> tuple[str, str]:
    smallest, its_failure = shrink(case, failure, target, seconds)
    if not _still_works(target):
        raise SystemExit(1)
    return _describe(its_failure), smallest.script(target, _describe(its_failure))


def _simplest_case() -> Case:
    return Case(
        "def kernel(x):\n    ct.store(x, 0, 1)\n", (1,), {"x": dense_view("int32", (1,), range(1), 0, writable=True)}
    )


def _still_works(target: Target) -> bool:
    """After a fault on the GPU, every later call of the process fails too."""
    try:
        _simplest_case().check(target)
    except Exception:
        return False
    return True


def _describe(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).strip().removeprefix(f"{type(error).__module__}.")
