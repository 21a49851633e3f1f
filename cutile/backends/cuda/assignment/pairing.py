"""Chooses which two elements of a narrow float tile share a word."""

from __future__ import annotations

from cutile.analysis.flat_bits import source_bits
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.layouts.assigned import Layouts
from cutile.base.dtypes import uint16
from cutile.ir import Block, Pointwise, Value, View, ops


def choose_pairs(body: Block, layouts: Layouts) -> dict[Value, int]:
    """Gives the flat bit that selects the upper half, for each such tile of which a thread holds several elements.

    It is the bit along which a later op packs the tile, or else the lowest, along which memory usually runs.
    """
    wanted: dict[Value, int] = {}
    pairs = {}
    for op in reversed(list(body.walk())):
        if isinstance(op, cuda_ops.Repack):
            wanted[op.source] = 1
        elif isinstance(op, View | ops.Bitcast) and op.result in wanted:
            wanted.setdefault(op.source, source_bits(op).get(wanted[op.result], 0))
        elif isinstance(op, Pointwise) and layouts.needs_layout(tile := op.result):
            registers = layouts[tile].registers
            is_bits_of_floats = tile.dtype is uint16 and tile in wanted
            if registers and (is_bits_of_floats or (tile.dtype.is_float and tile.dtype.bitwidth <= 16)):
                pairs[tile] = wanted[tile] if wanted.get(tile) in registers else registers[0]
                for operand in op.operands():
                    wanted.setdefault(operand, pairs[tile])
    return pairs
