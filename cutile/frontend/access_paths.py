"""Finds in bytecode the chains of attributes and constant subscripts that code reads.

    self.config["tile"] * len(sizes)   ->   (self, config, Item("tile")), (len), (sizes, Length())

Any instruction that is not known here ends a path, so a new release of Python can only make paths shorter.
"""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from cutile.frontend.bytecode import nested_code


@dataclass(frozen=True)
class Item:
    """A subscript with a constant key, or the key of a `get`."""

    key: Any


@dataclass(frozen=True)
class Length:
    """The path is the argument of `len`."""


@dataclass(frozen=True)
class Import:
    module: str
    """It starts with dots if it is relative."""


Steps = tuple[str | Item | Length, ...]
_Root = str | Import | None  # None is a local variable, or the result of a computation

_IGNORED = "EXTENDED_ARG", "PUSH_NULL"


class Reads(NamedTuple):
    paths: tuple[tuple[str | Import, Steps], ...]
    """Those that start at a global, a free variable or an import."""
    tails: tuple[Steps, ...]
    """Every path from each of its attributes on. Any object may be the one that has this attribute."""
    names: frozenset[str]
    """Of variables and of attributes."""
    strings: tuple[str, ...]
    """The constants that could be names."""


@functools.lru_cache(maxsize=4096)
def reads_of(outermost: types.CodeType) -> Reads:
    codes = list(nested_code(outermost))
    paths = [(root, tuple(steps)) for code in codes for root, steps in _paths(code)]
    tails = dict.fromkeys(steps[i:] for _, steps in paths for i, step in enumerate(steps) if isinstance(step, str))
    names = {each for root, steps in paths for each in (root, *steps) if isinstance(each, str)}
    return Reads(
        tuple((root, steps) for root, steps in paths if root is not None),
        tuple(tails),
        frozenset(names),
        tuple(text for code in codes for text in _identifiers(code.co_consts)),
    )


def _paths(code: types.CodeType) -> list[tuple[_Root, list[Any]]]:
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _IGNORED or each.is_jump_target]
    paths: list[tuple[_Root, list[Any]]] = []
    steps: list[Any] | None = None  # of the path whose value is on top of the stack
    is_measured = False  # whether `len` is just below it
    for position, (instruction, following) in enumerate(zip(instructions, instructions[1:], strict=False)):  # noqa: RUF007
        name, value = instruction.opname, instruction.argval
        if name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST"):
            is_measured = steps is not None and paths[-1] == ("len", [])
            paths.append((None if name == "LOAD_FAST" else value, steps := []))
        elif name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            if steps is None or name == "LOAD_SUPER_ATTR":
                is_measured = False
                paths.append((None, steps := []))
            steps.append(value)
        elif steps is not None and name in ("LOAD_CONST", "LOAD_SMALL_INT") and _is_key(value, paths[-1], following):
            steps.append(Item(value))
            steps = steps if _is_subscript(following) else None
        elif name == "IMPORT_NAME":
            paths.append((Import("." * instructions[position - 2].argval + value), []))
            steps = None
        elif name == "MATCH_CLASS":  # it reads attributes by their names, as `getattr` does
            paths.append((None, ["getattr"]))
            steps = None
        elif steps is not None and is_measured and name in ("PRECALL", "CALL") and value == 1:
            steps.append(Length())
            steps = None
        elif not (_is_subscript(instruction) and instructions[position - 1].opname.endswith(("_CONST", "_INT"))):
            steps = None
        if following.is_jump_target:
            steps = None
    return paths


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == ("BINARY_OP", "[]")


def _is_key(constant: object, path: tuple[_Root, list[Any]], following: dis.Instruction) -> bool:
    """Whether the constant that was just loaded is the key in `path[key]` or `path.get(key)`."""
    if isinstance(constant, slice):  # it gives a new container each time
        return False
    root, steps = path
    is_getter = steps[-1:] == ["get"] or (root, *steps)[-1] == "getenv"
    return (is_getter and following.opname in ("LOAD_CONST", "PRECALL", "CALL")) or _is_subscript(following)


def _identifiers(constants: tuple[Any, ...]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple):
            yield from _identifiers(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant
