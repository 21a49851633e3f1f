"""Makes the rule for absent lanes explicit, as plain selects.

    x = load (i,), default padding          x = load (i,)
    m = max x                         =>    inside = iota < extent - i * step
                                            m = max (select inside, x, nan)

Each tile has a set of *edges*, which say which of its lanes are present. A load with default padding has one for each
axis, and other ops pass them on. An op that combines lanes masks its operand by the edges that it crosses. The rule
itself is in the documentation of `cutile.language.memory`.

Assumes IR as the front end leaves it. Guarantees that no `AbsenceOp` is left, that nothing changes but which lanes
are combined, and that a kernel which needs no mask stays as it is. Never declines.

    edges            what an edge is, and how masks are made of it
    tracker          visits a kernel, and knows each tile's edges
    accumulations    which ops accumulate across a loop's iterations, by `flow` and `spelling`
    sources, elementwise, movement, combining, control_flow    the rules for ops
"""

from __future__ import annotations

import dataclasses

from cutile.base.enums import PaddingMode
from cutile.ir import Kernel, Op, ops
from cutile.ir.absence_ops import AbsenceOp
from cutile.ir.rewriting import Substitution, clone_block

# Importing these modules registers their rules.
from cutile.passes.absence import combining, control_flow, elementwise, movement, sources  # noqa: F401
from cutile.passes.absence.accumulations import Accumulations
from cutile.passes.absence.tracker import Findings, Tracker
from cutile.passes.dead_code import remove_dead_code

__all__ = ["mask_absent_lanes"]


def mask_absent_lanes(kernel: Kernel, *, explicit: bool = False) -> None:
    """A mask is left out where the lanes are known to hold its value already, unless `explicit` is set.

    Checked execution needs every mask, since it reports any padding that reaches a result.
    """
    findings, is_settled = Findings(), not _may_need_masks(kernel)
    while not is_settled:  # what a loop carries shows only at its end, so try copies until nothing new turns up
        copies: Substitution = {}
        body = clone_block(kernel.body, copies)
        unrolled = [[x.renamed(copies) for x in history if copies.keys() >= set(x)] for history in kernel.unrolled]
        copy, known = dataclasses.replace(kernel, body=body), len(findings)
        tracker = Tracker(copy, Accumulations(body, unrolled), findings, explicit=explicit)
        tracker.visit_kernel(body)
        if (is_settled := len(findings) == known) and tracker.has_changed:
            kernel.body.ops = body.ops
            remove_dead_code(kernel.body)
    kernel.unrolled = ()


def _may_need_masks(kernel: Kernel) -> bool:
    every_op = list(kernel.body.walk())
    combines = bool(kernel.unrolled) or any(op.blocks or isinstance(op, ops.Mma | ops.ScaledMma) for op in every_op)
    return any(isinstance(op, AbsenceOp) or (combines and _pads_by_default(op)) for op in every_op)


def _pads_by_default(op: Op) -> bool:
    return isinstance(op, ops.Load | ops.Gather) and op.check_bounds and op.padding in (None, PaddingMode.UNDETERMINED)
