"""Adds a faster copy of a kernel for the usual values of its integer arguments: whole vectors, and strides of 1.

    gather(x, row * stride + columns)    ->    if stride % 8 == 0: gather(x, row * assume(stride) + columns)
                                               else:               gather(x, row * stride + columns)

A signature knows an array's alignment but nothing of a scalar, so an index that is built from scalars would move one
element at a time. The test is made at run time, which is always legal. It asks as little as will widen the accesses:
of `height * width`, and not of either factor, if only their product counts.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator

from cutile.analysis.facts import Facts
from cutile.backends.cuda.coalescing import footprints_of
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.mapping.gathers import unselect_indices
from cutile.backends.cuda.mapping.invariants import integer_arguments, invariants_of
from cutile.backends.cuda.plan import Guesses
from cutile.backends.cuda.structure import may_compile_twice, with_producers
from cutile.ir import Block, Builder, Fn, Kernel, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.functions import DIVISIONS
from cutile.ir.rewriting import Substitution, clone_block, clone_op, substitute
from cutile.passes import clean_up

_MAX_SCALARS = 40  # each costs an analysis
_MIN_SAVING = 1.5  # of memory instructions
_SCALINGS = {Fn.MUL: "*", Fn.FLOORDIV: "//", Fn.CEILDIV: "cdiv", Fn.SHL: "<<", Fn.SHR: ">>"}


def guess_scalars(kernel: Kernel, report: Report) -> Guesses:
    scalars = _candidates(kernel)
    if not 0 < len(scalars) <= _MAX_SCALARS or not may_compile_twice(kernel):
        return Guesses()

    @functools.cache
    def cost(guesses: Guesses) -> int:
        return _memory_instructions(assuming(kernel, guesses))

    def without(guesses: Guesses, scalar: Value) -> Guesses:
        return dataclasses.replace(guesses, multiples=tuple(x for x in guesses.multiples if x is not scalar))

    best = Guesses(multiples=tuple(scalars), positives=tuple(x for x in scalars if x in _divisors(kernel)))
    for stride in _strides_of_last_axes(kernel, scalars):
        best = min(best, dataclasses.replace(without(best, stride), ones=(*best.ones, stride)), key=cost)
    if cost(best) * _MIN_SAVING > cost(Guesses()):
        return Guesses()
    for scalar in best.multiples:  # factors come before their product, which asks less
        best = min(without(best, scalar), best, key=cost)
    while best.multiples and cost(looser := dataclasses.replace(best, unit=best.unit // 2)) <= cost(best):
        best = looser
    tests = [
        *(f"{_spelled(x)} is 1" for x in best.ones),
        *(f"{_spelled(x)} is a multiple of {best.unit}" for x in best.multiples),
    ]
    report.add(kernel, "versions", f"a faster one runs if {' and '.join(tests) or 'its divisors are positive'}")
    return best


def _candidates(kernel: Kernel) -> list[Value]:
    """The integer arguments that reach an access's position, and the products and quotients of them, in order."""
    scalars, invariants = integer_arguments(kernel), invariants_of(kernel)
    for op in kernel.body.walk():
        if isinstance(op, ops.Elementwise) and op.fn in _SCALINGS and op.result in invariants:
            scalars.append(op.result)
    accesses = (op for op in kernel.body.walk() if isinstance(op, ops.Access))
    positions = (x for op in accesses for x in op.operands() if not x.dtype.is_float)
    needed = Dependencies(kernel.body).needed_by(positions) if scalars else set()
    return [value for value in scalars if value in needed]


def _divisors(kernel: Kernel) -> set[Value]:
    divisions = (op for op in kernel.body.walk() if isinstance(op, ops.Elementwise) and op.fn in DIVISIONS)
    return {_scalar_of(op.inputs[1]) for op in divisions}


def _scalar_of(value: Value) -> Value:
    while isinstance(cast := ops.unviewed(value).producer, ops.Cast):
        value = cast.source
    return ops.unviewed(value)


def _strides_of_last_axes(kernel: Kernel, scalars: list[Value]) -> list[Value]:
    """The scalars that multiply a tile which runs along its last axis."""
    facts, found = Facts(kernel), []
    for op in kernel.body.walk():
        if isinstance(op, ops.Elementwise) and op.fn is Fn.MUL and op.result.shape[-1:] > (1,):
            for tile, factor in (op.inputs, op.inputs[::-1]):
                if _scalar_of(factor) in scalars and facts[tile].consecutive_bits[:1] == (1,):
                    found.append(_scalar_of(factor))
    return list(dict.fromkeys(found))


def _memory_instructions(kernel: Kernel) -> int:
    footprints = footprints_of(kernel.body, Facts(kernel)).values()
    return sum(each.size >> max(len(each.vector), min(len(each.repeated), 3)) for each in footprints)


def _spelled(scalar: Value) -> str:
    match op := _scalar_of(scalar).producer:
        case ops.Constant(number):
            return str(number)
        case ops.Elementwise(fn, (a, b)) if fn in _SCALINGS and not op.result.name:
            return f"({_spelled(a)} {_SCALINGS[fn]} {_spelled(b)})"
    return _scalar_of(scalar).name or "an integer"


def assuming(kernel: Kernel, guesses: Guesses) -> Kernel:
    """The kernel as it runs if the guesses hold. It is for analyses alone."""
    if not guesses:
        return kernel
    top = Builder(Block(), kernel.location)
    faster = _faster_body(kernel.body, guesses, _early_copies(top, kernel, guesses))
    usual = dataclasses.replace(kernel, body=Block(ops=top.block.ops + faster.ops))
    unselect_indices(usual)
    return usual


def add_version(kernel: Kernel, guesses: Guesses) -> None:
    top = Builder(Block(), kernel.location)
    early = _early_copies(top, kernel, guesses)
    holds = functools.reduce(functools.partial(top.apply, Fn.AND), list(_tests(top, guesses, early)))
    top.add(ops.If(holds, _faster_body(kernel.body, guesses, early), kernel.body))
    kernel.body = top.block
    clean_up(kernel.body)


def _early_copies(top: Builder, kernel: Kernel, guesses: Guesses) -> Substitution:
    """Gives a copy of each guessed scalar."""
    copies = {value: value for value in guesses.scalars}
    top.block.ops += [clone_op(op, copies) for op in with_producers(list(kernel.body.walk()), guesses.scalars)]
    return copies


def _tests(top: Builder, guesses: Guesses, early: Substitution) -> Iterator[Value]:
    for value in guesses.scalars:
        if value in guesses.ones:
            yield top.apply(Fn.EQ, early[value], 1)
        else:
            yield top.apply(Fn.GE, early[value], int(value in guesses.positives))
        if value in guesses.multiples:
            yield top.apply(Fn.EQ, top.apply(Fn.AND, early[value], guesses.unit - 1), 0)


def _faster_body(body: Block, guesses: Guesses, early: Substitution) -> Block:
    promises, copies, known = Builder(Block()), Substitution(), Substitution()
    faster = clone_block(body, copies)
    for value in guesses.scalars:
        unit = guesses.unit if value in guesses.multiples else 1
        promise = ops.Assume(early[value], unit, minimum=unit if value in guesses.positives else 0)
        twin = copies.get(value, value)
        known[twin] = promises.value(ops.Constant(1) if value in guesses.ones else promise, value.dtype)
    substitute(faster, known)
    faster.ops[:0] = promises.block.ops
    return faster
