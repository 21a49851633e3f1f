"""The bits of a tile's flat index, and how the ops that move no data map them.

Tile extents are powers of two, so each bit of a row-major flat index belongs to one axis. A bit is written
as its mask: in a 4 x 8 tile, the columns are bits 1, 2 and 4, and the rows are bits 8 and 16.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence

from cutile.ir import Op, Shape, ops

Bits = tuple[int, ...]

BitMap = Mapping[int, int]
"""The image of each bit. A bit that is missing maps to zero."""


@functools.lru_cache(maxsize=4096)
def bits_of(mask: int) -> Bits:
    return tuple(1 << position for position in range(mask.bit_length()) if mask >> position & 1)


def union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


@functools.lru_cache(maxsize=4096)
def axis_bits(shape: Shape, axis: int) -> Bits:
    """The flat bits of one axis, lowest first."""
    return bits_of((shape[axis] - 1) * math.prod(shape[axis:][1:]))


def numbering(bits: Sequence[int], unit: int = 1) -> dict[int, int]:
    """Maps these bits, in order, to `unit`, twice `unit`, and so on."""
    return {bit: unit << position for position, bit in enumerate(bits) if bit}


def inverse(bit_map: BitMap) -> dict[int, int]:
    """The inverse of a map that sends single bits to single bits."""
    return {target: source for source, target in bit_map.items() if target}


def matching_bits(source: Shape, target: Shape, axes: Sequence[int] | None = None) -> dict[int, int]:
    """Maps the bits of each target axis `i` from those of source axis `axes[i]`, as far as both have them."""
    return {
        source_bit: target_bit
        for target_axis, source_axis in enumerate(axes or range(len(target)))
        for source_bit, target_bit in zip(axis_bits(source, source_axis), axis_bits(target, target_axis), strict=False)
    }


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
