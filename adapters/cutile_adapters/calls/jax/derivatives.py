"""The derivatives of a kernel's call, which are derived, and those of an op with hand-written rules."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import take_current_trace
from jax.interpreters import ad
from jax.interpreters.partial_eval import DynamicJaxprTracer

from cutile.autodiff import calls
from cutile.portable import containers, wrappers
from cutile.portable.application import Application, transposing_forward_rule
from cutile.portable.call import Call, Output
from cutile_adapters.calls.jax import avals, linear, operands, primitive
from cutile_adapters.calls.jax.linear import Arrays
from cutile_adapters.calls.jax.static import Result, Static, StaticCall


def _differentiate_call(arrays: Arrays, tangents: Arrays, *, call: StaticCall) -> tuple[Arrays, Arrays]:
    numbers = [None if isinstance(slot, Static) else slot.number for slot in call.slots]

    def by_slot(items: Arrays) -> list[Any]:
        return [None if number is None else items[number] for number in numbers]

    def kernel_call(arrays: Arrays) -> calls.KernelCall:
        """Each operand was a buffer of its own in the call, even if JAX now gives two of them as one object."""
        return _as_kernel_call(call, by_slot(linear.distinct(arrays)))

    def push(arrays: Arrays, tangents: Arrays) -> Arrays:
        return calls.jvp(kernel_call(arrays), by_slot(tangents), _launch)

    def pull(arrays: Arrays, cotangents: Arrays, needed: Sequence[bool]) -> Arrays:
        wanted = list(map(bool, by_slot(needed)))
        found = calls.vjp(kernel_call(arrays), _conjugated(cotangents), wanted, _launch)
        gradients: list[Any] = [None] * len(arrays)
        for number, gradient in zip(numbers, found, strict=True):
            if number is not None and gradient is not None:  # an operand may fill several slots
                gradients[number] = gradient if gradients[number] is None else gradients[number] + gradient
        return _conjugated(gradients)

    results = primitive.bind(call, arrays)
    return results, linear.tangents_of(call.kernel.__name__, results, arrays, tangents, push, pull)


def _as_kernel_call(call: StaticCall, arrays: Arrays) -> calls.KernelCall:
    """`arrays` has each slot's operand, if it has one."""
    wrappers.require_revision(call.source, call.revision)
    values = [
        slot.value if isinstance(slot, Static) else Output(slot.shape, slot.dtype) if array is None else array
        for slot, array in zip(call.slots, arrays, strict=True)
    ]
    updated = [i for i, slot in enumerate(call.slots) if isinstance(slot, Result) and slot.number is not None]
    flat = Call.flat(wrappers.grid_function(call.kernel, call.grids), call.kernel, values, updated)
    return calls.KernelCall(*flat, gpu=0 if jax.default_backend() == "gpu" else None)


def _launch(grid: Any, kernel: Any, values: Sequence[Any], updated: Any) -> list[Any]:
    return list(operands.call(Call.flat(grid, kernel, values, updated)))


ad.primitive_jvps[primitive.call_p] = _differentiate_call


def with_rules(application: Application, arrays: Arrays) -> list[Any]:
    """The op's results, which JAX differentiates by the op's own rules if it has any."""
    if not (application.has_rules and any(isinstance(array, jax.core.Tracer) for array in arrays)):
        return application.evaluate(arrays)

    def differentiate(arrays: Arrays, tangents: Arrays) -> tuple[list[Any], list[Any]]:
        arrays = _as_jax_arrays(arrays)
        if is_deferred:
            refuse_closure(arrays)
        results: Any = function(*arrays)  # not the plain forward, so that a second derivative finds the rules too
        rules = _Rules(application, len(arrays), [jax.typeof(result) for result in results])
        residuals = [*arrays, *(results if application.needs_results else ())]
        found = linear.tangents_of(application.op.__name__, results, residuals, tangents, rules.push, rules.pull)
        return results, [SymbolicZero(each.aval) if isinstance(each, ad.Zero) else each for each in found]

    def forward(*arrays: Any) -> list[Any]:
        if not (results := application.forward(_as_jax_arrays(arrays))):
            _refuse_numpy_results(application)
        return results

    def refuse_closure(arrays: Arrays, only_differentiated: bool = False) -> None:
        closed_over = [each for each in jax.make_jaxpr(forward)(*arrays).consts if _belongs_to(trace, each)]
        if any(hasattr(each, "tangent") or not only_differentiated for each in closed_over):
            raise _closure_error(application)

    with take_current_trace() as trace:
        is_bypassed = not any(_belongs_to(trace, each) for each in arrays)
    if is_bypassed and any(isinstance(each, DynamicJaxprTracer) for each in arrays):
        refuse_closure(arrays, only_differentiated=True)  # its tracer would be left in a jaxpr
    forward.__name__ = application.op.__name__
    function: Any = jax.custom_jvp(forward)
    function.defjvp(differentiate, symbolic_zeros=True)
    is_deferred = False
    try:
        results = list(function(*avals.varying_alike(arrays)))
    except jax.errors.UnexpectedTracerError as error:
        raise _closure_error(application) from error
    is_deferred = True  # under `jit`, `scan` or `checkpoint`, JAX differentiates once their trace has ended
    return results


def _as_jax_arrays(primals: Arrays) -> Arrays:
    """Outside `jit`, JAX hands a NumPy array or a number on as it is. What came of that would count as a constant."""
    return list(map(operands.as_array, primals))


def _refuse_numpy_results(application: Application) -> None:
    """JAX would take them for constants."""
    for value in containers.leaves([application.result([])]):
        if isinstance(value, np.ndarray | np.generic) and jnp.issubdtype(value.dtype, jnp.inexact):
            raise TypeError(
                f"Op '{application.op.__name__}' must return JAX's arrays for its rule to apply, not NumPy's"
            )


def _belongs_to(trace: object, array: Any) -> bool:
    return isinstance(array, jax.core.Tracer) and array._trace is trace


def _closure_error(application: Application) -> TypeError:
    return TypeError(
        f"Op '{application.op.__name__}' has its own rule and closes over a traced array, "
        "so JAX cannot differentiate it. Pass the array as an argument"
    )


class _Rules:
    """An op's rules, as `linear` takes them. One that the op lacks is the transpose of the other."""

    def __init__(self, application: Application, array_count: int, result_types: Sequence[Any]) -> None:
        self._application, self._count, self._result_types = application, array_count, result_types

    def push(self, residuals: Arrays, tangents: Arrays) -> Arrays:
        arrays, results = residuals[: self._count], residuals[self._count :]
        is_float = list(map(avals.is_differentiable, self._result_types))
        if self._application.op.forward_rule is None:
            is_active = [each is not None for each in tangents]
            zeros = _filled([None] * len(is_float), self._result_types)
            return linear.vjp_of(lambda given: self._gradients(residuals, given, is_active), zeros, tangents, is_float)
        shapes = [each.shape if flag else None for each, flag in zip(self._result_types, is_float, strict=True)]
        found = self._application.jvp(arrays, results, _filled(tangents, map(jax.typeof, arrays)), shapes)
        return _filled(found, self._result_types)

    def pull(self, residuals: Arrays, cotangents: Arrays, needed: Sequence[bool]) -> Arrays:
        if self._application.op.backward_rule is not None:
            return self._gradients(residuals, cotangents, needed)
        zeros = _filled([None] * self._count, map(jax.typeof, residuals[: self._count]))
        with transposing_forward_rule():
            return linear.vjp_of(lambda given: self.push(residuals, given), zeros, cotangents, needed)

    def _gradients(self, residuals: Arrays, cotangents: Arrays, needed: Sequence[bool]) -> Arrays:
        arrays, results = residuals[: self._count], residuals[self._count :]
        given = _conjugated(_filled(cotangents, self._result_types))
        found = _conjugated(self._application.backward(arrays, results, given, needed))
        return linear.spread(
            _filled(linear.select(found, needed), map(jax.typeof, linear.select(arrays, needed))), needed
        )


def _conjugated(gradients: Arrays) -> list[Any]:
    """JAX's complex gradients are the conjugates of ours, which are PyTorch's."""
    return [jnp.conj(each) if each is not None and jnp.iscomplexobj(each) else each for each in gradients]


def _filled(derivatives: Arrays, types: Any) -> list[Any]:
    """With zeros for None, except where the type has no derivative."""
    return [
        avals.conformed(derivative, each.to_tangent_aval()) if jnp.issubdtype(each.dtype, jnp.inexact) else None
        for derivative, each in zip(derivatives, types, strict=True)
    ]
