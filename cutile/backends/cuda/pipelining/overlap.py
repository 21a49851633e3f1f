"""Lets the products of a loop that only accumulates run on while the next iteration's are issued.

    for k:                               for k:  (carries `running`, at first false)
        x = ring_wait                        x = ring_wait
        acc = product(x, acc)      =>        acc = product(x, acc)
                                             wgmma_wait pending=1
                                             if running: ring_release age=1
                                             running = true
                                         acc = wgmma_wait acc
                                         if running: ring_release

The products may lie anywhere in a nest of loops and branches, as long as they share one block.
"""

from __future__ import annotations

import copy
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

from cutile.backends.cuda.cuda_ops import Product, RingWait, WgmmaWait, WriteShared, release_of
from cutile.backends.cuda.decisions import Declined
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.structure import within
from cutile.base.dtypes import bool_
from cutile.ir import Block, Builder, ControlFlow, LoopLike, Op, TileType, Value, ops
from cutile.ir.rewriting import all_blocks, control_flow_edges


@dataclass(frozen=True)
class Overlap:
    CHOICE: ClassVar[str] = "products overlap the next iteration"

    loop: LoopLike
    products: list[Product]
    site: Block  # that holds them
    waits: list[RingWait]  # for their operands
    slots: list[int]  # of the loop's carried values, for the accumulators

    @staticmethod
    def of(loop: LoopLike, products: list[Product], plan: Plan) -> Overlap:
        inside = list(loop.body.walk())
        site = next(block for block in all_blocks(loop.body) if products[0] in block.ops)
        if not set(products) <= set(site.ops):
            raise Declined("its products are in different branches or loops")
        if not all(product.a_layout for product in products) or any(isinstance(op, WriteShared) for op in inside):
            raise Declined("an operand passes through registers in the loop")
        slots = _accumulator_slots(loop, products)
        buffers = {buffer for product in products for buffer in product.buffers}
        waits = [op for op in inside if isinstance(op, RingWait) and op.result in buffers]
        rings = Counter(op.ring for op in inside if isinstance(op, RingWait))
        if any(wait not in site.ops or rings[wait.ring] > 1 for wait in waits):
            raise Declined("an operand is loaded in another branch or loop than its product")
        if waits and (not plan.overlap or plan.stages < 2):
            raise Declined("two stages do not fit in shared memory")
        return Overlap(loop, products, site, waits, slots)

    def apply(self, builder: Builder, scheduled: set[Op]) -> list[Value]:
        scheduled.update(self.products, self.waits)
        for wait in self.waits:
            wait.outlives_iteration = True
        loop, idle = copy.copy(self.loop), builder.constant(False, bool_)
        loop.define(*(Value(result.type, result.name) for result in loop.results))
        builder.block.ops.append(loop)
        running = self._carry_flag(builder, loop, idle)

        results = list(loop.results[:-1])
        own = {wait.result for wait in self.waits}
        outer = tuple(buffer for product in self.products for buffer in product.buffers if buffer not in own)
        accumulators = tuple(results[slot] for slot in self.slots)
        awaited = builder.add(WgmmaWait(accumulators, outer), *(value.type for value in accumulators))
        for slot, value in zip(self.slots, awaited, strict=True):
            results[slot] = value
        self._release_if(builder, running, age=0)
        return results

    def _carry_flag(self, builder: Builder, op: Op, running: Value) -> Value:
        """Threads "a product is running" through a loop or branch around the site, and gives it as it is afterwards."""
        if isinstance(op, LoopLike):
            op.initial += (running,)
            running = Value(TileType(bool_), "running")
            op.body.arguments += (running,)
        for block in op.blocks:
            after = running
            if block is self.site:
                with builder.inside(block):
                    builder.add(WgmmaWait((), (), len(self.products)))
                    self._release_if(builder, running, age=1)
                    after = builder.constant(True, bool_)
            elif around := next((inner for inner in block.ops if self.products[0] in within(inner)), None):
                after = self._carry_flag(builder, around, running)
            block.yields += (after,)
        op.define(*op.results, Value(TileType(bool_), "running"))
        return op.results[-1]

    def _release_if(self, builder: Builder, condition: Value, age: int) -> None:
        builder.add(ops.If(condition, Block(ops=[release_of(wait, age) for wait in self.waits]), Block()))


def _accumulator_slots(loop: LoopLike, products: list[Product]) -> list[int]:
    """Requires that each accumulator stays in one carried value, and that nothing but its products touches it."""
    nest = [op for op in loop.body.walk() if isinstance(op, ControlFlow)]
    edges = [edge for op in nest for edge in control_flow_edges(op)]
    edges += [*zip(loop.next_values, loop.carried, strict=True), *((op.acc, op.result) for op in products)]
    others = {
        value for op in loop.body.walk() if op not in (*nest, *products) for value in (*op.operands(), *op.results)
    }
    slots = []
    for product in products:
        web = {product.result}
        while joined := {value for edge in edges if web.intersection(edge) for value in edge} - web:
            web |= joined
        value_lists = [
            loop.carried,
            *(op.results for op in nest),
            *(op.carried for op in nest if isinstance(op, LoopLike)),
        ]
        is_linear = all(sum(value in web for value in values) <= 1 for values in value_lists)
        users = Counter(op.acc for op in products if op.acc in web)
        defined_inside = {v for op in (*nest, *products) for v in op.results}.union(*value_lists)
        if web & others or not is_linear or not web <= defined_inside or max(users.values()) > 1:
            raise Declined("the loop does more with a product than accumulate it")
        slots += [slot for slot, carried in enumerate(loop.carried) if carried in web]
    return list(dict.fromkeys(slots))
