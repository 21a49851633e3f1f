"""The function that a kernel becomes: it runs the blocks of one stretch of a row of the grid."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.backends.cpu import pointers, services
from cutile.backends.cpu.emitter import Emitter, FaultSite
from cutile.backends.cpu.exchanges import shuffle_exchanges
from cutile.backends.cpu.llvm import flow, memory
from cutile.backends.cpu.llvm.function import Function
from cutile.backends.cpu.llvm.lanes import Lanes
from cutile.backends.cpu.llvm.machine import Machine
from cutile.backends.cpu.lowering import LOWERINGS
from cutile.backends.cpu.numerics import elementwise
from cutile.backends.cpu.plan import Plan, work_in
from cutile.backends.cpu.tiles import from_stored, stored_kind
from cutile.backends.host import faults
from cutile.backends.host.ownership import ArrayArgument, base_pointer
from cutile.base.recipe import HostRecipe, TallyRecipe
from cutile.ir import Effect, Kernel, ops
from cutile.ir.expansions import EXPANSIONS, expand_functions

EXPANDED = frozenset(EXPANSIONS.keys() - elementwise.LOWERED)
"""The functions that are first written in terms of others."""

_SYMBOL = "cutile_kernel"
_HEADER = f"i32 @{_SYMBOL}(ptr %worker, ptr noalias %words, ptr %scratch, i32 %x_start, i32 %x_stop, i32 %y, i32 %z)"


@dataclass(frozen=True)
class CpuProgram:
    source: str  # LLVM IR
    recipe: HostRecipe
    fault_sites: tuple[FaultSite, ...]


def can_compile(kernel: Kernel) -> bool:
    """Printing needs Python, and is left to the interpreter."""
    return all(type(op) in LOWERINGS for op in kernel.body.walk())


def generate(kernel: Kernel, machine: Machine) -> CpuProgram:
    """Changes the kernel on the way."""
    expand_functions(kernel.body, EXPANDED)
    shuffle_exchanges(kernel.body)
    function, plan = Function(machine), Plan(kernel, machine)
    e = Emitter(function, plan, LOWERINGS)
    _read_words(kernel, e)
    _find_windows(kernel, e)
    x_start, x_stop, y, z = (Lanes(function, "i32", 1, f"%{name}") for name in ("x_start", "x_stop", "y", "z"))
    counter = flow.Variable.holding(x_start)
    with flow.repeat(function) as go_on_if:
        e.block = [x := counter.get(), y, z]
        e.emit_block(kernel.body)
        counter.set(x + 1)
        go_on_if(x + 1 < x_stop)
        e.burn_fuel(work_in(kernel.body))
    function.add("ret i32 0")
    recipe = HostRecipe(
        symbol=_SYMBOL,
        scratch_bytes=e.scratch.size_bytes,
        word_count=len(kernel.parameters),
        tallies=tuple(TallyRecipe(_tag(array), dtype.is_float, updates) for array, dtype, updates in plan.tallies),
        max_waiting_blocks=faults.MAX_WAITING_BLOCKS if plan.waits else 0,
        synchronises=plan.synchronises,
        block_ns=work_in(kernel.body),
    )
    return CpuProgram(function.module(_HEADER), recipe, tuple(e.fault_sites))


def _read_words(kernel: Kernel, e: Emitter) -> None:
    """The binary parameters, then the grid, and then a bit for each tally."""
    for position, parameter in enumerate(kernel.parameters):
        value, place = parameter.value, memory.advance(e.words, "i64", position)
        if value.dtype.pointee:
            array = e.plan.ownership.arrays.get(value)
            tag = _tag(array) if array else pointers.owner_tag(position)
            e[value] = pointers.make_pointer(memory.load("i64", place), e.int64(tag))
        else:
            e[value] = from_stored(memory.load(stored_kind(value.dtype), place), value.dtype)
    *grid, private = (memory.load("i64", e.words, len(kernel.parameters) + i) for i in range(4))
    e.grid = [extent.to("i32") for extent in grid]
    for bit, tally in enumerate(e.plan.tallies):
        e.private_tallies[tally.argument.pointer.value] = (private & 1 << bit).ne(0)


def _find_windows(kernel: Kernel, e: Emitter) -> None:
    """Once for all the blocks, where an access's argument is plain to see."""
    ownership = e.plan.ownership
    for op in kernel.body.walk():
        if isinstance(op, ops.Access) and not ownership.is_whole_argument(op.array):
            pointer, writes = key = base_pointer(op.array.pointer), Effect.WRITE in op.effect
            if pointer in ownership.arrays and key not in e.windows:
                e.windows[key] = services.find_window(e.worker, e.int64(_tag(ownership.arrays[pointer])), writes)


def _tag(array: ArrayArgument) -> int:
    return pointers.owner_tag(array.position, len(array.shape), array.pointer.value.dtype.pointee)
