"""The vectorised arithmetic, against exact fractions and the one-number conversions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from cutile.backends.interpreter import casts
from cutile.backends.interpreter.elementwise import function_for
from cutile.backends.interpreter.lowering import LOWERINGS
from cutile.backends.interpreter.tiles import bits_of, storage_of
from cutile.base import dtypes, floats
from cutile.base.enums import RoundingMode
from cutile.ir import Fn, Op, ops
from cutile.ir.functions import COMPARISONS, Domain

ARITHMETIC_FLOATS = [dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64]
DIRECTED = [RoundingMode.RZ, RoundingMode.RM, RoundingMode.RP]


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def numbers(tile, dtype):
    return [floats.from_bits(bits, dtype) for bits in bits_of(tile).ravel().tolist()]


def samples(dtype, rng, count=300):
    """Random bit patterns, and as many numbers near 1, whose sums and products tie and cancel."""
    bits = rng.integers(0, 1 << dtype.bitwidth, count, f"u{dtype.size_bytes}")
    form = floats.FORMATS[dtype]
    edges = [0.0, -0.0, math.inf, -math.inf, math.nan, form.largest, -form.largest, form.smallest, -form.smallest]
    near_one = rng.choice([-1, 1], count) * (1 + rng.integers(0, 4, count) * 2.0 ** -rng.integers(1, 54, count))
    chosen = np.array([floats.to_bits(x, dtype) for x in [*edges * 8, *near_one]], bits.dtype)
    padding = form.padding_bits
    return rng.permutation(np.concatenate([bits >> padding << padding, chosen])).view(storage_of(dtype))


def test_every_op_has_a_lowering():
    defined = {cls for cls in vars(ops).values() if isinstance(cls, type) and issubclass(cls, Op)}
    families = {base for cls in defined for base in cls.__bases__}
    assert set(LOWERINGS) == set(ops.ALL_OPS) == defined - families


@pytest.mark.parametrize("fn", Fn)
def test_every_function_keeps_its_dtype_on_tiles_and_scalars(fn):
    domains = {
        Domain.BOOL: [dtypes.bool_],
        Domain.INTEGER: [dtypes.int8, dtypes.uint8, dtypes.int32, dtypes.uint64],
        Domain.FLOAT: ARITHMETIC_FLOATS,
    }
    for dtype in (dtype for domain, members in domains.items() if domain in fn.domain for dtype in members):
        operand_dtypes = {Fn.SELECT: [dtypes.bool_, dtype, dtype], Fn.POWI: [dtype, dtypes.int32]}
        tiles = [np.array([1, 3]).astype(storage_of(d)) for d in operand_dtypes.get(fn, [dtype] * fn.arity)]
        function = function_for(fn, dtypes.bool_ if fn is Fn.SELECT else dtype)
        whole, single = function(*tiles), function(*(tile[1] for tile in tiles))
        assert whole.dtype == single.dtype == (bool if fn in COMPARISONS else storage_of(dtype))
        assert whole[1] == single or (np.isnan(whole[1]) and np.isnan(single))


@pytest.mark.parametrize("target", floats.FORMATS, ids=str)
def test_casts_agree_with_the_conversions_of_single_numbers(target):
    rng = np.random.default_rng(0)
    ties = [
        sign * (2**high + 2 ** (high - p) + low)
        for high in (30, 62)
        for p in (8, 24)
        for low in (0, 1)
        for sign in (1, -1)
    ]
    sources = [(dtype, samples(dtype, rng, 60)) for dtype in floats.FORMATS if dtype is not target]
    sources += [(dtypes.int64, np.array(ties)), (dtypes.int32, np.array(ties[:8], np.int32))]
    sources += [(dtypes.uint64, np.array([2**64 - 1, 2**63 + 2**55 + 1], np.uint64))]
    for source, tile in sources:
        for rounding in [None, *DIRECTED, RoundingMode.RA] if source.is_float else [None]:
            values = numbers(tile, source) if source.is_float else tile.tolist()
            expected = [floats.round_to(x, target, rounding, saturate=floats.saturates(target)) for x in values]
            got = numbers(casts.cast(tile, source, target, rounding), target)
            assert list(map(repr, got)) == list(map(repr, expected)), (source, rounding)
            assert repr(*numbers(casts.cast(tile[0], source, target, rounding), target)) == repr(expected[0])


def round_exactly(exact, dtype, rounding):
    """Scaling by a huge power of two makes a fraction an integer, and the last bit stands for all that is left."""
    scaled, rest = divmod(abs(exact.numerator) << 3000, exact.denominator)
    sticky = Fraction(2 * scaled + (rest > 0), 1 << 3001)
    return floats.round_to(sticky if exact > 0 else -sticky, dtype, rounding)


def exact_root(x):
    root = math.isqrt(square := int(x * 4**1500))
    return Fraction(2 * root + (root * root != square), 2**1501)


EXACT = {
    Fn.ADD: lambda a, b: a + b,
    Fn.SUB: lambda a, b: a - b,
    Fn.MUL: lambda a, b: a * b,
    Fn.DIV: lambda a, b: a / b,
    Fn.FMA: lambda a, b, c: a * b + c,
    Fn.SQRT: exact_root,
}


@pytest.mark.parametrize("dtype", ARITHMETIC_FLOATS, ids=str)
@pytest.mark.parametrize("fn", EXACT)
def test_arithmetic_rounds_once_in_every_mode(fn, dtype):
    rng = np.random.default_rng(1)
    tiles = [samples(dtype, rng) for _ in range(fn.arity)]
    if fn is Fn.FMA:
        tiles[2][::3] = -(tiles[0] * tiles[1])[::3]  # leaves only the product's rounding error
    rows = list(zip(*(numbers(tile, dtype) for tile in tiles), strict=True))
    for rounding in [None, *DIRECTED]:
        for row, got in zip(rows, numbers(function_for(fn, dtype, rounding)(*tiles), dtype), strict=True):
            ordinary = (
                all(map(math.isfinite, row)) and (fn, row[-1]) != (Fn.DIV, 0) and not (fn is Fn.SQRT and row[0] < 0)
            )
            if ordinary and (exact := EXACT[fn](*map(Fraction, row))):
                assert repr(got) == repr(round_exactly(exact, dtype, rounding)), (row, rounding)


@pytest.mark.parametrize("dtype", ARITHMETIC_FLOATS, ids=str)
@pytest.mark.parametrize(
    "fn, rounding, operands, expected",
    [
        (Fn.SUB, RoundingMode.RM, (1.0, 1.0), -0.0),
        (Fn.SUB, RoundingMode.RP, (1.0, 1.0), 0.0),
        (Fn.ADD, RoundingMode.RM, (0.0, 0.0), 0.0),
        (Fn.ADD, RoundingMode.RZ, (math.inf, 1.0), math.inf),
        (Fn.DIV, RoundingMode.RZ, (1.0, 0.0), math.inf),
        (Fn.SQRT, RoundingMode.RP, (-1.0,), math.nan),
        (Fn.FMA, RoundingMode.RM, (2.0, 3.0, -6.0), -0.0),
        (Fn.FMA, None, (2.0, 3.0, -6.0), 0.0),
        (Fn.FMA, None, (-0.0, 3.0, -0.0), -0.0),
        (Fn.FMA, None, (0.0, math.inf, 1.0), math.nan),
        (Fn.FMA, None, ("largest", "largest", -math.inf), -math.inf),
    ],
)
def test_zeros_and_infinities(fn, rounding, operands, expected, dtype):
    values = [floats.FORMATS[dtype].largest if x == "largest" else x for x in operands]
    got = function_for(fn, dtype, rounding)(*map(storage_of(dtype).type, values))
    assert repr(float(got)) == repr(expected)


def test_flushing_applies_to_operands_and_results():
    tiny = np.float32(2.0**-126)
    multiply = function_for(Fn.MUL, dtypes.float32, flush_to_zero=True)
    got = multiply(np.array([-tiny / 2, tiny, tiny]), np.float32([4, -0.5, 1]))
    assert list(map(repr, got.tolist())) == ["-0.0", "-0.0", repr(2.0**-126)]


def test_nibbles_pack_low_first():
    codes = np.uint8([1, 2, 15, 0])
    packed = casts.bitcast(codes, dtypes.float4_e2m1fn, dtypes.uint8)
    assert packed.tolist() == [0x21, 0x0F]
    assert casts.bitcast(packed, dtypes.uint8, dtypes.float4_e2m1fn).tolist() == codes.tolist()
