"""Lowerings of branches and loops. Every thread has the same scalars, so all take the same path."""

from __future__ import annotations

from collections.abc import Sequence

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.emit.code import bare
from cutile.backends.cuda.emit.emitter import Emitter, lower
from cutile.backends.cuda.emit.exchange import define
from cutile.backends.cuda.emit.held import Held, Registers
from cutile.backends.cuda.scalars import c_type
from cutile.ir import Value, ops


@lower.register
def _if(op: ops.If, e: Emitter) -> None:
    variables = [e.declare(result.name, result.dtype, e.layouts[result]) for result in op.results]
    headers = f"if ({bare(e.scalar(op.condition))})", "else"
    for branch in e.hazards.alternatives(2):
        block = op.blocks[branch]
        if not branch or block.ops or block.yields:
            with e.code.block(headers[branch]):
                e.run(block)
                for result, variable, value in zip(op.results, variables, block.yields, strict=True):
                    e.assign(variable, e[value], e.layouts[result])
    for result, variable in zip(op.results, variables, strict=True):
        e[result] = variable


@lower.register
def _for(op: ops.For, e: Emitter) -> None:
    variables = _carry_in(op, e)
    _pin_accumulators(op, e, variables)
    counter, (start, stop, step) = e.code.name(op.counter.name or "i"), map(e.scalar, (op.start, op.stop, op.step))
    e[op.counter] = Registers(counter)
    advance = f"{counter}++" if ops.constant_of(op.step) == 1 else f"{counter} = next_count({counter}, {step}, {stop})"
    # Unrolling a loop of products gains nothing, and makes ptxas run out of registers.
    pragma = "ROLLED " * any(isinstance(inner, cuda_ops.Product | cuda_ops.Fill) for inner in op.body.walk())
    header = f"{pragma}for ({c_type(op.counter.dtype)} {counter} = {start}; {counter} < {stop}; {advance})"
    with e.code.block(header), e.hazards.loop():
        e.run(op.body)
        # NVRTC 13.0 takes quadratic time over results of one asm statement that go straight to the next iteration.
        for running in filter(cuda_ops.is_in_flight, op.next_values):
            e.pin(e[running])
        _carry_on(op, e, variables)
    _carry_out(op, e, variables)


@lower.register
def _loop(op: ops.Loop, e: Emitter) -> None:
    variables, again = _carry_in(op, e), e.code.name("again")
    with e.code.block(f"for (bool {again} = true; {again};)"), e.hazards.loop():
        e.run(op.body)
        e.code.line(f"{again} = {e.scalar(op.again)};")
        _carry_on(op, e, variables)
    _carry_out(op, e, variables)


def _carry_in(loop: ops.For | ops.Loop, e: Emitter) -> list[Registers]:
    variables = []
    for carried, value in zip(loop.carried, loop.initial, strict=True):
        variables.append(e.copy(carried.name, carried.dtype, e[value], e.layouts[carried]))
        e[carried] = variables[-1]
    return variables


def _pin_accumulators(loop: ops.For, e: Emitter, variables: Sequence[Registers]) -> None:
    """Without this, ptxas 13.0 serialises the products (C7515) before some epilogues, such as one that takes a lock."""
    for variable, value in zip(variables, loop.next_values, strict=True):
        if cuda_ops.is_in_flight(value):
            e.pin(variable)


def _carry_on(loop: ops.For | ops.Loop, e: Emitter, variables: Sequence[Registers]) -> None:
    def settled(carried: Value, held: Held) -> Held:
        """A next value that may read a carried variable is computed before any of them changes."""
        is_settled = isinstance(held, Registers) and held not in variables
        return held if is_settled else e.copy(f"next_{carried.name}", carried.dtype, held, e.layouts[carried])

    sources = [settled(carried, e[value]) for carried, value in zip(loop.carried, loop.next_values, strict=True)]
    for carried, variable, source in zip(loop.carried, variables, sources, strict=True):
        e.assign(variable, source, e.layouts[carried])


def _carry_out(loop: ops.For | ops.Loop, e: Emitter, variables: Sequence[Registers]) -> None:
    for result, carried, variable in zip(loop.results, loop.carried, variables, strict=True):
        define(e, result, variable, e.layouts[carried])
