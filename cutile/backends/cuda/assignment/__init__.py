"""Gives every tile a layout, and inserts a conversion wherever an op needs another.

Assumes that products have their forms. Guarantees that every op gets its operands in the layouts that its rule
wants, so that only the ops in `memory/exchanges.py` move elements between threads.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from cutile.backends.cuda.assignment.anchoring import choose_layouts
from cutile.backends.cuda.assignment.conversions import insert_conversions
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.layouts.assigned import Anchor, Layouts
from cutile.backends.cuda.layouts.registers import Layout
from cutile.ir import Kernel, ops


def assign_layouts(
    kernel: Kernel,
    threads: int,
    footprints: Mapping[ops.Access, Footprint],
    accepts: Callable[[ops.Access, Layout], bool],
    anchor: Anchor | None,
) -> Layouts:
    """Gives every tile a layout. `accepts` tells which accesses can use one that does not coalesce, as by TMA."""
    return insert_conversions(kernel.body, choose_layouts(kernel.body, threads, footprints, accepts, anchor))
