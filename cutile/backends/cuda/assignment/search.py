"""Chooses the layout of a kernel's busiest tile by price, where instructions and not memory bound the kernel.

    gaps = x[:, None] - load(y, j)[None, :]       by the accesses: a row lies across the lanes, and each sum shuffles
    total += sum(exp(-gaps * gaps), 1)            by price: a thread has a few columns of a few rows

Accesses choose their layouts to coalesce, which says nothing of a tile that is made by broadcasting, and little of one
that is reduced many times. The search tries each way of sharing a thread's registers among the tile's axes, and then
each order in which the axes take the lanes. Any layout is legal, but it shapes the order of a floating-point sum. So
the search runs once, before the passes that depend on the plan.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from cutile.analysis.flat_bits import Bits, axis_bits
from cutile.backends.cuda.assignment.pricing import Pricing
from cutile.backends.cuda.assignment.rematerialization import find_rematerialized
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.layouts.assigned import Anchor
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.target import MAX_THREAD_REGISTERS, REGISTERS_PER_SM
from cutile.ir import Kernel, Pointwise, Shape

_WORTHWHILE = 0.8  # of the price; a smaller gain is within the estimate's error
_MAX_AXES, _MAX_OPS = 3, 400  # which bound the time of the search
_FINALISTS = 2


def search_anchor(kernel: Kernel, pricing: Pricing, report: Report) -> Anchor | None:
    """None if the accesses should choose."""
    threads = pricing.threads
    if len(pricing.repeats) > _MAX_OPS or not (shape := _busiest_shape(pricing)):
        return None
    available = min(REGISTERS_PER_SM // threads, MAX_THREAD_REGISTERS)

    def price(anchor: Anchor | None) -> float:
        """Registers cost a little as they keep other blocks out, and much once they spill."""
        estimate = pricing.under(anchor)
        share = estimate.registers / available
        return estimate.slots(pricing.body) * (1 + share / 4 + 4 * max(share - 1, 0))

    if (by_accesses := price(None)) * _WORTHWHILE <= pricing.memory_slots:
        return None
    axes = [bits for axis in reversed(range(len(shape))) if (bits := axis_bits(shape, axis))]
    vector_bits = max((len(footprint.vector) for footprint in pricing.footprints.values()), default=0)
    prices: dict[Layout, float] = {}

    def price_of(layout: Layout) -> float:
        if layout not in prices:
            prices[layout] = price(Anchor(shape, layout))
        return prices[layout]

    splits = dict.fromkeys(split for low_bits in (vector_bits, 0) for split in _splits(axes, threads, low_bits))
    finalists = sorted(splits, key=lambda split: price_of(_layout(axes, split)))[:_FINALISTS]
    orders = (order for split in finalists for order in itertools.permutations(split))
    best = min((_layout(axes, order) for order in orders), key=price_of)
    if prices[best] > _WORTHWHILE * by_accesses:
        return None
    own = (1 << len(set(axis_bits(shape, axis)) & set(best.registers)) for axis in range(len(shape)))
    choice = f"a thread has {' x '.join(map(str, own))} elements of each tile of {' x '.join(map(str, shape))}"
    report.add(kernel, "layout", choice, "arithmetic bounds the kernel, so its accesses do not choose")
    return Anchor(shape, best)


def _busiest_shape(pricing: Pricing) -> Shape | None:
    """None unless its tiles leave a choice."""
    threads, free, work = pricing.threads, find_rematerialized(pricing.body), Counter[Shape]()
    for op, count in pricing.repeats.items():
        if isinstance(op, Pointwise) and op.result not in free and op.result.type.size >= threads:
            work[op.result.shape] += count * op.result.type.size
    shape = max(work, key=work.__getitem__, default=())
    return shape if threads > 1 and 1 < sum(extent > 1 for extent in shape) <= _MAX_AXES else None


def _splits(axes: Sequence[Bits], threads: int, low_bits: int) -> Iterator[tuple[Bits, ...]]:
    """Each choice of the bits that select threads, by axis. Registers take an axis's `low_bits`, then its highest."""
    for counts in itertools.product(*(range(len(bits) + 1) for bits in axes)):
        if 1 << sum(counts) == threads:
            starts = (min(low_bits, len(bits) - count) for bits, count in zip(axes, counts, strict=True))
            yield tuple(bits[start : start + count] for bits, start, count in zip(axes, starts, counts, strict=True))


def _layout(axes: Sequence[Bits], thread_bits: Sequence[Bits]) -> Layout:
    return Layout(sum(map(sum, axes)), tuple(itertools.chain(*thread_bits)))
