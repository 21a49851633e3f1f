"""Moves in which a loop meets the absent lanes of ragged arrays."""

from __future__ import annotations

from cutile.conformance.case import call
from cutile.conformance.model.dtypes import DTYPES, FLOAT32, INT32
from cutile.conformance.programs.arrays import SMALL, load_new
from cutile.conformance.programs.control import trip_count
from cutile.conformance.programs.operands import any_extent, condition, random_shape, scalar
from cutile.conformance.programs.writer import Counter, Variable, Writer

_STEPS = ("{v} + {t}", "{v} + {t}", "{v} - {t}", "{v} * {t}", "ct.maximum({v}, {t})", "ct.minimum({v}, {t})")
_UPDATES = ("ct.where({t} > {v}, {t}, {v})", "ct.where({t} > 0, {v} + 1, {v})", "{t} - {v}")
_TERMS = ("{x}", "({x} + 1)", "({x} - 5)", "({x} * {x})", "ct.where({x} > 0, {x}, 2)")


def accumulation(w: Writer) -> None:
    """Of tiles, or of their reductions; at run time or unrolled, and perhaps with the last iteration peeled off."""
    shape, dtype, is_unrolled = random_shape(w), w.random.choice((INT32, FLOAT32)), w.chance(0.3)
    axis = w.random.randrange(len(shape)) if w.chance(0.3) else None
    kept = tuple(1 if each == axis else extent for each, extent in enumerate(shape))
    total = w.let(call("ct.full", kept, w.random.choice((1, 2, -9)), dtype), offered=False)
    counter, most, is_peeled = w.fresh("i"), w.random.randint(2, 4), w.chance(0.25)
    trips = most - is_peeled
    items = f"ct.static_iter(range({trips}))" if is_unrolled else f"range({trip_count(w, trips)})"
    with w.statement():
        with w.clause(f"for {counter} in {items}:", [Counter(counter, most)], trying=f"{counter} = b * 0"):
            tile = w.let(load := load_new(w, dtype, shape, SMALL), offered=False)
            term = w.random.choice(_TERMS).format(x=tile)
            if axis is not None:
                term = call(w.random.choice(("ct.sum", "ct.max")), term, axis, keepdims=True)
            step = f"{total} = {w.random.choice(_STEPS if is_peeled else _STEPS + _UPDATES).format(v=total, t=term)}"
            if is_unrolled or w.chance(0.8):
                w.do(step)
            else:
                with w.statement(), w.clause(f"if {condition(w)}:"):
                    w.do(step)
        for line in (f"{counter} = b * 0 + {trips}", f"{tile} = {load}", step) * is_peeled:
            w.do(line)
    w.let(total)


def accumulated_product(w: Writer) -> None:
    """Its factors are loaded or computed, and one may be made as the weights of attention are."""
    dtype = DTYPES[w.random.choice(w.target.having(("float16", "float32")))]
    rows, columns, depth = (any_extent(w, 64) if w.has_any_extents else w.random.choice((16, 32, 64)) for _ in range(3))

    def factor(*shape: int) -> Variable:
        return w.let(load_new(w, dtype, shape, SMALL, zero_padded=True) + " + 1" * w.chance(0.5), offered=False)

    total = w.let(call("ct.zeros", (rows, columns), FLOAT32), offered=False)
    counter, most = w.fresh("i"), w.random.randint(1, 3)
    with w.for_loop(Counter(counter, most), trip_count(w, most)):
        left = factor(rows, depth)
        if w.chance(0.4):
            left = w.let(f"{left} - ct.max({left}, 1, keepdims=True)", offered=False)
        if w.chance(0.5):
            kept_and_filler = w.random.sample((left, 1), 2)
            left = w.let(call("ct.where", _band(w, counter, rows, depth), *kept_and_filler), offered=False)
        w.do(f"{total} = {call('ct.mma', left, factor(depth, columns), total)}")
    w.let(total)


def _band(w: Writer, counter: str, rows: int, columns: int) -> str:
    """A mask as of causal or windowed attention, which is the same in all lanes of some tiles. It may wrap round."""
    across = f"({counter} * {columns} + ct.arange({columns}, dtype=ct.int32))"
    down = f"(b * {rows} + ct.arange({rows}, dtype=ct.int32))[:, None]"
    near_the_end = f"{across} + {2**31 - columns - 3}"
    forms = ((across, down), (across, scalar(w)), (f"{down} - {across}", f"{scalar(w)} * 8"), (near_the_end, "b"))
    left, right = (f"({a} {w.random.choice(('<', '<=', '>', '>='))} {b})" for a, b in w.random.sample(forms, 2))
    return w.random.choice((left, left, f"~{left}", f"{left} & {right}", f"{left} | {right}"))
