"""Compiles a call into the plan that XLA's handler takes."""

import dataclasses

import jax

from cutile.base.execution import checked_execution
from cutile.base.target import CPU, GpuTarget
from cutile.compiler import pipeline, settings
from cutile.compiler.backend import CpuKernel
from cutile.ir.printer import format_kernel
from cutile.passes.double_parameters import narrowed_with
from cutile.portable import wrappers
from cutile.runtime import driver, xla_plans
from cutile.tune.autotuned import Autotuned, candidates_of
from cutile.tune.candidates import Candidate
from cutile_adapters.calls.jax.static import Operand, Result, StaticCall


def plan_for(call: StaticCall, operand_count: int, ordinal: int | None) -> bytes:
    """An ordinal of None is the CPU. A global may have changed since the call was traced."""
    with checked_execution(call.is_checked):
        return _plan(dataclasses.replace(call, revision=wrappers.revision_of(call.source)), operand_count, ordinal)


@wrappers.remembered
def _plan(call: StaticCall, operand_count: int, ordinal: int | None) -> bytes:
    candidate, grid = _choose(call, ordinal)
    parts, constraints = candidate.leaves(call.stand_ins())
    target = CPU if ordinal is None else GpuTarget(driver.capability(ordinal))
    words = candidate.kernel.words_for(candidate.arguments(call.stand_ins()))
    program = candidate.kernel.refined(constraints, words, target)[0].build_ir(constraints)
    buffer_by_name = dict(zip((part.name for part in parts), _buffers(call, operand_count), strict=False))
    buffers = [
        buffer_by_name[each.argument] if each.value.dtype.pointee else xla_plans.NO_BUFFER
        for each in program.parameters
    ]
    binding = xla_plans.Binding(grid, narrowed_with(program, words), buffers)
    text = f"{program.location}\n{format_kernel(program)}"
    compiled = pipeline.compile_ir(program, candidate.kernel.options, settings.current(), target)
    if isinstance(compiled, CpuKernel):
        return xla_plans.for_cpu(compiled, binding, text)
    return xla_plans.for_gpu(compiled, binding)


def first_gpu() -> int:
    """XLA compiles one executable for all of a process's GPUs, too."""
    return int(jax.local_devices(backend="cuda")[0].local_hardware_id)


def _buffers(call: StaticCall, operand_count: int) -> list[int]:
    """For each slot. An operand that a result takes over is reached through that result."""
    taken = {result.number: operand_count + position for position, result in enumerate(call.results)}
    results = iter(range(operand_count, operand_count + len(call.results)))

    def buffer(slot: object) -> int:
        if isinstance(slot, Operand):
            return taken.get(slot.number, slot.number)
        return next(results) if isinstance(slot, Result) else xla_plans.NO_BUFFER

    return list(map(buffer, call.slots))


def _choose(call: StaticCall, ordinal: int | None) -> tuple[Candidate, tuple[int, int, int]]:
    """Traced arrays have no values, so an autotuned kernel is timed on made-up ones."""
    candidates = candidates_of(call.kernel)
    winner = candidates[0]
    if isinstance(call.kernel, Autotuned):
        winner = call.kernel.winner_for_stand_ins(ordinal, call.grids, call.stand_ins())
    return winner, call.grids[candidates.index(winner)]
