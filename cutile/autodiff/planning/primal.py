"""The kernel that is to be differentiated, as IR that holds for any layout of its arrays."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cutile import ir
from cutile.autodiff.calculus.shifts import detach_shifts
from cutile.autodiff.program.arrays import Array, accesses, array_of, view_of
from cutile.autodiff.program.dataflow import drop, tidy
from cutile.autodiff.program.pointers import name_arrays
from cutile.base.constraints import (
    ArrayConstraint,
    ListConstraint,
    ParameterConstraint,
    ScalarConstraint,
)
from cutile.base.enums import PaddingMode
from cutile.base.location import Location
from cutile.ir import Block, Builder, Effect, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import Substitution, rewrite, substitute
from cutile.passes.absence import mask_absent_lanes
from cutile.passes.inline_code import use_fallbacks
from cutile.passes.scaled_mma import expand_scaled_mma
from cutile.runtime import signatures
from cutile.runtime.kernel import kernel as Kernel


@dataclass(frozen=True)
class Variant:
    """All that the IR depends on, besides the kernel. Positions count arguments with all containers opened."""

    constraints: tuple[ParameterConstraint, ...]
    list_lengths: tuple[int, ...]
    duplicates: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Primal:
    name: str
    location: Location
    backend: str | None
    body: Block
    """Transforms work on copies."""
    arguments: tuple[Value | None, ...]
    """For each position an `Array`, a scalar parameter, or None for a constant."""
    imaginary: Mapping[Value, Value]
    """A complex scalar is two parameters. This gives the second for the first."""

    @functools.cached_property
    def addressed(self) -> frozenset[Array]:
        """The arrays whose addresses the kernel computes itself. Their derivatives must be laid out as they are."""
        return frozenset(array for op in accesses(self.body) if not view_of(op) and (array := array_of(op)))

    @functools.cached_property
    def steering(self) -> frozenset[Value]:
        """The values that decide which elements are accessed."""
        roots = [value for op in self.body.walk() if isinstance(op, ir.ControlFlow) for value in op.steering]
        roots += [value for op in accesses(self.body) for value in op.operands() if not value.dtype.is_float]
        return frozenset(node for node in Dependencies(self.body).needed_by(roots) if isinstance(node, Value))


def build_primal(kernel: Kernel, variant: Variant) -> Primal:
    source = kernel.build_ir(variant.constraints)
    use_fallbacks(source)
    mask_absent_lanes(source)
    body, parameters = source.body, _Parameters(source, variant)
    for name, constraint in signatures.leaves(kernel.parameter_names, variant.constraints):
        parameters.declare(name, constraint)
    for position, original in variant.duplicates:
        parameters.merge(position, original)
    substitute(body, parameters.replacements)
    body.ops[:0] = parameters.prologue.block.ops

    drop(body, lambda op: op.effect is Effect.OBSERVABLE)  # the call itself has printed and asserted
    expand_scaled_mma(body)
    tidy(body)
    name_arrays(body, [each for each in parameters.arguments if isinstance(each, Array)], parameters.lists)
    rewrite(body, _settle_padding)
    for op in accesses(body):
        _restore_strides(op, parameters.static_strides)
    tidy(body)
    detach_shifts(body)
    return Primal(
        source.name, source.location, kernel.options.backend, body, tuple(parameters.arguments), parameters.imaginary
    )


class _Parameters:
    """Declares what stands for each binary parameter."""

    def __init__(self, source: ir.Kernel, variant: Variant) -> None:
        self.arguments: list[Value | None] = []
        self.replacements: Substitution = {}
        self.imaginary: dict[Value, Value] = {}
        self.lists: dict[Value, list[Array]] = {}
        self.static_strides: dict[Value, int] = {}
        self.prologue = Builder(Block(), source.location)
        self._words: Iterator[Value] = (parameter.value for parameter in source.parameters)
        self._lengths = iter(variant.list_lengths)

    def declare(self, name: str, constraint: ParameterConstraint) -> None:
        match constraint:
            case ArrayConstraint():
                array = self._array(name, constraint)
                self.replacements |= {next(self._words): word for word in (array, *array.extents, *array.strides)}
            case ListConstraint(element=element):
                table, length, count = next(self._words), next(self._words), next(self._lengths)
                self.lists[table] = [self._array(f"{name}[{i}]", element) for i in range(count)]
                self.replacements[length] = self.prologue.constant(count, length.dtype)
            case ScalarConstraint():
                self.arguments.append(real := next(self._words))
                if constraint.dtype.is_complex:
                    self.imaginary[real] = next(self._words)
            case _:
                self.arguments.append(None)

    def merge(self, position: int, original: int) -> None:
        duplicate, array = self.arguments[position], self.arguments[original]
        assert isinstance(duplicate, Array)
        assert isinstance(array, Array)
        pairs = zip(duplicate.extents + duplicate.strides, array.extents + array.strides, strict=True)
        same = {own: self.prologue.cast(other, own.dtype) for own, other in pairs}
        same[duplicate] = array
        self.replacements = {word: same.get(value, value) for word, value in self.replacements.items()}
        self.lists = {table: [array if a is duplicate else a for a in items] for table, items in self.lists.items()}
        self.arguments[position] = None

    def _array(self, name: str, constraint: ArrayConstraint) -> Array:
        array = Array.declare(name, constraint.dtype, constraint.ndim, constraint.index_dtype)
        strides = zip(array.strides, constraint.stride_constant, strict=True)
        self.static_strides |= {stride: constant for stride, constant in strides if constant is not None}
        self.arguments.append(array)
        return array


def _settle_padding(builder: Builder, op: ir.Op) -> None:
    """Default padding has had its masks, and must get no others once the kernel is derived."""
    if isinstance(op, ops.Load) and op.padding is PaddingMode.UNDETERMINED:
        op.padding = PaddingMode.ZERO
    elif isinstance(op, ops.Gather) and op.padding is None:
        op.padding = builder.constant(0, op.result.dtype, op.result.shape)


def _restore_strides(op: ops.Access, static_strides: Mapping[Value, int]) -> None:
    """Turns static strides back into parameters, since a derivative has strides of its own."""
    if isinstance(array := op.array.pointer, Array) and len(op.array.strides) == len(array.strides):
        own = tuple(array.strides[axis] for axis in op.array.axes or range(len(array.strides)))
        pairs = zip(op.array.strides, own, strict=True)
        if all(given is stride or ops.constant_of(given) == static_strides.get(stride, "") for given, stride in pairs):
            op.array = dataclasses.replace(op.array, strides=own)
