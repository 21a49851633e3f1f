"""`breakpoint()` in a kernel: `pdb`, driven by the kernel's checkpoints in place of Python's tracing.

At a stop, each running call gets a stand-in: a real Python frame with the kernel's file, function, line and variables.
So `pdb`'s commands that look work as ever, and only those that go on are replaced.
"""

from __future__ import annotations

import bdb
import os
import pdb
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from cutile.backends.interpreter import casts
from cutile.backends.interpreter.frame import Frame, Step
from cutile.backends.interpreter.memory import view
from cutile.backends.interpreter.ownership_checks import OwnershipChecks
from cutile.backends.interpreter.tiles import is_coded, storage_of
from cutile.base.dtypes import float32
from cutile.ir import Value
from cutile.ir.checkpoint import ArraySlot, Call, Checkpoint, Composite, TileSlot


def lower_checkpoint(ownership: OwnershipChecks, op: Checkpoint) -> Step:
    def step(frame: Frame) -> None:
        session = frame.launch.debugger
        if not (op.is_breakpoint or (session and session.may_stop(op, frame.block))):
            return
        variables = [{name: _shown(x, op, frame, ownership) for name, x in call.variables.items()} for call in op.stack]
        if sys.breakpointhook is not sys.__breakpointhook__ or os.environ.get("PYTHONBREAKPOINT"):
            _evaluate("breakpoint()", op.stack[-1], variables[-1])  # another debugger can look, but not step
            return
        frame.launch.debugger = session = session or _Session()
        stack = [_evaluate("__import__('sys')._getframe()", *call) for call in zip(op.stack, variables, strict=True)]
        session.arrive(op, frame.block, stack)

    return step


def _evaluate(expression: str, call: Call, variables: dict[str, object]) -> Any:
    """As if it stood at the call's present line."""
    place = call.location
    code = compile("\n" * (place.line - call.first_line) + expression, place.filename, "eval")
    return eval(code.replace(co_name=place.function, co_firstlineno=call.first_line), call.globals, variables)


def _shown(x: object, op: Checkpoint, frame: Frame, ownership: OwnershipChecks) -> object:
    match x:
        case Composite(build, parts):
            return build(*(_shown(part, op, frame, ownership) for part in parts))
        case TileSlot(position):
            tile, dtype = frame[op.values[position]], op.values[position].dtype
            copy = np.array(casts.cast(tile, dtype, float32) if is_coded(dtype) else tile)
            copy.flags.writeable = False  # a change would have no effect
            return copy[()]
        case ArraySlot(positions):
            return _array([op.values[position] for position in positions], frame, ownership)
    return x


def _array(words: list[Value], frame: Frame, ownership: OwnershipChecks) -> object:
    """A view of the array's own memory."""
    dtype = words[0].dtype.pointee
    assert dtype
    address, *numbers = map(int, frame.read(words))
    shape, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    if dtype.bitwidth < 8 or dtype.element or is_coded(dtype) or min(shape, default=1) < 1:
        return f"<array of {dtype}, of shape {tuple(shape)}>"
    if not ownership.is_inside_an_argument(words, frame):
        return f"<array of {dtype}, of shape {tuple(shape)}, which reaches outside its argument>"
    array = view(address, storage_of(dtype), shape, [stride * dtype.size_bytes for stride in strides])
    array.flags.writeable = False
    return array


class _Session(pdb.Pdb):
    """Lasts from a launch's first breakpoint to its end."""

    def __init__(self) -> None:
        super().__init__(nosigint=True)
        self.reset()
        self._frames: list[FrameType] = []
        self._block: tuple[int, ...] | None = None
        self._is_due: Callable[[int, int], bool] | None = None
        """From the depth of calls and the line, whether the last command has run its course."""
        self._just_shown: int | None = None  # the line, until the kernel moves on

    def may_stop(self, op: Checkpoint, block: tuple[int, ...]) -> bool:
        self._just_shown = None
        return self._has_stepped(op, block) or self.get_break(op.location.filename, op.location.line)

    def arrive(self, op: Checkpoint, block: tuple[int, ...], frames: list[FrameType]) -> None:
        if op.is_breakpoint and self._just_shown == op.location.line:
            return
        if not (op.is_breakpoint or self._has_stepped(op, block) or self.break_here(frames[-1])):
            return
        if block != self._block:
            self.message(f"In block {block}")
        self._frames, self._block, self._is_due = frames, block, None
        self.user_line(frames[-1])
        self._just_shown = None if op.is_breakpoint else op.location.line
        if self.quitting:
            raise bdb.BdbQuit

    def _has_stepped(self, op: Checkpoint, block: tuple[int, ...]) -> bool:
        return self._is_due is not None and (block != self._block or self._is_due(len(op.stack), op.location.line))

    def get_stack(self, f: FrameType | None, t: object) -> tuple[list[tuple[FrameType, int]], int]:
        return [(frame, frame.f_lineno) for frame in self._frames], len(self._frames) - 1

    def set_step(self) -> None:
        self._is_due = lambda depth, line: True

    def set_next(self, frame: FrameType) -> None:
        self.set_until(frame, 0)

    def set_return(self, frame: FrameType) -> None:
        self.set_until(frame, sys.maxsize)

    def set_until(self, frame: FrameType, lineno: int | None = None) -> None:
        own_depth, first_line = self._frames.index(frame) + 1, frame.f_lineno + 1 if lineno is None else lineno
        self._is_due = lambda depth, line: depth < own_depth or (depth == own_depth and line >= first_line)

    def set_continue(self) -> None:
        self._is_due = None

    def set_quit(self) -> None:
        self.quitting = True
