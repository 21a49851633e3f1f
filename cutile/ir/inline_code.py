"""A user's own PTX or CUDA, as an elementwise op. Only the CUDA back end runs it; the others take its fallback."""

from __future__ import annotations

from dataclasses import dataclass, field

from cutile.base.dtypes import DType
from cutile.base.location import Location
from cutile.ir.core import TileType, Value
from cutile.ir.traits import Pointwise
from cutile.ir.verifier import require, result_types


@dataclass(frozen=True)
class Snippet:
    """A function without effects. In PTX, `%0` and so on are the results and then the parameters."""

    text: str
    is_ptx: bool  # or else a CUDA C++ expression of the parameters' names
    parameters: tuple[tuple[str, DType], ...]
    results: tuple[DType, ...]
    location: Location = field(compare=False, repr=False)  # where it was written


@dataclass(eq=False)
class InlineCode(Pointwise):
    """One result of a snippet. `fallback` is the same, computed by other ops, until a pass has chosen between them."""

    snippet: Snippet
    which: int
    inputs: tuple[Value, ...]
    fallback: Value | None = None


@result_types.register
def _result_types(op: InlineCode) -> list[TileType]:
    shape = op.result.shape
    expected = [TileType(dtype, shape) for _, dtype in op.snippet.parameters]
    require([value.type for value in op.inputs] == expected, "the inputs have the snippet's dtypes, and one shape")
    require(op.fallback is None or op.fallback.type == op.result.type, "the fallback has the result's type")
    return [TileType(op.snippet.results[op.which], shape)]
