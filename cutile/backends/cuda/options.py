"""What steers the back end, and what it reports of its choices."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.base.location import Location
from cutile.base.switches import is_on


@dataclass(frozen=True)
class Overrides:
    """Replaces the planner's choices, for tests and for sweeps. None leaves the choice to it."""

    portable: bool = False  # uses only what sm_80 has
    threads: int | None = None  # that compute, without the producer's
    stages: int | None = None
    blocks_per_sm: int | None = None
    persistent: bool | None = None
    multicast: bool | None = None
    rotate: bool | None = None
    tma_store: bool | None = None
    defer_store: bool = True
    pipeline: bool = True  # loads that feed products may run ahead, through rings
    hoist: bool = True  # an operand that a loop does not change is staged once, before the loop


def overrides() -> Overrides:
    return Overrides(portable=is_on("CUTILE_PORTABLE_MMA"))


@dataclass(frozen=True)
class Decision:
    """The path that a load, a store, a product or a loop took, and why a faster one declined."""

    location: Location
    subject: str
    choice: str
    reason: str = ""
