"""Moves on float64 that have derivatives: the functions, recurrences and softmaxes that models are made of."""

from __future__ import annotations

from cutile.conformance.case import call
from cutile.conformance.model.dtypes import DTYPES
from cutile.conformance.model.tiles import Shape
from cutile.conformance.programs import arrays
from cutile.conformance.programs.accessing import indices_into
from cutile.conformance.programs.control import trip_count
from cutile.conformance.programs.operands import broadcastable, cast, condition, fit, operand, pick, random_shape
from cutile.conformance.programs.writer import Counter, Region, Variable, Writer
from cutile.conformance.views import dense_view

FLOAT64 = DTYPES["float64"]
CHOICE = "choice"
"""Starts the names of the arrays between which a kernel chooses."""

_UNARY = (
    *("ct.sin({x})", "ct.cos({x})", "ct.tanh({x})", "ct.exp(ct.sin({x}))", "ct.exp2(ct.cos({x}))", "-{x}", "abs({x})"),
    *("ct.log({x} * {x} + 1)", "ct.log2({x} * {x} + 1)", "ct.sqrt({x} * {x} + 1)", "ct.rsqrt({x} * {x} + 1)"),
    *("ct.tan(ct.tanh({x}))", "ct.sinh(ct.sin({x}))", "ct.cosh(ct.sin({x}))", "ct.floor({x}) + {x}", "{x} * 0.5 + 1"),
)
_BINARY = (
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "{x} * {y}", "{x} * {y} + {x}", "{x} / ({y} * {y} + 1)"),
    *("ct.maximum({x}, {y})", "ct.minimum({x}, {y})", "{x} % ({y} * {y} + 1)", "ct.where({x} > 0, {x}, {y})"),
)
_AFFINE = "lambda p, q, r, s: (p * r, q * r + s)"
_ROTATING = "lambda p, q, r, s: (p * r - q * s, p * s + q * r)"


def _floats(w: Writer) -> Variable:
    return cast(w, pick(w), FLOAT64)


def _with_axis(w: Writer) -> tuple[Variable, int]:
    x = _floats(w)
    x = fit(w, x, x.shape or random_shape(w))
    return x, w.random.randrange(len(x.shape))


def unary(w: Writer) -> None:
    w.let(w.random.choice(_UNARY).format(x=_floats(w)))


def binary(w: Writer) -> None:
    x = _floats(w)
    x, y = w.random.sample((x, operand(w, broadcastable(w, x.shape), FLOAT64)), 2)
    w.let(w.random.choice(_BINARY).format(x=x, y=y))


def reduce(w: Writer) -> None:
    (x, axis), name = _with_axis(w), w.random.choice(("sum", "sum", "max", "min", "prod"))
    terms = f"ct.cos({x})" if name == "prod" else x
    w.let(call(f"ct.{name}", terms, w.random.choice((axis, axis, None)), keepdims=w.chance(0.5)))


def scan(w: Writer) -> None:
    x, axis = _with_axis(w)
    name, terms = w.random.choice((("ct.cumsum", x), ("ct.cumprod", f"ct.cos({x})")))
    w.let(call(name, terms, axis, reverse=w.chance(0.4)))


def combine(w: Writer) -> None:
    """With the kernel's own function, which may use a value from outside."""
    x, axis = _with_axis(w)
    name, options = w.random.choice((("ct.scan", {"reverse": w.chance(0.4)}), ("ct.reduce", {"keepdims": True})))
    if w.chance(0.3):
        weight = w.let(f"ct.sin({operand(w, (), FLOAT64)}) * 0.125", offered=False)
        function = w.random.choice((f"lambda p, q: p + q + {weight} * p * q", "lambda p, q: ct.maximum(p, q) * 1"))
        w.let(call(name, f"ct.sin({x})", axis, function, 0 if "+" in function else -2, **options))
        return
    y, pair = operand(w, x.shape, FLOAT64), w.fresh("pair")
    tiles = f"ct.cos({x})", f"ct.sin({y}) * 0.25"
    w.do(f"{pair} = {call(name, tiles, axis, w.random.choice((_AFFINE, _ROTATING)), (1, 0), **options)}")
    w.let(f"{pair}[0]")
    w.let(f"{pair}[1]")


def softmax(w: Writer) -> None:
    """Whole, or in a form in which the maximum does matter."""
    x, axis = _with_axis(w)
    top = w.let(call("ct.max", x, axis, keepdims=True), offered=w.chance(0.1))
    weights = w.let(f"ct.exp({x} - {top})", offered=w.chance(0.1))
    total = w.let(call("ct.sum", weights, w.random.choice((axis, axis, axis, 0)), keepdims=True), offered=False)
    w.let(w.random.choice((f"{weights} / {total}", f"ct.log({total}) + {top}", f"ct.log2({total}) + {top}")))


def _matrix_shape(w: Writer) -> Shape:
    return w.random.choice((1, 2, 4, 8)), w.random.choice((1, 2, 4, 8, 16))


def online_softmax(w: Writer) -> None:
    """As in attention; or with one detail that makes the running maximum matter."""
    (rows, keys), width = _matrix_shape(w), w.random.choice((1, 4))
    query = operand(w, (rows, width), FLOAT64)
    top = w.let(call("ct.full", (rows, 1), -30, FLOAT64), offered=False)
    total = w.let(call("ct.full", (rows, 1), int(w.chance(0.15)), FLOAT64), offered=False)
    result = w.let(call("ct.zeros", (rows, width), FLOAT64), offered=False)
    counter, most = w.fresh("i"), w.random.randint(1, 4)
    with w.for_loop(Counter(counter, most), trip_count(w, most) if w.chance(0.3) else most):
        key, value = (arrays.load_new(w, FLOAT64, (keys, width), zero_padded=True) for _ in range(2))
        zeros = call("ct.zeros", (rows, keys), FLOAT64)
        scores = w.let(f"ct.tanh(ct.mma({query}, ct.transpose({key}), {zeros})) * 4", offered=False)
        new_top = w.let(f"ct.maximum({top}, ct.max({scores}, 1, keepdims=True))", offered=False)
        weights = w.let(f"ct.exp({scores} - {new_top})", offered=False)
        fade = w.let(f"ct.exp({top} - {new_top}){' * 0.5' * w.chance(0.1)}", offered=False)
        w.do(f"{total} = {total}{f' * {fade}' * w.chance(0.9)} + ct.sum({weights}, 1, keepdims=True)")
        w.do(f"{result}, {top} = ct.mma({weights}, {value}, {result} * {fade}), {new_top}")
    w.let(f"{result} / {total}")
    if w.chance(0.5):
        w.let(w.random.choice((f"ct.log({total}) + {top}", f"ct.log({total}) + {top}", total.name, top.name)))


def product(w: Writer) -> None:
    (rows, columns), depth, batch = _matrix_shape(w), w.random.choice((1, 4, 8)), (2,) * w.chance(0.2)
    a, b = operand(w, (*batch, rows, depth), FLOAT64), operand(w, (*batch, depth, columns), FLOAT64)
    w.let(call("ct.mma", a, b, operand(w, (*batch, rows, columns), FLOAT64)))


def product_loop(w: Writer) -> None:
    """As in a matrix multiplication, whose factors many blocks may share."""
    (rows, columns), depth = _matrix_shape(w), w.random.choice((2, 8, 32))
    counter, most = w.fresh("i"), w.random.randint(1, 5)
    total = w.let(call("ct.zeros", (rows, columns), FLOAT64), offered=False)
    with w.for_loop(Counter(counter, most), trip_count(w, most) if w.chance(0.3) else most):
        a, b = (arrays.load_new(w, FLOAT64, shape, zero_padded=True) for shape in ((rows, depth), (columns, depth)))
        w.do(f"{total} = ct.mma({a}, ct.transpose({b}), {total})")
    w.let(f"ct.sin({total})" if w.chance(0.5) else total)


def recurrence(w: Writer) -> None:
    """A nonlinear one, whose states the backward pass must recall."""
    state, counter, most = w.let(_floats(w)), w.fresh("i"), w.random.randint(1, 12)
    with w.for_loop(Counter(counter, most), trip_count(w, most)):
        step = w.let(arrays.load_new(w, FLOAT64, state.shape, zero_padded=True))
        w.do(f"{state} = ct.sin({state} * {step}) + {state} * 0.5")
        if w.chance(0.3):
            with w.clause(f"if {condition(w)}:"):
                w.write(w.random.choice(("break", "continue")))
        if w.chance(0.3):
            arrays.keep(w, state)
    w.let(state)


def atomic_add(w: Writer) -> None:
    """All blocks add to one new array."""
    shape = _matrix_shape(w)
    extents = tuple(arrays.ragged(w, extent, 1) for extent in shape)
    totals = w.parameter("totals", arrays.new_view(w, FLOAT64, extents, None, writable=True))
    indices = indices_into(w, Region(totals, FLOAT64, extents, True), shape, distinct=False)
    w.do(call("ct.atomic_add", totals, indices, operand(w, shape, FLOAT64)))


def either_array(w: Writer) -> None:
    """Loads from an array that is chosen at run time."""
    shape = random_shape(w, rank=2)
    first, second = (w.parameter(CHOICE, dense_view("float64", shape, "normal", len(w.arguments))) for _ in range(2))
    w.let(call("ct.load", f"({first} if {condition(w)} else {second})", (0, 0), shape))
