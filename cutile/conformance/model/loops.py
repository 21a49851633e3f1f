"""Loops, whose accumulators skip absent lanes.

The model knows an accumulator only by its spelling: a statement `v = ... v ...` in a `for`, or the same one after it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np

from cutile.conformance.model import absence
from cutile.conformance.model.dtypes import DTYPES, INT32
from cutile.conformance.model.tiles import Tile, astype


class Counter(Tile):
    """An edge moves with a loop if this is the tile's index."""


def counters(*bounds: Any) -> Iterator[Counter]:
    wide = DTYPES["int64"]
    dtype = wide if any(isinstance(bound, Tile) and bound.dtype == wide for bound in bounds) else INT32
    return (Counter(np.array(value), dtype) for value in range(*bounds))


def accumulated(old: Any, new: Any, is_peeled: bool) -> Any:
    """In a peeled iteration, every edge moves that the loop has not left on the accumulator."""
    if not isinstance(new, Tile):
        return new
    old = astype(old, new.dtype) if new.absent else new
    moving = {c: lanes for c, lanes in new.absent.items() if (c not in old.absent if is_peeled else c.moves)}
    if not moving:
        return new
    data = np.where(absence.lanes_of(moving), old.data, new.data)
    staying = {cause: lanes for cause, lanes in new.absent.items() if cause not in moving}
    return Tile(data, new.dtype, new.holds_rounded_product, absent=staying)


def mark_accumulators(tree: ast.AST) -> None:
    """Rewrites `v = v + term` to `v = accumulated(v, v + term, is_peeled)`."""
    in_loops = {each for loop in ast.walk(tree) if isinstance(loop, ast.For) for each in ast.walk(loop)}
    texts = {each: ast.unparse(each) for each in ast.walk(tree) if isinstance(each, ast.Assign)}
    repeated = {text for statement, text in texts.items() if statement in in_loops}
    for statement, text in texts.items():
        match statement:
            case ast.Assign([ast.Name(name)], value) if text in repeated and _mentions(value, name):
                arguments = [ast.Name(name, ast.Load()), value, ast.Constant(statement not in in_loops)]
                statement.value = ast.Call(ast.Name(accumulated.__name__, ast.Load()), arguments, [])
    ast.fix_missing_locations(tree)


def _mentions(value: ast.expr, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(value))
