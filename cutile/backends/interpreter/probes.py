"""The one op that the interpreter adds to a kernel, to check it as it runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cutile.backends.interpreter.frame import Frame, Step
from cutile.backends.interpreter.tiles import Tile
from cutile.ir import Block, Op
from cutile.ir.rewriting import all_blocks

Check = Callable[[Frame], None]
Checker = Callable[[Op], Check | None]
"""Gives what must be checked before an op runs, if anything."""


@dataclass(eq=False)
class Probe(Op):
    """Calls a function on the running block. If the probe has a result, the function gives it."""

    function: Callable[[Frame], Tile]


def lower_probe(op: Probe) -> Step:
    return (lambda frame: frame.__setitem__(op.result, op.function(frame))) if op.results else op.function


def insert_checks(body: Block, *checkers: Checker) -> None:
    for block in all_blocks(body):
        old_ops, block.ops = block.ops, []
        for op in old_ops:
            block.ops += [Probe(check) for checker in checkers if (check := checker(op))]
            block.ops.append(op)
