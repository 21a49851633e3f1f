"""The typed, structured SSA tile IR. It knows neither Python's syntax nor any back end."""

from cutile.ir.builder import Builder
from cutile.ir.core import (
    ArrayRef,
    Block,
    Effect,
    Iteration,
    Kernel,
    Op,
    Parameter,
    Shape,
    TileType,
    Value,
    with_extent,
)
from cutile.ir.functions import AtomicFn, Fn
from cutile.ir.traits import ControlFlow, LoopLike, Pointwise, Positional, View

__all__ = [
    "ArrayRef",
    "AtomicFn",
    "Block",
    "Builder",
    "ControlFlow",
    "Effect",
    "Fn",
    "Iteration",
    "Kernel",
    "LoopLike",
    "Op",
    "Parameter",
    "Pointwise",
    "Positional",
    "Shape",
    "TileType",
    "Value",
    "View",
    "with_extent",
]
