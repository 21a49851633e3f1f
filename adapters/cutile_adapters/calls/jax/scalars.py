"""Which of a call's operands are scalars to the kernel. JAX traces a Python number as an array with no axes.

The rule: an operand with no axes is a scalar, unless the kernel accesses it as an array. An annotation of the
parameter overrides that. A random key is a uint64 scalar.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from cutile.base.constraints import ScalarConstraint
from cutile.base.dtypes import int32, uint64
from cutile.base.errors import TileError
from cutile.language.annotations import ArrayAnnotation, ConstantAnnotation
from cutile.language.undecided import UndecidedConstraint
from cutile.portable import wrappers
from cutile.tune.autotuned import candidates_of
from cutile.tune.candidates import Candidate, each_that_compiles
from cutile_adapters.calls.jax.static import Operand, StaticCall

_MOST_GUESSES = 300
"""Every choice among eight operands with no axes, or every pair among twenty."""


class Origin(enum.Enum):
    NUMBER = enum.auto()  # it has a weak type
    ARRAY = enum.auto()
    KEY = enum.auto()


@wrappers.remembered
def resolved(call: StaticCall, origins: tuple[tuple[int, Origin], ...]) -> StaticCall:
    """The call of a kernel that loads its scalars from these operands. `origins` is by position."""
    _, found = next(each_that_compiles(functools.partial(_scalars, call, dict(origins)), candidates_of(call.kernel)))
    return dataclasses.replace(call, kernel=wrappers.with_scalars_in_memory(call.kernel, found)) if found else call


def _scalars(
    call: StaticCall, origins: Mapping[int, Origin], candidate: Candidate
) -> tuple[tuple[str, ScalarConstraint], ...]:
    candidate.arguments(call.slots)  # refuses a wrong number of them
    parameters = wrappers.given_parameters(call.kernel)
    for name in (parameters[i].name for i in origins if isinstance(parameters[i].annotation, ConstantAnnotation)):
        raise TypeError(
            f"{call.subject(name)} is a ct.Constant, but its value is traced; pass a Python number, "
            "and name it in the static_argnums of jax.jit"
        )
    possible = {i: parameters[i].name for i in origins if not isinstance(parameters[i].annotation, ArrayAnnotation)}
    unannotated = {i for i in possible if parameters[i].annotation is None}
    keys = {i for i in unannotated if origins[i] is Origin.KEY}
    as_scalars = _constraints(call, candidate, possible) | {possible[i]: ScalarConstraint(uint64) for i in keys}
    undecided = {i: possible[i] for i in unannotated - keys}
    as_arrays = _constraints(call, candidate, possible.keys() - undecided)
    unsure = {name: as_arrays[name] for name in undecided.values()}
    arrays = _accessed(candidate, as_scalars, unsure) if unsure else set()
    for position, name in undecided.items():
        # A Python int is a weak int64 under jax_enable_x64, and is checked when the kernel runs.
        if name not in arrays and origins[position] is Origin.ARRAY:
            _require_room(call, name, call.slots[position], as_scalars[name])
    return tuple((name, as_scalars[name]) for name in possible.values() if name not in arrays)


def _constraints(call: StaticCall, candidate: Candidate, scalars: Collection[int]) -> dict[str, Any]:
    """By parameter, those of a launch with Python's numbers in these positions."""

    def number_like(slot: Any) -> complex:
        if jnp.issubdtype(slot.dtype, jnp.complexfloating):
            return 1j
        return 1.0 if jnp.issubdtype(slot.dtype, jnp.floating) else True if slot.dtype == bool else 1

    args = [number_like(call.slots[i]) if i in scalars else each for i, each in enumerate(call.stand_ins())]
    return dict(zip(candidate.kernel.parameter_names, candidate.leaves(args)[1], strict=True))


def _accessed(candidate: Candidate, as_scalars: dict[str, Any], as_arrays: dict[str, Any]) -> set[str]:
    """Those of `as_arrays` that the kernel accesses as arrays.

    One trial compilation is enough, unless the kernel needs more of such an array than to access it, such as its dtype,
    or chooses between arrays at run time. That hides which of them it accesses, so they are guessed.
    """

    def find(assumed: Collection[str]) -> set[str] | TileError:
        accessed = set(assumed)
        while True:
            known = set(accessed)
            trial = {
                name: array if name in known else UndecidedConstraint(array, as_scalars[name], accessed)
                for name, array in as_arrays.items()
            }
            try:
                candidate.kernel.build_ir(list((as_scalars | trial).values()))
                return accessed
            except TileError as error:
                if accessed == known:
                    return error

    errors = []
    for guess in itertools.islice(_guesses(as_arrays), _MOST_GUESSES):
        if not isinstance(found := find(guess), TileError):
            return found
        errors.append(found)
    # The guess that got furthest through the kernel is what its author meant.
    raise max(errors, key=lambda error: [frame.line for frame in error.loc.frames()])


def _guesses(as_arrays: Mapping[str, Any]) -> Iterator[Collection[str]]:
    """None, then all of each dtype, since a choice is among arrays of one dtype, and then the fewest first."""
    yield ()
    for dtype in dict.fromkeys(array.dtype for array in as_arrays.values()):
        yield [name for name, array in as_arrays.items() if array.dtype is dtype]
    for count in range(1, len(as_arrays) + 1):
        yield from itertools.combinations(as_arrays, count)


def _require_room(call: StaticCall, name: str, slot: Any, constraint: ScalarConstraint) -> None:
    assert isinstance(slot, Operand)
    if constraint.dtype is int32 and not np.can_cast(slot.dtype, np.int32):
        raise TypeError(
            f"{call.subject(name)} is a traced {slot.dtype}, which may not fit in int32; "
            "cast it, or annotate the parameter with ct.ScalarInt64"
        )
