"""Lowerings of branches and loops.

A polling loop (see `host.polling`) pauses when it is stuck, and now and then if it keeps changing something.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from cutile.backends.host.polling import polling_of
from cutile.backends.interpreter.frame import Frame, Pause, Step, Waiting
from cutile.backends.interpreter.memory import Elements, footprint
from cutile.backends.interpreter.tiles import bits_of, storage_of
from cutile.ir import ops

_ITERATIONS_PER_TURN = 32


def branch(op: ops.If, then: Step, otherwise: Step) -> Step:
    def step(frame: Frame) -> Iterator[Pause]:
        run, block = (then, op.then) if frame[op.condition] else (otherwise, op.otherwise)
        yield from run(frame) or ()
        frame.bind(op.results, frame.read(block.yields))

    return step


def counted_loop(op: ops.For, body: Step) -> Step:
    counter_type = storage_of(op.counter.dtype).type

    def step(frame: Frame) -> Iterator[Pause]:
        state = frame.read(op.initial)
        start, stop, stride = map(int, frame.read((op.start, op.stop, op.step)))
        for counter in range(start, stop, stride) if stride > 0 else ():
            frame.bind(op.body.arguments, (counter_type(counter), *state))
            yield from body(frame) or ()
            state = frame.read(op.next_values)
        frame.bind(op.results, state)

    return step


def loop(op: ops.Loop, body: Step) -> Step:
    polling = polling_of(op)
    polls, mattering = polling is not None, polling.mattering if polling else []

    def situation(frame: Frame) -> object:
        return frame.launch.memory_version, frame.pauses, [frame[value].tobytes() for value in mattering]

    def step(frame: Frame) -> Iterator[Pause]:
        frame.bind(op.carried, frame.read(op.initial))
        frame.polling_depth += polls
        for iteration in itertools.count(1):
            before = situation(frame)
            yield from body(frame) or ()
            again = bool(frame[op.again])
            frame.bind(op.carried, frame.read(op.next_values))
            if not again:
                break
            if polls and situation(frame) == before:
                yield Pause(Waiting.STUCK, op)
            elif polls and iteration % _ITERATIONS_PER_TURN == 0:
                yield Pause(Waiting.BUSY, op)
        frame.polling_depth -= polls
        frame.bind(op.results, frame.read(op.carried))

    return step


def versioning_memory(op: ops.Access, write: Step) -> Step:
    """Keeps `Launch.memory_version` true across a write.

    In a polling loop the version follows a hash of what memory holds, so that an exchange which changes
    nothing, or a lock that is taken and given back, leaves it as it was.
    """

    def step(frame: Frame) -> None:
        if not frame.polling_depth:
            write(frame)
            frame.launch.memory_version += 1
            return
        _, elements = footprint(op, frame)
        before = _content_hash(elements)
        write(frame)
        frame.launch.memory_version += _content_hash(elements) - before

    return step


def _content_hash(elements: Elements) -> int:
    cells = set(zip(elements.addresses().tolist(), bits_of(elements.read()).tolist(), strict=True))
    # Hashed as text: the hash of a pair of ints is so nearly linear that two changes often cancel.
    return sum(hash(str(cell)) for cell in cells)
