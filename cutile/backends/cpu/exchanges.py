"""Turns the exchanges of sorting networks into shuffles.

An element finds its partner as `x ^ broadcast(reduce(XOR, pairs of x))`, which suits a GPU. Here that would be three
passes through memory, while `x[position ^ distance]` is one load.
"""

from __future__ import annotations

import math

from cutile.backends.cpu.tiles import dense_strides
from cutile.ir import Block, Builder, Fn, Op, Value, ops
from cutile.ir.rewriting import rewrite
from cutile.passes.dead_code import remove_dead_code


def shuffle_exchanges(body: Block) -> None:
    rewrite(body, _as_take)
    remove_dead_code(body)


def _as_take(builder: Builder, op: Op) -> Value | None:
    if not (isinstance(op, ops.Elementwise) and op.fn is Fn.XOR):
        return None
    for own, both in (op.inputs, op.inputs[::-1]):
        if (apart := _partners_apart(own, both)) is None:
            continue
        for axis, stride in enumerate(dense_strides(own.shape)):
            distance, rest = divmod(apart, stride)
            if not rest and distance.bit_count() == 1 and own.shape[axis] % (2 * distance) == 0:
                return builder.take(own, builder.apply(Fn.XOR, builder.iota(own.shape, axis), distance), axis)
    return None


def _partners_apart(own: Value, both: Value) -> int | None:
    """How far in the flattened tile, if each element of `both` is the XOR of that of `own` and its partner."""
    spread = _before_reshapes(both).producer
    if not isinstance(spread, ops.Broadcast) or not isinstance(pair := spread.source.producer, ops.Reduce):
        return None
    source, function = pair.inputs[0], pair.sole_function
    is_xor_of_pairs = function is not None and function.fn is Fn.XOR and source.shape[pair.axis] == 2
    if is_xor_of_pairs and source.shape == spread.result.shape and _before_reshapes(source) is _before_reshapes(own):
        return math.prod(source.shape[pair.axis + 1 :])
    return None


def _before_reshapes(value: Value) -> Value:
    while isinstance(value.producer, ops.Reshape):
        value = value.producer.source
    return value
