"""All that is static about a kernel's call in JAX, and the checks that are made while it is traced."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.base.dtypes import float4_e2m1fn, int4, uint4
from cutile.base.execution import is_checked
from cutile.compiler.pipeline import array_uses
from cutile.portable import symbolic, wrappers
from cutile.portable.wrappers import AnyKernel
from cutile.runtime import leaves
from cutile.tune.autotuned import candidates_of
from cutile.tune.candidates import Candidate, each_that_compiles

_PACKED = {dtype.name: dtype for dtype in (int4, uint4, float4_e2m1fn)}
"""XLA puts two of these in a byte, whereas NumPy's dtype of the same name means one."""


@dataclass(frozen=True)
class Operand:
    """An array that the kernel reads."""

    number: int
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Result:
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    number: int | None
    """The operand whose value it starts with, and whose buffer it takes."""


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
class StaticCall:
    """A call of a flat kernel, with a slot for each argument."""

    kernel: AnyKernel
    grids: tuple[tuple[Any, Any, Any], ...]
    """One for each candidate."""
    slots: tuple[Operand | Result | Static, ...]
    source: AnyKernel
    """The kernel before it was batched or given scalars in memory."""
    revision: int
    """That of `source`, so that no cache serves what was compiled before a global changed."""
    is_checked: bool
    """Whether it was traced under `checked_execution`, which does not reach the threads on which XLA runs it."""

    @staticmethod
    def of(kernel: AnyKernel, grids: tuple[Any, ...], slots: tuple[Operand | Result | Static, ...]) -> StaticCall:
        return StaticCall(kernel, grids, slots, kernel, wrappers.revision_of(kernel), is_checked())

    @property
    def results(self) -> list[Result]:
        return [slot for slot in self.slots if isinstance(slot, Result)]

    def __repr__(self) -> str:
        return f"{self.kernel.__name__}{list(self.grids[0])}"

    def stand_ins(self) -> list[Any]:
        """Arguments that the launcher can read."""
        return [self._stand_in(position, slot) for position, slot in enumerate(self.slots)]

    def _stand_in(self, position: int, slot: Operand | Result | Static) -> Any:
        if isinstance(slot, Static):
            return slot.value
        buffer = len(self.slots) + position if slot.number is None else slot.number
        dtype = _PACKED.get(slot.dtype.name, slot.dtype)
        return leaves.stand_in(buffer, [symbolic.example(extent) for extent in slot.shape], dtype)

    def subject(self, argument: str) -> str:
        return f"Argument '{argument}' of kernel '{self.kernel.__name__}'"


@wrappers.remembered
def check(call: StaticCall) -> set[int]:
    """Raises what lowering would, so that the error points at the call. Gives the slots that are read and written.

    Any candidate may win when the call is lowered, so all of them count.
    """
    checked = each_that_compiles(functools.partial(_check_candidate, call), candidates_of(call.kernel))
    return {position for _, updated in checked for position in updated}


def _check_candidate(call: StaticCall, candidate: Candidate) -> list[int]:
    parts, constraints = candidate.leaves(call.stand_ins())
    arrays = {position: part for position, part in enumerate(parts) if part.arrays}
    for position, part in arrays.items():
        if position >= len(call.slots) or isinstance(call.slots[position], Static):
            raise TypeError(f"{call.subject(part.name)} must be a JAX array, got {type(part.value).__name__}")
    uses = dict(zip(arrays, array_uses(candidate.kernel.build_ir(constraints)), strict=True))
    for position, use in uses.items():
        if use.write and isinstance(call.slots[position], Operand):
            raise ValueError(
                f"{call.subject(arrays[position].name)} is an input, but the kernel writes it. JAX arrays are "
                f"immutable: pass an output, or ct.InputOutput(array), and use the result.\n{use.write}"
            )
    return [position for position, use in uses.items() if use.is_updated]
