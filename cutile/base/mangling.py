"""Spells constraints with the characters of a symbol, and reads them back.

Every constraint starts with a capital and every detail with a small letter, so codes need no separators.
"""

from __future__ import annotations

import enum
import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, assert_never

from cutile.base import dtypes
from cutile.base.constraints import (
    ArrayConstraint,
    ConstantConstraint,
    ConstantValue,
    DataclassConstraint,
    ListConstraint,
    MulticastArrayConstraint,
    ParameterConstraint,
    ScalarConstraint,
    TupleConstraint,
)
from cutile.base.dtypes import DType

_DTYPE_CODES = {
    dtypes.bool_: "b8",
    **{dtype: f"{dtype.name[0]}{dtype.bitwidth}" for dtype in dtypes.BY_NAME.values() if dtype.is_integer},
    dtypes.float16: "f16",
    dtypes.bfloat16: "bf16",
    dtypes.float32: "f32",
    dtypes.tfloat32: "tf32",
    dtypes.float64: "f64",
    dtypes.float8_e4m3fn: "f8m3fn",
    dtypes.float8_e5m2: "f8m2",
    dtypes.float8_e8m0fnu: "f8m0fnu",
    dtypes.complex64: "c64",
    dtypes.complex128: "c128",
}
_DTYPES = {code: dtype for dtype, code in _DTYPE_CODES.items()}
_INDEX_CODES = {dtypes.uint32: "u", dtypes.int64: "w"}

# Each per-axis fact's letter, field, and the value that says nothing.
_AXIS_FACTS = (
    ("s", "shape_constant", None),
    ("i", "shape_divisible_by", 1),
    ("t", "stride_constant", None),
    ("v", "stride_divisible_by", 1),
    ("l", "stride_lower_bound_incl", None),
)
_INTEGER = r"_?[0-9]+"
_HEX = r"[0-9a-f]"


def encode(parameters: Sequence[ParameterConstraint]) -> str:
    encoder = _Encoder()
    return "".join("_" + encoder.constraint(parameter) for parameter in parameters)


def decode(codes: str, dataclasses: Sequence[type], enums: Sequence[type[enum.Enum]]) -> list[ParameterConstraint]:
    decoder = _Decoder(codes, dataclasses, enums)
    parameters = []
    while decoder.rest:
        decoder.expect("_")
        parameters.append(decoder.constraint())
    return parameters


class _Encoder:
    def __init__(self) -> None:
        self._group_numbers: dict[str, int] = {}

    def constraint(self, constraint: ParameterConstraint) -> str:
        match constraint:
            case ScalarConstraint(dtype=dtype):
                return "S" + _dtype_code(dtype)
            case ArrayConstraint():
                return "A" + self._array(constraint)
            case MulticastArrayConstraint(array=array):
                return "Am" + self._array(array)
            case ListConstraint(element=element, alias_groups=groups, elements_may_alias=may_alias):
                return f"L{self._groups(groups)}{'i' * may_alias}{self.constraint(element)}"
            case TupleConstraint(items=items):
                return "T" + self._counted(items)
            case DataclassConstraint(cls=cls, fields=fields):
                return "D" + _class_code(cls) + self._counted(fields)
            case ConstantConstraint(value=value):
                return _constant_code(value)
        assert_never(constraint)

    def _counted(self, items: Sequence[ParameterConstraint]) -> str:
        return str(len(items)) + "".join(map(self.constraint, items))

    def _groups(self, groups: Sequence[str]) -> str:
        numbers = [self._group_numbers.setdefault(group, len(self._group_numbers)) for group in groups]
        return "".join(f"g{number:x}" for number in sorted(numbers))

    def _array(self, array: ArrayConstraint) -> str:
        masks: dict[str, int] = defaultdict(int)
        for letter, field, silent in _AXIS_FACTS:
            for axis, fact in enumerate(getattr(array, field)):
                if fact != silent:
                    masks[letter + _integer_code(fact)] |= 1 << axis
        code = f"{array.ndim}{_dtype_code(array.dtype)}"
        for mask in sorted(set(masks.values())):
            code += f"_{mask:x}" + "".join(fact for fact in masks if masks[fact] == mask)
        whole_array_facts = (
            f"p{array.base_addr_divisible_by}" * (array.base_addr_divisible_by > 1)
            + self._groups(array.alias_groups)
            + "i" * array.may_alias_internally
            + _INDEX_CODES.get(array.index_dtype, "")
            + "n" * array.non_empty
            + "o" * array.offsets_fit_int32
        )
        return f"{code}_{whole_array_facts}" if whole_array_facts else code


def _constant_code(value: ConstantValue) -> str:
    match value:
        case None:
            return "Cn_"
        case enum.Enum():
            return "Ce_" + _class_code(type(value)) + _string_code(value.name)
        case bool():
            return f"B{value:d}"
        case int():
            return "I" + _integer_code(value)
        case float():
            return "F" + struct.pack(">d", value).hex()
        case str():
            return "Cs_" + _string_code(value)
    if isinstance(value, complex):
        raise ValueError("A complex constant has no code in mangled names; give the signature a symbol of your own")
    return "Cd_" + _dtype_code(value)


def _dtype_code(dtype: DType) -> str:
    if dtype not in _DTYPE_CODES:
        raise ValueError(f"{dtype} has no code in mangled names; give the signature a symbol of your own")
    return _DTYPE_CODES[dtype]


def _integer_code(value: int) -> str:
    return str(value).replace("-", "_")


def _class_code(cls: type) -> str:
    return _string_code(cls.__module__) + _string_code(cls.__qualname__)


def _string_code(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        point = ord(match[0])
        number = f"{point:02x}" if point < 0x100 else f"u{point:04x}" if point < 0x10000 else f"w{point:08x}"
        return "_" + {"K": "k", "_": "_"}.get(match[0], number)

    return re.sub("[^0-9a-zA-JL-Z]", escape, text) + "_z"


class _Decoder:
    def __init__(self, codes: str, dataclasses: Sequence[type], enums: Sequence[type[enum.Enum]]) -> None:
        self.rest = codes
        self._allowed = {"allowed_dataclasses": dataclasses, "allowed_enums": enums}

    def accept(self, pattern: str) -> str:
        """Consumes and returns the match, which is empty if there is none."""
        match = re.match(pattern, self.rest)
        if not match:
            return ""
        self.rest = self.rest[match.end() :]
        return match[0]

    def expect(self, pattern: str) -> str:
        if found := self.accept(pattern):
            return found
        raise ValueError(f"unexpected {self.rest!r}" if self.rest else "it ends too early")

    def constraint(self) -> ParameterConstraint:
        match self.accept("Am|[SALTD]"):
            case "S":
                return ScalarConstraint(self._dtype())
            case "A":
                return self._array()
            case "Am":
                return MulticastArrayConstraint(self._array())
            case "L":
                groups, may_alias = self._groups(), bool(self.accept("i"))
                self.expect("A")
                return ListConstraint(self._array(), alias_groups=groups, elements_may_alias=may_alias)
            case "T":
                return TupleConstraint(self._counted())
            case "D":
                return DataclassConstraint(self._class("allowed_dataclasses"), self._counted())
        return ConstantConstraint(self._constant())

    def _constant(self) -> Any:
        match self.expect("[BIF]|C[nsde]_"):
            case "B":
                return self.expect("[01]") == "1"
            case "I":
                return self._integer()
            case "F":
                return struct.unpack(">d", bytes.fromhex(self.expect(_HEX + "{16}")))[0]
            case "Cs_":
                return self._string()
            case "Cd_":
                return self._dtype()
            case "Ce_":
                cls, member = self._class("allowed_enums"), self._string()
                if member not in cls.__members__:
                    raise ValueError(f"{cls.__qualname__} has no member {member!r}")
                return cls[member]
        return None

    def _array(self) -> ArrayConstraint:
        ndim, dtype = int(self.expect("[0-9]{1,3}")), self._dtype()
        facts: dict[str, Any] = {field: [silent] * ndim for _, field, silent in _AXIS_FACTS}
        fields = {letter: field for letter, field, _ in _AXIS_FACTS}
        while mask_code := self.accept(f"_{_HEX}+(?=[sitvl])"):
            mask = int(mask_code[1:], 16)
            if not 0 < mask < 1 << ndim:
                raise ValueError(f"the axis mask {mask:#x} does not fit an array of rank {ndim}")
            while letter := self.accept("[sitvl]"):
                fact, known = self._integer(), facts[fields[letter]]
                known[:] = [fact if mask >> axis & 1 else known[axis] for axis in range(ndim)]

        self.accept("_(?=[pgiuwno])")
        return ArrayConstraint(
            dtype,
            ndim,
            base_addr_divisible_by=self._integer() if self.accept("p") else 1,
            alias_groups=self._groups(),
            may_alias_internally=bool(self.accept("i")),
            index_dtype=next((index for index, code in _INDEX_CODES.items() if self.accept(code)), dtypes.int32),
            non_empty=bool(self.accept("n")),
            offsets_fit_int32=bool(self.accept("o")),
            **facts,
        )

    def _counted(self) -> list[ParameterConstraint]:
        return [self.constraint() for _ in range(int(self.expect("[0-9]+")))]

    def _groups(self) -> list[str]:
        return [f"group{int(number, 16)}" for number in self.accept(f"(g{_HEX}+)+").split("g")[1:]]

    def _integer(self) -> int:
        return int(self.expect(_INTEGER).replace("_", "-"))

    def _dtype(self) -> DType:
        return _DTYPES[self.expect("|".join(_DTYPES))]

    def _class(self, keyword: str) -> Any:
        module, name = self._string(), self._string()
        for cls in self._allowed[keyword]:
            if (cls.__module__, cls.__qualname__) == (module, name):
                return cls
        raise ValueError(f"the class {module}.{name} is not listed in `{keyword}`")

    def _string(self) -> str:
        text = ""
        while not self.accept("_z"):
            if plain := self.accept("[0-9a-zA-Z]+|_k|__"):
                text += {"_k": "K", "__": "_"}.get(plain, plain)
            else:
                text += chr(int(self.expect(f"_({_HEX}{{2}}|u{_HEX}{{4}}|w00{_HEX}{{6}})").lstrip("_uw"), 16))
        return text
