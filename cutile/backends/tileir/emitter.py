"""What every lowering works with: our types, values and constants as Tile IR's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cutile.backends.tileir.bytecode import BytecodeVersion, FunctionWriter, Id, Module
from cutile.base import dtypes, floats
from cutile.base.dtypes import DType
from cutile.base.errors import TileUnsupportedFeatureError
from cutile.base.options import format_sm_arch
from cutile.ir import Shape, TileType, Value

_FLOAT_TYPES = {
    dtypes.float16: "f16",
    dtypes.bfloat16: "bf16",
    dtypes.float32: "f32",
    dtypes.float64: "f64",
    dtypes.tfloat32: "tf32",
    dtypes.float8_e4m3fn: "f8E4M3FN",
    dtypes.float8_e5m2: "f8E5M2",
    dtypes.float8_e8m0fnu: "f8E8M0FNU",
    dtypes.float8_e5m3fnu: "f8E5M3FNU",
    dtypes.float4_e2m1fn: "f4E2M1FN",
}
_OLDEST_GPU = {
    dtypes.float8_e4m3fn: (8, 9),
    dtypes.float8_e5m2: (8, 9),
    dtypes.float8_e8m0fnu: (10, 0),
    dtypes.float4_e2m1fn: (10, 0),
    dtypes.float8_e5m3fnu: (10, 7),
}


@dataclass(frozen=True)
class Target:
    """Bytecode from version 13.3 on may leave the GPU open."""

    version: BytecodeVersion
    capability: tuple[int, int] | None

    def __post_init__(self) -> None:
        if self.capability is None and self.version < BytecodeVersion.V_13_3:
            raise TileUnsupportedFeatureError(
                f"Bytecode version {self.version} needs a `gpu_code`; it is optional from 13.3"
            )

    @property
    def hint_key(self) -> str:
        """Under which name a hint reaches the GPU."""
        if self.capability and self.version < BytecodeVersion.V_13_3:
            return format_sm_arch(*self.capability)
        return "default"

    def require_gpu(self, oldest: tuple[int, int], feature: str) -> None:
        if self.capability and self.capability < oldest:
            raise TileUnsupportedFeatureError(
                f"In Tile IR, {feature} needs {format_sm_arch(*oldest)} or later, but the GPU is"
                f' {format_sm_arch(*self.capability)}; use backend="cuda"'
            )


class Emitter(FunctionWriter):
    """Indexing it with a value of our IR gives that value's number."""

    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(module)
        self.target = target
        self._numbers: dict[Value, Id] = {}
        self._tile_types: dict[TileType, Id] = {}

    def __getitem__(self, value: Value) -> Id:
        return self._numbers[value]

    def optional(self, value: Value | None) -> Id | None:
        return None if value is None else self[value]

    def numbers(self, values: Iterable[Value]) -> list[Id]:
        return [self[value] for value in values]

    def bind(self, values: Iterable[Value], numbers: Iterable[Id]) -> None:
        self._numbers.update(zip(values, numbers, strict=True))

    def element_type(self, dtype: DType) -> Id:
        if dtype.pointee:
            return self.module.type("ptr", pointee=self.element_type(addressed_as(dtype.pointee)))
        self.target.require_gpu(_OLDEST_GPU.get(dtype, (0, 0)), str(dtype))
        return self.module.type("i1" if dtype is dtypes.bool_ else _FLOAT_TYPES.get(dtype, f"i{dtype.bitwidth}"))

    def type(self, tile: TileType) -> Id:
        if tile not in self._tile_types:
            self._tile_types[tile] = self.module.type("tile", element=self.element_type(tile.dtype), shape=tile.shape)
        return self._tile_types[tile]

    def types(self, values: Iterable[Value]) -> list[Id]:
        return [self.type(value.type) for value in values]

    @property
    def token_type(self) -> Id:
        return self.module.type("token")

    def value(self, op: str, result: TileType, /, **fields: Any) -> Id:
        """Emits an op with one result."""
        return self.emit(op, result=self.type(result), **fields)[0]

    def constant(self, value: bool | int | float, tile: TileType) -> Id:
        if tile.dtype.pointee:
            return self.value("int_to_ptr", tile, source=self.constant(value, TileType(dtypes.int64, tile.shape)))
        return self.value("constant", tile, value=_element_bytes(value, tile.dtype))

    def splat(self, scalar: Id, dtype: DType, shape: Shape) -> Id:
        ones = (1,) * len(shape)
        tile = self.value("reshape", TileType(dtype, ones), source=scalar) if shape else scalar
        return tile if shape == ones else self.value("broadcast", TileType(dtype, shape), source=tile)

    def terminate(self, terminator: str, values: Sequence[Id] = ()) -> None:
        self.emit(terminator, results=(), values=values)

    def repeat_while(self, condition: Id, values: Sequence[Id]) -> None:
        """Ends the body of a `loop`. `values` are carried on, or else are the loop's results."""
        with self.region() as stay:
            self.terminate("yield")
        with self.region() as leave:
            self.terminate("break", values)
        self.emit("if", results=(), condition=condition, regions=[stay, leave])
        self.terminate("continue", values)

    def number_attribute(self, value: bool | int | float, dtype: DType) -> bytes:
        if dtype is dtypes.bool_:
            return self.module.attribute("bool", value=bool(value))
        if dtype.is_float:
            return self.module.attribute("float", type=self.element_type(dtype), value=_element_bytes(value, dtype))
        return self.module.attribute("integer", type=self.element_type(dtype), value=value % (1 << dtype.bitwidth))

    def hint_dictionary(self, hints: Mapping[str, bool | int | None]) -> bytes:
        entries = {
            name: self.number_attribute(hint, dtypes.bool_ if isinstance(hint, bool) else dtypes.int32)
            for name, hint in hints.items()
            if hint is not None
        }
        return self.module.attribute("dictionary", value=entries)


def addressed_as(pointee: DType) -> DType:
    """A pointer to what the front end has lowered, such as complex numbers, is one to bytes."""
    return pointee if pointee.name in dtypes.BY_NAME else dtypes.uint8


def signedness(dtype: DType) -> str:
    """Tile IR's integers have no sign: the ops that need one say so."""
    return "signed" if dtype.is_signed else "unsigned"


def _element_bytes(value: bool | int | float, dtype: DType) -> bytes:
    if dtype is dtypes.bool_:
        return b"\xff" if value else b"\x00"
    if not dtype.is_float:
        return (int(value) % (1 << dtype.bitwidth)).to_bytes(dtype.size_bytes, "little")
    unused_bits = floats.FORMATS[dtype].padding_bits
    return (floats.to_bits(value, dtype) >> unused_bits).to_bytes(dtype.size_bytes - unused_bits // 8, "little")
