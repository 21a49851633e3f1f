"""Compiles a call into the plan that XLA's handler takes."""

import functools
import math

from cutile.base.target import CPU, GpuTarget
from cutile.compiler import pipeline, settings
from cutile.compiler.backend import CpuKernel
from cutile.ir.printer import format_kernel
from cutile.passes.batching import add_batch
from cutile.passes.scalars_in_memory import load_scalars_from_memory
from cutile.runtime import array_dtypes, driver, xla_plans
from cutile.tune.autotuned import Autotuned, Candidate, candidates_of
from cutile_adapters.calls.jax_call import Call, Operand, Result, build


@functools.lru_cache(maxsize=256)
def plan_for(call: Call, operand_count: int, ordinal: int | None) -> bytes:
    """An ordinal of None is the CPU."""
    candidate, grid = _choose(call, ordinal)
    program, slots = build(call, candidate)
    scalars = {i: slot for i, slot in slots.items() if isinstance(slot, Operand) and slot.is_scalar}
    load_scalars_from_memory(program, {i: array_dtypes.of_array(slot.dtype) for i, slot in scalars.items()})
    whole_grid = call.batch.whole_grid(grid)
    if call.batch.extents and all(whole_grid):
        strides = {i: found for i, slot in slots.items() if (found := _batch_strides(call, slot))}
        add_batch(program, call.batch.extents, call.batch.grid_axis, grid[call.batch.grid_axis], strides)

    result_buffers = iter(range(operand_count, operand_count + len(call.results)))
    buffer_by_position = {i: next(result_buffers) for i, slot in slots.items() if isinstance(slot, Result)}
    # An operand that a result takes over is reached through that result.
    taken = {result.operand: operand_count + number for number, result in enumerate(call.results)}
    buffer_by_position |= {i: taken.get(s.number, s.number) for i, s in slots.items() if isinstance(s, Operand)}
    words = candidate.kernel.words_for(candidate.arguments(call.stand_ins()))
    buffers = [buffer_by_position.get(position, xla_plans.NO_BUFFER) for position in range(len(words))]
    binding = xla_plans.Binding(whole_grid, words, buffers)

    text = f"{program.location}\n{format_kernel(program)}"
    target = CPU if ordinal is None else GpuTarget(driver.capability(ordinal))
    compiled = pipeline.compile_ir(program, candidate.kernel.options, settings.current(), target)
    if isinstance(compiled, CpuKernel):
        return xla_plans.for_cpu(compiled, binding, text)
    return xla_plans.for_gpu(compiled, binding)


def _choose(call: Call, ordinal: int | None) -> tuple[Candidate, tuple[int, int, int]]:
    """Traced arrays have no values, so an autotuned kernel is timed on made-up ones, for one example."""
    candidates = candidates_of(call.kernel)
    winner = candidates[0]
    if isinstance(call.kernel, Autotuned):
        from cutile.tune import selection

        args = call.stand_ins()
        materialize = functools.partial(selection.with_made_up_data, call.kernel, args)
        winner = selection.select(call.kernel, ordinal, None, call.grids, args, materialize)
    return winner, call.grids[candidates.index(winner)]


def _batch_strides(call: Call, slot: Operand | Result) -> dict[int, int]:
    strides, stride = {}, math.prod(slot.shape)
    for axis in reversed(call.batch_axes(slot)):
        strides[axis] = stride
        stride *= call.batch.extents[axis]
    return strides if stride else {}
