"""The text of a module with one function."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from cutile.backends.cpu.llvm.machine import Machine


class Function:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._numbers = itertools.count()
        self._allocations: list[str] = []
        self._shared_words = 0
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}

    def add(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def assign(self, instruction: str) -> str:
        """Adds an instruction, and gives the name of its result."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def allocate(self, type_name: str) -> str:
        """A place on the stack, which is allocated once however often this point is passed."""
        name = f"%v{next(self._numbers)}"
        self._allocations.append(f"  {name} = alloca {type_name}")
        return name

    def shared_words(self, count: int) -> str:
        """The one array on the stack for the arguments of calls, so that a long kernel needs no more of it."""
        self._shared_words = max(self._shared_words, count)
        return "%shared"

    @functools.cached_property
    def opaque_true(self) -> str:
        """An `i1` whose value LLVM cannot know."""
        place = self.allocate("i1")
        self._allocations += f"  store i1 true, ptr {place}", f"  %opaque = load volatile i1, ptr {place}"
        return "%opaque"

    def new_label(self, purpose: str) -> str:
        return f"{purpose}{next(self._numbers)}"

    def start_block(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def declare(self, result_type: str, name: str, parameter_types: Sequence[str]) -> None:
        self._declarations[f"declare {result_type} @{name}({', '.join(parameter_types)})"] = None

    def module(self, header: str) -> str:
        """`header` is the function's result type, name and parameters."""
        bits = self.machine.vector_bits
        attributes = f'nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        return "\n".join(
            [
                f'target triple = "{self.machine.triple}"',
                f"define {header} {attributes} {{",
                f"  %shared = alloca [{self._shared_words} x i64]",
                *self._allocations,
                *self._lines,
                "}",
                *self._declarations,
                f'{UNLIKELY} = !{{!"branch_weights", i32 1, i32 2000}}\n',
            ]
        )


UNLIKELY = "!0"
"""Metadata for a branch that is seldom taken."""
