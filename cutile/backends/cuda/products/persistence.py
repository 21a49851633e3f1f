"""Makes each resident block loop over logical blocks, so that the rings keep running from one to the next.

Blocks run in no promised order, so this is always legal. It pays when all do the same amount of work. Then
two neighbours also keep step, and can form a cluster in which a tile that both want is loaded only once.
"""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.facts import Facts
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.structure import ControlFlow, Structure, steering_values
from cutile.backends.cuda.tensor_maps import Declined, MappedArray
from cutile.base.dtypes import int32, uint32
from cutile.ir import Block, Builder, Effect, Fn, Kernel, Op, Parameter, TileType, Value, ops
from cutile.ir.rewriting import Substitution, clone_op, rewrite

_ALIGNED_ROW_ELEMENTS = 16  # the most that a signature tells of an extent


def consider_persistence(kernel: Kernel, plan: Plan) -> None:
    # A block that waits for another must not have that one queued behind it.
    may_wait = any(isinstance(op, ops.Loop | ops.LaunchNextGrid) for op in kernel.body.walk())
    equal_work = _blocks_do_equal_work(kernel.body)
    wanted = plan.uses_hopper and equal_work if plan.overrides.persistent is None else plan.overrides.persistent
    if wanted and not may_wait:
        plan.persistent = True
        multicast = _is_bound_by_loads(kernel, plan) if plan.overrides.multicast is None else plan.overrides.multicast
        _make_persistent(kernel, multicast=multicast and equal_work)


def _is_bound_by_loads(kernel: Kernel, plan: Plan) -> bool:
    """Rows that straddle cache lines are slow to load. Elsewhere, keeping step costs more than it saves."""
    facts = Facts(kernel)
    fills = [op for op in kernel.body.walk() if isinstance(op, cuda_ops.LoadFill)]
    row_lengths = [fill.array.shape[fill.boxes.axes[0]] for fill in fills if fill.boxes]
    straddles = any(facts[length].divisor < _ALIGNED_ROW_ELEMENTS for length in row_lengths)
    only_accumulates = all(op.acc.producer is None and form.is_asynchronous for op, form in plan.forms.items())
    return straddles and only_accumulates and all(ring.copy is cuda_ops.Copy.TMA for ring in plan.rings)


def _blocks_do_equal_work(body: Block) -> bool:
    """Whether every block fills its rings equally often."""
    structure = Structure(body)
    fills = [op for op in body.walk() if isinstance(op, cuda_ops.Fill)]
    steering = [value for fill in fills for op in structure.enclosing(fill) for value in steering_values(op)]
    return not any(isinstance(item, ops.BlockIndex) for item in structure.dependencies(steering))


def _make_persistent(kernel: Kernel, *, multicast: bool) -> None:
    """Adds the extents of the logical grid as the last three parameters."""
    extents = [Value(TileType(int32), f"grid_{axis}") for axis in "xyz"]
    kernel.parameters += tuple(Parameter(extent, extent.name, minimum=1) for extent in extents)
    work, kernel.body = kernel.body, Block()
    outer = Builder(kernel.body)
    first, stride = outer.add(cuda_ops.HardwareBlock(), TileType(int32), TileType(int32))
    count = outer.apply(Fn.MUL, outer.apply(Fn.MUL, extents[0], extents[1]), extents[2])
    block = Value(TileType(int32), "block")
    first.name, stride.name, count.name = "first_block", "resident_blocks", "blocks"

    def in_logical_grid(builder: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.GridExtent):
            return extents[op.axis]
        if not isinstance(op, ops.BlockIndex):
            return None
        index = builder.bitcast(block, uint32)
        for extent in extents[: op.axis]:
            index = builder.apply(Fn.FLOORDIV, index, builder.bitcast(extent, uint32))
        return builder.bitcast(builder.apply(Fn.MOD, index, builder.bitcast(extents[op.axis], uint32)), int32)

    rewrite(work, in_logical_grid)
    work.arguments = (block,)
    outer.add(ops.For(first, count, stride, (), work))
    if multicast:
        _share_loads_with_peer(kernel, work, block, count)


def _share_loads_with_peer(kernel: Kernel, work: Block, block: Value, count: Value) -> None:
    """Each block works out which tile its peer wants. An odd last block is its own peer, and shares nothing."""
    prologue = Builder(Block())
    neighbour = prologue.apply(Fn.XOR, block, 1)
    has_peer = prologue.apply(Fn.LT, neighbour, count)
    peer = prologue.apply(Fn.SELECT, has_peer, neighbour, block)
    peer_rank = prologue.apply(Fn.AND, peer, 1)
    has_peer.name, peer.name, peer_rank.name = "has_peer", "peer", "peer_rank"

    structure = Structure(kernel.body)
    in_peer: Substitution = {block: peer}
    varying = {block}
    for op in work.walk():
        if not varying.isdisjoint(op.operands()):
            varying.update(op.results)
            if _is_scalar_function(op) and all(value in in_peer for value in varying.intersection(op.operands())):
                structure.insert_before(op, clone_op(op, in_peer))

    def is_known_in_peer(value: Value) -> bool:
        passed_on = (item for item in structure.dependencies([value]) if isinstance(item, Value))
        counters = {op.counter for op in kernel.body.walk() if isinstance(op, ops.For)}
        parameters = {parameter.value for parameter in kernel.parameters}
        return all(
            v in counters or v in parameters or (v.producer and _is_scalar_function(v.producer)) for v in passed_on
        )

    for fill in work.walk():
        if not (isinstance(fill, cuda_ops.LoadFill) and fill.boxes and fill.ring.in_loop):
            continue
        if not all(map(is_known_in_peer, fill.index)):
            continue
        try:
            fill.boxes = MappedArray.of(fill, kernel).boxes(fill.ring.layout, fill.ring.dtype, in_halves=True)
        except Declined:
            continue
        test, same = Builder(Block(), fill.location), has_peer
        for index in fill.index:
            same = test.apply(Fn.AND, same, test.apply(Fn.EQ, index, in_peer[index])) if index in in_peer else same
        for op in test.block.ops:
            structure.insert_before(fill, op)
        fill.same_in_peer, fill.ring.multicast = same, True
    for op in work.walk():
        if isinstance(op, cuda_ops.Acquire) and op.ring.multicast:
            op.peer_rank = peer_rank
    structure.commit()
    work.ops[:0] = prologue.block.ops


def _is_scalar_function(op: Op) -> bool:
    pure = op.effect is Effect.NONE and not isinstance(op, ControlFlow | ops.Combine)
    return pure and all(value.type.size == 1 for value in (*op.operands(), *op.results))
