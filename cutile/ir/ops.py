"""The ops. Whatever the language can build from these, it does, so that back ends stay small.

A result's dtype and shape are part of its type and are not repeated as attributes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cutile.base.enums import MemoryOrder, MemoryScope, PaddingMode, RoundingMode
from cutile.ir.core import ArrayRef, Block, Effect, Op, Shape, Value
from cutile.ir.functions import COMMUTATIVE, DIVISIONS, AtomicFn, Fn
from cutile.ir.traits import ControlFlow, LoopLike, Pointwise, Positional, View

# Sources


@dataclass(eq=False)
class Constant(Positional):
    """A tile of any shape, filled with a value that its dtype holds exactly. A pointer is an address."""

    SPECULATABLE = True

    value: bool | int | float

    def operands(self) -> list[Value]:
        return []

    def replace_operands(self, replacement: Callable[[Value], Value]) -> None:
        pass


@dataclass(eq=False)
class Iota(Positional):
    """The int32 vector 0, 1, 2, ..."""

    SPECULATABLE = True


@dataclass(eq=False)
class BlockIndex(Op):
    SPECULATABLE = True

    axis: int


@dataclass(eq=False)
class GridExtent(Op):
    SPECULATABLE = True

    axis: int


@dataclass(eq=False)
class Assume(Op):
    """An integer or pointer scalar, unchanged, with a promise about it. A pointer's divisor counts bytes."""

    source: Value
    divisible_by: int = 1
    minimum: int | None = None


# Arithmetic


@dataclass(eq=False)
class Elementwise(Pointwise):
    """`rounding` is None for the function's default, which is never spelled out as RN or FULL.

    The one exception is DIV, whose default is RN and for which FULL is a 2-ulp approximation.
    """

    fn: Fn
    inputs: tuple[Value, ...]
    rounding: RoundingMode | None = None
    flush_to_zero: bool = False

    def operands(self) -> list[Value]:
        return [*self.inputs]

    def replace_operands(self, replacement: Callable[[Value], Value]) -> None:
        self.inputs = tuple(map(replacement, self.inputs))

    @property
    def is_speculatable(self) -> bool:
        dtype = self.result.dtype
        if self.fn in DIVISIONS and dtype.is_integer:
            return (constant_of(self.inputs[1]) or 0) > 0
        return self.fn not in (Fn.SHL, Fn.SHR) or constant_of(self.inputs[1]) in range(dtype.bitwidth)


@dataclass(eq=False)
class Cast(Pointwise):
    """Converts between two different numeric dtypes. `rounding` is None for RN.

    With `of_index`, it narrows a tile's int64 index. One that does not fit is undefined: a GPU wraps it, which is free,
    and the host saturates it, so that the tile stays outside its array.
    """

    source: Value
    rounding: RoundingMode | None = None
    of_index: bool = False

    @property
    def is_speculatable(self) -> bool:
        return not (self.source.dtype.is_float and self.result.dtype.is_integer)


@dataclass(eq=False)
class Bitcast(Op):
    """Keeps the bits. Where the widths differ, one side is uint8, both are vectors, and low bits come first."""

    SPECULATABLE = True

    source: Value


@dataclass(eq=False)
class OffsetPointer(Op):
    """A scalar pointer, advanced by an int64 count of elements."""

    pointer: Value
    offset: Value


# Shapes


@dataclass(eq=False)
class Reshape(View):
    source: Value


@dataclass(eq=False)
class Permute(View):
    """Result axis `i` is source axis `axes[i]`."""

    source: Value
    axes: tuple[int, ...]


@dataclass(eq=False)
class Broadcast(View):
    """Repeats along axes of extent 1. The rank stays."""

    source: Value


@dataclass(eq=False)
class Concat(Positional):
    """Joins two tiles that differ at most along `axis`."""

    first: Value
    second: Value
    axis: int


@dataclass(eq=False)
class Extract(Positional):
    """Cuts `source` into pieces of the result's shape, and picks one by an int32 scalar for each axis."""

    source: Value
    index: tuple[Value, ...]


@dataclass(eq=False)
class Take(Op):
    """Picks along one axis by an int32 tile of the result's shape, modulo the extent. Other extents match."""

    source: Value
    indices: Value
    axis: int


# Reductions and products


@dataclass(eq=False)
class Combine(Op):
    """Combines N tiles of one shape along an axis, in any association but always lower indices on the left.

    `body` is pure and has only scalars. It takes N left and then N right values, and yields N.
    """

    inputs: tuple[Value, ...]
    axis: int
    identities: tuple[bool | int | float, ...]
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    @property
    def sole_function(self) -> Elementwise | None:
        """The body's only op, if it does nothing but apply that to its two arguments."""
        match self.body.ops:
            case [Elementwise() as op] if op.inputs == self.body.arguments and op.results == self.body.yields:
                return op
        return None

    @property
    def commutes(self) -> bool:
        """Whether the body is known to give the same result with its two sides swapped."""
        return self.sole_function is not None and self.sole_function.fn in COMMUTATIVE

    @property
    def depends_on_order(self) -> bool:
        """Whether the association may change the result, because the body rounds."""
        arithmetic = (op for op in self.body.ops if isinstance(op, Elementwise) and op.result.dtype.is_float)
        return any(op.fn not in (Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN, Fn.SELECT, Fn.ABS) for op in arithmetic)


@dataclass(eq=False)
class Reduce(Combine):
    """The results keep the axis, with extent 1."""


@dataclass(eq=False)
class Scan(Combine):
    """Inclusive. With `reverse`, it is the scan of the flipped tile, flipped back."""

    reverse: bool = False


@dataclass(eq=False)
class Mma(Op):
    """`a @ b + acc`. All three have rank 2, or rank 3 and one batch extent."""

    a: Value
    b: Value
    acc: Value
    fast_accumulate: bool = False


@dataclass(eq=False)
class ScaledMma(Op):
    """`Mma` of `a` and `b`, each multiplied by one scale for each run of elements along K."""

    a: Value
    a_scale: Value
    b: Value
    b_scale: Value
    acc: Value


# Memory


@dataclass(eq=False, kw_only=True)
class Access(Op):
    """Any access to an array. With `check_bounds`, elements outside the array touch no memory."""

    array: ArrayRef
    check_bounds: bool = True
    order: MemoryOrder = MemoryOrder.WEAK
    scope: MemoryScope = MemoryScope.NONE
    latency: int | None = None

    @property
    def effect(self) -> Effect:
        return self.EFFECT if self.order is MemoryOrder.WEAK else self.EFFECT | Effect.OBSERVABLE

    @property
    def acquires(self) -> bool:
        return self.order in (MemoryOrder.ACQUIRE, MemoryOrder.ACQ_REL)

    @property
    def releases(self) -> bool:
        return self.order in (MemoryOrder.RELEASE, MemoryOrder.ACQ_REL)


@dataclass(eq=False, kw_only=True)
class TileAccess(Access):
    """Tile element `e` is array element `index * steps + e`.

    Tile and array have the same rank, which may be 0. The indices have the dtype of the extents.
    With `may_start_outside`, the tile may start before the array or after it, and its bounds are checked at both ends.
    """

    index: tuple[Value, ...]
    steps: Shape
    allow_tma: bool | None = None
    may_start_outside: bool = False


@dataclass(eq=False, kw_only=True)
class Load(TileAccess):
    EFFECT = Effect.READ

    padding: PaddingMode = PaddingMode.UNDETERMINED  # which is all bits zero on our own back ends


@dataclass(eq=False, kw_only=True)
class Store(TileAccess):
    EFFECT = Effect.WRITE

    value: Value


@dataclass(eq=False, kw_only=True)
class IndexedAccess(Access):
    """One integer tile of any dtype for each axis. All tile operands and the result have one shape.

    A negative index is outside the array. Raw memory is a vector of stride 1 with no bounds check.
    """

    indices: tuple[Value, ...]
    mask: Value | None = None


@dataclass(eq=False, kw_only=True)
class Gather(IndexedAccess):
    EFFECT = Effect.READ

    padding: Value | None = None  # None is undetermined


@dataclass(eq=False, kw_only=True)
class Scatter(IndexedAccess):
    EFFECT = Effect.WRITE

    value: Value


@dataclass(eq=False, kw_only=True)
class Atomic(IndexedAccess):
    """Gives the previous values. An inactive element gives `expected`, or else zero."""

    EFFECT = Effect.READ | Effect.WRITE

    fn: AtomicFn
    value: Value
    expected: Value | None = None  # for CAS


@dataclass(eq=False)
class ListItem(Op):
    """One array of a list argument: its pointer, extents and strides.

    `table` holds them as int64 words, item after item, and never changes. `index` is int32.
    """

    table: Value
    index: Value


# Other effects


@dataclass(eq=False)
class Print(Op):
    """Prints `texts[0]`, `values[0]`, `texts[1]` and so on. Tiles print as nested brackets.

    Texts are literal. A format is one C conversion with no length modifier, such as `%08.3f`.
    """

    EFFECT = Effect.OBSERVABLE

    texts: tuple[str, ...]
    values: tuple[Value, ...]
    formats: tuple[str, ...]


@dataclass(eq=False)
class Assert(Op):
    EFFECT = Effect.OBSERVABLE

    condition: Value
    message: str


@dataclass(eq=False)
class WaitForPreviousGrid(Op):
    """Until this op, the preceding kernel in the stream may still be writing any array."""

    EFFECT = Effect.OBSERVABLE


@dataclass(eq=False)
class LaunchNextGrid(Op):
    EFFECT = Effect.OBSERVABLE


# Control flow. There are no jumps: the front end turns them into nested branches and flags.


@dataclass(eq=False)
class If(ControlFlow):
    condition: Value
    then: Block
    otherwise: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise

    @property
    def steering(self) -> tuple[Value, ...]:
        return (self.condition,)


@dataclass(eq=False)
class For(LoopLike):
    """Counts up by a positive step, without overflow, in int32 or int64.

    `body` takes the counter and the carried values, and yields their next values.
    """

    start: Value
    stop: Value
    step: Value
    initial: tuple[Value, ...]
    body: Block

    @property
    def steering(self) -> tuple[Value, ...]:
        return self.start, self.stop, self.step

    @property
    def counter(self) -> Value:
        return self.body.arguments[0]

    @property
    def carried(self) -> tuple[Value, ...]:
        return self.body.arguments[1:]


@dataclass(eq=False)
class Loop(LoopLike):
    """Runs at least once. `body` takes the carried values, and yields whether to go on and their next values."""

    initial: tuple[Value, ...]
    body: Block

    @property
    def steering(self) -> tuple[Value, ...]:
        return (self.again,)

    @property
    def again(self) -> Value:
        return self.body.yields[0]

    @property
    def next_values(self) -> tuple[Value, ...]:
        return self.body.yields[1:]


ALL_OPS: tuple[type[Op], ...] = (
    *(Constant, Iota, BlockIndex, GridExtent, Assume, Elementwise, Cast, Bitcast, OffsetPointer),
    *(Reshape, Permute, Broadcast, Concat, Extract, Take, Reduce, Scan, Mma, ScaledMma),
    *(Load, Store, Gather, Scatter, Atomic, ListItem),
    *(Print, Assert, WaitForPreviousGrid, LaunchNextGrid, If, For, Loop),
)


def constant_of(value: Value) -> bool | int | float | None:
    """What every element of `value` is, if a `Constant` op says so."""
    return value.producer.value if isinstance(value.producer, Constant) else None


def tile_of(access: Access) -> Value:
    """The tile that an access reads or writes."""
    return access.value if isinstance(access, Store | Scatter | Atomic) else access.result


def unviewed(value: Value) -> Value:
    """The tile whose elements `value` shows."""
    while isinstance(value.producer, View):
        value = value.producer.source
    return value
