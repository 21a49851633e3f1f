"""Adds a faster copy of a kernel for the usual values of its integer arguments: multiples of 16, and strides of 1.

    gather(x, row * stride + columns)    ->    if stride % 16 == 0: gather(x, row * assume(stride) + columns)
                                               else:                gather(x, row * stride + columns)

A signature knows an array's alignment but nothing of a scalar, so an index that is built from scalars would move one
element at a time. The test is made at run time, which is always legal. Only the guesses that widen an access are made.
"""

from __future__ import annotations

import dataclasses

from cutile.analysis.facts import Facts
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.plan import Guesses
from cutile.base.dtypes import bool_
from cutile.ir import Block, Builder, Fn, Kernel, Parameter, Value, View, ops
from cutile.ir.rewriting import Substitution, clone_block, use_counts
from cutile.passes import clean_up

_MULTIPLE = 16
_MAX_SCALARS, _MAX_OPS = 16, 600  # each scalar costs an analysis, and each op is compiled twice
_MIN_SAVING = 1.5  # of memory instructions


def promising(kernel: Kernel, guesses: Guesses) -> Kernel:
    """The same body, with parameters that promise what is guessed. It is for analyses alone."""

    def promised(parameter: Parameter) -> Parameter:
        if parameter.value in guesses.multiples:
            return dataclasses.replace(parameter, divisible_by=_MULTIPLE, minimum=0)
        return dataclasses.replace(parameter, constant=1) if parameter.value in guesses.ones else parameter

    return dataclasses.replace(kernel, parameters=tuple(map(promised, kernel.parameters)))


def guess_scalars(kernel: Kernel, report: Report) -> Guesses:
    arrays, uses = {p.argument for p in kernel.parameters if p.value.dtype.pointee}, use_counts(kernel.body)
    scalars = [p.value for p in kernel.parameters if p.argument not in arrays and p.value.dtype.is_integer]
    scalars = [value for value in scalars if uses[value]]
    if not 0 < len(scalars) <= _MAX_SCALARS or sum(1 for _ in kernel.body.walk()) > _MAX_OPS:
        return Guesses()

    def cost(guesses: Guesses) -> int:
        return _memory_instructions(promising(kernel, guesses))

    best = Guesses(multiples=tuple(scalars))
    least = cost(best)
    for stride in _strides_of_last_axes(kernel, scalars):
        trial = Guesses((*best.ones, stride), tuple(value for value in best.multiples if value is not stride))
        if (trial_cost := cost(trial)) < least:
            best, least = trial, trial_cost
    if least * _MIN_SAVING > cost(Guesses()):
        return Guesses()
    for scalar in best.multiples:
        trial = Guesses(best.ones, tuple(value for value in best.multiples if value is not scalar))
        best = trial if cost(trial) <= least else best
    tests = [
        *(f"{x.name} is 1" for x in best.ones),
        *(f"{x.name} is a multiple of {_MULTIPLE}" for x in best.multiples),
    ]
    report.add(kernel, "versions", f"a faster one runs if {' and '.join(tests)}")
    return best


def _strides_of_last_axes(kernel: Kernel, scalars: list[Value]) -> list[Value]:
    """The scalars that multiply a tile which runs along its last axis."""
    facts, found = Facts(kernel), []
    for op in kernel.body.walk():
        if isinstance(op, ops.Elementwise) and op.fn is Fn.MUL and op.result.shape[-1:] > (1,):
            for tile, factor in (op.inputs, op.inputs[::-1]):
                while isinstance(factor.producer, View | ops.Cast):
                    factor = factor.producer.source
                if factor in scalars and facts[tile].consecutive_bits[:1] == (1,):
                    found.append(factor)
    return list(dict.fromkeys(found))


def _memory_instructions(kernel: Kernel) -> int:
    facts = Facts(kernel)
    footprints = [Footprint.of(op, facts) for op in kernel.body.walk() if isinstance(op, ops.Access)]
    return sum(each.size >> max(len(each.vector), min(len(each.repeated), 3)) for each in footprints)


def add_version(kernel: Kernel, guesses: Guesses) -> None:
    top, known = Builder(Block(), kernel.location), Substitution()
    holds = top.constant(True, bool_)
    with top.inside(Block()) as faster:
        known.update((value, top.constant(1, value.dtype)) for value in guesses.ones)
        known.update((value, top.value(ops.Assume(value, _MULTIPLE, 0), value.dtype)) for value in guesses.multiples)
    for value in guesses.ones:
        holds = top.apply(Fn.AND, holds, top.apply(Fn.EQ, value, 1))
    for value in guesses.multiples:
        is_multiple = top.apply(Fn.EQ, top.apply(Fn.AND, value, _MULTIPLE - 1), 0)
        holds = top.apply(Fn.AND, holds, top.apply(Fn.AND, is_multiple, top.apply(Fn.GE, value, 0)))
    faster.ops += clone_block(kernel.body, known).ops
    top.add(ops.If(holds, faster, kernel.body))
    kernel.body = top.block
    clean_up(kernel.body)
