"""A kernel's options once they are resolved for one GPU architecture."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hints:
    """None of these changes a result, and a back end may ignore any of them."""

    num_ctas: int | None = None
    occupancy: int | None = None
    opt_level: int = 3
    num_worker_warps: int | None = None
