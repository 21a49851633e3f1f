"""Specialises a kernel on what a launch shows of its integer arguments: which are 0 or 1, and what divides the rest.

A product whose operands are gathered by run-time strides needs these facts to copy whole vectors. A kernel without
products tests them when it runs, but a pipeline is too large to compile twice. So here the launch chooses a variant.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable

from cutile.compiler.definition import Constraints
from cutile.ir import Block, Builder, Kernel, Parameter
from cutile.ir.rewriting import substitute

Classes = Iterable[tuple[int, int]]
"""The position of a binary parameter, and the least member of its value's class: 0, 1, 2, 8, 16, or -1 for no facts."""


def build_with_facts(build_ir: Callable[[Constraints], Kernel], classes: Classes, constraints: Constraints) -> Kernel:
    kernel = build_ir(constraints)
    parameters, prologue, constants = list(kernel.parameters), Builder(Block(), kernel.location), {}
    for position, least in classes:
        parameters[position] = parameter = _promised(parameters[position], least)
        if parameter.constant is not None:
            constants[parameter.value] = prologue.constant(parameter.constant, parameter.value.dtype)
    substitute(kernel.body, constants)
    kernel.body.ops[:0] = prologue.block.ops
    return dataclasses.replace(kernel, parameters=tuple(parameters))


def _promised(parameter: Parameter, least: int) -> Parameter:
    if least < 2:
        return parameter if least < 0 else dataclasses.replace(parameter, constant=least)
    return dataclasses.replace(parameter, divisible_by=1 if least == 2 else least, minimum=least)
