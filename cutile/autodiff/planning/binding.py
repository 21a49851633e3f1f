"""Matches a call's values with the IR of its kernel, and runs the plan for their sizes."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cutile.autodiff.inspection.hazards import find_hazards, refuse_overlapping_results, refuse_reads_through_alias
from cutile.autodiff.inspection.inspector import Sizes
from cutile.autodiff.planning.collisions import plan_collision_check
from cutile.autodiff.planning.forms import ArrayForm, Form, ScalarForm, dtype_of
from cutile.autodiff.planning.forward import plan_jvp
from cutile.autodiff.planning.plans import Launcher, Plan, Run, converted
from cutile.autodiff.planning.primal import Primal, Variant, build_primal
from cutile.autodiff.planning.reverse import Backward
from cutile.autodiff.program.arrays import Array, is_inexact, written_arrays
from cutile.base.constraints import ListConstraint
from cutile.base.dtypes import int64, integer_range
from cutile.base.errors import NotDifferentiableError, faults_reported_as_ours
from cutile.base.execution import is_checked
from cutile.compiler.definition import without_facts
from cutile.ir import Value, ops
from cutile.portable.call import Output
from cutile.portable.wrappers import AnyKernel, remembered, revision_of
from cutile.runtime import leaves
from cutile.runtime.kernel import kernel as Kernel
from cutile.tune.autotuned import candidates_of

_REMEMBERED_SIZES = 256


class _Plans:
    """Those of one variant of a kernel. New sizes cost an inspection, and a new kernel only if its verdict is new."""

    def __init__(self, primal: Primal) -> None:
        self.primal = primal
        self.written = written_arrays(primal.body)
        self._jvp = functools.cache(functools.partial(plan_jvp, primal))
        self._backward = functools.cache(functools.partial(Backward, primal))
        self._collision_check = functools.cache(functools.partial(plan_collision_check, primal))
        self.forward = functools.lru_cache(_REMEMBERED_SIZES)(self._forward)
        self.reverse = functools.lru_cache(_REMEMBERED_SIZES)(self._reverse)

    def _forward(self, varied: frozenset[Array], wanted: frozenset[Array], sizes: Sizes) -> Plan:
        with faults_reported_as_ours():
            return self._jvp(find_hazards(self.primal.body, sizes), varied, wanted)

    def _reverse(self, varied: frozenset[Array], given: frozenset[Array], sizes: Sizes, is_on_cpu: bool) -> Plan:
        with faults_reported_as_ours():
            hazards = find_hazards(self.primal.body, sizes)
            if not is_on_cpu:  # a GPU's lanes and blocks have no order to undo
                hazards = dataclasses.replace(hazards, colliding=frozenset())
            return self._backward(hazards, varied, given).plan(sizes)

    def collision_check(self, varied: frozenset[Array], sizes: Sizes) -> Plan:
        with faults_reported_as_ours():
            return self._collision_check(find_hazards(self.primal.body, sizes).colliding, varied)


_plans: weakref.WeakKeyDictionary[Kernel, dict[tuple[int, Variant], _Plans]] = weakref.WeakKeyDictionary()


def _plans_for(kernel: Kernel, variant: Variant) -> _Plans:
    known, key = _plans.setdefault(kernel, {}), (kernel.revision(), variant)
    if key not in known:
        with faults_reported_as_ours():
            known[key] = _Plans(build_primal(kernel, variant))
    return known[key]


def bind(form: Form, configuration: int) -> Binding:
    """`configuration` counts those of an autotuned kernel."""
    if form.is_symbolic:
        return Binding(form, configuration)
    return _remembered(form.kernel, form, configuration, revision_of(form.kernel))


@remembered
def _remembered(kernel: AnyKernel, form: Form, configuration: int, revision: int) -> Binding:
    return Binding(form, configuration)


class Binding:
    """The calls of one form, matched with the parameters of their kernel's IR."""

    def __init__(self, form: Form, configuration: int) -> None:
        self._form, candidate = form, candidates_of(form.kernel)[configuration]
        parts, constraints = leaves.of_launch(candidate.kernel, candidate.arguments(form.stand_ins()))

        # The kernel also has the arguments that are tuned, and those that are left to their defaults.
        items = [(part, item) for part in parts for item in (part.arrays if _is_list(part) else [part.value])]
        places = [i for i, (part, _) in enumerate(items) if part.parameter not in vars(candidate.config)]
        places = places[: len(form.values)]
        annotations = (parameter.annotation for parameter in candidate.kernel.definition.parameters)
        variant = Variant(
            tuple(map(without_facts, constraints, annotations)),
            tuple(len(part.arrays) for part in parts if _is_list(part)),
            tuple((places[i], places[original]) for i, original in form.duplicates),
        )
        self._plans = _plans_for(candidate.kernel, variant)
        self._primal = primal = self._plans.primal
        self._parameters = [primal.arguments[place] for place in places]
        self._inexact = [p if isinstance(p, Array) and is_inexact(p.element) else None for p in self._parameters]
        self._results = [self._inexact[dict(form.duplicates).get(i, i)] for i in form.results]
        self._others = {key: items[i][1] for i, key in enumerate(primal.arguments) if key and i not in places}

        forms = {key: each for key, each in zip(self._parameters, form.values, strict=True) if key}
        arrays = {key: ArrayForm.of(value) for key, value in self._others.items() if isinstance(key, Array)}
        arrays |= {key: each for key, each in forms.items() if isinstance(key, Array) and isinstance(each, ArrayForm)}
        self._shapes = {array: each.shape for array, each in arrays.items()}
        self._sizes = self._sizes_of({key: each.value for key, each in forms.items() if isinstance(each, ScalarForm)})
        self._check(arrays)

    def apply(
        self, values: Sequence[Any], derivatives: Sequence[Any], wanted: Sequence[bool] | None, launch: Launcher
    ) -> list[Any]:
        """The VJP for the values that are `wanted`, or without those the JVP."""
        sources, targets = (self._inexact, self._results) if wanted is None else (self._results, self._inexact)
        given: dict[Array, Any] = {}
        for array, each in zip(sources, derivatives, strict=True):
            if array and each is not None:
                self._check_shape(array, each)
                # An array that is updated at two positions is two results.
                given[array] = converted(launch, each, array.element, given[array]) if array in given else each
        sought = frozenset(filter(None, targets if wanted is None else itertools.compress(targets, wanted)))
        if not (given and sought):
            return [None] * len(targets)
        varied, is_on_cpu = frozenset(given) if wanted is None else sought, self._form.is_on_cpu
        if wanted is None:
            plan = self._plans.forward(varied, sought, self._sizes)
        else:
            plan = self._plans.reverse(varied, frozenset(given), self._sizes, is_on_cpu)
        checks = self._plans.collision_check(varied, self._sizes).steps if is_on_cpu and is_checked() else ()

        known = self._others | {key: value for key, value in zip(self._parameters, values, strict=True) if key}
        for real, imaginary in self._primal.imaginary.items():
            known[real], known[imaginary] = known[real].real, known[real].imag
        for array, stand_in in plan.given.items():
            is_alike = dtype_of(given[array]) is stand_in.element
            known[stand_in] = given[array] if is_alike else converted(launch, given[array], stand_in.element)
        run = Run(launch, self._form.grid, known, self._shapes)
        for step in (*checks, *plan.steps):
            step.run(run)
        found = [run.values[plan.found[array]] if array in plan.found else None for array in targets]
        return [None if isinstance(each, Output) else each for each in found]

    @property
    def can_be_timed(self) -> bool:
        """Not if a loop might not end on made-up data."""
        return not any(isinstance(op, ops.Loop) for op in self._primal.body.walk())

    def _sizes_of(self, scalars: Mapping[Value, Any]) -> Sizes:
        numbers = {key: n for key, n in (*scalars.items(), *self._others.items()) if key in self._primal.steering}
        for array, shape in self._shapes.items():
            numbers.update(zip(array.extents, shape, strict=True))
        known = ((key, int(n)) for key, n in numbers.items() if _is_integer(n) and not key.dtype.is_float)
        grid = tuple(int(extent) if _is_integer(extent) else None for extent in self._form.grid)
        return Sizes(grid, frozenset((key, n) for key, n in known if n in integer_range(int64)))

    def _check(self, forms: Mapping[Array, ArrayForm]) -> None:
        primal, results = self._primal, {self._parameters[i] for i in self._form.results}
        for array in self._plans.written - results:
            raise ValueError(
                f"Kernel '{primal.name}' writes its input '{array.name}', which hides that from differentiation. "
                "Pass a ct.Output, or ct.InputOutput(array)"
            )
        for read, written in ((self._parameters[i], self._parameters[j]) for i, j in self._form.overlaps):
            if isinstance(read, Array) and isinstance(written, Array):
                refuse_reads_through_alias(primal.body, read, written)
                if read in results:
                    refuse_overlapping_results(primal.body, read, written)
        for array in primal.addressed:
            if (is_inexact(array.element) or array in results) and not forms[array].is_row_major:
                raise NotDifferentiableError(
                    f"Cannot differentiate a kernel that computes addresses in '{array.name}', or chooses it at run "
                    "time, unless that array is contiguous",
                    primal.location,
                )

    def _check_shape(self, array: Array, derivative: Any) -> None:
        if (shape := getattr(derivative, "shape", None)) is None or tuple(shape) != self._shapes[array]:
            raise ValueError(
                f"The derivative of '{array.name}' in kernel '{self._primal.name}' must be an array of shape "
                f"{self._shapes[array]}, got {type(derivative).__name__ if shape is None else tuple(shape)}"
            )


def _is_list(part: leaves.Leaf) -> bool:
    return isinstance(part.constraint, ListConstraint)


def _is_integer(value: object) -> bool:
    """Rather than a symbol."""
    return isinstance(value, int | np.integer | np.bool_)
