"""The IR as JSON, for files that hold kernels. Reading it builds only the classes that are listed, and runs nothing.

It follows the fields of dataclasses, so a new op or field needs nothing here. A field at its default is left out, which
keeps older files readable when a field with a default is added. Renaming an op or a field changes the format.

    %2 = mul %0, %1   ->   {"class": "Elementwise", "results": [{"value": 2, "type": ...}],
                            "fn": {"enum": "Fn", "name": "MUL"}, "inputs": [{"value": 0}, {"value": 1}]}
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import struct
from collections.abc import Iterable
from typing import Any

from cutile.base import enums, location
from cutile.base.dtypes import OF_ARRAYS, DType, pointer_to
from cutile.base.location import UNKNOWN_LOCATION, Location
from cutile.ir import core, functions, inline_code, ops, surrogate
from cutile.ir.core import Op, Value

_IR_CLASSES = [
    cls
    for module in (core, ops, inline_code, surrogate, functions, enums, location)
    for _, cls in inspect.getmembers(module, inspect.isclass)
    if cls is not DType and (dataclasses.is_dataclass(cls) or issubclass(cls, enum.Enum))
]


def to_json(content: object) -> Any:
    """Takes the IR, and numbers, strings, tuples, lists, dicts, enums and dataclasses that hold it."""
    return _Writer().write(content)


def from_json(document: Any, other_classes: Iterable[type] = ()) -> Any:
    """The inverse of `to_json`, but the IR is not verified. Raises `ValueError` for a document that it cannot read."""
    try:
        return _Reader([*_IR_CLASSES, *other_classes]).read(document)
    except (KeyError, IndexError, TypeError, AttributeError, RecursionError, struct.error) as error:
        raise ValueError(f"it is damaged, or from a later version of cutile ({error!r})") from error


class _Writer:
    def __init__(self) -> None:
        # Each is spelled out where it first occurs, and is a number from then on.
        self._values: dict[Value, int] = {}
        self._locations: dict[Location, int] = {UNKNOWN_LOCATION: 0}

    def write(self, content: Any) -> Any:
        match content:
            case enum.Enum():
                return {"enum": type(content).__name__, "name": content.name}
            case None | int() | str():
                return content
            case float():
                return {"float": struct.pack(">d", content).hex()}  # JSON has no NaN, let alone its sign
            case complex():
                return {"complex": self.write((content.real, content.imag))}
            case tuple():
                return list(map(self.write, content))
            case list():
                return {"list": list(map(self.write, content))}
            case dict():
                return {"dict": self.write(tuple(content.items()))}
            case DType():
                return {"pointer": self.write(content.pointee)} if content.pointee else {"dtype": content.name}
            case Value() if content in self._values:
                return {"value": self._values[content]}
            case Value():
                number = self._values[content] = len(self._values)
                return {"value": number, "type": self.write(content.type), "name": content.name}
            case Location() if content in self._locations:
                return {"location": self._locations[content]}
            case Location():
                written = self._fields(content)
                self._locations[content] = len(self._locations)
                return written
        return self._fields(content)

    def _fields(self, content: Any) -> dict[str, Any]:
        written = {"class": type(content).__name__}
        for field in dataclasses.fields(content):
            item = getattr(content, field.name)
            if type(item) is not type(field.default) or isinstance(item, float) or item != field.default:
                written[field.name] = self.write(item)
        return written


class _Reader:
    def __init__(self, classes: Iterable[type]) -> None:
        self._classes: dict[str, Any] = {cls.__name__: cls for cls in classes}
        self._values: dict[int, Value] = {}
        self._locations = [UNKNOWN_LOCATION]

    def read(self, document: Any) -> Any:
        match document:
            case None | int() | str():
                return document
            case list():
                return tuple(map(self.read, document))
            case {"class": name, **fields}:
                return self._instance(self._classes[name], fields)
            case {"enum": cls, "name": name}:
                return self._classes[cls][name]
            case {"float": bits}:
                return struct.unpack(">d", bytes.fromhex(bits))[0]
            case {"complex": parts}:
                return complex(*self.read(parts))
            case {"list": items}:
                return list(self.read(items))
            case {"dict": items}:
                return dict(self.read(items))
            case {"pointer": pointee}:
                return pointer_to(self.read(pointee))
            case {"dtype": name}:
                return OF_ARRAYS[name]
            case {"value": number, "type": tile_type, "name": name}:
                return self._values.setdefault(number, Value(self.read(tile_type), name))
            case {"value": number}:
                return self._values[number]
        return self._locations[document["location"]]

    def _instance(self, cls: type, fields: dict[Any, Any]) -> Any:
        instance = cls(**{name: self.read(item) for name, item in fields.items()})
        if isinstance(instance, Op):
            instance.define(*instance.results)
        elif isinstance(instance, Location):
            self._locations.append(instance)
        return instance
