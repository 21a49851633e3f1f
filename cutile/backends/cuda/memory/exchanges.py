"""Which ops pass elements between threads through shared memory, and in how many rounds."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.analysis.flat_bits import Bits, bits_of, inverse, source_bits
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.layouts.assigned import Layouts, combining_runs
from cutile.backends.cuda.layouts.registers import Layout
from cutile.base.dtypes import DType
from cutile.ir import Op, ops


@dataclass(frozen=True)
class Exchange:
    """In each round, the writer's leaders write a part of the tile, all threads meet, and the readers read it.

    A part is normally some registers of both layouts. In a *windowed* exchange it is a range of the tile in row-major
    order, and any thread may read any element of it.
    """

    dtype: DType
    writer: Layout
    reader: Layout | None  # None if the positions are known only at run time
    rounds: Bits  # the flat bits that count them
    is_windowed: bool

    @staticmethod
    def within(limit_bytes: int, dtype: DType, writer: Layout, reader: Layout | None) -> Exchange:
        bits = bits_of(writer.extent)
        excess = max(len(bits) - (max(limit_bytes // dtype.size_bytes, 1).bit_length() - 1), 0)
        common = [bit for bit in reversed(writer.registers) if reader and bit in reader.registers]
        if reader and len(common) >= excess:
            return Exchange(dtype, writer, reader, tuple(common[:excess]), is_windowed=False)
        return Exchange(dtype, writer, reader, bits[len(bits) - excess :], is_windowed=True)

    @property
    def size_bytes(self) -> int:
        return self.dtype.size_bytes << self.writer.extent.bit_count() - len(self.rounds)


def exchanges_of(op: Op, layouts: Layouts, limit_bytes: int) -> list[Exchange]:
    """The op's exchanges, in the order in which it makes them. Together they take at most `limit_bytes`."""
    moves = _moves(op, layouts)
    return [Exchange.within(limit_bytes // len(moves), *move) for move in moves]


def _moves(op: Op, layouts: Layouts) -> list[tuple[DType, Layout, Layout | None]]:
    match op:
        case cuda_ops.ConvertLayout(source):
            return [(source.dtype, layouts[source], layouts[op.result])]
        case cuda_ops.AllReduce(source):
            return [(source.dtype, layouts[op.result], layouts[op.result])]
        case ops.Extract(source) if layouts.needs_layout(source) and layouts.crosses_threads(op):
            owners = layouts[source].map(inverse(source_bits(op)), op.result.type.size)
            return [(source.dtype, owners, layouts[op.result])]
        case ops.Take(source):
            return [(source.dtype, layouts[source], None)]
        case ops.Print():
            return [(tile.dtype, layouts[tile], None) for tile in op.values if tile.type.size > 1]
        case ops.Combine():
            moves: list[tuple[DType, Layout, Layout | None]] = []
            layout = layouts.of_inputs(op)
            for run in combining_runs(op, layout):
                if run[0] in layout.warps:
                    moves += [(tile.dtype, layout, layout.all_gathered(run)) for tile in op.inputs]
                layout = layout.without(run)
            return moves
    return []
