"""Operands of any wanted type, made from what the kernel has computed so far."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from cutile.conformance.model.dtypes import BOOL, DTYPES, INT32, DType
from cutile.conformance.model.tiles import Shape
from cutile.conformance.programs.arrays import load_new
from cutile.conformance.programs.writer import Variable, Writer
from cutile.testing import values

_LONGEST_DRAWN_EXTENT = 200


def random_dtype(w: Writer, among: Sequence[str] = ("int32", "int32", "float32", *values.ARITHMETIC)) -> DType:
    return DTYPES[w.random.choice(w.target.having(tuple(among)))]


def split(w: Writer, size: int, rank: int) -> Shape:
    if w.has_any_extents:
        extents = [1] * rank
        for factor in _prime_factors(size):
            extents[w.random.randrange(rank)] *= factor
        return tuple(extents)
    bits = size.bit_length() - 1
    cuts = [0, *sorted(w.random.randint(0, bits) for _ in range(rank - 1)), bits]
    return tuple(1 << cuts[axis + 1] - cuts[axis] for axis in range(rank))


def _prime_factors(number: int) -> Iterator[int]:
    for factor in range(2, number + 1):
        while number % factor == 0:
            yield factor
            number //= factor


def any_extent(w: Writer, most: int = _LONGEST_DRAWN_EXTENT) -> int:
    """Often a multiple of 8 or 16, as the extents of real models are, since those split without padding."""
    extent = w.random.randint(1, min(most, w.random.choice((8, 40, _LONGEST_DRAWN_EXTENT, _LONGEST_DRAWN_EXTENT))))
    return extent - extent % w.random.choice((1, 1, 1, 8, 16)) or extent


def random_shape(w: Writer, rank: int | None = None, most_elements: int | None = None) -> Shape:
    size = min(w.most_elements, most_elements or w.most_elements) >> w.random.choice((0, 0, 0, 1, 1, 2, 3, 6))
    shape = split(w, max(size, 1), rank or w.random.choice((1, 2, 2, 2, 3, 3, 4)))
    if not w.has_any_extents:
        return shape
    extents: list[int] = []
    for _ in shape:
        extents.append(any_extent(w, max(size // math.prod(extents), 3)))
    return tuple(w.random.sample(extents, len(extents)))


def pick(w: Writer) -> Variable:
    """Recent variables are the likeliest, which makes chains."""
    if not w.variables:
        return w.let(load_new(w, random_dtype(w), random_shape(w)))
    return w.variables[-1 - int(w.random.expovariate(0.4)) % len(w.variables)]


def pick_numbers(w: Writer) -> Variable:
    x = pick(w)
    return cast(w, x, INT32) if x.dtype == BOOL else x


def operand(w: Writer, shape: Shape, dtype: DType) -> Variable:
    if w.chance(0.25) and dtype.name in w.target.dtypes:
        return w.let(load_new(w, dtype, shape), offered=False)
    return cast(w, fit(w, pick(w), shape), dtype)


def broadcastable(w: Writer, shape: Shape) -> Shape:
    if w.chance(0.6):
        return shape
    return tuple(w.random.choice((1, extent)) for extent in shape)[w.random.choice((0, 0, 0, 1)) :]


def cast(w: Writer, x: Variable, dtype: DType) -> Variable:
    """Defined for any value, and loses little."""
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return w.let(f"{x} > 0" if x.dtype.is_float else f"({x} & {w.random.choice((1, 2, 5))}) != 0", offered=False)
    source = x.name
    if x.dtype.is_float and dtype.is_integer:
        source = f"ct.where(abs({x}) < 30000, {x}, 1).astype(ct.int32)"
    elif x.dtype.is_integer and dtype.is_float and w.chance(0.8):
        source = f"({x} % 61)"
    return w.let(f"{source}.astype({dtype})", offered=False)


def small(w: Writer, x: Variable, dtype: DType) -> Variable:
    """Integers from -2 to 2, or from 0 to 4, with no negative zero."""
    return w.let(f"({cast(w, x, INT32)} % 5{' - 2' * (dtype.storage.kind != 'u')}).astype({dtype})", offered=False)


def fit(w: Writer, x: Variable, shape: Shape) -> Variable:
    if x.shape == shape:
        return x
    size = math.prod(shape)
    ratio = max(x.size // size, size // x.size)
    if x.size == size:
        source = f"ct.transpose({x})" if len(shape) == 2 and x.shape[::-1] == shape else x.name
    elif max(x.size, size) % min(x.size, size):
        repeats = -(-size // x.size)
        start = w.random.randint(0, repeats * x.size - size)
        source = f"ct.broadcast_to({x}.reshape((-1,)), ({repeats}, {x.size})).reshape((-1,))[{start}:{start + size}]"
    elif x.size < size:
        outer, inner = split(w, x.size, 2)
        source = f"ct.broadcast_to({x}.reshape(({outer}, 1, {inner})), ({outer}, {ratio}, {inner}))"
    else:
        outer, inner = split(w, size, 2)
        source = f"{x}.reshape(({outer}, {ratio}, {inner}))"
        if x.dtype.is_integer and w.chance(0.6):
            source = f"ct.sum({source}, 1)"
        else:
            source = f"ct.extract({source}, (0, {index_below(w, ratio)}, 0), ({outer}, 1, {inner}))"
    return w.let(f"{source}.reshape({shape})", offered=False)


def scalar(w: Writer) -> str:
    """An int32 that is known only at run time, and is often a multiple of something."""
    counter = w.random.choice(w.counters).source
    match w.random.randrange(8):
        case 0:
            return w.parameter("n", w.random.choice((-5, -1, 0, 1, 2, 3, 16, 37)))
        case 1:
            return f"({cast(w, fit(w, pick(w), ()), INT32)} % 19)"
        case 2 if w.regions:
            return f"{w.random.choice(w.regions).source}.shape[0].astype(ct.int32)"
        case 3:
            divisor = w.random.choice((2, 4, 16))
            return f"ct.assume_divisible_by({w.parameter('n', divisor * w.random.randint(-1, 3))}, {divisor})"
        case 4 | 5:
            return f"({counter} * {w.random.choice((2, 3, 4, 8, 16, -4))} + {w.random.choice((0, 0, 1, 2, 4, -4))})"
    return counter


def index_below(w: Writer, count: int) -> str:
    if count == 1 or w.chance(0.4):
        return str(w.random.randrange(count))
    counter = w.random.choice(w.counters)
    return counter.source if counter.count <= count and w.chance(0.7) else f"{scalar(w)} % {count}"


def condition(w: Writer) -> str:
    return f"{scalar(w)} {w.random.choice(('% 2 == 0', '% 3 != 1', '> 0', '< 2', '!= 1'))}"


def positions(w: Writer, size: int, extent: int, *, distinct: bool = False) -> str:
    """A vector of indices around `range(extent)`, nearly consecutive: that is where a compiler reasons, and errs."""
    source = f"ct.arange({size}, dtype=ct.int32)"
    for _ in range(w.random.choice((0, 1, 1, 1, 2, 3)) if extent > 4 or w.chance(0.2) else 0):
        number = w.random.choice([each for each in (1, 2, 3, 4, 6, 8, 16, 32) if each <= max(extent // 2, 1)])
        one_to_one = [f"{source} + {number}", f"{source} - {number}", f"{size - 1} - {source}", f"{source} ^ {number}"]
        one_to_one += [f"{source} * {number % 5 + 1}", f"{source} << 1"]
        others = [f"{source} % {number}", f"{source} // {number}", f"ct.minimum({source}, {number})"]
        others += [f"ct.maximum({source}, {number})", f"({source} - {number}) % {extent}", f"{source} | {number}"]
        source = (
            f"({source} + {scalar(w)})"
            if w.chance(0.4)
            else f"({w.random.choice(one_to_one + others * (not distinct))})"
        )
    if w.chance(0.2):
        source += f".astype(ct.{w.random.choice(values.INTEGERS)})"
    return source
