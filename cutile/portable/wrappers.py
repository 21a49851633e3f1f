"""Kernels that are derived from another's IR to take their arguments in another form. Each is made once."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from cutile import ir
from cutile.base.constraints import ArrayConstraint, DataclassConstraint, ScalarConstraint, TupleConstraint
from cutile.compiler.definition import Constraints, KernelParameter, binary_parameters
from cutile.language.annotations import Annotation, ArrayAnnotation, ConstantAnnotation, TupleAnnotation
from cutile.passes.batching import BatchAxis, add_batch
from cutile.passes.scalars_in_memory import load_scalars_from_memory
from cutile.portable import symbolic
from cutile.runtime import leaves, signatures
from cutile.runtime.kernel import kernel as Kernel
from cutile.tune.autotuned import Autotuned, candidates_of

AnyKernel = Kernel | Autotuned

_Function = TypeVar("_Function", bound=Callable[..., Any])

_REMEMBERED_CALLS = 256


def remembered(function: _Function) -> _Function:
    """`lru_cache` for a function of a kernel, or of what has one as its `source`. The cache dies with the kernel."""
    name = f"cache of {function.__module__}.{function.__name__}"

    @functools.wraps(function)
    def lookup(first: Any, *others: Any) -> Any:
        caches = vars(getattr(first, "source", first))
        cache = caches.get(name) or caches.setdefault(name, functools.lru_cache(_REMEMBERED_CALLS)(function))
        return cache(first, *others)

    return cast(_Function, lookup)


def revision_of(kernel: AnyKernel) -> int:
    return (kernel.base if isinstance(kernel, Autotuned) else kernel).revision()


def require_revision(kernel: AnyKernel, revision: int) -> None:
    """A derivative is compiled after the call that it belongs to, but must be that of the same code."""
    if revision_of(kernel) != revision:
        raise RuntimeError(
            f"A global or a helper that kernel '{kernel.__name__}' reads has changed since this call was run or "
            "traced, so its derivative would be wrong. Run or trace it again, or pass the value as an argument"
        )


def given_parameters(kernel: AnyKernel) -> list[KernelParameter]:
    """Those that a call gives arguments for: all but the tuned ones."""
    tuned = vars(candidates_of(kernel)[0].config)
    return [parameter for parameter in kernel.definition.parameters if parameter.name not in tuned]


def grid_function(kernel: AnyKernel, grids: Sequence[Any]) -> Any:
    """The inverse of `grids_of`."""
    if not isinstance(kernel, Autotuned):
        return grids[0]
    by_identity = {id(each.config): grid for each, grid in zip(candidates_of(kernel), grids, strict=True)}
    return lambda config: by_identity[id(config)]


def _derive(
    kernel: AnyKernel,
    change_ir: Callable[[Constraints], ir.Kernel],
    parameters: Sequence[KernelParameter],
    restore: Callable[[Sequence[Any]], Sequence[Any]],
) -> AnyKernel:
    """`restore` makes stand-ins for the original's arguments from the new kernel's, for the tuner's `key`."""
    if isinstance(kernel, Autotuned):
        return kernel.with_base(kernel.base.derive(kernel.__name__, change_ir, parameters), restore)
    return kernel.derive(kernel.__name__, change_ir, parameters)


# A parameter for each leaf


@remembered
def flattened(kernel: AnyKernel, skeleton: leaves.Skeleton) -> tuple[AnyKernel, leaves.Skeleton]:
    """A kernel that takes the items of tuples and dataclasses one by one, and the new skeleton. Lists still nest."""
    assert skeleton is not None
    parts = dict(zip((each.name for each in given_parameters(kernel)), skeleton[2], strict=False))
    if all(part is None or part[0] is list for part in parts.values()):
        return kernel, skeleton
    original = kernel.definition
    spread = {each.name: list(_spread(kernel, each, parts.get(each.name))) for each in original.parameters}
    flat = tuple, (), tuple(part for name in parts for _, part in spread[name])

    def change_ir(constraints: Constraints) -> ir.Kernel:
        remaining = iter(constraints)
        return original.build_ir([_nested(parts.get(each.name), remaining) for each in original.parameters])

    parameters = [parameter for items in spread.values() for parameter, _ in items]
    return _derive(kernel, change_ir, parameters, lambda args: leaves.rebuild(skeleton, leaves.flatten(args)[0])), flat


def _spread(
    kernel: AnyKernel, parameter: KernelParameter, skeleton: leaves.Skeleton
) -> Iterator[tuple[KernelParameter, leaves.Skeleton]]:
    if skeleton is None or skeleton[0] is list:
        yield parameter, skeleton
        return
    cls, _, parts = skeleton
    if cls is dict:
        raise TypeError(f"Argument '{parameter.name}' of kernel '{kernel.__name__}' is a dict; pass a tuple")
    labels = [f"[{i}]" for i in range(len(parts))] if cls is tuple else [f".{n}" for n in signatures.field_names(cls)]
    for position, (label, part) in enumerate(zip(labels, parts, strict=True)):
        item = KernelParameter(parameter.name + label, _item_annotation(parameter.annotation, position))
        yield from _spread(kernel, item, part)


def _item_annotation(annotation: Annotation, position: int) -> Annotation:
    if isinstance(annotation, TupleAnnotation):
        return next(iter(annotation.items[0 if annotation.repeats else position :]), None)
    return annotation if isinstance(annotation, ConstantAnnotation) else None


def _nested(skeleton: leaves.Skeleton, constraints: Iterator[Any]) -> Any:
    if skeleton is None or skeleton[0] is list:
        return next(constraints)
    items = [_nested(part, constraints) for part in skeleton[2]]
    return TupleConstraint(items) if skeleton[0] is tuple else DataclassConstraint(skeleton[0], items)


# Scalars that only the device knows


@remembered
def with_scalars_in_memory(kernel: AnyKernel, scalars: tuple[tuple[str, ScalarConstraint], ...]) -> AnyKernel:
    """A flat kernel, but with an array in the place of each of these parameters; see `load_scalars_from_memory`."""
    original, by_name = kernel.definition, dict(scalars)
    parameters = [KernelParameter(each.name) if each.name in by_name else each for each in original.parameters]
    given = [by_name.get(each.name) for each in given_parameters(kernel)]

    def change_ir(constraints: Constraints) -> ir.Kernel:
        pairs = list(zip(parameters, constraints, strict=True))
        program = original.build_ir([by_name.get(each.name, known) for each, known in pairs])
        arrays = {each.name: binary_parameters([each], [known]) for each, known in pairs if each.name in by_name}
        load_scalars_from_memory(program, arrays)
        return program

    def restore(args: Sequence[Any]) -> Sequence[Any]:
        return [value if scalar is None else _one(scalar) for value, scalar in zip(args, given, strict=False)]

    return _derive(kernel, change_ir, parameters, restore)


def _one(scalar: ScalarConstraint) -> float:
    return 1.0 if scalar.dtype.is_float else 1 if scalar.dtype.is_integer else True


# Batches


def batched(
    kernel: AnyKernel, grids: Sequence[tuple[Any, Any, Any]], mapped: Sequence[bool], extent: Any
) -> tuple[AnyKernel, list[tuple[Any, Any, Any]]] | None:
    """A flat kernel for a batch of examples, and its grids. Each mapped argument gains a leading axis.

    None means that no axis of the grid has room. The last is best: each example's blocks then start together, and
    share the cache as they would alone. Only the first has room for a batch of unknown size.
    """
    for axis in (0,) if symbolic.is_symbolic(extent) else (2, 1, 0):
        larger: list[Any] = [(*grid[:axis], grid[axis] * extent, *grid[axis + 1 :]) for grid in grids]
        if all(map(_has_room, larger)):
            fills_axis = all(not symbolic.is_symbolic(grid[axis]) and grid[axis] == 1 for grid in grids)
            return _batched(kernel, tuple(mapped), axis, fills_axis), larger
    return None


def _has_room(grid: Sequence[Any]) -> bool:
    try:
        symbolic.read_grid(grid)
    except ValueError:
        return False
    return True


@remembered
def _batched(kernel: AnyKernel, mapped: tuple[bool, ...], grid_axis: int, fills_grid_axis: bool) -> AnyKernel:
    original = kernel.definition
    names = {each.name for each, is_mapped in zip(given_parameters(kernel), mapped, strict=False) if is_mapped}
    parameters = [_with_leading_axis(each) if each.name in names else each for each in original.parameters]

    def change_ir(constraints: Constraints) -> ir.Kernel:
        pairs = list(zip(parameters, constraints, strict=True))
        program = original.build_ir([_one_example(known) if each.name in names else known for each, known in pairs])
        prologue = ir.Builder(ir.Block(), program.location)
        axes = dict(_declare_batch_axis(program, prologue, each, known) for each, known in pairs if each.name in names)
        add_batch(program, prologue, axes, grid_axis, fills_grid_axis=fills_grid_axis)
        return program

    def restore(args: Sequence[Any]) -> Sequence[Any]:
        pairs = enumerate(zip(args, mapped, strict=False))
        return [leaves.stand_in(i, value.shape[1:], value.dtype) if flag else value for i, (value, flag) in pairs]

    return _derive(kernel, change_ir, parameters, restore)


def _with_leading_axis(parameter: KernelParameter) -> KernelParameter:
    if not isinstance(annotation := parameter.annotation, ArrayAnnotation):
        return parameter
    shape_axes, stride_axes = (
        tuple(axis + (axis >= 0) for axis in axes)
        for axes in (annotation.static_shape_dims, annotation.static_stride_dims)
    )
    shifted = dataclasses.replace(annotation, static_shape_dims=shape_axes, static_stride_dims=stride_axes)
    return dataclasses.replace(parameter, annotation=shifted)


def _one_example(batch: Any) -> ArrayConstraint:
    """It keeps the batch's alignment, which describes the pointer parameter, not an example's own address."""
    per_axis = "stride_lower_bound_incl", "stride_constant", "shape_constant", "stride_divisible_by"
    facts = {name: getattr(batch, name)[1:] for name in (*per_axis, "shape_divisible_by")}
    wide_axes = tuple(axis - 1 for axis in batch.wide_axes if axis)
    example: ArrayConstraint = dataclasses.replace(batch, ndim=batch.ndim - 1, wide_axes=wide_axes, **facts)
    return example


def _declare_batch_axis(
    program: ir.Kernel, prologue: ir.Builder, parameter: KernelParameter, batch: Any
) -> tuple[ir.Value, BatchAxis]:
    """Puts an extent and a stride in front of an array's own."""
    _, extent, *others = binary_parameters([parameter], [batch])
    stride = others[batch.ndim - 1]
    start = next(i for i, each in enumerate(program.parameters) if each.argument == parameter.name)
    binary = list(program.parameters)
    binary.insert(start + batch.ndim, stride)
    binary.insert(start + 1, extent)
    program.parameters = tuple(binary)
    values = [
        declared.value if constant is None else prologue.constant(constant, declared.value.dtype)
        for declared, constant in ((extent, batch.shape_constant[0]), (stride, batch.stride_constant[0]))
    ]
    return binary[start].value, BatchAxis(*values)
