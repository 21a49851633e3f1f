"""What the passes tell a kernel's author about their choices, through `inspect`."""

from __future__ import annotations

from dataclasses import dataclass, field

from cutile.base.location import Location
from cutile.ir import Kernel, Op


class Declined(Exception):
    """A fast path does not apply. The text says why, to the kernel's author."""


@dataclass(frozen=True)
class Decision:
    """The path that an access, a product, a loop or the kernel took, and why a faster one declined."""

    location: Location
    subject: str
    choice: str
    reason: str = ""


@dataclass(frozen=True)
class Report:
    """A log that passes append to. None of them reads it."""

    decisions: list[Decision] = field(default_factory=list)

    def add(self, about: Op | Kernel, subject: str, choice: str, reason: str | Declined = "") -> None:
        self.decisions.append(Decision(about.location, subject, choice, str(reason)))
