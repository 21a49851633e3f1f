"""The classes that kernels can call: frozen dataclasses and enumerations."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from typing import Any

from cutile.base import guards
from cutile.base.errors import TileTypeError, TileValueError
from cutile.frontend.frame import Frame
from cutile.frontend.values import admit, check_record_class
from cutile.language.protocol import constant_of, describe, is_constant
from cutile.language.structure import instantiate


def make_record(frame: Frame, cls: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    check_record_class(cls)
    signature = inspect.signature(cls)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as mismatch:
        raise TileTypeError(f"{cls.__name__}({', '.join(signature.parameters)}): {mismatch}") from None
    arguments = {
        name: given[name] if name in given else admit(parameter.default, f"The default of field '{name}'")
        for name, parameter in signature.parameters.items()
    }
    record = instantiate(cls, {field.name: arguments.pop(field.name) for field in dataclasses.fields(cls)})
    if (post_init := guards.read_attribute(cls, "__post_init__")) is not guards.ABSENT:
        frame.call(post_init, record, *arguments.values())  # those that remain are `InitVar`s
    return record


def enum_member(cls: type[enum.Enum], args: tuple[object, ...], kwargs: dict[str, object]) -> enum.Enum:
    if len(args) != 1 or kwargs:
        raise TileTypeError(f"{cls.__name__}() takes one value")
    if not is_constant(args[0]):
        raise TileTypeError(f"{cls.__name__}() takes a constant, not {describe(args[0])}")
    value = args[0] if (number := constant_of(args[0])) is None else number
    try:
        return cls(value)
    except ValueError:
        raise TileValueError(f"{value!r} is not a valid {cls.__name__}") from None
