"""Spreads the loops of one logical block over the thread blocks of a cluster, for grids that leave the GPU idle.

    for i in range(n):                 for i in range(rank, n, size):
        total += load(i)        ->         total += load(i)
    store(total)                       total = all_reduce(total)
                                       if rank == 0: store(total)

The launcher chooses the cluster's size from the grid, and a size of 1 leaves the kernel as it was written. All ranks
repeat what is outside the loops, and only the first touches there what the kernel writes. That is legal where each
loop only accumulates what it carries, and whatever the kernel writes is either private to one iteration, or written
outside the loops and not needed by them. It changes the order of a floating-point sum.
"""

from __future__ import annotations

from dataclasses import dataclass

from cutile.analysis.facts import Facts
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.loops import constant_trips, has_headroom, make_headroom, outermost_loops
from cutile.backends.cuda.mapping.accumulation import accumulating_function, neutral_element, plain_function
from cutile.backends.cuda.mapping.loop_dependence import partition_of
from cutile.backends.cuda.mapping.packing import PACKED_THREADS
from cutile.backends.cuda.mapping.reordering import Reordering
from cutile.backends.cuda.structure import Structure, contains, with_producers, within
from cutile.backends.cuda.synchronization import widen_block_scopes
from cutile.base.dtypes import bool_, int32, int64
from cutile.base.enums import MemoryOrder
from cutile.ir import AtomicFn, Block, Builder, Effect, Fn, Kernel, Op, TileType, Value, ops
from cutile.ir.dependencies import Dependencies, Node
from cutile.ir.ops import tile_of
from cutile.ir.rewriting import Substitution, clone_op, rewrite, use_counts
from cutile.passes import clean_up

MAX_SPREAD = 8
"""The largest cluster that every GPU with clusters can start."""

_MAX_RANKS = MAX_SPREAD * PACKED_THREADS  # where blocks are packed, each group of lanes is a rank
_WORTHWHILE_BYTES = 64 * 1024  # one thread block moves less in about the time of a cluster's barriers
_WORTHWHILE_TRIPS = 16  # for smaller tiles, if the order of the iterations changes no bits
_MAX_SHARED_BYTES = 32 * 1024  # of a value that the ranks combine, in one round


@dataclass(frozen=True)
class _Split:
    loop: ops.For
    functions: tuple[Fn, ...]  # that accumulate each carried value
    scale: int  # the largest `Partition.scale` among the loop's writes, or 0 if none needs a partition
    min_trips: int


def spread_loops(kernel: Kernel, report: Report) -> None:
    loops = [loop for loop in outermost_loops(kernel.body) if _accesses(loop)]
    loops = [loop for loop in loops if not _is_short(loop)]
    if not loops:
        return
    spreading = _Spreading(kernel)
    try:
        splits = [spreading.plan(loop) for loop in loops]
        spreading.check_effects(loops)
    except Declined as obstacle:
        report.add(loops[0], "loop", "in one thread block", obstacle)
        return
    spreading.rewrite(splits)
    widen_block_scopes(kernel)
    for loop in loops:
        report.add(loop, "loop", f"spread over up to {MAX_SPREAD} thread blocks, if the grid is small")


def max_spread(kernel: Kernel) -> int:
    """The largest cluster that a kernel can use."""
    return MAX_SPREAD if contains(kernel.body, cuda_ops.ClusterRank) else 1


def keep_to_one_rank(kernel: Kernel) -> None:
    """Undoes `spread_loops`, for an entry point that no cluster runs."""

    def alone(builder: Builder, op: Op) -> list[Value] | None:
        if isinstance(op, cuda_ops.ClusterRank):
            return [builder.constant(0, int32), builder.constant(1, int32)]
        return [op.source] if isinstance(op, cuda_ops.AllReduce) else None

    rewrite(kernel.body, alone)
    clean_up(kernel.body)


def _accesses(op: Op) -> list[ops.Access]:
    return [inner for block in op.blocks for inner in block.walk() if isinstance(inner, ops.Access)]


def _is_short(loop: Op) -> bool:
    trips = constant_trips(loop) if isinstance(loop, ops.For) else None
    return trips is not None and trips < _min_trips(loop, is_exact=True)


def _min_trips(loop: Op, *, is_exact: bool) -> int:
    tiles = (tile_of(access).type for access in _accesses(loop))
    trips = max(_WORTHWHILE_BYTES // sum(tile.size * tile.dtype.size_bytes for tile in tiles), 2)
    if contains(loop.blocks[0], ops.For):
        return 2 if is_exact else min(trips, _WORTHWHILE_TRIPS)
    return min(trips, _WORTHWHILE_TRIPS) if is_exact else trips


def _commutes(op: ops.Access, other: ops.Access) -> bool:
    """Sums of floats do not: one block's were made in order, and must give the same bits on every run."""
    if not (isinstance(op, ops.Atomic) and isinstance(other, ops.Atomic)):
        return False
    is_ordered = op.fn in (AtomicFn.XCHG, AtomicFn.CAS) or (op.fn is AtomicFn.ADD and op.array.dtype.is_float)
    return not is_ordered and op.fn is other.fn and op.array.dtype is other.array.dtype


class _Spreading:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._reordering, self._facts = kernel, Reordering(kernel), Facts(kernel)
        self._uses, self._dependencies = use_counts(kernel.body), Dependencies(kernel.body)
        self._users = {value: op for op in kernel.body.walk() for value in op.operands()}
        self._block_of = Structure(kernel.body).block_of

    def plan(self, loop: Op) -> _Split:
        if not isinstance(loop, ops.For):
            raise Declined("a loop's number of iterations is not known when it starts")
        functions = []
        for slot, carried in enumerate(loop.carried):
            if (fn := accumulating_function(loop, slot)) is None:
                raise Declined(f"an iteration depends on `{carried.name or 'a value'}` of the one before")
            if self._last_partial(loop.results[slot], fn).type.size * carried.dtype.size_bytes > _MAX_SHARED_BYTES:
                raise Declined(f"`{carried.name or 'a total'}` is too large to combine across thread blocks")
            functions.append(fn)
        if not has_headroom(loop, self._facts.ranges, _MAX_RANKS):
            raise Declined("the counter could overflow")
        if not all(map(self._may_run_first, self._bounds(loop))):
            raise Declined("a loop's bounds are not known when the block starts")
        sums = (x for x, fn in zip(loop.carried, functions, strict=True) if fn in (Fn.ADD, Fn.MUL))
        is_exact = not any(total.dtype.is_float for total in sums)
        return _Split(loop, tuple(functions), self._check_writes(loop), _min_trips(loop, is_exact=is_exact))

    def _bounds(self, loop: ops.For) -> list[Op]:
        """The ops that compute a loop's bounds, in order."""
        return with_producers(list(self._kernel.body.walk()), loop.steering)

    def _may_run_first(self, op: Op) -> bool:
        always_runs = self._block_of[op] is self._kernel.body and self._reordering.is_movable(op)
        return not op.blocks and (op.is_speculatable or always_runs)

    def _last_partial(self, total: Value, fn: Fn) -> Value:
        """A total that is only reduced further is combined after that, when it is smaller."""
        assert total.producer
        block = self._block_of[total.producer]
        while self._uses[total] == 1 and (user := self._users.get(total)) and self._block_of[user] is block:
            if not (isinstance(user, ops.Reshape) or (isinstance(user, ops.Reduce) and plain_function(user) is fn)):
                break
            total = user.result
        return total

    def _check_writes(self, loop: ops.For) -> int:
        """Requires that writes commute or keep to their own iteration's elements. Gives `_Split.scale`."""
        inside, scale = _accesses(loop), 0
        for write in (op for op in inside if Effect.WRITE in op.effect):
            rivals = self._rivals(write)
            if all(_commutes(op, write) for op in rivals):
                continue
            if not set(rivals) <= set(inside):
                raise Declined("a loop writes an array that is also used outside it")
            partitions = {partition_of(op, loop, self._facts, self._reordering) for op in rivals}
            if len(partitions) > 1 or not (partition := partitions.pop()):
                raise Declined("two iterations may reach the same element of an array that they write")
            scale = max(scale, partition.scale)
        return scale

    def _rivals(self, write: ops.Access) -> list[ops.Access]:
        alias_sets = self._reordering.aliasing.alias_sets
        accesses = (op for op in self._kernel.body.walk() if isinstance(op, ops.Access))
        return [op for op in accesses if not alias_sets(op).isdisjoint(alias_sets(write))]

    def check_effects(self, loops: list[Op]) -> None:
        inside = {access for loop in loops for access in _accesses(loop)}
        spread_writes = {op for op in inside if Effect.WRITE in op.effect}
        writes = {op for op in self._dependencies.effects if Effect.WRITE in op.effect}
        repeated_reads = {op for op in self._needed_by_all_ranks(loops) if isinstance(op, ops.Load | ops.Gather)}
        for op in self._dependencies.effects:
            if isinstance(op, ops.Atomic):
                must_follow = (writes if op in inside else spread_writes) - {op} if op.releases else ()
                if self._uses[op.result] or must_follow:
                    raise Declined("an atomic orders the block against others")
            elif not isinstance(op, ops.Access) or op.order is not MemoryOrder.WEAK:
                raise Declined("the kernel prints, asserts, or is ordered against others")
            if op not in inside and not repeated_reads.isdisjoint(self._rivals(op)):
                raise Declined("the kernel reads an array that it writes")

    def _needed_by_all_ranks(self, loops: list[Op]) -> set[Node]:
        """The other ranks skip a read of what the first may write, so it may reach only writes, by total functions."""
        roots: list[Node] = [op for loop in loops for op in within(loop)]
        for op in self._kernel.body.walk():
            if not (op.is_speculatable or isinstance(op, ops.Combine) or Effect.WRITE in op.effect):
                roots += op.operands() if isinstance(op, ops.Access) else [op]
        return self._dependencies.needed_by(roots)

    def rewrite(self, splits: list[_Split]) -> None:
        work, top = self._kernel.body, Builder(Block(), splits[0].loop.location)
        raw_rank, raw_size = top.add(cuda_ops.ClusterRank(), TileType(int32), TileType(int32))
        rank = top.apply(Fn.AND, raw_rank, _MAX_RANKS - 1)  # this mask and the minimum only inform range analysis
        size = top.apply(Fn.MIN, top.value(ops.Assume(raw_size, minimum=1), int32), _MAX_RANKS)
        size = top.apply(Fn.SELECT, self._is_worthwhile(top, splits), size, 1)
        is_first = top.apply(Fn.EQ, rank, 0)
        rank.name, size.name, is_first.name = "rank", "ranks", "is_first_rank"
        by_loop = {split.loop: split for split in splits}
        inside = {op for loop in by_loop for op in loop.body.walk()}
        partials = {
            self._last_partial(result, fn): fn
            for split in splits
            for result, fn in zip(split.loop.results, split.functions, strict=True)
        }

        def spread(builder: Builder, op: Op) -> list[Value] | None:
            if op in by_loop:
                self._share_iterations(builder, by_loop[op], rank, size, is_first)
            elif Effect.WRITE in op.effect and op not in inside:
                builder.add(ops.If(is_first, Block(ops=[op]), Block()))
                return list(op.results)
            elif isinstance(op, ops.Access) and op not in inside and not self._reordering.aliasing.is_read_only(op):
                unread = Block(yields=(builder.zeros(op.result.dtype, op.result.shape),))
                return list(builder.add(ops.If(is_first, Block(ops=[op], yields=op.results), unread), op.result.type))
            if partials.keys().isdisjoint(op.results):
                return None
            twin = clone_op(op, {})
            builder.block.ops.append(twin)
            return [
                builder.add(cuda_ops.AllReduce(new, partials[old], size), new.type)[0] if old in partials else new
                for old, new in zip(op.results, twin.results, strict=True)
            ]

        rewrite(work, spread)
        top.add(ops.If(top.apply(Fn.LT, rank, size), work, Block()))
        self._kernel.body = top.block

    def _is_worthwhile(self, top: Builder, splits: list[_Split]) -> Value:
        """Whether any loop is long, and no index of a write wraps."""
        is_long, is_safe = top.constant(False, bool_), top.constant(True, bool_)
        for split in splits:
            copies: Substitution = {}
            top.block.ops += [clone_op(op, copies) for op in self._bounds(split.loop)]
            start, stop, step = (top.cast(copies.get(value, value), int64) for value in split.loop.steering)
            span = top.apply(Fn.SUB, stop, start)
            is_long = top.apply(Fn.OR, is_long, top.apply(Fn.GT, span, top.apply(Fn.MUL, step, split.min_trips - 1)))
            if split.scale:
                is_safe = top.apply(Fn.AND, is_safe, top.apply(Fn.LT, span, (1 << 31) // split.scale))
        return top.apply(Fn.AND, is_long, is_safe)

    def _share_iterations(self, builder: Builder, split: _Split, rank: Value, size: Value, is_first: Value) -> None:
        loop, initial = split.loop, []
        make_headroom(builder, loop, self._facts.ranges, _MAX_RANKS)
        dtype = loop.counter.dtype
        loop.start = builder.apply(Fn.ADD, loop.start, builder.apply(Fn.MUL, builder.cast(rank, dtype), loop.step))
        loop.step = builder.apply(Fn.MUL, builder.cast(size, dtype), loop.step)
        for value, fn in zip(loop.initial, split.functions, strict=True):
            neutral = neutral_element(fn, value.dtype)
            assert neutral is not None
            initial.append(builder.apply(Fn.SELECT, builder.broadcast(is_first, value.shape), value, neutral))
        loop.initial = tuple(initial)
