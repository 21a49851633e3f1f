"""The shape of the IR: typed values, ops, single-exit blocks and kernels.

Every value is a tile; a scalar is a tile of rank 0. Nothing converts or broadcasts implicitly.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from cutile.base.dtypes import DType
from cutile.base.location import UNKNOWN_LOCATION, Location

Shape = tuple[int, ...]


def with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    """`shape` with one axis replaced by any number of others."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


@dataclass(frozen=True)
class TileType:
    dtype: DType
    shape: Shape = ()  # any positive extents; a GPU back end sees only powers of two

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]" if self.shape else str(self.dtype)


@dataclass(eq=False)
class Value:
    """An SSA value: a parameter, a block's argument or an op's result."""

    type: TileType
    name: str = ""  # the kernel variable that it was first assigned to; neither unique nor ASCII
    producer: Op | None = field(default=None, repr=False)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape


@dataclass(frozen=True)
class ArrayRef:
    """The operands that describe a strided array. Permuting or slicing an array only changes these.

    Extents and strides are integer scalars of one dtype. Strides count elements and may have any sign.
    """

    pointer: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    offsets_fit_int32: bool = False
    axes: tuple[int, ...] = ()  # if it was permuted, which of the array's own axes these are; it changes no result

    @property
    def dtype(self) -> DType:
        assert self.pointer.dtype.pointee
        return self.pointer.dtype.pointee

    @property
    def values(self) -> tuple[Value, ...]:
        return (self.pointer, *self.shape, *self.strides)

    def map(self, replacement: Callable[[Value], Value]) -> ArrayRef:
        shape, strides = tuple(map(replacement, self.shape)), tuple(map(replacement, self.strides))
        return ArrayRef(replacement(self.pointer), shape, strides, self.offsets_fit_int32, self.axes)


class Effect(enum.Flag):
    NONE = 0
    READ = enum.auto()  # of global memory
    WRITE = enum.auto()
    OBSERVABLE = enum.auto()  # matters even though it writes nothing and nobody uses its results


@dataclass(eq=False)
class Op:
    """An operation. Its fields that hold values are operands, blocks are regions, and the rest attributes."""

    EFFECT: ClassVar[Effect] = Effect.NONE
    SPECULATABLE: ClassVar[bool] = False

    results: tuple[Value, ...] = field(default=(), kw_only=True)
    location: Location = field(default=UNKNOWN_LOCATION, kw_only=True, repr=False)

    @property
    def effect(self) -> Effect:
        """The op's own effect, without those of the ops in its blocks."""
        return self.EFFECT

    @property
    def is_speculatable(self) -> bool:
        """Whether the op is pure and defined on all operands, so that it may run where the kernel would not run it."""
        return self.SPECULATABLE

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    if TYPE_CHECKING:

        @property
        def blocks(self) -> tuple[Block, ...]: ...

    else:
        blocks = ()  # every walk reads it of every op, so only ops that have blocks pay for a property

    def fields(self) -> dict[str, Any]:
        """Operands, attributes and blocks, by name."""
        op_class: type = type(self)
        return {name: getattr(self, name) for name in _field_names(op_class)}

    def operands(self) -> list[Value]:
        """Passes ask this more than anything else, so the commonest ops answer without a search of their fields."""
        op_class: type = type(self)
        found: list[Value] = []
        for name in _field_names(op_class):
            if isinstance(content := getattr(self, name), _HOLDS_VALUES):
                _add_values(content, found)
        return found

    def replace_operands(self, replacement: Callable[[Value], Value]) -> None:
        op_class: type = type(self)
        for name in _field_names(op_class):
            if isinstance(content := getattr(self, name), _HOLDS_VALUES):
                setattr(self, name, _with_values_replaced(content, replacement))

    def __copy__(self) -> Self:
        """Several times faster than the protocol for pickling, which `copy.copy` would use."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def define(self, *results: Value) -> None:
        """Makes these values the op's results."""
        self.results = results
        for result in results:
            result.producer = self


@dataclass(eq=False)
class Block:
    """Ops that run in order and then hand `yields` to the op that owns the block. Outer values are visible."""

    arguments: tuple[Value, ...] = ()
    ops: list[Op] = field(default_factory=list)
    yields: tuple[Value, ...] = ()

    def walk(self) -> Iterator[Op]:
        """Every op at any depth, each before those inside it."""
        pending = self.ops[::-1]
        while pending:
            op = pending.pop()
            yield op
            if blocks := op.blocks:
                for block in reversed(blocks):
                    pending += reversed(block.ops)


@dataclass(frozen=True, eq=False)
class Parameter:
    """One binary argument, with what the signature promises about it.

    An array is a pointer, its extents and then its strides, the constant ones included. A list of
    arrays is a pointer to int64 words (see `ListItem`) and an int32 length. Constants are not passed.
    """

    value: Value
    argument: str  # the Python argument that it is part of, such as "x" or "pair[1]"
    divisible_by: int = 1  # in bytes for a pointer
    minimum: int | None = None
    alias_set: int | None = None  # pointers only; those in different sets never reach the same byte
    may_overlap_itself: bool = False
    is_double: bool = False  # a Python float, which `narrow_double_parameters` may make a float32
    constant: int | None = None  # of an extent or stride; the body then has a `Constant` op in its place


class Iteration(NamedTuple):
    """What one iteration of an unrolled loop made of a variable's tile."""

    old: Value
    entry: Value  # where the way to `new` begins: `old`, or the first tile that was made of it while it was a scalar
    new: Value

    def renamed(self, names: Mapping[Value, Value]) -> Iteration:
        return Iteration(*(names.get(value, value) for value in self))


@dataclass(eq=False)
class Kernel:
    name: str
    parameters: tuple[Parameter, ...]
    body: Block
    location: Location = UNKNOWN_LOCATION
    unrolled: tuple[tuple[Iteration, ...], ...] = ()
    """The history of each tile variable of a loop that the front end unrolled, until `passes.absence` ran."""


@functools.cache
def _field_names(op_class: type) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(op_class) if f.name not in ("results", "location"))


_HOLDS_VALUES = Value, ArrayRef, tuple


def _add_values(content: object, found: list[Value]) -> None:
    if isinstance(content, Value):
        found.append(content)
    elif isinstance(content, tuple):
        for item in content:
            _add_values(item, found)
    elif isinstance(content, ArrayRef):
        found += content.values


def _with_values_replaced(content: Any, replacement: Callable[[Value], Value]) -> Any:
    if isinstance(content, Value):
        return replacement(content)
    if isinstance(content, tuple):
        return tuple([_with_values_replaced(item, replacement) for item in content])
    return content.map(replacement) if isinstance(content, ArrayRef) else content
