"""Lowerings of branches and loops. Every thread has the same scalars, so all take the same path."""

from __future__ import annotations

from collections.abc import Sequence

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.printer.code import bare
from cutile.backends.cuda.printer.elements import Elements, Pairs, Registers
from cutile.backends.cuda.printer.printer import Printer, lower
from cutile.backends.cuda.printer.scalars import c_type
from cutile.backends.cuda.printer.variables import Variable
from cutile.backends.cuda.structure import contains
from cutile.ir import LoopLike, Value, ops


@lower.register
def _if(op: ops.If, p: Printer) -> None:
    variables = [Variable.declare(p, result, p.layouts[result]) for result in op.results]
    headers = f"if ({bare(p.scalar(op.condition))})", "else"
    for header, block in zip(headers, op.blocks, strict=True):
        if block is op.then or block.ops or block.yields:
            with p.code.block(header):
                p.run(block)
                for variable, value in zip(variables, block.yields, strict=True):
                    variable.assign(p, p[value])
    for result, variable in zip(op.results, variables, strict=True):
        p[result] = variable.elements


@lower.register
def _for(op: ops.For, p: Printer) -> None:
    variables = _carry_in(op, p)
    counter, (start, stop, step) = p.code.name(op.counter.name or "i"), map(p.scalar, (op.start, op.stop, op.step))
    p[op.counter] = Registers(counter)
    advance = f"{counter}++" if ops.constant_of(op.step) == 1 else f"{counter} = next_count({counter}, {step}, {stop})"
    header = f"{_pragma(op)}for ({c_type(op.counter.dtype)} {counter} = {start}; {counter} < {stop}; {advance})"
    with p.code.block(header):
        p.run(op.body)
        _carry_on(op, p, variables)
    _carry_out(op, p, variables)


@lower.register
def _loop(op: ops.Loop, p: Printer) -> None:
    variables, again = _carry_in(op, p), p.code.name("again")
    with p.code.block(f"{_pragma(op)}for (bool {again} = true; {again};)"):
        p.run(op.body)
        p.code.line(f"{again} = {p.scalar(op.again)};")
        _carry_on(op, p, variables)
    _carry_out(op, p, variables)


def _pragma(loop: LoopLike) -> str:
    """Keeps a loop of products rolled, since unrolling gains nothing and makes ptxas run out of registers."""
    return "ROLLED " * contains(loop.body, cuda_ops.Product | cuda_ops.Fetch)


def _carry_in(loop: LoopLike, p: Printer) -> list[Variable]:
    variables = []
    for carried, value in zip(loop.carried, loop.initial, strict=True):
        variables.append(variable := Variable.declare(p, carried, p.layouts[carried]))
        variable.assign(p, p[value])
        p[carried] = variable.elements
    # Without this, ptxas 13.0 serialises the products (C7515) before some epilogues, such as one that takes a lock.
    for variable, value in zip(variables, loop.next_values, strict=True):
        if cuda_ops.is_in_flight(value):
            p.pin(variable.registers)
    return variables


def _carry_on(loop: LoopLike, p: Printer, variables: Sequence[Variable]) -> None:
    def settled(carried: Value, elements: Elements) -> Elements:
        """A next value that may read a carried variable is computed before any of them changes."""
        stored = elements.words if isinstance(elements, Pairs) else elements
        if isinstance(stored, Registers) and all(stored.name != variable.registers.name for variable in variables):
            return elements
        copy = Variable.declare(p, carried, p.layouts[carried])
        copy.assign(p, elements)
        return copy.elements

    # NVRTC 13.0 takes quadratic time over results of one asm statement that go straight to the next iteration.
    for running in filter(cuda_ops.is_in_flight, loop.next_values):
        p.pin(p[running])
    sources = [settled(carried, p[value]) for carried, value in zip(loop.carried, loop.next_values, strict=True)]
    for variable, source in zip(variables, sources, strict=True):
        variable.assign(p, source)


def _carry_out(loop: LoopLike, p: Printer, variables: Sequence[Variable]) -> None:
    for result, variable in zip(loop.results, variables, strict=True):
        p[result] = variable.elements
