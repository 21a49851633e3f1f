"""Loops with chained products, which are rotated on Hopper."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cutile as ct
from tests.backends.cuda.support import exact_product, guarded, machine_code, paths, planned, small_integers, yardstick


def check_attention(run, kernel, rows, columns, depth, *, causal, length=256):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, length, depth)).astype(np.float16)
    with guarded(q.shape, np.float16) as out:
        run(kernel, (length // rows, 2), q, k, v, out, depth**-0.5, rows, columns, depth, causal)
    weights = np.exp(exact_product(q, k.mT) * depth**-0.5) * (np.tri(length) if causal else 1)
    assert_allclose(out, exact_product(weights / weights.sum(-1, keepdims=True), v), atol=3e-3)


@pytest.mark.also_emulate("sm80")
@pytest.mark.parametrize(
    ("tile", "causal"),
    [
        ((128, 128, 128), True),
        ((128, 64, 64), False),
        ((64, 64, 80), True),
        ((64, 32, 32), True),
        ((64, 64, 256), False),
        ((16, 64, 64), True),
        ((8, 64, 64), True),
    ],
    ids=str,
)
def test_attention(run_cuda, tile, causal):
    check_attention(run_cuda, yardstick.attention, *tile, causal=causal)


def attention_arguments(columns, depth):
    return (*np.zeros((4, 2, 512, depth), np.float16), 0.1, 128, columns, depth, False)


@pytest.mark.parametrize(("columns", "depth", "takes_turns"), [(128, 80, True), (128, 128, False), (64, 64, False)])
def test_warpgroups_take_turns_at_many_narrow_instructions(columns, depth, takes_turns):
    assert ("loop: ping-pong" in paths(yardstick.attention, attention_arguments(columns, depth))) == takes_turns


@pytest.mark.parametrize("causal", [False, True])
def test_turns_go_on_from_one_block_to_the_next(run_cuda, causal):
    with planned(yardstick.attention, persistent=True) as kernel:
        check_attention(run_cuda, kernel, 128, 128, 80, causal=causal, length=512)


@pytest.mark.parametrize(("depth", "for_scores", "for_output"), [(80, 5, 16), (128, 8, 8)])
def test_a_rotated_loop_starts_both_products_before_its_softmax(depth, for_scores, for_output):
    code = machine_code(yardstick.attention, attention_arguments(128, depth))
    (wait,) = (at for at, line in enumerate(code) if re.match(r"WARPGROUP.DEPBAR.* 0x[1-9]", line))
    assert sum("HGMMA" in line for line in code[:wait]) == for_scores + for_output
    assert not any("MUFU.EX2" in line for line in code[:wait])


def test_a_product_starts_while_the_rest_of_its_operand_is_computed():
    with planned(yardstick.attention, rotate=False) as kernel:
        code = machine_code(kernel, attention_arguments(128, 64))
    on_registers = [at for at, line in enumerate(code) if re.match(r"HGMMA\S+ R\d+, R", line)]
    assert sum("MUFU.EX2" in line for line in code[on_registers[0] : on_registers[-1]]) >= 16


@pytest.mark.parametrize("choices", [{"rotate": False}, {"stages": 1}, {"persistent": True}], ids=str)
def test_planner_choices_change_no_result(run_cuda, choices):
    with planned(yardstick.attention, **choices) as kernel:
        check_attention(run_cuda, kernel, 64, 32, 48, causal=True)


@ct.kernel
def chained(q, k, v, out, start, stop):
    query, acc = ct.load(q, (ct.bid(0), 0), (64, 32)), ct.ones((64, 32), ct.float32)
    for j in range(start, stop, 2):
        scores = ct.mma(query, ct.load(k, (j, 0), (16, 32)).T, ct.zeros((64, 16), ct.float32))
        acc = ct.mma(ct.maximum(scores, 0).astype(ct.float16), ct.load(v, (j, 0), (16, 32)), -acc)
    ct.store(out, (ct.bid(0), 0), acc)


@pytest.mark.parametrize("stages", [2, 3])
def test_loop_counts_around_the_stage_count(run_cuda, stages):
    q, k, v = (small_integers((64 * 5, 32), np.float16, seed) for seed in range(3))
    out = np.zeros(q.shape, np.float32)
    with planned(chained, stages=stages) as kernel:
        for stop in (0, 1, 2, 3, 4, 6, 8, 15):
            run_cuda(kernel, (5,), q, k, v, out, 1, stop)
            expected = np.ones(q.shape)
            for rows in (slice(16 * j, 16 * j + 16) for j in range(1, stop, 2)):
                expected = exact_product(np.maximum(exact_product(q, k[rows].T), 0), v[rows]) - expected
            assert_array_equal(out, expected)


@ct.kernel
def in_two_stages(q, k, v, out, middle, stop):
    """As attention is often written: one loop for the tiles that need no mask, and one for the others."""
    query, acc = ct.load(q, (0, 0), (64, 32)), ct.ones((64, 32), ct.float32)
    for first, last, floor in ((0, middle, -99), (middle, stop, 0)):
        for j in range(first, last):
            scores = ct.mma(query, ct.load(k, (j, 0), (32, 32)).T, ct.zeros((64, 32), ct.float32))
            acc = ct.mma(ct.maximum(scores, floor).astype(ct.float16), ct.load(v, (j, 0), (32, 32)), acc)
    ct.store(out, (0, 0), acc)


def test_rotated_loops_share_rings(run_cuda):
    q, k, v = (small_integers((rows, 32), np.float16, seed) for seed, rows in enumerate((64, 160, 160)))
    out = np.zeros((64, 32), np.float32)
    with planned(in_two_stages, stages=2) as kernel:
        for middle in (0, 1, 3, 5):
            run_cuda(kernel, (1,), q, k, v, out, middle, 5)
            floors = np.where(np.arange(160) < 32 * middle, -99, 0)
            assert_array_equal(out, exact_product(np.maximum(exact_product(q, k.T), floors), v) + 1)
        assert kernel.inspect((q, k, v, out, 1, 5), arch="sm_90").cuda.count("StageRing<") == 3


@ct.kernel
def side_by_side(q, k, v, bias, out):
    """The second product and the load of `bias` start while the first product runs."""
    query, acc = ct.load(q, (0, 0), (64, 32)), ct.zeros((64, 32), ct.float32)
    for j in range(ct.cdiv(k.shape[0], 16)):
        key = ct.load(k, (j, 0), (16, 32))
        first = ct.maximum(ct.mma(query, key.T, ct.zeros((64, 16), ct.float32)), 0) + ct.load(bias, j, 16)
        second = ct.mma(query, ct.load(v, (j, 0), (16, 32)).T, ct.zeros((64, 16), ct.float32))
        acc = ct.mma((first - second).astype(ct.float16), key, acc)
    ct.store(out, (0, 0), acc)


def test_independent_products_run_together(run_cuda):
    q, k, v = (small_integers((rows, 32), np.float16, seed) for seed, rows in enumerate((64, 128, 128)))
    args = q, k, v, small_integers((128,), np.float32), np.zeros((64, 32), np.float32)
    run_cuda(side_by_side, (1,), *args)
    scores = np.maximum(exact_product(q, k.T), 0) + args[3] - exact_product(q, v.T)
    assert_array_equal(args[4], exact_product(scores, k))
    assert "wgmma_wait<1>" in side_by_side.inspect(args, arch="sm_90").cuda
