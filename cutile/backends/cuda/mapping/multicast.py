"""Pairs the blocks of a persistent kernel into clusters, in which a tile that both want is loaded only once.

    fill b_ring, load(b, (k, j(block)))    =>    same = j(block) == j(block ^ 1)
                                                 if same: fill own half of b_ring's stage, in both blocks
                                                 else:    fill b_ring, load(b, (k, j(block)))

Each block works out which tile its peer wants. Where that is its own, it loads half, into both. The two must then
keep step, which costs a few percent, so this pays only where the loads would limit the products.
"""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.coalescing import SECTOR_BYTES
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.mapping.persistence import BlockLoop
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.structure import Structure
from cutile.backends.cuda.tensor_maps import Boxes, TensorMaps
from cutile.base.dtypes import uint64
from cutile.ir import Block, Builder, ControlFlow, Effect, Fn, Kernel, LoopLike, Op, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import Substitution, clone_op

_L2_BYTES_PER_CYCLE = 64  # that one SM can draw while all do
_PRODUCT_BYTES_PER_CYCLE = 4096  # an SM's multiply-adds in one cycle, times the size of their operands


def share_loads(kernel: Kernel, blocks: BlockLoop, plan: Plan, report: Report) -> int:
    """Gives the number of blocks in a cluster."""
    if not plan.target.is_hopper:
        return 1
    maps = TensorMaps(kernel)
    try:
        if not blocks.neighbours_keep_step:
            raise Declined("neighbouring blocks do unequal work")
        if plan.multicast is None:
            _require_gain(blocks, maps)
        elif not plan.multicast:
            raise Declined
        _pair_blocks(kernel, blocks.op, _shareable_fills(kernel, maps))
    except Declined as declined:
        report.add(kernel, "blocks", "no multicast", declined)
        return 1
    report.add(kernel, "blocks", "pairs share loads by multicast")
    return 2


def _require_gain(blocks: BlockLoop, maps: TensorMaps) -> None:
    """Compares the cycles of an iteration's loads and of its products."""
    work, structure = blocks.op.body, Structure(blocks.op.body)
    fills = [op for op in work.walk() if isinstance(op, cuda_ops.Fill) and structure.loops_around(op)]
    products = [op for op in work.walk() if isinstance(op, cuda_ops.Product)]
    if not all(op.form.is_asynchronous and op.a_layout and not op.acc.producer for op in products):
        raise Declined("the loop does more than accumulate products")
    if not all(isinstance(op, cuda_ops.LoadFill) and op.boxes for op in fills):
        raise Declined("not every load uses TMA")
    load_cycles = sum(op.ring.stage_bytes * _overfetch(op, maps) for op in fills) / _L2_BYTES_PER_CYCLE
    operand_bytes = (op.form.acc.size * op.form.a.shape[-1] * op.form.a.dtype.size_bytes for op in products)
    product_cycles = sum(operand_bytes) / _PRODUCT_BYTES_PER_CYCLE
    # The parts of one logical block always share a tile, whereas other neighbours only may.
    if load_cycles < product_cycles or (load_cycles == product_cycles and blocks.parts == 1):
        raise Declined("the products take longer than their loads")


def _overfetch(fill: cuda_ops.Fill, maps: TensorMaps) -> float:
    """A row of a box that starts off a sector's boundary straddles two cache lines.

    A signature knows a stride only to 16 bytes, but an extent to 16 elements, and most arrays are dense.
    """
    assert fill.boxes
    size = fill.array.dtype.size_bytes
    strides = (fill.array.strides[axis] for axis in fill.boxes.axes[1:])
    row_length = fill.array.shape[fill.boxes.axes[0]]
    known = (max(maps.facts[value].divisor for value in (stride, row_length)) * size for stride in strides)
    return 2 if min(known, default=SECTOR_BYTES) < SECTOR_BYTES else 1


def _shareable_fills(kernel: Kernel, maps: TensorMaps) -> dict[cuda_ops.LoadFill, Boxes]:
    """The fills whose position a block can work out for its peer, each with boxes that cut it in halves."""
    dependencies = Dependencies(kernel.body)
    carried = {value for op in kernel.body.walk() if isinstance(op, LoopLike) for value in op.carried}
    fills, unshared = {}, set()
    for fill in kernel.body.walk():
        if not isinstance(fill, cuda_ops.Fill):
            continue
        try:
            if not (isinstance(fill, cuda_ops.LoadFill) and fill.boxes and fill.ring.in_loop):
                raise Declined
            position = dependencies.needed_by(fill.operands())
            if position & carried or not all(map(_is_known_in_peer, position)):
                raise Declined
            fills[fill] = maps.array_of(fill).boxes(fill.layout, fill.dtype, in_halves=True)
        except Declined:
            unshared.add(fill.ring)
    if shared := {fill: boxes for fill, boxes in fills.items() if fill.ring not in unshared}:
        return shared
    raise Declined("no load's position is a function of the block's index alone")


def _is_known_in_peer(node: Op | Value) -> bool:
    if isinstance(node, Op):
        return isinstance(node, ControlFlow | cuda_ops.HardwareBlock) or _is_scalar_function(node)
    return not isinstance(node.producer, ControlFlow)


def _pair_blocks(kernel: Kernel, blocks: ops.For, fills: dict[cuda_ops.LoadFill, Boxes]) -> None:
    """An odd last block is its own peer, and shares nothing."""
    work, block, prologue = blocks.body, blocks.counter, Builder(Block())
    neighbour = prologue.apply(Fn.XOR, block, 1)
    has_peer = prologue.apply(Fn.LT, neighbour, blocks.stop)
    peer = prologue.apply(Fn.SELECT, has_peer, neighbour, block)
    peer_rank = prologue.apply(Fn.AND, peer, 1)
    has_peer.name, peer.name, peer_rank.name = "has_peer", "peer", "peer_rank"

    structure = Structure(kernel.body)
    in_peer: Substitution = {block: peer}
    for op in work.walk():
        if _is_scalar_function(op) and not in_peer.keys().isdisjoint(op.operands()):
            structure.insert_before(op, clone_op(op, in_peer))
    for fill, boxes in fills.items():
        test, same = Builder(Block(), fill.location), has_peer
        for own in dict.fromkeys(value for value in fill.operands() if value in in_peer):
            sides = (test.bitcast(value, uint64) if value.dtype.pointee else value for value in (own, in_peer[own]))
            same = test.apply(Fn.AND, same, test.apply(Fn.EQ, *sides))
        for op in test.block.ops:
            structure.insert_before(fill, op)
        fill.boxes, fill.same_in_peer = boxes, same
    rings = {fill.ring for fill in fills}
    for op in work.walk():
        if isinstance(op, cuda_ops.RingWait) and op.ring in rings:
            op.peer_rank = peer_rank
    structure.commit()
    work.ops[:0] = prologue.block.ops


def _is_scalar_function(op: Op) -> bool:
    pure = op.effect is Effect.NONE and not op.blocks
    return pure and all(value.type.size == 1 for value in (*op.operands(), *op.results))
