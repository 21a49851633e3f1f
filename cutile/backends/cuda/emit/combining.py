"""Lowerings of reductions and scans.

The bits of the axis fall into runs that select registers, lanes or warps. Each run is combined by the means of
its kind: in sequence, by butterfly shuffles, or after a pass through shared memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from cutile.backends.cuda import scalars
from cutile.backends.cuda.emit.code import bare
from cutile.backends.cuda.emit.emitter import Emitter, lower
from cutile.backends.cuda.emit.exchange import define, exchange
from cutile.backends.cuda.emit.held import Held, Registers, viewed
from cutile.backends.cuda.layouts.bits import Bits, Index, axis_bits, inverse, numbering, union
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.views import source_bits
from cutile.ir import Fn, ops

_COMMUTATIVE = frozenset({Fn.ADD, Fn.MUL, Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN, Fn.AND, Fn.OR, Fn.XOR})

Tiles = Sequence[Held]
"""One for each input of the op."""


@lower.register
def _reduce(op: ops.Reduce, e: Emitter) -> None:
    combiner, layout = _Combiner(op, e), e.layouts.of_inputs(op)
    bits = axis_bits(op.inputs[0].shape, op.axis)
    if combiner.commutes:
        bits = tuple(sorted(bits, key=lambda bit: _kind(layout, bit)))
    totals: Tiles = [e[value] for value in op.inputs]
    for run in _runs(layout, bits):
        totals, layout = combiner.totals(totals, layout, run), layout.without(run)
    to_source = source_bits(op)
    for result, total in zip(op.results, totals, strict=True):
        define(e, result, viewed(total, to_source), layout.map(inverse(to_source), result.type.size))


@lower.register
def _scan(op: ops.Scan, e: Emitter) -> None:
    combiner, layout = _Combiner(op, e), e.layouts.of_inputs(op)
    bits = axis_bits(op.inputs[0].shape, op.axis)
    results = [e.copy(r.name, r.dtype, e[value], layout) for r, value in zip(op.results, op.inputs, strict=True)]
    if bits:
        before = combiner.preceding(results, layout, _runs(layout, bits))
        with e.each(layout) as index, e.code.when([combiner.position(index, bits)]):
            combiner.combine(_at(results, index), _at(before, index), _at(results, index))
    for result, registers in zip(op.results, results, strict=True):
        define(e, result, registers, layout)


class _Combiner:
    def __init__(self, op: ops.Combine, e: Emitter) -> None:
        self._e, self._dtypes = e, [value.dtype for value in op.inputs]
        self._reverse = isinstance(op, ops.Scan) and op.reverse
        self._function = op.sole_function if op.sole_function and op.sole_function.fn in _COMMUTATIVE else None
        if not self._function:
            self._name = e.code.name("combine")
            self._define_lambda(op)

    @property
    def commutes(self) -> bool:
        return self._function is not None

    def _define_lambda(self, op: ops.Combine) -> None:
        e = self._e
        outputs = [e.code.name("both") for _ in op.inputs]
        parameters = [f"{scalars.c_type(dtype)}& {name}" for dtype, name in zip(self._dtypes, outputs, strict=True)]
        for position, argument in enumerate(op.body.arguments):
            e[argument] = Registers(e.code.name("left" if position < len(outputs) else "right"))
            parameters.append(f"{scalars.c_type(argument.dtype)} {e.scalar(argument)}")
        with e.code.block(f"const auto {self._name} = [&]({', '.join(parameters)})", "};"):
            e.run(op.body)
            self._assign(outputs, [e.scalar(value) for value in op.body.yields])

    def combine(self, into: Sequence[str], left: Sequence[str], right: Sequence[str]) -> None:
        if self._function:
            self._assign(into, [scalars.elementwise(self._function, [*left, *right])])
        else:
            self._e.code.line(f"{self._name}({', '.join(map(bare, (*into, *left, *right)))});")

    def position(self, index: Index, bits: Bits) -> str:
        """How many elements come first among those that differ only in `bits`."""
        return str((index ^ self._first(bits)).map(numbering(bits)))

    def totals(self, tiles: Tiles, layout: Layout, run: Bits, before: Tiles = ()) -> Tiles:
        """Combines along `run`. Each element of `before` but the first gets the total of those that precede it."""
        if run[0] in layout.lanes:
            return self._across_lanes(tiles, layout, run, before)
        e, rest, across_warps = self._e, layout.without(run), run[0] in layout.warps
        if across_warps:
            pairs = zip(self._dtypes, tiles, strict=True)
            tiles = [exchange(e, "partials", dtype, tile, layout, layout.gathering(run)) for dtype, tile in pairs]
        totals = [e.declare("total", dtype, rest) for dtype in self._dtypes]
        with e.each(rest) as index:
            first, running = index ^ self._first(run), _at(totals, index)
            self._assign(running, _at(tiles, first))
            with e.code.loop(run, start=1) as step:
                is_own = f"{self.position(layout.first_element, run)} == {step.map(numbering(run))}"
                if before:
                    with e.code.when([is_own] if across_warps else []):
                        self._assign(_at(before, first ^ step), running)
                self.combine(running, running, _at(tiles, first ^ step))
        return totals

    def preceding(self, tiles: Tiles, layout: Layout, runs: list[Bits]) -> Tiles:
        """The exclusive scan, whose first element means nothing: identities are never mixed in."""
        e, run, later_runs = self._e, runs[0], runs[1:]
        before = [e.declare("before", dtype, layout, zero=True) for dtype in self._dtypes]
        totals = self.totals(tiles, layout, run, before)
        if later_runs:
            outer = self.preceding(totals, layout.without(run), later_runs)
            with e.each(layout) as index, e.code.when([self.position(index, sum(later_runs, ()))]):
                self._prepend(_at(outer, index), _at(before, index), index, run)
        return before

    def _across_lanes(self, tiles: Tiles, layout: Layout, run: Bits, before: Tiles) -> Tiles:
        e = self._e
        totals = [e.copy("total", dtype, tile, layout) for dtype, tile in zip(self._dtypes, tiles, strict=True)]
        with e.each(layout) as index:
            own = _at(totals, index)
            for done, bit in enumerate(run):
                shuffles = [f"lane_xor({total}, {1 << layout.lanes.index(bit)})" for total in own]
                other = [e.code.constant("auto", "other", shuffle) for shuffle in shuffles]
                is_later = self.position(index, (bit,))
                if before:
                    with e.code.when([is_later]):
                        self._prepend(other, _at(before, index), index, run[:done])
                sides = (own, other) if self.commutes else _swapped_unless(is_later, other, own)
                self.combine(own, *sides)
        return totals

    def _prepend(self, earlier: Sequence[str], before: Sequence[str], index: Index, covered: Bits) -> None:
        """`before` is empty for the element that is first along the bits that it has `covered`."""
        if not covered:
            self._assign(before, earlier)
            return
        with self._e.code.block(f"if ({bare(self.position(index, covered))})"):
            self.combine(before, earlier, before)
        with self._e.code.block("else"):
            self._assign(before, earlier)

    def _first(self, bits: Bits) -> int:
        return union(bits) if self._reverse else 0

    def _assign(self, targets: Sequence[str], sources: Sequence[str]) -> None:
        self._e.code.line(", ".join(f"{a} = {bare(b)}" for a, b in zip(targets, sources, strict=True)) + ";")


def _swapped_unless(condition: str, left: Sequence[str], right: Sequence[str]) -> tuple[list[str], list[str]]:
    pairs = list(zip(left, right, strict=True))
    return [f"{condition} ? {a} : {b}" for a, b in pairs], [f"{condition} ? {b} : {a}" for a, b in pairs]


def _at(tiles: Tiles, index: Index) -> list[str]:
    return [tile.at(index) for tile in tiles]


def _kind(layout: Layout, bit: int) -> int:
    return 2 if bit in layout.warps else 1 if bit in layout.lanes else 0


def _runs(layout: Layout, bits: Bits) -> list[Bits]:
    return [tuple(run) for _, run in itertools.groupby(bits, lambda bit: _kind(layout, bit))]
