"""Traces the operand of a product back through the ops that need not move its bytes."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.analysis.flat_bits import bits_of, source_bits
from cutile.backends.cuda.layouts.bits import compose
from cutile.backends.cuda.product_forms import Matrix
from cutile.backends.cuda.structure import computed_from
from cutile.ir import Block, Op, Pointwise, Value, View, ops


@dataclass(frozen=True)
class Origin:
    """The tile of which an operand is a view, and the load that it comes from."""

    tile: Value
    bits: dict[int, int]  # the tile's, by the operand's
    load: ops.Load | ops.Gather | None  # which gives the tile, or gives what one cast turns into it
    piece: ops.Extract | None  # that picks the operand among the tile's other bits

    @property
    def is_cast(self) -> bool:
        return self.load is not None and self.load.result is not self.tile


def origin_of(operand: Value, max_whole_bytes: int = 0) -> Origin:
    """Goes through one `Extract` too, if what it cuts has at most `max_whole_bytes`."""
    matrix = Matrix.of(operand.type)
    tile, bits, piece = operand, {bit: bit for bit in bits_of(operand.type.size - 1)}, None
    while op := tile.producer:
        if isinstance(op, ops.Extract) and not piece and bytes_of(op.source) <= max_whole_bytes:
            piece = op
        elif not (isinstance(op, View) or _only_reinterprets(op)) or (piece and isinstance(op, ops.Broadcast)):
            break
        deeper = compose(bits, source_bits(op))
        if not all(deeper[bit] for bit in matrix.rows + matrix.columns):
            break
        tile, bits = op.operands()[0], deeper
    source = tile.producer.source if isinstance(tile.producer, ops.Cast) and not tile.producer.rounding else tile
    return Origin(tile, bits, source.producer if isinstance(source.producer, ops.Load | ops.Gather) else None, piece)


def loaded_like(tile: Value, bit: int) -> tuple[ops.Load | ops.Gather, int] | None:
    """The load that a tile is an elementwise function of, and a bit of the tile as one of the load's."""
    for value, own_bit in (queue := [(tile, bit)]):
        match op := value.producer:
            case ops.Load() | ops.Gather():
                return op, own_bit
            case ops.Mma():
                break
            case ops.Reshape(source) | ops.Permute(source):
                queue.append((source, source_bits(op)[own_bit]))
            case Pointwise():
                queue += [(operand, own_bit) for operand in op.operands() if (operand, own_bit) not in queue]
    return None


def computed_from_products(body: Block) -> set[Value]:
    return computed_from(body, lambda op: isinstance(op, ops.Mma))


def bytes_of(*tiles: Value) -> int:
    return sum(tile.type.size * tile.dtype.size_bytes for tile in tiles)


def _only_reinterprets(op: Op) -> bool:
    return isinstance(op, ops.Bitcast) and op.source.dtype.bitwidth == op.result.dtype.bitwidth
