"""All that is decided about a kernel before its code is written."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from cutile.backends.cpu.fusion import Fusion
from cutile.backends.cpu.llvm.machine import Machine
from cutile.backends.host.ownership import ArrayArgument, Ownership
from cutile.backends.host.polling import Polling, polling_of
from cutile.base.dtypes import DType
from cutile.base.enums import MemoryOrder
from cutile.ir import AtomicFn, Block, Effect, Kernel, LoopLike, Op, Positional, Value, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.rewriting import use_counts

_MAX_TALLIES = 64
_FEW_ROWS = 2
_SMALL_TILE_VECTORS = 2
_GUESSED_ITERATIONS = 16
_PRODUCTS_PER_UNIT = 8
_ELEMENTS_PER_NS = 8


class Tally(NamedTuple):
    """An array that the kernel only adds to. Each thread may add to a copy, and add that when it is done."""

    argument: ArrayArgument
    dtype: DType
    updates_per_block: int  # a guess


class Plan:
    def __init__(self, kernel: Kernel, machine: Machine) -> None:
        self.aliasing, self.ownership = Aliasing(kernel), Ownership(kernel)
        self._machine = machine
        self.uses = use_counts(kernel.body)
        accesses = [op for op in kernel.body.walk() if isinstance(op, ops.Access)]
        self.synchronises = any(op.order is not MemoryOrder.WEAK for op in accesses)
        # What an acquire finds may give the block a turn at memory that another launch writes.
        self._takes_turns = any(op.acquires and self.uses[op.result] for op in accesses)
        self.waits: dict[ops.Loop, Polling] = {}
        """The loops that may wait for another block."""
        for op in kernel.body.walk():
            if isinstance(op, ops.Loop) and (polling := polling_of(op)) and self._may_wait(polling):
                self.waits[op] = polling
        self.tallies = [] if self.waits or self._takes_turns else self._find_tallies(kernel.body, accesses)
        products = (op for op in kernel.body.walk() if isinstance(op, ops.Mma))
        self.left_transposed = {op.b for op in products if self.uses[op.b] == 1 and self._takes_dots(op)}
        """The right factors that are read once, which would not repay transposing them."""
        self.fusion = Fusion(kernel.body, lambda op: self.may_read_later(op) and self.goes_by_elements(op))

    def may_read_later(self, op: ops.Access) -> bool:
        """Whether the access would find the same at any later point of the block."""
        return op.effect is Effect.READ and self.aliasing.is_read_only(op) and not (self._takes_turns or self.waits)

    def goes_by_elements(self, op: ops.Access) -> bool:
        """Whether each element is checked against the bounds, and not the tile as a whole."""
        if not isinstance(op, ops.TileAccess) or op.order is not MemoryOrder.WEAK or op.array.dtype.bitwidth < 8:
            return True
        size = ops.tile_of(op).type.size
        return size <= _SMALL_TILE_VECTORS * self._machine.lanes

    def is_loaded(self, tile: Value) -> bool:
        """Whether a tile's elements may follow from those of another that was read from memory."""
        pending, seen = [tile], set()
        while pending:
            if (value := pending.pop()) not in seen and value.type.size > 1:
                if not isinstance(value.producer, Positional):
                    return True
                seen.add(value)
                pending += value.producer.operands()
        return False

    def _takes_dots(self, op: ops.Mma) -> bool:
        return op.a.shape[-2] <= _FEW_ROWS and op.a.shape[-1] % self._machine.lanes == 0

    def _may_wait(self, polling: Polling) -> bool:
        """A search through memory that nobody changes does not."""
        is_search = all(op.effect is Effect.READ and self.aliasing.is_read_only(op) for op in polling.accesses)
        return not (is_search and polling.mattering)

    def _find_tallies(self, body: Block, accesses: list[ops.Access]) -> list[Tally]:
        by_alias_set: dict[int, list[ops.Access]] = defaultdict(list)
        for op in accesses:
            for alias_set in self.aliasing.alias_sets(op):
                by_alias_set[alias_set].append(op)
        in_loops = {inner for op in body.walk() if isinstance(op, LoopLike) for inner in op.body.walk()}
        tallies = []
        for group in by_alias_set.values():
            if all(self._only_counts(op) and op.array.pointer is group[0].array.pointer for op in group):
                updates = sum(op.result.type.size * (_GUESSED_ITERATIONS if op in in_loops else 1) for op in group)
                tallies.append(Tally(self.ownership.arrays[group[0].array.pointer], group[0].array.dtype, updates))
        # Any other release must publish the additions before it.
        tallied = {tally.argument.pointer.value for tally in tallies}
        if any(op.releases and op.array.pointer not in tallied for op in accesses):
            return []
        return tallies[:_MAX_TALLIES]

    def _only_counts(self, op: ops.Access) -> bool:
        dtype = op.array.dtype
        adds = isinstance(op, ops.Atomic) and op.fn is AtomicFn.ADD and dtype.bitwidth >= 32
        return adds and not self.uses[op.result] and self.ownership.is_whole_argument(op.array)


def last_uses(block: Block) -> dict[Value, int]:
    """For each value that the block uses at any depth, the position of the last op that does; yields come after all."""
    positions: dict[Value, int] = {}
    for position, op in enumerate(block.ops):
        positions.update(dict.fromkeys(op.operands(), position))
        for inner in op.blocks:
            positions.update(dict.fromkeys(use_counts(inner), position))
    return positions | dict.fromkeys(block.yields, len(block.ops))


def work_in(block: Block) -> int:
    """About the nanoseconds that one pass takes, with a single iteration of each inner loop."""
    return 1 + sum(map(_size_of, block.walk())) // _ELEMENTS_PER_NS


def work_of(op: Op) -> int:
    """Likewise, without the blocks inside it."""
    return _size_of(op) // _ELEMENTS_PER_NS


def _size_of(op: Op) -> int:
    if isinstance(op, ops.Mma):
        return math.prod((*op.acc.shape, op.a.shape[-1])) // _PRODUCTS_PER_UNIT
    return max((value.type.size for value in (*op.operands(), *op.results)), default=1)
