"""Brings arrays to the types that JAX demands on a mesh."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.interpreters import ad
from jax.sharding import PartitionSpec


def is_differentiable(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def varying_alike(arrays: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, makes each vary over every mesh axis that any does. The cast's transpose sums a gradient."""
    all_axes = frozenset[Any]().union(*(jax.typeof(array).manual_axis_type.varying for array in arrays))
    return [_varying(array, all_axes) for array in arrays]


def _varying(array: Any, axes: frozenset[Any]) -> Any:
    missing = axes - jax.typeof(array).manual_axis_type.varying
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


def gathered(array: Any) -> Any:
    """On a mesh with explicit axes, the array whole on every device."""
    sharding = jax.typeof(array).sharding
    return jax.reshard(array, sharding.update(spec=PartitionSpec())) if any(sharding.spec) else array


def conformed(derivative: Any, wanted: Any) -> Any:
    """A tangent or a gradient, of which None is zero, as an array of this abstract type."""
    if derivative is None:
        return ad.zeros_like_aval(wanted)
    array = _varying(jnp.asarray(derivative, wanted.dtype), wanted.manual_axis_type.varying)
    return array if jax.typeof(array).sharding.spec == wanted.sharding.spec else jax.reshard(array, wanted.sharding)


class BatchAxis(NamedTuple):
    extent: Any
    mesh: Any
    mesh_axes: Any
    """The explicit axes over which it is sharded, as an entry of a `PartitionSpec`."""

    def in_front_of(self, abstract: Any) -> Any:
        sharding = abstract.sharding.update(mesh=self.mesh, spec=PartitionSpec(self.mesh_axes, *abstract.sharding.spec))
        return abstract.update(shape=(self.extent, *abstract.shape), sharding=sharding)


def batch_first(
    operands: Sequence[Any], axes: Sequence[int | None], needed: Sequence[bool]
) -> tuple[list[Any], BatchAxis]:
    """Moves `vmap`'s axis to the front, and adds it where it is `needed`."""
    first, at = next((jax.typeof(each), axis) for each, axis in zip(operands, axes, strict=True) if axis is not None)
    batch = BatchAxis(first.shape[at], first.sharding.mesh, first.sharding.spec[at])

    def moved(operand: Any, axis: int | None, is_needed: bool) -> Any:
        if axis is not None or not is_needed:
            return operand if axis is None else jnp.moveaxis(operand, axis, 0)
        sharding = batch.in_front_of(jax.typeof(operand)).sharding if batch.mesh_axes else None
        return jax.lax.broadcast(operand, (batch.extent,), out_sharding=sharding)

    return list(map(moved, operands, axes, needed)), batch
