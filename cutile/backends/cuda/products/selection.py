"""Chooses the form of each product of a kernel."""

from __future__ import annotations

from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.product_forms import ProductForm, choose_form
from cutile.backends.cuda.products.origins import origin_of
from cutile.backends.cuda.structure import Structure, computed_from
from cutile.base.dtypes import float32, tfloat32
from cutile.ir import Kernel, Value, ops


def choose_forms(kernel: Kernel, plan: Plan, report: Report) -> dict[ops.Mma, ProductForm]:
    by_rows, forms = bool(first_operands_in_registers(kernel)), {}
    for op in kernel.body.walk():
        if isinstance(op, ops.Mma):
            forms[op], reason = choose_form(op, plan, by_rows=by_rows)
            report.add(op, "product", forms[op].unit.value, reason)
    return forms


def first_operands_in_registers(kernel: Kernel) -> set[ops.Mma]:
    """The products whose first operand is computed right before them, from a product or from their loop's loads."""
    structure = Structure(kernel.body)
    from_products = computed_from(kernel.body, lambda op: isinstance(op, ops.Mma))
    from_loads = computed_from(kernel.body, lambda op: isinstance(op, ops.Access) and bool(structure.loops_around(op)))
    return {
        op
        for op in kernel.body.walk()
        # ptxas 13.0 can give the registers of a loop-invariant operand to something else.
        if isinstance(op, ops.Mma) and structure.block_of.get(op.a) is structure.block_of[op]
        if op.a in from_products or (op.a in from_loads and needs_arithmetic(op.a))
    }


def needs_arithmetic(operand: Value) -> bool:
    """Whether threads must compute an operand, since no copy gives it."""
    origin = origin_of(operand, max_whole_bytes=1 << 30)
    if origin.load is None:
        return not origin.piece
    return origin.is_cast and (origin.load.result.dtype, origin.tile.dtype) != (float32, tfloat32)  # TMA rounds so
