"""Loops of matrix products in the spellings of inference code, all of which a compiler wants to pipeline alike."""

from __future__ import annotations

import numpy as np

from cutile.conformance.case import call
from cutile.conformance.model.dtypes import DTYPES, FLOAT32, INT32, DType
from cutile.conformance.model.tiles import Shape
from cutile.conformance.programs import arrays
from cutile.conformance.programs.control import keep_unread, trip_count
from cutile.conformance.programs.operands import condition, index_below
from cutile.conformance.programs.writer import Counter, Variable, Writer

_DTYPES = ("float16", "float16", "bfloat16", "bfloat16", "float8_e4m3fn", "int8", "float32")
_SCALES = range(1, 3)  # positive, since the sign of a zero would depend on the spelling
_LARGEST_TOTAL = 1 << 20  # so that float32 holds every partial sum, however a compiler regroups them
_MOST_WIDENED_TERMS = 1 << 18  # of a product that may run without tensor cores
_FUNCTIONS_OF_TOTALS = ("{} * 3", "{} + 1", "ct.maximum({}, 2)", "{}.astype(ct.float16)", "{}.astype(ct.bfloat16)")
_ZERO = "ct.PaddingMode.ZERO"


def _loaded(w: Writer, dtype: DType, shape: Shape) -> str:
    if w.chance(0.25):
        return f"ct.transpose({arrays.load_new(w, dtype, shape[::-1], arrays.SMALL, zero_padded=True)})"
    return arrays.load_new(w, dtype, shape, arrays.SMALL, zero_padded=True)


def _from_bits(w: Writer, dtype: DType, shape: Shape) -> str:
    """The argument holds integers. As bits of the dtype, they are the first three numbers a whole step apart."""
    if not dtype.is_float or dtype == FLOAT32:
        return _loaded(w, dtype, shape)
    first = int(np.array(2 ** (dtype.precision_bits - 1), dtype.storage).view(f"u{dtype.bits // 8}"))
    bits = arrays.load_new(w, DTYPES[f"uint{dtype.bits}"], shape, range(first, first + 3), zero_padded=True)
    return call("ct.bitcast", bits, dtype)


def _unpacked(w: Writer, dtype: DType, shape: Shape) -> str:
    """Eight 4-bit weights share a word, along either axis."""
    (rows, columns), down = shape, w.chance(0.6)
    words = arrays.load_new(w, INT32, (rows // 8, columns) if down else (rows, columns // 8), "bits", zero_padded=True)
    shifts = "(4 * ct.arange(8, dtype=ct.int32))"
    nibbles = f"{words}[:, None, :] >> {shifts}[None, :, None]" if down else f"{words}[:, :, None] >> {shifts}"
    weights = f"(({nibbles}) & 15).reshape({shape})"
    if dtype.is_restricted or w.chance(0.3):
        return f"({weights} - 8).astype({dtype})"
    centred = f"({weights}.astype({dtype}) - 8)"
    return f"{centred} * {_scales(w, dtype, (1, columns))}" if w.chance(0.6) else centred


def _computed(w: Writer, dtype: DType, shape: Shape) -> str:
    stored = DTYPES[w.random.choice(w.target.having(("int8", "float8_e4m3fn", "float16", "float32", dtype.name)))]
    wide = w.let(f"{_loaded(w, stored, shape)}.astype(ct.float32)", offered=False)
    if w.chance(0.4):  # it has a second user
        w.let(f"ct.sum(abs({wide}), 1, keepdims=True)")
    factor = -2 if w.chance(0.4) else _scales(w, FLOAT32, w.random.choice(((shape[0], 1), (1, shape[1]))))
    return f"({wide} * {factor}).astype({dtype})"


def _sliced(w: Writer, dtype: DType, shape: Shape) -> str:
    """From a window whose ends are known only at run time. What lies beyond its end must read as zero."""
    counter, axis, moving = w.counters[-1], w.random.randrange(2), w.random.randrange(2)
    extents = [extent * (counter.count if each == moving else 1) for each, extent in enumerate(shape)]
    step = w.random.choice((1, 1, 8, 16))
    start = w.parameter("n", step) if w.chance(0.4) else f"{index_below(w, 3)} * {step}"
    length = w.parameter("n", arrays.ragged(w, shape[axis], extents[axis] // shape[axis]))
    extents[axis] += 32
    window = (
        f"{arrays.new_input(w, dtype, tuple(extents), arrays.SMALL).source}.slice({axis}, {start}, {start} + {length})"
    )
    return call(
        "ct.load",
        window,
        tuple(counter.source if each == moving else 0 for each in range(2)),
        shape,
        padding_mode=_ZERO,
    )


def _strided(w: Writer, dtype: DType, shape: Shape) -> str:
    """Gathered from a flat array, by strides and up to a limit that are run-time arguments."""
    counter, contiguous, moving = w.counters[-1], w.random.randrange(2), w.random.randrange(2)
    extents = [extent * (counter.count if each == moving else 1) for each, extent in enumerate(shape)]
    strides = [1, 1]
    strides[1 - contiguous] = extents[contiguous] + w.random.choice((0, 0, 8, 16, 3))
    start = w.random.choice((0, 0, 16, 8, 1))
    flat = arrays.new_input(w, dtype, (start + extents[1 - contiguous] * strides[1 - contiguous],), arrays.SMALL).source
    lanes = [f"ct.arange({shape[0]}, dtype=ct.int32)[:, None]", f"ct.arange({shape[1]}, dtype=ct.int32)[None, :]"]
    lanes[moving] = f"({counter.source} * {shape[moving]} + {lanes[moving]})"
    terms = (f"{each} * {w.parameter('n', stride)}" for each, stride in zip(lanes, strides, strict=True))
    inside = f"{lanes[moving]} < {w.parameter('n', arrays.ragged(w, shape[moving], counter.count))}"
    at = " + ".join((w.parameter("n", start), *terms))
    if w.chance(0.6):
        return call("ct.gather", flat, at, mask=inside)
    gathered = call("ct.gather", flat, f"ct.where({inside}, {at}, 0)" if w.chance(0.5) else at)
    return call("ct.where", inside, gathered, call("ct.zeros", (1, 1), dtype))


def _masked(w: Writer, dtype: DType, shape: Shape) -> str:
    """Loaded whole, and then zeroed from a limit on, along one axis or both."""
    counter, moving = w.counters[-1], w.random.randrange(2)
    counts = [counter.count if each == moving else 1 for each in range(2)]
    extents = tuple(arrays.ragged(w, extent, count) for extent, count in zip(shape, counts, strict=True))
    array = arrays.new_input(w, dtype, extents, arrays.SMALL).source
    index = tuple(counter.source if each == moving else 0 for each in range(2))
    tile = call("ct.load", array, index, shape, padding_mode=_ZERO)
    for axis in w.random.sample(range(2), w.random.choice((1, 1, 2))):
        lanes = f"ct.arange({shape[axis]}, dtype=ct.{w.random.choice(('int32', 'int32', 'int64'))})"
        lanes, start = lanes + "[:, None]" * (axis == 0), f"{index[axis]} * {shape[axis]}"
        count = w.random.randrange(-1, extents[axis] // 8 + 2)
        limit = w.random.choice(
            (f"{array}.shape[{axis}]", w.parameter("n", count) + " * 8", w.parameter("n", 8 * count + 3))
        )
        inside = w.random.choice(
            (f"{start} + {lanes} < {limit}", f"{lanes} < {limit} - {start}", f"{limit} > {lanes} + {start} + 64")
        )
        tile = call("ct.where", inside, tile, call("ct.zeros", (1, 1), dtype))
    return tile


def _scales(w: Writer, dtype: DType, shape: Shape) -> str:
    """An array with no padding, whose zeros would be scales too."""
    counter = w.counters[-1]
    table = arrays.new_input(w, dtype, (shape[0] * counter.count, shape[1]), _SCALES)
    return call("ct.load", table.source, (counter.source, 0), shape)


def _operand(w: Writer, dtype: DType, shape: Shape) -> Variable:
    spelling = w.random.choice((*[_loaded] * 3, _from_bits, _unpacked, _computed, _sliced, _strided, _masked))
    return w.let(spelling(w, dtype, shape), offered=False)


def _accumulate(w: Writer, total: Variable, dtype: DType, depth: int) -> None:
    rows, columns = total.shape
    x, y = _operand(w, dtype, (rows, depth)), _operand(w, dtype, (depth, columns))
    if dtype.is_float and rows * columns * depth <= _MOST_WIDENED_TERMS and w.chance(0.2):
        x, y = (w.let(f"{each}.astype(ct.float32)", offered=False) for each in (x, y))
    alone = call("ct.mma", x, y, call("ct.zeros", total.shape, total.dtype))
    match w.random.randrange(7):
        case 0 | 1:
            w.do(f"{total} = {' + '.join(w.random.sample((total.name, alone), 2))}")
        case 2:
            w.do(f"{total} = {total} * {_scales(w, total.dtype, (rows, 1))} + {alone}")
        case 3:
            w.do(f"{total} = {call('ct.mma', x, y, f'{total} * {_scales(w, total.dtype, (rows, 1))}')}")
        case 4:
            scales = f"{_scales(w, total.dtype, (rows, 1))} * {_scales(w, total.dtype, (1, 1))}"
            w.do(f"{total} = {total} + {alone} * ({scales})")
        case _:
            w.do(f"{total} = {call('ct.mma', x, y, total)}")


def _iteration(w: Writer, total: Variable, dtype: DType, depth: int, first: int) -> None:
    if w.chance(0.2):
        with w.statement(), w.clause(f"if {condition(w)}:") as first_inside:
            _accumulate(w, total, dtype, depth)
            keep_unread(w, first_inside)
    else:
        for _ in range(w.random.choice((1, 1, 1, 2))):
            _accumulate(w, total, dtype, depth)
    keep_unread(w, first)


def spelled_loop(w: Writer) -> None:
    """Its iterations number from none to more than a ring has stages."""
    dtype, is_large = DTYPES[w.random.choice(w.target.having(_DTYPES))], w.most_elements > 8192
    choices = (
        ((128, 256), (128, 256), (64, 128, 512)) if is_large else ((16, 64, 64, 128), (16, 32, 64, 128), (32, 64, 128))
    )
    rows, columns, depth = (
        w.random.choice((16, 32)) if dtype == FLOAT32 else w.random.choice(each) for each in choices
    )
    total = w.let(call("ct.zeros", (rows, columns), FLOAT32 if dtype.is_float else INT32), offered=False)
    counter = Counter(w.fresh("i"), w.random.choice((1, 2, 3, 4, 5, 7)))
    count = trip_count(w, counter.count)
    if w.chance(0.15):  # as when a block finds its group among several
        count = f"ct.max({arrays.load_new(w, INT32, (8,), range(counter.count + 1), zero_padded=True)})"
    if w.chance(0.2):
        w.do(f"{counter.source} = b * 0")
        with w.statement(), w.clause(f"while {counter.source} < {count}:", [counter]) as first:
            _iteration(w, total, dtype, depth, first)
            w.do(f"{counter.source} = {counter.source} + 1")
    else:
        with w.for_loop(counter, count) as first:
            _iteration(w, total, dtype, depth, first)
    w.require(f"ct.max(abs({total})) < {_LARGEST_TOTAL}")
    if w.chance(0.25):
        _add_to_output(w, total)
    else:
        w.let(total)


def _add_to_output(w: Writer, total: Variable) -> None:
    """`C += A @ B`."""
    extents = arrays.ragged(w, total.shape[0], w.blocks), arrays.ragged(w, total.shape[1], 1)
    out = w.parameter("out", arrays.new_view(w, total.dtype, extents, arrays.SMALL, writable=True))
    w.do(
        call("ct.store", out, ("b", 0), f"{total} + {call('ct.load', out, ('b', 0), total.shape, padding_mode=_ZERO)}")
    )


def chained_loop(w: Writer) -> None:
    """Tiles as large as attention's, so that two warpgroups share the products, with small weights in between."""
    dtype, counter = DTYPES["float16"], Counter(w.fresh("i"), w.random.choice((1, 2, 3, 5)))
    width = w.random.choice((32, 64, 80, 96) if w.target.is_cutile else (32, 64))
    query = w.let(_loaded(w, dtype, (128, width)), offered=False)
    total = w.let(call("ct.zeros", (128, width), FLOAT32), offered=False)
    with w.for_loop(counter, trip_count(w, counter.count)) as first:
        scores = call("ct.mma", query, _loaded(w, dtype, (width, 128)), call("ct.zeros", (128, 128), FLOAT32))
        weights = f"ct.minimum(ct.maximum({scores}, -2), 3).astype({dtype})"
        w.do(f"{total} = {call('ct.mma', weights, _loaded(w, dtype, (128, width)), total)}")
        keep_unread(w, first)
    w.let(total)


def running_totals(w: Writer) -> None:
    """The same function of a total before and after each product, which updates the total in place or replaces it."""
    dtype = DTYPES[w.random.choice(w.target.having(("float16", "bfloat16", "float8_e4m3fn", "int8")))]
    rows, columns, depth = map(w.random.choice, ((32, 64, 64, 128), (16, 64, 128), (32, 64)))
    shape, wide = (rows, columns), FLOAT32 if dtype.is_float else INT32
    function, zeros = w.random.choice(_FUNCTIONS_OF_TOTALS).format, call("ct.zeros", shape, wide)
    x = w.let(_loaded(w, dtype, (rows, depth)), offered=False)
    total = w.let(zeros if w.chance(0.5) else _loaded(w, wide, shape), offered=False)
    changes = w.let(zeros, offered=False)

    def steps() -> None:
        factors = [w.let(_loaded(w, dtype, (depth, columns)), offered=False) for _ in range(w.random.randint(1, 3))]
        values = [w.let(function(total), offered=False)]
        for y in factors:
            w.do(f"{total} = {call('ct.mma', x, y, total if w.chance(0.8) else zeros)}")
            values.append(w.let(function(total), offered=False))
        for earlier in values[:-1]:
            w.do(f"{changes} = {changes} + ({values[-1]}.astype({wide}) - {earlier}.astype({wide}))")

    if w.chance(0.5):
        steps()
    else:
        counter = Counter(w.fresh("i"), w.random.randint(2, 3))
        with w.for_loop(counter, trip_count(w, counter.count)):
            steps()
    w.let(changes)


def tiled_product(w: Writer) -> None:
    """Each factor follows one coordinate of the block, so that a compiler wants to run the blocks in another order."""
    dtype, counter = DTYPES[w.random.choice(("float16", "int8"))], Counter(w.fresh("i"), w.random.randint(1, 3))
    places = [Counter(f"ct.bid({axis})", extent) for axis, extent in enumerate(w.grid)]
    if len(places) == 1 or w.chance(0.2):
        length = w.random.randint(2, 11)
        divisor = w.parameter("n", length) if w.chance(0.5) else length
        quotient = Counter(f"ct.bid(0) // {divisor}", (w.grid[0] - 1) // length + 1)
        places = [quotient, Counter(f"ct.bid(0) % {divisor}", length)]
    row, column = w.random.sample(places, 2)
    rows, columns, depth = w.random.choice((16, 64)), w.random.choice((16, 64)), 32

    def factor(shape: Shape, *positions: Counter) -> str:
        extents = tuple(extent * position.count for extent, position in zip(shape, positions, strict=True))
        array = arrays.new_input(w, dtype, extents, arrays.SMALL).source
        return call("ct.load", array, tuple(position.source for position in positions), shape)

    total = w.let(call("ct.zeros", (rows, columns), FLOAT32 if dtype.is_float else INT32), offered=False)
    with w.for_loop(counter, counter.count):
        factors = factor((rows, depth), row, counter), factor((depth, columns), counter, column)
        w.do(f"{total} = {call('ct.mma', *factors, total)}")
    w.let(total)
