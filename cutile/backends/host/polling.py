"""How a loop that waits for another block is recognised.

A loop *polls* if whether it goes on depends on memory that it reads. When an iteration ends with memory, and the
carried values that matter, just as they were when it began, the next can only repeat it: the block is stuck.
"""

from __future__ import annotations

from typing import NamedTuple

from cutile.ir import Block, Value, ops
from cutile.ir.dependencies import Dependencies


class Polling(NamedTuple):
    accesses: list[ops.Access]  # that decide whether the loop goes on
    mattering: list[Value]  # the carried values that decide that, or what the loop does


def polling_of(op: ops.Loop) -> Polling | None:
    dependencies = Dependencies(Block(ops=[op]))
    accesses = [node for node in dependencies.needed_by([op]) if isinstance(node, ops.Access)]
    needed = dependencies.needed_by([op, *dependencies.effects])
    return Polling(accesses, [value for value in op.carried if value in needed]) if accesses else None
