"""The C++ definitions that generated kernels may use: every `.cuh` file of this folder.

Blank lines separate definitions, so none may contain one. A kernel gets only the definitions that it
reaches, which keeps its source short to read and quick to compile. Overloads travel together.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cutile.backends.cuda.prelude.builtin_names import BUILTIN_NAMES

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?:define[ \t]+(\w+))?(?:\\\n|.)*", re.MULTILINE)
_DEFINING_MACRO = re.compile(r"^[A-Z][A-Z0-9_]*\((\w+),.*\)$", re.MULTILINE)  # defines its first argument
_ENUMERATORS = re.compile(r"\benum\b(?! class)[^{]*\{([^}]*)\}")
_DECORATION = re.compile(r"\btemplate\s*<[^>]*>|\b(?:alignas|__align__)\([^)]*\)")
_INNERMOST_BODY = re.compile(r"\{[^{}]*\}")
_DECLARED_NAME = re.compile(r"(\w+)\s*(?:[(\[=]|$)")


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
        for text in re.split(r"\n\s*\n", path.read_text().strip()):
            names = set(_names_defined_by(text))
            definition = _Definition(text, tuple(name for name in _identifiers(text) if name not in names))
            for name in names:
                by_name.setdefault(name, []).append(definition)
    return by_name


def _identifiers(code: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_IDENTIFIER.findall(_COMMENT_OR_STRING.sub(" ", code))))


def _names_defined_by(text: str) -> Iterator[str]:
    code = _COMMENT_OR_STRING.sub(" ", text)
    for pattern in (_DIRECTIVE, _DEFINING_MACRO):
        yield from filter(None, pattern.findall(code))
        code = pattern.sub("", code)
    for enumerators in _ENUMERATORS.findall(code):
        yield from _IDENTIFIER.findall(enumerators)
    code = _DECORATION.sub("", code)
    while _INNERMOST_BODY.search(code):
        code = _INNERMOST_BODY.sub(";", code)
    for declaration in code.split(";"):
        if name := _DECLARED_NAME.search(declaration):
            yield name[1]
