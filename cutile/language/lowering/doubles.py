"""Lets Python's doubles keep all their bits where they meet float64.

A float argument, or a literal that is chosen at run time, has the dtype float32 only for want of another. So has
arithmetic among such values, literals and integer scalars, and so have tiles that are made of them. These are *weak*.
In a formula that has a NumPy function, so are integer tiles that become floats, and sums and products of weak tiles.
Where a weak value is converted to float64, it is computed in float64 from the start:

    %half: float32 = mul %dt, 0.5               %wide: float64 = mul %dt.double, 0.5
    %wide: float64 = cast %half         ->      %half: float32 = cast %wide         (dead, unless float32 uses it)

In such a kernel, weak values are also compared and made integers as doubles. Else `floor(t)` as an index could be one
more than the `floor(t)` that is taken from `t`. A kernel without float64 computes what it would with float32 arguments.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from cutile.base.dtypes import complex64, complex128, float32, float64
from cutile.ir import Block, Builder, ControlFlow, Iteration, Kernel, LoopLike, Op, TileType, Value, View, ops
from cutile.ir.absence_ops import FillAbsent
from cutile.ir.functions import COMPARISONS
from cutile.ir.rewriting import Substitution, clone_op, control_flow_edges, rewrite_kernel
from cutile.ir.surrogate import Surrogate
from cutile.language.lowering.front_ops import ComplexPart, MakeComplex, Strict

_WIDER = {float32: float64, complex64: complex128}
_MOVING = View | ops.Concat | ops.Extract | ops.Take | MakeComplex | ComplexPart | FillAbsent | Surrogate

Links = dict[Value, list[Value]]


@dataclass
class Doubles:
    """What the IR does not say about its float32 values."""

    rounded_from: dict[Value, Value | float | None] = field(default_factory=dict)  # None for a strict constant
    from_numpy: set[Value] = field(default_factory=set)  # of any dtype


def keep_doubles(kernel: Kernel, doubles: Doubles) -> None:
    """Also removes every `Strict` op."""
    everything = list(kernel.body.walk())
    twins = _needed_twins(everything, doubles)
    if twins:
        _define_twins(kernel.body, twins, doubles)
        kernel.unrolled += tuple(tuple(_in_double(history, twins)) for history in kernel.unrolled)
    widenings = {op: twins[x] for op in everything if _is_widening(op) for x in op.operands() if x in twins}

    def rule(build: Builder, op: Op) -> Value | None:
        if isinstance(op, Strict):
            return op.source
        return build.cast(widenings[op], op.result.dtype) if op in widenings else None

    if twins or any(isinstance(op, Strict) for op in everything):
        rewrite_kernel(kernel, rule)


def _in_double(history: Iterable[Iteration], twins: Substitution) -> Iterator[Iteration]:
    for old, entry, new in history:
        if entry in twins and new in twins:
            yield Iteration(twins.get(old, twins[entry]), twins[entry], twins[new])


def _is_widening(op: Op) -> bool:
    return isinstance(op, ops.Cast) and op.source.dtype in _WIDER and op.result.dtype in _WIDER.values()


def _is_decision(op: Op) -> bool:
    if isinstance(op, ops.Cast):
        return not (op.result.dtype.is_float or op.result.dtype.is_complex)
    return isinstance(op, ops.Elementwise) and op.fn in COMPARISONS


def _needed_twins(everything: list[Op], doubles: Doubles) -> Substitution:
    """A double for each weak value that needs one."""
    if not (widened := [value for op in everything if _is_widening(op) for value in op.operands()]):
        return {}
    sources = _weak_values(everything, doubles)
    if not (roots := [value for value in widened if value in sources]):
        return {}
    decisions = (op for op in everything if _is_decision(op) and all(value in sources for value in op.operands()))
    roots += (value for op in decisions for value in op.operands())
    return {
        value: given if isinstance(given := doubles.rounded_from.get(value), Value) else _widened(value)
        for value in _closure(roots, sources)
    }


def _widened(value: Value) -> Value:
    return Value(TileType(_WIDER[value.dtype], value.shape), value.name)


def _weak_values(everything: list[Op], doubles: Doubles) -> Links:
    """Each weak value, and those that it is made from."""
    made_from = _sources(everything)
    with_numpy = _closure(_closure(doubles.from_numpy, _reversed(made_from)), made_from)
    keeping = [op for op in everything if isinstance(op, ControlFlow) or _keeps_weakness(op, doubles, with_numpy)]
    sources = {
        value: [source for source in its_sources if source.dtype in _WIDER]
        for value, its_sources in _sources(keeping).items()
        if value.dtype in _WIDER
    }
    users = _reversed(sources)
    strict = _closure(users.keys() - sources.keys(), users)
    return {value: its_sources for value, its_sources in sources.items() if value not in strict}


def _keeps_weakness(op: Op, doubles: Doubles, with_numpy: set[Value]) -> bool:
    match op:
        case ops.Constant():
            return doubles.rounded_from.get(op.result, op.value) is not None
        case ops.Cast() if op.source.dtype.is_float or op.source.dtype.is_complex:
            return op.source.dtype in _WIDER or op.result in doubles.rounded_from
        case ops.Cast():
            return op.result in with_numpy or not op.source.shape
        case ops.Elementwise():
            return not op.rounding and not op.flush_to_zero
        case ops.Combine(sole_function=ops.Elementwise() as function):
            return op.result in with_numpy and _keeps_weakness(function, doubles, with_numpy)
        case ops.Mma():
            return op.result in with_numpy and op.a.dtype in _WIDER
    return isinstance(op, _MOVING) and not isinstance(op, Strict)


def _sources(some_ops: Iterable[Op]) -> Links:
    sources: Links = defaultdict(list)
    for op in some_ops:
        if isinstance(op, ControlFlow):
            for source, target in control_flow_edges(op):
                sources[target].append(source)
        else:
            sources.update((result, list(op.operands())) for result in op.results)
    return sources


def _reversed(links: Links) -> Links:
    backward: Links = defaultdict(list)
    for start, ends in links.items():
        for end in ends:
            backward[end].append(start)
    return backward


def _closure(roots: Iterable[Value], links: Links) -> set[Value]:
    found = set(pending := list(roots))
    while pending:
        new = set(links.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _define_twins(block: Block, twins: Mapping[Value, Value], doubles: Doubles) -> None:
    old_ops, block.ops = block.ops, []
    for op in old_ops:
        for inner in op.blocks:
            _define_twins(inner, twins, doubles)
        if isinstance(op, ControlFlow):
            _pass_twins(op, twins)
        elif _is_decision(op) and all(value in twins for value in op.operands()):
            op.replace_operands(twins.__getitem__)
        elif op.results and op.results[0] in twins and not isinstance(doubles.rounded_from.get(op.result), Value):
            block.ops.append(_twin_of(op, twins, doubles))
            if isinstance(op, ops.Elementwise | ops.Combine | ops.Mma):  # in float32 it might come out otherwise
                op = _rounding(twins[op.result], op)
        block.ops.append(op)


def _twin_of(op: Op, twins: Mapping[Value, Value], doubles: Doubles) -> Op:
    copies = {value: twins[value] for value in op.operands() if value in twins}
    twin = clone_op(op, copies)
    for original, copy in copies.items():
        if original not in twins:  # a value of a reduction's body
            copy.type = _widened(original).type
    if isinstance(twin, ops.Constant) and isinstance(exact := doubles.rounded_from.get(op.result), float):
        twin.value = exact
    twin.define(twins[op.result])
    return twin


def _rounding(double: Value, replaced: Op) -> Op:
    cast = ops.Cast(double)
    cast.location = replaced.location
    cast.define(replaced.result)
    return cast


def _pass_twins(op: ControlFlow, twins: Mapping[Value, Value]) -> None:
    """Gives a branch or a loop one more result for each twin that goes through it."""

    def twin_of(value: Value) -> Value:
        return twins.get(value) or _widened(value)

    for i, result in enumerate(op.results):
        if isinstance(op, LoopLike) and (result in twins or op.carried[i] in twins):
            op.initial += (twins[op.initial[i]],)
            op.body.arguments += (twin_of(op.carried[i]),)
            op.body.yields += (twins[op.next_values[i]],)
        elif result in twins:
            for block in op.blocks:
                block.yields += (twins[block.yields[i]],)
        else:
            continue
        op.define(*op.results, twin_of(result))
