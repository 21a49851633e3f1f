"""The plan of a vector-Jacobian product."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from cutile.autodiff.calculus import replay, scratch
from cutile.autodiff.calculus.linear_ops import expand_linear_ops
from cutile.autodiff.calculus.scratch import Scratch
from cutile.autodiff.calculus.transposition import transpose
from cutile.autodiff.inspection.hazards import Hazards
from cutile.autodiff.inspection.inspector import Sizes
from cutile.autodiff.planning.derived import Derived, derive
from cutile.autodiff.planning.plans import Allocate, Launch, Plan, Run, Step
from cutile.autodiff.planning.primal import Primal
from cutile.autodiff.planning.tangents import linearized
from cutile.autodiff.program.arrays import Array, retarget, written_arrays
from cutile.autodiff.program.dataflow import drop_writes, free_values, keep_only, tidy
from cutile.autodiff.program.motion import hoist_invariant_tiles
from cutile.autodiff.program.numbering import reverse_blocks
from cutile.autodiff.summing.accumulation import Strategy, lower_additions
from cutile.autodiff.summing.coarsening import coarsen
from cutile.autodiff.summing.interchange import Interchange, interchange, interchangeable
from cutile.autodiff.summing.regrouping import fold_points, regroup
from cutile.autodiff.summing.schedule import Schedule, choose_schedule
from cutile.ir import Block, Value
from cutile.ir.rewriting import clone_block


@dataclass(frozen=True)
class _Kernels:
    """A plan, but for its grids and the sizes of its scratch memory."""

    before: Plan
    main: Derived | None
    owned: list[tuple[Interchange, Derived, Derived]]
    """Each with its lister and its owner."""
    after: Plan


class Backward:
    """The transposed kernel. How it sums its gradients, and how much scratch memory it gets, depend on the sizes."""

    def __init__(self, primal: Primal, hazards: Hazards, varied: frozenset[Array], given: frozenset[Array]) -> None:
        self._primal = primal
        linear = self._linear = linearized(primal, hazards, varied, given)
        shadows = {*linear.before.values(), *linear.after.values(), *linear.in_place}
        self._recording = clone_block(linear.body, {})

        replay.read_logs(linear.body)
        drop_writes(linear.body, linear.read_back)
        self._colliding = {shadow for shadow in linear.in_place if shadow.origin in hazards.colliding}
        self._body = transpose(linear.body, shadows, linear.in_place, self._colliding)
        for run_pass in (expand_linear_ops, tidy, hoist_invariant_tiles, tidy, regroup):
            run_pass(self._body)
        self._interchangeable = interchangeable(self._body)

        logs = {value for value in free_values(self._body) if isinstance(value, Scratch)}
        replay.write_logs(self._recording, logs)
        drop_writes(self._recording, shadows)
        keep_only(self._recording, logs)
        self._kernels_for = functools.cache(self._kernels)

    def plan(self, sizes: Sizes) -> Plan:
        schedule, extents = choose_schedule(self._body, sizes, self._interchangeable, may_coarsen=not self._colliding)
        kernels = self._kernels_for(schedule)
        slots = scratch.granted_slots(self._recording, sizes) | scratch.granted_slots(self._body, sizes)
        steps: list[Step] = [Allocate(array, slots=counts) for array, counts in slots.items()]
        steps += kernels.before.steps
        if kernels.main:
            steps.append(Launch(kernels.main, lambda run: extents.grid or run.grid))
        for number, (each, lister, owner) in enumerate(kernels.owned):
            tiles, shared = (functools.partial(_grid_of_tiles, each, n) for n in (1, extents.sharers[number]))
            is_ordered = schedule.groups[number].is_ordered
            steps.append(Allocate(each.members, slots=(extents.most_members[number],), grid=tiles))
            steps.append(Allocate(each.counts, is_zeroed=not is_ordered, grid=tiles))
            steps += (Launch(lister, tiles) if is_ordered else Launch(lister), Launch(owner, shared))
        return Plan(kernels.before.given, kernels.after.found, steps + kernels.after.steps)

    def _kernels(self, schedule: Schedule) -> _Kernels:
        before, after, strategies = Plan(), Plan(), dict(schedule.strategies)
        recording, body = clone_block(self._recording, {}), clone_block(self._body, {})
        if copies := self._linear.read_back & written_arrays(recording):
            retarget(recording, {array: before.copy(array, array.element) for array in copies})
            before.steps.append(Launch(self._derive("record", recording)))

        unrolled = {body.ops[i]: trips for i, trips in schedule.coarsening.unrolled} if schedule.coarsening else {}
        for array in schedule.folded:
            fold_points(body, array)
        stashes: dict[Value, Scratch] = {}
        interchanges = [interchange(body, group, stashes) for group in schedule.groups]
        if schedule.coarsening:
            coarsen(body, schedule.coarsening.axis, unrolled, schedule.contended)
        if self._colliding:  # of blocks that run in the grid's order, the last one's value landed
            reverse_blocks(body)
        before.steps += map(Allocate, stashes.values())
        actual = self._allocate(before, strategies, written_arrays(body))
        for array, shadow in self._linear.before.items():
            if shadow in actual:
                after.finish(array, actual[shadow])

        def lowered(role: str, block: Block) -> Derived:
            lower_additions(block, strategies)
            retarget(block, actual)
            return self._derive(role, block)

        names = (each.array.origin.name for each in interchanges)
        owned = [
            (each, lowered(f"list_{name}", each.lister), lowered(f"vjp_{name}", each.owner))
            for each, name in zip(interchanges, names, strict=True)
        ]
        return _Kernels(before, lowered("vjp", body) if written_arrays(body) else None, owned, after)

    def _allocate(self, plan: Plan, strategies: Mapping[Array, Strategy], written: set[Array]) -> dict[Array, Array]:
        """The array that stands for each one of cotangents."""
        actual: dict[Array, Array] = {}
        for array, shadow in self._linear.after.items():
            is_addressed = array in self._primal.addressed
            actual[shadow] = plan.take_given(array, shadow, is_written=shadow in written, is_addressed=is_addressed)
        for shadow in self._linear.in_place.difference(actual):
            actual[shadow] = shadow
            plan.steps.append(Allocate(shadow, is_zeroed=True))
        for shadow, strategy in strategies.items():
            actual[shadow] = shadow if strategy.sums_in_memory else shadow.companion(shadow.name, shadow.origin.element)
            plan.steps.append(Allocate(actual[shadow], is_zeroed=strategy is not Strategy.OVERWRITE))
        return actual

    def _derive(self, role: str, body: Block) -> Derived:
        scratch.check_reservations(body)
        return derive(f"{self._primal.name}_{role}", body, self._primal.location, self._primal.backend)


def _grid_of_tiles(of: Interchange, sharers: int, run: Run) -> tuple[int, int]:
    extents = zip(run.shapes[of.array.origin], of.tile, strict=True)
    return math.prod(-(-extent // length) for extent, length in extents), sharers
