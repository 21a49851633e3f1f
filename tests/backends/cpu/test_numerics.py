"""The compiled arithmetic, against the interpreter's on any bit patterns."""

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from cutile.backends.cpu import entry
from cutile.backends.cpu.lowering import LOWERINGS
from cutile.backends.cpu.numerics import elementwise
from cutile.base import floats
from cutile.ir import Fn, ops

SIZE = 4096
MODES = [ct.RoundingMode.RZ, ct.RoundingMode.RM, ct.RoundingMode.RP]


def samples(dtype, seed=0):
    """Any bits, numbers of moderate size, numbers near 1, ties and edges."""
    random, info = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    edges = [
        0,
        1,
        2,
        0.5,
        3,
        np.inf,
        np.nan,
        info.max,
        info.smallest_normal,
        info.smallest_subnormal,
        88.7,
        103.5,
        709.7,
    ]
    numbers = [
        random.choice(np.array(edges, float), 256),
        2 ** random.uniform(-30, 10, 1024),
        random.uniform(0, 5, 1024),
        1 + random.standard_normal(256) * 2 ** random.uniform(-30, 0, 256),
        random.integers(0, 64, 256) * 2.0 ** random.integers(-28, 12, 256),
    ]
    with np.errstate(all="ignore"):
        chosen = (np.concatenate(numbers) * random.choice([-1, 1, 1], 2816)).astype(dtype)
    noise = np.frombuffer(random.bytes((SIZE - len(chosen)) * chosen.itemsize), dtype)
    return np.concatenate([chosen, noise])


def on_both(functions, *inputs, dtype=None):
    """A row of results for each function: compiled, and interpreted."""

    def evaluate(inputs, out):
        tiles = tuple(ct.load(x, 0, SIZE) for x in ct.static_iter(inputs))
        for row, function in ct.static_iter(enumerate(functions)):
            ct.store(out, (row, 0), function(*tiles).astype(out.dtype)[None])

    for backend in ("cpu", "interpreter"):
        out = np.zeros((len(functions), SIZE), dtype or inputs[0].dtype)
        ct.launch(None, 1, ct.kernel(evaluate, backend=backend), (inputs, out))
        yield out


def assert_within_ulps(got, expected, ulps, names):
    info = ml_dtypes.finfo(got.dtype)
    with np.errstate(all="ignore"):
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        ulp = 2.0 ** (np.maximum(np.frexp(expected)[1] - 1, info.minexp) - info.nmant)
        close = ((got == expected) | (np.abs(got - expected) <= ulps * ulp)) & (np.signbit(got) == np.signbit(expected))
    wrong = np.argwhere(~(close | (np.isnan(got) & np.isnan(expected))))
    assert not [(names[row], int(i), got[row, i], expected[row, i]) for row, i in wrong[:8]]


def test_only_printing_is_left_to_the_interpreter():
    assert set(ops.ALL_OPS) - set(LOWERINGS) == {ops.Print, ops.ScaledMma}  # a shared pass expands the latter
    assert set(Fn) == elementwise.LOWERED | set(entry.EXPANDED)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "group",
    [
        "exp exp2 expm1 sinh cosh tanh erf",
        "log log2 log10 log1p asinh acosh atanh pow",
        "sin cos tan asin acos atan atan2",
        "rsqrt cbrt hypot",
    ],
)
def test_transcendental_functions_are_within_two_ulps(group, dtype):
    def applying(name):
        function = getattr(ct, name)
        return (lambda x, y: function(x, y)) if name in ("pow", "atan2", "hypot") else lambda x, y: function(x)

    results = on_both(tuple(map(applying, group.split())), samples(dtype), np.roll(samples(dtype, 1), 128))
    assert_within_ulps(*results, 2, group.split())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_powers_are_within_two_ulps(dtype):
    def raising_to(n):
        return lambda x: x**n

    exponents = [3, 3.0, 7, 32, -1, -2, -31, 33, 1.5]
    results = on_both(tuple(map(raising_to, exponents)), samples(dtype))
    assert_within_ulps(*results, 2, exponents)


def test_results_of_the_c_library_go_to_a_strided_view():
    @ct.kernel
    def remainder(x, out):
        ct.store(out, 0, ct.load(x, 0, 64) % 7)

    x, out = 1e30 * np.arange(64), np.zeros(128)[::2]
    ct.launch(None, 1, remainder, (x, out))
    np.testing.assert_array_equal(out, x % 7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erfc_is_precise_down_to_the_subnormals(dtype):
    x = np.where(np.arange(SIZE) % 2, samples(dtype), np.linspace(-6, 28, SIZE, dtype=dtype))
    assert_within_ulps(*on_both((lambda x: ct.erfc(x),), x), 4, ["erfc"])  # the C library's own error counts too


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_that_are_whole_numbers_are_exact(dtype):
    base, exponent = np.resize(np.mgrid[1:11, :8].reshape(2, -1).T, (SIZE, 2)).T
    functions = (lambda b, n, p: b**n, lambda b, n, p: ct.cbrt(b * b * b), lambda b, n, p: ct.log10(p))
    compiled = next(on_both(functions, *(x.astype(dtype) for x in (base, exponent, 10**exponent))))
    np.testing.assert_array_equal(compiled, [base**exponent, base, exponent])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_arithmetic_gives_the_same_bits(machine, dtype):
    functions = {
        "fma": lambda a, b, c: a * b + c,
        "cancelling fma": lambda a, b, c: a * c - (a * c).astype(ct.float64).astype(a.dtype),
        "quotient": lambda a, b, c: a / b,
        "remainder": lambda a, b, c: a % b,
        "maximum": lambda a, b, c: ct.maximum(a, b),
        "minimum": lambda a, b, c: ct.minimum(a, b, propagate_nan=True),
        "down": lambda a, b, c: ct.sub(a, b, rounding_mode=ct.RoundingMode.RM),
        "up": lambda a, b, c: ct.mul(a, b, rounding_mode=ct.RoundingMode.RP),
    }
    if np.dtype(dtype).itemsize == 2:
        del functions["down"], functions["up"]
    results = on_both(tuple(functions.values()), *(samples(dtype, seed) for seed in range(3)))
    assert_within_ulps(*results, 0, list(functions))


@pytest.mark.parametrize("source", [np.float32, np.float64, np.int64])
def test_casts_to_every_float_give_the_same_bits(machine, source):
    def casting(dtype, mode):
        return lambda x: x.astype(dtype, rounding_mode=mode)

    casts = [(dtype, None) for dtype in floats.FORMATS if dtype is not ct.float8_e8m0fnu]
    if source is not np.int64:
        casts += [(dtype, MODES[0]) for dtype in (ct.float16, ct.bfloat16, ct.float8_e8m0fnu)]
        casts += [(ct.float8_e8m0fnu, MODES[2]), *((ct.float32, mode) for mode in MODES)]
    x = samples(np.float64).view(source) >> np.arange(SIZE) % 64 if source is np.int64 else samples(source)
    assert_within_ulps(*on_both(tuple(casting(*cast) for cast in casts), x, dtype=np.float64), 0, casts)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_undefined_integer_arithmetic_does_not_trap(dtype):
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    edges = np.array(
        [0, 1, 2, 7, 64, info.max, info.max - 1, info.min, info.min + 1, *([-1, -7] * (info.min < 0))], dtype
    )
    functions = (lambda a, b: a // b, lambda a, b: a % b, lambda a, b: a // 7 + a % 8, lambda a, b: (a << b) ^ (a >> b))
    operands = random.choice(edges, (2, SIZE))
    operands[:, : SIZE // 2] &= min(info.max, 2**31 - 1)  # whole vectors that need no more than 32 bits
    np.testing.assert_array_equal(*on_both(functions, *operands))
