"""Moves in the shape of memory-bound kernels, which a compiler packs, spreads, streams, prefetches and re-indexes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from cutile.conformance.case import call
from cutile.conformance.model.dtypes import INT32, DType
from cutile.conformance.model.tiles import Shape
from cutile.conformance.programs import arrays
from cutile.conformance.programs.control import MOST_DEPTH, keep_unread, trip_count
from cutile.conformance.programs.operands import condition, random_dtype, random_shape, scalar
from cutile.conformance.programs.writer import Counter, Variable, Writer
from cutile.conformance.views import dense_view
from cutile.testing.values import Fill

_DTYPES = ("float32", "float16", "bfloat16", "float16", "int32", "int8", "float64")
_DIVISORS = (1, 2, 3, 4, 7, 8, 16, 17, 24, 32, 49, 64, 192, 1000)
_MOST_ROW_ELEMENTS = 1 << 18  # of an array that has a row for each block


def _widened(w: Writer, x: Variable) -> Variable:
    """To a dtype in which many small integers can be summed."""
    return (
        x
        if x.dtype.bits >= 32
        else w.let(f"{x}.astype(ct.{'float32' if x.dtype.is_float else 'int32'})", offered=False)
    )


def _fill(w: Writer, *, summable: bool) -> Fill:
    others: list[Fill] = [arrays.SMALL, "special", "normal"]
    return arrays.SMALL if summable else w.random.choice(others)


def _axis(w: Writer, shape: Shape) -> dict[str, object]:
    return {"axis": w.random.choice((None, *range(len(shape)), len(shape) - 1)), "keepdims": w.chance(0.5) or None}


def _chunk(w: Writer, dtype: DType, shape: Shape, counter: Counter, *, summable: bool) -> Variable:
    """The next tile along a row of the block's own, by a load or by a gather. Rows may start off alignment."""
    fill = _fill(w, summable=summable)
    length = arrays.ragged(w, shape[-1], counter.count)
    if len(shape) > 1 or w.chance(0.5) or w.blocks * length > _MOST_ROW_ELEMENTS:
        return w.let(arrays.load_new(w, dtype, shape, fill, zero_padded=summable), offered=w.chance(0.2))
    rows, lanes = arrays.new_input(w, dtype, (w.blocks, length), fill), _lanes(w, shape[0])
    return w.let(
        call("ct.gather", rows.source, ("b", f"{counter.source} * {shape[0]} + {lanes}")), offered=w.chance(0.2)
    )


def _lanes(w: Writer, size: int) -> str:
    return f"ct.arange({size}, dtype=ct.{w.random.choice(('int32', 'int64'))})"


@contextlib.contextmanager
def _iterations(w: Writer, counter: Counter, start: str, stop: str, step: str = "1") -> Iterator[int]:
    """A counted loop, perhaps spelled with `while`, backwards, or with its body under a condition."""
    i, kinds = counter.source, ("for", "for", "for", "up", "down" if step == "1" else "up")
    first, test, move = {
        "for": ("", "", ""),
        "up": (start, f"{i} < {stop}", f"{i} + {step}"),
        "down": (f"{stop} - 1", f"{i} >= {start}", f"{i} - 1"),
    }[w.random.choice(kinds)]
    header = f"while {test}:" if first else f"for {i} in range({start}, {stop}, {step}):"
    with w.statement():
        if first:
            w.write(f"{i} = b * 0 + {first}")
        with w.clause(header, [counter], trying=f"{i} = b % {counter.count}") as first_variable:
            guard = w.random.choice((condition(w), f"({i} + b) % 3 > 0")) if w.chance(0.2) else None
            with w.clause(f"if {guard}:") if guard else contextlib.nullcontext():
                yield first_variable
            if move:
                w.write(f"{i} = {move}")


def accumulating_loop(w: Writer) -> None:
    """Loads a tile in each iteration, and folds it or its reduction into a total."""
    dtype, shape = random_dtype(w, _DTYPES), random_shape(w, rank=w.random.choice((1, 1, 2, 2, 3)))
    counter, options = Counter(w.fresh("i"), w.random.choice((1, 2, 3, 4, 5, 6, 9))), _axis(w, shape)
    function, fold = w.random.choice(
        [("ct.sum", "{} + {}")] * 3 + [("ct.max", "ct.maximum({}, {})"), ("ct.min", "ct.minimum({}, {})")]
    )
    reduces_inside, is_sum = w.chance(0.75), function == "ct.sum"
    start = _widened(w, w.let(call("ct.full", shape, w.random.choice((0, 0, 1)), dtype), offered=False))
    total = w.let(call(function, start, **options) if reduces_inside else start, offered=False)
    with _iterations(w, counter, "0", trip_count(w, counter.count)) as first:
        terms = _widened(w, _chunk(w, dtype, shape, counter, summable=is_sum))
        if w.chance(0.3):
            terms = w.let(
                f"abs({terms}) * abs({_widened(w, _chunk(w, dtype, shape, counter, summable=True))})", offered=False
            )
        part = w.let(call(function, terms, **options), offered=False) if reduces_inside else terms
        if is_sum and w.chance(0.15):  # as in an online softmax
            w.do(f"{total} = {total} * 2")
        w.do(f"{total} = {fold.format(*w.random.sample((total, part), 2))}")
        if w.chance(0.15):  # then the loop does more than accumulate
            w.let(w.random.choice((total, part)))
        w.make_moves(w.depth <= MOST_DEPTH and w.chance(0.3))
        keep_unread(w, first)
    w.let(total if reduces_inside else call(function, total, **options))


def persistent_loop(w: Writer) -> None:
    """The blocks take turns over rows of tiles, and may update them in place."""
    dtype, shape = random_dtype(w, _DTYPES), random_shape(w, rank=2, most_elements=4096)
    counter = Counter(w.fresh("i"), w.random.randint(1, min(4 * w.blocks + 2, 40)))
    extents = arrays.ragged(w, shape[0], counter.count), arrays.ragged(w, shape[1], 1)
    out = w.parameter("out", arrays.new_view(w, dtype, extents, arrays.SMALL, writable=True))
    source = out if w.chance(0.25) else arrays.new_input(w, dtype, extents, arrays.SMALL).source
    step = " * ".join(f"ct.num_blocks({axis})" for axis in range(len(w.grid)))
    with _iterations(w, counter, "b", f"ct.cdiv({out}.shape[0], {shape[0]})", step) as first:
        loaded = call("ct.load", source, (counter.source, 0), shape, padding_mode="ct.PaddingMode.ZERO")
        x = _widened(w, w.let(loaded, offered=w.chance(0.2)))
        change = w.random.choice(("1", f"ct.max({x}, 1, keepdims=True)", f"ct.sum(abs({x}), 1, keepdims=True) % 5"))
        w.do(call("ct.store", out, (counter.source, 0), f"({x} + {change}).astype({dtype})"))
        keep_unread(w, first)


def reduced_tile(w: Writer) -> None:
    """A tile that is only reduced, and so need never be held whole."""
    dtype, shape, function = random_dtype(w, _DTYPES), random_shape(w), w.random.choice(("sum", "sum", "max", "argmax"))
    fill = _fill(w, summable=function == "sum")
    x = _widened(w, w.let(arrays.load_new(w, dtype, shape, fill, zero_padded=True), offered=w.chance(0.15)))
    w.let(call(f"ct.{function}", x, **_axis(w, shape)))


def normalised_tile(w: Writer) -> None:
    """A tile that is reduced and then used again, as by a softmax."""
    dtype, shape = random_dtype(w, _DTYPES), random_shape(w, rank=w.random.choice((1, 2)))
    x = _widened(w, w.let(arrays.load_new(w, dtype, shape, arrays.SMALL, zero_padded=True), offered=False))
    for function in w.random.sample(("max", "sum", "min"), w.random.randint(1, 2)):
        x = w.let(f"({x} - ct.{function}(abs({x}), -1, keepdims=True) % 3)", offered=False)
    w.let(f"{x}.astype({dtype})")


def pointer_loop(w: Writer) -> None:
    """Walks along a row of a flat array as a port from Triton does: by run-time strides, and an index that it bumps."""
    dtype, (size,) = random_dtype(w, _DTYPES), random_shape(w, rank=1, most_elements=min(4096, 16384 // w.blocks))
    counter, step = Counter(w.fresh("i"), w.random.randint(1, 6)), w.random.choice((1, 1, 1, 2))
    length = arrays.ragged(w, size, counter.count)
    pitch = length * step + w.random.choice((0, 0, -length * step % 16, 1))
    x, out = (
        w.parameter(name, dense_view(dtype.name, (w.blocks * pitch,), arrays.SMALL, len(w.arguments), writable=writes))
        for name, writes in (("x", False), ("out", True))
    )
    row, stride, limit = (w.parameter("n", each) for each in (pitch, step, length))
    columns, is_bumped = w.let(_lanes(w, size), offered=False), w.chance(0.6)
    with w.for_loop(counter, f"ct.cdiv({limit}, {size})"):
        column = columns.name if is_bumped else f"({counter.source} * {size} + {columns})"
        inside, at = f"{column} < {limit}", f"b * {row} + {column} * {stride}"
        clamped = f"b * {row} + ct.minimum({column} + {w.random.choice((0, 1))}, {limit} - 1) * {stride}"
        value = call("ct.gather", x, clamped) if w.chance(0.3) else call("ct.gather", x, at, mask=inside)
        w.do(call("ct.scatter", out, at, f"{value} + 1", mask=inside))
        if is_bumped:
            w.do(f"{columns} = {columns} + {size}")


def odd_rows(w: Writer) -> None:
    """Block `b` goes along row `b` of dense arrays with any widths, as over a vocabulary. It is the only move."""
    size, counter = w.random.choice((4096, 8192)), Counter(w.fresh("i"), w.random.randint(3, 6))
    dtype = random_dtype(w, ("float16", "bfloat16", "int8"))
    length = w.random.randint(size * (counter.count - 1), size * counter.count)
    widths = [max(length + w.random.choice((0, 0, 0, 0, 8, -3)), 1) for _ in range(2)]
    x = w.parameter("x", dense_view(dtype.name, (w.blocks, widths[0]), _fill(w, summable=False), len(w.arguments)))
    out = w.parameter("out", dense_view(dtype.name, (w.blocks, widths[1]), arrays.SMALL, 0, writable=True))
    total = w.let("ct.zeros((), ct.int32)", offered=False)
    if w.chance(0.4):  # as a norm does, it reads the row twice
        with w.for_loop(counter, trip_count(w, counter.count)):
            tile = call("ct.load", x, ("b", counter.source), (1, size), padding_mode="ct.PaddingMode.ZERO")
            w.do(f"{total} = {total} + ct.sum(({tile} > 0).astype(ct.int32))")
    with _iterations(w, counter, "0", trip_count(w, counter.count)):
        columns = w.let(
            f"{counter.source} * {size} + {_lanes(w, size)} - {w.random.choice((0, 0, 0, 5))}", offered=False
        )
        mask = w.random.choice((None, None, f"{columns} < {length - 9}", f"{columns} % 5 > 0"))
        if w.chance(0.5):
            loaded = call("ct.gather", x, ("b", columns), mask=mask, padding_value=w.random.choice((0, 3)))
        else:
            padding = w.random.choice(("ZERO", "NEG_INF") if dtype.is_float else ("ZERO",))
            tile = call("ct.load", x, ("b", counter.source), (1, size), padding_mode=f"ct.PaddingMode.{padding}")
            loaded = f"{tile}.reshape(({size},))"
        values = w.let(loaded, offered=False)
        w.do(f"{total} = {total} + ct.sum(ct.where({values} > 0, {columns} % 11, 1).astype(ct.int32))")
        changed = w.random.choice((str(values), f"ct.where({columns} % 3 == 0, {values}, 1).astype({dtype})"))
        if w.chance(0.5):
            w.do(call("ct.scatter", out, ("b", columns), changed, mask=mask))
        elif w.chance(0.8):
            w.do(call("ct.store", out, ("b", counter.source), f"{changed}.reshape((1, {size}))"))
    w.let(total)


def own_row(w: Writer) -> None:
    """Block `b` reads row `b` or channel `b` of a dense array, so that the accesses of neighbours can merge."""
    dtype, (size,) = random_dtype(w, _DTYPES), random_shape(w, rank=1, most_elements=_MOST_ROW_ELEMENTS // w.blocks)
    length, seed = arrays.ragged(w, size, 1), len(w.arguments)
    fill = _fill(w, summable=w.chance(0.5))
    if w.chance(0.4):
        flat = w.parameter("x", dense_view(dtype.name, (length * w.blocks,), fill, seed))
        w.let(call("ct.gather", flat, f"{_lanes(w, size)} * {w.blocks} + b"))
    else:
        rows = w.parameter("x", dense_view(dtype.name, (w.blocks, length), fill, seed))
        w.let(call("ct.load", rows, ("b", 0), (1, size), padding_mode="ct.PaddingMode.ZERO"))


def flat_indices(w: Writer) -> None:
    """Takes a flat position apart with `//` and `%`, and gathers by the parts, as a port of a pooling kernel does."""
    (size,) = random_shape(w, rank=1, most_elements=min(4096, _MOST_ROW_ELEMENTS // w.blocks))
    at = w.let(f"{_lanes(w, size)} + b * {size}", offered=False)
    inner, outer = (w.random.choice(_DIVISORS) for _ in range(2))
    stride, count = (w.parameter("n", each) if w.chance(0.25) else each for each in (inner, outer))
    part = w.let(f"{_shifted(w, at)}{w.random.choice((f' // {stride}', f' // {stride}', ''))} % {count}", offered=False)
    dtype = random_dtype(w, _DTYPES)
    if w.chance(0.35):
        w.let(call("ct.gather", arrays.new_input(w, dtype, (outer,)).source, part))
    elif w.chance(0.2):
        w.let(f"{_shifted(w, at)} {w.random.choice(('//', '%'))} {stride}")
    else:
        flat = arrays.new_input(w, dtype, (arrays.ragged(w, size, w.blocks),)).source
        step = w.random.choice((-1, 0, 1, 2))
        inside = w.let(f"({part} + {step} >= 0) & ({part} + {step} < {count})", offered=False)
        moved = f"{at} + {step} * {stride}"
        w.let(call("ct.gather", flat, f"ct.where({inside}, {moved}, 0)" if w.chance(0.5) else moved, mask=inside))


def _shifted(w: Writer, at: Variable) -> str:
    """Perhaps below zero, or across the end of the range of int32, where narrower arithmetic would be wrong."""
    far = (2**31 - at.size, 2**32 - at.size // 2, -(2**31) - 1, 2**40 + 3) * (at.dtype != INT32)
    distance = w.random.choice((*[0] * 6, 1, -3, -at.size, scalar(w), *far))
    if distance in far and w.chance(0.5):
        distance = f"{scalar(w)}.astype(ct.int64) * {distance}"
    return f"({at} + {distance})" if distance else at.name
