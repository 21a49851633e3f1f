"""The lowering of atomic updates."""

from __future__ import annotations

from cutile.backends.cuda.emit import ptx
from cutile.backends.cuda.emit.code import all_of
from cutile.backends.cuda.emit.emitter import Emitter, leads, lower
from cutile.backends.cuda.emit.exchange import define
from cutile.backends.cuda.emit.ordering import in_order, scope_of, share_with_replicas
from cutile.backends.cuda.emit.places import Places, places_of
from cutile.backends.cuda.products.instructions import PTX_TYPES
from cutile.base.dtypes import DType, bfloat16
from cutile.base.errors import UnsupportedFeatureError
from cutile.ir import AtomicFn, ops


@lower.register
def _atomic(op: ops.Atomic, e: Emitter) -> None:
    dtype, target = op.value.dtype, e.plan.target
    if dtype is bfloat16 and target.capability < (9, 0):
        raise UnsupportedFeatureError(f"Atomics on bfloat16 need sm_90 or later, not {target.name}", op.location)
    places = places_of(op, e)
    if op.result not in e.uses and op.fn not in (AtomicFn.XCHG, AtomicFn.CAS):
        with in_order(op, e):
            _update_without_result(op, e, places)
        return
    layout = places.layout
    previous = e.declare(op.result.name or "previous", dtype, layout, zero=True)
    if op.expected:
        e.assign(previous, e[op.expected], layout)
    with in_order(op, e), e.each(layout) as index:
        value, conditions = e[op.value].at(index), [*leads(layout), *places.conditions(index)]
        for operation, applies in _operations(op.fn, dtype, value):
            update = ptx.atomic(scope_of(op), operation, dtype.size_bytes)
            e.call(update, previous.at(index), places.address(index), value, all_of(conditions + applies))
    if op.result in e.uses:
        define(e, op.result, share_with_replicas(e, op.result, previous, layout), layout)


def _update_without_result(op: ops.Atomic, e: Emitter, places: Places) -> None:
    dtype, layout, value = op.value.dtype, places.layout, e[op.value]
    in_vectors = e.plan.target.capability >= (9, 0)
    for run in places.runs(places.footprint.run_in(layout) if in_vectors else ()):
        with e.each(layout, run) as index:
            conditions = [*leads(layout), *places.conditions(index)]
            for operation, applies in _operations(op.fn, dtype, value.at(index)):
                update = ptx.reduction(scope_of(op), operation, dtype.size_bytes << len(run), dtype.size_bytes)
                values = e.pointer_to(value, dtype, index, run)
                e.call(update, places.address(index), values, all_of(conditions + applies))


def _operations(fn: AtomicFn, dtype: DType, value: str) -> list[tuple[str, list[str]]]:
    """The PTX operations, each with the condition under which it applies."""
    width = dtype.bitwidth
    if fn is AtomicFn.ADD:
        return [(f"add{'.noftz' * (width == 16)}.{PTX_TYPES[dtype] if dtype.is_float else f'u{width}'}", [])]
    if fn not in (AtomicFn.MAX, AtomicFn.MIN):
        return [(f"{'exch' if fn is AtomicFn.XCHG else fn.value}.b{width}", [])]
    if dtype.is_integer:
        return [(f"{fn.value}.{'s' if dtype.is_signed else 'u'}{width}", [])]
    # As integers, positive floats are in order and negative ones are in reverse.
    opposite, bits = "min" if fn is AtomicFn.MAX else "max", f"bit_cast<i{width}>({value})"
    return [(f"{fn.value}.s{width}", [f"{bits} >= 0"]), (f"{opposite}.u{width}", [f"{bits} < 0"])]
