"""Estimates the instructions and registers of one thread under a choice of layouts, in a kernel without products.

The unit is an issue slot. An SM moves one word for each of 32 lanes through shared memory, the L1 cache or a shuffle
in the time of four slots, and about half of that hides behind arithmetic. The figures serve only to compare choices.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from cutile.analysis.facts import Facts
from cutile.backends.cuda.assignment.anchoring import choose_layouts
from cutile.backends.cuda.assignment.rules import rule_of
from cutile.backends.cuda.coalescing import Footprint, footprints_of
from cutile.backends.cuda.layouts.assigned import Anchor, Layouts, combining_runs
from cutile.backends.cuda.layouts.registers import WARP_THREADS, WORD_BYTES, Layout
from cutile.backends.cuda.loops import likely_trips
from cutile.backends.cuda.register_pressure import needed_registers
from cutile.ir import Block, Fn, Kernel, LoopLike, Op, Pointwise, Value, ops
from cutile.ir.functions import COMMUTATIVE, COMPARISONS
from cutile.ir.rewriting import control_flow_edges

_MOVE = 2  # of a word
_BARRIER = 24
_ADDRESS = 8  # of an access, with its bounds
_FUNCTION = 8  # such as a division or an exponential
_SLOTS_PER_BYTE = 10  # that an H100's lanes issue while its memory moves one
_LINE_BYTES = 128
_SINGLE = {*COMMUTATIVE, *COMPARISONS, Fn.SUB, Fn.FMA, Fn.NEG, Fn.ABS, Fn.NOT, Fn.SHL, Fn.SHR, Fn.SELECT}


class Pricing:
    """What all choices of layouts for one kernel have in common."""

    def __init__(self, kernel: Kernel, threads: int, facts: Facts | None = None) -> None:
        self.body, self.threads, facts = kernel.body, threads, facts or Facts(kernel)
        self.repeats = dict(_with_repeats(kernel.body))
        self.footprints = footprints_of(kernel.body, facts)

    def under(self, anchor: Anchor | None) -> Estimate:
        layouts = choose_layouts(self.body, self.threads, self.footprints, lambda access, layout: False, anchor)
        return Estimate(self.body, self.footprints, layouts)

    @property
    def memory_slots(self) -> float:
        """Those that pass while the block's accesses cross the memory bus. Fewer instructions would gain nothing."""
        moved_bytes = sum(footprint.distinct_bytes * self.repeats[op] for op, footprint in self.footprints.items())
        return _SLOTS_PER_BYTE * moved_bytes / self.threads


def _with_repeats(block: Block, repeats: int = 1) -> Iterator[tuple[Op, int]]:
    for op in block.ops:
        yield op, repeats
        for inner in op.blocks:
            yield from _with_repeats(inner, repeats * (likely_trips(op) if isinstance(op, LoopLike) else 1))


class Estimate:
    def __init__(self, body: Block, footprints: Mapping[ops.Access, Footprint], layouts: Layouts) -> None:
        self._body, self._footprints, self._layouts = body, footprints, layouts

    @property
    def registers(self) -> int:
        return needed_registers(self._body, self._layouts)

    def held_bytes(self, load: ops.Access) -> int:
        """The registers that a thread loads its elements into."""
        footprint, layout = self._footprints[load], self._layouts.of_access[load]
        return self._instructions_of(load) * max(footprint.element_bytes << len(footprint.run_in(layout)), WORD_BYTES)

    def slots(self, block: Block) -> int:
        """For one pass through a block. Both sides of a branch count."""
        total, converted = 0, set[tuple[Layout, Layout, Value]]()
        for op in block.ops:
            total += self._own_slots(op)
            converted.update(self._conversions(op))
            if not isinstance(op, ops.Combine):
                total += sum(map(self.slots, op.blocks)) * (likely_trips(op) if isinstance(op, LoopLike) else 1)
        return total + sum(self._exchange(writer, reader) for writer, reader, _ in converted)

    def _conversions(self, op: Op) -> set[tuple[Layout, Layout, Value]]:
        layouts, rule = self._layouts, rule_of(op)
        moves = [(layouts[x], rule.wants(x, layouts), x) for x in op.operands() if layouts.needs_layout(x)]
        moves += [(rule.gives(x, layouts), layouts[x], x) for x in op.results if layouts.needs_layout(x)]
        moves += [(layouts[x], layouts[y], x) for x, y in control_flow_edges(op) if layouts.needs_layout(x)]
        return {(old, new, tile) for old, new, tile in moves if new and new != old}

    def _own_slots(self, op: Op) -> int:
        layouts = self._layouts
        match op:
            case ops.Access():
                return _ADDRESS + self._instructions_of(op) * (3 + _MOVE * self._cache_cycles(op))
            case ops.Combine():
                return self._combining(op)
            case ops.Take(source) | ops.Extract(source) if layouts.needs_layout(source):
                moves = isinstance(op, ops.Take) or layouts.crosses_threads(op)
                return self._exchange(layouts[source], layouts[op.result]) if moves else 0
            case Pointwise() if op.result not in layouts.rematerialized:
                return _weight(op) * _elements(layouts[op.result])
        return 0

    def _combining(self, op: ops.Combine) -> int:
        layout, step, total = self._layouts.of_inputs(op), sum(map(_weight, op.body.ops)), 0
        for run in combining_runs(op, layout):
            if run[0] in layout.lanes:
                total += _elements(layout) * len(run) * (step + _MOVE * len(op.inputs))
            else:
                gathered = layout.all_gathered(run)
                total += _elements(gathered) * step + (0 if gathered == layout else self._exchange(layout, gathered))
            layout = layout.without(run)
        return total * (2 if isinstance(op, ops.Scan) else 1)

    def _exchange(self, writer: Layout, reader: Layout) -> int:
        barrier = _BARRIER if self._layouts.threads > WARP_THREADS else 0
        return _MOVE * (_elements(writer) + _elements(reader)) + barrier

    def _instructions_of(self, access: ops.Access) -> int:
        footprint, layout = self._footprints[access], self._layouts.of_access[access]
        return _elements(layout.without(footprint.repeated)) >> len(footprint.run_in(layout))

    def _cache_cycles(self, access: ops.Access) -> int:
        """Of one instruction: one for each line that a warp touches, or for each word that a lane takes."""
        footprint, layout = self._footprints[access], self._layouts.of_access[access]
        in_line = footprint.contiguous[: (_LINE_BYTES // footprint.element_bytes).bit_length() - 1]
        lines = 1 << len(set(layout.lanes) - {0, *in_line, *footprint.repeated})
        return max(lines, (footprint.element_bytes << len(footprint.run_in(layout))) // WORD_BYTES)


def _elements(layout: Layout) -> int:
    return 1 << len(layout.registers)


def _weight(op: Op) -> int:
    return _FUNCTION if isinstance(op, ops.Elementwise) and op.fn not in _SINGLE else 1
