"""The CUDA back end: from optimised tile IR to header-free CUDA C++, and the recipe for launching it.

`passes.py` lists the passes, `planner.py` chooses the plan that steers them, and `printer/` writes the result down.
"""

from __future__ import annotations

import dataclasses

from cutile.backends.cuda import options, passes, planner, prelude
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.lowered import Lowered
from cutile.backends.cuda.mapping.invariants import integer_arguments
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.printer import CudaProgram, print_program, source_of, trial_of
from cutile.backends.cuda.printer.code import identifier
from cutile.backends.cuda.products.watching import watched_scalars
from cutile.backends.cuda.target import MAX_SM_BLOCKS, MAX_SM_THREADS, Target
from cutile.base.hints import Hints
from cutile.base.recipe import LaunchRecipe
from cutile.ir import Kernel

__all__ = ["CudaProgram", "generate", "integer_arguments", "is_reserved", "source_of", "trial_of", "watched_scalars"]


def generate(
    kernel: Kernel,
    capability: tuple[int, int],
    symbol: str | None = None,
    *,
    hints: Hints | None = None,
    blocks_per_sm: int = 0,
    dump: passes.Dump | None = None,
) -> CudaProgram:
    """Leaves `kernel` as it is. One that is given a `symbol` is for other launchers, and has that one entry point.

    So has one whose grid is known to have too many `blocks_per_sm` for the second.
    """
    overrides, report = options.overrides(), Report()
    target = Target(capability, overrides.portable)
    prepared = passes.prepare(kernel, target, hints or Hints(), overrides, report, dump)
    first = planner.first_plan(prepared, target, overrides, report)

    def lowered_from(plan: Plan) -> Lowered:
        return planner.choose_plan(prepared, plan, lambda candidate: passes.lower(prepared, candidate, dump), report)

    second = None if symbol else planner.small_grid_plan(prepared, first, overrides)
    lowered = lowered_from(dataclasses.replace(first, max_spread=1) if second else first)  # only small grids are spread
    program = print_program(lowered, symbol or _symbol_for(kernel.name), (*report.decisions, *lowered.decisions))
    if not second:
        return program
    if blocks_per_sm > (most_resident := _most_resident_blocks(program.recipe)):
        return dataclasses.replace(program, least_blocks_per_sm=most_resident + 1)
    for_small_grids = lowered_from(second)
    differences = [each for each in for_small_grids.decisions if each not in lowered.decisions]
    if not differences and second.max_spread == 1:
        return program
    decisions = (dataclasses.replace(each, subject=f"{each.subject} in a small grid") for each in differences)
    other = print_program(for_small_grids, f"{program.recipe.symbol}_small_grid", tuple(decisions))
    return program.with_small_grid_entry(other)


def _most_resident_blocks(recipe: LaunchRecipe) -> int:
    """The logical blocks that an SM would hold at once, were registers and shared memory no limit."""
    return min(MAX_SM_THREADS // recipe.threads, MAX_SM_BLOCKS) * recipe.packed_blocks


def _symbol_for(name: str) -> str:
    """Profilers show it, so it is the kernel's own name where C++ allows."""
    symbol = identifier(name)
    return f"{symbol}_kernel" if is_reserved(symbol) else symbol


def is_reserved(symbol: str) -> bool:
    """Whether C++, CUDA or the generated code has its own use for a name."""
    return symbol in prelude.reserved_names() or symbol.startswith("ptx_")
