"""Moves that make a tile from others."""

from __future__ import annotations

from cutile.conformance.case import call
from cutile.conformance.model.dtypes import DTYPES, INT32
from cutile.conformance.programs.operands import (
    any_extent,
    broadcastable,
    cast,
    condition,
    fit,
    index_below,
    operand,
    pick,
    pick_numbers,
    positions,
    random_dtype,
    random_shape,
    scalar,
    small,
    split,
)
from cutile.conformance.programs.writer import Variable, Writer
from cutile.testing import values

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_FOR_NUMBERS = ("{x} + {y}", "{x} + {y}", "{x} - {y}", "{x} * {y}", "ct.minimum({x}, {y})", "ct.maximum({x}, {y})")
_FOR_FLOATS = ("{x} / {y}", "{x} % {y}", "{x} // {y}", "{x} * {y} + {x}", "ct.sqrt(abs({x})) - {y}")
_FOR_INTEGERS = (
    *("{x} ^ {y}", "{x} & {y}", "{x} | ~{y}", "{x} << ({y} & 7)", "{x} >> ({y} & 7)"),
    *("{x} // ({y} & -2 | 2)", "{x} % ({y} & -2 | 2)", "{x} // ({y} % 7 + 1)", "ct.cdiv({x}, {y} % 7 + 1)"),
)
_WITH_CONSTANT = ("{x} + {c}", "{c} - {x}", "{x} * {c}", "{x} // {c}", "{x} % {c}", "{x} / {c}", "{x} & {c}")
_UNARY = ("-{x}", "abs({x})", "~{x}", "ct.floor({x})", "ct.ceil({x})", "{x} >> 1", "{x} * {x}", "{x} - {x}")
_FLOAT_LIBRARY = ("ct.trunc({x})", "ct.sign({x})", "ct.isinf({x})", "ct.copysign({x}, {y})", "ct.nextafter({x}, {y})")
_INTEGER_LIBRARY = ("ct.popcount({x})", "ct.clz({x})", "ct.sign({x})", "ct.mulhi({x}, {y})", "ct.pow({x}, {y})")


def binary(w: Writer) -> None:
    x = pick_numbers(w)
    y = operand(w, broadcastable(w, x.shape), x.dtype if w.chance(0.8) else random_dtype(w))
    x, y = w.random.sample((x, y), 2)
    w.let(w.random.choice(_FOR_NUMBERS + (_FOR_FLOATS if x.dtype.is_float else _FOR_INTEGERS)).format(x=x, y=y))


def unary(w: Writer) -> None:
    constant = w.random.choice((0, 1, -1, 2, 3, -3, 4, -4, 7, 16, 0.5, 0.1, -0.0))
    w.let(w.random.choice(_WITH_CONSTANT + _UNARY).format(x=pick(w), c=f"({constant})"))


def library(w: Writer) -> None:
    """With the exact functions among cutile's additions."""
    x = pick_numbers(w)
    y = operand(w, broadcastable(w, x.shape), x.dtype)
    w.let(w.random.choice(_FLOAT_LIBRARY if x.dtype.is_float else _INTEGER_LIBRARY).format(x=x, y=y))


def select(w: Writer) -> None:
    x = pick(w)
    y, z = (operand(w, broadcastable(w, x.shape), x.dtype) for _ in range(2))
    test = f"{x} {w.random.choice(_COMPARISONS)} {y}"
    if x.shape and w.chance(0.4):
        test = f"{positions(w, x.shape[-1], x.shape[-1])}.astype(ct.int32) {w.random.choice(_COMPARISONS)} {scalar(w)}"
    w.let(f"ct.where({condition(w) if w.chance(0.2) else test}, {x}, {z})")


def convert(w: Writer) -> None:
    x, dtype = pick(w), random_dtype(w)
    if w.chance(0.4):
        w.let(cast(w, x, dtype))
    elif w.chance(0.4):
        w.let(
            f"{x}.astype({random_dtype(w, values.FLOATS if x.dtype.is_float else values.INTEGERS)}).astype({x.dtype})"
        )
    elif w.chance(0.3):
        w.let(f"{x}.astype({random_dtype(w, (*values.FLOAT8, 'float16'))}).astype(ct.float32)")
    else:
        bits = f"ct.where(ct.isnan({x}), 1, {x})" if x.dtype.is_float else x  # a NaN's payload is open
        if w.chance(0.5):
            w.let(f"ct.bitcast({bits}, ct.int{x.dtype.bits})")
        else:
            w.let(f"ct.unpack_from_bytes(ct.pack_to_bytes({bits}), {random_dtype(w, values.INTEGERS)})")


def factory(w: Writer) -> None:
    shape = random_shape(w, rank=2)
    rows, columns = (f"{positions(w, extent, extent)}.astype(ct.int32)" for extent in shape)
    filled = call("ct.full", shape, scalar(w), random_dtype(w))
    w.let(filled if w.chance(0.3) else f"{rows}[:, None] * {w.random.choice((1, shape[1]))} + {columns}[None, :]")


def reshape(w: Writer) -> None:
    x = pick(w)
    shape = split(w, x.size, w.random.randint(1, 4))
    w.let(f"{x}.reshape({shape})" if w.chance(0.6) else fit(w, x, random_shape(w)))


def permute(w: Writer) -> None:
    x = pick(w)
    shape = x.shape if len(x.shape) > 1 else split(w, x.size, w.random.randint(2, 4))
    w.let(call("ct.permute", fit(w, x, shape), tuple(w.random.sample(range(len(shape)), len(shape)))))


def _with_axis(w: Writer, x: Variable) -> tuple[Variable, int]:
    x = fit(w, x, x.shape or random_shape(w))
    return x, w.random.randrange(len(x.shape))


def pieces(w: Writer) -> None:
    x, axis = _with_axis(w, pick(w))
    shape = tuple(max(extent >> w.random.choice((0, 0, 1, 2, 5)), 1) for extent in x.shape)
    if w.has_any_extents:
        shape = tuple(split(w, extent, 2)[0] if w.chance(0.6) else extent for extent in x.shape)
    index = tuple(index_below(w, whole // part) for whole, part in zip(x.shape, shape, strict=True))
    if x.size <= w.most_elements and w.chance(0.35):
        w.let(call("ct.cat", (x, operand(w, x.shape, x.dtype)), axis))
    elif w.chance(0.5):
        w.let(call("ct.extract", x, index, shape))
    else:
        w.let(call("ct.insert", x, index, operand(w, shape, x.dtype)))


def slices(w: Writer) -> None:
    x, _ = _with_axis(w, pick(w))
    bounds = []
    for extent in x.shape:
        start = w.random.choice((0, 1, 2, 16, w.random.randrange(extent))) % extent
        stop = w.random.choice((extent, max(extent - 1, start + 1), w.random.randint(start + 1, extent)))
        bounds.append(
            w.random.choice((":", f"{start}:{stop}", f"{start}:{stop}", f"{start}::{w.random.randint(2, 3)}"))
        )
    if w.chance(0.2):
        bounds[0] = index_below(w, x.shape[0])
    w.let(f"{x}[{', '.join(bounds)}]")


def unequal_cat(w: Writer) -> None:
    x, axis = _with_axis(w, pick(w))
    length = any_extent(w, max(w.most_elements * x.shape[axis] // x.size, 1))
    y = operand(w, (*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype)
    w.let(call("ct.cat", tuple(w.random.sample((x, y), 2)), axis))


def rearrange(w: Writer) -> None:
    """With cutile's additions to the language."""
    x, axis = _with_axis(w, pick(w))
    if x.shape[axis] <= 32 and x.dtype.is_integer and w.chance(0.3):
        w.let(call("ct.sort", x, axis=axis))
    elif w.chance(0.5):
        w.let(call("ct.take_along_axis", x, f"{operand(w, x.shape, INT32)} % {x.shape[axis]}", axis))
    else:
        w.let(call("ct.flip", x, axis) if w.chance(0.5) else call("ct.roll", x, w.random.randint(-3, 9), axis))


def _summable(w: Writer, x: Variable) -> Variable:
    return small(w, x, x.dtype) if x.dtype.is_float and w.chance(0.6) else x


def reduce(w: Writer) -> None:
    x, axis = _with_axis(w, pick(w))
    keepdims, name = w.chance(0.5), w.random.choice(("sum", "sum", "sum", "prod", "max", "min", "argmax", "argmin"))
    several = tuple(w.random.sample(range(len(x.shape)), w.random.randint(1, len(x.shape))))
    axes = w.random.choice((axis, axis, axis, None, axis if name.startswith("arg") else several))
    terms = _summable(w, x) if name == "sum" else f"{x} | 1" if name == "prod" else x
    result = w.let(call(f"ct.{name}", terms, axes, keepdims=keepdims))
    if keepdims and w.chance(0.6):
        w.let(f"{x} {w.random.choice('-/')} {result}")


def scan(w: Writer) -> None:
    x, axis = _with_axis(w, pick(w))
    name, terms = ("ct.cumsum", _summable(w, x)) if w.chance(0.8) else ("ct.cumprod", f"{x} | 1")
    w.let(call(name, terms, axis, reverse=w.chance(0.4)))


def combine(w: Writer) -> None:
    """With the kernel's own function. The scan composes affine maps, which does not commute."""
    x, axis = _with_axis(w, pick(w))
    x = cast(w, x, x.dtype if x.dtype.is_integer else INT32)
    y, pair = operand(w, x.shape, x.dtype if w.chance(0.6) else DTYPES["int64"]), w.fresh("pair")
    if x.dtype == y.dtype and w.chance(0.6):
        compose = "lambda p, q, r, s: (p * r, q * r + s)"
        w.do(f"{pair} = {call('ct.scan', (f'{x} | 1', y), axis, compose, (1, 0))}")
    else:
        both = "lambda p, q, r, s: (p ^ r, q + s)"
        w.do(f"{pair} = {call('ct.reduce', (x, y), axis, both, (0, 0), keepdims=w.chance(0.5))}")
    w.let(f"{pair}[0]")
    w.let(f"{pair}[1]")
