"""Kernels that arithmetic bounds get a layout by price, and a version without masks."""

import numpy as np
import pytest

import cutile as ct
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.mapping.unmasking import add_unmasked_version, without_masks
from cutile.ir import Fn, ops
from tests.backends.cuda.mapping.transformed import after, integers
from tests.backends.cuda.passes.lowering import chosen, ops_of, prepared

Int, ZERO = ct.Constant[int], ct.PaddingMode.ZERO


@ct.kernel
def nearest(points, centres, out, rows: Int, step: Int):
    own, least = ct.load(points, (ct.bid(0), 0), (rows, 16), padding_mode=ZERO), ct.full(rows, np.inf, ct.float32)
    for j in range(len(centres) // step):
        gaps = own[:, None] - ct.load(centres, (j, 0), (step, 16), padding_mode=ZERO)
        least = ct.minimum(least, ct.sum(gaps * gaps, 2).min(1))
    ct.store(out, ct.bid(0), least)


@ct.kernel
def pull(bodies, out):
    x, y = ct.load(bodies, (ct.bid(0), 0), (128, 2), padding_mode=ZERO).T[:, :, None]
    total = ct.zeros((128, 32), ct.float32)
    for j in range(len(bodies) // 32):
        other_x, other_y = ct.load(bodies, (j, 0), (32, 2), padding_mode=ZERO).T
        total += (other_x - x) * (other_y - y)
    ct.store(out, ct.bid(0), total.sum(1))


@ct.kernel
def linear_attention(q, k, v, out, keys: Int, values: Int):
    state = ct.zeros((keys, values), ct.float32)
    for t in range(len(q)):
        state += ct.load(k, (t, 0), (1, keys)).T * ct.load(v, (t, ct.bid(0)), (1, values))
        ct.store(out, (t, ct.bid(0)), ct.sum(state * ct.load(q, (t, 0), (1, keys)).T, 0, keepdims=True))


def attention_arguments(keys=128, values=64):
    return integers(5, keys), integers(6, keys), integers(5, values), integers(5, values), 128, 32


def exchanges_in_loops(lowered):
    inside = (op for loop in ops_of(lowered.consumers, ops.For) for op in loop.body.walk())
    return [op for op in inside if op in lowered.memory.exchanges or isinstance(op, cuda_ops.Barrier)]


@pytest.mark.parametrize(
    ("kernel", "args"),
    [
        (nearest, (integers(256, 16), integers(64, 16), integers(256), 64, 8)),
        (pull, (integers(256, 2), integers(256))),
        (linear_attention, attention_arguments()),
    ],
)
def test_a_tile_made_by_broadcasting_needs_no_shared_memory_in_its_loop(kernel, args):
    assert exchanges_in_loops(chosen(kernel, args)[0]) == []


def test_the_accesses_choose_where_memory_bounds_the_kernel():
    @ct.kernel
    def centred(x, out):
        tile = ct.load(x, (ct.bid(0), 0), (8, 512))
        ct.store(out, (ct.bid(0), 0), tile - tile.sum(1, keepdims=True))

    plan = chosen(centred, (integers(16, 512), integers(16, 512)))[0].plan
    assert (plan.anchor, plan.unmask) == (None, False)


def test_long_iterations_are_not_grouped_far():
    @ct.kernel
    def density(x, out):
        own, total = ct.load(x, ct.bid(0), 128, padding_mode=ZERO), ct.zeros(128, ct.float32)
        for j in range(len(x) // 64):
            total += ct.exp(own[:, None] * ct.load(x, j, 64, padding_mode=ZERO)).sum(1)
        ct.store(out, ct.bid(0), total)

    lowered, _ = chosen(density, (integers(256), integers(256)))
    assert sum(op.fn is Fn.EXP for op in ops_of(lowered.consumers, ops.Elementwise)) <= 5


def test_the_nearest_centre(run_cuda):
    points, centres, out = integers(100, 16), integers(24, 16), integers(100)
    points[3, 5], centres[2, 1] = np.inf, np.nan
    run_cuda(nearest, 2, points, centres, out, 64, 8)
    np.testing.assert_array_equal(out, np.nanmin(((points[:, None] - centres) ** 2).sum(2), 1))


@pytest.mark.parametrize(("keys", "values"), [(128, 48), (112, 64)])
def test_blocks_with_whole_and_with_ragged_tiles(run_cuda, keys, values):
    q, k, v, out, *_ = args = attention_arguments(keys, values)
    assert chosen(linear_attention, args)[0].plan.unmask
    run_cuda(linear_attention, 2, *args)
    np.testing.assert_array_equal(out, np.tril(q @ k[:5].T) @ v)


def test_whole_tiles_run_no_select():
    kernel = prepared(linear_attention, attention_arguments())
    assert Fn.SELECT in {op.fn for op in ops_of(kernel, ops.Elementwise)}
    assert Fn.SELECT not in {op.fn for op in ops_of(without_masks(kernel), ops.Elementwise)}


@pytest.mark.parametrize("limit", [-(2**31), 0, 15, 16, 31, 32, 2**31 - 1])
@pytest.mark.parametrize("start", [0, 2**31 - 20])
def test_a_mask_is_dropped_only_where_it_keeps_every_lane(start, limit):
    @ct.kernel
    def masked(out, start, limit):
        ct.store(out, ct.bid(0), ct.where(start + ct.bid(0) * 16 + ct.arange(16) < limit, 1.0, np.nan))

    _, ir = after(lambda ir, report: add_unmasked_version(ir), masked, 2, integers(32), start, limit)
    assert ops_of(ir, ops.If)
