"""What passes may assume of an op without knowing its class. An op has a trait by inheriting from it."""

from __future__ import annotations

from cutile.ir.core import Block, Op, Value


class Positional(Op):
    """Each element of the one result follows from its position, scalar operands, and single elements of the others.

    Which elements those are does not depend on what any tile holds. So one element can be computed by itself.
    """


class Pointwise(Positional):
    """Each element of the result depends only on the operands' elements at the same position."""


class View(Positional):
    """The result shows the elements of `source` at other positions, and computes nothing."""

    SPECULATABLE = True

    source: Value

    def operands(self) -> list[Value]:
        return [self.source]


class ControlFlow(Op):
    """Runs its blocks some number of times, and passes values through them."""

    @property
    def steering(self) -> tuple[Value, ...]:
        """The scalars that decide how often each block runs."""
        raise NotImplementedError


class LoopLike(ControlFlow):
    """Repeats `body`. The carried values start as `initial`, and the results are their last values."""

    initial: tuple[Value, ...]
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    @property
    def carried(self) -> tuple[Value, ...]:
        """The body's arguments, apart from a counter."""
        return self.body.arguments

    @property
    def next_values(self) -> tuple[Value, ...]:
        """What the body yields, apart from whether to go on."""
        return self.body.yields
