"""What may run ahead, what each role keeps, and the order of waits."""

import numpy as np
import pytest

import cutile as ct
from cutile.backends.cuda.cuda_ops import Fill, Product, RingRelease, WgmmaWait
from cutile.backends.cuda.lookahead import Lookahead
from cutile.backends.cuda.verifier import verify_schedule
from cutile.base.errors import TileInternalError
from cutile.ir import ops
from cutile.ir.rewriting import all_blocks
from tests.backends.cuda.passes.lowering import lowered, matrices, ops_of, prepared
from tests.backends.cuda.yardstick_arguments import PRODUCTS

TILE = (64, 64)


def read_only(x, y):
    return ct.load(x, (0, 0), TILE)


def before_its_store(x, y):
    return ct.load(y, (0, 0), TILE)


def after_a_store(x, y):
    ct.store(y, (1, 0), ct.zeros(TILE, y.dtype))
    return ct.load(y, (0, 0), TILE)


def placed_by_a_maximum(x, y):
    return ct.load(x, (ct.argmax(ct.load(x, (0, 0), (1, 64))), 0), TILE)


def placed_by_a_sum_of_floats(x, y):
    return ct.load(x, (ct.sum(ct.load(x, (0, 0), (1, 64))).astype(ct.int32), 0), TILE)


@pytest.mark.parametrize(
    ("load", "obstacle"),
    [
        (read_only, ""),
        (before_its_store, ""),
        (after_a_store, "it reads an array that the kernel writes"),
        (placed_by_a_maximum, ""),
        (placed_by_a_sum_of_floats, "its position depends on a product or a sum of floats"),
    ],
)
def test_what_keeps_a_load_in_its_turn(load, obstacle):
    @ct.kernel
    def square(x, y):
        tile = load(x, y)
        ct.store(y, (0, 0), tile @ tile)

    program = prepared(square, matrices(2, np.float32))
    assert Lookahead(program).obstacle(ops_of(program, ops.Load)[-1]) == obstacle


def test_the_roles_meet_only_at_the_rings():
    found = lowered(*PRODUCTS["matmul"])
    (producer,) = found.producers
    assert (len(ops_of(producer, Fill)), ops_of(producer, Product | ops.Store)) == (2, [])
    assert (ops_of(found.consumers, Fill), producer.layouts.threads) == ([], 1)


@pytest.mark.parametrize(("overlap", "pending", "ages"), [(True, [1, 0], {0, 1}), (False, [0], {0})])
def test_an_overlapped_loop_waits_for_the_previous_iteration(overlap, pending, ages):
    role = lowered(*PRODUCTS["matmul"], overlap=overlap).consumers
    assert [wait.pending for wait in ops_of(role, WgmmaWait)] == pending
    assert {release.age for release in ops_of(role, RingRelease)} == ages


@pytest.mark.parametrize(("rotate", "products"), [(True, 3), (False, 2)])
def test_a_rotated_loop_drains_after_its_end(rotate, products):
    assert len(lowered(*PRODUCTS["attention"], rotate=rotate, interleave=False).consumers.products) == products


def test_the_verifier_finds_a_stage_that_is_released_early():
    kernel = lowered(*PRODUCTS["matmul"], overlap=False).consumers.kernel
    (block,) = (block for block in all_blocks(kernel.body) if any(isinstance(op, Product) for op in block.ops))
    (wait,) = ops_of(kernel, WgmmaWait)
    block.ops.remove(wait)
    block.ops.append(wait)
    with pytest.raises(TileInternalError, match="a released buffer is used"):
        verify_schedule(kernel)


def test_the_verifier_finds_a_product_that_is_used_in_flight():
    kernel = lowered(*PRODUCTS["matmul"], defer_store=False).consumers.kernel
    last = ops_of(kernel, WgmmaWait)[-1]
    for cast in ops_of(kernel, ops.Cast):
        cast.replace_operands(lambda value: last.accumulators[0] if value is last.result else value)
    with pytest.raises(TileInternalError, match="a product in flight is used"):
        verify_schedule(kernel)
