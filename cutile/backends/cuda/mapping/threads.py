"""Chooses how many threads work on one logical block.

No hint has a say, since the number of threads shapes the order of a floating-point sum.
"""

from __future__ import annotations

from collections import Counter

from cutile.backends.cuda.layouts.registers import WARP_THREADS
from cutile.backends.cuda.mapping.tile_threads import choose_tile_threads
from cutile.backends.cuda.product_forms import MAX_ACCUMULATOR_REGISTERS, computed_size, may_use_wgmma
from cutile.backends.cuda.register_pressure import USABLE_REGISTERS
from cutile.backends.cuda.structure import contains, largest_tile
from cutile.backends.cuda.target import MAX_BLOCK_THREADS, WARPGROUP_THREADS, Target
from cutile.base.dtypes import float32
from cutile.base.errors import TileUnsupportedFeatureError
from cutile.ir import Block, Kernel, ops
from cutile.ir.rewriting import all_blocks

_MAX_TILE_ELEMS = 1 << 22  # of a tile that is held whole
_MAX_THREAD_ELEMS = 512  # of the largest tile in a kernel with products


def choose_threads(kernel: Kernel, target: Target) -> int:
    body = kernel.body
    size, largest = largest_tile(body)
    if largest and size > _MAX_TILE_ELEMS:
        message = f"A tile on the GPU has at most {_MAX_TILE_ELEMS} elements, not {size}: loop over smaller tiles"
        raise TileUnsupportedFeatureError(message, largest.location)
    if not contains(body, ops.Mma):
        return choose_tile_threads(kernel, size)
    wanted = max(_threads_for_products(body, target), size // _MAX_THREAD_ELEMS)
    return min(wanted, MAX_BLOCK_THREADS // 2)  # which leaves room for a producer


def _threads_for_products(body: Block, target: Target) -> int:
    """A warpgroup for each 64 rows, up to two, and more where the accumulators would not fit in its registers."""
    words_in: Counter[Block] = Counter()
    threads, budget = WARP_THREADS, MAX_ACCUMULATOR_REGISTERS
    for block in all_blocks(body):
        for op in block.ops:
            if not isinstance(op, ops.Mma):
                continue
            size = computed_size(op, target)
            words = size * (2 if op.a.dtype is float32 or op.a.dtype.size_bytes == 8 else 1)
            words_in[block] += 0 if isinstance(op.acc.producer, ops.Mma) else words
            threads = max(threads, min(size // 8, WARPGROUP_THREADS), words // MAX_ACCUMULATOR_REGISTERS)
            if target.is_hopper and may_use_wgmma(op):
                warpgroups = min(size // op.acc.shape[-1] // 64, 2)
                threads = max(threads, warpgroups * WARPGROUP_THREADS)
                if warpgroups == 1 and op.acc.shape[-1] <= 64:  # a second one would find nothing to do
                    budget = USABLE_REGISTERS
    needs_two = max(words_in.values()) > WARPGROUP_THREADS * budget
    return max(threads, 2 * WARPGROUP_THREADS if needs_two else 0)
