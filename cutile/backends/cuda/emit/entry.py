"""Assembles an entry point: its parameters, its rings, and the code of each role."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from cutile.backends.cuda import prelude
from cutile.backends.cuda.cuda_ops import Copy, Fill
from cutile.backends.cuda.emit.code import SHARED
from cutile.backends.cuda.emit.emitter import Emitter, Entry, Role
from cutile.backends.cuda.emit.scratch import Scratch, address_of
from cutile.backends.cuda.emit.tma import STAGING_BYTES_PER_WARP
from cutile.backends.cuda.facts import Facts
from cutile.backends.cuda.layouts.assignment import Layouts
from cutile.backends.cuda.layouts.registers import THREAD, WARP, WARP_THREADS, Layout
from cutile.backends.cuda.options import Decision
from cutile.backends.cuda.plan import MIN_SCRATCH_BYTES, PRODUCER_THREADS, Plan
from cutile.backends.cuda.products.epilogue import plan_warp_store
from cutile.backends.cuda.products.lookahead import observed_acquires
from cutile.backends.cuda.scalars import c_type
from cutile.base.recipe import LaunchRecipe
from cutile.ir import Block, Kernel, ops
from cutile.ir.aliasing import Aliasing

_MBARRIER_BYTES = 8
_SWIZZLE_ALIGNMENT_BYTES = 1024


@dataclass(frozen=True)
class CudaProgram:
    entry_point: str
    functions: dict[str, str]  # by name
    recipe: LaunchRecipe
    gpu_name: str
    decisions: list[Decision]

    @property
    def source(self) -> str:
        return source_of([self])


def source_of(programs: Iterable[CudaProgram]) -> str:
    """One translation unit, which needs no header."""
    functions: dict[str, str] = {}
    entry_points = []
    for program in programs:
        functions |= program.functions
        entry_points.append(program.entry_point)
    code = "\n".join([*functions.values(), *entry_points])
    return f"{prelude.definitions_used_by(code)}\n{code}"


def emit_entry(kernel: Kernel, producer: Block | None, plan: Plan, symbol: str) -> CudaProgram:
    """`kernel.body` is the consumers' part."""
    whole = dataclasses.replace(kernel, body=Block(ops=[*(producer.ops if producer else []), *kernel.body.ops]))
    overlaps_previous_grid = any(isinstance(op, ops.WaitForPreviousGrid) for op in whole.body.walk())
    entry = Entry(kernel, plan, Aliasing(whole), overlaps_previous_grid or bool(observed_acquires(whole)))
    entry.parameters = {p.value: entry.code.name(p.value.name or p.argument) for p in kernel.parameters}
    if producer:
        shared_bytes = _emit_roles(entry, producer)
    else:
        barrier = "__syncthreads();" if plan.threads > WARP_THREADS else "__syncwarp();"
        shared_bytes = _emit_consumers(entry, barrier, 0)

    recipe = LaunchRecipe(
        symbol, plan.block_threads, shared_bytes, tuple(entry.tensor_maps), plan.persistent, plan.cluster_blocks
    )
    prologue = [f"  const u32 {SHARED} = shared_start();"] if shared_bytes else []
    text = "\n".join([_header(entry, recipe), *prologue, *entry.code.finished_lines(), "}\n"])
    is_specific = plan.uses_hopper and bool(plan.forms)
    return CudaProgram(text, entry.functions, recipe, plan.target.name + "a" * is_specific, plan.decisions)


def _header(entry: Entry, recipe: LaunchRecipe) -> str:
    parameters = [f"{c_type(value.dtype)} {name}" for value, name in entry.parameters.items()]
    position = len(parameters) - 3 * recipe.persistent
    parameters[position:position] = (f"const __grid_constant__ TensorMap {name}" for name in entry.tensor_maps.values())
    bounds = f"{recipe.threads}, {entry.plan.blocks_per_sm}" if entry.plan.rings else recipe.threads
    cluster = f" __cluster_dims__({recipe.cluster_blocks})" * (recipe.cluster_blocks > 1)
    return (
        f'extern "C" __global__ void __launch_bounds__({bounds}){cluster}\n{recipe.symbol}({", ".join(parameters)}) {{'
    )


def _emit_roles(entry: Entry, producer: Block) -> int:
    code, plan = entry.code, entry.plan
    used_bytes = _set_up_rings(entry)
    registers = plan.register_split
    with code.block(f"if (uniform_warp() >= {plan.threads // WARP_THREADS})"):
        if registers:
            code.line(f"shrink_registers<{registers[0]}>();")
        used_bytes = _emit_producer(entry, producer, used_bytes)
    with code.block("else"):
        if registers:
            code.line(f"grow_registers<{registers[1]}>();")
        used_bytes = _emit_consumers(entry, f"sync_threads<1, {plan.threads}>();", used_bytes)
    if plan.cluster_blocks > 1:
        code.line("sync_cluster();  // the peer may still signal this block's barriers")
    return used_bytes


def _set_up_rings(entry: Entry) -> int:
    code, plan = entry.code, entry.plan
    scratch = Scratch(range(plan.shared_bytes))
    stages = [scratch.allocate(ring.stages * ring.stage_bytes, ring.layout.alignment_bytes) for ring in plan.rings]
    for ring, buffers in zip(plan.rings, stages, strict=True):
        entry.rings[ring] = name = code.name(ring.name)
        barriers = scratch.allocate(2 * ring.stages * _MBARRIER_BYTES)
        addresses = f"{address_of(buffers)}, {address_of(barriers)}"
        code.line(f"StageRing<{ring.stages}, {ring.stage_bytes}> {name}{{{addresses}}};")
    with code.block("if (threadIdx.x == 0)"):
        for ring, name in entry.rings.items():
            fillers = 1 if ring.copy is Copy.TMA else PRODUCER_THREADS
            readers = plan.threads if ring.is_released_by_each_thread else plan.threads // WARP_THREADS
            code.line(f"{name}.init({fillers}, {readers * (2 if ring.multicast else 1)});")
        if plan.uses_hopper:
            code.line("fence_mbarrier_init();")
    code.line("sync_cluster();" if plan.cluster_blocks > 1 else "__syncthreads();")
    return scratch.end


def _emit_producer(entry: Entry, body: Block, used_bytes: int) -> int:
    code, plan = entry.code, entry.plan
    has_tiles = any(result.type.size > 1 for op in body.walk() if not isinstance(op, Fill) for result in op.results)
    alone = not has_tiles and all(ring.copy is Copy.TMA for ring in plan.rings)
    facts = Facts(dataclasses.replace(entry.kernel, body=body))
    layouts = Layouts(body, facts, 1 if alone else PRODUCER_THREADS, lambda op, layout: False)
    role = Role(body, facts, layouts, "" if alone else f"sync_threads<2, {PRODUCER_THREADS}>();", {})
    scratch = Scratch(range(used_bytes, min(used_bytes + MIN_SCRATCH_BYTES // 2, plan.shared_bytes)))
    code.line(f"const i32 {THREAD} = (threadIdx.x - {plan.threads}) % {PRODUCER_THREADS};")
    with code.when([f"{THREAD} == 0"] if alone else []):
        Emitter(entry, role, scratch).run(body)
        if any(ring.copy is Copy.ASYNC for ring in plan.rings):
            code.line("wait_for_copies();")
    return scratch.end


def _emit_consumers(entry: Entry, barrier: str, used_bytes: int) -> int:
    code, plan, kernel = entry.code, entry.plan, entry.kernel

    def stores_by_warps(op: ops.Access, layout: Layout) -> bool:
        return plan_warp_store(op, layout, kernel, plan, entry.aliasing) is not None

    facts = Facts(kernel)
    layouts = Layouts(kernel.body, facts, plan.threads, stores_by_warps)
    planned = {
        op: plan_warp_store(op, layout, kernel, plan, entry.aliasing) for op, layout in layouts.of_access.items()
    }
    role = Role(kernel.body, facts, layouts, barrier, {op: store for op, store in planned.items() if store})
    e = Emitter(entry, role, Scratch(range(used_bytes, plan.shared_bytes)))
    if role.warp_stores:
        staging_bytes = plan.threads // WARP_THREADS * STAGING_BYTES_PER_WARP
        e.store_staging = e.scratch.allocate(staging_bytes, _SWIZZLE_ALIGNMENT_BYTES)
    code.line(f"const i32 {THREAD} = threadIdx.x % {plan.threads};")
    if plan.uses_hopper and plan.forms:
        code.line(f"const i32 {WARP} = uniform_warp();")
    e.run(kernel.body)
    if role.warp_stores:
        code.line("tma_wait_for_reads<0>();")
    return e.scratch.end
