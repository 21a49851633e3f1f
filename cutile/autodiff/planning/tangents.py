"""The linearised kernel that both modes start from, and the arrays that hold its tangents."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from cutile.autodiff.calculus import replay
from cutile.autodiff.calculus.linear_ops import Undefined
from cutile.autodiff.calculus.linearization import linearize
from cutile.autodiff.inspection.hazards import Hazards
from cutile.autodiff.planning.primal import Primal
from cutile.autodiff.program.arrays import Array, accesses, array_of, retarget, writes, written_arrays
from cutile.autodiff.program.dataflow import drop_writes, free_values
from cutile.base.errors import NotDifferentiableError
from cutile.ir import Block
from cutile.ir.rewriting import Substitution, clone_block


@dataclass(frozen=True)
class Linearized:
    body: Block
    before: dict[Array, Array]
    """For each argument that is varied, the tangent of what it holds before the launch."""
    after: dict[Array, Array]
    """For each result that is wanted and depends on those, the tangent of what it holds afterwards."""
    in_place: frozenset[Array]
    """The tangents that must start with a value, since they are read back, overwritten, or only partly written."""
    read_back: frozenset[Array]
    """The arguments of which the kernel may read what it wrote."""


def linearized(primal: Primal, hazards: Hazards, varied: Collection[Array], wanted: Collection[Array]) -> Linearized:
    """Each read in `hazards.volatile` is marked for `replay`."""
    copied = Substitution()
    body = clone_block(primal.body, copied)
    volatile = {copied[value] for value in hazards.volatile}
    read_back = frozenset(array for op in accesses(body) if volatile & set(op.results) and (array := array_of(op)))

    # Where the old contents and the new have nothing to do with each other, they are two arrays.
    separate = {
        array: array.companion(array.name)
        for array in hazards.never_overwritten
        if array in hazards.replaced or array not in varied
    }
    retarget(body, separate, only=writes)
    replay.mark(body, volatile)
    shadows = linearize(body, varied)
    results = {array: separate.get(array, array) for array in wanted}
    after = {array: shadows[new] for array, new in results.items() if new in shadows}
    drop_writes(body, written_arrays(body).difference(shadows.values(), read_back))
    replay.keep_only(body, after.values())
    for op in body.walk():
        if isinstance(op, Undefined):
            raise NotDifferentiableError(f"Cannot differentiate this value: {op.reason}", op.location)

    in_use = {*free_values(body), *after.values()}
    before = {array: shadows[array] for array in varied if shadows[array] in in_use}
    changed = written_arrays(primal.body).union(wanted).difference(separate)
    in_place = frozenset(shadows[array] for array in changed if shadows.get(array) in in_use)
    return Linearized(body, before, after, in_place, read_back)
