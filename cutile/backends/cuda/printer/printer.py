"""The state that all lowerings share, and the walk that calls them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cutile.analysis.flat_bits import Bits
from cutile.backends.cuda.cuda_ops import Ring
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import THREAD, Layout
from cutile.backends.cuda.lowered import Lowered
from cutile.backends.cuda.printer.code import Code, bare
from cutile.backends.cuda.printer.elements import Elements, Expression, Pairs, Registers
from cutile.backends.cuda.printer.extrema import ops_to_hide
from cutile.backends.cuda.printer.ptx import Function
from cutile.backends.cuda.printer.scalars import c_type
from cutile.backends.cuda.role import Role
from cutile.base.dtypes import DType
from cutile.base.recipe import TensorMapRecipe
from cutile.ir import Block, Op, Value, ops

_MAX_REGISTER_BITS = 7  # an op on a tile with more keeps its loops rolled


@dataclass
class Entry:
    """The text and the names that belong to the whole entry point, and not to one role."""

    lowered: Lowered
    code: Code = field(default_factory=Code)
    parameters: dict[Value, str] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)
    rings: dict[Ring, str] = field(default_factory=dict)
    tensor_maps: dict[TensorMapRecipe, str] = field(default_factory=dict)

    def tensor_map(self, recipe: TensorMapRecipe) -> str:
        if recipe not in self.tensor_maps:
            array = self.lowered.consumers.kernel.parameters[recipe.address.position]
            self.tensor_maps[recipe] = self.code.name(f"{array.argument}_map")
        return self.tensor_maps[recipe]


@functools.singledispatch
def lower(op: Op, p: Printer) -> None:
    """Prints one op, and binds its results. Each family of ops registers itself, in a module of its own."""
    raise NotImplementedError(type(op).__name__)


class Printer:
    def __init__(self, entry: Entry, role: Role, barrier: str) -> None:
        """`barrier` is the statement at which the role's threads meet, or nothing if there is only one."""
        self.entry, self.role, self._barrier = entry, role, barrier
        self.code, self.layouts = entry.code, role.layouts
        self.target, self.memory = entry.lowered.plan.target, entry.lowered.memory
        self.hidden = ops_to_hide(role.kernel.body)
        self._elements: dict[Value, Elements] = {value: Registers(name) for value, name in entry.parameters.items()}

    def run(self, block: Block) -> None:
        for op in block.ops:
            tiles = [value for value in (*op.operands(), *op.results) if value not in self.layouts.rematerialized]
            layouts = [self.layouts[tile] for tile in tiles]
            if isinstance(op, ops.Access) and op in self.layouts.of_access:
                layouts.append(self.layouts.of_access[op])
            outer, self.code.rolled = self.code.rolled, any(len(x.registers) > _MAX_REGISTER_BITS for x in layouts)
            self.code.quote(op.location)
            lower(op, self)
            self.code.rolled = outer

    def __getitem__(self, value: Value) -> Elements:
        return self._elements[value]

    def __setitem__(self, value: Value, elements: Elements) -> None:
        self._elements[value] = elements
        if bits := self.role.repeats.get(value):  # the first of equal elements stands for all, so no other is computed
            self._elements[value] = Expression(lambda index: elements.at(index.cleared(bits, apart_from=THREAD)))

    def scalar(self, value: Value) -> str:
        return self[value].at(Index())

    def bind_scalar(self, value: Value, expression: str) -> None:
        self[value] = Registers(self.code.constant(c_type(value.dtype), value.name, expression))

    def barrier(self) -> None:
        if self._barrier:
            self.code.line(self._barrier)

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

    def assign(self, target: Registers, source: Elements, layout: Layout, at: Index | int = 0) -> None:
        with self.code.loop(target.order) as step:
            self.code.line(f"{target.at(step)} = {bare(source.at(layout.first_element ^ step ^ at))};")

    def copy(self, hint: str, dtype: DType, source: Elements, layout: Layout, first: Bits = ()) -> Registers:
        if not layout.registers and not first:
            name = self.code.name(hint)
            self.code.line(f"{c_type(dtype)} {name} = {bare(source.at(layout.first_element))};")
            return Registers(name)
        registers = self.declare(hint, dtype, layout, first)
        self.assign(registers, source, layout)
        return registers

    def pin(self, registers: Elements) -> None:
        assert isinstance(registers, Registers)
        with self.code.loop(registers.order) as step:
            self.code.line(f"pin_register({registers.at(step)});")

    def pointer_to(self, elements: Elements, dtype: DType, index: Index, run: Bits) -> str:
        """A pointer to the elements along `run` from `index`, side by side, or their words. NVRTC removes copies."""
        if isinstance(elements, Pairs) and run[:1] == (elements.high,):
            return self.pointer_to(elements.words, elements.word_dtype, index, run[1:])
        if not (isinstance(elements, Registers) and elements.order[: len(run)] == run):
            nowhere = Layout(0, ())
            source, elements = elements, self.declare("run", dtype, nowhere, run)
            self.assign(elements, source, nowhere, index)
            return elements.name if run else f"&{elements.name}"
        return f"&{elements.at(index)}"


def is_leader(layout: Layout) -> list[str]:
    """The condition, if any, for being the one thread that acts on the elements that it holds."""
    return [f"({THREAD} & {layout.replicas}) == {layout.leader}"] if layout.replicas else []
