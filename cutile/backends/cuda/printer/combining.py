"""Lowerings of reductions and scans.

The bits of the axis fall into runs that select registers, lanes or warps. Each run is combined by the means of
its kind: in sequence, by butterfly shuffles, or after a pass through shared memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from cutile.analysis.flat_bits import Bits, axis_bits, numbering, source_bits, union
from cutile.backends.cuda.layouts.assigned import combining_runs
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import WARP_THREADS, Layout
from cutile.backends.cuda.printer import scalars
from cutile.backends.cuda.printer.code import bare
from cutile.backends.cuda.printer.elements import Elements, Registers, viewed
from cutile.backends.cuda.printer.exchange import exchange
from cutile.backends.cuda.printer.printer import Printer, lower
from cutile.ir import ops

Tiles = Sequence[Elements]
"""One for each input of the op."""


@lower.register
def _reduce(op: ops.Reduce, p: Printer) -> None:
    combiner, layout = _Combiner(op, p), p.layouts.of_inputs(op)
    totals: Tiles = [p[value] for value in op.inputs]
    for run in combining_runs(op, layout):
        totals, layout = combiner.totals(totals, layout, run), layout.without(run)
    to_source = source_bits(op)
    for result, total in zip(op.results, totals, strict=True):
        p[result] = viewed(total, to_source)


@lower.register
def _scan(op: ops.Scan, p: Printer) -> None:
    combiner, layout = _Combiner(op, p), p.layouts.of_inputs(op)
    bits = axis_bits(op.inputs[0].shape, op.axis)
    results = [p.copy(r.name, r.dtype, p[value], layout) for r, value in zip(op.results, op.inputs, strict=True)]
    if bits:
        before = combiner.preceding(results, layout, combining_runs(op, layout))
        with p.each(layout) as index, p.code.when([combiner.position(index, bits)]):
            combiner.combine(_at(results, index), _at(before, index), _at(results, index))
    for result, registers in zip(op.results, results, strict=True):
        p[result] = registers


class _Combiner:
    def __init__(self, op: ops.Combine, p: Printer) -> None:
        self._p, self._dtypes = p, [value.dtype for value in op.inputs]
        self._reverse = isinstance(op, ops.Scan) and op.reverse
        self._function = op.sole_function if op.commutes else None
        self._slots = iter(p.memory.exchanges.get(op, ()))
        if not self._function:
            self._name = p.code.name("combine")
            self._define_lambda(op)

    @property
    def commutes(self) -> bool:
        return self._function is not None

    def _define_lambda(self, op: ops.Combine) -> None:
        p = self._p
        outputs = [p.code.name("both") for _ in op.inputs]
        parameters = [f"{scalars.c_type(dtype)}& {name}" for dtype, name in zip(self._dtypes, outputs, strict=True)]
        for position, argument in enumerate(op.body.arguments):
            p[argument] = Registers(p.code.name("left" if position < len(outputs) else "right"))
            parameters.append(f"{scalars.c_type(argument.dtype)} {p.scalar(argument)}")
        with p.code.block(f"const auto {self._name} = [&]({', '.join(parameters)})", "};"):
            p.run(op.body)
            self._assign(outputs, [p.scalar(value) for value in op.body.yields])

    def combine(self, into: Sequence[str], left: Sequence[str], right: Sequence[str]) -> None:
        if self._function:
            self._assign(into, [scalars.elementwise(self._function, [*left, *right])])
        else:
            self._p.code.line(f"{self._name}({', '.join(map(bare, (*into, *left, *right)))});")

    def position(self, index: Index, bits: Bits) -> str:
        """How many elements come first among those that differ only in `bits`."""
        return str((index ^ self._first(bits)).map(numbering(bits)))

    def totals(self, tiles: Tiles, layout: Layout, run: Bits, before: Tiles = ()) -> Tiles:
        """Combines along `run`. Each element of `before` but the first gets the total of those that precede it."""
        if run[0] in layout.lanes:
            return self._across_lanes(tiles, layout, run, before)
        p, rest, across_warps = self._p, layout.without(run), run[0] in layout.warps
        if across_warps:
            tiles = [exchange(p, next(self._slots), "partials", tile) for tile in tiles]
        totals = [p.declare("total", dtype, rest) for dtype in self._dtypes]
        with p.each(rest) as index:
            first, running = index ^ self._first(run), _at(totals, index)
            self._assign(running, _at(tiles, first))
            with p.code.loop(run, start=1) as step:
                is_own = f"{self.position(layout.first_element, run)} == {step.map(numbering(run))}"
                if before:
                    with p.code.when([is_own] if across_warps else []):
                        self._assign(_at(before, first ^ step), running)
                self.combine(running, running, _at(tiles, first ^ step))
        return totals

    def preceding(self, tiles: Tiles, layout: Layout, runs: list[Bits]) -> Tiles:
        """The exclusive scan, whose first element means nothing: identities are never mixed in."""
        p, run, later_runs = self._p, runs[0], runs[1:]
        before = [p.declare("before", dtype, layout, zero=True) for dtype in self._dtypes]
        totals = self.totals(tiles, layout, run, before)
        if later_runs:
            outer = self.preceding(totals, layout.without(run), later_runs)
            with p.each(layout) as index, p.code.when([self.position(index, sum(later_runs, ()))]):
                self._prepend(_at(outer, index), _at(before, index), index, run)
        return before

    def _across_lanes(self, tiles: Tiles, layout: Layout, run: Bits, before: Tiles) -> Tiles:
        p = self._p
        totals = [p.copy("total", dtype, tile, layout) for dtype, tile in zip(self._dtypes, tiles, strict=True)]
        members = f", lane_group<{p.layouts.threads}>()" * (p.layouts.threads < WARP_THREADS)
        with p.each(layout) as index:
            own = _at(totals, index)
            for done, bit in enumerate(run):
                shuffles = [f"lane_xor({total}, {1 << layout.lanes.index(bit)}{members})" for total in own]
                other = [p.code.constant("auto", "other", shuffle) for shuffle in shuffles]
                is_later = self.position(index, (bit,))
                if before:
                    with p.code.when([is_later]):
                        self._prepend(other, _at(before, index), index, run[:done])
                sides = (own, other) if self.commutes else _swapped_unless(is_later, other, own)
                self.combine(own, *sides)
        return totals

    def _prepend(self, earlier: Sequence[str], before: Sequence[str], index: Index, covered: Bits) -> None:
        """Combines `earlier` into `before`, which is empty for the first element along the bits it has `covered`."""
        if not covered:
            self._assign(before, earlier)
            return
        with self._p.code.block(f"if ({bare(self.position(index, covered))})"):
            self.combine(before, earlier, before)
        with self._p.code.block("else"):
            self._assign(before, earlier)

    def _first(self, bits: Bits) -> int:
        return union(bits) if self._reverse else 0

    def _assign(self, targets: Sequence[str], sources: Sequence[str]) -> None:
        self._p.code.line(", ".join(f"{a} = {bare(b)}" for a, b in zip(targets, sources, strict=True)) + ";")


def _swapped_unless(condition: str, left: Sequence[str], right: Sequence[str]) -> tuple[list[str], list[str]]:
    pairs = list(zip(left, right, strict=True))
    return [f"{condition} ? {a} : {b}" for a, b in pairs], [f"{condition} ? {b} : {a}" for a, b in pairs]


def _at(tiles: Tiles, index: Index) -> list[str]:
    return [tile.at(index) for tile in tiles]
