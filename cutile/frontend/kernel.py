"""From a Python function and what is known about its arguments to a kernel's IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, cast

from cutile import ir
from cutile.base.constraints import ParameterConstraint
from cutile.base.errors import TileError, TileInternalError, TileRecursionError, faults_reported_as_ours
from cutile.base.location import UNKNOWN_LOCATION
from cutile.frontend import calls
from cutile.frontend.frame import Compilation
from cutile.language.context import Trace, tracing
from cutile.language.lowering.finish import lower_to_plain_ir
from cutile.language.protocol import build_arguments

MAX_NESTING = 128
"""Run-time branches and loops inside one another. Passes and back ends recurse on blocks."""


def build_ir(pyfunc: Callable[..., Any], parameters: Sequence[ParameterConstraint]) -> ir.Kernel:
    """Compiles one variant of a kernel, with one constraint for each of its parameters. No pass has run on it."""
    function = cast(FunctionType, pyfunc)
    body = ir.Block()
    compilation = Compilation(ir.Builder(body), body, calls.call)
    try:
        kernel = _interpret(compilation, function, parameters)
        if compilation.has_breakpoint:
            compilation = Compilation(ir.Builder(body := ir.Block()), body, calls.call, marks_statements=True)
            kernel = _interpret(compilation, function, parameters)
    except TileError as error:
        if error.loc is UNKNOWN_LOCATION:
            error.loc = compilation.builder.location
        if isinstance(error, TileInternalError):
            raise
        raise error.with_traceback(None) from error.__cause__  # its text has the frames that matter: the user's
    return kernel


def _interpret(
    compilation: Compilation, function: FunctionType, parameters: Sequence[ParameterConstraint]
) -> ir.Kernel:
    closure = calls.closure_of(compilation, function)
    location = compilation.builder.location = closure.definition.locate(closure.definition.node, None)
    with tracing(
        Trace(compilation.builder, lambda *args, **kwargs: compilation.frames[-1].call(*args, **kwargs))
    ) as trace:
        arguments, binary_parameters = build_arguments(function, parameters)
        calls.inline(compilation, closure, dict(zip(closure.definition.signature.parameters, arguments, strict=True)))
    _check_nesting(compilation.body, MAX_NESTING)
    kernel = ir.Kernel(function.__name__, binary_parameters, compilation.body, location, tuple(compilation.unrolled))
    with faults_reported_as_ours():
        lower_to_plain_ir(kernel, trace.doubles)
    return kernel


def _check_nesting(block: ir.Block, levels_left: int) -> None:
    for op in block.ops:
        for inner in op.blocks:
            if not levels_left:
                raise TileRecursionError(
                    f"Run-time branches and loops nest more than {MAX_NESTING} deep once calls are inlined; "
                    "use a loop or ct.where",
                    op.location,
                )
            _check_nesting(inner, levels_left - 1)
