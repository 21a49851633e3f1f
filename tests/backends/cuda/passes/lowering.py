"""Runs the back end's passes on a kernel, with no printer and no NVRTC."""

import dataclasses

import numpy as np

from cutile.backends.cuda import passes, planner
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.options import Overrides
from cutile.backends.cuda.target import Target
from cutile.base.hints import Hints
from cutile.passes import optimize
from tests.backends.cuda.yardstick_arguments import array


def matrices(count, dtype=np.float16):
    return [array(dtype, 512, 512) for _ in range(count)]


def prepared(kernel, args, capability=(9, 0)):
    program = kernel.build_ir(kernel.constraints_for(args))
    optimize(program)
    return passes.prepare(program, Target(capability), Hints(), Overrides(), Report(), None)


def lowered(kernel, args, capability=(9, 0), **choices):
    """The first candidate with these choices, whatever its price."""
    program = prepared(kernel, args, capability)
    first = planner.first_plan(program, Target(capability), Overrides(), Report())
    return passes.lower(program, dataclasses.replace(first, **choices), None)


def chosen(kernel, args, capability=(9, 0)):
    """The candidate that the planner keeps, and what it gave up."""
    program, report = prepared(kernel, args, capability), Report()
    first = planner.first_plan(program, Target(capability), Overrides(), Report())
    best = planner.choose_plan(program, first, lambda plan: passes.lower(program, plan, None), report)
    return best, [decision.choice for decision in report.decisions]


def ops_of(holder, kind):
    return [op for op in getattr(holder, "kernel", holder).body.walk() if isinstance(op, kind)]
