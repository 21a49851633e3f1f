"""Promotion, implicit casts and constants."""

import enum
import itertools
import math

import numpy as np
import pytest

import cutile as ct
from cutile.base.dtypes import BY_NAME
from cutile.language.operands import fits_implicitly, promote_dtypes
from cutile.language.tile import strict_constant
from tests.language.support import check, constant, table

NAN, INF = math.nan, math.inf


class Level(enum.IntEnum):
    HIGH = 3


def test_promotion_and_implicit_casts_follow_the_tables():
    promotion, implicit = table("promotion"), table("implicit_cast")
    for (a, first), (b, second) in itertools.product(BY_NAME.items(), repeat=2):
        assert promote_dtypes(first, second) is BY_NAME.get(promotion[a][b]), (a, b)
        assert fits_implicitly(strict_constant(1, first), second) == implicit[a][b], (a, b)


def test_loose_constants_yield_to_tiles(run):
    i8, f16, f64 = np.int8([1, -2, 100, -128]), np.float16([1, 2, 3, 4]), np.float64([1, 2, 3, 4])
    cases = [
        (lambda i, h, d: i + 100, i8 + np.int8(100)),
        (lambda i, h, d: i + Level.HIGH, i8 + np.int8(3)),
        (lambda i, h, d: i + 1.5, i8 + np.float32(1.5)),
        (lambda i, h, d: i / 1024, i8 / np.float32(1024)),
        (lambda i, h, d: (i > 0) + 1, (i8 > 0) + np.int32(1)),
        (lambda i, h, d: i.astype(ct.int64) + h, i8.astype(np.float16) + f16),
        (lambda i, h, d: h * 1e10, np.full(4, INF, np.float16)),
        (lambda i, h, d: h + ct.float32(1), f16 + np.float32(1)),
        (lambda i, h, d: h + np.float64(1), f16 + np.float64(1)),
        (lambda i, h, d: d * 0.1, f64 * 0.1),
        (lambda i, h, d: ct.full(4, 1e300, np.float64), np.full(4, 1e300)),
        (lambda i, h, d: ct.where(i > 0, 1, 2.5), np.where(i8 > 0, 1, 2.5).astype(np.float32)),
    ]
    check(run, (i8, f16, f64), cases)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: True + True, 2),
        (lambda: 2**-1, 0.5),
        (lambda: 0.1 + 0.2 == 0.3, False),
        (lambda: -7 // 2, -4),
        (lambda: 1 << 63, 1 << 63),
        (lambda: ct.cdiv(-7, 2), -3),
        (lambda: ct.floor(-1.5), -2.0),
        (lambda: ct.exp2(3), 8.0),
        (lambda: ct.sigmoid(-1000), 0.0),
        (lambda: ct.minimum(NAN, 1), 1),
        (lambda: ct.maximum(1.0, NAN), 1.0),
        (lambda: ct.maximum(1.0, NAN, propagate_nan=True), NAN),
        (lambda: ct.minimum(0.0, -0.0), -0.0),
        (lambda: ct.add(1.0, 2.0, rounding_mode=ct.RoundingMode.RZ), 3.0),
        (lambda: ct.isnan(3), False),
        (lambda: ct.bitwise_not(True), False),
        (lambda: (1 << 40).dtype, ct.int64),
        (lambda: ct.int32(), (0, ct.int32)),
        (lambda: ct.int8(300), (44, ct.int8)),
        (lambda: ct.uint8(-1), (255, ct.uint8)),
        (lambda: ct.int16(-2.7), (-2, ct.int16)),
        (lambda: ct.int8(5) + ct.int16(300), (305, ct.int16)),
        (lambda: ct.int8(65) << 2, (4, ct.int8)),
        (lambda: ct.int32(2) ** -1, (0, ct.int32)),
        (lambda: ct.int32(1) / 4, (0.25, ct.float32)),
        (lambda: ~ct.uint8(1), (254, ct.uint8)),
        (lambda: ct.int32(1) < 2, (1, ct.bool_)),
        (lambda: ct.float64(0.1), (0.1, ct.float64)),
        (lambda: ct.float64("0.1"), (0.1, ct.float64)),
        (lambda: (0.1).astype(ct.float64), (0.1, ct.float64)),
        (lambda: ct.float32(0.1) * 3, (float(np.float32(0.1) * np.float32(3)), ct.float32)),
        (lambda: ct.float16(1e6), (INF, ct.float16)),
        (lambda: ct.float8_e4m3fn(1e6), (NAN, ct.float8_e4m3fn)),
        (lambda: ct.astype(0.999, ct.bfloat16, rounding_mode="RZ"), (0.99609375, ct.bfloat16)),
        (lambda: ct.wrapping_mul(ct.int32(1 << 30), 6), (-(1 << 31), ct.int32)),
        (lambda: ct.next_power_of_2(ct.int16(300)), (512, ct.int16)),
    ],
)
def test_constants_fold(function, expected):
    assert repr(constant(function)) == repr(expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: 1 // 0, "by zero"),
        (lambda: 1 << -1, "negative shift"),
        (lambda: (1 << 64) >> 10, "fits no dtype"),
        (lambda: 1 << 10**12, "fits no dtype"),
        (lambda: 3 ** (10**12), "fits no dtype"),
        (lambda: ct.log(-1), "Cannot evaluate log"),
        (lambda: ct.int8(100) + 100, "overflows int8"),
        (lambda: -ct.uint8(1), "overflows uint8"),
        (lambda: ct.float32(1) / 0, "by zero"),
        (lambda: ct.int8(1) << 8, "shift count"),
        (lambda: ct.int32(NAN), "out of the range"),
        (lambda: ct.int8(1000.0), "out of the range"),
        (lambda: ct.float8_e8m0fnu(-1), "cannot represent"),
        (lambda: ct.zeros(4, ct.uint32) == -1, "out of the range of uint32"),
        (lambda: ct.zeros(4, ct.int32) & 0xFFFFFFFF, r"ct.int32\(4294967295\)"),
    ],
)
def test_bad_constants_are_value_errors(function, message):
    with pytest.raises(ct.TileValueError, match=message):
        constant(function)


def test_a_word_that_spells_no_number_is_a_type_error():
    with pytest.raises(ct.TileTypeError, match="does not spell"):
        constant(lambda: ct.int32("ten"))
