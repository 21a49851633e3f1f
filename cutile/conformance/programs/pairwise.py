"""Moves that broadcast small tiles against one another, as distances, N-body sums and linear recurrences do.

Arithmetic bounds such kernels, so a compiler lays their tiles out for it, and may drop their masks.
"""

from __future__ import annotations

from cutile.conformance.case import call
from cutile.conformance.model.dtypes import DType
from cutile.conformance.model.tiles import Shape
from cutile.conformance.programs.arrays import SMALL, load_new
from cutile.conformance.programs.control import trip_count
from cutile.conformance.programs.operands import random_dtype, random_shape
from cutile.conformance.programs.writer import Counter, Variable, Writer
from cutile.testing.values import Fill

_DTYPES = ("float32", "float32", "float16", "bfloat16", "int32", "int8")
_PAIRINGS = ("{} * {}", "{} * {}", "abs({} - {})", "ct.minimum({}, {})")
_FOLDS = {"ct.sum": "{} + {}", "ct.max": "ct.maximum({}, {})", "ct.min": "ct.minimum({}, {})"}


def _factor(w: Writer, dtype: DType, shape: Shape, axis: int, *, summable: bool = True) -> Variable:
    """A float32 tile that is the same along one axis. It may be one field of records that are loaded together."""
    own, fields = (*shape[:axis], *shape[axis + 1 :]), w.random.choice((0, 0, 0, 2, 4))
    fill: Fill = SMALL if summable or not dtype.is_float else "special"
    tile = w.let(load_new(w, dtype, (*own, fields) if fields else own, fill, zero_padded=True), offered=False).name
    if fields:
        first, second = (f"{tile}[..., {field}]" for field in w.random.sample(range(fields), 2))
        tile = f"ct.maximum({first}, {second})"
    return w.let(call("ct.expand_dims", f"{tile}.astype(ct.float32)", axis), offered=False)


def _masked(w: Writer, tile: Variable) -> Variable:
    """Perhaps by a limit that is the same in every iteration, and mostly keeps all lanes."""
    if w.chance(0.5):
        return tile
    axis = w.random.randrange(len(tile.shape))
    extent, upright = tile.shape[axis], tuple(n if each == axis else 1 for each, n in enumerate(tile.shape))
    limit = w.parameter("n", w.random.choice((extent * w.blocks, extent * w.blocks - 1, extent, extent - 1)))
    lanes = f"(b * {extent} + ct.arange({extent}, dtype=ct.int32)).reshape({upright})"
    return w.let(f"ct.where({lanes} < {limit}, {tile}, 1)", offered=False)


def pairs(w: Writer) -> None:
    """Each iteration pairs the block's own tile with the next of another array, and folds the pairs' reduction."""
    dtype, shape = random_dtype(w, _DTYPES), random_shape(w, rank=w.random.choice((2, 2, 3)))
    (first, second), axis = w.random.sample(range(len(shape)), 2), w.random.randrange(len(shape))
    function, counter = w.random.choice(list(_FOLDS)), Counter(w.fresh("i"), w.random.randint(1, 5))
    own = _factor(w, dtype, shape, first, summable=function == "ct.sum")
    total = w.let(call("ct.full", (*shape[:axis], *shape[axis + 1 :]), 1, "ct.float32"), offered=False)
    with w.for_loop(counter, trip_count(w, counter.count)):
        other = _factor(w, dtype, shape, second, summable=function == "ct.sum")
        paired = _masked(w, w.let(w.random.choice(_PAIRINGS).format(own, other), offered=False))
        w.do(f"{total} = {_FOLDS[function].format(total, call(function, paired, axis))}")
    w.let(total)


def recurrence(w: Writer) -> None:
    """A state grows by an outer product in each iteration, and is read out by a reduction."""
    dtype, shape, axis = random_dtype(w, _DTYPES), random_shape(w, rank=2), w.random.randrange(2)
    counter = Counter(w.fresh("i"), w.random.randint(1, 5))
    state = w.let(call("ct.zeros", shape, "ct.float32"), offered=False)
    total = w.let(call("ct.zeros", (shape[1 - axis],), "ct.float32"), offered=False)
    with w.for_loop(counter, trip_count(w, counter.count)):
        update = w.let(f"{_factor(w, dtype, shape, 0)} * {_factor(w, dtype, shape, 1)}", offered=False)
        w.do(f"{state} = {state} + {_masked(w, update)}")
        read_out = _masked(w, w.let(f"{state} * {_factor(w, dtype, shape, 1 - axis)}", offered=False))
        w.do(f"{total} = {total} + ct.sum({read_out}, {axis})")
    w.let(total)
    if w.chance(0.5):
        w.let(state)
