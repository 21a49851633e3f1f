"""Loops, whose accumulators skip absent lanes.

The model knows an accumulator only by its spelling: a statement `v = ... v ...` in a `for`, or the same one after it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cutile.conformance.model import absence
from cutile.conformance.model.dtypes import DTYPES, INT32
from cutile.conformance.model.tiles import Tile, astype


class Counter(Tile):
    """A loop's counter. A load that it indexes has absent lanes that move from one iteration to the next."""


def counters(*bounds: Any) -> Iterator[Counter]:
    wide = DTYPES["int64"]
    dtype = wide if any(isinstance(bound, Tile) and bound.dtype == wide for bound in bounds) else INT32
    return (Counter(np.array(value), dtype) for value in range(*bounds))


def peeled(value: Tile) -> Counter:
    """The counter of an iteration that is written out after its loop."""
    return Counter(value.data, value.dtype)


def accumulated(old: Any, new: Any) -> Any:
    """An accumulator's next value. It keeps the old one in the lanes that are absent in this iteration alone."""
    if not isinstance(new, Tile):
        return new
    moving = {cause: lanes for cause, lanes in new.absent.items() if cause.moves}
    if not moving:
        return new
    data = np.where(absence.lanes_of(moving), astype(old, new.dtype).data, new.data)
    staying = {cause: lanes for cause, lanes in new.absent.items() if cause not in moving}
    return Tile(data, new.dtype, new.holds_rounded_product, absent=staying)


def mark_accumulators(tree: ast.AST) -> None:
    """Rewrites `v = v + term` to `v = accumulated(v, v + term)`, and a counter's `i = n` to `i = peeled(n)`."""
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For)]
    counter_names = {ast.unparse(loop.target) for loop in loops}
    repeated = {ast.unparse(each) for loop in loops for each in ast.walk(loop) if isinstance(each, ast.Assign)}
    for statement in [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]:
        match statement:
            case ast.Assign([ast.Name(name)], value) if name in counter_names:
                statement.value = _call(peeled, value)
            case ast.Assign([ast.Name(name)], value) if _mentions(value, name) and ast.unparse(statement) in repeated:
                statement.value = _call(accumulated, ast.Name(name, ast.Load()), value)
    ast.fix_missing_locations(tree)


def _call(function: Callable[..., Any], *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function.__name__, ast.Load()), list(arguments), [])


def _mentions(value: ast.expr, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(value))
