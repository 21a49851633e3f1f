"""Picks an autotuned kernel's configuration: from the disk, or else by checking and timing every one."""

from __future__ import annotations

import functools
import hashlib
import logging
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cutile.base.constraints import ConstantConstraint, ScalarConstraint
from cutile.base.errors import TileError
from cutile.compiler import settings
from cutile.ir import Effect, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.printer import format_kernel
from cutile.runtime import leaves
from cutile.runtime.adapters import ArrayView
from cutile.runtime.native import warm
from cutile.tune import answers, benches, contest
from cutile.tune.autotuned import Autotuned, Candidate
from cutile.tune.records import Record
from cutile.tune.regions import Placed
from cutile.tune.results import describe_failure
from cutile.tune.sandbox import Sandbox

_log = logging.getLogger("cutile")


class Disagreement(Exception):
    """A configuration's answer differs from that of the others."""


def select(
    tuned: Autotuned,
    ordinal: int | None,
    stream: object,
    grids: Sequence[Any],
    args: Sequence[Any],
    materialize: Callable[[benches.Bench], Sequence[Any]] | None = None,
) -> Candidate:
    """If the arrays of `args` are only stand-ins, `materialize` gives arguments that have memory."""
    candidates = tuned._candidates
    with contest.one_at_a_time:
        record = Record(_question(tuned, ordinal, args))
        if (stored := record.winner()) and stored[1] == _program_digest(candidates[stored[0]], args):
            return candidates[stored[0]]
        with benches.bench_for(ordinal, stream) as bench:
            race = _race(tuned, bench, grids, materialize(bench) if materialize else args)
        result = race.result()
        winner: Candidate = result.best.config
        _log.info("Tuned kernel '%s': %s", tuned.__name__, result)
        details = {
            "mean_us": {str(each.config): round(each.mean_us, 2) for each in result.successes},
            "dropped": {str(config): f"{kind.__name__}: {message}" for config, kind, message in result.failures},
        }
        record.store(candidates.index(winner), _program_digest(winner, args), details)
        return winner


def with_made_up_data(tuned: Autotuned, args: Sequence[Any], bench: benches.Bench) -> Sequence[Any]:
    """For row-major stand-ins. Floats are random, and all else is zero, since it may be an index."""
    generator, views = np.random.default_rng(0), {}
    for part in tuned._candidates[0].leaves(args)[0]:
        for array in part.arrays:
            placed = Placed.of(array)
            dtype, count = answers.numpy_dtype(placed.dtype), math.prod(placed.shape)
            assert dtype is not None
            is_float = placed.dtype.is_float
            content = generator.random(count, np.float32).astype(dtype) if is_float else np.zeros(count, dtype)
            misalignment = placed.address % benches.ALIGNMENT_BYTES
            address = bench.allocate(content.nbytes + misalignment) + misalignment
            bench.write(address, content.view(np.uint8))
            views[id(array)] = ArrayView(address, placed.shape, None, placed.dtype, bench.device)
    return leaves.replace(args, views)


def _question(tuned: Autotuned, ordinal: int | None, args: Sequence[Any]) -> dict[str, Any]:
    """All that the choice depends on, the same in every process."""
    first = tuned._candidates[0]
    parts, _ = first.leaves(args)
    programs = (_program_digest(candidate, args) for candidate in tuned._candidates)
    shapes = {part.name: [list(Placed.of(array).shape) for array in part.arrays] for part in parts if part.arrays}
    return {
        "kernel": tuned.__name__,
        "device": benches.device_name(ordinal),
        "backend": "cpu" if ordinal is None else tuned.base.options.backend or settings.current().backend,
        "arguments": ", ".join(_describe(part) for part in parts),
        "key": _key_text(tuned._key(*args)) if tuned._key else str(shapes),
        "configs": [str(candidate) for candidate in tuned._candidates],
        "checks": f"tolerance={tuned._tolerance}, ignore={tuned._ignore}",
        "program": next(filter(None, programs), ""),  # it also holds the layouts, and covers helpers and globals
    }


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


def _race(tuned: Autotuned, bench: benches.Bench, grids: Sequence[Any], args: Sequence[Any]) -> contest.Contest:
    entrants = [
        contest.Entrant(candidate, grid, candidate.kernel, functools.partial(candidate.arguments, args))
        for candidate, grid in zip(tuned._candidates, grids, strict=True)
    ]
    parts = [part for part in tuned._candidates[0].leaves(args)[0] if part.arrays]
    arrays = [array for part in parts for array in part.arrays]
    touched: dict[Effect, set[int]] = {Effect.READ: set(), Effect.WRITE: set()}
    with contest.Contest(entrants) as race:
        race.each("reading", lambda entrant: _note_effects(entrant, bench, parts, touched))
        race.compile(bench)
        sandbox = Sandbox(bench, arrays, touched[Effect.READ], touched[Effect.WRITE])
        for entrant in entrants:
            entrant.make_args = functools.partial(_fresh, sandbox, sandbox.redirect(entrant.make_args()))
        _drop_dissenters(race, tuned, bench, sandbox, parts)
        race.time(bench, contest.BRISK)
    if not race.remaining:
        error = entrants[0].error
        assert error is not None
        reasons = "\n".join(map(describe_failure, race.failures))
        error.add_note(f"Every configuration of kernel '{tuned.__name__}' failed:\n{reasons}")
        raise error
    return race


def _fresh(sandbox: Sandbox, args: Sequence[Any]) -> Sequence[Any]:
    sandbox.restore_inputs()
    return args


def _note_effects(
    entrant: contest.Entrant, bench: benches.Bench, parts: Sequence[leaves.Leaf], touched: dict[Effect, set[int]]
) -> None:
    warm.read_grid(entrant.grid)
    entrant.survey(bench.stream)
    program = entrant.kernel.build_ir(entrant.constraints)
    aliasing = Aliasing(program)
    part_of = dict(zip((each for each in program.parameters if each.value.dtype.pointee), parts, strict=True))
    for op in program.body.walk():
        for effect, identities in touched.items():
            if isinstance(op, ops.Access) and effect in op.effect:
                identities.update(id(array) for origin in aliasing.origins(op) for array in part_of[origin].arrays)


def _drop_dissenters(
    race: contest.Contest, tuned: Autotuned, bench: benches.Bench, sandbox: Sandbox, parts: Sequence[leaves.Leaf]
) -> None:
    """Groups the configurations by their answers, and keeps the largest group."""
    names = {id(array): part.name for part in parts for array in part.arrays if part.parameter not in tuned._ignore}
    tolerance = tuned._tolerance
    if tolerance is None:
        tolerance = answers.default_tolerance(Placed.of(part.arrays[0]).dtype for part in parts)
    groups: list[tuple[answers.Answer, list[contest.Entrant]]] = []

    def first_difference(a: answers.Answer, b: answers.Answer) -> str | None:
        return next((names[key] for key in a if key in names and not answers.agree(a[key], b[key], tolerance)), None)

    def run(entrant: contest.Entrant) -> None:
        sandbox.clear()
        entrant.prepare(bench.stream)()
        answer = sandbox.answer()
        if members := next((members for theirs, members in groups if not first_difference(theirs, answer)), None):
            members.append(entrant)
        else:
            groups.append((answer, [entrant]))

    race.each("checking", run)
    if len(groups) < 2:
        return
    (accepted, majority), *others = sorted(groups, key=lambda group: -len(group[1]))
    advice = "If that is only rounding, give ct.autotune a larger `tolerance`; if it is meant, use `ignore`"
    if len(others[0][1]) == len(majority):
        raise ValueError(
            f"Kernel '{tuned.__name__}' writes different values to '{first_difference(accepted, others[0][0])}' with "
            f"({majority[0].config}) and with ({others[0][1][0].config}), and no answer is the most common. {advice}"
        )
    for answer, members in others:
        reason = f"its values in '{first_difference(accepted, answer)}' disagree with those of {len(majority)} others"
        for entrant in members:
            entrant.error = Disagreement(reason)
            message = f"Kernel '{tuned.__name__}' will not use ({entrant.config}): {reason}. {advice}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
