"""The tile language in eager NumPy: the reference that every implementation is held to.

Python itself runs a kernel's source, one block after another, with `ct` bound to this model. So the model shares
nothing with the compiler: no front end, no type rules and no arithmetic. It covers what the suite's kernels use,
and relies on them never to keep a bare constant in a variable, where a compiler would give it a dtype.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from cutile.conformance.model import combining, elementwise, loops, memory, tiles
from cutile.conformance.model.dtypes import DTYPES, INT32
from cutile.conformance.model.tiles import Tile, astype
from cutile.conformance.model.verdicts import Refused, Undefined

_MOST_ITERATIONS = 10_000  # of all the `while` loops of a launch


def environment(grid: tuple[int, ...], block: tuple[int, ...]) -> dict[str, Any]:
    """The globals under which Python runs a kernel's code as one block."""
    ct = SimpleNamespace(
        **DTYPES,
        **tiles.FUNCTIONS,
        **elementwise.FUNCTIONS,
        **combining.FUNCTIONS,
        **memory.FUNCTIONS,
        bid=lambda axis: astype((*block, 0, 0)[axis], INT32),
        num_blocks=lambda axis: astype((*grid, 1, 1)[axis], INT32),
        assume_divisible_by=_assume_divisible_by,
        static_iter=iter,
        IndexedWithInt64=None,
        static_assert=_static_assert,
        PaddingMode=_enumeration(memory.PADDING),
        RoundingMode=_enumeration(("RN", "RZ", "RM", "RP")),
        MemoryOrder=_enumeration(("RELAXED", "ACQUIRE", "RELEASE", "ACQ_REL")),
        MemoryScope=_enumeration(("BLOCK", "DEVICE", "SYS")),
    )
    return {"ct": ct, "range": loops.counters, "accumulated": loops.accumulated, "peeled": loops.peeled}


def as_argument(value: Any) -> memory.GlobalArray | Tile:
    return memory.GlobalArray(value) if isinstance(value, np.ndarray) else tiles.as_tile(value)


def parse(source: str) -> ast.Module:
    """A kernel's code, as the model runs it."""
    tree = ast.parse(source)
    if "for " in source:
        loops.mark_accumulators(tree)
    return tree


def launch(source: str, grid: tuple[int, ...], arguments: Iterable[Any], *, backwards: bool = False) -> None:
    """Runs the function `kernel` of the source on NumPy arrays and numbers. Raises `Refused` or `Undefined`."""
    tree, iterations = parse(source), itertools.count()

    def count_iteration() -> None:
        if next(iterations) > _MOST_ITERATIONS:
            raise Undefined("a loop does not end")

    for node in ast.walk(tree):
        if isinstance(node, ast.While):
            node.body[:0] = ast.parse("count_iteration()").body
    code, arguments = compile(tree, "<model>", "exec"), list(map(as_argument, arguments))
    for block in sorted(np.ndindex(grid), reverse=backwards):
        names = environment(grid, block) | {"count_iteration": count_iteration}
        exec(code, names)
        with np.errstate(all="ignore"):
            names["kernel"](*arguments)


def _assume_divisible_by(x: Tile, divisor: int) -> Tile:
    if int(x) % divisor:
        raise Undefined("an assumption is false")
    return x


def _static_assert(condition: bool) -> None:
    if not condition:
        raise Refused("a static assertion is false", "TileStaticAssertionError")


def _enumeration(names: Iterable[str]) -> SimpleNamespace:
    return SimpleNamespace(**{name: name for name in names})
