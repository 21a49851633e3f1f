"""How `ct.call` and ops run on tracers. This module is their `cutile.portable.frameworks.Framework`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cutile.autodiff import calls
from cutile.autodiff.tracing import array_kernels
from cutile.autodiff.tracing.tracers import (
    Number,
    Trace,
    Tracer,
    as_array,
    bind,
    copy_of,
    filled_like,
    innermost,
    is_array,
    is_inexact,
    matched,
)
from cutile.base.constraints import ScalarConstraint
from cutile.base.dtypes import float32, float64
from cutile.compiler.definition import KernelParameter
from cutile.language.annotations import ScalarAnnotation
from cutile.portable import containers, frameworks, wrappers
from cutile.portable.application import Application
from cutile.portable.call import Call, Output, updates
from cutile.portable.op import op
from cutile.runtime import leaves
from cutile.tune.autotuned import grids_of


def call(call: Call, like: Any) -> Sequence[Any]:
    for target in (call.values[i] for i in call.updated):
        if not isinstance(target, Tracer) and is_inexact(target):
            raise TypeError(
                "A kernel cannot update an array in place with what is being differentiated, unless that array is "
                "being differentiated too. Make it a differentiated argument, or use ct.Output with a fill"
            )
    overlaps = call.overlaps(Tracer, lambda a, b: a.memory is b.memory)  # every view of a tracer has all its elements
    results = list(_traced_call(_with_updated_apart(call), overlaps))
    for number, position in enumerate(call.result_positions):
        if isinstance(target := call.values[position], Tracer):
            results[number] = target.updated(results[number])
        elif not isinstance(target, Output):
            _keep_on_tapes(target, array_kernels.copied(target), call.values)
            array_kernels.assign(target, results[number])
            results[number] = target
    return results


def _with_updated_apart(call: Call) -> Call:
    """Two stand-ins, or one and a constant, may hold one array. An update of one must not reach the other."""
    copies = {
        id(target): array_kernels.converted(target, target.dtype)
        for target in (call.values[i] for i in call.updated)
        if any(value is not target and innermost(value) is innermost(target) for value in call.values)
    }
    return call._replace(values=[copies.get(id(value), value) for value in call.values])


def apply(of: op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not (of.forward_rule or of.backward_rule):
        return of.function(*args, **kwargs)
    given = [leaf for leaf in containers.leaves((*args, *kwargs.values())) if is_array(leaf)]
    types = (Tracer, np.ndarray, *(type(innermost(array)) for array in given))
    application, arrays = Application.of(of, args, kwargs, types)
    operation = _OpCall(application, [isinstance(array, Tracer) for array in arrays])
    results = list(bind(operation, arrays))
    for position, number, copy in operation.updates:
        if not isinstance(target := arrays[position], Tracer):
            _keep_on_tapes(target, copy, arrays)
        elif number is None:
            target.memory.version += 1
        else:
            results[number] = target.updated(results[number])
        if (outer := updates.get()) is not None:
            outer.append(target)
    return application.result(results)


def _keep_on_tapes(constant: Any, before: Any, beside: Sequence[Any]) -> None:
    for value in beside:
        while isinstance(value, Tracer):
            value.trace.replace(constant, before)
            value = value.variable.value


# Kernel calls


@dataclass
class _KernelCall:
    """It changes none of its values: those that the kernel updates are copied first."""

    call: Call
    like: Any
    revision: int
    overlaps: tuple[tuple[int, int], ...]
    needs_results = False

    def is_opaque(self, trace: Trace) -> bool:
        return True

    def run(self, values: Sequence[Any]) -> Sequence[Any]:
        copies = {id(values[i]): array_kernels.copied(values[i]) for i in self.call.updated}
        return array_kernels.call_beside(self.call._replace(values=[copies.get(id(v), v) for v in values]), self.like)

    def jvp(self, values: Sequence[Any], results: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        return calls.jvp(self._of(values), tangents, self._launch)

    def vjp(
        self, values: Sequence[Any], results: Sequence[Any], cotangents: Sequence[Any], needed: Sequence[bool]
    ) -> Sequence[Any]:
        return calls.vjp(self._of(values), cotangents, needed, self._launch)

    def _of(self, values: Sequence[Any]) -> calls.KernelCall:
        wrappers.require_revision(self.call.kernel, self.revision)
        return calls.KernelCall(*self.call._replace(values=values), array_kernels.gpu_of(self.like), self.overlaps)

    def _launch(self, grid: Any, kernel: Any, values: Sequence[Any], updated: frozenset[int]) -> Sequence[Any]:
        call = Call.flat(grid, kernel, values, updated)
        is_traced = any(isinstance(value, Tracer) for value in values)
        return _traced_call(call) if is_traced else array_kernels.call_beside(call, self.like)


def _traced_call(call: Call, overlaps: tuple[tuple[int, int], ...] = ()) -> Sequence[Any]:
    found = frameworks.of_arrays(map(innermost, call.values))
    like = found[1] if found else np.empty(())
    if any(map(_is_traced_number, call.values)):
        call = _with_numbers_in_memory(call, like)
    return bind(_KernelCall(call._replace(values=()), like, wrappers.revision_of(call.kernel), overlaps), call.values)


def _is_traced_number(value: Any) -> bool:
    return isinstance(value, Tracer) and isinstance(innermost(value), Number)


def _with_numbers_in_memory(call: Call, like: Any) -> Call:
    """Only arrays are differentiated, so the kernel must load those scalars."""
    kernel, skeleton = wrappers.flattened(call.kernel, call.skeleton)
    arguments = zip(wrappers.given_parameters(kernel), leaves.rebuild(skeleton, call.values), strict=False)
    scalars = tuple((each.name, _constraint(each)) for each, value in arguments if _is_traced_number(value))
    kernel = wrappers.with_scalars_in_memory(kernel, scalars)
    grid = wrappers.grid_function(kernel, grids_of(call.kernel, call.grid))
    values = [as_array(value, like) if _is_traced_number(value) else value for value in call.values]
    return Call(grid, kernel, skeleton, values, call.updated)


def _constraint(parameter: KernelParameter) -> ScalarConstraint:
    if parameter.annotation is None:
        return ScalarConstraint(float32, is_double=True)
    if parameter.annotation != ScalarAnnotation(float64):
        raise TypeError(f"Argument '{parameter.name}' is being differentiated, so it must be a run-time float")
    return ScalarConstraint(float64)


# Ops with hand-written rules


class _Update(NamedTuple):
    position: int
    result: int | None
    """Its number among the results, if the op returns it."""
    copy: Any


@dataclass
class _OpCall:
    """Any argument may be updated, so each is copied: the op gets the copy of a traced one, and a constant itself."""

    application: Application
    are_traced: Sequence[bool]
    updates: list[_Update] = field(default_factory=list)

    @property
    def needs_results(self) -> bool:
        return self.application.needs_results

    def is_opaque(self, trace: Trace) -> bool:
        return (self.application.op.forward_rule if trace.is_forward else self.application.op.backward_rule) is not None

    def run(self, values: Sequence[Any]) -> Sequence[Any]:
        copies = {id(value): copy_of(value) for value in values}
        given = [copies[id(value)] if flag else value for value, flag in zip(values, self.are_traced, strict=True)]
        token = updates.set(log := list[Any]())
        try:
            results = self.application.forward(given)
        finally:
            updates.reset(token)
        numbers, updated = {id(result): number for number, result in enumerate(results)}, set(map(id, log))
        for position, value in enumerate(given):
            original, copy = values[position], copies[id(values[position])]
            # Only `ct.call` logs its updates. Those of a launch, or of the array's own methods, show in the values.
            is_plain = not isinstance(original, Tracer | Number)
            if id(value) in updated or (is_plain and array_kernels.differ(original, copy)):
                self.updates.append(_Update(position, numbers.get(id(value)), copy))
        return results

    def jvp(self, values: Sequence[Any], results: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        shapes = [result.shape if is_inexact(result) else None for result in results]
        overwritten = {each.position: each.copy for each in self.updates if not self.are_traced[each.position]}
        before = [overwritten.get(position, value) for position, value in enumerate(values)]
        return self.application.jvp(before, results, _for_rule(tangents, values), shapes)

    def vjp(
        self, values: Sequence[Any], results: Sequence[Any], cotangents: Sequence[Any], needed: Sequence[bool]
    ) -> Sequence[Any]:
        gradients = self.application.backward(values, results, _for_rule(cotangents, results), needed)
        return [None if each is None else matched(each, value) for each, value in zip(gradients, values, strict=True)]


def _for_rule(derivatives: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """Zeros for those that are missing, and copies of the rest: a rule may update them, and others may share them."""
    return [
        copy_of(derivative) if derivative is not None else filled_like(value, 0) if is_inexact(value) else None
        for derivative, value in zip(derivatives, values, strict=True)
    ]
