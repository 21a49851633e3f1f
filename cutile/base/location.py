"""Positions in a kernel's source, with the inlined calls that led there."""

from __future__ import annotations

import linecache
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Location:
    """A span of source. Lines count from 1; columns are UTF-8 byte offsets, as in `ast`."""

    filename: str = ""
    function: str = ""
    line: int = 0
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    caller: Location | None = None

    def frames(self) -> Iterator[Location]:
        """The kernel's own frame first, and this one last."""
        stack = [self]
        while caller := stack[-1].caller:
            stack.append(caller)
        return reversed(stack)

    @property
    def source_line(self) -> str:
        return linecache.getline(self.filename, self.line).rstrip()

    def __str__(self) -> str:
        return "".join(frame._underlined() for frame in self.frames()) if self.line else "Unknown location"

    def _underlined(self) -> str:
        text = self.source_line
        one_line = self.end_line == self.line
        start = _display_width(text.encode()[: self.column])
        end = max(start + 1, _display_width(text.encode()[: self.end_column if one_line else None]))
        if one_line:
            span = f"line {self.line}, col {start + 1}" + (f"-{end}" if end > start + 1 else "")
        else:
            span = f"lines {self.line}--{self.end_line}"
        carets = " " * start + "^" * (end - start)
        return f'  "{self.filename}", {span}, in {self.function}:\n    {text}\n    {carets}\n'


UNKNOWN_LOCATION = Location()


def _display_width(text: bytes) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text.decode(errors="replace"))
