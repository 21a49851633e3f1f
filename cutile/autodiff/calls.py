"""The derivatives of one kernel call, as further kernel calls. Every framework's differentiation is built on these."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cutile.autodiff import tuning
from cutile.autodiff.binding import BoundCall, KernelCall, dtype_of, is_array, shape_of
from cutile.autodiff.plans import Launcher
from cutile.base.errors import TileError
from cutile.portable import symbolic
from cutile.portable.call import Output
from cutile.tune.autotuned import Autotuned, Candidate, candidates_of

__all__ = ["KernelCall", "Launcher", "jvp", "vjp"]


def jvp(call: KernelCall, tangents: Sequence[Any], launch: Launcher) -> list[Any]:
    """The tangent of each result, from that of each value. None stands for zero."""
    return _bound(call, tangents, None).apply(tangents, None, launch)


def vjp(call: KernelCall, cotangents: Sequence[Any], wanted: Sequence[bool], launch: Launcher) -> list[Any]:
    """The gradient of each value that is wanted, from the cotangent of each result. None stands for zero."""
    return _bound(call, cotangents, tuple(wanted)).apply(cotangents, wanted, launch)


_winners: weakref.WeakKeyDictionary[Autotuned, dict[Hashable, Candidate]] = weakref.WeakKeyDictionary()


def _bound(call: KernelCall, derivatives: Sequence[Any], wanted: tuple[bool, ...] | None) -> BoundCall:
    """In the configuration in which this derivative is fastest."""
    candidates = candidates_of(call.kernel)
    if len(candidates) == 1:
        return BoundCall(call, candidates[0])
    described = tuple(_describe(value) for value in (*call.values, *derivatives))
    winners, key = _winners.setdefault(call.kernel, {}), (call.kernel.base.revision(), call.gpu, wanted, described)
    if key not in winners:

        def derivation(candidate: Candidate, made_up: Callable[[Any], Any], launch: Launcher) -> None:
            values, given = ([made_up(x) if is_array(x) else x for x in xs] for xs in (call.values, derivatives))
            BoundCall(replace(call, values=values), candidate).apply(given, wanted, launch)

        usable = _usable(call, candidates)
        derivations = [functools.partial(derivation, candidate) for candidate in usable]
        winners[key] = usable[tuning.fastest(call.kernel.__name__, derivations, call.gpu) if usable[1:] else 0]
    return BoundCall(call, winners[key])


def _usable(call: KernelCall, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that compile; or only the first of them, if made-up arrays cannot stand in for the call's."""
    usable, errors = [], []
    for candidate in candidates:
        try:
            bound = BoundCall(call, candidate)
        except TileError as error:
            errors.append(error)
            continue
        usable.append(candidate)
        if not bound.can_be_timed:
            break
    if not usable:
        raise errors[0]
    return usable


def _describe(value: Any) -> Hashable:
    """All that the best configuration depends on."""
    if is_array(value) or isinstance(value, Output):
        return dtype_of(value), *map(_describe, shape_of(value))
    return type(value) if symbolic.is_symbolic(value) or isinstance(value, float | np.floating) else value
