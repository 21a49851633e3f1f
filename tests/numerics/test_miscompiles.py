"""Short kernels that LLVM, NVVM or ptxas 13.0 rewrites wrongly if it can see into them. No emulator shows these."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import cutile as ct
from tests.backends.cuda.support import exact_product, machine_code, small_integers

NAN = float("nan")


def relu(x, dtype):
    y, zero = x.astype(dtype), ct.zeros(x.shape, dtype)
    return ct.where(y <= zero, zero, y)


def magnitude(x, dtype):
    return ct.abs(x.astype(dtype))


def two_selects(x, dtype):
    x = ct.where(x < 0, 0.0, x)
    return ct.where(x > 0, x, 0.0)


def clamp(x, dtype):
    return ct.maximum(ct.minimum(x, 1.0), -0.0)


def magnitude_or_zero(x, dtype):
    return ct.where(abs(x) >= 0.0, abs(x), 0.0)


def magnitude_or_negative(x, dtype):
    return ct.where(abs(x) > -1.0, abs(x), -1.0)


@pytest.mark.parametrize(
    ("function", "given", "stored", "values", "expected"),
    [
        (relu, np.float32, bfloat16, [-1, NAN, 2, NAN], [0, NAN, 2, NAN]),
        (magnitude, bfloat16, np.float16, [-1, -2, -3, -4], [1, 2, 3, 4]),
        (two_selects, np.float32, np.float32, [NAN, -1, 2, 0], [0, 0, 2, 0]),
        (clamp, np.float32, np.float32, [NAN, -1, 2, 0.5], [1, -0.0, 1, 0.5]),
        (magnitude_or_zero, np.float32, np.float32, [NAN, -1, 2, 0], [0, 1, 2, 0]),
        (magnitude_or_negative, np.float32, np.float32, [NAN, -1, 2, 0], [-1, 1, 2, 0]),
    ],
)
def test_special_values_survive(run, function, given, stored, values, expected):
    @ct.kernel
    def apply(x, out):
        ct.store(out, 0, function(ct.load(x, 0, 2048), out.dtype))

    run(apply, (1,), np.resize(values, 2048).astype(given), out := np.zeros(2048, stored))
    assert list(map(repr, out[:4].astype(float).tolist())) == [repr(float(value)) for value in expected]


@pytest.mark.parametrize("dtype", [np.int32, np.int16, np.uint16, np.int64])
@pytest.mark.parametrize("extremum", [np.minimum, np.maximum])
@pytest.mark.parametrize("asks_second", [False, True])
def test_a_clamped_integer_knows_which_operand_it_equals(run, dtype, extremum, asks_second):
    def answer(a, b):
        clamped = np.maximum(extremum(a, b), 0)
        return np.where(clamped == (b if asks_second else a), ~clamped, 5)

    @ct.kernel
    def apply(x, y, out):
        ct.store(out, 0, answer(ct.load(x, 0, 64), ct.load(y, 0, 64)))

    x, y = (np.indices((8, 8)).reshape(2, 64) - 3).astype(dtype)
    run(apply, (1,), x, y, out := np.zeros_like(x))
    np.testing.assert_array_equal(out, answer(x, y))


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
@pytest.mark.parametrize(
    "negated", [np.negative, lambda x: 0 - x, lambda x: x * -1, lambda x: ~x + 1, lambda x: x - x * 2]
)
def test_a_negation_keeps_its_sign_and_wraps(run, dtype, negated):
    def answers(x, y):
        return np.minimum(x, np.minimum(y, negated(x))), np.maximum(y, negated(x)), np.where(abs(x) >= 0, 0, abs(x))

    @ct.kernel
    def apply(x, y, out):
        found = answers(ct.load(x, 0, 32), ct.load(y, 0, 32))
        for row in (0, 1, 2):
            ct.store(out, row, found[row])

    x, y = np.resize(dtype([257, -5, np.iinfo(dtype).min]), 32), np.resize(dtype([4, -300]), 32)
    run(apply, (1,), x, y, out := np.zeros(96, dtype))
    np.testing.assert_array_equal(out, np.concatenate(answers(x, y)))


def carried_clamp(x, y, at, trips):
    clamped, b, total = x(at), y(at), x(at)
    for i in range(trips):
        total = total * 3 + np.where(clamped == b, ~clamped, 5)
        b = y(at + i)
        clamped = np.maximum(np.minimum(x(at + i), b), 0)
    return total


def carried_negation(x, y, at, trips):
    negated, total = x(at), x(at)
    for i in range(trips):
        total = total * 3 + np.minimum(x(at + i), np.minimum(y(at + i), negated))
        negated = ~y(at + i + 7) + 1
    return total


def least_by_branches(x, y, at, trips):
    a, b, least = x(at), y(at), ~y(at + 7) + 1
    if b < least:
        least = b
    if a < least:
        least = a
    return least


def distance_by_a_select(x, y, at, trips):
    a, b = x(at) << 8 * x(at).dtype.itemsize - 1, y(at) & 2
    distance = np.where(a - b < 0, b - a, a - b)
    return np.where(distance >= 0, 7, distance)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("answer", [carried_clamp, carried_negation, least_by_branches, distance_by_a_select])
def test_scalars_keep_their_values_through_loops_and_choices(run, dtype, answer):
    @ct.kernel
    def apply(x, y, out, trips):
        found = answer(lambda i: ct.load(x, i, ()), lambda i: ct.load(y, i, ()), ct.bid(0), trips)
        ct.store(out, ct.bid(0), found)

    x, y = np.random.default_rng(0).integers(-4, 5, (2, 48), dtype)
    run(apply, (32,), x, y, out := np.zeros(32, dtype), 9)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out, [answer(x.take, y.take, at, 9) for at in range(32)])


def distance_from_a_clamp(x, y):
    clamped = np.maximum(np.maximum(0 - y, x), 0)
    least = np.minimum(np.minimum(clamped + clamped + clamped, clamped), 0)
    return np.where(y - least < 0, least - y, y - least)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize(
    "answer",
    [
        distance_from_a_clamp,
        lambda x, y: np.where(x < y, x, y),
        lambda x, y: np.where(x.astype(np.int32) > y.astype(np.int32), x, y),
        lambda x, y: np.maximum(x.astype(np.int32), y.astype(np.int32)).astype(x.dtype),
        lambda x, y: np.where(x.astype(np.bool_), x, 1),
        lambda x, y: x ^ np.max(y),
    ],
)
def test_narrow_extrema_take_whole_registers(run, dtype, answer):
    """ptxas mixes up neighbours that are in half registers, but only as its allocation falls in a long kernel."""

    @ct.kernel
    def apply(x, y, out):
        ct.store(out, 0, answer(ct.load(x, 0, 512), ct.load(y, 0, 512)))

    x, y = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 512), dtype)
    run(apply, (1,), x, y, out := np.zeros_like(x))
    np.testing.assert_array_equal(out, answer(x, y))
    assert not re.search(r"(min|max)\.[su]16", apply.inspect((x, y, out), arch="sm_90").ptx)


def test_a_reduction_keeps_the_sign_of_a_lane_that_is_subtracted_from_zero(run):
    @ct.kernel
    def greatest_gap(x, out):
        tile = ct.load(x, (0, 0), (4, 1024), padding_mode=ct.PaddingMode.ZERO)
        ct.store(out, 0, ct.max(ct.arange(4)[:, None] - tile, 0))

    x = np.random.default_rng(0).integers(-99, 99, (4, 1024), np.int32)
    run(greatest_gap, (1,), x, out := np.zeros(1024, np.int32))
    np.testing.assert_array_equal(out, (np.arange(4)[:, None] - x).max(0))


def test_argmax_finds_the_first_zero_of_the_padding(run):
    """Only ptxas can tell that the second and third elements along the axis are never loaded."""

    @ct.kernel
    def first_greatest(x: ct.IndexedWithInt64, out):
        tile = ct.load(x, (0, 0, ct.bid(0), ct.bid(0)), (7, 3, 117, 2), padding_mode=ct.PaddingMode.ZERO)
        ct.store(out, (0, ct.bid(0), 0), ct.argmax(tile.astype(ct.int32), 1))

    x = np.random.default_rng(0).integers(-8, 9, (5, 1, 215, 4), np.int8)
    run(first_greatest, (1,), x, out := np.zeros((7, 234, 2), np.int32))
    np.testing.assert_array_equal(out[:5, :117], x[:, 0, :117, :2] < 0)


def count_of(opcode, kernel, *args):
    return sum(opcode in instruction for instruction in machine_code(kernel, args))


def test_each_running_total_of_products_is_converted(run):
    @ct.kernel
    def running_totals(x, y, out):
        left, right = ct.load(x, (0, 0), (64, 64)), ct.load(y, (0, 0), (64, 64))
        total, kept = ct.zeros((64, 64), ct.float32), ()
        for _ in ct.static_iter(range(3)):
            total = ct.mma(left, right, total)
            kept += (total.astype(out.dtype),)
        for step in ct.static_iter(range(3)):
            ct.store(out, (step, 0), kept[step])

    x, y, out = small_integers((64, 64), bfloat16), small_integers((64, 64), bfloat16, 1), np.zeros((192, 64), bfloat16)
    run(running_totals, (1,), x, y, out)
    product = exact_product(x, y)
    np.testing.assert_array_equal(out, np.vstack([product, 2 * product, 3 * product]).astype(bfloat16))
    assert count_of("F2FP", running_totals, x, y, out) == 3 * 16  # a thread has 16 pairs of each


def test_the_halves_of_a_wide_fp8_product_stay_apart(run):
    """Each half's partial sum is added to zeros, from the same registers."""

    @ct.kernel
    def product(x, y, out):
        factors = ct.load(x, (0, 0), (128, 32)), ct.transpose(ct.load(y, (0, 0), (256, 32)))
        ct.store(out, (0, 0), ct.mma(*factors, ct.zeros((128, 256), out.dtype)))

    x, y = small_integers((128, 32), float8_e4m3fn), small_integers((256, 32), float8_e4m3fn, 1)
    run(product, (1,), x, y, out := np.zeros((128, 256), np.float16))
    np.testing.assert_array_equal(out, exact_product(x, y.T))
    assert count_of("QGMMA", product, x, y, out) == 2
