"""Which loads the producer may run ahead of the rest of the kernel, and which of them it should."""

from __future__ import annotations

from cutile.backends.cuda.cuda_ops import Product
from cutile.backends.cuda.structure import Structure
from cutile.backends.cuda.synchronization import observed_acquires
from cutile.base.enums import MemoryOrder
from cutile.ir import ControlFlow, Effect, Kernel, Op, Value, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.dependencies import Dependencies

Read = ops.Load | ops.Gather


class Lookahead:
    def __init__(self, kernel: Kernel) -> None:
        self._structure, self._dependencies = Structure(kernel.body), Dependencies(kernel.body)
        self._aliasing = Aliasing(kernel)
        self._position = {op: position for position, op in enumerate(kernel.body.walk())}
        self._acquires = observed_acquires(kernel)

    def obstacle(self, load: ops.Access) -> str:
        """Why the load must wait for its turn, or nothing. The producer repeats all that its position depends on."""
        if load.array.dtype.bitwidth < 8:
            return "its elements are narrower than a byte"
        needed = (node for node in self._dependencies.needed_by([load]) if isinstance(node, Op))
        for op in sorted(needed, key=self._position.__getitem__, reverse=True):
            subject = "it" if op is load else "its position"
            if isinstance(op, ops.Mma | Product) or (isinstance(op, ops.Combine) and op.depends_on_order):
                return "its position depends on a product or a sum of floats"
            if isinstance(op, ops.Access):
                if op.order is not MemoryOrder.WEAK or Effect.WRITE in op.effect or self._follows_acquire(op):
                    return f"{subject} is ordered against other blocks"
                if not (self._precedes_writes(op) if op is load else self._aliasing.is_read_only(op)):
                    return f"{subject} reads an array that the kernel writes"
            elif op.effect & ~Effect.READ:
                return "its position depends on an op with an effect"
        return ""

    def loads_beside_products(self) -> list[Read]:
        """The loads that a product repeatedly waits for: those in its innermost loop, and in any that feed it."""
        structure, everything = self._structure, self._position
        products = [op for op in everything if isinstance(op, ops.Mma)]
        reads = [op for op in everything if isinstance(op, Read)]
        loops = {structure.innermost_loop(op) for op in products}
        feeding = self._dependencies.needed_by(operand for op in products for operand in (op.a, op.b))
        positions = self.needed_by_producer()
        in_loops = ((op, loop) for op in reads if op not in positions and (loop := structure.innermost_loop(op)))
        return [op for op, loop in in_loops if loop in loops or op in feeding]

    def needed_by_producer(self) -> set[Op | Value]:
        """All that gives a load's position or steers control flow. The producer cannot take that from a ring."""
        positions = (value for op in self._position if isinstance(op, Read) for value in op.operands())
        steering = (value for op in self._position if isinstance(op, ControlFlow) for value in op.steering)
        return self._dependencies.needed_by([*positions, *steering])

    def _precedes_writes(self, load: ops.Access) -> bool:
        """Whether every write that may reach what the load reads comes after it, and never before it again."""
        sets, loops = self._aliasing.alias_sets(load), set(self._structure.loops_around(load))
        writes = (op for array, each in self._aliasing.writes.items() if array.alias_set in sets for op in each)
        return all(
            self._position[op] > self._position[load] and loops.isdisjoint(self._structure.enclosing(op))
            for op in writes
        )

    def _follows_acquire(self, op: Op) -> bool:
        loops = set(self._structure.loops_around(op))
        return any(
            self._position[acquire] < self._position[op] or loops.intersection(self._structure.loops_around(acquire))
            for acquire in self._acquires
        )
