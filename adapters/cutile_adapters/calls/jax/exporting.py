"""A call in a file of `jax.export`: a custom call that holds the kernel's IR, and is compiled where it first runs.

Extents may be symbolic, so the call holds none. The handler reads them off its buffers, and each grid off the shape
of one more operand, which is empty. It then asks `_plan_for_shapes` for an ordinary plan, once for each set of shapes.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from cutile.ir.serialization import from_json, to_json
from cutile.portable import exporting, symbolic, wrappers
from cutile.runtime.native import warm, xla
from cutile.tune.autotuned import candidates_of
from cutile_adapters.calls.jax import plans
from cutile_adapters.calls.jax.static import Operand, Result, Static, StaticCall

TARGET = "cutile_exported"

_VERSION = 1
_DIGEST_BYTES = 32  # the handler finds its plans by the attribute's first bytes


@dataclass(frozen=True)
class ArraySlot:
    dtype: str
    operand: int | None
    is_result: bool = False


def lower(context: Any, *operands: Any, call: StaticCall) -> Any:
    from jax._src.export._export import _CUSTOM_CALL_TARGETS_GUARANTEED_STABLE

    # JAX exports only calls whose format will stay readable. Ours is versioned, but there is no public way to say so.
    _CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.add(TARGET)
    _require_static_extents(call)
    exported = exporting.export(call.kernel, call.stand_ins())
    slots = tuple(_without_shape(call.slots[position]) for position in exported.arguments)
    body = json.dumps({"cutile_call": _VERSION, "kernel": exported.text, "slots": to_json(slots)})
    attribute = hashlib.sha256(body.encode()).hexdigest()[:_DIGEST_BYTES] + body
    aliases = {result.number: position for position, result in enumerate(call.results) if result.number is not None}
    types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in call.results]
    function: Callable[..., Any] = jax.ffi.ffi_call(
        TARGET, types, input_output_aliases=aliases, has_side_effect=not call.results
    )

    def with_grids(*arrays: Any) -> Any:
        grids = (jnp.zeros((0, *call.grids[position]), jnp.int8) for position in exported.candidates)
        return function(*arrays, *grids, plan=attribute)

    return mlir.lower_fun(with_grids, multiple_results=True)(context, *operands)


def _require_static_extents(call: StaticCall) -> None:
    for parameter, slot in zip(wrappers.given_parameters(call.kernel), call.slots, strict=False):
        shape = () if isinstance(slot, Static) else slot.shape
        for extent in filter(
            symbolic.is_symbolic, (shape[i] for i in exporting.static_axes(parameter.annotation, len(shape)))
        ):
            raise TypeError(
                f"{call.subject(parameter.name)} is annotated static where its extent, {extent}, is symbolic"
            )


def _without_shape(slot: Operand | Result | Static) -> Any:
    if isinstance(slot, Static):
        return slot.value.item() if isinstance(slot.value, np.generic) else slot.value
    return ArraySlot(slot.dtype.name, slot.number, isinstance(slot, Result))


def _plan_for_shapes(
    attribute: bytes, operands: Sequence[tuple[int, ...]], results: Sequence[tuple[int, ...]], on_gpu: bool
) -> bytes:
    facts = json.loads(attribute[_DIGEST_BYTES:])
    if facts["cutile_call"] != _VERSION:
        raise ValueError("This function was exported by a later version of cutile; upgrade it")
    kernel, remaining = exporting.load(facts["kernel"]), iter(results)

    def with_shape(slot: Any) -> Operand | Result | Static:
        if not isinstance(slot, ArraySlot):
            return Static.of(slot)
        if slot.is_result:
            return Result(next(remaining), jnp.dtype(slot.dtype), slot.operand)
        assert slot.operand is not None
        return Operand(slot.operand, operands[slot.operand], jnp.dtype(slot.dtype))

    grids = tuple(warm.read_grid(shape[1:]) for shape in operands[-len(candidates_of(kernel)) :])
    call = StaticCall.of(kernel, grids, tuple(map(with_shape, from_json(facts["slots"], [ArraySlot]))))
    return plans.plan_for(call, len(operands), plans.first_gpu() if on_gpu else None)


xla.set_planner(_plan_for_shapes)
jax.ffi.register_ffi_target(TARGET, xla.EXPORTED_CPU_HANDLER, platform="cpu")
jax.ffi.register_ffi_target(TARGET, dict.fromkeys(("initialize", "execute"), xla.EXPORTED_GPU_HANDLER), platform="CUDA")
