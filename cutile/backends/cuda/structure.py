"""Where ops and values sit in a kernel's nest of blocks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import UnionType

from cutile.ir import Block, Kernel, LoopLike, Op, Value, ops
from cutile.ir.rewriting import control_flow_edges

_MAX_TWICE_COMPILED_OPS = 600


def may_compile_twice(kernel: Kernel) -> bool:
    """Whether a kernel is short enough that a second version of it is worth the compile time."""
    return sum(1 for _ in kernel.body.walk()) <= _MAX_TWICE_COMPILED_OPS


def contains(block: Block, kind: type[Op] | UnionType) -> bool:
    """Whether a block has an op of this class, at any depth."""
    return any(isinstance(op, kind) for op in block.walk())


def largest_tile(body: Block) -> tuple[int, Op | None]:
    """The elements of the largest tile that any op gives, and the first such op."""
    sizes = ((result.type.size, op) for op in body.walk() for result in op.results)
    return max(sizes, key=lambda pair: pair[0], default=(1, None))


def inputs_of(op: Op) -> set[Value]:
    """All that an op uses, in its blocks too."""
    inside = (value for block in op.blocks for value in (*block.yields, *(v for o in block.ops for v in inputs_of(o))))
    return {*op.operands(), *inside}


def within(op: Op) -> Iterator[Op]:
    """An op, and all the ops in its blocks."""
    return Block(ops=[op]).walk()


def with_producers(among: Sequence[Op], wanted: Iterable[Op | Value]) -> list[Op]:
    """The ops of `among` that are wanted, that give a wanted value, or that feed such an op; in their order."""
    needed, found = set(wanted), []
    for op in reversed(among):
        if op in needed or not needed.isdisjoint(op.results):
            found.append(op)
            needed |= inputs_of(op)
    return found[::-1]


def computed_from(body: Block, is_source: Callable[[Op], bool]) -> set[Value]:
    """The results of some ops, and all that is computed from those in registers, within one iteration."""
    found: set[Value] = set()

    def visit(block: Block) -> None:
        for op in block.ops:
            for inner in op.blocks:
                visit(inner)
            found.update(target for source, target in control_flow_edges(op) if source in found)
            if is_source(op) or (not isinstance(op, ops.Access) and found.intersection(op.operands())):
                found.update(op.results)

    visit(body)
    return found


class Structure:
    """A snapshot of a body. Ops can be queued for insertion, which happens all at once in `commit`."""

    def __init__(self, body: Block) -> None:
        self.block_of: dict[Op | Value, Block] = {}
        self._body = body
        self._owner: dict[Block, Op] = {}
        self._queued: dict[Block, dict[Op | None, list[Op]]] = defaultdict(lambda: defaultdict(list))
        self._survey(body)

    def _survey(self, block: Block) -> None:
        self.block_of.update(dict.fromkeys(block.arguments, block))
        for op in block.ops:
            self.block_of[op] = block
            for result in op.results:
                self.block_of[result] = block
            for inner in op.blocks:
                self._owner[inner] = op
                self._survey(inner)

    def enclosing(self, item: Op | Value) -> Iterator[Op]:
        """The ops around an op or a value's definition, innermost first."""
        while owner := self._owner.get(self.block_of.get(item, self._body)):
            yield owner
            item = owner

    def loops_around(self, item: Op | Value) -> list[LoopLike]:
        return [owner for owner in self.enclosing(item) if isinstance(owner, LoopLike)]

    def innermost_loop(self, item: Op | Value) -> LoopLike | None:
        return next(iter(self.loops_around(item)), None)

    def loops_that_move(self, access: ops.Access) -> list[LoopLike]:
        """The loops around an access that may give it another array in each iteration, such as a sliding slice."""
        placing = (value for value in (access.array.pointer, *access.array.strides) if ops.constant_of(value) is None)
        defining = {loop for value in placing for loop in self.loops_around(value)}
        return [loop for loop in self.loops_around(access) if loop in defining]

    def insert_before(self, user: Op | Block, new: Op, level_of: Op | Value | None = None) -> None:
        """Queues `new` before an op, or before the yields of a block.

        With `level_of`, it goes in the block which defines that, before whatever there holds the user.
        """
        block, anchor = (user, None) if isinstance(user, Block) else (self.block_of[user], user)
        while level_of and block is not self.block_of.get(level_of, self._body):
            anchor = self._owner[block]
            block = self.block_of[anchor]
        self._queued[block][anchor].append(new)

    def commit(self) -> None:
        for block, queued in self._queued.items():
            merged = [each for op in block.ops for each in (*queued.get(op, ()), op)]
            block.ops = merged + queued.get(None, [])
        self._queued.clear()
