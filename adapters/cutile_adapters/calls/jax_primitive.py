"""The JAX primitive of a kernel's call, and its rules. It is lowered to a custom call of our native handlers."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, no_effects
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from cutile.portable.op import no_gradient
from cutile.runtime.native import warm, xla
from cutile_adapters.calls import jax_plans
from cutile_adapters.calls.jax_call import Batch, Call

TARGET = "cutile_launch"

_primitive = Primitive("cutile_call")
_primitive.multiple_results = True


def bind(call: Call, operands: Sequence[Any]) -> Sequence[jax.Array]:
    results: Sequence[jax.Array] = _primitive.bind(*operands, call=call)
    return results


@functools.lru_cache(maxsize=1024)
def _jitted(call: Call) -> Any:
    def cutile_call(*operands: Any) -> Sequence[jax.Array]:
        return bind(call, operands)

    return jax.jit(cutile_call)


def _run_eagerly(*operands: Any, call: Call) -> Any:
    with jax.disable_jit(False):
        return _jitted(call)(*operands)


def _result_types(*operands: Any, call: Call) -> tuple[list[Any], Any]:
    """Under `shard_map` the results vary as the operands do. Elsewhere XLA gives each device the whole call."""
    placement: dict[str, Any] = {}
    if operands:
        mesh = next(
            (each.sharding.mesh for each in operands if not each.sharding.mesh.empty), operands[0].sharding.mesh
        )
        placement = {"sharding": NamedSharding(mesh, PartitionSpec()), "manual_axis_type": operands[0].manual_axis_type}
    types = [jax.core.ShapedArray(call.batch.extents + each.shape, each.dtype, **placement) for each in call.results]
    return types, no_effects if types else _SIDE_EFFECTS


# A kernel with no outputs is there to print or to assert, so it must not be dropped. JAX exports no such effect.
with jax.core.eval_context():
    _SIDE_EFFECTS = jax.make_jaxpr(jax.ffi.ffi_call(TARGET, (), has_side_effect=True))().effects


def _lower(context: Any, *operands: Any, call: Call, on_gpu: bool) -> Any:
    plan = jax_plans.plan_for(call, len(operands), first_gpu() if on_gpu else None)
    aliases = {result.operand: number for number, result in enumerate(call.results) if result.operand is not None}
    rule = jax.ffi.ffi_lowering(TARGET, operand_output_aliases=aliases, has_side_effect=not call.results)
    return rule(context, *operands, plan=plan)


def first_gpu() -> int:
    """XLA compiles one executable for all of a process's GPUs, too."""
    return int(jax.local_devices(backend="cuda")[0].local_hardware_id)


def _add_batch_axis(operands: Sequence[Any], axes: Sequence[int | None], *, call: Call) -> tuple[Any, list[int]]:
    extent = next(operand.shape[axis] for operand, axis in zip(operands, axes, strict=True) if axis is not None)
    updated = {result.operand for result in call.results}
    is_mapped = [axis is not None or number in updated for number, axis in enumerate(axes)]
    operands = [
        (jax.lax.broadcast(operand, (extent,)) if axis is None else jnp.moveaxis(operand, axis, 0)) if flag else operand
        for operand, axis, flag in zip(operands, axes, is_mapped, strict=True)
    ]
    extents = (extent, *call.batch.extents)
    if (grid_axis := _axis_with_room(call, extents)) is None:
        return _in_turn(call, operands, is_mapped), [0] * len(call.results)
    inner_axes = call.batch.axes_by_operand or [()] * len(operands)
    axes_by_operand = tuple(
        (0,) * flag + tuple(axis + 1 for axis in inner) for flag, inner in zip(is_mapped, inner_axes, strict=True)
    )
    batched = dataclasses.replace(call, batch=Batch(extents, axes_by_operand, grid_axis))
    return bind(batched, operands), [0] * len(call.results)


def _axis_with_room(call: Call, extents: tuple[int, ...]) -> int | None:
    """The last is best: each example's blocks then start together, and share the cache as they would alone."""
    for axis in (2, 1, 0):
        try:
            for grid in call.grids:
                warm.read_grid(Batch(extents, grid_axis=axis).whole_grid(grid))
        except ValueError:
            continue
        return axis
    return None


def _in_turn(call: Call, operands: Sequence[Any], is_mapped: Sequence[bool]) -> Any:
    def example(mapped: dict[int, Any]) -> Sequence[jax.Array]:
        return bind(call, [mapped.get(number, operand) for number, operand in enumerate(operands)])

    return jax.lax.map(example, {number: operand for number, operand in enumerate(operands) if is_mapped[number]})


def _refuse_gradient(primals: Any, tangents: Any, *, call: Call) -> Any:
    if any(jnp.issubdtype(result.dtype, jnp.floating) for result in call.results):
        raise no_gradient(call.kernel.__name__)
    results = bind(call, primals)
    return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]


_primitive.def_impl(_run_eagerly)
_primitive.def_effectful_abstract_eval(_result_types)
batching.primitive_batchers[_primitive] = _add_batch_axis
ad.primitive_jvps[_primitive] = _refuse_gradient
mlir.register_lowering(_primitive, functools.partial(_lower, on_gpu=False), platform="cpu")
mlir.register_lowering(_primitive, functools.partial(_lower, on_gpu=True), platform="cuda")
jax.ffi.register_ffi_target(TARGET, xla.CPU_HANDLER, platform="cpu")
jax.ffi.register_ffi_target(TARGET, {"initialize": xla.GPU_HANDLER, "execute": xla.GPU_HANDLER}, platform="CUDA")
