"""Computes from a loop's counter the integers that the loop advances by a fixed amount (induction variables).

    for i in range(0, n, 64):                 for i in range(0, n, 64):
        use(offsets); offsets += 128    ->        use(first_offsets + i * 2)

Assumes valid IR. Guarantees that no result changes. Iterations then no longer depend on one another through such a
value, so their loads can run ahead or elsewhere. Declines where that would take a division by a run-time step.
"""

from __future__ import annotations

from cutile.base.dtypes import unsigned_of_width, wrap_integer
from cutile.ir import Block, Builder, Fn, Value, ops
from cutile.ir.rewriting import substitute, values_inside


def close_induction_variables(block: Block) -> None:
    for loop in [op for op in block.walk() if isinstance(op, ops.For)]:
        inside = values_inside(loop)
        builder, closed = Builder(Block(), loop.location), {}
        for carried, initial, following in zip(loop.carried, loop.initial, loop.next_values, strict=True):
            match following.producer:
                case ops.Elementwise(Fn.ADD | Fn.SUB as fn, (a, b)) if carried.dtype.is_integer and (
                    a is carried or (b is carried and fn is Fn.ADD)
                ):
                    amount = ops.unviewed(b if a is carried else a)
                    is_fixed = amount.type.size == 1 and amount not in inside
                    if (is_fixed or ops.constant_of(amount) is not None) and (total := _advance(builder, loop, amount)):
                        closed[carried] = builder.apply(fn, initial, builder.broadcast(total, carried.shape))
        if closed:
            substitute(loop.body, closed)
            loop.body.ops[:0] = builder.block.ops


def _advance(builder: Builder, loop: ops.For, amount: Value) -> Value | None:
    """The sum of `amount` over the iterations before the current one."""
    step, number, dtype = ops.constant_of(loop.step), ops.constant_of(amount), amount.dtype
    if step is None and amount is not loop.step:
        return None
    distance = builder.cast(
        builder.apply(Fn.SUB, loop.counter, loop.start), unsigned_of_width(loop.step.dtype.bitwidth)
    )
    if step is None:
        return builder.cast(distance, dtype)
    if number is not None and number % step == 0:
        return builder.apply(Fn.MUL, builder.cast(distance, dtype), wrap_integer(int(number // step), dtype))
    trips = builder.cast(builder.apply(Fn.FLOORDIV, distance, step), dtype)
    return builder.apply(Fn.MUL, trips, builder.reshape(amount, ()) if number is None else number)
