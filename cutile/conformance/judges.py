"""Ways to decide whether a launch left the right values. Each takes the arguments by name, as NumPy arrays."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.conformance.model.memory import ATOMIC_UPDATES
from cutile.testing.frameworks import owner_of
from cutile.testing.values import Array, float_info, is_float

Arguments = Mapping[str, Any]


class Mismatch(AssertionError):
    """An implementation did something that the language does not allow."""


@dataclass(frozen=True)
class SameAsModel:
    """Every element equals the model's, and so do the guards around each view. One NaN is as good as another."""

    ulps: int = 0
    signed_zeros: bool = True

    def __call__(self, before: Arguments, modelled: Arguments, after: Arguments) -> None:
        arrays = {name: array for name, array in after.items() if isinstance(array, np.ndarray)}
        for name, array in arrays.items():
            self._compare(name, array, modelled[name], before)
        for name, array in arrays.items():
            self._compare(f"outside the view, the memory of {name}", owner_of(array), owner_of(modelled[name]), {})

    def _compare(self, name: str, actual: Array, expected: Array, before: Arguments) -> None:
        if actual.tobytes() != expected.tobytes() and len(wrong := np.argwhere(~self._agree(actual, expected))):
            examples = (
                f"{index.tolist()} is {actual[*index].item()!r}, not {expected[*index].item()!r}"
                + self._causes(index, before)
                for index in wrong[:4]
            )
            raise Mismatch(f"wrong values\n{name}: {len(wrong)} of {actual.size} differ: {'; '.join(examples)}")

    def _causes(self, index: Array, before: Arguments) -> str:
        """What else a reader needs to know about a wrong element."""
        return ""

    def _agree(self, actual: Array, expected: Array) -> Array:
        if not is_float(actual.dtype):
            return np.asarray(actual == expected)
        info = float_info(actual.dtype)
        with np.errstate(all="ignore"):
            a, b = actual.astype(np.float64), expected.astype(np.float64)
            equal = (a == b) & ((np.signbit(a) == np.signbit(b)) | (not self.signed_zeros))
            ulp = np.maximum(np.abs(b) * float(info.eps), float(info.smallest_subnormal))
            close = (np.abs(a - b) <= self.ulps * ulp) & np.isfinite(b) & (self.ulps > 0)
        return np.asarray(equal | close | (np.isnan(a) & np.isnan(b)))


@dataclass(frozen=True)
class SameAsInterpreter(SameAsModel):
    """cutile's interpreter stands in for the model."""


@dataclass(frozen=True)
class CloseToSciPy(SameAsModel):
    """`model.library` stands in for the model. An error counts against the expected magnitude, the greatest finite one
    along `scale_axes`, or `floor`, whichever is most. Infinities and NaNs must match.
    """

    floor: float = 0
    scale_axes: tuple[int, ...] = ()

    def _agree(self, actual: Array, expected: Array) -> Array:
        is_same = SameAsModel(signed_zeros=not self.scale_axes)._agree(actual, expected)
        if not self.ulps:
            return is_same
        info, a, b = float_info(actual.dtype), actual.astype(np.float64), expected.astype(np.float64)
        with np.errstate(all="ignore"):
            axes = self.scale_axes if b.ndim > 1 else None  # the memory around a view is flat
            scale = np.where(np.isfinite(b), np.abs(b), 0).max(axes, keepdims=True, initial=self.floor)
            ulp = np.maximum(scale * float(info.eps), float(info.smallest_subnormal))
            return np.asarray(is_same | ((np.abs(a - b) <= self.ulps * ulp) & (actual != expected)))


@dataclass(frozen=True)
class Elementwise(SameAsModel):
    """For kernels that compute each element from the same element of their inputs, which a failure then shows."""

    def _causes(self, index: Array, before: Arguments) -> str:
        inputs = [f"{name} {array[*index].item()!r}" for name, array in before.items() if not array.flags.writeable]
        return f" (from {', '.join(inputs)})" if inputs else ""


@dataclass(frozen=True)
class SomeSerialOrder:
    """Some order of the atomics explains both the final memory and every value that they returned.

    Atomic `k` applied `operands0[k]`, ... to `memory[indices0[k], ...]`, and returned `old[k]`. It is an edge from
    the value that it saw to the value that it left. The atomics of one element have a serial order exactly when a
    walk from the first value to the last takes each edge once, which Euler's criterion decides.
    """

    operation: str

    def __call__(self, before: Arguments, modelled: Arguments, after: Arguments) -> None:
        first, last, old = before["memory"], after["memory"], after["old"]
        indices, operands = (
            [array for name, array in before.items() if name.startswith(prefix)] for prefix in ("indices", "operands")
        )
        edges = defaultdict(list)
        for k in np.ndindex(old.shape):
            position, update = tuple(int(index[k]) for index in indices), [operand[k] for operand in operands]
            if all(0 <= i < extent for i, extent in zip(position, first.shape, strict=True)):
                with np.errstate(all="ignore"):
                    edges[position].append((old[k].item(), ATOMIC_UPDATES[self.operation](old[k], *update).item()))
            elif self.operation == "cas" and old[k] != update[0]:
                raise Mismatch(f"an atomic_cas out of range must return `expected`\nold{list(k)} is {old[k]}")
        for position in np.ndindex(first.shape):
            if not _has_euler_walk(first[position].item(), last[position].item(), edges[position]):
                raise Mismatch(
                    f"no serial order explains the atomics\nmemory{list(position)} went from {first[position]} to "
                    f"{last[position]}, by these (seen, left) pairs: {edges[position][:12]}"
                )
        modelled["memory"][...], modelled["old"][...] = last, old  # leaves only the guards to differ
        SameAsModel()(before, modelled, after)


def _has_euler_walk(first: object, last: object, edges: list[tuple[object, object]]) -> bool:
    if Counter([last, *(seen for seen, _ in edges)]) != Counter([first, *(left for _, left in edges)]):
        return False
    unvisited, frontier = defaultdict(list), [first]
    for seen, left in edges:
        unvisited[seen].append(left)
    while frontier:
        frontier += unvisited.pop(frontier.pop(), ())
    return not unvisited
