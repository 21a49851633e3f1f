"""Assembles an entry point: its parameters, its rings, and the code of each role."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import dataclass

from cutile.backends.cuda import prelude
from cutile.backends.cuda.cuda_ops import Copy, Fill
from cutile.backends.cuda.decisions import Decision
from cutile.backends.cuda.layouts.registers import THREAD, WARP, WARP_THREADS
from cutile.backends.cuda.lowered import Lowered
from cutile.backends.cuda.printer.code import SHARED, address_of
from cutile.backends.cuda.printer.printer import Entry, Printer
from cutile.backends.cuda.printer.scalars import c_type
from cutile.backends.cuda.role import Role
from cutile.base.recipe import LaunchRecipe


@dataclass(frozen=True)
class CudaProgram:
    entry_point: str
    functions: dict[str, str]  # by name
    recipe: LaunchRecipe
    gpu_name: str
    decisions: tuple[Decision, ...]
    least_blocks_per_sm: int = 0  # a smaller grid would gain by an entry point that is left out

    @functools.cached_property
    def source(self) -> str:
        return source_of([self])

    def with_small_grid_entry(self, other: CudaProgram) -> CudaProgram:
        recipe = dataclasses.replace(
            self.recipe,
            shared_bytes=max(self.recipe.shared_bytes, other.recipe.shared_bytes),
            max_spread=other.recipe.max_spread,
            small_grid_symbol=other.recipe.symbol,
        )
        return dataclasses.replace(
            self,
            entry_point=f"{self.entry_point}\n{other.entry_point}",
            functions=self.functions | other.functions,
            recipe=recipe,
            decisions=self.decisions + other.decisions,
        )


def source_of(programs: Iterable[CudaProgram]) -> str:
    """One translation unit, which needs no header."""
    functions: dict[str, str] = {}
    entry_points = []
    for program in programs:
        functions |= program.functions
        entry_points.append(program.entry_point)
    code = "\n".join([*functions.values(), *entry_points])
    return f"{prelude.definitions_used_by(code)}\n{code}"


def print_program(lowered: Lowered, symbol: str, decisions: tuple[Decision, ...]) -> CudaProgram:
    entry, plan, shared_bytes = Entry(lowered), lowered.plan, lowered.shared_bytes
    own_part = f" + threadIdx.x / {plan.threads} * {lowered.group_bytes}" if plan.packed_blocks > 1 else ""
    entry.parameters = {
        p.value: entry.code.name(p.value.name or p.argument) for p in lowered.consumers.kernel.parameters
    }
    if shared_bytes:
        entry.code.line(f"const u32 {SHARED} = shared_start(){own_part};")
    if lowered.producers:
        _print_roles(entry)
    else:
        _print_consumers(entry, _barrier_for(plan.threads))

    threads = plan.block_threads if lowered.producers else plan.threads * plan.packed_blocks
    recipe = LaunchRecipe(symbol, threads, shared_bytes, tuple(entry.tensor_maps), **vars(lowered.grid))
    text = "\n".join([_header(entry, recipe), *entry.code.finished_lines(), "}\n"])
    return CudaProgram(text, entry.functions, recipe, plan.target.name + "a" * _is_for_hopper(lowered), decisions)


def _barrier_for(threads: int) -> str:
    if threads >= WARP_THREADS:
        return "__syncthreads();" if threads > WARP_THREADS else "__syncwarp();"
    return f"__syncwarp(lane_group<{threads}>());" if threads > 1 else ""


def _is_for_hopper(lowered: Lowered) -> bool:
    return lowered.plan.target.is_hopper and bool(lowered.consumers.products)


def _header(entry: Entry, recipe: LaunchRecipe) -> str:
    parameters = [f"{c_type(value.dtype)} {name}" for value, name in entry.parameters.items()]
    position = len(parameters) - 3 * recipe.persistent
    parameters[position:position] = (f"const __grid_constant__ TensorMap {name}" for name in entry.tensor_maps.values())
    bounds = f"{recipe.threads}, {entry.lowered.plan.blocks_per_sm}" if entry.lowered.producers else recipe.threads
    cluster = f" __cluster_dims__({recipe.cluster_blocks})" * (recipe.cluster_blocks > 1)
    return (
        f'extern "C" __global__ void __launch_bounds__({bounds}){cluster}\n{recipe.symbol}({", ".join(parameters)}) {{'
    )


def _print_roles(entry: Entry) -> None:
    code, threads, registers = entry.code, entry.lowered.plan.threads, entry.lowered.registers
    _set_up_rings(entry)
    with code.block(f"if (uniform_warp() >= {threads // WARP_THREADS})"):
        if registers.producer:
            code.line(f"shrink_registers<{registers.producer}>();")
        for number, producer in enumerate(entry.lowered.producers):
            _print_producer(entry, producer, threads // WARP_THREADS + number)
    with code.block("else"):
        if registers.producer:
            code.line(f"grow_registers<{registers.available}>();")
        _print_consumers(entry, f"sync_threads<1, {threads}>();")
    if entry.lowered.grid.cluster_blocks > 1:
        code.line("sync_cluster();  // the peer may still signal this block's barriers")


def _set_up_rings(entry: Entry) -> None:
    code, lowered = entry.code, entry.lowered
    for ring, memory in lowered.memory.rings.items():
        entry.rings[ring] = name = code.name(ring.name)
        addresses = f"{address_of(memory.buffers)}, {address_of(memory.mbarriers)}"
        code.line(f"StageRing<{memory.stages}, {ring.stage_bytes}> {name}{{{addresses}}};")
    with code.block("if (threadIdx.x == 0)"):
        for ring, handshake in lowered.handshakes.items():
            code.line(f"{entry.rings[ring]}.init({handshake.fillers}, {handshake.readers});")
        if lowered.plan.target.is_hopper:
            code.line("fence_mbarrier_init();")
    code.line("sync_cluster();" if lowered.grid.cluster_blocks > 1 else "__syncthreads();")


def _print_producer(entry: Entry, role: Role, first_warp: int) -> None:
    code, threads = entry.code, role.layouts.threads
    barrier = {1: "", WARP_THREADS: "__syncwarp();"}.get(threads, f"sync_threads<2, {threads}>();")
    in_own_warp = f"uniform_warp() == {first_warp}"
    conditions = {1: [in_own_warp, "is_elected()"], WARP_THREADS: [in_own_warp]}.get(threads, [])
    with code.when(conditions):
        code.line(f"const i32 {THREAD} = (threadIdx.x - {first_warp * WARP_THREADS}) % {threads};")
        if threads > 1:
            code.line(f"const i32 {WARP} = uniform_warp() - {first_warp};")
        Printer(entry, role, barrier).run(role.kernel.body)
        if any(isinstance(op, Fill) and op.ring.copy is Copy.ASYNC for op in role.kernel.body.walk()):
            code.line("wait_for_copies();")


def _print_consumers(entry: Entry, barrier: str) -> None:
    code, role = entry.code, entry.lowered.consumers
    code.line(f"const i32 {THREAD} = threadIdx.x % {role.layouts.threads};")
    if _is_for_hopper(entry.lowered):
        code.line(f"const i32 {WARP} = uniform_warp();")
    Printer(entry, role, barrier).run(role.kernel.body)
    if entry.lowered.memory.store_staging:
        code.line("tma_wait_for_reads<0>();")
