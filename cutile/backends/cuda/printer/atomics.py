"""The lowering of atomic updates."""

from __future__ import annotations

from cutile.backends.cuda.printer import ptx
from cutile.backends.cuda.printer.addressing import Addressing, addressing_of
from cutile.backends.cuda.printer.code import all_of
from cutile.backends.cuda.printer.ordering import in_order, scope_of
from cutile.backends.cuda.printer.printer import Printer, is_leader, lower
from cutile.backends.cuda.product_forms import PTX_TYPES
from cutile.base.dtypes import DType, bfloat16
from cutile.base.errors import TileUnsupportedFeatureError
from cutile.ir import AtomicFn, ops


@lower.register
def _atomic(op: ops.Atomic, p: Printer) -> None:
    dtype, target = op.value.dtype, p.target
    if dtype is bfloat16 and target.capability < (9, 0):
        raise TileUnsupportedFeatureError(f"Atomics on bfloat16 need sm_90 or later, not {target.name}", op.location)
    addressing = addressing_of(op, p)
    if not addressing.form.result_is_used and op.fn not in (AtomicFn.XCHG, AtomicFn.CAS):
        with in_order(op, p):
            _update_without_result(op, p, addressing)
        return
    layout = addressing.layout
    previous = p.declare(op.result.name or "previous", dtype, layout, zero=True)
    if op.expected:
        p.assign(previous, p[op.expected], layout)
    with in_order(op, p), p.each(layout) as index:
        value, conditions = p[op.value].at(index), [*is_leader(layout), *addressing.conditions(index)]
        for operation, applies in _operations(op.fn, dtype, value):
            update = ptx.atomic(scope_of(op), operation, dtype.size_bytes)
            p.call(update, previous.at(index), addressing.address(index), value, all_of(conditions + applies))
    p[op.result] = previous


def _update_without_result(op: ops.Atomic, p: Printer, addressing: Addressing) -> None:
    dtype, layout, value = op.value.dtype, addressing.layout, p[op.value]
    for run in addressing.runs(addressing.form.vector):
        with p.each(layout, run) as index:
            conditions = [*is_leader(layout), *addressing.conditions(index)]
            for operation, applies in _operations(op.fn, dtype, value.at(index)):
                update = ptx.reduction(scope_of(op), operation, dtype.size_bytes << len(run), dtype.size_bytes)
                values = p.pointer_to(value, dtype, index, run)
                p.call(update, addressing.address(index), values, all_of(conditions + applies))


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
