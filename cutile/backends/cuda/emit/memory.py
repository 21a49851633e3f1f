"""Lowerings of loads, stores, gathers and scatters."""

from __future__ import annotations

import math

from cutile.backends.cuda.emit import ptx
from cutile.backends.cuda.emit.code import all_of
from cutile.backends.cuda.emit.emitter import Emitter, leads, lower
from cutile.backends.cuda.emit.exchange import define
from cutile.backends.cuda.emit.held import Formula, Held, Registers
from cutile.backends.cuda.emit.ordering import in_order, scope_of, share_with_replicas
from cutile.backends.cuda.emit.places import Places, places_of
from cutile.backends.cuda.emit.tma import store_by_warps
from cutile.backends.cuda.layouts.bits import Bits, Index
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.options import Decision
from cutile.backends.cuda.scalars import c_type, literal
from cutile.base.dtypes import uint64
from cutile.base.enums import MemoryOrder, PaddingMode
from cutile.ir import ops

_PADDING = {
    PaddingMode.NEG_ZERO: -0.0,
    PaddingMode.NAN: math.nan,
    PaddingMode.POS_INF: math.inf,
    PaddingMode.NEG_INF: -math.inf,
}


@lower.register
def _load(op: ops.Load | ops.Gather, e: Emitter) -> None:
    places = places_of(op, e)
    with in_order(op, e):
        held: Held = read_global(op, e, places, places.layout, Index())
    if op.order is not MemoryOrder.WEAK:
        held = share_with_replicas(e, op.result, held, places.layout)
    define(e, op.result, held, places.layout)
    _report(op, e, "load", places.footprint.run_in(places.layout))


def read_global(op: ops.Load | ops.Gather, e: Emitter, places: Places, part: Layout, at: Index) -> Registers:
    """Reads the slice `part` of the access's tile that starts `at` an index."""
    dtype, widest = op.result.dtype, places.footprint.run_in(part)
    result = e.declare(op.result.name, dtype, part, widest)
    e.assign(result, _padding(op, e), part, at)
    # Threads that saw different values of a racing location could branch apart.
    guard = [] if op.order is MemoryOrder.WEAK else leads(part)
    unchanging = not e.entry.others_may_write and e.entry.aliasing.is_read_only(op) and op.order is MemoryOrder.WEAK
    qualifiers = _qualifiers(op) + ".nc" * unchanging
    for run in places.runs(widest):
        with e.each(part, run) as index:
            address, active = places.address(index ^ at), all_of([*guard, *places.conditions(index ^ at)])
            if dtype.bitwidth < 8:
                e.code.line(f"if ({active}) {result.at(index)} = load_nibble({address});")
            else:
                load = ptx.load_global(qualifiers, dtype.size_bytes << len(run), dtype.size_bytes)
                e.call(load, f"&{result.at(index)}", address, active)
    return result


@lower.register
def _store(op: ops.Store | ops.Scatter, e: Emitter) -> None:
    if isinstance(op, ops.Store) and op in e.role.warp_stores:
        store_by_warps(op, e, e.role.warp_stores[op])
        return
    places, dtype, value = places_of(op, e), op.value.dtype, e[op.value]
    layout, widest = places.layout, places.footprint.run_in(places.layout)
    with in_order(op, e):
        for run in places.runs(widest):
            with e.each(layout, run) as index:
                address, active = places.address(index), all_of([*leads(layout), *places.conditions(index)])
                if dtype.bitwidth < 8:
                    e.code.line(f"if ({active}) store_nibble({address}, {value.at(index)});")
                else:
                    store = ptx.store_global(_qualifiers(op), dtype.size_bytes << len(run), dtype.size_bytes)
                    e.call(store, address, e.pointer_to(value, dtype, index, run), active)
    _report(op, e, "store", widest)


@lower.register
def _list_item(op: ops.ListItem, e: Emitter) -> None:
    row_bytes = uint64.size_bytes * len(op.results)
    row = e.code.constant("u64", "item", f"{e.scalar(op.table)} + u64({e.scalar(op.index)}) * {row_bytes}")
    for position, result in enumerate(op.results):
        word = e.declare("word", uint64, Layout(0, ()), zero=True).name
        e.call(ptx.load_global(".global.nc", 8, 8), f"&{word}", f"{row} + {uint64.size_bytes * position}", "true")
        e.bind_scalar(result, f"{c_type(result.dtype)}({word})")


def _padding(op: ops.Load | ops.Gather, e: Emitter) -> Held:
    if isinstance(op, ops.Gather) and op.padding:
        return e[op.padding]
    special = _PADDING.get(op.padding) if isinstance(op, ops.Load) else None
    text = f"{c_type(op.result.dtype)}(0)" if special is None else literal(special, op.result.dtype)
    return Formula(lambda index: text)


def _qualifiers(op: ops.Access) -> str:
    return ".global" if op.order is MemoryOrder.WEAK else f".relaxed.{scope_of(op)}.global"


def _report(op: ops.Access, e: Emitter, subject: str, run: Bits) -> None:
    if len(e.layouts.of_access[op].registers) > len(run) or run:
        choice = f"{op.array.dtype.size_bytes << len(run)}-byte accesses"
        e.plan.decisions.append(Decision(op.location, subject, choice))
