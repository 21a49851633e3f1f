"""Visits a kernel in order, knows the edges of each tile, and masks tiles on request."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import ChainMap, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from cutile.ir import Block, Builder, Fn, Kernel, LoopLike, Op, Value, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.rewriting import Substitution
from cutile.passes.absence.accumulations import Accumulations, Update
from cutile.passes.absence.edges import Edge, Edges, mask_of, zero_bits

_MAX_EDGES = 8  # of one tile; branches can double their number

Kind = tuple[frozenset[int], int]
"""The `across` and `depth` of edges that can be merged into one."""


@dataclass
class Findings:
    """What earlier visits learned too late to use. Ops go by their numbers, which are the same in every copy."""

    carried: dict[tuple[int, int], dict[Kind, set[int]]] = field(default_factory=lambda: defaultdict(dict))
    """By loop and slot: the kinds of edges that the value has, and the axes along which each varies."""
    moving: set[tuple[int, frozenset[int]]] = field(default_factory=set)
    """The steps of unrolled loops, with the `across` of those edges of their terms that differ between iterations."""

    def __len__(self) -> int:
        return len(self.moving) + sum(1 + len(axes) for kinds in self.carried.values() for axes in kinds.values())


class Tracker:
    def __init__(self, kernel: Kernel, accumulations: Accumulations, findings: Findings, *, explicit: bool) -> None:
        self.accumulations, self.findings = accumulations, findings
        self.divisors = {parameter.value: parameter.divisible_by for parameter in kernel.parameters}
        self.build = Builder(Block())
        self.numbers: dict[Op, int] = {}
        self.loop_depth = 0
        self.has_changed = False
        self.in_scope: ChainMap[Hashable, Value] = ChainMap()  # values that were built once and can serve again
        self._explicit, self._aliasing = explicit, Aliasing(kernel)
        self._edges: dict[Value, Edges] = {}
        self._renamed: Substitution = {}
        self._sites: dict[Value, Block] = {}  # ops that are added there run right after the value is defined
        self._depths: dict[Value, int] = {}
        self._first_twins: dict[Hashable, Value] = {}
        self._twins: Substitution = {}
        self._masked: dict[Hashable, Value] = {}
        self._term_edges: dict[Op, set[Edge]] = defaultdict(set)

    # Visiting

    def visit_kernel(self, body: Block) -> None:
        self.numbers = {op: number for number, op in enumerate(body.walk())}
        self.visit(body)
        for starts_afresh, iterations in self.accumulations.unrolled_chains:
            self._find_moving(iterations, is_peeled=len(iterations) == 1 and not starts_afresh)
        for repeats in self.accumulations.repeats:
            self._find_moving([[op] for op in repeats], is_peeled=False)

    def _find_moving(self, iterations: list[list[Op]], *, is_peeled: bool) -> None:
        """Notes the axes with an edge that not every iteration has.

        All edges across them then count as moving: the first iteration's reaches each term that reads the accumulator.
        """

        def edges_of(op: Op) -> set[Edge]:
            return {dataclasses.replace(edge, present=self.twin_of(edge.present)) for edge in self._term_edges[op]}

        edges = [set[Edge]().union(*map(edges_of, steps)) for steps in iterations]
        staying = set.intersection(*edges) if edges and not is_peeled else set()
        axes = {edge.across for edge in set[Edge]().union(*edges) - staying}
        for op in itertools.chain(*iterations):
            self.findings.moving |= {(self.numbers[op], edge.across) for edge in edges_of(op) if edge.across in axes}

    def visit(self, block: Block, *, of: Op | None = None) -> None:
        """Applies the rules to the ops of a block, which belongs to the op `of`."""
        outer = self.build, self.in_scope, self.loop_depth
        self.in_scope, self.loop_depth = self.in_scope.new_child(), self.loop_depth + isinstance(of, LoopLike)
        sites = [Block()]
        self._define(block.arguments, sites[0], self.loop_depth)
        for op in block.ops:
            op.replace_operands(self.current)
            sites.append(Block())
            self.build = Builder(sites[-1], op.location)
            self._define(op.results, sites[-1], self._depth_of_op(op))
            self._find_twin(op)
            track(op, self)
            for update in self.accumulations.updates.get(op, ()):
                self._keep_old_lanes(update)
        block.ops = [op for site in sites for op in site.ops]
        block.yields = tuple(map(self.current, block.yields))
        self.build, self.in_scope, self.loop_depth = outer

    def keep(self, op: Op) -> None:
        """Every rule calls this once, unless it replaces its op."""
        self.build.block.ops.append(op)

    def replace(self, old: Value, new: Value) -> None:
        self.has_changed, self._renamed[old] = True, new
        if new not in self._sites:
            self._define([new], self.build.block, self.depth_of(old))

    def current(self, value: Value) -> Value:
        return self._renamed.get(value, value)

    def _keep_old_lanes(self, update: Update) -> None:
        """Beyond the edges that move with its loop, an updated variable stays as it was."""
        old, new = self.current(update.old), self.current(update.new)
        if update.loop_depth:
            moving = skipped = [edge for edge in self[new] if edge.depth >= update.loop_depth]
        else:
            of_terms = [edge for term in update.terms for edge in self[self.current(term)]]
            axes = {edge.across for edge in self.moving_edges(update.end, of_terms)}
            moving = [edge for edge in self[new] if edge.across in axes]
            skipped = list(self[new]) if update.end in self.accumulations.lone else moving
        if all(edge in self[old] for edge in skipped):
            return
        last = self.current(update.chosen)
        if ragged := [edge for edge in self[last] if edge not in self[old]]:  # a branch may choose a term, too
            last = self.build.apply(Fn.SELECT, self.present(last, ragged), last, old)
        present = mask_of(self.build, skipped, len(new.shape))
        kept = self.build.apply(Fn.SELECT, self.build.broadcast(present, new.shape), new, last)
        self.replace(update.new, kept)
        inherited = (edge if edge in self[new] else edge.unless(self.build, present) for edge in self[old])
        self[kept] = dict.fromkeys([*(edge for edge in self[new] if edge not in moving), *inherited])

    def _define(self, values: Iterable[Value], site: Block, depth: int) -> None:
        for value in values:
            self._sites[value], self._depths[value] = site, depth

    def _depth_of_op(self, op: Op) -> int:
        inner_ops = [op, *(inner for block in op.blocks for inner in block.walk())]
        if any(isinstance(inner, ops.Access) and not self._aliasing.is_read_only(inner) for inner in inner_ops):
            return self.loop_depth
        yields = (value for inner in inner_ops for block in inner.blocks for value in block.yields)
        inputs = itertools.chain(yields, *(inner.operands() for inner in inner_ops))
        return max((self.depth_of(self.current(value)) for value in inputs), default=0)

    def _find_twin(self, op: Op) -> None:
        if len(op.results) != 1 or op.result.type.size > 1 or op.blocks:
            return
        if not op.effect or (isinstance(op, ops.Access) and self._aliasing.is_read_only(op)):
            like = dataclasses.replace(op)
            like.replace_operands(self.twin_of)
            fields = [repr(op.value)] if isinstance(op, ops.Constant) else like.fields().values()  # -0 is not 0
            self.note_twin((type(op), op.result.type, *fields), op.result)

    def note_twin(self, how_computed: Hashable, value: Value) -> None:
        self._twins[value] = self._first_twins.setdefault(how_computed, value)

    # What is known of a value

    def __getitem__(self, tile: Value) -> Edges:
        return self._edges.get(tile, {})

    def __setitem__(self, tile: Value, edges: Edges) -> None:
        edges = {edge: fill for edge, fill in edges.items() if edge.across}
        if len(edges) > _MAX_EDGES:
            rank = len(tile.shape)
            kinds = by_kind(edges).items()
            edges = {Edge.of_mask(self.build, mask_of(self.build, alike, rank), *kind): None for kind, alike in kinds}
        self._edges[tile] = edges

    def depth_of(self, value: Value) -> int:
        """Of the innermost loop in which the value may change."""
        return self._depths.get(value, 0)

    def twin_of(self, value: Value) -> Value:
        """The first scalar, or mask of a load, that was computed in the same way. It may be out of scope."""
        return self._twins.get(value, value)

    def moving_edges(self, op: Op, edges: Collection[Edge]) -> list[Edge]:
        """If the op accumulates, those edges of its term that move from one iteration to the next."""
        step, number = self.accumulations.steps.get(op), self.numbers[op]
        self._term_edges[op].update(edges)
        return [e for e in edges if (step and e.depth >= step.loop_depth) or (number, e.across) in self.findings.moving]

    # Masking

    def needed(self, tile: Value, edges: Iterable[Edge], filler: bool | int | float) -> Sequence[Edge]:
        """The edges beyond which the tile may hold something other than `filler`."""
        return tuple(edge for edge in edges if self._explicit or self[tile].get(edge) != filler)

    def needs_mask(self, tile: Value, edge: Edge) -> bool:
        """Where any known value would do beyond the edge."""
        return self._explicit or self[tile][edge] is None

    def present(self, tile: Value, edges: Iterable[Edge]) -> Value:
        return self.build.broadcast(mask_of(self.build, edges, len(tile.shape)), tile.shape)

    def masked(self, tile: Value, edges: Iterable[Edge], filler: bool | int | float) -> Value:
        """The tile with `filler` beyond these edges. It is made where the tile is, which may be outside a loop."""
        if not (edges := self.needed(tile, edges, filler)):
            return tile
        if not all(edge in self[tile] for edge in edges):
            return self._mask(self.build, tile, edges, filler)
        if (key := (tile, frozenset(edges), filler)) not in self._masked:
            self._masked[key] = self._mask(Builder(self._sites[tile], self.build.location), tile, edges, filler)
        return self._masked[key]

    def _mask(self, build: Builder, tile: Value, edges: Sequence[Edge], filler: bool | int | float) -> Value:
        self.has_changed = True
        op = tile.producer
        if (
            isinstance(op, ops.Cast)
            and filler == zero_bits(op.source.dtype) == 0
            and set(edges) <= set(self[op.source])
        ):
            # Then a sum of `p` and a product of `p.astype(...)` share one mask.
            return build.cast(self.masked(op.source, edges, 0), tile.dtype, op.rounding)
        present = build.broadcast(mask_of(build, edges, len(tile.shape)), tile.shape)
        if build.block is not self._sites.get(tile):  # a gather that is repeated any later could follow a write
            op = None
        if isinstance(op, ops.Gather) and op.padding and ops.constant_of(op.padding) == filler and not op.acquires:
            # It stays a gather, which a product's pipeline can run ahead.
            mask = build.apply(Fn.AND, op.mask, present) if op.mask else present
            masked = build.value(dataclasses.replace(op, mask=mask), tile.dtype, tile.shape)
        else:
            masked = build.apply(Fn.SELECT, present, tile, filler)
        masked.name = tile.name
        return masked


def by_kind(edges: Iterable[Edge]) -> dict[Kind, list[Edge]]:
    kinds = defaultdict(list)
    for edge in edges:
        kinds[edge.across, edge.depth].append(edge)
    return kinds


@functools.singledispatch
def track(op: Op, t: Tracker) -> None:
    """Keeps an op, masks its operands if it combines lanes, and gives its results their edges.

    An op with no rule of its own works element by element, unless it touches memory.
    """
    t.keep(op)
    for result in () if op.effect else op.results:
        t[result] = {edge: None for operand in op.operands() if operand.shape == result.shape for edge in t[operand]}
