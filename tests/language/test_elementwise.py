"""Arithmetic, logic, mathematical functions and casts."""

import math

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from tests.language.support import check

RZ, RM, RP = ct.RoundingMode.RZ, ct.RoundingMode.RM, ct.RoundingMode.RP


def test_integer_arithmetic(run):
    x = np.int32([7, -7, 0, 100, 2**31 - 1, -(2**31) + 1, 5, -1])[:, None]
    y = np.int32([2, -2, 3, -100])
    u = np.uint8([0, 1, 128, 255])
    cases = [
        (lambda x, y, u: x * y - y + 1, x * y - y + 1),
        (lambda x, y, u: divmod(x, y)[0], x // y),
        (lambda x, y, u: x % y, x % y),
        (lambda x, y, u: ct.cdiv(x, y), (-(-x.astype(np.int64) // y)).astype(np.int32)),
        (lambda x, y, u: x / y, x.astype(np.float32) / y.astype(np.float32)),
        (lambda x, y, u: min(x, y) ^ max(x, 3), np.minimum(x, y) ^ np.maximum(x, 3)),
        (lambda x, y, u: ct.clip(x, -5, y), np.clip(x, -5, y)),
        (lambda x, y, u: (x >> (y & 7)) | (1 << (y & 7)), (x >> (y & 7)) | (1 << (y & 7))),
        (lambda x, y, u: y.astype(ct.int8) << ct.int32(8), y << 8),
        (lambda x, y, u: abs(u), u),
        (lambda x, y, u: -u + (~u >> 1), -u + (~u >> 1)),
        (lambda x, y, u: ct.wrapping_sub(u, 257), u - np.uint8(1)),
        (lambda x, y, u: -(y > 0) + (+(y > 2)), np.int32([-1, 0, 0, 0])),
        (lambda x, y, u: (not x) | ~(y <= 2) & (0 < x), (x == 0) | (y > 2) & (x > 0)),  # noqa: SIM300
        (lambda x, y, u: ct.where(x, y, 9), np.where(x, y, 9)),
        (lambda x, y, u: ct.next_power_of_2(u.astype(ct.int64) * 3), np.int64([1, 4, 512, 1024])),
    ]
    check(run, (x, y, u), cases)


def test_float_arithmetic(run):
    x = np.float32([1, -7.5, 0.3, 2.5, np.nan, -np.inf, 1e-40, -0.5])[:, None]
    y = np.float32([0.1, -2])
    tiny, one = np.float32(2**-30), np.float32(1)
    with np.errstate(all="ignore"):
        cases = [
            (lambda x, y: x // y, np.floor(x / y)),
            (lambda x, y: ct.cdiv(x, y), np.ceil(x / y)),
            (lambda x, y: x % y, x % y),
            (lambda x, y: x**2, x * x),
            (lambda x, y: ct.maximum(x, y), np.fmax(x, y)),
            (lambda x, y: ct.minimum(x, y, propagate_nan=True), np.minimum(x, y)),
            (lambda x, y: ct.clip(x, max=y), np.clip(x, None, y)),
            (lambda x, y: ct.round(x), np.rint(x)),
            (lambda x, y: ct.floor(x) + ct.ceil(y), np.floor(x) + np.ceil(y)),
            (lambda x, y: ct.isnan(x), np.isnan(x)),
            (lambda x, y: ct.mul(x, 1, flush_to_zero=True), np.where(abs(x) < 1e-38, 0, x)),
            (lambda x, y: ct.add(y, tiny, rounding_mode=RP), np.nextafter(y, one)),
            (lambda x, y: ct.sub(y, tiny, rounding_mode=RM), np.nextafter(y, -9 * one)),
            (lambda x, y: ct.add(y, tiny, rounding_mode="RZ"), np.float32([y[0], np.nextafter(y[1], one)])),
        ]
    check(run, (x, y), cases)


def test_mathematical_functions(run):
    x, n = np.float32([1e-6, 0.25, 1, 3.5]), np.int32([-3, 0, 1, 5])
    logistic = 1 / (1 + np.exp(-x.astype(float)))
    cases = [
        (lambda x, n: ct.exp(n), np.exp(n.astype(np.float32))),
        (lambda x, n: ct.exp(x, rounding_mode="APPROX"), np.exp(x)),
        (lambda x, n: ct.expm1(x), np.expm1(x)),
        (lambda x, n: ct.log1p(x), np.log1p(x)),
        (lambda x, n: ct.erf(x), np.float32(list(map(math.erf, x)))),
        (lambda x, n: ct.sigmoid(x), logistic.astype(np.float32)),
        (lambda x, n: ct.sigmoid(x.astype(ct.float64)), logistic),
        (lambda x, n: ct.sigmoid(x.astype(ct.float16) * -1e4), np.float16([0.4976, 0, 0, 0])),
        (lambda x, n: (-x) ** n, (-x) ** n.astype(np.float32)),
        (lambda x, n: x ** n.astype(ct.int64), x ** n.astype(np.float32)),
        (lambda x, n: 3**x, 3**x),
        (lambda x, n: ct.atan2(n, x), np.arctan2(n.astype(np.float32), x)),
        (lambda x, n: ct.log(ct.float32(0)), np.float32(-np.inf)),
    ]
    check(run, (x, n), cases, rtol=1e-6)


def test_casts_and_packing(run):
    x = np.float32([[1.7, -1.7], [0, 1000.5]])
    cases = [
        (lambda x: x.astype(ct.int16), x.astype(np.int16)),
        (lambda x: x.astype(np.int32).astype(ct.uint8), x.astype(np.int32).astype(np.uint8)),
        (lambda x: x.astype(ct.bool_), x != 0),
        (lambda x: x.astype(ct.bfloat16), x.astype(ml_dtypes.bfloat16)),
        (lambda x: x.astype(ct.bfloat16, rounding_mode=RZ).astype(x.dtype), (x.view("i4") & -65536).view("f4")),
        (lambda x: x.astype(ct.float8_e4m3fn).astype(x.dtype), np.float32([[1.75, -1.75], [0, 448]])),
        (lambda x: ct.int64(x[1, 1]), np.int64(1000)),
        (lambda x: ct.bitcast(x, ct.uint32), x.view(np.uint32)),
        (lambda x: ct.pack_to_bytes(x), x.ravel().view(np.uint8)),
        (lambda x: ct.unpack_from_bytes(ct.pack_to_bytes(x), ct.int64), x.ravel().view(np.int64)),
    ]
    check(run, (x,), cases)


def test_casts_to_the_dtypes_of_blackwell(run):
    cases = [
        (lambda x, n: x.astype(ct.float8_e8m0fnu, rounding_mode=RP).astype(x.dtype), np.float32([2, 1024])),
        (lambda x, n: ct.pack_to_bytes(n.astype(ct.float4_e2m1fn)), np.uint8([0x21, 0x0F])),
    ]
    check(run, (np.float32([1.7, 1000.5]), np.float32([0.5, 1, -6, 0])), cases)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hypot_neither_overflows_nor_underflows(run, dtype):
    info = np.finfo(dtype)
    x = np.array([info.max, -info.max, info.max, 3 * info.smallest_subnormal], dtype)
    y = np.array([0, 1, info.max * info.eps, 4 * info.smallest_subnormal], dtype)
    check(run, (x, y), [(lambda x, y: ct.hypot(x, y), np.hypot(x, y))])
