"""Which of a call's operands are scalars to the kernel. JAX traces a Python number as an array with no axes.

The rule: an operand with no axes is a scalar, unless the kernel accesses it as an array. An annotation of the
parameter overrides that. A random key is a uint64 scalar.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from cutile.base.constraints import ScalarConstraint
from cutile.base.dtypes import int32, uint64
from cutile.base.errors import TileError
from cutile.language.annotations import ArrayAnnotation, ConstantAnnotation
from cutile.language.undecided import UndecidedConstraint
from cutile.portable import wrappers
from cutile.tune.autotuned import Candidate
from cutile_adapters.calls.jax.static import Operand, StaticCall, with_first_that_compiles


class Origin(enum.Enum):
    NUMBER = enum.auto()  # it has a weak type
    ARRAY = enum.auto()
    KEY = enum.auto()


@wrappers.remembered
def resolved(call: StaticCall, origins: tuple[tuple[int, Origin], ...]) -> StaticCall:
    """The call of a kernel that loads its scalars from these operands. `origins` is by position."""
    found = with_first_that_compiles(call.kernel, functools.partial(_scalars, call, dict(origins)))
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
    typed = {name for i, name in undecided.items() if origins[i] is Origin.ARRAY}
    arrays = _accessed(candidate, as_scalars, {name: as_arrays[name] for name in undecided.values()}, typed)
    for position, name in undecided.items():
        # A Python int is a weak int64 under jax_enable_x64, and is checked when the kernel runs.
        if name not in arrays and name in typed:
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


def _accessed(candidate: Candidate, as_scalars: dict[str, Any], as_arrays: dict[str, Any], typed: set[str]) -> set[str]:
    """Those of `as_arrays` that the kernel accesses as arrays. `typed` names those that were never Python's numbers.

    One trial compilation is enough, unless the kernel needs more of such an array than to access it, such as its dtype.
    """
    accessed, errors = set[str](), []
    while as_arrays:
        known = set(accessed)
        trial = {
            name: array if name in known else UndecidedConstraint(array, as_scalars[name], accessed)
            for name, array in as_arrays.items()
        }
        try:
            candidate.kernel.build_ir(list((as_scalars | trial).values()))
            break
        except TileError as error:
            if accessed == known:  # a run-time choice among arrays, which have one dtype, hides the access after it
                errors.append(error)
                dtypes = [as_arrays[name].dtype for name in typed]
                accessed.update(name for name in typed if dtypes.count(as_arrays[name].dtype) > 1)
            if accessed == known:
                raise errors[0] from None
    return accessed


def _require_room(call: StaticCall, name: str, slot: Any, constraint: ScalarConstraint) -> None:
    assert isinstance(slot, Operand)
    if constraint.dtype is int32 and not np.can_cast(slot.dtype, np.int32):
        raise TypeError(
            f"{call.subject(name)} is a traced {slot.dtype}, which may not fit in int32; "
            "cast it, or annotate the parameter with ct.ScalarInt64"
        )
