"""Where ops and values sit in a kernel's nest of blocks, and what they depend on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from cutile.ir import Block, Op, Value, ops
from cutile.ir.rewriting import control_flow_edges

ControlFlow = ops.If | ops.For | ops.Loop


def steering_values(op: Op) -> tuple[Value, ...]:
    """What decides how often the blocks of an op run."""
    match op:
        case ops.If():
            return (op.condition,)
        case ops.For():
            return op.start, op.stop, op.step
        case ops.Loop():
            return (op.again,)
    return ()


def inputs_of(op: Op) -> set[Value]:
    """All that an op uses, in its blocks too."""
    inside = (value for block in op.blocks for value in (*block.yields, *(v for o in block.ops for v in inputs_of(o))))
    return {*op.operands(), *inside}


class Structure:
    """A snapshot of a body. Ops can be queued for insertion, which happens all at once in `commit`."""

    def __init__(self, body: Block) -> None:
        self.block_of: dict[Op | Value, Block] = {}
        self._body = body
        self._owner: dict[Block, Op] = {}
        self._inputs: dict[Value, list[Value]] = defaultdict(list)
        self._queued: dict[Block, dict[Op | None, list[Op]]] = defaultdict(lambda: defaultdict(list))
        self._survey(body)

    def _survey(self, block: Block) -> None:
        self.block_of.update(dict.fromkeys(block.arguments, block))
        for op in block.ops:
            self.block_of.update(dict.fromkeys((op, *op.results), block))
            for source, target in control_flow_edges(op):
                self._inputs[target].append(source)
            for inner in op.blocks:
                self._owner[inner] = op
                self._survey(inner)

    def enclosing(self, op: Op) -> Iterator[Op]:
        """The ops around this one, innermost first."""
        while owner := self._owner.get(self.block_of[op]):
            yield owner
            op = owner

    def loops_around(self, op: Op) -> list[Op]:
        return [owner for owner in self.enclosing(op) if isinstance(owner, ops.For | ops.Loop)]

    def dependencies(self, values: Iterable[Value] = (), of_ops: Iterable[Op] = ()) -> set[Op | Value]:
        """These, and every op and value that decides what they give or whether they run."""
        found: set[Op | Value] = set()
        pending: list[Op | Value] = [*values, *of_ops]
        while pending:
            item = pending.pop()
            if item in found:
                continue
            found.add(item)
            if isinstance(item, Value):
                pending += [*self._inputs.get(item, ()), *filter(None, [item.producer])]
            else:
                pending += steering_values(item) if isinstance(item, ControlFlow) else item.operands()
            if owner := self._owner.get(self.block_of.get(item, self._body)):
                pending.append(owner)
        return found

    def insert_before(self, user: Op | Block, new: Op, level_of: Op | Value | None = None) -> None:
        """Before an op, or the yields of a block; or, with `level_of`, before what holds that at this outer level."""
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
