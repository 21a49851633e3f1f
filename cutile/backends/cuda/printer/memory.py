"""Lowerings of loads, stores, gathers and scatters."""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.accesses import AccessForm
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.printer import ptx
from cutile.backends.cuda.printer.addressing import Addressing, addressing_of
from cutile.backends.cuda.printer.code import all_of
from cutile.backends.cuda.printer.elements import Elements, Expression
from cutile.backends.cuda.printer.ordering import in_order, scope_of
from cutile.backends.cuda.printer.printer import Printer, is_leader, lower
from cutile.backends.cuda.printer.scalars import c_type, literal
from cutile.backends.cuda.printer.tma import store_by_warps
from cutile.backends.cuda.printer.variables import Variable
from cutile.base.dtypes import uint64
from cutile.base.enums import SPECIAL_PADDING, MemoryOrder
from cutile.ir import ops


@lower.register
def _load(op: ops.Load | ops.Gather, p: Printer) -> None:
    addressing = addressing_of(op, p)
    with in_order(op, p):
        shared = [bit for bit in addressing.footprint.repeated if bit in addressing.layout.registers]
        elements = read_global(op, p, addressing, addressing.layout.without(shared), Index())
    p[op.result] = Expression(elements.at) if shared else elements


def read_global(op: ops.Load | ops.Gather, p: Printer, addressing: Addressing, part: Layout, at: Index) -> Elements:
    """Reads the slice `part` of the access's tile that starts `at` an index."""
    dtype, widest = op.result.dtype, addressing.footprint.run_in(part)
    result = Variable.declare(p, op.result, part, widest)
    result.assign(p, _padding(op, p), at)
    # Threads that saw different values of a racing location could branch apart.
    guard = [] if op.order is MemoryOrder.WEAK else is_leader(part)
    qualifiers = _qualifiers(op, addressing.form) + ".nc" * addressing.form.is_invariant
    for run in addressing.runs(widest):
        in_words = len(run) >= len(result.word)
        target = result.registers if in_words else p.copy("narrow", dtype, result.elements, part, widest)
        with p.each(part, run) as index:
            address, active = addressing.address(index ^ at), all_of([*guard, *addressing.conditions(index ^ at)])
            if dtype.bitwidth < 8:
                p.code.line(f"if ({active}) {target.at(index)} = load_nibble({address});")
            else:
                load = ptx.load_global(qualifiers, dtype.size_bytes << len(run), dtype.size_bytes)
                p.call(load, f"&{target.at(index)}", address, active)
        if not in_words:
            result.assign(p, target)
    return result.elements


@lower.register
def _prefetch(op: cuda_ops.Prefetch, p: Printer) -> None:
    addressing = addressing_of(op, p)
    with p.each(addressing.layout, (*addressing.form.vector, *addressing.footprint.repeated)) as index:
        p.code.line(f"prefetch_to_l2({addressing.address(index)}, {all_of(addressing.conditions(index))});")


@lower.register
def _store(op: ops.Store | ops.Scatter, p: Printer) -> None:
    if isinstance(op, ops.Store) and (warp_store := p.role.accesses[op].warp_store):
        store_by_warps(op, p, warp_store)
        return
    addressing, dtype, value = addressing_of(op, p), op.value.dtype, p[op.value]
    layout, widest, qualifiers = addressing.layout, addressing.form.vector, _qualifiers(op, addressing.form)
    with in_order(op, p):
        for run in addressing.runs(widest):
            with p.each(layout, run) as index:
                address, active = addressing.address(index), all_of([*is_leader(layout), *addressing.conditions(index)])
                if dtype.bitwidth < 8:
                    p.code.line(f"if ({active}) store_nibble({address}, {value.at(index)});")
                else:
                    store = ptx.store_global(qualifiers, dtype.size_bytes << len(run), dtype.size_bytes)
                    p.call(store, address, p.pointer_to(value, dtype, index, run), active)


@lower.register
def _list_item(op: ops.ListItem, p: Printer) -> None:
    row_bytes = uint64.size_bytes * len(op.results)
    row = p.code.constant("u64", "item", f"{p.scalar(op.table)} + u64({p.scalar(op.index)}) * {row_bytes}")
    for position, result in enumerate(op.results):
        word = p.declare("word", uint64, Layout(0, ()), zero=True).name
        p.call(ptx.load_global(".global.nc", 8, 8), f"&{word}", f"{row} + {uint64.size_bytes * position}", "true")
        p.bind_scalar(result, f"{c_type(result.dtype)}({word})")


def _padding(op: ops.Load | ops.Gather, p: Printer) -> Elements:
    if isinstance(op, ops.Gather) and op.padding:
        return p[op.padding]
    special = SPECIAL_PADDING.get(op.padding) if isinstance(op, ops.Load) else None
    text = f"{c_type(op.result.dtype)}(0)" if special is None else literal(special, op.result.dtype)
    return Expression(lambda index: text)


def _qualifiers(op: ops.Access, form: AccessForm) -> str:
    if op.order is not MemoryOrder.WEAK:
        return f".relaxed.{scope_of(op)}.global"
    return ".global.cs" if form.evicts_first else ".global"
