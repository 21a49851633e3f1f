"""Loops, whose accumulators skip absent lanes.

The model knows an accumulator only by its spelling: a statement in a `for` that is `v = v + term` (or `-`, or `*`),
`v = ct.maximum(v, term)` (or `minimum`) or `v = ct.mma(a, b, v)`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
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


def accumulated(old: Any, new: Any) -> Any:
    if not isinstance(new, Tile) or not (moving := {c: lanes for c, lanes in new.absent.items() if c.moves}):
        return new
    data = np.where(absence.lanes_of(moving), astype(old, new.dtype).data, new.data)
    staying = {cause: lanes for cause, lanes in new.absent.items() if not cause.moves}
    return Tile(data, new.dtype, new.holds_rounded_product, absent=staying)


def mark_accumulators(tree: ast.AST) -> None:
    """Rewrites `v = v + term` to `v = accumulated(v, v + term)`."""
    statements = {each for loop in ast.walk(tree) if isinstance(loop, ast.For) for each in ast.walk(loop)}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) if name in map(ast.unparse, _accumulating_operands(value)):
                arguments = [ast.Name(name, ast.Load()), value]
                statement.value = ast.Call(ast.Name(accumulated.__name__, ast.Load()), arguments, [])
    ast.fix_missing_locations(tree)


def _accumulating_operands(value: ast.expr) -> Iterable[ast.expr]:
    match value:
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult()):
            return [left]
        case ast.Call(ast.Attribute(attr="maximum" | "minimum"), arguments):
            return arguments[:1]
        case ast.Call(ast.Attribute(attr="mma"), arguments):
            return arguments[2:]
    return []
