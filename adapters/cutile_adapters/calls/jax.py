"""JAX: from a call's arguments to the primitive's operands, and an op's backward as a `custom_vjp`."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from cutile.portable.call import Output
from cutile.portable.op import Application, op
from cutile.runtime.leaves import Skeleton
from cutile.runtime.native import warm
from cutile.tune.autotuned import grids_of
from cutile_adapters.calls.jax_call import Call, Operand, Result, Static, analyse
from cutile_adapters.calls.jax_primitive import bind


def call(
    grid: Any,
    kernel: Any,
    skeleton: Skeleton,
    values: Sequence[Any],
    like: object = None,
    updated: Collection[int] = (),
) -> Sequence[jax.Array]:
    """`updated` has the positions of the arrays that the kernel may write."""
    operands: list[jax.Array] = []
    operand_by_id: dict[int, int] = {}  # an array that is passed twice is one buffer, as it is in a launch
    results: list[Result] = []

    def add_operand(array: Any) -> int:
        operands.append(jnp.asarray(array))
        _require_static(operands[-1].shape)
        return len(operands) - 1

    def slot_for(position: int, value: Any) -> Operand | Result | Static:
        if isinstance(value, Output):
            shape, dtype = _shape_and_dtype(value)
            first_value = None if value.fill is None else add_operand(jnp.full(shape, value.fill, dtype))
            results.append(Result(shape, dtype, first_value))
            return results[-1]
        if not isinstance(value, jax.Array | np.ndarray):
            if position in updated:
                raise TypeError(f"InputOutput takes a JAX array, got {type(value).__name__}")
            return Static.of(value)
        number = operand_by_id.get(id(value))
        if number is None or (position in updated and any(result.operand == number for result in results)):
            number = add_operand(value)
            operand_by_id.setdefault(id(value), number)
        array = jax.typeof(operands[number])
        if position not in updated:
            return Operand(number, array.shape, array.dtype, array.weak_type, array.weak_type and not array.shape)
        results.append(Result(array.shape, array.dtype, number))
        return results[-1]

    slots = tuple(slot_for(position, value) for position, value in enumerate(values))
    grids = tuple(_read_grid(each) for each in grids_of(kernel, grid))
    return bind(analyse(Call(kernel, grids, skeleton, slots)), _varying_alike(operands))


def _shape_and_dtype(output: Output) -> tuple[tuple[int, ...], np.dtype[Any]]:
    _require_static(output.shape)
    dtype = output._numpy_dtype
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(f"JAX makes an output of {dtype} only after jax.config.update('jax_enable_x64', True)")
    return tuple(map(int, output._extents)), dtype


def _read_grid(grid: Any) -> tuple[int, int, int]:
    _require_static(grid)
    return warm.read_grid(grid)


def _require_static(extents: Any) -> None:
    for extent in extents if isinstance(extents, tuple | list) else (extents,):
        if jax.export.is_symbolic_dim(extent):
            raise NotImplementedError(f"Kernels cannot take the symbolic extent {extent}; export each shape on its own")
        if isinstance(extent, jax.core.Tracer):
            raise TypeError("A grid or a shape cannot be traced; compute it from shapes, or from static arguments")


def _varying_alike(arrays: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, makes each vary over every mesh axis that any does. The cast's transpose sums a gradient."""
    each_axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    all_axes = frozenset[Any]().union(*each_axes)
    return [
        array if axes == all_axes else jax.lax.pcast(array, tuple(all_axes - axes), to="varying")
        for array, axes in zip(arrays, each_axes, strict=True)
    ]


def tracked(values: Sequence[Any]) -> list[Any]:
    return [value for value in values if isinstance(value, jax.core.Tracer)]


def differentiably(op: op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    application, arrays = Application.of(op, args, kwargs, jax.Array)

    def forward(*primals: Any) -> tuple[Any, Any]:
        arrays = [primal.value for primal in primals]
        result = function(*arrays)  # and not the plain forward, so that a second derivative finds the backward too
        pull_back = partial(_gradients, application, [primal.perturbed for primal in primals])
        return result, jax.tree_util.Partial(pull_back, arrays, result if application.needs_result else None)

    function = jax.custom_vjp(lambda *arrays: application.forward(arrays))
    function.defvjp(forward, lambda pull_back, gradient: pull_back(gradient), symbolic_zeros=True)
    return function(*_varying_alike(arrays))


def _gradients(
    application: Application, perturbed: Sequence[bool], arrays: Sequence[Any], result: Any, gradient: Any
) -> tuple[Any, ...]:
    def instantiated(part: Any) -> Any:
        if part.dtype == jax.dtypes.float0:
            return None
        return jax.interpreters.ad.zeros_like_aval(part.aval) if isinstance(part, SymbolicZero) else part

    needed = [flag and jnp.issubdtype(array.dtype, jnp.inexact) for flag, array in zip(perturbed, arrays, strict=True)]
    found = application.backward(jax.tree.map(instantiated, gradient), result, arrays, needed)
    return tuple(
        None if part is None else _varying_alike([part.astype(array.dtype), array])[0]
        for part, array in zip(found, arrays, strict=True)
    )
