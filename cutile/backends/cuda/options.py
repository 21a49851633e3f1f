"""What steers the planner from outside."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.base.switches import is_on


@dataclass(frozen=True)
class Overrides:
    """Replaces the planner's first choices, for tests and for sweeps. See `Plan`. None leaves the choice to it."""

    portable: bool = False  # uses only what sm_80 has
    threads: int | None = None
    stages: int | None = None
    blocks_per_sm: int | None = None
    prefetch_bytes: int | None = None
    prefetch_ahead: bool | None = None
    small_grid_bytes: int | None = None  # `prefetch_bytes` of the entry point for small grids; 0 leaves that out
    evict_last_pass: bool | None = None
    spread: bool = True
    realign: bool = True
    guess_scalars: bool = True
    search_layouts: bool = True
    unmask: bool | None = None
    chunk_elems: int | None = None  # of a large tile that is streamed
    pipeline: bool | None = None
    pipeline_arithmetic: bool | None = None
    batch_fills: bool | None = None
    persistent: bool | None = None
    order_blocks: bool | None = None
    multicast: bool | None = None
    overlap: bool | None = None
    rotate: bool | None = None
    ping_pong: bool | None = None
    interleave: bool | None = None
    issue_early: bool | None = None
    pipeline_epilogue: bool | None = None
    tma_store: bool | None = None
    defer_store: bool | None = None
    stage_early: bool | None = None


def overrides() -> Overrides:
    return Overrides(portable=is_on("CUTILE_PORTABLE_MMA"))
