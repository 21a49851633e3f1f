"""The plan of a Jacobian-vector product."""

from __future__ import annotations

from cutile.autodiff.calculus import replay
from cutile.autodiff.calculus.linear_ops import expand_linear_ops
from cutile.autodiff.inspection.hazards import Hazards
from cutile.autodiff.planning.derived import derive
from cutile.autodiff.planning.plans import Allocate, Launch, Plan
from cutile.autodiff.planning.primal import Primal
from cutile.autodiff.planning.tangents import linearized
from cutile.autodiff.program.arrays import Array, accesses, array_of, retarget, written_arrays
from cutile.ir import ops


def plan_jvp(primal: Primal, hazards: Hazards, varied: frozenset[Array], wanted: frozenset[Array]) -> Plan:
    linear, plan = linearized(primal, hazards, varied, wanted), Plan()
    body, written = linear.body, written_arrays(linear.body)
    replay.write_logs(body, ())
    expand_linear_ops(body)

    actual = {array: plan.copy(array, array.element) for array in linear.read_back & written}
    for array, shadow in linear.before.items():
        is_addressed = array in primal.addressed
        actual[shadow] = plan.take_given(array, shadow, is_written=shadow in written, is_addressed=is_addressed)
    summed = {array_of(op) for op in accesses(body) if isinstance(op, ops.Atomic)}
    for shadow in {*linear.after.values(), *linear.in_place}.difference(actual):
        is_final = shadow not in linear.in_place and shadow not in summed
        actual[shadow] = shadow.companion(shadow.name, shadow.origin.element if is_final else None)
        plan.steps.append(Allocate(actual[shadow], is_zeroed=shadow.origin not in hazards.replaced))

    retarget(body, actual)
    if written:
        plan.steps.append(Launch(derive(f"{primal.name}_jvp", body, primal.location, primal.backend)))
    for array, shadow in linear.after.items():
        plan.finish(array, actual[shadow])
    return plan
