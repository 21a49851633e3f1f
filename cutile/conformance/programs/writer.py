"""A kernel in the making. The model runs each line as it is written, in every block.

So a move need not know the type rules, nor what is undefined: it tries, and is taken back if the model objects.
Only races between blocks must be avoided by construction, which arrays.py does.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

from cutile.conformance import model
from cutile.conformance.model.dtypes import DType
from cutile.conformance.model.tiles import Shape
from cutile.conformance.model.verdicts import Refused, Undefined
from cutile.conformance.target import Target
from cutile.conformance.views import Memory, View
from cutile.testing.values import Array

Move = Callable[["Writer"], object]


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Counter:
    """An int32 scalar that lies in `range(count)`."""

    source: str
    count: int


@dataclass(frozen=True)
class Region:
    """An array, or the part of one that is the running block's own. With `has_block_axis`, that is `source[b]`."""

    source: str
    dtype: DType
    shape: Shape
    writable: bool
    has_block_axis: bool = False


@dataclass
class _Progress:
    """All that only grows, so that cutting it back undoes a move."""

    lines: list[str] = field(default_factory=list)
    arguments: list[tuple[str, Any]] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    counters: list[Counter] = field(default_factory=list)


class Writer(_Progress):
    def __init__(
        self, random: Random, target: Target, grid: Shape, most_elements: int, weights: Mapping[Move, float]
    ) -> None:
        super().__init__()
        self.random, self.target, self.grid, self.most_elements = random, target, grid, most_elements
        self.blocks, self.depth = math.prod(grid), 0
        self.is_tidy = False  # then arrays are dense and aligned, as a compiler's fastest paths want them
        self.has_any_extents = False  # otherwise they are powers of two, as NVIDIA's compiler wants them
        self.pads_by_default = False  # then most loads name no padding mode, and lanes past the edges are absent
        self._weights = weights
        self._numbers = itertools.count()
        self._names = [model.environment(grid, block) for block in np.ndindex(grid)]
        self._memories: dict[Memory, Array] = {}
        self._written: set[Memory] = set()
        self._parameters: dict[str, Any] = {}

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def parameter(self, prefix: str, argument: View | int | float) -> str:
        name = self.fresh(prefix)
        self.arguments.append((name, argument))
        if isinstance(argument, View):
            if argument.memory not in self._memories:
                self._memories[argument.memory] = argument.memory.allocate()
            self._written |= {argument.memory} if argument.writable else set()
            self._parameters[name] = model.as_argument(argument.layout.view_of(self._memories[argument.memory]))
        else:
            self._parameters[name] = model.as_argument(argument)
        return name

    def do(self, statement: str) -> None:
        self._run(statement)
        self.write(statement)

    def require(self, condition: str) -> None:
        """Takes the move back unless the condition holds in every block. It writes nothing."""
        if not all(eval(condition, names) for names in self._names):
            raise Undefined(f"{condition} is false")

    def write(self, line: str) -> None:
        """Without running it, for now."""
        self.lines.append("    " * self.depth + line)

    def let(self, expression: object, *, offered: bool = True) -> Variable:
        """Later moves may pick the variable, if it is `offered`."""
        name = self.fresh("t")
        self.do(f"{name} = {expression}")
        tile = self._names[0][name]
        variable = Variable(name, tile.dtype, tile.shape)
        if offered and not tile.dtype.is_restricted:
            self.variables.append(variable)
        return variable

    def attempt(self, move: Move) -> bool:
        lengths = {name: len(getattr(self, name)) for name in vars(_Progress())}
        restore, depth = self._checkpoint(), self.depth
        try:
            move(self)
        except (Refused, Undefined):
            for name, length in lengths.items():
                del getattr(self, name)[length:]
            restore()
            self.depth = depth
            return False
        return True

    def make_moves(self, count: int) -> None:
        """Gives up on one after a few tries."""
        for _ in range(count):
            any(map(self.attempt, self.random.choices(list(self._weights), list(self._weights.values()), k=4)))

    @contextlib.contextmanager
    def statement(self) -> Iterator[None]:
        """Around the clauses of a loop or a branch. Their lines are tried once in a row; then the whole is run."""
        start, restore = len(self.lines), self._checkpoint()
        yield
        restore()
        self._run("\n".join(line[4 * self.depth :] for line in self.lines[start:]))

    @contextlib.contextmanager
    def clause(self, header: str, counters: Sequence[Counter] = (), *, trying: str = "") -> Iterator[int]:
        """`trying` binds the names that the header would. Gives the position of the first variable of the body."""
        variable_count, counter_count = len(self.variables), len(self.counters)
        self._run(trying)
        self.write(header)
        self.depth += 1
        self.counters += counters
        yield variable_count
        if self.lines[-1].endswith(":"):
            self.write("pass")
        self.depth -= 1
        del self.variables[variable_count:], self.counters[counter_count:]

    @contextlib.contextmanager
    def for_loop(self, counter: Counter, bounds: object) -> Iterator[int]:
        """The statement and the clause of `for counter in range(bounds)`, whose body is tried with the counter 0."""
        header, trying = f"for {counter.source} in range({bounds}):", f"{counter.source} = b * 0"
        with self.statement(), self.clause(header, [counter], trying=trying) as first:
            yield first

    def _run(self, source: str) -> None:
        code = compile(model.parse(source), "<model>", "exec")
        with np.errstate(all="ignore"):
            for names in self._names:
                names.update(self._parameters)
                exec(code, names)

    def _checkpoint(self) -> Callable[[], None]:
        names = [dict(each) for each in self._names]
        contents = {memory: self._memories[memory].copy() for memory in self._written}

        def restore() -> None:
            self._names = names
            for memory in self._written:
                self._memories[memory][:] = contents[memory] if memory in contents else memory.allocate()

        return restore
