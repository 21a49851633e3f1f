"""The C++ definitions that generated kernels may use: every `.cuh` file of this folder.

A line `//: NAME ...` starts each definition, and lists the names that it defines. A kernel gets only the definitions
that it reaches, which keeps its source short to read and quick to compile.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from cutile.backends.cuda.prelude.builtin_names import BUILTIN_NAMES

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\\\n]*(?:\\.[^"\\\n]*)*"', re.DOTALL)
_IDENTIFIER = re.compile(r"\w+", re.ASCII)  # and numbers, which name nothing
_MARKER = re.compile(r"^//: (.*)\n", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class _Definition:
    text: str
    mentions: tuple[str, ...]


def definitions_used_by(code: str) -> str:
    """The definitions that `code` needs, each after those that it needs itself."""
    by_name = _definitions_by_name()
    seen: set[_Definition] = set()
    texts: list[str] = []

    def include(names: tuple[str, ...]) -> None:
        for name in names:
            for definition in by_name.get(name, ()):
                if definition not in seen:
                    seen.add(definition)
                    include(definition.mentions)
                    texts.append(definition.text + "\n")

    include(_identifiers(code))
    return "\n".join(texts)


@functools.cache
def reserved_names() -> frozenset[str]:
    """What a generated variable or kernel must not be called, besides names that begin with an underscore."""
    return BUILTIN_NAMES.union(_definitions_by_name())


@functools.cache
def _definitions_by_name() -> dict[str, list[_Definition]]:
    by_name: dict[str, list[_Definition]] = {}
    for path in sorted(Path(__file__).parent.glob("*.cuh")):
        _, *pieces = _MARKER.split(path.read_text())
        for names, text in zip(map(str.split, pieces[::2]), pieces[1::2], strict=True):
            definition = _Definition(text.strip(), tuple(name for name in _identifiers(text) if name not in names))
            for name in names:
                by_name.setdefault(name, []).append(definition)
    return by_name


def _identifiers(code: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_IDENTIFIER.findall(_COMMENT_OR_STRING.sub(" ", code))))
