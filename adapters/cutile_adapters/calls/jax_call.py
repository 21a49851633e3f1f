"""All that is static about a kernel's call in JAX, and the checks that are made while it is traced."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np

from cutile import ir
from cutile.base.constraints import ConstantConstraint, ScalarConstraint
from cutile.base.dtypes import int32
from cutile.base.errors import TileError
from cutile.compiler.pipeline import array_uses
from cutile.runtime import leaves
from cutile.runtime.kernel import kernel as Kernel
from cutile.tune.autotuned import Autotuned, Candidate, candidates_of

_VECTOR_BYTES = 16
_MOST_READINGS = 64


@dataclass(frozen=True)
class Operand:
    """An array that the kernel reads. One with no axes may stand for a scalar."""

    number: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_weak: bool
    is_scalar: bool


@dataclass(frozen=True)
class Result:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    operand: int | None
    """The one whose value it starts with, and whose buffer it takes."""


@dataclass(frozen=True)
class Static:
    value: Any
    text: str
    """It tells 1 from 1.0 and True, and 0.0 from -0.0."""

    @staticmethod
    def of(value: Any) -> Static:
        if hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__") or type(value).__hash__ is None:
            raise TypeError(f"A kernel that JAX calls cannot take a {type(value).__name__}; pass a JAX array")
        return Static(value, repr(value))


@dataclass(frozen=True)
class Batch:
    """The axes that `vmap` has put in front, outermost first. Every result has them all."""

    extents: tuple[int, ...] = ()
    axes_by_operand: tuple[tuple[int, ...], ...] = ()
    grid_axis: int = 0

    def whole_grid(self, grid: tuple[int, int, int]) -> tuple[int, int, int]:
        x, y, z = (
            extent * math.prod(self.extents if axis == self.grid_axis else ()) for axis, extent in enumerate(grid)
        )
        return x, y, z


@dataclass(frozen=True)
class Call:
    """Shapes and grids are those of one example of the batch."""

    kernel: Kernel | Autotuned
    grids: tuple[tuple[int, int, int], ...]
    """One for each candidate."""
    skeleton: leaves.Skeleton
    slots: tuple[Operand | Result | Static, ...]
    batch: Batch = field(default_factory=Batch)

    @property
    def results(self) -> list[Result]:
        return [slot for slot in self.slots if isinstance(slot, Result)]

    def __repr__(self) -> str:
        return f"{self.kernel.__name__}{list(self.grids[0])}" + "".join(f" x {each}" for each in self.batch.extents)

    def batch_axes(self, slot: Operand | Result) -> Sequence[int]:
        if isinstance(slot, Result) or not self.batch.extents:
            return range(len(self.batch.extents))
        return self.batch.axes_by_operand[slot.number]

    def stand_ins(self) -> Sequence[Any]:
        """Arguments that the launcher can read."""
        args: Sequence[Any] = leaves.rebuild(self.skeleton, itertools.starmap(self._stand_in, enumerate(self.slots)))
        return args

    def _stand_in(self, position: int, slot: Operand | Result | Static) -> Any:
        if isinstance(slot, Static):
            return slot.value
        if isinstance(slot, Operand) and slot.is_scalar:
            return 1.0 if jnp.issubdtype(slot.dtype, jnp.floating) else True if slot.dtype == bool else 1
        operand = slot.number if isinstance(slot, Operand) else slot.operand
        view = leaves.stand_in(len(self.slots) + position if operand is None else operand, slot.shape, slot.dtype)
        if not self.batch_axes(slot):
            return view
        example_bytes = math.prod(slot.shape) * slot.dtype.itemsize  # only the first example is sure to be aligned
        return view._replace(address=view.address + example_bytes % _VECTOR_BYTES)


class _BadScalar(TypeError):
    """No other reading of the operands would do better."""


@functools.lru_cache(maxsize=1024)
def analyse(call: Call) -> Call:
    """Checks a call, and decides for each operand with no axes whether it is a scalar: whichever compiles."""
    _refuse_lists(call.skeleton, call.kernel)
    errors: list[Exception] = []
    for reading in itertools.islice(_readings(call), _MOST_READINGS):
        try:
            _check(reading)
            return reading
        except _BadScalar as error:
            raise TypeError(*error.args) from None
        except (TypeError, TileError) as error:
            errors.append(error)
    raise max(errors, key=_progress)


def _refuse_lists(skeleton: leaves.Skeleton, kernel: Kernel | Autotuned) -> None:
    if skeleton is not None:
        if skeleton[0] in (list, dict):
            raise TypeError(f"In JAX, kernel '{kernel.__name__}' cannot take a {skeleton[0].__name__}; pass a tuple")
        for part in skeleton[2]:
            _refuse_lists(part, kernel)


def _readings(call: Call) -> Iterator[Call]:
    """The first takes for scalars those that came from Python's numbers."""
    yield call
    unsure = {i: slot for i, slot in enumerate(call.slots) if isinstance(slot, Operand) and not slot.shape}
    for choice in itertools.product((True, False), repeat=len(unsure)):
        slots = list(call.slots)
        for (position, slot), is_scalar in zip(unsure.items(), choice, strict=True):
            slots[position] = dataclasses.replace(slot, is_scalar=is_scalar)
        if tuple(slots) != call.slots:
            yield dataclasses.replace(call, slots=tuple(slots))


def _progress(error: Exception) -> list[int]:
    """The reading that got furthest through the kernel is the one that its author meant."""
    return [frame.line for frame in error.loc.frames()] if isinstance(error, TileError) else []


def _check(call: Call) -> None:
    """One configuration that compiles is enough."""
    errors = []
    for candidate in candidates_of(call.kernel):
        try:
            build(call, candidate)
            return
        except TileError as error:
            errors.append(error)
    raise errors[0]


def build(call: Call, candidate: Candidate) -> tuple[ir.Kernel, dict[int, Operand | Result]]:
    """One example's program, and the slot behind each binary parameter that starts an array or is a traced scalar."""
    parts, constraints = candidate.leaves(call.stand_ins())
    slots = list(itertools.zip_longest(parts, call.slots))  # defaults have no slot
    for part, slot in slots:
        _check_leaf(call, part, slot)
    program = candidate.kernel.build_ir(constraints)
    for part, slot in slots:
        _check_width(call, part, slot)
    for (part, slot), use in zip((pair for pair in slots if pair[0].arrays), array_uses(program), strict=True):
        if use.write and isinstance(slot, Operand):
            raise ValueError(
                f"{_subject(call, part)} is an input, but the kernel writes it. JAX arrays are immutable: "
                f"pass an output, or cutile.jax.InputOutput(array), and use the result.\n{use.write}"
            )
    first_positions = {each.argument: position for position, each in reversed(list(enumerate(program.parameters)))}
    return program, {first_positions[part.name]: slot for part, slot in slots if isinstance(slot, Operand | Result)}


def _check_leaf(call: Call, part: leaves.Leaf, slot: Operand | Result | Static | None) -> None:
    if part.arrays and not isinstance(slot, Operand | Result):
        raise TypeError(f"{_subject(call, part)} must be a JAX array, got {type(part.value).__name__}")
    if isinstance(slot, Operand) and isinstance(part.constraint, ConstantConstraint):
        raise _BadScalar(
            f"{_subject(call, part)} is a ct.Constant, but its value is traced; pass a Python number, "
            "and name it in the static_argnums of jax.jit"
        )


def _check_width(call: Call, part: leaves.Leaf, slot: Operand | Result | Static | None) -> None:
    if not (isinstance(slot, Operand) and isinstance(part.constraint, ScalarConstraint)):
        return
    # A Python int is a weak int64 under jax_enable_x64, and JAX itself narrows those.
    if part.constraint.dtype is int32 and not np.can_cast(slot.dtype, np.int32) and not slot.is_weak:
        raise _BadScalar(
            f"{_subject(call, part)} is a traced {slot.dtype}, which may not fit in int32; "
            "cast it, or annotate the parameter with ct.ScalarInt64"
        )


def _subject(call: Call, part: leaves.Leaf) -> str:
    return f"Argument '{part.name}' of kernel '{call.kernel.__name__}'"
