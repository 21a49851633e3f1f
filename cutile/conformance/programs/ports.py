"""Moves as ports of other compilers' kernels write them: on flat arrays, with every size a run-time argument."""

from __future__ import annotations

from cutile.conformance.case import call
from cutile.conformance.model.dtypes import INT32, DType
from cutile.conformance.programs.arrays import SMALL
from cutile.conformance.programs.operands import random_dtype
from cutile.conformance.programs.writer import Counter, Variable, Writer
from cutile.conformance.views import dense_view
from cutile.testing.values import Fill

_DTYPES = ("float32", "float16", "bfloat16", "int32", "int8")
_SIZES = (1, 2, 3, 4, 4, 6, 8, 8, 12, 14, 16, 16, 32)


def _flat(w: Writer, dtype: DType, length: int, fill: Fill, *, writable: bool = False) -> str:
    return w.parameter("x", dense_view(dtype.name, (length,), fill, len(w.arguments), writable=writable))


def _lanes(w: Writer) -> Variable:
    size = w.most_elements >> w.random.choice((0, 0, 1, 2))
    return w.let(f"ct.arange({size}, dtype=ct.{w.random.choice(('int32', 'int32', 'int64'))})", offered=False)


def planes(w: Writer) -> None:
    """A block reads a plane of `height * width` elements, or a half of one. A size may be negative."""
    dtype, lanes = random_dtype(w, _DTYPES), _lanes(w)
    numbers = [w.random.choice(_SIZES) * (-1 if w.chance(0.05) else 1) for _ in range(2)]
    height, width = (w.parameter("n", number) for number in numbers)
    x = _flat(w, dtype, abs(w.blocks * numbers[0] * numbers[1]) + w.random.choice((0, 0, 16, 3)), "special")
    plane = w.random.choice((f"b * {height} * {width}", f"{width} * (b * {height})", f"(b * {height} + 1) * {width}"))
    part = w.random.choice(("0", "0", f"{height} * {width} // 2", f"{width} // {height}"))
    w.let(call("ct.gather", x, f"{plane} + {part} + {lanes}", mask=f"{lanes} < {height} * {width}"))


def lookups(w: Writer) -> None:
    """A flat position's quotient picks a row through a table of numbers, and its remainder the column."""
    dtype, lanes, length = random_dtype(w, _DTYPES), _lanes(w), w.random.choice((*_SIZES, 48, 64))
    width = w.parameter("n", length) if w.chance(0.6) else length
    at = w.let(f"b * {lanes.size} + {lanes}", offered=False)
    ids = _flat(w, INT32, max(w.blocks * lanes.size // length - w.random.choice((0, 0, 1)), 1), range(-1, 6))
    mask = f"{at} < {w.parameter('n', w.blocks * lanes.size - w.random.choice((0, 8, 5)))}" if w.chance(0.5) else None
    row = w.let(call("ct.gather", ids, f"{at} // {width}", mask=mask, padding_value=1), offered=w.chance(0.2))
    w.let(call("ct.gather", _flat(w, dtype, 5 * length, "special"), f"{row} * {width} + {at} % {width}", mask=mask))


def segment_sum(w: Writer) -> None:
    """Sums the tiles between two int64 bounds, perhaps from the last, and adds them to what the output holds."""
    dtype, lanes, count = random_dtype(w, _DTYPES), _lanes(w), w.random.choice((0, 1, 5, 19, 40))
    x = _flat(w, dtype, (count + w.blocks) * lanes.size, SMALL)
    far = w.random.choice((0, 0, -(2**63), 2**63 - 64, 2**40))
    first = w.let(f"{w.parameter('n', 1)}.astype(ct.int64) * {far} + b", offered=False)
    total = w.let(call("ct.zeros", (lanes.size,), "ct.float32"), offered=False)
    at, counter = w.let(f"{lanes} + {count * lanes.size}", offered=False), w.fresh("i")
    header = f"for {counter} in range({first}, {first} + {w.parameter('n', count)}, {w.random.choice((1, 1, 2))}):"
    with w.statement(), w.clause(header, [Counter("0", 1)], trying=f"{counter} = {first}"):
        if is_bumped := w.chance(0.5):
            w.do(f"{at} = {at} - {lanes.size}")
        position = at if is_bumped else f"({counter} - {first}) * {lanes.size} + {lanes}"
        w.do(f"{total} = {total} + ct.gather({x}, {position}).astype(ct.float32)")
    out, own = _flat(w, total.dtype, w.blocks * lanes.size, SMALL, writable=True), f"b * {lanes.size} + {lanes}"
    w.do(call("ct.scatter", out, own, f"ct.gather({out}, {own}) + {total}"))
