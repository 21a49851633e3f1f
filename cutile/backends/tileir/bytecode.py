"""Writes Tile IR bytecode. `format.json` lists the fields of every op, type and record; this module follows it."""

from __future__ import annotations

import contextlib
import enum
import functools
import json
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from cutile.base.errors import TileUnsupportedFeatureError

FORMAT: dict[str, Any] = json.loads(Path(__file__).with_name("format.json").read_text())

MAGIC = b"\x7fTileIR\x00"
DYNAMIC = -(1 << 63)  # in a tensor view's type, an extent or stride that is an operand

Id: TypeAlias = int
"""A position in one of the module's tables, or a value's number in its function."""

Fields: TypeAlias = Mapping[str, Any]
"""Values by field name. None leaves out an optional field, and a flag bit is named like a field."""


class BytecodeVersion(enum.IntEnum):
    V_13_1 = 1301
    V_13_2 = 1302
    V_13_3 = 1303
    V_13_4 = 1304
    V_13_5 = 1305

    @staticmethod
    def parse(text: str) -> BytecodeVersion:
        for version in BytecodeVersion:
            if str(version) == text:
                return version
        choices = ", ".join(repr(str(version)) for version in BytecodeVersion)
        raise ValueError(f"Unsupported bytecode version {text!r}, expected one of {choices}")

    def __str__(self) -> str:
        return f"{self // 100}.{self % 100}"

    def require(self, since: BytecodeVersion, feature: str) -> None:
        if self < since:
            raise TileUnsupportedFeatureError(
                f"{feature} needs Tile IR {since} or later, but the bytecode version is {self}"
            )


class Module:
    """One file in the making: its tables, functions and globals."""

    def __init__(self, version: BytecodeVersion) -> None:
        self.version = version
        self._strings, self._types, self._constants, self._debug_attributes = _Table(), _Table(), _Table(), _Table()
        self._functions: list[bytes] = []
        self._globals: dict[str, bytes] = {}
        self._debug_lists: list[list[Id]] = []
        self._encoders: dict[str, Callable[[Any], bytes]] = {
            **dict.fromkeys(("varint", "bool", "type", "debug", "result", "operand"), varint),
            **dict.fromkeys(("type_list", "bool_list", "results", "operands"), _varints),
            "zigzag": zigzag,
            "string": self._string,
            "constant": lambda data: varint(self._constants.add(varint(len(data)) + data)),
            "i32_list": lambda items: varint(len(items)) + struct.pack(f"<{len(items)}i", *items),
            "i64_list": lambda items: varint(len(items)) + struct.pack(f"<{len(items)}q", *items),
            "float_bits": _float_bits,
            "attribute": bytes,
            "attributes": _counted,
            "dictionary": lambda entries: _counted([self._string(key) + value for key, value in entries.items()]),
            "regions": lambda regions: _counted([region.encode() for region in regions]),
        }

    def type(self, kind: str, /, **fields: Any) -> Id:
        return self._types.add(self.encode("types", kind, fields))

    def attribute(self, kind: str, /, **fields: Any) -> bytes:
        return self.encode("attributes", kind, fields)

    def debug_attribute(self, kind: str, /, **fields: Any) -> Id:
        return self._debug_attributes.add(self.encode("debug_attributes", kind, fields)) + 1

    def add_global(self, name: str, type: Id, value: bytes) -> None:
        fields = {"name": name, "type": type, "value": value, "alignment": 0, "visibility": "public", "read_only": 0}
        self._globals[name] = self.encode("records", "global", fields)

    def add_kernel(self, name: str, body: Region, hints: Mapping[str, bytes], location: Id) -> None:
        """`location` is 0 if the kernel has no debug information."""
        if location:
            self._debug_lists.append([location, *body.locations])
        fields = {
            "name": name,
            "signature": self.type("function", parameters=body.argument_types, returns=()),
            "kernel": True,
            "debug_list": len(self._debug_lists) if location else 0,
            "hints": self.attribute("optimization_hints", value=hints),
            "argument_attributes": self.attribute("array", value=()),
        }
        self._functions.append(self.encode("records", "function", fields) + varint(len(body.code)) + body.code)

    def encode(self, table: str, kind: str, values: Fields) -> bytes:
        """One entry of a table of the format, with its opcode or tag, as this version lays it out."""
        layout = _layout(table, kind, self.version)
        for missing in layout.newer_choices:
            if (chosen := values[missing["name"]]) != missing["before"]:
                self.version.require(BytecodeVersion.parse(missing["since"]), f"`{kind}` with `{chosen}`")
        parts = [layout.prefix]
        for spec in layout.fields:
            name, encoding = spec["name"], spec["enc"]
            if encoding == "flags":
                given = map(values.get, spec["bits"])
                parts.append(varint(sum(1 << bit for bit, x in enumerate(given) if x is not None and x is not False)))
            elif "optional" in spec and values.get(name) is None:
                continue
            elif encoding == "enum":
                parts.append(varint(FORMAT["enums"][spec["enum"]][values[name]]))
            elif "leading" in spec:
                parts.append(_varints([*(values[first] for first in spec["leading"]), *values[name]]))
            else:
                parts.append(self._encoders[encoding](values[name]))
        return b"".join(parts)

    def finish(self) -> bytes:
        sections = {
            "functions": _counted(self._functions),
            "globals": self._globals and _counted(list(self._globals.values())),
            "constants": self._constants.ids and self._constants.encode("constants"),
            "debug": self._debug_lists and self._debug_section(),
            "types": self._types.ids and self._types.encode("types"),
            "strings": self._strings.encode("strings"),
        }
        file = MAGIC + struct.pack("<BBH", *divmod(self.version, 100), 0)
        for name, payload in sections.items():
            if isinstance(payload, bytes):
                spec = FORMAT["sections"][name]
                is_aligned = spec["alignment"] > 1
                file += bytes([spec["id"] | is_aligned << 7]) + varint(len(payload))
                if is_aligned:
                    file = _padded(file + varint(spec["alignment"]), spec["alignment"])
                file += payload
        return file + bytes([FORMAT["sections"]["end"]["id"]])

    def _string(self, text: str) -> bytes:
        return varint(self._strings.add(text.encode(errors="backslashreplace")))

    def _debug_section(self) -> bytes:
        ids = [location for locations in self._debug_lists for location in locations]
        payload = _offsets(self._debug_lists, 4)
        payload = _padded(payload + varint(len(ids)), 8) + struct.pack(f"<{len(ids)}Q", *ids)
        return payload + self._debug_attributes.encode("debug")


@dataclass
class Region:
    """A function's body, or the one block of an op's region."""

    argument_types: Sequence[Id]
    arguments: range
    code: bytearray = field(default_factory=bytearray)
    op_count: int = 0
    locations: list[Id] = field(default_factory=list)  # of every op at any depth, each before those inside it

    def encode(self) -> bytes:
        return varint(1) + _varints(self.argument_types) + varint(self.op_count) + self.code


class FunctionWriter:
    """Appends ops to the innermost open region, and numbers their results."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.location: Id = 0
        self._open_regions: list[Region] = []
        self._value_count = 0

    @contextlib.contextmanager
    def region(self, argument_types: Sequence[Id] = ()) -> Iterator[Region]:
        """Its values' numbers are used again once it ends."""
        outer_count, outer_location = self._value_count, self.location
        self._open_regions.append(Region(argument_types, self._new_values(len(argument_types))))
        yield self._open_regions[-1]
        self._open_regions.pop()
        self._value_count, self.location = outer_count, outer_location

    def emit(self, op: str, /, **fields: Any) -> range:
        """The result fields give types. Returns the results' numbers."""
        region = self._open_regions[-1]
        region.code += self.module.encode("ops", op, fields)
        region.op_count += 1
        region.locations.append(self.location)
        for inner in fields.get("regions", ()):
            region.locations += inner.locations
        single_results = _layout("ops", op, self.module.version).single_results
        return self._new_values(single_results + len(fields.get("results", ())))

    def _new_values(self, count: int) -> range:
        self._value_count += count
        return range(self._value_count - count, self._value_count)


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def zigzag(number: int) -> bytes:
    return varint(2 * number if number >= 0 else -2 * number - 1)


class _Table:
    def __init__(self) -> None:
        self.ids: dict[bytes, Id] = {}

    def add(self, item: bytes) -> Id:
        return self.ids.setdefault(item, len(self.ids))

    def encode(self, section: str) -> bytes:
        return _offsets(list(self.ids), FORMAT["sections"][section]["offset_bytes"]) + b"".join(self.ids)


@dataclass(frozen=True)
class _Layout:
    prefix: bytes
    fields: list[Fields]
    newer_choices: list[Fields]  # fields that the version lacks, and so can give only one value
    single_results: int


@functools.cache
def _layout(table: str, kind: str, version: BytecodeVersion) -> _Layout:
    def since(spec: Fields) -> BytecodeVersion:
        return BytecodeVersion.parse(spec.get("since", "13.1"))

    entry = FORMAT[table][kind]
    version.require(since(entry), f"`{kind}`")
    specs = [spec for spec in entry["fields"] if version <= BytecodeVersion.parse(spec.get("until", str(version)))]
    return _Layout(
        prefix=b"".join(varint(entry[key]) for key in ("opcode", "tag") if key in entry),
        fields=[spec for spec in specs if version >= since(spec)],
        newer_choices=[spec for spec in specs if version < since(spec) and "before" in spec],
        single_results=sum(spec["enc"] == "result" for spec in specs),
    )


def _float_bits(pattern: bytes) -> bytes:
    return pattern if len(pattern) == 1 else zigzag(int.from_bytes(pattern, "little", signed=len(pattern) == 8))


def _counted(items: Sequence[bytes]) -> bytes:
    return varint(len(items)) + b"".join(items)


def _varints(numbers: Iterable[int]) -> bytes:
    return _counted([varint(number) for number in numbers])


def _offsets(items: Sequence[Sequence[int]], width_bytes: int) -> bytes:
    """A count, and then where each item starts when they lie back to back."""
    parts, offset = [_padded(varint(len(items)), width_bytes)], 0
    for item in items:
        parts.append(offset.to_bytes(width_bytes, "little"))
        offset += len(item)
    return b"".join(parts)


def _padded(data: bytes, alignment: int) -> bytes:
    return data + b"\xcb" * (-len(data) % alignment)
