"""A kernel's options as its author gives them, before they are resolved for an architecture."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cutile.base.hints import Hints

T = TypeVar("T")

# The first of each is the default.
GPU_BACKENDS = ("cuda", "tileir")
HOST_BACKENDS = ("cpu", "interpreter")
BACKENDS = (*GPU_BACKENDS, *HOST_BACKENDS)


class _Unspecified(enum.Enum):
    UNSPECIFIED = enum.auto()

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


UNSPECIFIED = _Unspecified.UNSPECIFIED


def format_sm_arch(major: int, minor: int) -> str:
    return f"sm_{major}{minor}"


def parse_sm_arch(name: str) -> tuple[int, int]:
    """The compute capability that a name such as "sm_90" or "sm_100" stands for."""
    if not (match := re.fullmatch(r"sm_([0-9]+)([0-9])", str(name))):
        raise ValueError(f"Invalid GPU architecture name: {name}, expected sm_<major><minor>")
    return int(match[1]), int(match[2])


class ByTarget(Generic[T]):
    """A kernel option that depends on the GPU, as in `ByTarget(sm_100=8, default=2)`.

    An architecture that is not named takes `default`, or else the option's own default.
    """

    def __init__(self, *, default: T | _Unspecified = UNSPECIFIED, **value_by_target: T) -> None:
        for name in value_by_target:
            parse_sm_arch(name)
        self._values = value_by_target if default is UNSPECIFIED else {**value_by_target, "default": default}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByTarget) and self._values == other._values

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return f"ByTarget({', '.join(f'{target}={value!r}' for target, value in self._values.items())})"


_VALID_HINTS: dict[str, tuple[Container[int], str]] = {
    "num_ctas": ((1, 2, 4, 8, 16), "a power of two from 1 to 16"),
    "occupancy": (range(1, 33), "from 1 to 32"),
    "opt_level": (range(4), "from 0 to 3"),
    "num_worker_warps": ((1, 2, 4, 8, 16, 32), "either 4 or 8, or another power of two up to 32"),
}


@dataclass(frozen=True)
class CompilerOptions:
    num_ctas: int | ByTarget[int] | None = None
    occupancy: int | ByTarget[int] | None = None
    opt_level: int | ByTarget[int] = 3
    num_worker_warps: int | ByTarget[int] | None = None
    backend: str | None = None  # for GPUs; None leaves it to the environment

    def __post_init__(self) -> None:
        for hints in self.hints_by_target().values():
            for name, value in hints.items():
                valid, description = _VALID_HINTS[name]
                left_open = value is None and getattr(Hints, name) is None
                if not left_open and not (isinstance(value, int) and value in valid):
                    raise ValueError(f"{name} should be {description}, got {value!r}")
        if self.backend not in (None, *BACKENDS):
            raise ValueError(f"backend should be one of {BACKENDS}, got {self.backend!r}")

    def hints_by_target(self) -> dict[str, dict[str, Any]]:
        """Every hint under "default", and under each named architecture the hints that name it."""
        table = {"default": dataclasses.asdict(Hints())}
        for name in _VALID_HINTS:
            option = getattr(self, name)
            for target, value in (option._values if isinstance(option, ByTarget) else {"default": option}).items():
                table.setdefault(target, {})[name] = value
        return table

    def hints_for_target(self, target: str) -> Hints:
        table = self.hints_by_target()
        return Hints(**table["default"] | table.get(target, {}))
