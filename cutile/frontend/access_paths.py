"""Finds in bytecode the chains of attributes and constant subscripts that start at a global or a free variable.

    self.config["tile"] * len(sizes)   ->   (self, config, Item("tile")), (len), (sizes)

Any instruction that is not known here ends a path, so a new release of Python can only make paths shorter.
"""

from __future__ import annotations

import dis
import functools
import types
from dataclasses import dataclass
from typing import Any

from cutile.frontend.bytecode import nested_code


@dataclass(frozen=True)
class Item:
    """A subscript with a constant key, or the key of a `get`."""

    key: Any


AccessPath = tuple[str, tuple[str | Item, ...]]
"""A name, or "import x" for a module that the code imports; and then attributes and items."""


@functools.lru_cache(maxsize=4096)
def reads_of(outermost: types.CodeType) -> tuple[tuple[AccessPath, ...], frozenset[str]]:
    """The paths that start at a global or a free variable, and every name that is read, attributes included."""
    paths: list[tuple[str, list[str | Item]]] = []
    names = set()
    for code in nested_code(outermost):
        instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        steps: list[str | Item] | None = None  # of the path whose value is on top of the stack
        for instruction, following in zip(instructions, instructions[1:], strict=False):  # noqa: RUF007
            name, value = instruction.opname, instruction.argval
            if name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
                names.add(value)
                paths.append((value, steps := []))
            elif name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
                names.add(value)
                if steps is not None:
                    steps.append(value)
            elif (
                steps is not None and name in ("LOAD_CONST", "LOAD_SMALL_INT") and _is_key(value, paths[-1], following)
            ):
                steps.append(Item(value))
                steps = steps if _is_subscript(following) else None
            elif name == "IMPORT_NAME":
                paths.append((f"import {value}", []))
            elif not (_is_subscript(instruction) and steps and isinstance(steps[-1], Item)):
                steps = None
            if following.is_jump_target:
                steps = None
    return tuple((root, tuple(steps)) for root, steps in paths), frozenset(names)


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == ("BINARY_OP", "[]")


def _is_key(constant: object, path: tuple[str, list[str | Item]], following: dis.Instruction) -> bool:
    """Whether the constant that was just loaded is the key in `path[key]` or `path.get(key)`."""
    if isinstance(constant, slice):  # it gives a new container each time
        return False
    root, steps = path
    is_getter = steps[-1:] == ["get"] or (root, *steps)[-1] == "getenv"
    return (is_getter and following.opname in ("LOAD_CONST", "PRECALL", "CALL")) or _is_subscript(following)
