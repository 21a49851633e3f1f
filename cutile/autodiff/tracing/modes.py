"""Runs a function on tracers, and collects its derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from cutile.autodiff.planning.forms import dtype_of
from cutile.autodiff.tracing import tracers
from cutile.autodiff.tracing.tracers import Number, Trace, Tracer, Variable, filled_like, is_array, is_inexact
from cutile.portable import containers
from cutile.portable.containers import Tree


def push_forward(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    trace, (tree, inputs) = Trace(is_forward=True), _flatten(primals)
    variables = list(map(Variable, inputs, _derivatives(tree, inputs, tangents, "tangent")))
    result, outputs = _run(trace, function, tree, variables)
    return _rebuild(result, [each.value for each in outputs]), _rebuild_derivatives(
        result, outputs, lambda v: v.tangent
    )


def pull_back(function: Callable[..., Any], primals: Sequence[Any]) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    trace, (tree, inputs) = Trace(is_forward=False), _flatten(tuple(primals))
    variables = list(map(Variable, inputs))
    result, outputs = _run(trace, function, tree, variables)
    values = [each.value for each in outputs]

    def gradients(cotangent: Any) -> tuple[Any, ...]:
        found: dict[Variable, Any] = {}

        def add(targets: Sequence[Variable | None], terms: Sequence[Any]) -> None:
            for target, term in zip(targets, terms, strict=True):
                if target and term is not None:
                    found[target] = tracers.combined("+", found[target], term) if target in found else term

        add(outputs, _derivatives(result, values, cotangent, "cotangent"))
        for record in reversed(trace.tape):
            if any(output in found for output in record.outputs):
                cotangents = [found.pop(output, None) for output in record.outputs]
                needed = [variable is not None for variable in record.inputs]
                add(record.inputs, record.operation.vjp(record.values, record.results, cotangents, needed))
        return tuple(_rebuild_derivatives(tree, variables, found.get) or [None] * len(primals))

    return _rebuild(result, values), gradients


def gradient(function: Callable[..., Any], primals: Sequence[Any]) -> tuple[Any, ...]:
    for primal in primals:
        if not any(map(is_inexact, _flatten(primal)[1])):
            raise TypeError(f"ct.grad differentiates by floats and arrays of floats, not by {primal!r}")
    result, gradients = pull_back(function, primals)
    if isinstance(result, float):
        return gradients(1.0)
    if not is_array(result) or math.prod(result.shape) != 1 or not dtype_of(result).is_float:
        found = f"an array of {result.dtype} and shape {result.shape}" if is_array(result) else type(result).__name__
        raise TypeError(f"ct.grad takes a function that returns one float, not {found}; use ct.vjp for that")
    return gradients(filled_like(result, 1))


def _run(
    trace: Trace, function: Callable[..., Any], tree: Tree, variables: Sequence[Variable]
) -> tuple[Tree, list[Variable]]:
    given = [Tracer(trace, each) if is_inexact(each.value) else each.value for each in variables]
    try:
        result, outputs = _flatten(function(*containers.rebuild(tree, given)))
    finally:
        trace.is_open = False
    return result, [trace.variable_of(output) or Variable(output) for output in outputs]


def _flatten(value: Any) -> tuple[Tree, list[Any]]:
    types = {type(leaf) for leaf in containers.leaves([value]) if is_array(leaf)}
    tree, leaves = containers.flatten(value, (float, *types))
    return tree, [Number(leaf) if isinstance(leaf, float) else leaf for leaf in leaves]


def _rebuild(tree: Tree, leaves: Sequence[Any], keep_others: bool = True) -> Any:
    return containers.rebuild(tree, [float(x) if isinstance(x, Number) else x for x in leaves], keep_others)


def _rebuild_derivatives(tree: Tree, variables: Sequence[Variable], of: Callable[[Variable], Any]) -> Any:
    """No array is given twice, though a rule may return it so: the caller may update each in place."""
    found = containers.distinct([of(each) if is_inexact(each.value) else None for each in variables], tracers.copy_of)
    pairs = zip((each.value for each in variables), found, strict=True)
    return _rebuild(tree, [filled_like(x, 0) if d is None and is_inexact(x) else d for x, d in pairs], False)


def _derivatives(tree: Tree, values: Sequence[Any], given: Any, noun: str) -> list[Any]:
    """One for each value, from a structure like `tree`."""
    try:
        parts = containers.match(tree, given, noun)
    except containers.MismatchError as error:
        raise TypeError(f"The {noun}s do not have the structure of their values: got {error}") from None
    found = []
    for (name, part), value in zip(parts, values, strict=True):
        is_number = isinstance(part, int | float) and isinstance(tracers.innermost(value), Number)
        if part is not None and not is_number and not (is_array(part) and tuple(part.shape) == tuple(value.shape)):
            shape = getattr(part, "shape", type(part).__name__)
            raise ValueError(f"'{name}' must be None or an array of shape {value.shape}, got {shape}")
        found.append(None if part is None or not is_inexact(value) else tracers.matched(part, value))
    return found
