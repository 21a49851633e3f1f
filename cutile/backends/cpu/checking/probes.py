"""The one op that checked execution adds, and the wording that its reports share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cutile.backends.cpu.frame import Frame, Step
from cutile.backends.cpu.memory import coordinates
from cutile.backends.cpu.tiles import Tile
from cutile.ir import Op, ops
from cutile.ir.aliasing import Aliasing

Check = Callable[[Frame], None]


@dataclass(eq=False)
class Probe(Op):
    """Calls a function on the running block. If the probe has a result, the function gives it."""

    function: Callable[[Frame], Tile]


def lower_probe(op: Probe) -> Step:
    return (lambda frame: frame.__setitem__(op.result, op.function(frame))) if op.results else op.function


def access_name(op: ops.Access) -> str:
    return f"atomic {op.fn.value}" if isinstance(op, ops.Atomic) else type(op).__name__.lower()


def array_name(op: ops.Access, aliasing: Aliasing) -> str:
    return " or ".join(sorted(f"'{parameter.argument}'" for parameter in aliasing.origins(op)))


def array_index(op: ops.Access, frame: Frame, element: tuple[int, ...]) -> list[int]:
    """Which element of the array one element of the access's tile is."""
    return [int(index[element]) for index in coordinates(op, frame)]
