"""The plan of a vector-Jacobian product."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from cutile.autodiff import replay, scratch
from cutile.autodiff.accumulation import Strategy, additions, choose_strategy, lower_additions
from cutile.autodiff.arrays import Array, retarget, written_arrays
from cutile.autodiff.dataflow import drop_writes, free_values, keep_only, tidy
from cutile.autodiff.derived import derive
from cutile.autodiff.hazards import Hazards
from cutile.autodiff.inspector import Inspector, Sizes
from cutile.autodiff.linear_ops import expand_linear_ops
from cutile.autodiff.plans import Allocate, Launch, Plan, Step
from cutile.autodiff.primal import Primal
from cutile.autodiff.scratch import Scratch
from cutile.autodiff.tangents import linearized
from cutile.autodiff.transposition import transpose
from cutile.ir import Block
from cutile.ir.rewriting import clone_block


class Backward:
    """The transposed kernel. How it adds up gradients, and how much scratch memory it gets, depend on the sizes."""

    def __init__(self, primal: Primal, hazards: Hazards, varied: frozenset[Array], given: frozenset[Array]) -> None:
        self._primal, self._linear = primal, linearized(primal, hazards, varied, given)
        linear = self._linear
        shadows = {*linear.before.values(), *linear.after.values(), *linear.in_place}
        self._recording = clone_block(linear.body, {})

        replay.read_logs(linear.body)
        drop_writes(linear.body, linear.read_back)
        self._body = transpose(linear.body, shadows, linear.in_place)
        expand_linear_ops(self._body)
        tidy(self._body)

        logs = {value for value in free_values(self._body) if isinstance(value, Scratch)}
        replay.write_logs(self._recording, logs)
        drop_writes(self._recording, shadows)
        keep_only(self._recording, logs)
        self._plan_for = functools.cache(self._plan)

    def plan(self, sizes: Sizes) -> Plan:
        inspector = Inspector(self._body, sizes)
        strategies = {array: choose_strategy(inspector, its) for array, its in additions(self._body).items()}
        slots = scratch.granted_slots(self._recording, sizes) | scratch.granted_slots(self._body, sizes)
        plan = self._plan_for(tuple(strategies.items()))
        allocations: list[Step] = [Allocate(array, slots=counts) for array, counts in slots.items()]
        return Plan(plan.given, plan.found, allocations + plan.steps)

    def _plan(self, chosen: tuple[tuple[Array, Strategy], ...]) -> Plan:
        plan, strategies, body = Plan(), dict(chosen), clone_block(self._body, {})
        if self._recording.ops:
            recording = clone_block(self._recording, {})
            copies = self._linear.read_back & written_arrays(recording)
            retarget(recording, {array: plan.copy(array, array.element) for array in copies})
            self._launch(plan, "record", recording)
        lower_additions(body, strategies)
        actual = self._allocate(plan, strategies, written_arrays(body))
        retarget(body, actual)
        self._launch(plan, "vjp", body)
        for array, shadow in self._linear.before.items():
            if shadow in actual:
                plan.finish(array, actual[shadow])
        return plan

    def _allocate(self, plan: Plan, strategies: Mapping[Array, Strategy], written: set[Array]) -> dict[Array, Array]:
        """The array that stands for each one of cotangents."""
        actual: dict[Array, Array] = {}
        for array, shadow in self._linear.after.items():
            given = plan.given[array] = array.companion(shadow.name)
            if shadow in written:
                actual[shadow] = plan.copy(given, shadow.element)
            else:
                actual[shadow] = plan.copy(given, given.element) if array in self._primal.addressed else given
        for shadow in self._linear.in_place.difference(actual):
            actual[shadow] = shadow
            plan.steps.append(Allocate(shadow, is_zeroed=True))
        for shadow, strategy in strategies.items():
            actual[shadow] = shadow if strategy.sums_in_memory else shadow.companion(shadow.name, shadow.origin.element)
            plan.steps.append(Allocate(actual[shadow], is_zeroed=strategy is not Strategy.OVERWRITE))
        return actual

    def _launch(self, plan: Plan, role: str, body: Block) -> None:
        primal = self._primal
        scratch.check_reservations(body)
        if written_arrays(body):
            plan.steps.append(Launch(derive(f"{primal.name}_{role}", body, primal.location, primal.backend)))
