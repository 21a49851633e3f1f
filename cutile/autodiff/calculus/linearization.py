"""Forward-mode differentiation: each op is followed by the ops that compute its tangent.

    %x = load X[i]                  %x = load X[i]
    %y = exp %x                     %dx = load dX[i]
    store Y[i], %y          ──►     %y = exp %x
                                    %dy = scale %dx, %y
                                    store Y[i], %y
                                    store dY[i], %dy

Assumes tidy IR with no `ScaledMma`. Guarantees that tangents are float32 or float64, that every op on them is linear,
and that no primal value depends on one, which is what `transposition` needs. A `Surrogate` stays, since it decides
higher derivatives too.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cutile.autodiff.calculus.linear_ops import Product, Recurrence, Scale, Undefined, product_dtype, shifted, total
from cutile.autodiff.calculus.partials import PARTIALS, REGULAR, partials_of
from cutile.autodiff.calculus.shifts import Shortcut
from cutile.autodiff.program import arrays
from cutile.autodiff.program.arrays import Array, widened
from cutile.autodiff.program.dataflow import data_operands, free_values, influenced_by
from cutile.base.dtypes import float32, float64, int32
from cutile.base.enums import PaddingMode
from cutile.ir import AtomicFn, Block, Builder, Fn, Op, Shape, TileType, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.printer import op_name
from cutile.ir.rewriting import Substitution, clone_block, clone_op, rewrite
from cutile.ir.surrogate import Surrogate
from cutile.ir.terms import Term

_EXTREMA = (Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN)
_FINITE_PADDINGS = (PaddingMode.UNDETERMINED, PaddingMode.ZERO, PaddingMode.NEG_ZERO)


def linearize(block: Block, sources: Iterable[Array]) -> dict[Array, Array]:
    """Differentiates with respect to the contents of `sources`. Gives the tangent of each array that has one."""
    active = influenced_by(block, sources)
    shadows = {
        array: array.companion(f"d_{array.name}", widened(array.element))
        for array in active
        if isinstance(array, Array) and arrays.is_inexact(array.element)
    }
    _Linearizer(Builder(block), active, shadows, _finiteness(block)).visit(block)
    rewrite(block, lambda builder, op: op.source if isinstance(op, Shortcut) else None)
    return shadows


def _finiteness(block: Block) -> Callable[[Value, Op], bool]:
    """Tells whether a factor counts as finite in the derivative of an op."""
    singular = (result for op in block.walk() if _is_singular(op) for result in op.results)
    unbounded, maskable = influenced_by(block, singular), _maskable(block)

    def is_finite(factor: Value, op: Op) -> bool:
        # Guarding a product's factor would keep it from going straight to the tensor cores.
        may_be_missing = {factor, op.result} <= maskable and not isinstance(op, ops.Mma)
        return factor not in unbounded and not may_be_missing

    return is_finite


def _is_singular(op: Op) -> bool:
    """Whether it can make an infinity or a NaN out of ordinary numbers."""
    match op:
        case ops.Constant():
            return not math.isfinite(op.value)
        case ops.Load():
            return op.padding not in _FINITE_PADDINGS
        case ops.Elementwise():
            return op.result.dtype.is_float and op.fn not in REGULAR
    return False


def _maskable(block: Block) -> set[Value]:
    """What is computed from an array's floats, and may then be discarded by a select or a mask.

    Other elements of an array are taken to be finite. These need not be, as when NaN stands for missing data.
    """
    discarded: list[Value] = []
    for op in block.walk():
        if isinstance(op, ops.Elementwise) and op.fn is Fn.SELECT:
            discarded += op.inputs[1:]
        elif isinstance(op, ops.Scatter | ops.Atomic) and op.mask:
            discarded.append(op.value)
    loaded = (result for op in arrays.accesses(block) for result in op.results if result.dtype.is_float)
    return influenced_by(block, loaded) & Dependencies(block).needed_by(discarded)


@dataclasses.dataclass
class _Linearizer:
    builder: Builder
    active: set[Value]
    shadows: Mapping[Array, Array]
    is_finite: Callable[[Value, Op], bool]
    tangents: dict[Value, Value] = dataclasses.field(default_factory=dict)
    """A value that is missing has a zero tangent."""

    def visit(self, block: Block, yielded: Sequence[Value] = ()) -> None:
        """The block also yields the tangents of `yielded`."""
        primal_ops, block.ops = block.ops, []
        with self.builder.inside(block):
            for op in primal_ops:
                self.builder.location = op.location
                self.emit(op)
            block.yields += tuple(map(self.tangent, yielded))

    def emit(self, op: Op) -> None:
        if isinstance(op, ops.If | ops.For | ops.Loop):
            self._control_flow(op)
            return
        self.builder.block.ops.append(op)
        if isinstance(op, ops.Access):
            found: Sequence[Value | None] = [self._access(op)] * len(op.results)
        elif not any(result.dtype.is_float for result in op.results):
            return
        elif any(map(self._is_made_of_bits, Block(ops=[op]).walk())):
            reason = "it is made from the bits of a float. If it should count as a constant, use ct.stop_gradient"
            found = [self.undefined(result, reason) if result.dtype.is_float else None for result in op.results]
        elif any(value in self.tangents for value in (*data_operands(op), *free_values(*op.blocks))):
            found = RULES.get(type(op), _unknown)(self, op)
        else:
            return
        self.tangents.update((result, each) for result, each in zip(op.results, found, strict=True) if each)

    def tangent(self, value: Value) -> Value:
        return self.tangents.get(value) or self.builder.constant(0, widened(value.dtype), value.shape)

    def wide(self, value: Value) -> Value:
        return self.builder.cast(value, widened(value.dtype)) if value.dtype.is_float else value

    def undefined(self, of: Value, reason: str) -> Value:
        return self.builder.value(Undefined(reason), widened(of.dtype), of.shape)

    def scale(self, tangent: Value, factor: Value, is_finite: bool) -> Value:
        return self.builder.value(Scale(tangent, factor, is_finite), tangent.dtype, tangent.shape)

    def _is_made_of_bits(self, op: Op) -> bool:
        gives_float = any(result.dtype.is_float for result in op.results)
        return gives_float and any(value in self.active and value.dtype.is_integer for value in data_operands(op))

    def _control_flow(self, op: ops.If | ops.For | ops.Loop) -> None:
        slots = [i for i, result in enumerate(op.results) if result in self.active and result.dtype.is_float]
        if isinstance(op, ops.If):
            for branch in op.blocks:
                self.visit(branch, [branch.yields[i] for i in slots])
        else:
            following = [op.next_values[i] for i in slots]
            op.initial += tuple(self.tangent(op.initial[i]) for i in slots)
            op.body.arguments += self._new_tangents([op.carried[i] for i in slots])
            self.visit(op.body, following)
        op.define(*op.results, *self._new_tangents([op.results[i] for i in slots]))
        self.builder.block.ops.append(op)

    def _new_tangents(self, values: Sequence[Value]) -> tuple[Value, ...]:
        new = tuple(Value(TileType(widened(v.dtype), v.shape), v.name and f"d_{v.name}") for v in values)
        self.tangents.update(zip(values, new, strict=True))
        return new

    def _access(self, op: ops.Access) -> Value | None:
        builder, of_padding = self.builder, None
        if isinstance(op, ops.Gather) and op.padding and op.padding in self.tangents:
            of_padding = builder.apply(Fn.SELECT, arrays.is_inside(builder, op), 0, self.tangents[op.padding])
        array = arrays.array_of(op)
        if array is None or array not in self.shadows:
            return of_padding
        at = arrays.moved(builder, op, self.shadows[array])
        match op:
            case ops.Store() | ops.Scatter():
                arrays.write(builder, at, self.tangent(op.value))
            case ops.Atomic(fn=AtomicFn.ADD | AtomicFn.XCHG):
                return arrays.update(builder, at, op.fn, self.tangent(op.value))
            case ops.Atomic():
                undefined = self.undefined(op.value, f"an atomic {op.fn.value} does not tell which block's value won")
                arrays.write(builder, at, undefined)
                return undefined
            case _:
                return total(builder, arrays.read(builder, at), of_padding)
        return None


def _unknown(self: _Linearizer, op: Op) -> list[Value | None]:
    reason = f"there is no rule for `{op_name(op)}`"
    return [self.undefined(result, reason) if result.dtype.is_float else None for result in op.results]


def _elementwise(self: _Linearizer, op: ops.Elementwise) -> list[Value | None]:
    builder = self.builder
    if op.fn is Fn.SELECT:
        return [builder.apply(Fn.SELECT, op.inputs[0], *map(self.tangent, op.inputs[1:]))]
    if op.fn not in PARTIALS:
        return _unknown(self, op)
    inputs = tuple(map(self.wide, op.inputs))
    # A result that was rounded to 16 bits is too coarse to derive from: 1 - tanh(x)**2 would be 0 from x = 3.5 on.
    result = op.result if op.result.dtype in (float32, float64) else builder.apply(op.fn, *inputs)
    terms = [Term(builder, value) for value in (result, *inputs)]
    parts = []
    for operand, partial in partials_of(op):
        if (tangent := self.tangents.get(operand)) is None or partial == 0:
            continue
        if isinstance(partial, int):
            parts.append(tangent if partial == 1 else builder.apply(Fn.NEG, tangent))
            continue
        factors = partial(*terms)
        for factor in factors if isinstance(factors, tuple) else (factors,):
            origin = op.inputs[inputs.index(factor.value)] if factor.value in inputs else op.result
            tangent = self.scale(tangent, factor.value, op.fn in _EXTREMA or self.is_finite(origin, op))
        parts.append(tangent)
    return [total(builder, *parts)]


def _cast(self: _Linearizer, op: ops.Cast) -> list[Value | None]:
    """Rounding counts as the identity."""
    return [self.builder.cast(self.tangent(op.source), widened(op.result.dtype))]


def _bitcast(self: _Linearizer, op: ops.Bitcast) -> list[Value | None]:
    if {op.source.dtype.name, op.result.dtype.name} <= {"float32", "tfloat32"}:
        return [self.tangent(op.source)]
    return [self.undefined(op.result, f"it reads the bits of a {op.source.dtype} as a {op.result.dtype}")]


def _surrogate(self: _Linearizer, op: Surrogate) -> list[Value | None]:
    return [op.like and self.tangent(op.like)]


def _linear(self: _Linearizer, op: Op) -> list[Value | None]:
    """For an op that only moves elements."""
    twin = dataclasses.replace(op)
    twin.replace_operands(lambda value: self.tangent(value) if value.dtype.is_float else value)
    return [self.builder.value(twin, widened(op.result.dtype), op.result.shape)]


def _mma(self: _Linearizer, op: ops.Mma) -> list[Value | None]:
    result, dtype = self.tangent(op.acc), product_dtype(op.a.dtype)
    for a, b, primal in ((self.tangents.get(op.a), op.b, op.b), (op.a, self.tangents.get(op.b), op.a)):
        if a and b:
            result = self.builder.value(
                Product(a, b, result, dtype, self.is_finite(primal, op)), result.dtype, result.shape
            )
    return [result]


def _combine(self: _Linearizer, op: ops.Combine) -> list[Value | None]:
    fn = op.sole_function.fn if op.sole_function else None
    if fn is Fn.ADD:
        tangent = self.tangent(op.inputs[0])
        if isinstance(op, ops.Scan):
            return [running_sum(self.builder, tangent, op.axis, op.reverse)]
        return [self.builder.reduce(Fn.ADD, tangent, op.axis, 0.0)]
    if fn in _EXTREMA and isinstance(op, ops.Reduce):
        return [_extremum(self, op)]
    return _any_combination(self, op)


def running_sum(builder: Builder, tile: Value, axis: int, reverse: bool) -> Value:
    with builder.inside(Block((Value(TileType(tile.dtype)), Value(TileType(tile.dtype))))) as body:
        body.yields = (builder.apply(Fn.ADD, *body.arguments),)
    zero = 0.0 if tile.dtype.is_float else 0
    return builder.value(ops.Scan((tile,), axis, (zero,), body, reverse), tile.dtype, tile.shape)


def _extremum(self: _Linearizer, op: ops.Reduce) -> Value:
    """The mean of the tangents of the elements that tie for it."""
    builder, (tile,) = self.builder, op.inputs
    tangent = self.tangent(tile)
    wins = builder.apply(Fn.EQ, tile, builder.broadcast(op.result, tile.shape))
    count = builder.apply(Fn.MAX, builder.reduce(Fn.ADD, builder.cast(wins, tangent.dtype), op.axis, 0.0), 1)
    summed = builder.reduce(Fn.ADD, builder.apply(Fn.SELECT, wins, tangent, 0), op.axis, 0.0)
    return self.scale(summed, builder.apply(Fn.DIV, 1, count), is_finite=True)


def _any_combination(self: _Linearizer, op: ops.Combine) -> list[Value | None]:
    """A scan is `y[i] = f(y[i - 1], x[i])`, so its tangent is a linear recurrence. A reduction is a scan's end."""
    builder, shape = self.builder, op.inputs[0].shape
    reverse = isinstance(op, ops.Scan) and op.reverse
    prefixes = op.results
    if isinstance(op, ops.Reduce):
        scan = ops.Scan(op.inputs, op.axis, op.identities, clone_block(op.body, {}))
        prefixes = builder.add(scan, *(tile.type for tile in op.inputs))
    previous = [shifted(builder, prefix, op.axis, reverse) for prefix in prefixes]
    is_first = builder.apply(Fn.EQ, builder.iota(shape, op.axis), shape[op.axis] - 1 if reverse else 0)
    floats = [i for i, tile in enumerate(op.inputs) if tile.dtype.is_float]
    dtype = float64 if any(tile.dtype is float64 for tile in op.inputs) else float32

    def derivative(tangents: dict[Value, Value], of_first: Callable[[int], Value | None]) -> list[Value | None]:
        inner = _Linearizer(builder, set(), {}, lambda factor, op: False, tangents)
        results = on_tiles(op.body, [*previous, *op.inputs], shape, builder, inner.emit)
        pairs = [(of_first(i), tangents.get(results[i])) for i in floats]
        zero = builder.constant(0, dtype, shape)
        return [
            builder.apply(Fn.SELECT, is_first, *(builder.cast(x, dtype) if x else zero for x in pair))
            if any(pair)
            else None
            for pair in pairs
        ]

    def column(j: int) -> list[Value | None]:
        return derivative({previous[j]: builder.constant(1, widened(previous[j].dtype), shape)}, lambda i: None)

    matrix = tuple(zip(*map(column, floats), strict=True))
    offsets = derivative(dict(self.tangents), lambda i: self.tangent(op.inputs[i]))
    recurrence = Recurrence(matrix, tuple(filter(None, offsets)), op.axis, reverse)
    solution = builder.add(recurrence, *[TileType(dtype, shape)] * len(floats))
    found: list[Value | None] = [None] * len(op.results)
    for i, tangent in zip(floats, solution, strict=True):
        if isinstance(op, ops.Reduce):
            last = tuple(builder.constant((n - 1) * (axis == op.axis), int32) for axis, n in enumerate(shape))
            tangent = builder.value(ops.Extract(tangent, last), dtype, op.results[i].shape)
        found[i] = builder.cast(tangent, widened(op.results[i].dtype))
    return found


def on_tiles(
    body: Block, arguments: Sequence[Value], shape: Shape, builder: Builder, emit: Callable[[Op], None]
) -> list[Value]:
    """Emits a block of scalar arithmetic so that it works on each element of some tiles, and gives what it yields."""
    tiles: Substitution = dict(zip(body.arguments, arguments, strict=True))
    with builder.inside(Block()) as spread:
        tiles |= {outer: builder.broadcast(outer, shape) for outer in free_values(body)}
    for op in body.ops:
        spread.ops.append(clone_op(op, tiles))
        for result in spread.ops[-1].results:
            result.type = TileType(result.dtype, shape)
    for op in spread.ops:
        emit(op)
    return [tiles[value] for value in body.yields]


RULES: dict[type[Op], Callable[[_Linearizer, Any], list[Value | None]]] = {
    ops.Elementwise: _elementwise,
    ops.Cast: _cast,
    ops.Bitcast: _bitcast,
    **dict.fromkeys((Surrogate, Shortcut), _surrogate),
    **dict.fromkeys((ops.Reshape, ops.Permute, ops.Broadcast, ops.Concat, ops.Extract, ops.Take), _linear),
    **dict.fromkeys((ops.Reduce, ops.Scan), _combine),
    ops.Mma: _mma,
}
"""For the ops that compute a float from floats. Accesses and control flow have rules of their own."""
