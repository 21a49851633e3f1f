import math

import ml_dtypes
import numpy as np
import pytest

from cutile.base import dtypes, floats
from cutile.base.enums import RoundingMode

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn"]


def every_value(name):
    dtype = dtypes.BY_NAME[name]
    codes = np.arange(1 << dtype.bitwidth, dtype=f"u{dtype.size_bytes}")
    with np.errstate(invalid="ignore"):
        return dtype, codes.view(getattr(ml_dtypes, name, name)).astype(np.float64)


@pytest.mark.parametrize("name", NARROW)
def test_every_code_means_what_ml_dtypes_says(name):
    dtype, values = every_value(name)
    for code, value in enumerate(values.tolist()):
        assert repr(floats.from_bits(code, dtype)) == repr(value)
        assert math.isnan(value) or floats.to_bits(value, dtype) == code


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_a_tie_goes_where_each_mode_says(name):
    dtype, values = every_value(name)
    ladder = values[: len(values) // 2]
    ladder = ladder[np.isfinite(ladder)].tolist()
    for code in range(0, len(ladder) - 1, 1 + len(ladder) // 200):
        low, high = ladder[code : code + 2]
        expected = {"RN": (low, high)[code % 2], "RA": high, "RZ": low, "RM": low, "RP": high}
        mirrored = {**expected, "RM": high, "RP": low}
        for mode in expected:
            assert floats.round_to((low + high) / 2, dtype, RoundingMode[mode]) == expected[mode]
            assert floats.round_to(-(low + high) / 2, dtype, RoundingMode[mode]) == -mirrored[mode]


@pytest.mark.parametrize(
    "value, name, options, expected",
    [
        (2**53 + 2**29 + 1, "float32", {}, 2.0**53 + 2**30),  # through a double, it would look like a tie
        (10**400, "float64", {}, math.inf),
        (-0.0, "float16", {}, -0.0),
        (-1e-30, "float16", {}, -0.0),
        (65520, "float16", {}, math.inf),
        (1e9, "float16", {"rounding": RoundingMode.RZ}, 65504.0),
        (-math.inf, "float16", {"rounding": RoundingMode.RZ}, -math.inf),
        (465, "float8_e4m3fn", {}, math.nan),
        (-math.inf, "float8_e5m2", {"saturate": True}, -57344.0),
        (0.0, "float8_e8m0fnu", {"rounding": RoundingMode.RZ}, 2.0**-127),
        (-3.0, "float8_e8m0fnu", {"rounding": RoundingMode.RP}, 4.0),
        (1e9, "float8_e5m3fnu", {"saturate": True}, 114688.0),
        (math.nan, "float4_e2m1fn", {}, 6.0),
        (1 + 2.0**-11, "tfloat32", {}, 1.0),
    ],
)
def test_edges(value, name, options, expected):
    assert repr(floats.round_to(value, dtypes.BY_NAME[name], **options)) == repr(expected)


@pytest.mark.parametrize(
    "value, name, bits",
    [
        (-1.5, "tfloat32", 0xBFC00000),
        (math.nan, "float32", 0x7FC00000),
        (5e-324, "float64", 1),
        (math.nan, "float8_e4m3fn", 0x7F),
        (math.nan, "float8_e5m3fnu", 0xFF),
        (1.0, "float8_e5m3fnu", 0x78),
    ],
)
def test_encodings(value, name, bits):
    assert floats.to_bits(value, dtypes.BY_NAME[name]) == bits
    assert repr(floats.from_bits(bits, dtypes.BY_NAME[name])) == repr(value)
