"""Matrix products through every kind of copy and every unit. The inputs are small integers, so answers are exact."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutile as ct
from tests.backends.cuda.support import exact_product, guarded, paths, planned, small_integers, yardstick

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
bfloat16, float8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def operands(m, n, k, dtype=np.float16, orders="CC"):
    a, b = small_integers((m, k), dtype), small_integers((k, n), dtype, seed=1)
    return np.asarray(a, order=orders[0]), np.asarray(b, order=orders[1])


def check_matmul(run, a, b, tile, kernel=yardstick.matmul, extra=(), result=np.float32, margin=16):
    shape = a.shape[0], b.shape[1]
    with guarded(shape, result, margin) as c:
        run(kernel, (ct.cdiv(shape[0], tile[0]) * ct.cdiv(shape[1], tile[1]),), a, b, c, *tile, *extra)
    assert_array_equal(c, exact_product(a, b).astype(result))


@pytest.mark.also_emulate("sm80", "sm75")
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_either_operand_transposed(run_cuda, orders):
    check_matmul(run_cuda, *operands(128, 128, 96, orders=orders), (64, 128, 32), result=np.float16)


@pytest.mark.also_emulate("sm80")
def test_a_long_loop_of_products(run_cuda):
    check_matmul(run_cuda, *operands(256, 256, 3072), (128, 128, 64))


@ct.kernel
def typed(a, b, c, TM: Int, TN: Int, TK: Int, dtype: ct.Constant[ct.DType], fast: ct.Constant[bool]):
    i, j = ct.bid(0) % ct.cdiv(a.shape[0], TM), ct.bid(0) // ct.cdiv(a.shape[0], TM)
    acc = ct.zeros((TM, TN), c.dtype)
    for k in range(ct.cdiv(a.shape[1], TK)):
        x, y = ct.load(a, (i, k), (TM, TK), padding_mode=ZERO), ct.load(b, (k, j), (TK, TN), padding_mode=ZERO)
        acc = ct.mma(x.astype(dtype), y.astype(dtype), acc, use_fast_acc=fast)
    ct.store(c, (i, j), acc)


@pytest.mark.also_emulate("sm89")
@pytest.mark.parametrize("orders", ["CF", "FC"])
@pytest.mark.parametrize(
    ("stored", "dtype", "result", "fast"),
    [
        (np.float16, ct.float16, np.float16, False),
        (bfloat16, ct.bfloat16, np.float32, False),
        (np.float32, ct.tfloat32, np.float32, False),
        (np.float32, ct.bfloat16, np.float32, False),
        (float8, ct.float8_e4m3fn, np.float32, False),
        (ml_dtypes.float8_e5m2, ct.float8_e5m2, np.float32, True),
        (np.int8, ct.int8, np.int32, False),
        (np.uint8, ct.uint8, np.int32, False),
        (np.float32, ct.float32, np.float32, False),
        (np.float64, ct.float64, np.float64, False),
    ],
)
def test_every_dtype(run_cuda, orders, stored, dtype, result, fast):
    check_matmul(run_cuda, *operands(80, 48, 144, stored, orders), (64, 32, 64), typed, (dtype, fast), result)


@pytest.mark.also_emulate("sm80")
@pytest.mark.parametrize(
    ("stored", "dtype", "tile", "orders"),
    [
        (np.float16, ct.float16, (1, 64, 32), "CC"),
        (bfloat16, ct.bfloat16, (8, 128, 32), "FF"),
        (np.float16, ct.float16, (128, 1, 16), "CF"),
        (np.float32, ct.tfloat32, (64, 4, 16), "FC"),
        (float8, ct.float8_e4m3fn, (4, 32, 64), "CF"),
        (np.float64, ct.float64, (2, 8, 8), "CC"),
    ],
)
def test_a_product_with_few_rows_or_columns_uses_the_tensor_cores(run_cuda, stored, dtype, tile, orders):
    (a, b), result = operands(tile[0] + 3, tile[1] + 5, 80, stored, orders), np.result_type(stored, np.float32)
    check_matmul(run_cuda, a, b, tile, typed, (dtype, False), result)
    assert "product: mma.sync" in paths(typed, (a, b, np.zeros((4, 4), result), *tile, dtype, False), "sm_80")


@pytest.mark.parametrize("orders", ["CC", "FF", "FC"])
@pytest.mark.parametrize(("stored", "dtype", "depth"), [(np.float32, ct.tfloat32, 32), (float8, ct.float8_e4m3fn, 128)])
def test_transposing_an_operand_has_few_bank_conflicts(emulator, orders, stored, dtype, depth):
    def traffic(orders):
        args = *operands(128, 128, depth, stored, orders), np.zeros((128, 128), np.float32)
        counted = emulator.traffic(typed, (1,), *args, 128, 128, depth, dtype, False)
        assert_array_equal(args[2], exact_product(*args[:2]))
        return counted

    # The consumers transpose one operand as they read its stage: bytes by `ldmatrix`, and words with two lanes to
    # a bank in each read of 32. The producer transposes only a second one, as in "FC".
    of_consumers = 128 * depth // 32 if dtype is ct.tfloat32 else 0
    # Where `ldmatrix` transposes the first operand, a thread's rows are neighbours, and the store has no conflict.
    of_epilogue = 0 if dtype is ct.float8_e4m3fn and orders[0] == "F" else traffic("CF").bank_conflicts
    assert traffic(orders).bank_conflicts == of_epilogue + of_consumers


@pytest.mark.parametrize(
    ("stored", "dtype", "result", "tile", "orders"),
    [
        (np.int8, ct.int8, np.int32, (128, 256, 128), "CC"),
        (np.uint8, ct.uint8, np.int32, (128, 64, 64), "FC"),
        (float8, ct.float8_e4m3fn, np.float32, (64, 128, 32), "FF"),
    ],
)
def test_bytes_are_transposed_by_ldmatrix(run_cuda, stored, dtype, result, tile, orders):
    a, b = operands(144, 272, 208, stored, orders)
    check_matmul(run_cuda, a, b, tile, typed, (dtype, False), result)
    assert "columns_apart(" in typed.inspect((a, b, np.zeros((4, 4), result), *tile, dtype, False), arch="sm_90").cuda


def test_precise_fp8_sums_in_pieces(run_cuda):
    a, b = operands(128, 256, 512, float8, "CF")
    a[:, 0], b[0] = 256, 256  # what the tensor core would add to this is lost
    a[:, 1:128] = 0
    check_matmul(run_cuda, a, b, (128, 256, 256), typed, (ct.float8_e4m3fn, False))


def test_tfloat32_operands_are_rounded_as_a_cast_rounds(run_cuda):
    ulp = 2.0**-10
    a = np.tile(np.float32([1 + ulp / 2, 1 + 3 * ulp / 2, 1 + 0.6 * ulp, -1 - 0.4 * ulp]), (64, 8))
    b, on_cpu, c = np.eye(32, dtype=np.float32, order="F"), np.zeros_like(a), np.zeros_like(a)
    ct.launch(None, 1, typed, (a, b, on_cpu, 64, 32, 32, ct.tfloat32, False))
    run_cuda(typed, (1,), a, b, c, 64, 32, 32, ct.tfloat32, False)
    assert_array_equal(c, on_cpu)


@ct.kernel
def first_steps(a, b, c, steps):
    acc = ct.ones((64, 64), ct.float32)
    for k in range(steps):
        acc = ct.mma(ct.load(a, (ct.bid(0), k), (64, 16)), ct.load(b, (k, 0), (16, 64)), acc)
    ct.store(c, (ct.bid(0), 0), acc)


@pytest.mark.also_emulate("sm80")
@pytest.mark.parametrize("stages", [1, 2, 3])
def test_loop_counts_around_the_stage_count(run_cuda, stages):
    a, b = operands(64 * 9, 64, 128)
    c = np.zeros((64 * 9, 64), np.float32)
    with planned(first_steps, stages=stages) as kernel:
        for steps in (-1, 0, 1, 2, 3, 4, 7):
            run_cuda(kernel, (9,), a, b, c, steps)
            depth = 16 * max(steps, 0)
            assert_array_equal(c, exact_product(a[:, :depth], b[:depth]) + 1)


@pytest.mark.also_emulate("sm80")
@pytest.mark.parametrize(
    ("shape", "margin"), [((70, 72, 40), 16), ((65, 67, 33), 16), ((66, 70, 34), 3), ((1, 1, 1), 0)]
)
def test_ragged_edges(run_cuda, shape, margin):
    check_matmul(run_cuda, *operands(*shape), (64, 64, 32), result=np.float16, margin=margin)


@pytest.mark.also_emulate("sm80")
@pytest.mark.parametrize(
    "view",
    [lambda x: x[:64, :43], lambda x: x[:64, 1:49], lambda x: x[::2, ::3], lambda x: x[::-1, ::-1], lambda x: x[:, :0]],
    ids=["odd_extent", "offset", "steps", "reversed", "empty"],
)
def test_awkward_operands(run_cuda, view):
    a = view(small_integers((96, 96), np.float16))
    check_matmul(run_cuda, a, np.broadcast_to(small_integers((1, 64), np.float16), (a.shape[1], 64)), (64, 64, 32))
    check_matmul(run_cuda, a, a.T, (64, 64, 32))


@pytest.mark.parametrize(
    "tile",
    [
        (128, 256, 64),
        (256, 128, 32),
        (128, 128, 128),
        (64, 256, 16),
        (128, 8, 16),
        (16, 16, 16),
        (32, 128, 64),
        (8, 8, 4),
    ],
    ids=str,
)
def test_tile_shapes(run_cuda, tile):
    check_matmul(run_cuda, *operands(tile[0] + 8, tile[1] + 8, 2 * tile[2] + 8, bfloat16), tile, result=bfloat16)


@pytest.mark.parametrize(
    "choices",
    [
        {"portable": True},
        {"persistent": False},
        {"multicast": True},
        {"multicast": False},
        {"tma_store": False},
        {"defer_store": False},
        {"threads": 128},
        {"pipeline": False},
        {"portable": True, "persistent": True},
    ],
    ids=str,
)
def test_planner_choices_change_no_result(run_cuda, choices):
    with planned(yardstick.matmul, **choices) as kernel:
        check_matmul(run_cuda, *operands(128 * 3, 64 * 3, 96), (128, 64, 32), kernel, result=np.float16)


@pytest.mark.parametrize(
    "hints", [{"occupancy": 32}, {"num_ctas": 2}, {"num_worker_warps": 8, "opt_level": 0}], ids=str
)
def test_hints_change_no_result(run_cuda, hints):
    check_matmul(run_cuda, *operands(128, 128, 96), (64, 128, 32), yardstick.matmul.replace_hints(**hints))


@pytest.mark.parametrize(("columns", "result"), [(256, np.float16), (128, np.float32), (64, bfloat16)])
def test_a_store_waits_for_the_next_tile(run_cuda, columns, result):
    rows = 128 * (7 if run_cuda.name == "emulator" else 300) - 8  # more tiles than fit at once
    for depth in (16, 32, 48):
        a, b = operands(rows, columns, depth)
        check_matmul(run_cuda, a, b, (128, columns, 16), result=result)
    args = a, b, np.zeros((rows, columns), result), 128, columns, 16
    assert "store: beside the next tile's products" in paths(yardstick.matmul, args)


@pytest.mark.also_emulate("sm80")
def test_gathered_rows(run_cuda):
    a, b = operands(50, 128, 80)
    ids = np.random.default_rng(0).integers(-3, 55, 100).astype(np.int32)
    with guarded((100, 128), np.float32) as c:
        run_cuda(yardstick.gathered_matmul, (2, 2), a, ids, b, c, 64, 64, 32)
    inside = (ids >= 0) & (ids < 50)
    assert_array_equal(c, exact_product(a[ids % 50] * inside[:, None], b))


@ct.kernel
def two_loops(a, b, c, d, out, first, second):
    acc = ct.zeros((64, 64), ct.float32)
    for left, right, steps in ((a, b, first), (c, d, second)):
        for k in range(steps):
            acc = ct.mma(ct.load(left, (ct.bid(0), k), (64, 32)), ct.load(right, (k, 0), (32, 64)), acc)
    ct.store(out, (ct.bid(0), 0), acc)


@pytest.mark.also_emulate("sm80")
@pytest.mark.parametrize("choices", [{"stages": 2}, {"stages": 3, "multicast": True}], ids=str)
def test_loops_that_follow_one_another_share_rings(run_cuda, choices):
    (a, b), (c, d), out = operands(64 * 9, 64, 128), operands(64 * 9, 64, 160), np.zeros((64 * 9, 64), np.float32)
    with planned(two_loops, **choices) as kernel:
        for first, second in ((0, 0), (0, 1), (1, 0), (1, 5), (4, 2)):
            run_cuda(kernel, (9,), a, b, c, d, out, first, second)
            i, j = 32 * first, 32 * second
            assert_array_equal(out, exact_product(a[:, :i], b[:i]) + exact_product(c[:, :j], d[:j]))
        assert kernel.inspect((a, b, c, d, out, 1, 1), arch="sm_90").cuda.count("StageRing<") == 2


@ct.kernel
def locked_split(a, b, out, lock):
    acc = ct.zeros((128, 128), ct.float32)
    for k in range(ct.bid(0), ct.cdiv(a.shape[1], 64), ct.num_blocks(0)):
        acc = ct.mma(ct.load(a, (0, k), (128, 64)), ct.load(b, (k, 0), (64, 128)), acc)
    while ct.atomic_cas(lock, 0, 0, 1, memory_order=ct.MemoryOrder.ACQUIRE) == 1:
        pass
    ct.store(out, (0, 0), acc.astype(out.dtype) + ct.load(out, (0, 0), (128, 128)))
    ct.atomic_xchg(lock, 0, 0, memory_order=ct.MemoryOrder.RELEASE)


def test_a_lock_after_the_loop_does_not_serialise_the_products(run_cuda):
    args = *operands(128, 128, 320), np.zeros((128, 128), np.float16), np.zeros(1, np.int32)
    run_cuda(locked_split, (3,), *args)
    assert_array_equal(args[2], exact_product(*args[:2]))
    assert locked_split.inspect(args, arch="sm_90").warnings == ()


@ct.kernel
def batched(a, b, c):
    acc = ct.zeros((2, 64, 32), ct.float32)
    for k in range(ct.cdiv(a.shape[2], 32)):
        acc = ct.mma(ct.load(a, (ct.bid(0), 0, k), (2, 64, 32)), ct.load(b, (k, 0), (32, 32))[None], acc)
    ct.store(c, (ct.bid(0), 0, 0), acc)


@pytest.mark.also_emulate("sm80")
def test_batches(run_cuda):
    a, b = small_integers((4, 64, 96), np.float16), small_integers((96, 32), np.float16)
    with guarded((4, 64, 32), np.float32) as c:
        run_cuda(batched, (2,), a, b, c)
    assert_array_equal(c, exact_product(a, b))


@ct.kernel
def gated(x, w, v, bias, out, sums):
    """Two products share an operand, another is computed, and the epilogue reads its own output."""
    gate, up = ct.zeros((64, 64), ct.float32), ct.zeros((64, 64), ct.float32)
    for k in range(ct.cdiv(x.shape[1], 32)):
        rows = ct.load(x, (ct.bid(0), k), (64, 32))
        gate = ct.mma(rows, ct.load(w, (k, 0), (32, 64)), gate)
        up = ct.mma(rows, ct.load(v, (k, 0), (32, 64)) + 1, up)
    result = ct.maximum(gate, 0) * up + ct.load(bias, 0, 64) + ct.load(out, (ct.bid(0), 0), (64, 64))
    ct.store(out, (ct.bid(0), 0), result)
    ct.atomic_add(sums, ct.arange(64), ct.sum(result, 0))


@pytest.mark.also_emulate("sm80")
def test_computed_operands_and_an_epilogue(run_cuda):
    (x, w), v = operands(64 * 5, 64, 96), small_integers((96, 64), np.float16, seed=2)
    bias, out, sums = small_integers((64,), np.float32), small_integers((320, 64), np.float32), np.zeros(64, np.float32)
    expected = np.maximum(exact_product(x, w), 0) * exact_product(x, v + 1) + bias + out
    run_cuda(gated, (5,), x, w, v, bias, out, sums)
    assert_array_equal(out, expected)
    assert_array_equal(sums, expected.sum(0))


@ct.kernel
def powers(matrices):
    """Each product reads what the last one stored, so no load may run ahead."""
    for n in range(1, matrices.shape[0]):
        last, first = ct.load(matrices, (n - 1, 0, 0), (1, 64, 64)), ct.load(matrices, (0, 0, 0), (1, 64, 64))
        ct.store(matrices, (n, 0, 0), last @ first)


def test_a_load_of_the_kernels_own_stores_waits_for_them(run_cuda):
    matrices = np.zeros((4, 64, 64), np.float16)
    matrices[0] = np.roll(np.eye(64), 1, 0) + np.eye(64)
    run_cuda(powers, (1,), matrices)
    assert_array_equal(matrices[3], np.linalg.matrix_power(matrices[0].astype(np.float64), 4))
