"""What a kernel is, whether it was written in Python or derived from another kernel's IR."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from cutile import ir
from cutile.base import forks, source_text
from cutile.base.constraints import (
    ArrayConstraint,
    DataclassConstraint,
    ListConstraint,
    ParameterConstraint,
    TupleConstraint,
)
from cutile.base.errors import faults_reported_as_ours
from cutile.language.annotations import (
    Annotation,
    ArrayAnnotation,
    ListAnnotation,
    item_annotation,
    parameter_annotations,
)
from cutile.language.arguments import declare_arguments
from cutile.language.context import Trace, tracing

Constraints = Sequence[ParameterConstraint]
"""What one variant knows about its arguments: a constraint for each parameter."""

REQUIRED = inspect.Parameter.empty
"""The default of a parameter that has none."""


@dataclass(frozen=True)
class KernelParameter:
    """A parameter as `ct.launch` sees it. In the IR an array is several binary parameters, and a constant is none."""

    name: str
    annotation: Annotation = None
    default: Any = REQUIRED
    is_variadic: bool = False


@dataclass(frozen=True, eq=False)
class KernelDefinition:
    name: str
    parameters: tuple[KernelParameter, ...]
    ir_builder: Callable[[Constraints], ir.Kernel]
    """Makes new IR at each call. Its binary parameters are those of the arguments, in order."""
    function: Callable[..., Any] | None = None
    """The Python function, unless the kernel is derived."""

    @staticmethod
    def of_function(function: FunctionType) -> KernelDefinition:
        source_text.remember(function)
        declared = inspect.signature(function).parameters.values()
        parameters = tuple(
            KernelParameter(each.name, annotation, each.default, each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
            for each, annotation in zip(declared, parameter_annotations(function), strict=True)
        )
        return KernelDefinition(function.__name__, parameters, functools.partial(_from_source, function), function)

    def build_ir(self, constraints: Constraints) -> ir.Kernel:
        """The IR of one variant. No pass has run on it, and the caller may change it."""
        with faults_reported_as_ours():
            return self.ir_builder(constraints)


def binary_parameters(parameters: Sequence[KernelParameter], constraints: Constraints) -> tuple[ir.Parameter, ...]:
    """New binary parameters, as a launch passes them, with their facts and alias sets. Derived IR must have these."""
    described = ((each.name, known, each.annotation) for each, known in zip(parameters, constraints, strict=True))
    with tracing(Trace(ir.Builder(ir.Block()), operator.call)):
        return declare_arguments(described)[1]


def without_facts(constraint: ParameterConstraint, annotation: Annotation) -> ParameterConstraint:
    """Keeps only what the kernel's source can see."""
    match constraint:
        case TupleConstraint(items=items):
            return TupleConstraint([without_facts(x, item_annotation(annotation, i)) for i, x in enumerate(items)])
        case DataclassConstraint(cls=cls, fields=fields):
            return DataclassConstraint(cls, [without_facts(field, None) for field in fields])
        case ListConstraint(element=element):
            general = without_facts(element, annotation.element if isinstance(annotation, ListAnnotation) else None)
            assert isinstance(general, ArrayConstraint)
            return ListConstraint(general, alias_groups=(), elements_may_alias=False)
        case ArrayConstraint(ndim=rank):
            static = annotation if isinstance(annotation, ArrayAnnotation) else ArrayAnnotation()

            def kept(constants: Sequence[int | None], axes: Sequence[int]) -> list[int | None]:
                return [n if axis in axes or axis - rank in axes else None for axis, n in enumerate(constants)]

            return ArrayConstraint(
                constraint.dtype, rank, index_dtype=constraint.index_dtype, wide_axes=constraint.wide_axes,
                stride_lower_bound_incl=None, alias_groups=(), may_alias_internally=False,
                shape_constant=kept(constraint.shape_constant, static.static_shape_dims),
                stride_constant=kept(constraint.stride_constant, static.static_stride_dims),
            )  # fmt: skip
    return constraint


def _from_source(function: Callable[..., Any], constraints: Constraints) -> ir.Kernel:
    with forks.importing:
        from cutile import frontend

    return frontend.build_ir(function, constraints)
