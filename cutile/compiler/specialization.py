"""Specialises a kernel with products on facts that a signature lacks, because few kernels gain by them.

Operands that are gathered by run-time strides move in whole vectors only if the strides' divisors are known. And an
array that whole tiles cover needs no masks for absent lanes. A kernel without products tests such things as it runs,
but a pipeline is too large to compile twice. So here a launch *watches* some integers, whose classes choose a variant.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cutile.analysis.ranges import Ranges
from cutile.base.enums import PaddingMode
from cutile.compiler.definition import Constraints
from cutile.ir import Block, Builder, Fn, Kernel, Parameter, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import substitute

_MAX_FIXED_TRIPS = 1024  # a larger bound on an index is likely that of a dtype or of the grid


class Watch(NamedTuple):
    """A binary parameter whose class is in the key of a launch. `warm.class_of` gives that class.

    The class of an integer argument is its least member: 0, 1, 2, 8 or 16. That of an extent is `tile`, if that divides
    it and it is no less than `least`. Any other value has the class -1, which promises nothing.
    """

    position: int
    tile: int = 0  # for an extent
    least: int = 0


def ragged_extents(source: Kernel) -> list[Watch]:
    """Those at which a load may have absent lanes. No pass has run on `source`."""
    loads = [op for op in source.body.walk() if isinstance(op, ops.Load)]
    if not (loads := [op for op in loads if op.padding is PaddingMode.UNDETERMINED and not op.may_start_outside]):
        return []
    ranges, positions = Ranges(source), {p.value: position for position, p in enumerate(source.parameters)}
    found: dict[Value, Watch] = {}
    for op in loads:
        for extent, index, step, size in zip(op.array.shape, op.index, op.steps, op.result.shape, strict=True):
            if extent in positions and source.parameters[positions[extent]].divisible_by % size:
                # A loop of fixed length may run past a short array, and then keeps its masks.
                reach = ranges[index].high * step + size if ranges[index].high < _MAX_FIXED_TRIPS else 0
                position, tile, least = found.get(extent, Watch(positions[extent], 1))
                found[extent] = Watch(position, math.lcm(tile, size), max(least, reach))
    return list(found.values())


def watched_extents(ragged: Iterable[Watch], optimized: Kernel) -> list[Watch]:
    """Those of a kernel's `ragged_extents` that cause the masks which it has once it is optimised."""
    selects = (op for op in optimized.body.walk() if isinstance(op, ops.Elementwise) and op.fn is Fn.SELECT)
    masking = Dependencies(optimized.body).needed_by(op.inputs[0] for op in selects if op.result.type.size > 1)
    return [watch for watch in ragged if optimized.parameters[watch.position].value in masking]


def build_with_facts(
    build_ir: Callable[[Constraints], Kernel], classes: Iterable[tuple[Watch, int]], constraints: Constraints
) -> Kernel:
    kernel = build_ir(constraints)
    parameters, prologue, constants = list(kernel.parameters), Builder(Block(), kernel.location), {}
    for watch, least in classes:
        parameters[watch.position] = parameter = _promised(parameters[watch.position], watch, least)
        if parameter.constant is not None:
            constants[parameter.value] = prologue.constant(parameter.constant, parameter.value.dtype)
    substitute(kernel.body, constants)
    kernel.body.ops[:0] = prologue.block.ops
    return dataclasses.replace(kernel, parameters=tuple(parameters))


def _promised(parameter: Parameter, watch: Watch, least: int) -> Parameter:
    if watch.tile:
        return dataclasses.replace(parameter, divisible_by=math.lcm(parameter.divisible_by, watch.tile))
    if least < 2:
        return dataclasses.replace(parameter, constant=least)
    return dataclasses.replace(parameter, divisible_by=1 if least == 2 else least, minimum=least)
