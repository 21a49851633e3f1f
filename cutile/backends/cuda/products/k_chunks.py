"""Cuts products along K where their operands would not leave room for enough stages in shared memory.

    x = load(X, (j, 0), (128, 512))             for c in range(8):
    acc = mma(x, q, acc)                 =>         acc = mma(load(X, (j, c), (128, 64)), extract(q, c), acc)

Loads of read-only arrays are cut too, so that each chunk is a stage. Any other operand is staged whole. Where even
that is too large, the chunks are written out and staged one by one. The terms of the sum keep their order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.lookahead import Lookahead
from cutile.backends.cuda.products.origins import bytes_of, computed_from_products, origin_of
from cutile.backends.cuda.slicing import Slicer
from cutile.backends.cuda.structure import Structure, computed_from
from cutile.backends.cuda.target import Target
from cutile.base.dtypes import int32
from cutile.ir import Block, Builder, Kernel, LoopLike, Op, TileType, Value, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.rewriting import rewrite
from cutile.passes import clean_up

_MIN_DEPTH_BYTES = 32  # what one instruction covers


def chunk_products(kernel: Kernel, target: Target, report: Report) -> None:
    products = [op for op in kernel.body.walk() if isinstance(op, ops.Mma)]
    structure, from_products = Structure(kernel.body), computed_from_products(kernel.body)
    products_in = Counter(map(structure.innermost_loop, products))
    needed: Counter[LoopLike | None] = Counter()  # bytes of shared memory
    operands = [(structure.innermost_loop(op), origin_of(x)) for op in products for x in (op.a, op.b)]
    for loop, tile, is_loaded in {(loop, origin.tile, bool(origin.load)) for loop, origin in operands}:
        # A sole product runs on into the next iteration, and has no other work to hide a late stage behind.
        stages = 4 if is_loaded and products_in[loop] == 1 else 2
        varies = loop and structure.innermost_loop(tile) is loop
        if tile not in from_products:
            needed[loop] += (stages if varies else 1) * bytes_of(tile)

    max_staged_bytes = target.shared_bytes * 2 // 3
    too_large = {op for op in products if bytes_of(op.a, op.b) > max_staged_bytes}
    cramped = {op for op in products if needed[structure.innermost_loop(op)] > target.shared_bytes * 7 // 8}
    if not too_large | cramped:
        return
    lookahead, aliasing = Lookahead(kernel), Aliasing(kernel)
    streamed = computed_from(kernel.body, lambda op: isinstance(op, ops.Access) and not lookahead.obstacle(op))
    # A load that moved down to its product could pass a release, or a write of what it reads.
    releases = any(isinstance(op, ops.Access) and op.releases for op in kernel.body.walk())

    def rule(builder: Builder, op: Op) -> Value | None:
        if not isinstance(op, ops.Mma) or op not in too_large | cramped:
            return None
        loop = structure.innermost_loop(op)

        def may_slice(source: Op) -> bool:
            """What does not depend on a load, or on this iteration, would only be computed again."""
            is_fresh = source.result not in from_products and structure.innermost_loop(source) is loop
            if isinstance(source, ops.Access):
                return is_fresh and not lookahead.obstacle(source) and aliasing.is_read_only(source)
            return is_fresh or (source.result not in streamed and source.result not in from_products)

        cut = [
            x for x in (op.a, op.b) if x in streamed and x not in from_products and structure.innermost_loop(x) is loop
        ]
        whole_bytes = bytes_of(op.a, op.b) - bytes_of(*cut)
        stays_in_registers = op.a in from_products
        if cut and not (releases or stays_in_registers) and whole_bytes <= target.shared_bytes // 2:
            count = _count(op, bytes_of(*cut), target.shared_bytes // (2 + 2 * products_in[loop]))
            result = _as_loop(builder, op, count, may_slice) if count > 1 else None
        elif op in too_large:
            count = _count(op, bytes_of(op.a, op.b), max_staged_bytes, least_bytes=1)
            result = _written_out(builder, op, count)
        else:
            return None
        if result:
            report.add(op, "product", f"in {count} chunks along K", "its operands are large for shared memory")
        return result

    rewrite(kernel.body, rule)
    clean_up(kernel.body)


def _count(op: ops.Mma, size_bytes: int, limit_bytes: int, least_bytes: int = _MIN_DEPTH_BYTES) -> int:
    """The fewest chunks that bring `size_bytes` within the limit, as long as each is `least_bytes` deep."""
    count, most = 1, op.a.shape[-1] // max(least_bytes // op.a.dtype.size_bytes, 1)
    while count < most and size_bytes > count * limit_bytes:
        count *= 2
    return count


def _as_loop(builder: Builder, op: ops.Mma, count: int, may_slice: Callable[[Op], bool]) -> Value:
    bounds = [builder.constant(number, int32) for number in (0, count, 1)]
    chunk, acc = Value(TileType(int32), "chunk"), Value(op.acc.type, op.result.name)
    with builder.inside(Block((chunk, acc))) as body:
        body.yields = (_chunk(builder, op, Slicer(chunk, count, lambda tile: builder, may_slice), acc),)
    return builder.add(ops.For(bounds[0], bounds[1], bounds[2], (op.acc,), body), acc.type)[0]


def _written_out(builder: Builder, op: ops.Mma, count: int) -> Value:
    acc = op.acc
    for number in range(count):
        slicer = Slicer(builder.constant(number, int32), count, lambda tile: builder, lambda source: False)
        acc = _chunk(builder, op, slicer, acc)
    return acc


def _chunk(builder: Builder, op: ops.Mma, slicer: Slicer, acc: Value) -> Value:
    rank = len(acc.shape)
    a, b = slicer.piece(op.a, rank - 1), slicer.piece(op.b, rank - 2)
    builder.location = op.location
    return builder.value(ops.Mma(a, b, acc, op.fast_accumulate), acc.dtype, acc.shape)
