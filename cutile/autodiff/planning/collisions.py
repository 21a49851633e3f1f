"""The launch that checked execution adds to a derivative, to find values whose gradient a GPU may misplace.

Of different values that one scatter writes to an element, any may land. That is no fault of the kernel, but its
derivative is another kernel, in which another value may win. So this launch runs the kernel on copies, and reads each
such write back. Where blocks collide, that read is a race, even if the write is atomic.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from cutile.autodiff.inspection.hazards import is_marked_exchange
from cutile.autodiff.planning.derived import derive
from cutile.autodiff.planning.plans import Launch, Plan
from cutile.autodiff.planning.primal import Primal
from cutile.autodiff.program import arrays
from cutile.autodiff.program.arrays import Array, array_of, retarget, widened, written_arrays
from cutile.autodiff.program.dataflow import influenced_by, keep_only
from cutile.ir import AtomicFn, Builder, Fn, Op, Value, ops
from cutile.ir.rewriting import clone_block, rewrite

_MESSAGE = "different values are written to one element, and on a GPU any may get its gradient; mask all but one"


def plan_collision_check(primal: Primal, colliding: frozenset[Array], varied: frozenset[Array]) -> Plan:
    body, plan = clone_block(primal.body, {}), Plan()
    suspects = {array for array in colliding & influenced_by(body, varied) if arrays.is_inexact(array.element)}

    def rule(builder: Builder, op: Op) -> Sequence[Value] | None:
        if not (isinstance(op, ops.Store | ops.Scatter | ops.Atomic) and array_of(op) in suspects):
            return None
        if isinstance(op, ops.Atomic) and (op.fn is not AtomicFn.XCHG or is_marked_exchange(op)):
            return None
        results = builder.add(dataclasses.replace(op), *(result.type for result in op.results))
        landed, is_inside = arrays.read(builder, op), arrays.is_inside(builder, op)
        is_lost = builder.apply(Fn.AND, is_inside, _differ(builder, landed, op.value))
        builder.add(ops.Assert(builder.apply(Fn.NOT, is_lost), _MESSAGE))
        return results

    rewrite(body, rule)
    keep_only(body, ())
    if written := written_arrays(body):
        retarget(body, {array: plan.copy(array, array.element) for array in written})
        plan.steps.append(Launch(derive(f"{primal.name}_check", body, primal.location, primal.backend)))
    return plan


def _differ(builder: Builder, *pair: Value) -> Value:
    """Two NaNs do not."""
    first, second = (builder.cast(each, widened(each.dtype)) for each in pair)
    has_number = builder.apply(Fn.OR, builder.apply(Fn.EQ, first, first), builder.apply(Fn.EQ, second, second))
    return builder.apply(Fn.AND, has_number, builder.apply(Fn.NE, first, second))
