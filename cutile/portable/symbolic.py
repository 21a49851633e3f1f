"""Extents and numbers that a tracer has left open: PyTorch's `SymInt` and `SymFloat`, and JAX's dimensions."""

from __future__ import annotations

from typing import Any

from cutile.runtime.native import warm

_ANY_EXTENT = 16


def is_symbolic(value: object) -> bool:
    return type(value).__name__ in ("SymInt", "SymFloat", "SymBool", "_DimExpr")


def example(value: Any) -> Any:
    """A plain number of the same kind, for a stand-in. Taking it puts no guard on the traced graph."""
    if not is_symbolic(value):
        return value
    kind = {"SymFloat": float, "SymBool": bool}.get(type(value).__name__, int)
    hint = value.node.hint if hasattr(value, "node") else None
    return kind(_ANY_EXTENT if hint is None else hint)


def read_grid(grid: Any) -> tuple[Any, Any, Any]:
    """The three extents of a grid, checked as a launch would check them. Symbols stay symbols."""
    given = tuple(grid) if isinstance(grid, tuple | list) else (grid,)
    if not any(map(is_symbolic, given)):
        return warm.read_grid(grid)
    numbers = warm.read_grid([example(extent) for extent in given])
    x, y, z = (extent if is_symbolic(extent) else n for extent, n in zip((*given, 1, 1, 1), numbers, strict=False))
    return x, y, z


def fix(symbol: Any) -> bool:
    """Makes the traced graph serve only the integer that a symbol stands for now. False if it stands for none."""
    if getattr(getattr(symbol, "node", None), "hint", None) is None:
        return False
    if type(symbol).__name__ != "SymFloat":
        int(symbol)  # which adds the guard
    return True
