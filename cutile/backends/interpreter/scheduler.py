"""Runs a grid's blocks in order, each to its end, and holds several at once only while some wait."""

from __future__ import annotations

import itertools

from cutile.backends.host import faults
from cutile.backends.interpreter.frame import Frame, Launch, Pause, Step, Waiting
from cutile.base.execution import KernelFault


class _Task:
    """A block that has started."""

    def __init__(self, body: Step, frame: Frame) -> None:
        self.frame = frame
        self._pauses = body(frame)
        self.pause: Pause

    def resume(self) -> bool:
        """Runs to the next pause, or returns False at the block's end."""
        pause = next(self._pauses, None) if self._pauses else None
        if pause:
            self.pause = pause
            self.frame.pauses += 1
        return pause is not None


def run_blocks(body: Step, launch: Launch) -> None:
    columns, rows, layers = map(range, launch.grid)
    blocks = ((x, y, z) for z in layers for y in rows for x in columns)
    unstarted = (_Task(body, Frame(launch, block)) for block in blocks)
    waiting: list[_Task] = []
    while True:
        version = launch.memory_version
        frozen = True
        still_waiting = []
        # The order turns round each time, so that a chain of waits in either direction unwinds in one sweep.
        for task in reversed(waiting):
            if task.resume():
                still_waiting.append(task)
                frozen &= task.pause.reason is Waiting.STUCK
            frozen &= launch.memory_version == version
        waiting = still_waiting

        # Only new blocks can help frozen ones. Doubling their number keeps a grid-wide barrier linear.
        wanted = min(len(waiting) if frozen and waiting else 1, faults.MAX_WAITING_BLOCKS - len(waiting))
        started = 0
        for task in itertools.islice(unstarted, wanted):
            started += 1
            if task.resume():
                waiting.append(task)
        if not started and not waiting:
            return
        if not started and frozen:
            raise _deadlock(waiting)


def _deadlock(waiting: list[_Task]) -> KernelFault:
    first = min(waiting, key=lambda task: task.frame.block[::-1])
    are_too_many = len(waiting) == faults.MAX_WAITING_BLOCKS
    return faults.deadlock(len(waiting), are_too_many, first.pause.loop.location, first.frame.block)
