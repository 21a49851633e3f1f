"""The JAX primitive of a kernel's call, and its rules. It is lowered to a custom call of our native handlers."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive, no_effects
from jax.interpreters import batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from cutile.portable import wrappers
from cutile.runtime.native import xla
from cutile_adapters.calls.jax import avals, exporting, plans
from cutile_adapters.calls.jax.static import Operand, Result, Static, StaticCall

TARGET = "cutile_launch"

call_p = Primitive("cutile_call")
call_p.multiple_results = True


def bind(call: StaticCall, operands: Sequence[Any]) -> Sequence[jax.Array]:
    results: Sequence[jax.Array] = call_p.bind(*operands, call=call)
    return results


@wrappers.remembered
def _jitted(call: StaticCall) -> Any:
    def cutile_call(*operands: Any) -> Sequence[jax.Array]:
        return bind(call, operands)

    return jax.jit(cutile_call)


def _run_eagerly(*operands: Any, call: StaticCall) -> Any:
    with jax.disable_jit(False):
        return _jitted(call)(*operands)


def _result_types(*operands: Any, call: StaticCall) -> tuple[list[Any], Any]:
    """Under `shard_map` the results vary as the operands do. Elsewhere XLA gives each device the whole call."""
    placement: dict[str, Any] = {}
    if operands:
        mesh = next(
            (each.sharding.mesh for each in operands if not each.sharding.mesh.empty), operands[0].sharding.mesh
        )
        placement = {"sharding": NamedSharding(mesh, PartitionSpec()), "manual_axis_type": operands[0].manual_axis_type}
    types = [jax.core.ShapedArray(each.shape, each.dtype, **placement) for each in call.results]
    return types, no_effects if types else _SIDE_EFFECTS


# A kernel with no outputs is there to print or to assert, so it must not be dropped. JAX exports no such effect.
with jax.core.eval_context():
    _SIDE_EFFECTS = jax.make_jaxpr(jax.ffi.ffi_call(TARGET, (), has_side_effect=True))().effects


def _lower(context: Any, *operands: Any, call: StaticCall, on_gpu: bool) -> Any:
    if context.module_context.lowering_parameters.for_export:
        return exporting.lower(context, *operands, call=call)
    plan = plans.plan_for(call, len(operands), plans.first_gpu() if on_gpu else None)
    aliases = {result.number: position for position, result in enumerate(call.results) if result.number is not None}
    rule = jax.ffi.ffi_lowering(TARGET, operand_output_aliases=aliases, has_side_effect=not call.results)
    return rule(context, *operands, plan=plan)


def _add_batch_axis(operands: Sequence[Any], axes: Sequence[int | None], *, call: StaticCall) -> tuple[Any, list[int]]:
    updated = {result.number for result in call.results}
    is_mapped = [axis is not None or number in updated for number, axis in enumerate(axes)]
    operands, (extent, mesh, mesh_axes) = avals.batch_first(operands, axes, is_mapped)
    if mesh_axes:
        return _on_shards(call, operands, is_mapped, mesh, mesh_axes), [0] * len(call.results)

    def gains_axis(slot: Operand | Result | Static) -> bool:
        return isinstance(slot, Result) or (isinstance(slot, Operand) and is_mapped[slot.number])

    def widened(slot: Any) -> Any:
        return dataclasses.replace(slot, shape=(extent, *slot.shape)) if gains_axis(slot) else slot

    if found := wrappers.batched(call.kernel, call.grids, list(map(gains_axis, call.slots)), extent):
        batch = dataclasses.replace(call, kernel=found[0], grids=tuple(found[1]), slots=tuple(map(widened, call.slots)))
        return bind(batch, operands), [0] * len(call.results)
    return _in_turn(call, operands, is_mapped), [0] * len(call.results)


def _on_shards(call: StaticCall, operands: Sequence[Any], is_mapped: Sequence[bool], mesh: Any, mesh_axes: Any) -> Any:
    """Examples are independent, so each device runs those that it has."""

    def own_examples(*shards: Any) -> Any:
        in_axes = [0 if flag else None for flag in is_mapped]
        return jax.vmap(functools.partial(bind, call), (in_axes,))(avals.varying_alike(shards))

    spec, names = PartitionSpec(mesh_axes), {mesh_axes} if isinstance(mesh_axes, str) else set(mesh_axes)
    specs = tuple(spec if flag else PartitionSpec() for flag in is_mapped)
    return jax.shard_map(own_examples, mesh=mesh, in_specs=specs, out_specs=spec, axis_names=names)(*operands)


def _in_turn(call: StaticCall, operands: Sequence[Any], is_mapped: Sequence[bool]) -> Any:
    def example(mapped: dict[int, Any]) -> Sequence[jax.Array]:
        return bind(call, [mapped.get(number, operand) for number, operand in enumerate(operands)])

    return jax.lax.map(example, {number: operand for number, operand in enumerate(operands) if is_mapped[number]})


call_p.def_impl(_run_eagerly)
call_p.def_effectful_abstract_eval(_result_types)
batching.primitive_batchers[call_p] = _add_batch_axis
mlir.register_lowering(call_p, functools.partial(_lower, on_gpu=False), platform="cpu")
mlir.register_lowering(call_p, functools.partial(_lower, on_gpu=True), platform="cuda")
jax.ffi.register_ffi_target(TARGET, xla.CPU_HANDLER, platform="cpu")
jax.ffi.register_ffi_target(TARGET, {"initialize": xla.GPU_HANDLER, "execute": xla.GPU_HANDLER}, platform="CUDA")
