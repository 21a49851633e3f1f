"""The state that all lowerings share, and the walk that calls them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cutile.backends.cuda.cuda_ops import Ring
from cutile.backends.cuda.emit.code import Code, bare
from cutile.backends.cuda.emit.hazards import Hazards
from cutile.backends.cuda.emit.held import Held, Pairs, Registers
from cutile.backends.cuda.emit.ptx import Function
from cutile.backends.cuda.emit.scratch import Scratch
from cutile.backends.cuda.facts import Facts
from cutile.backends.cuda.layouts.assignment import Layouts
from cutile.backends.cuda.layouts.bits import Bits, Index
from cutile.backends.cuda.layouts.registers import THREAD, Layout
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.scalars import c_type
from cutile.backends.cuda.tensor_maps import WarpStore
from cutile.base.dtypes import DType
from cutile.base.recipe import TensorMapRecipe
from cutile.ir import Block, Kernel, Op, Value, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.rewriting import use_counts

_MAX_REGISTER_BITS = 7


@dataclass
class Entry:
    """What belongs to the whole entry point, and not to one role."""

    kernel: Kernel
    plan: Plan
    aliasing: Aliasing
    others_may_write: bool  # even to the arrays that this kernel only reads
    code: Code = field(default_factory=Code)
    parameters: dict[Value, str] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)
    rings: dict[Ring, str] = field(default_factory=dict)
    tensor_maps: dict[TensorMapRecipe, str] = field(default_factory=dict)

    def tensor_map(self, recipe: TensorMapRecipe) -> str:
        if recipe not in self.tensor_maps:
            self.tensor_maps[recipe] = self.code.name(f"{self.kernel.parameters[recipe.address.position].argument}_map")
        return self.tensor_maps[recipe]


@dataclass(frozen=True)
class Role:
    """The code of the threads that work together: all of a block, or its producer, or its consumers."""

    body: Block
    facts: Facts
    layouts: Layouts
    barrier: str
    warp_stores: dict[ops.Access, WarpStore]


@functools.singledispatch
def lower(op: Op, e: Emitter) -> None:
    """Emits one op, and binds its results. Each family of ops registers itself, in a module of its own."""
    raise NotImplementedError(type(op).__name__)


class Emitter:
    def __init__(self, entry: Entry, role: Role, scratch: Scratch) -> None:
        self.entry, self.role, self.scratch = entry, role, scratch
        self.code, self.plan, self.layouts = entry.code, entry.plan, role.layouts
        self.hazards = Hazards(lambda: self.code.line(role.barrier) if role.barrier else None)
        self.uses = use_counts(role.body)
        self.buffers: dict[Value, range] = {}
        """Where each staged operand lies."""
        self.store_staging = range(0)
        self._held: dict[Value, Held] = {value: Registers(name) for value, name in entry.parameters.items()}

    def run(self, block: Block) -> None:
        for op in block.ops:
            tiles = [value for value in (*op.operands(), *op.results) if value not in self.layouts.formulas]
            layouts = [self.layouts[tile] for tile in tiles]
            layouts += [self.layouts.of_access[op]] if op in self.layouts.of_access else []
            outer, self.code.rolled = self.code.rolled, any(len(x.registers) > _MAX_REGISTER_BITS for x in layouts)
            self.code.quote(op.location)
            lower(op, self)
            self.code.rolled = outer

    def __getitem__(self, value: Value) -> Held:
        return self._held[value]

    def __setitem__(self, value: Value, held: Held) -> None:
        self._held[value] = held

    def scalar(self, value: Value) -> str:
        return self[value].at(Index())

    def bind_scalar(self, value: Value, expression: str) -> None:
        self[value] = Registers(self.code.constant(c_type(value.dtype), value.name, expression))

    def call(self, function: Function, *arguments: object) -> None:
        self.entry.functions[function.name] = function.definition
        self.code.line(f"{function.name}({', '.join(map(bare, arguments))});")

    @contextlib.contextmanager
    def each(self, layout: Layout, apart_from: Sequence[int] = ()) -> Iterator[Index]:
        """Visits the elements that the thread holds, except that the register bits `apart_from` stay zero."""
        with self.code.loop([bit for bit in layout.registers if bit not in apart_from]) as step:
            yield layout.first_element ^ step

    def declare(self, hint: str, dtype: DType, layout: Layout, first: Bits = (), *, zero: bool = False) -> Registers:
        """Elements that differ only in the bits `first` are neighbours in the array. A zero bit leaves zeros."""
        order = (*first, *(bit for bit in layout.registers if bit not in first))
        registers = Registers(self.code.name(hint), order)
        extent = f"[{1 << len(order)}]" if order else ""
        self.code.line(f"{c_type(dtype)} {registers.name}{extent}{' = {}' if zero or 0 in first else ''};")
        return registers

    def assign(self, target: Registers, source: Held, layout: Layout, at: Index | int = 0) -> None:
        with self.code.loop(target.order) as step:
            self.code.line(f"{target.at(step)} = {bare(source.at(layout.first_element ^ step ^ at))};")

    def copy(self, hint: str, dtype: DType, source: Held, layout: Layout, first: Bits = ()) -> Registers:
        if not layout.registers and not first:
            name = self.code.name(hint)
            self.code.line(f"{c_type(dtype)} {name} = {bare(source.at(layout.first_element))};")
            return Registers(name)
        registers = self.declare(hint, dtype, layout, first)
        self.assign(registers, source, layout)
        return registers

    def pin(self, registers: Held) -> None:
        assert isinstance(registers, Registers)
        with self.code.loop(registers.order) as step:
            self.code.line(f"pin_register({registers.at(step)});")

    def pointer_to(self, held: Held, dtype: DType, index: Index, run: Bits) -> str:
        """To the elements along `run` from `index`, side by side, or their words. The C++ compiler removes copies."""
        if isinstance(held, Pairs) and run[:1] == (held.high,):
            return self.pointer_to(held.words, held.word_dtype, index, run[1:])
        if not (isinstance(held, Registers) and held.order[: len(run)] == run):
            nowhere = Layout(0, ())
            source, held = held, self.declare("run", dtype, nowhere, run)
            self.assign(held, source, nowhere, index)
            return held.name if run else f"&{held.name}"
        return f"&{held.at(index)}"


def leads(layout: Layout) -> list[str]:
    """The condition, if any, for being the one thread that acts on the elements that it holds."""
    return [f"({THREAD} & {layout.replicas}) == {layout.leader}"] if layout.replicas else []
