"""Variables, loops and branches. LLVM turns the variables into SSA form."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from cutile.backends.cpu.llvm.function import UNLIKELY, Function
from cutile.backends.cpu.llvm.lanes import Lanes, Operand, constant, type_name


class Variable:
    def __init__(self, function: Function, kind: str, width: int = 1) -> None:
        self._function, self._kind, self._width = function, kind, width
        self._place = function.allocate(type_name(kind, width))

    @staticmethod
    def holding(initial: Lanes, width: int | None = None) -> Variable:
        variable = Variable(initial.function, initial.kind, width or initial.width)
        variable.set(initial)
        return variable

    def get(self) -> Lanes:
        name = self._function.assign(f"load {type_name(self._kind, self._width)}, ptr {self._place}")
        return Lanes(self._function, self._kind, self._width, name)

    def set(self, value: Operand) -> None:
        lanes = value if isinstance(value, Lanes) else constant(self._function, self._kind, value)
        self._function.add(f"store {lanes.spread(self._width).typed}, ptr {self._place}")


@contextlib.contextmanager
def when(condition: Lanes, *, seldom: bool = False) -> Iterator[None]:
    function = condition.function
    then, after = function.new_label("then"), function.new_label("after")
    function.add(f"br {condition.typed}, label %{then}, label %{after}" + f", !prof {UNLIKELY}" * seldom)
    function.start_block(then)
    yield
    function.add(f"br label %{after}")
    function.start_block(after)


def either(condition: Lanes, *, seldom: bool = False) -> Iterator[bool]:
    """Gives True while the code for a true condition is to be written, and then False."""
    function = condition.function
    then, otherwise, after = map(function.new_label, ("then", "else", "after"))
    function.add(f"br {condition.typed}, label %{then}, label %{otherwise}" + f", !prof {UNLIKELY}" * seldom)
    for label in (then, otherwise):
        function.start_block(label)
        yield label == then
        function.add(f"br label %{after}")
    function.start_block(after)


@contextlib.contextmanager
def repeat(function: Function) -> Iterator[Callable[[Lanes], None]]:
    """A loop that runs at least once. Its body calls what it is given, to leave unless a condition holds."""
    top, after = function.new_label("loop"), function.new_label("after")

    def go_on_if(condition: Lanes) -> None:
        rest = function.new_label("rest")
        function.add(f"br {condition.typed}, label %{rest}, label %{after}")
        function.start_block(rest)

    function.add(f"br label %{top}")
    function.start_block(top)
    yield go_on_if
    function.add(f"br label %{top}")
    function.start_block(after)


@contextlib.contextmanager
def count(function: Function, stop: Lanes | int, step: int = 1) -> Iterator[Lanes]:
    """An int64 counter from zero. It runs at least once."""
    zero = constant(function, "i64", 0)
    if isinstance(stop, int) and stop <= step:
        yield zero
        return
    counter = Variable.holding(zero)
    with repeat(function) as go_on_if:
        yield (now := counter.get().known_multiple_of(step))
        counter.set(following := now.binary("add nuw nsw", step))
        go_on_if(following < stop)


def strips(function: Function, extent: int, size: int) -> Iterator[tuple[Lanes, int]]:
    """Cuts an extent into strips, and gives a start and a size: once inside a loop, and once for any shorter rest."""
    rest = extent % size
    if extent >= size:
        with count(function, extent - rest, size) as start:
            yield start, size
    if rest:
        yield constant(function, "i64", extent - rest), rest


def leave(result: Lanes) -> None:
    """Returns from the function."""
    result.function.add(f"ret {result.typed}")
    result.function.start_block(result.function.new_label("unreachable"))
