"""The state of a launch and of one block, and the steps that act on it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cutile.backends.interpreter.tiles import Tile
from cutile.ir import Op, Value, ops


@dataclass
class Launch:
    grid: tuple[int, ...]  # three extents
    arguments: dict[Value, Tile]
    memory_version: int = 0  # while it is the same, so is memory
    debugger: Any = None  # once a block has reached a breakpoint


class Frame(dict[Value, Tile]):
    """One block's values."""

    __slots__ = ("block", "launch", "list_items", "pauses", "polling_depth")

    def __init__(self, launch: Launch, block: tuple[int, ...]) -> None:
        super().__init__(launch.arguments)
        self.launch = launch
        self.block = block
        self.list_items: dict[tuple[int, int], tuple[Sequence[Value], list[Tile]]] = {}
        """The words of each array that the block has taken from a list, by the table's address and the index."""
        self.pauses = 0
        self.polling_depth = 0

    def read(self, values: Iterable[Value]) -> list[Tile]:
        return [self[value] for value in values]

    def bind(self, values: Iterable[Value], tiles: Iterable[Tile]) -> None:
        self.update(zip(values, tiles, strict=True))


class Waiting(enum.Enum):
    BUSY = enum.auto()  # has had its turn, and may yet finish unaided
    STUCK = enum.auto()  # will repeat itself until another block changes memory


class Pause(NamedTuple):
    reason: Waiting
    loop: ops.Loop


Step = Callable[[Frame], Iterator[Pause] | None]
"""Runs an op or a block. One that can be suspended is a generator, and runs as it is iterated."""


def computing(op: Op, function: Callable[..., Tile]) -> Step:
    """The step that sets an op's only result to a function of its operands."""
    result, operands = op.result, op.operands()

    def step(frame: Frame) -> None:
        frame[result] = function(*map(frame.__getitem__, operands))

    return step
