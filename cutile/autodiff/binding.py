"""Matches a call's values with the IR of its kernel, and runs the plan for their sizes."""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.autodiff.arrays import Array, is_inexact, written_arrays
from cutile.autodiff.forward import plan_jvp
from cutile.autodiff.hazards import find_hazards
from cutile.autodiff.inspector import Sizes
from cutile.autodiff.plans import Launcher, Plan, Run, converted
from cutile.autodiff.primal import Primal, Variant, build_primal, without_facts
from cutile.autodiff.reverse import Backward
from cutile.base.constraints import ListConstraint
from cutile.base.dtypes import DType, bool_, int64, integer_range
from cutile.base.errors import NotDifferentiableError, faults_reported_as_ours
from cutile.ir import Value, ops
from cutile.portable import symbolic
from cutile.portable.call import Output
from cutile.runtime import leaves, signatures
from cutile.runtime.kernel import kernel as Kernel
from cutile.tune.autotuned import Candidate

_REMEMBERED_SIZES = 256


@dataclass(frozen=True)
class KernelCall:
    """A call whose *results* are its `Output`s and the arrays that it updates, in the order of `values`.

    Only the shapes, strides and dtypes of arrays are read, so they may be a framework's tracers.
    """

    grid: Any
    kernel: Any
    skeleton: leaves.Skeleton
    values: Sequence[Any]
    """The arguments' leaves. An updated array has its contents from before the call."""
    updated: frozenset[int] = frozenset()
    gpu: int | None = None
    """Where the derivatives of an autotuned kernel are timed. None is the CPU."""

    @property
    def results(self) -> list[int]:
        return [i for i, value in enumerate(self.values) if isinstance(value, Output) or i in self.updated]


class _Plans:
    """Those of one variant of a kernel. New sizes cost an inspection, and a new kernel only if its verdict is new."""

    def __init__(self, primal: Primal) -> None:
        self.primal = primal
        self.written = written_arrays(primal.body)
        self._jvp = functools.cache(functools.partial(plan_jvp, primal))
        self._backward = functools.cache(functools.partial(Backward, primal))
        self.forward = functools.lru_cache(_REMEMBERED_SIZES)(self._forward)
        self.reverse = functools.lru_cache(_REMEMBERED_SIZES)(self._reverse)

    def _forward(self, varied: frozenset[Array], wanted: frozenset[Array], sizes: Sizes) -> Plan:
        with faults_reported_as_ours():
            return self._jvp(find_hazards(self.primal.body, sizes), varied, wanted)

    def _reverse(self, varied: frozenset[Array], given: frozenset[Array], sizes: Sizes) -> Plan:
        with faults_reported_as_ours():
            return self._backward(find_hazards(self.primal.body, sizes), varied, given).plan(sizes)


_plans: weakref.WeakKeyDictionary[Kernel, dict[tuple[int, Variant], _Plans]] = weakref.WeakKeyDictionary()


def _plans_for(kernel: Kernel, variant: Variant) -> _Plans:
    known, key = _plans.setdefault(kernel, {}), (kernel.revision(), variant)
    if key not in known:
        with faults_reported_as_ours():
            known[key] = _Plans(build_primal(kernel, variant))
    return known[key]


class BoundCall:
    """A call's values, matched with the parameters of its kernel's IR."""

    def __init__(self, call: KernelCall, candidate: Candidate) -> None:
        self._call = call
        stand_ins = leaves.rebuild(call.skeleton, [_stand_in(*each) for each in enumerate(call.values)])
        parts, constraints = leaves.of_launch(candidate.kernel, candidate.arguments(stand_ins))

        # The kernel also has the arguments that are tuned, and those that are left to their defaults.
        items = [(part, item) for part in parts for item in (part.arrays if _is_list(part) else [part.value])]
        self._places = [i for i, (part, _) in enumerate(items) if part.parameter not in vars(candidate.config)]
        values = [item for _, item in items]
        for place, value in zip(self._places, call.values, strict=False):
            values[place] = value

        annotations = (parameter.annotation for parameter in candidate.kernel.definition.parameters)
        variant = Variant(
            tuple(map(without_facts, constraints, annotations)),
            tuple(len(part.arrays) for part in parts if _is_list(part)),
            tuple((self._places[i], self._places[original]) for i, original in _duplicates(call)),
        )
        self._plans = _plans_for(candidate.kernel, variant)
        self._primal = self._plans.primal
        self._values = {key: value for key, value in zip(self._primal.arguments, values, strict=True) if key}
        for real, imaginary in self._primal.imaginary.items():
            self._values[real], self._values[imaginary] = self._values[real].real, self._values[real].imag
        self._shapes = {key: shape_of(value) for key, value in self._values.items() if isinstance(key, Array)}
        grid = candidate.grid(call.grid)
        self._grid = (*grid, 1, 1)[:3] if isinstance(grid, tuple | list) else (grid, 1, 1)
        self._check()

    def apply(self, derivatives: Sequence[Any], wanted: Sequence[bool] | None, launch: Launcher) -> list[Any]:
        """The VJP for the values that are `wanted`, or without those the JVP."""
        values, results = range(len(self._call.values)), self._call.results
        given = self._by_array(values if wanted is None else results, derivatives)
        targets = results if wanted is None else itertools.compress(values, wanted)
        if not (given and (sought := frozenset(filter(None, map(self._inexact_array, targets))))):
            plan = Plan()
        elif wanted is None:
            plan = self._plans.forward(frozenset(given), sought, self._sizes())
        else:
            plan = self._plans.reverse(sought, frozenset(given), self._sizes())
        return self._run(plan, given, results if wanted is None else values, launch)

    @property
    def can_be_timed(self) -> bool:
        """Not if any size is symbolic, or if a loop might not end on made-up data."""
        sizes = (*self._grid, *itertools.chain(*self._shapes.values()), *self._values.values())
        has_while = any(isinstance(op, ops.Loop) for op in self._primal.body.walk())
        return not (has_while or any(map(symbolic.is_symbolic, sizes)))

    def _sizes(self) -> Sizes:
        numbers: dict[Value, Any] = {key: n for key, n in self._values.items() if key in self._primal.steering}
        for array, shape in self._shapes.items():
            numbers.update(zip(array.extents, shape, strict=True))
        known = frozenset(
            (key, int(n))
            for key, n in numbers.items()
            if _is_number(n) and (key.dtype.is_integer or key.dtype is bool_) and int(n) in integer_range(int64)
        )
        return Sizes(tuple(int(extent) if _is_number(extent) else None for extent in self._grid), known)

    def _inexact_array(self, position: int) -> Array | None:
        argument = self._primal.arguments[self._places[position]]
        return argument if isinstance(argument, Array) and is_inexact(argument.element) else None

    def _by_array(self, positions: Sequence[int], derivatives: Sequence[Any]) -> dict[Array, Any]:
        pairs = zip(map(self._inexact_array, positions), derivatives, strict=True)
        given = {array: derivative for array, derivative in pairs if array and derivative is not None}
        for array, derivative in given.items():
            if (shape := getattr(derivative, "shape", None)) is None or tuple(shape) != self._shapes[array]:
                raise ValueError(
                    f"The derivative of '{array.name}' in kernel '{self._primal.name}' must be an array of shape "
                    f"{self._shapes[array]}, got {type(derivative).__name__ if shape is None else tuple(shape)}"
                )
        return given

    def _run(self, plan: Plan, given: dict[Array, Any], positions: Sequence[int], launch: Launcher) -> list[Any]:
        run = Run(launch, self._grid, dict(self._values), self._shapes)
        for array, stand_in in plan.given.items():
            is_alike = dtype_of(given[array]) is stand_in.element
            run.values[stand_in] = given[array] if is_alike else converted(launch, given[array], stand_in.element)
        for step in plan.steps:
            step.run(run)
        found = [run.values[plan.found[a]] if (a := self._inexact_array(i)) in plan.found else None for i in positions]
        return [None if isinstance(each, Output) else each for each in found]

    def _check(self) -> None:
        primal, results = self._primal, {self._primal.arguments[self._places[i]] for i in self._call.results}
        for array in self._plans.written - results:
            raise ValueError(
                f"Kernel '{primal.name}' writes its input '{array.name}', which hides that from differentiation. "
                "Pass a ct.Output, or ct.InputOutput(array)"
            )
        for array in primal.addressed:
            if (is_inexact(array.element) or array in results) and not _is_row_major(self._values[array]):
                raise NotDifferentiableError(
                    f"Cannot differentiate a kernel that computes addresses in '{array.name}', or chooses it at run "
                    "time, unless that array is contiguous",
                    primal.location,
                )


def _duplicates(call: KernelCall) -> Iterator[tuple[int, int]]:
    for original in sorted(call.updated):
        same = (i for i, value in enumerate(call.values) if value is call.values[original])
        yield from ((i, original) for i in same if i not in call.updated)


def _is_list(part: leaves.Leaf) -> bool:
    return isinstance(part.constraint, ListConstraint)


def _is_number(value: object) -> bool:
    """Rather than a symbol."""
    return isinstance(value, int | np.integer | np.bool_)


def dtype_of(array: Any) -> DType:
    dtype = signatures.dtype_named_by(array.dtype)
    assert dtype, array.dtype
    return dtype


def shape_of(array: Any) -> tuple[Any, ...]:
    return tuple(array.shape) if isinstance(array.shape, tuple | list) else (array.shape,)


def _strides_bytes(array: Any) -> Sequence[int] | None:
    """None for row-major, which is all that an `Output` or a tracer can be."""
    stride: Callable[[], Sequence[int]] | None = getattr(array, "stride", None)
    strides = [n * dtype_of(array).size_bytes for n in stride()] if stride else getattr(array, "strides", None)
    return None if strides is None else list(map(symbolic.example, strides))


def _is_row_major(array: Any) -> bool:
    shape, strides = list(map(symbolic.example, shape_of(array))), _strides_bytes(array)
    dense = [math.prod(shape[axis + 1 :]) * dtype_of(array).size_bytes for axis in range(len(shape))]
    return strides is None or 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic | float | Output)


def _stand_in(position: int, value: Any) -> Any:
    if not (is_array(value) or isinstance(value, Output)):
        return symbolic.example(value)
    return leaves.stand_in(
        position, list(map(symbolic.example, shape_of(value))), dtype_of(value), _strides_bytes(value)
    )
