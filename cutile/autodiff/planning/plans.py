"""A derivative as a list of steps, and their execution in any framework."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from cutile.autodiff.calculus.scratch import Scratch
from cutile.autodiff.planning.derived import Derived, derive
from cutile.autodiff.program.arrays import CALL_GRID, Array, as_reals
from cutile.base.dtypes import DType, int32, int64, integer_range, recognize_dtype
from cutile.base.enums import PaddingMode
from cutile.base.location import UNKNOWN_LOCATION
from cutile.ir import Block, Builder, Fn, Shape, Value, ops
from cutile.portable.call import Output

Launcher: TypeAlias = Callable[[Any, Any, Sequence[Any], frozenset[int]], Sequence[Any]]
"""Makes one kernel call in a framework: `launch(grid, kernel, values, updated)` gives the call's results.

`values` holds arrays, `Output`s and scalars. `updated` has the positions of the arrays that the kernel writes in place.
They are results of earlier calls, and nothing else refers to them.
"""

_COPIED_ELEMENTS = 2048
"""By each block of a copy."""


@dataclass
class Run:
    """The state of one execution."""

    launch: Launcher
    grid: Sequence[Any]
    values: dict[Value, Any]
    shapes: Mapping[Array, Sequence[Any]]

    def __post_init__(self) -> None:
        self.values.update(zip(CALL_GRID, self.grid, strict=True))


Grid: TypeAlias = Callable[[Run], Sequence[Any]]
_CALLS_OWN: Grid = operator.attrgetter("grid")


@dataclass(frozen=True)
class Allocate:
    """The array is made by the first launch that takes it."""

    array: Array
    is_zeroed: bool = False
    slots: Shape = ()
    grid: Grid = _CALLS_OWN
    """A `Scratch` has `slots` for each block of `grid`."""

    def run(self, run: Run) -> None:
        if isinstance(self.array, Scratch):
            shape = (math.prod(self.grid(run)), *self.slots, *self.array.stored_shape)
        else:
            shape = tuple(run.shapes[self.array.origin])
        run.values[self.array] = Output(shape, self.array.element, 0 if self.is_zeroed else None)


@dataclass(frozen=True)
class Copy:
    """Into a new row-major array, of the target's dtype."""

    source: Array
    target: Array

    def run(self, run: Run) -> None:
        run.values[self.target] = converted(run.launch, run.values[self.source], self.target.element)


@dataclass(frozen=True)
class Launch:
    derived: Derived
    grid: Grid = _CALLS_OWN

    def run(self, run: Run) -> None:
        arguments = self.derived.arguments
        values = [run.values[argument] for argument in arguments]
        new = {i for i, value in enumerate(values) if isinstance(value, Output)}
        updated = frozenset(i for i, argument in enumerate(arguments) if argument in self.derived.written) - new
        results = run.launch(tuple(self.grid(run)), self.derived.kernel, values, updated)
        run.values.update(zip((arguments[i] for i in sorted(new | updated)), results, strict=True))


Step: TypeAlias = Allocate | Copy | Launch


@dataclass
class Plan:
    given: dict[Array, Array] = field(default_factory=dict)
    """For each argument whose derivative is given, the array that stands for it."""
    found: dict[Array, Array] = field(default_factory=dict)
    """For each whose derivative is wanted and is not zero, the array that ends up holding it."""
    steps: list[Step] = field(default_factory=list)

    def copy(self, source: Array, dtype: DType) -> Array:
        target = source.companion(source.name, dtype)
        self.steps.append(Copy(source, target))
        return target

    def take_given(self, argument: Array, shadow: Array, *, is_written: bool, is_addressed: bool) -> Array:
        """The array that stands for `shadow`, a derivative that the caller gives: that one itself, or a copy.

        A copy is written in its place, and is row-major, as one must be whose addresses the kernel computes.
        """
        given = self.given[argument] = argument.companion(shadow.name)
        if is_written:
            return self.copy(given, shadow.element)
        return self.copy(given, given.element) if is_addressed else given

    def finish(self, argument: Array, derivative: Array) -> None:
        is_ready = derivative.element is argument.element
        self.found[argument] = derivative if is_ready else self.copy(derivative, argument.element)


def converted(launch: Launcher, source: Any, dtype: DType, *addends: Any) -> Any:
    """A row-major copy of an array, plus any others of its shape; or of an `Output` that is yet to be made."""
    if isinstance(source, Output):
        return Output(source.shape, dtype, source.fill)
    shape, room, tile = tuple(source.shape), _COPIED_ELEMENTS, list[int]()
    for extent in reversed(shape):
        tile.insert(0, min(room, 1 << max(extent - 1, 0).bit_length()) if type(extent) is int else min(room, 128))
        room //= tile[0]
    is_vast = all(type(extent) is int for extent in shape) and math.prod(shape) not in integer_range(int32)
    source_dtypes = tuple(recognize_dtype(each.dtype) for each in (source, *addends))
    copy = _copy_kernel(source_dtypes, dtype, tuple(tile), int64 if is_vast else int32)
    blocks = math.prod((extent + length - 1) // length for extent, length in zip(shape, tile, strict=True))
    (result,) = launch((blocks,), copy.kernel, [source, *addends, Output(shape, dtype)], frozenset())
    return result


@functools.cache
def _copy_kernel(source_dtypes: tuple[DType, ...], dtype: DType, tile: Shape, index_dtype: DType) -> Derived:
    if others := [each for each in source_dtypes if each.is_complex != dtype.is_complex]:
        raise TypeError(f"A derivative of {dtype} cannot be given as {others[0]}")
    source, *addends = (Array.declare("source", each, len(tile), index_dtype) for each in source_dtypes)
    target, builder = source.companion("target", dtype), Builder(Block())
    number, index = builder.cast(builder.value(ops.BlockIndex(0), int32), index_dtype), list[Value]()
    for extent, length in reversed(list(zip(source.extents, tile, strict=True))):
        count = builder.apply(Fn.CEILDIV, extent, length)
        index.insert(0, builder.apply(Fn.MOD, number, count))
        number = builder.apply(Fn.FLOORDIV, number, count)
    if dtype.is_complex:
        tile = (*tile, 2)
        index = [*(builder.cast(each, int64) for each in index), builder.constant(0, int64)]
    *reads, written = (as_reals(builder, array.whole) for array in (source, *addends, target))
    loads = (ops.Load(array=read, index=tuple(index), steps=tile, padding=PaddingMode.ZERO) for read in reads)
    terms = [builder.cast(builder.value(load, load.array.dtype, tile), written.dtype) for load in loads]
    value = functools.reduce(functools.partial(builder.apply, Fn.ADD), terms)
    builder.add(ops.Store(array=written, index=tuple(index), steps=tile, value=value))
    return derive("copy", builder.block, UNKNOWN_LOCATION)
