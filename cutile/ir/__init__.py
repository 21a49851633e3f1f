"""The typed, structured SSA tile IR. It knows neither Python's syntax nor any back end."""

from cutile.ir.builder import Builder
from cutile.ir.core import ArrayRef, Block, Effect, Kernel, Op, Parameter, Shape, TileType, Value, with_extent
from cutile.ir.functions import AtomicFn, Fn

__all__ = [
    "ArrayRef",
    "AtomicFn",
    "Block",
    "Builder",
    "Effect",
    "Fn",
    "Kernel",
    "Op",
    "Parameter",
    "Shape",
    "TileType",
    "Value",
    "with_extent",
]
