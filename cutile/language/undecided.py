"""An argument that is a scalar unless the kernel accesses it as an array. A trial compilation finds out which."""

from __future__ import annotations

from typing import Any, ClassVar

from cutile.base.constraints import ArrayConstraint, ScalarConstraint
from cutile.ir import Value
from cutile.language.access import Strided
from cutile.language.array import Array, strided_of
from cutile.language.tile import Tile


class UndecidedConstraint(ArrayConstraint):
    """Describes such an argument, which has no axes. Its name is added to `accessed` if it is used as an array."""

    scalar: ScalarConstraint
    accessed: set[str]

    def __init__(self, array: ArrayConstraint, scalar: ScalarConstraint, accessed: set[str]) -> None:
        vars(self).update(vars(array), scalar=scalar, accessed=accessed)


class Undecided(Tile, Array):
    """What the kernel sees of it."""

    __dataclass_fields__: ClassVar[dict[str, Any]] = {}  # so that code which walks an array's fields accesses nothing

    def __init__(self, name: str, scalar: Value, array: Array, accessed: set[str]) -> None:
        object.__setattr__(self, "_content", scalar)
        object.__setattr__(self, "_type", scalar.type)
        vars(self).update(_name=name, _array=array, _accessed=accessed)

    @property
    def _strided(self) -> Strided:
        state = vars(self)
        state["_accessed"].add(state["_name"])
        return strided_of(state["_array"])
