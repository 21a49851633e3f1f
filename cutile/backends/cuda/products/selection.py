"""Chooses the form of each product of a kernel."""

from __future__ import annotations

from cutile.analysis.flat_bits import axis_bits
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.product_forms import ProductForm, choose_form, may_use_wgmma
from cutile.backends.cuda.products.origins import origin_of
from cutile.backends.cuda.structure import Structure, computed_from
from cutile.backends.cuda.target import Target
from cutile.base.dtypes import tfloat32
from cutile.ir import Kernel, Value, ops


def choose_forms(kernel: Kernel, plan: Plan, report: Report) -> dict[ops.Mma, ProductForm]:
    by_rows, forms = bool(first_operands_in_registers(kernel, plan.target)), {}
    for op in kernel.body.walk():
        if isinstance(op, ops.Mma):
            forms[op], reason = choose_form(op, plan, by_rows=by_rows)
            report.add(op, "product", forms[op].unit.value, reason)
    return forms


def first_operands_in_registers(kernel: Kernel, target: Target) -> set[ops.Mma]:
    """The products whose first operand is computed right before them, from a product or from their loop's loads."""
    structure = Structure(kernel.body)
    from_products = computed_from(kernel.body, lambda op: isinstance(op, ops.Mma))
    from_loads = computed_from(kernel.body, lambda op: isinstance(op, ops.Access) and bool(structure.loops_around(op)))
    return {
        op
        for op in kernel.body.walk()
        # ptxas 13.0 can give the registers of a loop-invariant operand to something else.
        if isinstance(op, ops.Mma) and structure.block_of.get(op.a) is structure.block_of[op]
        if op.a in from_products or (op.a in from_loads and needs_threads(op, op.a, target))
    }


def needs_threads(op: ops.Mma, operand: Value, target: Target) -> bool:
    """Whether an operand must pass through registers, since no copy gives it as the product reads it."""
    origin = origin_of(operand, max_whole_bytes=1 << 30)
    if origin.load is None:
        return not origin.piece
    is_rounded = (origin.load.result.dtype.bitwidth, operand.dtype) == (32, tfloat32)  # which TMA does as it copies
    if not is_rounded and (origin.is_cast or operand.dtype is tfloat32):
        return True
    # `wgmma` reads only 16-bit operands across K.
    is_by_tma = isinstance(origin.load, ops.Load) and target.is_hopper and may_use_wgmma(op)
    if not is_by_tma or operand.dtype.size_bytes == 2:
        return False
    k = axis_bits(operand.shape, -1 if operand is op.a else -2)
    unit_axes = (axis for axis, stride in enumerate(origin.load.array.strides) if ops.constant_of(stride) == 1)
    return not any(axis_bits(origin.tile.shape, axis)[:1] == tuple(map(origin.bits.get, k[:1])) for axis in unit_axes)
