"""Moves that multiply matrices of small integers, which is exact on any hardware."""

from __future__ import annotations

from cutile.conformance.case import call
from cutile.conformance.model.combining import ACCUMULATORS
from cutile.conformance.model.dtypes import DTYPES, FLOAT32, INT32, DType
from cutile.conformance.model.tiles import Shape
from cutile.conformance.programs import arrays
from cutile.conformance.programs.accessing import indices_into
from cutile.conformance.programs.control import MOST_DEPTH, keep_unread, trip_count
from cutile.conformance.programs.operands import any_extent, condition, fit, operand, pick, small
from cutile.conformance.programs.writer import Counter, Variable, Writer

_LIKELIEST = ("float16", "float16", "float16", "bfloat16", "bfloat16", "tfloat32", "int8")


def _problem(w: Writer) -> tuple[DType, DType, Shape, int]:
    """The dtypes of the factors and of the accumulator, its shape, and the depth."""
    name = w.random.choice([name for name in (*ACCUMULATORS, *_LIKELIEST) if name in (*w.target.dtypes, "tfloat32")])
    accumulator = DTYPES[ACCUMULATORS[name][-w.chance(0.8)]]
    if w.most_elements < 256:
        rows, columns, depth = (w.random.choice((1, 2, 4, 8, 16)) for _ in range(3))
    elif w.most_elements < 2048 or name in ("float32", "float64"):
        rows, columns, depth = (w.random.choice((8, 16, 16, 32, 32)) for _ in range(3))
    elif w.most_elements > 8192:
        rows, columns, depth = map(w.random.choice, ((128, 128, 256), (64, 128, 256), (32, 64, 64, 256)))
    else:
        rows, columns, depth = map(
            w.random.choice, ((32, 64, 64, 64, 128), (8, 16, 32, 64, 64, 128), (16, 32, 32, 64, 128))
        )
    if w.has_any_extents:
        rows, columns, depth = (any_extent(w, 2 * n) if w.chance(0.6) else n for n in (rows, columns, depth))
    batch = (2 + (w.has_any_extents and w.chance(0.5)),) * (rows * columns <= 2048 and w.chance(0.15))
    return DTYPES[name], accumulator, (*batch, rows, columns), depth


def _factor(w: Writer, dtype: DType, shape: Shape) -> Variable:
    """Mostly straight from memory, since those loads are the ones that a compiler moves ahead."""
    detour = 0.05 if w.is_tidy else 0.2
    if w.chance(detour):
        return small(w, operand(w, shape, INT32), dtype)
    stored = FLOAT32 if dtype.name == "tfloat32" or (dtype.is_float and w.chance(0.1)) else dtype
    transposed = len(shape) == 2 and w.chance(0.2)
    shape = shape[::-1] if transposed else shape
    if w.chance(max(detour, 0.12)):
        extents = (*shape[:-1], max(shape[-1] - w.random.choice((0, 0, 0, 1, 16)), 1))
        region = arrays.new_input(w, stored, extents, arrays.SMALL)
        indices = indices_into(w, region, shape, distinct=False)
        if w.chance(0.7):  # whole rows, which can be copied asynchronously
            indices = (*indices[:-1], f"ct.arange({shape[-1]}, dtype=ct.int32)")
        source = call("ct.gather", region.source, indices, padding_value=w.random.choice((None, 1, 2)))
    elif w.chance(detour):
        region = arrays.new_own(w, stored, shape)
        axes, index = tuple(range(len(shape))), ["0"] * len(shape)
        w.do(arrays.store(w, region, index, small(w, operand(w, shape, INT32), stored), axes))
        source = arrays.load(w, region, index, shape, axes, zero_padded=True)
    elif w.chance(0.15):
        source = f"{arrays.load_new(w, stored, (1, *shape), arrays.SMALL, zero_padded=True)}.reshape({shape})"
    else:
        source = arrays.load_new(w, stored, shape, arrays.SMALL, zero_padded=True)
    source += f".astype({dtype})" * (stored != dtype)
    return w.let(f"ct.transpose({source})" if transposed else source, offered=w.chance(0.1))


def _factor_shapes(w: Writer, shape: Shape, depth: int) -> tuple[Shape, Shape]:
    return (*shape[:-1], depth), (*shape[:-2][: w.chance(0.6)], depth, shape[-1])


def _accumulator(w: Writer, dtype: DType, shape: Shape) -> Variable:
    start = call("ct.zeros", shape, dtype) if w.chance(0.7) else small(w, fit(w, pick(w), shape), dtype)
    return w.let(start, offered=False)


def product(w: Writer) -> None:
    dtype, accumulator, shape, depth = _problem(w)
    x, y = (_factor(w, dtype, each) for each in _factor_shapes(w, shape, depth))
    if w.chance(0.2) and not dtype.is_restricted:
        w.let(call("ct.matmul", x, y))
    else:
        w.let(call("ct.mma", x, y, _accumulator(w, accumulator, shape)))


def product_loop(w: Writer) -> None:
    """As in a matrix multiplication; or as in attention, where one product feeds the next."""
    dtype, accumulator, shape, depth = _problem(w)
    left, right = _factor_shapes(w, shape, depth)
    total, counter, most = _accumulator(w, accumulator, shape), w.fresh("i"), w.random.choice((1, 2, 3, 3, 5, 8))
    fixed = _factor(w, dtype, left) if w.chance(0.3) else None
    with w.for_loop(Counter(counter, most), trip_count(w, most)) as first:
        x = fixed or _factor(w, dtype, left)
        if w.chance(0.3):
            zeros = call("ct.zeros", left, accumulator)
            scores = w.let(call("ct.mma", x, _factor(w, dtype, (depth, depth)), zeros), offered=w.chance(0.2))
            if w.chance(0.5):
                scores = w.let(f"{scores} - ct.max({scores}, -1, keepdims=True)", offered=False)
                w.do(f"{total} = {total} + ct.min({scores}, -1, keepdims=True) % 4")
            x = small(w, scores, dtype)
        w.make_moves(w.depth <= MOST_DEPTH and w.chance(0.25))
        if w.chance(0.15):
            with w.statement(), w.clause(f"if {condition(w)}:"):
                w.do(f"{total} = {call('ct.mma', x, _factor(w, dtype, right), total)}")
        else:
            for _ in range(w.random.choice((1, 1, 1, 2))):
                w.do(f"{total} = {call('ct.mma', x, _factor(w, dtype, right), total)}")
        if w.chance(0.1):
            w.let(total)
        keep_unread(w, first)
    w.let(f"{total}.astype(ct.float16)" if accumulator.is_float and w.chance(0.4) else total)
