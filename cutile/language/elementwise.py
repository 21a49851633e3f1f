"""The rule that elementwise operations share: promote, check the dtype, then fold or emit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from cutile.base.dtypes import Category, DType, float32
from cutile.base.enums import RoundingMode
from cutile.base.errors import TileTypeError
from cutile.ir import Fn
from cutile.ir.folding import IN_PYTHON
from cutile.ir.functions import Domain
from cutile.language import checks
from cutile.language.constants import fold_loose, fold_strict
from cutile.language.context import builder
from cutile.language.lowering.complex_functions import FUNCTIONS as COMPLEX_FUNCTIONS
from cutile.language.operands import (
    broadcast_shapes,
    check_range,
    constant_of,
    convert_constant,
    numeric,
    promote,
    shape_of,
    to_value,
)
from cutile.language.tile import Number, Tile, TileLike

_DIRECTED = (RoundingMode.RN, RoundingMode.RZ, RoundingMode.RM, RoundingMode.RP)
_ROUNDING_MODES = {  # the default comes first
    **dict.fromkeys((Fn.ADD, Fn.SUB, Fn.MUL), _DIRECTED),
    Fn.DIV: (*_DIRECTED, RoundingMode.FULL, RoundingMode.APPROX),
    Fn.SQRT: (*_DIRECTED, RoundingMode.APPROX),
    **dict.fromkeys((Fn.EXP, Fn.TANH), (RoundingMode.FULL, RoundingMode.APPROX)),
}

_IGNORING_NAN = {Fn.MIN_NAN: Fn.MIN, Fn.MAX_NAN: Fn.MAX}


@dataclass(frozen=True)
class Function:
    """An IR function with the options that an operation's caller gave, not yet checked."""

    fn: Fn
    rounding_mode: object = None
    flush_to_zero: object = False

    def resolve(self, dtype: DType) -> tuple[Fn, RoundingMode | None, bool]:
        """The attributes of an `Elementwise` op on this dtype."""
        fn = self.fn if dtype.is_float else _IGNORING_NAN.get(self.fn, self.fn)
        check_domain(fn, dtype)
        flush = checks.flag(self.flush_to_zero, "flush_to_zero")
        if flush and dtype is not float32:
            raise TileTypeError(f"`flush_to_zero` applies only to float32, not to {dtype}")
        if self.rounding_mode is None:
            return fn, None, flush
        mode = checks.member(self.rounding_mode, RoundingMode, _ROUNDING_MODES[fn], fn.label)
        if not dtype.is_float or (mode not in _DIRECTED and dtype is not float32):
            needed = "floats" if mode in _DIRECTED else "float32"
            raise TileTypeError(f"RoundingMode.{mode.name} applies only to {needed}, not to {dtype}")
        return fn, None if mode is _ROUNDING_MODES[fn][0] else mode, flush


def check_domain(fn: Fn, dtype: DType) -> None:
    if fn in COMPLEX_FUNCTIONS if dtype.is_complex else fn.takes(dtype):
        return
    remedy = "float32" if dtype.category is Category.RESTRICTED_FLOAT or Domain.INTEGER not in fn.domain else "int32"
    advice = "; take `.real`, `.imag` or `abs`" if dtype.is_complex else f"; convert with `.astype(ct.{remedy})` first"
    raise TileTypeError(
        f"'{fn.label}' is not defined for the {dtype.category.value} dtype {dtype}{'' if dtype.pointee else advice}"
    )


def to_float(dtype: DType) -> DType:
    """The dtype in which a float function takes an operand."""
    return float32 if dtype.is_integer or dtype.category is Category.BOOL else dtype


def widened(formula: Callable[..., Tile], fn: Fn, *inputs: object) -> Tile:
    """A formula of one or two floats, whose domain is that of `fn`. 16-bit floats are computed in float32."""
    operands = tuple(map(numeric, inputs))
    dtype = to_float(promote(*operands))
    check_domain(fn, dtype)
    wide, shape = float32 if dtype.bitwidth == 16 else dtype, broadcast_shapes(*map(shape_of, operands))
    return Tile(to_value(formula(*(Tile(to_value(x, wide, shape)) for x in operands)), dtype))


def apply(function: Function | Fn, *inputs: object, widen: Callable[[DType], DType] | None = None) -> Tile:
    """Applies a function to one or two operands, in their promoted dtype or the one that `widen` makes of it.

    Loose operands give a plain number. It is typed as a tile, since in a kernel it can do all that a tile can.
    """
    function = Function(function) if isinstance(function, Fn) else function
    operands = tuple(map(numeric, inputs))
    if function.fn in IN_PYTHON and not any(isinstance(operand, Tile) for operand in operands):
        return cast(Tile, fold_loose(function.fn, *cast(tuple[Number, ...], operands)))
    dtype = promote(*operands)
    return apply_in(widen(dtype) if widen else dtype, function, *operands)


def apply_in(dtype: DType, function: Function, *operands: TileLike) -> Tile:
    """Applies a function to operands that are first converted to `dtype`."""
    fn, rounding, flush = function.resolve(dtype)
    for operand in operands:
        check_range(operand, dtype)
    if not rounding and not flush and (folded := fold_constants(fn, dtype, *operands)) is not None:
        return folded
    shape = broadcast_shapes(*map(shape_of, operands))
    values = [to_value(operand, dtype, shape) for operand in operands]
    return Tile(builder().apply(fn, *values, rounding=rounding, flush_to_zero=flush))


def fold_constants(fn: Fn, dtype: DType, *operands: TileLike) -> Tile | None:
    """The strict result, if every operand is a constant."""
    numbers = [number for number in map(constant_of, operands) if number is not None]
    if len(numbers) < len(operands) or fn not in IN_PYTHON or dtype.is_complex:
        return None
    return fold_strict(fn, dtype, *(convert_constant(number, dtype) for number in numbers))
