"""The ops that move no data, as maps between the flat bits of their result and of their source."""

from __future__ import annotations

from cutile.backends.cuda.layouts.bits import Bits, bits_of, inverse, matching_bits, union
from cutile.ir import Op, ops

View = ops.Reshape | ops.Permute | ops.Broadcast


def source_bits(op: Op) -> dict[int, int]:
    """Maps each bit of the result to the bit of the (first) operand that it comes from, if there is one."""
    source, result = op.operands()[0], op.results[0]
    if isinstance(op, ops.Permute):
        return inverse(matching_bits(source.shape, result.shape, op.axes))
    if isinstance(op, ops.Reshape):
        return {bit: bit for bit in bits_of(result.type.size - 1)}
    if isinstance(op, ops.Bitcast):
        return {bit: bit * source.type.size // result.type.size for bit in bits_of(result.type.size - 1)}
    return matching_bits(result.shape, source.shape)


def dropped_bits(op: Op) -> Bits:
    """The bits of the (first) operand that the result lacks."""
    return bits_of(op.operands()[0].type.size - 1 & ~union(source_bits(op).values()))
