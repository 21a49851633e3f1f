"""A linear map that is given as two Python functions: itself, and its transpose.

JAX has one rule for both modes of differentiation: reverse mode transposes what forward mode computes. A kernel cannot
be transposed op by op, so its derivative enters the program as this one primitive. Neither function runs until its
mode is needed, and each makes ordinary calls, which can be differentiated in their turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from cutile.portable import containers
from cutile_adapters.calls.jax import avals

Arrays = Sequence[Any]

Push = Callable[[Arrays, Arrays], Arrays]
"""From the residuals and a tangent for each input to a tangent for each result. None is zero, here and below."""

Pull = Callable[[Arrays, Arrays, Sequence[bool]], Arrays]
"""From the residuals, a cotangent for each result and the inputs that need one, to a gradient for each input."""

linear_p = Primitive("cutile_linear")
linear_p.multiple_results = True


@dataclass(frozen=True, eq=False)
class _Map:
    name: str
    residual_count: int
    result_types: Sequence[Any]
    forward: Callable[[Arrays, Arrays], list[Any]]
    transpose: Callable[[Arrays, Arrays], list[Any]]

    def __repr__(self) -> str:
        return self.name


def is_zero(derivative: Any) -> bool:
    return isinstance(derivative, ad.Zero | SymbolicZero) or derivative.dtype == jax.dtypes.float0


def tangents_of(name: str, results: Arrays, residuals: Arrays, tangents: Arrays, push: Push, pull: Pull) -> list[Any]:
    """The tangent of each result of a function with these derivatives. It is `ad.Zero` for one that has none."""
    is_active, is_float = [not is_zero(each) for each in tangents], list(map(avals.is_differentiable, results))
    all_types = [jax.typeof(result).to_tangent_aval() for result in results]
    active, result_types = select(tangents, is_active), select(all_types, is_float)
    input_types = [jax.typeof(each) for each in active]

    def forward(residuals: Arrays, active: Arrays) -> list[Any]:
        residuals = _as_arrays(residuals)
        found = select(push(residuals, spread(distinct(_as_arrays(active), residuals), is_active)), is_float)
        return [avals.conformed(*pair) for pair in zip(found, result_types, strict=True)]

    def transpose(residuals: Arrays, cotangents: Arrays) -> list[Any]:
        residuals = _as_arrays(residuals)
        given = spread(distinct(_as_arrays(cotangents), residuals), is_float)
        found = select(pull(residuals, given, is_active), is_active)
        return [avals.conformed(*pair) for pair in zip(found, input_types, strict=True)]

    if not (active and result_types):
        return [ad.Zero(each) for each in all_types]
    found = linear_p.bind(*residuals, *active, map=_Map(name, len(residuals), result_types, forward, transpose))
    return spread(found, is_float, [ad.Zero(each) for each in all_types])


def _as_arrays(values: Arrays) -> list[Any]:
    """JAX may hand a rule Python's numbers and NumPy's arrays."""
    return [None if value is None else jnp.asarray(value) for value in values]


def distinct(arrays: Arrays, others: Arrays = ()) -> list[Any]:
    """A call takes one object for one buffer, but JAX shares objects between unrelated values.

    Both terms of a sum get the same cotangent, and a kernel that updated one would change the other.
    Under `jit`, XLA drops a needless copy.
    """
    return containers.distinct(arrays, jnp.copy, others)


def select(items: Arrays, flags: Sequence[bool]) -> list[Any]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(selected: Arrays, flags: Sequence[bool], others: Arrays | None = None) -> list[Any]:
    """The inverse of `select`. The gaps are filled from `others`, or with None."""
    remaining = iter(selected)
    return [next(remaining) if flag else others and others[i] for i, flag in enumerate(flags)]


def jvp_of(function: Callable[[Arrays], Arrays], arrays: Arrays, tangents: Arrays) -> tuple[list[Any], list[Any]]:
    """`jax.jvp`, with None for a tangent that is zero."""
    is_active = [each is not None for each in tangents]
    results, found = jax.jvp(
        lambda active: list(function(spread(active, is_active, arrays))),
        [select(arrays, is_active)],
        [select(tangents, is_active)],
    )
    return results, [None if is_zero(each) else each for each in found]


def vjp_of(
    function: Callable[[Arrays], Arrays], arrays: Arrays, cotangents: Arrays, needed: Sequence[bool]
) -> list[Any]:
    """The gradients of the arrays that need one, and None for the rest."""
    is_given = [each is not None for each in cotangents]
    _, pull_back = jax.vjp(
        lambda active: select(function(spread(active, needed, arrays)), is_given), select(arrays, needed)
    )
    return spread(pull_back(select(cotangents, is_given))[0], needed)


def _evaluate(*operands: Any, map: _Map) -> list[Any]:
    return map.forward(operands[: map.residual_count], operands[map.residual_count :])


def _transpose(cotangents: Arrays, *operands: Any, map: _Map) -> list[Any]:
    residuals, tangents = operands[: map.residual_count], operands[map.residual_count :]
    if all(is_zero(each) for each in cotangents):
        return [None] * len(operands)
    found = map.transpose(residuals, [None if is_zero(each) else each for each in cotangents])
    pairs = zip(found, tangents, strict=True)
    return [*[None] * len(residuals), *(gradient if ad.is_undefined_primal(each) else None for gradient, each in pairs)]


def _differentiate(operands: Arrays, tangents: Arrays, *, map: _Map) -> tuple[list[Any], list[Any]]:
    given = [None if is_zero(each) else each for each in tangents]
    return jvp_of(lambda arrays: _evaluate(*arrays, map=map), operands, given)


def _add_batch_axis(operands: Arrays, axes: Sequence[int | None], *, map: _Map) -> tuple[Any, list[int]]:
    """Every tangent gets the axis. Transposing that broadcast sums the gradient of one that had none."""
    count = map.residual_count
    operands, batch_axis = avals.batch_first(operands, axes, [position >= count for position in range(len(axes))])
    in_axes = [None if axis is None else 0 for axis in axes[:count]], 0

    def mapped(function: Callable[[Arrays, Arrays], list[Any]]) -> Callable[[Arrays, Arrays], list[Any]]:
        return lambda residuals, linear: jax.vmap(function, in_axes)(list(residuals), list(linear))

    result_types = [batch_axis.in_front_of(each) for each in map.result_types]
    batch = _Map(map.name, count, result_types, mapped(map.forward), mapped(map.transpose))
    return linear_p.bind(*operands, map=batch), [0] * len(result_types)


linear_p.def_impl(_evaluate)
linear_p.def_abstract_eval(lambda *operands, map: map.result_types)
ad.primitive_jvps[linear_p] = _differentiate
ad.primitive_transposes[linear_p] = _transpose
batching.primitive_batchers[linear_p] = _add_batch_axis
mlir.register_lowering(linear_p, mlir.lower_fun(_evaluate, multiple_results=True))
