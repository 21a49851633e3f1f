"""C++ text under construction: lines, nesting and names."""

from __future__ import annotations

import contextlib
import re
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence

from cutile.backends.cuda import prelude
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import THREAD, WARP
from cutile.base.location import Location

SHARED = "shared"
"""The C++ variable that holds the address of the block's shared memory."""

_MAX_UNROLLED_TRIPS = 256
# NVRTC's time grows with the square of the number of loops, so if this many are short they are written out.
_MANY_LOOPS, _MAX_WRITTEN_OUT_TRIPS = 256, 16


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.rolled = False
        """Keeps loops over registers rolled, which moves their arrays to local memory but compiles quickly."""
        self._depth = 1
        self._loop_depth = 0
        self._short_loops: dict[str, tuple[str, range, str]] = {}
        """The counter, the trips and the statement of each short loop, by its line."""
        self._in_scope: ChainMap[str, str] = ChainMap()
        self._names = {THREAD, WARP, SHARED}
        self._name_counts: Counter[str] = Counter()
        self._quoted = self._to_quote = ""

    def name(self, hint: str) -> str:
        """A new identifier, as close to `hint` as C++ allows."""
        name = stem = identifier(hint or "t")
        while name in self._names or name in prelude.reserved_names():
            self._name_counts[stem] += 1
            name = f"{stem}_{self._name_counts[stem]}"
        self._names.add(name)
        return name

    def quote(self, location: Location) -> None:
        """The next line, if there is one, gets this line of the kernel as a comment."""
        text = re.sub(r"[^ -~]|\\", " ", location.source_line).strip()
        self._to_quote = f"// {text}" if text else self._quoted

    def line(self, text: str) -> None:
        if self._to_quote != self._quoted and not self._loop_depth:
            self._quoted = self._to_quote
            self.lines.append("  " * self._depth + self._quoted)
        self.lines.append("  " * self._depth + text)

    def constant(self, c_type: str, hint: str, expression: str) -> str:
        name = self.name(hint)
        self.line(f"const {c_type} {name} = {bare(expression)};")
        return name

    def shared_constant(self, c_type: str, hint: str, expression: str) -> str:
        """A constant for an expression with no effects. One that is still in scope serves again."""
        if expression not in self._in_scope:
            self._in_scope[expression] = self.constant(c_type, hint, expression)
        return self._in_scope[expression]

    @contextlib.contextmanager
    def block(self, header: str, closer: str = "}") -> Iterator[None]:
        if header == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{header} {{")
        self._depth += 1
        self._in_scope = self._in_scope.new_child()
        yield
        self._in_scope = self._in_scope.parents
        self._depth -= 1
        self.lines.append("  " * self._depth + closer)

    def when(self, conditions: Sequence[str]) -> contextlib.AbstractContextManager[None]:
        return self.block(f"if ({all_of(conditions)})") if conditions else contextlib.nullcontext()

    @contextlib.contextmanager
    def loop(self, bits: Sequence[int], *, start: int = 0, rolled: bool = False) -> Iterator[Index]:
        """Visits every combination of these bits, the first one fastest."""
        if not bits:
            yield Index()
            return
        counter, trips = "_" + chr(ord("i") + self._loop_depth), 1 << len(bits)
        pragma = "ROLLED" if rolled or self.rolled or trips > _MAX_UNROLLED_TRIPS else "UNROLL"
        with self.block(f"{pragma} for (int {counter} = {start}; {counter} < {trips}; {counter}++)"):
            opening = len(self.lines) - 1
            self._loop_depth += 1
            yield Index.of(counter, bits)
            self._loop_depth -= 1
        if len(self.lines) == opening + 3:
            statement = self.lines[opening + 1].lstrip()
            self.lines[opening:] = [self.lines[opening].removesuffix("{") + statement]
            if pragma == "UNROLL" and trips <= _MAX_WRITTEN_OUT_TRIPS:
                self._short_loops[self.lines[opening]] = counter, range(start, trips), statement

    def finished_lines(self) -> list[str]:
        if sum(line in self._short_loops for line in self.lines) <= _MANY_LOOPS:
            return self.lines
        return [each for line in self.lines for each in self._written_out(line)]

    def _written_out(self, line: str) -> list[str]:
        if line not in self._short_loops:
            return [line]
        (counter, trips, statement), indent = self._short_loops[line], line.removesuffix(line.lstrip())
        return [f"{indent}{{ constexpr int {counter} = {trip}; {statement} }}" for trip in trips]


def identifier(hint: str) -> str:
    """Names that begin with an underscore are the compiler's, and those in capitals may be its macros."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")
    return name if name[:1].islower() else f"v_{name}".rstrip("_")


def address_of(span: range) -> str:
    """The address of some bytes of shared memory."""
    return f"{SHARED} + {span.start}" if span.start else SHARED


def all_of(conditions: Sequence[str]) -> str:
    return " && ".join(conditions) or "true"


def bare(expression: object) -> str:
    """An expression without the parentheses around the whole."""
    text, depth = str(expression), 0
    for character in text[:-1]:
        depth += (character == "(") - (character == ")")
        if not depth:
            return text
    return text[1:-1] or text


def string_literal(text: str) -> str:
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return '"' + "".join(plain).replace("\\012", "\\n") + '"'
