"""Runs an op on each device's shards, along its independent axes.

On a mesh with explicit axes the shardings are in the arrays' types, and the op becomes a `shard_map`. On an automatic
mesh only XLA knows them, so the op becomes a primitive that XLA's partitioner calls back for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from cutile.portable.axes import Axes, Names, check_results
from cutile_adapters.calls.jax import avals, linear
from cutile_adapters.calls.jax.linear import Arrays

Function = Callable[[Arrays], list[Any]]

Assignment = dict[str, tuple[str, ...]]
"""For each independent axis that is sharded, the axes of the mesh that it is spread over."""

_sharded_p = Primitive("cutile_sharded")
_sharded_p.multiple_results = True


@dataclass(frozen=True, eq=False)
class _Sharded:
    """A result that lacks an independent axis, as the gradient of a weight does, is summed along it."""

    name: str
    function: Function
    axes: Axes
    result_types: Sequence[Any]

    def __repr__(self) -> str:
        return self.name

    def on_one_shard(self, assignment: Assignment, *arrays: Any) -> list[Any]:
        summed = (
            tuple(axis for name, mesh_axes in assignment.items() if name not in names for axis in mesh_axes)
            for names in self.axes.results
        )
        return [
            jax.lax.psum(each, over) if over else each for each, over in zip(self.function(arrays), summed, strict=True)
        ]


def on_shards(name: str, function: Function, axes: Axes, arrays: Arrays) -> list[Any]:
    def checked(arrays: Arrays) -> list[Any]:
        results = function(arrays)
        check_results(name, axes, [each.shape for each in arrays], [each.shape for each in results])
        return results

    types = [jax.typeof(array) for array in arrays]
    if explicit := [each.sharding for each in types if any(each.sharding.spec)]:
        assignment = _assign(axes.arguments, types)
        specs = [_spec(names, assignment) for names in axes.arguments]
        arrays = [jax.reshard(array, explicit[0].update(spec=spec)) for array, spec in zip(arrays, specs, strict=True)]
        manual = frozenset(axis for mesh_axes in assignment.values() for axis in mesh_axes)
        return _shard_map(lambda *shards: checked(shards), explicit[0].mesh, axes, assignment, arrays, manual)
    if jax.device_count() == 1 or any(each.sharding.mesh.manual_axes for each in types):
        return checked(arrays)
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return _run_eagerly(*arrays, sharded=_Sharded(name, checked, axes, ()))
    return _bind(_Sharded(name, checked, axes, jax.make_jaxpr(checked)(list(arrays)).out_avals), arrays)


def _assign(terms: Sequence[Names], arrays: Arrays) -> Assignment:
    """Each independent axis is sharded as it is in the first array that shards it evenly."""
    assignment: Assignment = {}
    for names, array in zip(terms, arrays, strict=True):
        for name, extent, entry in zip(names, array.shape, getattr(array.sharding, "spec", ()), strict=False):
            mesh_axes = (entry,) if isinstance(entry, str) else tuple(entry or ())
            is_free = name not in assignment and not any(set(mesh_axes) & set(each) for each in assignment.values())
            if name and mesh_axes and is_free and not any(extent % array.sharding.mesh.shape[a] for a in mesh_axes):
                assignment[name] = mesh_axes
    return assignment


def _spec(names: Names, assignment: Assignment) -> PartitionSpec:
    return PartitionSpec(*(name and assignment.get(name) for name in names))


def _shard_map(
    function: Any, mesh: Any, axes: Axes, assignment: Assignment, arrays: Arrays, manual: frozenset[str] | None
) -> list[Any]:
    """With `manual` None it is not to be differentiated, and the function itself sums what must be summed."""
    if not assignment:
        return list(function(*arrays))
    inputs, outputs = ([_spec(names, assignment) for names in terms] for terms in axes)
    options: dict[str, Any] = {"check_vma": False} if manual is None else {"axis_names": manual}
    return list(jax.shard_map(function, mesh=mesh, in_specs=tuple(inputs), out_specs=outputs, **options)(*arrays))


def _bind(sharded: _Sharded, arrays: Arrays) -> list[Any]:
    from jax._src.dispatch import prim_requires_devices_during_lowering

    # Both may be lowered to `custom_partitioning`, which needs to know the devices.
    prim_requires_devices_during_lowering.update((_sharded_p, linear.linear_p))
    return list(_sharded_p.bind(*arrays, sharded=sharded))


def _run_eagerly(*arrays: Any, sharded: _Sharded) -> list[Any]:
    assignment = _assign(sharded.axes.arguments, arrays)
    mesh = next((array.sharding.mesh for array in arrays if isinstance(array.sharding, NamedSharding)), None)
    return _shard_map(
        lambda *shards: sharded.on_one_shard(assignment, *shards), mesh, sharded.axes, assignment, arrays, None
    )


def _lower(context: Any, *operands: Any, sharded: _Sharded) -> Any:
    def whole(*arrays: Any) -> list[Any]:
        return sharded.function(arrays)

    def partition(mesh: Any, arguments: Arrays, results: Arrays) -> Any:
        assignment = _assign((*sharded.axes.arguments, *sharded.axes.results), (*arguments, *results))
        inputs, outputs = ([NamedSharding(mesh, _spec(names, assignment)) for names in terms] for terms in sharded.axes)
        return mesh, lambda *shards: sharded.on_one_shard(assignment, *shards), outputs, tuple(inputs)

    function: Any = whole
    if not context.module_context.lowering_parameters.for_export:  # a file cannot hold the callback
        function = custom_partitioning(whole)
        function.def_partition(partition, sharding_rule=_shardy_rule(sharded.axes))
    return mlir.lower_fun(function, multiple_results=True)(context, *operands)


def _shardy_rule(axes: Axes) -> SdyShardingRule:
    """Each axis that stays whole is a factor of its own, so that no sharding spreads through it."""
    whole: list[str] = []

    def factor(name: str | None) -> str:
        if name is None:
            whole.append(f"whole{len(whole)}")
        return whole[-1] if name is None else "axis_" + "".join(each if each.isalnum() else "_" for each in name)

    inputs, outputs = (tuple(ArrayMapping(*map(factor, names)) for names in terms) for terms in axes)
    return SdyShardingRule(inputs, outputs, need_replication_factors=tuple(whole))


def _differentiate(arrays: Arrays, tangents: Arrays, *, sharded: _Sharded) -> tuple[list[Any], list[Any]]:
    """Each derivative is a sharded function too, of the arrays and of the derivatives that it is given."""
    count, (arguments, results) = len(arrays), sharded.axes
    is_float = list(map(avals.is_differentiable, sharded.result_types))
    types = [jax.typeof(array) for array in arrays]

    def derivative(function: Function, axes: Axes, result_types: Arrays, arrays: Arrays, given: Arrays) -> list[Any]:
        is_given = [each is not None for each in given]
        whole_axes = Axes((*arguments, *linear.select(axes.arguments, is_given)), axes.results)

        def spread_out(shards: Arrays) -> list[Any]:
            return function([*shards[:count], *linear.spread(shards[count:], is_given)])

        return _bind(
            _Sharded(sharded.name, spread_out, whole_axes, result_types), [*arrays, *linear.select(given, is_given)]
        )

    def push(arrays: Arrays, tangents: Arrays) -> list[Any]:
        def jvp(shards: Arrays) -> list[Any]:
            return linear.select(linear.jvp_of(sharded.function, shards[:count], shards[count:])[1], is_float)

        axes = Axes(arguments, tuple(linear.select(results, is_float)))
        return linear.spread(
            derivative(jvp, axes, linear.select(sharded.result_types, is_float), arrays, tangents), is_float
        )

    def pull(arrays: Arrays, cotangents: Arrays, needed: Sequence[bool]) -> list[Any]:
        def vjp(shards: Arrays) -> list[Any]:
            return linear.select(linear.vjp_of(sharded.function, shards[:count], shards[count:], needed), needed)

        axes = Axes(results, tuple(linear.select(arguments, needed)))
        return linear.spread(derivative(vjp, axes, linear.select(types, needed), arrays, cotangents), needed)

    found = _bind(sharded, arrays)
    return found, linear.tangents_of(sharded.name, found, arrays, tangents, push, pull)


def _add_batch_axis(operands: Arrays, axes: Sequence[int | None], *, sharded: _Sharded) -> tuple[Any, list[int]]:
    """The examples are independent too."""
    operands, batch_axis = avals.batch_first(operands, axes, [False] * len(axes))
    name = f"batch{max(map(len, sharded.axes.results), default=0)}."
    arguments = [
        names if axis is None else (name, *names) for names, axis in zip(sharded.axes.arguments, axes, strict=True)
    ]
    function = jax.vmap(sharded.function, ([None if axis is None else 0 for axis in axes],))
    batch = _Sharded(
        sharded.name,
        lambda shards: function(list(shards)),
        Axes(tuple(arguments), tuple((name, *names) for names in sharded.axes.results)),
        [batch_axis.in_front_of(each) for each in sharded.result_types],
    )
    return _bind(batch, operands), [0] * len(sharded.result_types)


_sharded_p.def_impl(_run_eagerly)
_sharded_p.def_abstract_eval(lambda *operands, sharded: sharded.result_types)
ad.primitive_jvps[_sharded_p] = _differentiate
batching.primitive_batchers[_sharded_p] = _add_batch_axis
mlir.register_lowering(_sharded_p, _lower)
