"""Chooses the form of each product of a kernel."""

from __future__ import annotations

from cutile.analysis.flat_bits import axis_bits
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.product_forms import ProductForm, choose_form, may_use_wgmma
from cutile.backends.cuda.products.origins import Origin, computed_from_products, origin_of
from cutile.backends.cuda.structure import Structure, computed_from
from cutile.backends.cuda.target import Target
from cutile.base.dtypes import tfloat32
from cutile.ir import Kernel, Value, ops


def choose_forms(kernel: Kernel, plan: Plan, report: Report) -> dict[ops.Mma, ProductForm]:
    products = [op for op in kernel.body.walk() if isinstance(op, ops.Mma)]
    in_registers = first_operands_in_registers(kernel, plan.target)
    chosen = {op: choose_form(op, plan, by_rows=bool(in_registers)) for op in products}
    if all(op in in_registers and form.suits_registers and _transposes_bytes(op) for op, (form, _) in chosen.items()):
        chosen = {op: choose_form(op, plan, by_rows=True, pairs_rows=True) for op in products}
    for op, (form, reason) in chosen.items():
        report.add(op, "product", form.unit.value, reason)
    return {op: form for op, (form, _) in chosen.items()}


def _transposes_bytes(op: ops.Mma) -> bool:
    """`ldmatrix` transposes only 16 bits at a time, which gives a thread two neighbouring rows of such an operand."""
    origin = origin_of(op.a)
    is_bytes = op.a.dtype.size_bytes == 1 and not origin.is_cast and may_use_wgmma(op)
    return is_bytes and _is_contiguous(origin, axis_bits(op.a.shape, -2)[0])


def first_operands_in_registers(kernel: Kernel, target: Target) -> set[ops.Mma]:
    """The products whose first operand is computed right before them, from a product or from their loop's loads."""
    structure = Structure(kernel.body)
    from_products = computed_from_products(kernel.body)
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
    return not all(_is_contiguous(origin, bit) for bit in axis_bits(operand.shape, -1 if operand is op.a else -2)[:1])


def _is_contiguous(origin: Origin, bit: int) -> bool:
    """Whether a bit of an operand steps to the next element of the array that it is loaded from."""
    strides = origin.load.array.strides if isinstance(origin.load, ops.Load) else ()
    unit_axes = (axis for axis, stride in enumerate(strides) if ops.constant_of(stride) == 1)
    return any(axis_bits(origin.tile.shape, axis)[:1] == (origin.bits[bit],) for axis in unit_axes)
