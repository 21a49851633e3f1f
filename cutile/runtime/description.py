"""Shows an array as a launch sees it."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.base.constraints import ArrayConstraint
from cutile.base.dtypes import DType
from cutile.runtime.native import warm


@dataclass(frozen=True)
class ArrayDescription:
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements. Those of size-1 axes and of empty arrays are the launcher's choice."""
    device: str
    """ "cpu", "cuda:0" and so on, or "cuda" if any GPU can use it."""
    read_only: bool
    facts: ArrayConstraint
    """What enters the key: two arrays with equal facts share a compiled variant."""

    def __str__(self) -> str:
        access = "read-only" if self.read_only else "writable"
        view = (
            f"{self.dtype}{list(self.shape)}, strides {self.strides}, at {self.address:#x} on {self.device}, {access}"
        )
        return "\n".join([view, *(f"  {name}: {value}" for name, value in vars(self.facts).items())])


def describe(array: object) -> ArrayDescription:
    """The normalised view of any array that kernels take, and the facts that they are specialised on."""
    try:
        view, facts = warm.read_array(array)
    except (TypeError, ValueError) as error:
        error.args = (f"This {type(array).__name__} cannot be an array argument: {error}",)
        raise
    return ArrayDescription(**view, facts=facts)
