"""Source locations as Tile IR's debug attributes."""

from __future__ import annotations

import os

from cutile.backends.tileir.bytecode import Id, Module
from cutile.base.location import Location


class DebugInfo:
    """The locations of one entry point. Each inlined function is a subprogram, reached through call sites."""

    def __init__(self, module: Module, symbol: str, definition: Location) -> None:
        self._module = module
        self._symbol = symbol
        self._unit = module.debug_attribute("compile_unit", file=self._file(definition))
        self._kernel = self._subprogram(definition, symbol)
        self._inlined: dict[tuple[str, str], Id] = {}
        self._known: dict[Location, Id] = {}
        self.definition = self._position(definition, self._kernel)

    def locate(self, location: Location) -> Id:
        if not location.line:
            return self.definition
        unknown = []
        frame: Location | None = location
        while frame and frame not in self._known:
            unknown.append(frame)
            frame = frame.caller
        for frame in reversed(unknown):
            self._known[frame] = self._frame(frame)
        return self._known[location]

    def _frame(self, frame: Location) -> Id:
        if frame.caller is None:
            return self._position(frame, self._kernel)
        function = frame.filename, frame.function
        if function not in self._inlined:
            self._inlined[function] = self._subprogram(frame, f"{self._symbol}_inlined{len(self._inlined)}")
        callee = self._position(frame, self._inlined[function])
        return self._module.debug_attribute("call_site", callee=callee, caller=self._known[frame.caller])

    def _position(self, at: Location, scope: Id) -> Id:
        return self._module.debug_attribute(
            "location", scope=scope, file_name=at.filename, line=at.line, column=at.column
        )

    def _subprogram(self, at: Location, linkage_name: str) -> Id:
        return self._module.debug_attribute(
            "subprogram",
            file=self._file(at),
            line=at.line,
            name=at.function,
            linkage_name=linkage_name,
            compile_unit=self._unit,
            scope_line=at.line,
        )

    def _file(self, at: Location) -> Id:
        directory, name = os.path.split(at.filename or "unknown")  # tileiras 13.5 rejects an empty name
        return self._module.debug_attribute("file", name=name, directory=directory)
