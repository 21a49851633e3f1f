"""Code that was written for NumPy's arrays runs on tiles, and gives what it gave there."""

import math

import numpy as np
import pytest
from scipy import linalg, special

import cutile as ct
from cutile.language import numpy_calls
from tests import executors
from tests.language.support import check, trace

# The standard's 2024.12 functions of these kinds, but for `nonzero`, whose result has no static shape.
STANDARD = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide equal exp expm1 floor floor_divide
    greater greater_equal hypot imag isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp logical_and
    logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive pow real
    reciprocal remainder round sign signbit sin sinh square sqrt subtract tan tanh trunc cumulative_prod
    cumulative_sum max mean min prod std sum var argmax argmin count_nonzero searchsorted where all any diff
"""

X = np.float32([[0.5, -1.5, 2, 0], [3, np.nan, -0.25, 7]])
Y = np.float32([[1, 2, 3, 5], [-4, 0.5, 9, 2]])
N = np.int32([3, -1, 0, 2])

INTERPRETER = executors.named("interpreter")  # for functions that are only made of others


def test_the_standard_functions_exist_under_their_names():
    assert [
        name for name in STANDARD.split() if name not in ct.__all__ or not numpy_calls.find(getattr(np, name))
    ] == []


def gelu(x):
    xp = x.__array_namespace__()
    return 0.5 * x * (1 + xp.tanh(xp.sqrt(2 / xp.pi) * (x + 0.044715 * x**3)))


def swapped(y):
    first, second = y
    return np.stack([second, first])


def narrowed(array):
    """To the language's default dtypes."""
    array = np.asarray(array)
    return array.astype({"f": np.float32, "i": np.int32, "c": np.complex64}.get(array.dtype.kind, array.dtype))


def like_numpy(run, *functions):
    with np.errstate(all="ignore"):
        check(run, (X, Y, N), [(function, narrowed(function(X, Y, N))) for function in functions], rtol=2e-6)


def test_elementwise_functions(run):
    like_numpy(
        run,
        lambda x, y, n: gelu(x),
        lambda x, y, n: np.exp(x) * np.sqrt(2.0) / len(x) / x.size + n**2,
        lambda x, y, n: np.where(x > 0, np.maximum(x, y), np.fmin(x, y)) + np.minimum(x, 1),
        lambda x, y, n: np.power(n, n * n) + np.floor(n) + np.fmod(n - 3, 2) + np.bitwise_count(n).astype(np.int32),
        lambda x, y, n: np.fmod(x, y) + np.heaviside(x, 0.25) + np.clip(x, 0, None) + np.round(y / 7, 2),
        lambda x, y, n: np.sinc(x / 8) + np.degrees(np.arctan2(n, 2)),
        lambda x, y, n: np.nan_to_num(1 / x, nan=3, posinf=4) + np.polyval([1, 2, 3], y),
        lambda x, y, n: np.isclose(x, x + 1e-9, equal_nan=True) & ~np.isnan(n) ^ np.logical_or(x > 1, n),
        lambda x, y, n: special.erfc(x) + special.expit(y) + special.ndtr(x) + special.xlogy(n, abs(y)),
        lambda x, y, n: np.nextafter(x, y) - x,
    )


def test_integers_stay_exact():
    large, small = np.int64([2**53 + 51, -250, 350, 2**40 + 1]), np.int8([-128, 127, -1, 100])
    cases = [
        (lambda a, b: np.round(a, -2), np.int64([round(int(n), -2) for n in large])),
        (lambda a, b: np.isclose(b, b[::-1], atol=50), np.isclose(small, small[::-1], atol=50)),
        (lambda a, b: a * 0 + np.round(2**53 + 51, -2), np.full(4, round(2**53 + 51, -2))),
        (lambda a, b: ~np.cumsum(b > 0, dtype=bool) & np.sum(b, dtype=bool), np.array([True, False, False, False])),
        (lambda a, b: np.polyval(b, 3) + b * 0, np.full(4, np.polyval(small, 3), np.int32)),
        (lambda a, b: np.fabs(b), np.float32(np.fabs(small))),
        (lambda a, b: np.einsum("...,k->...", b > 0, np.ones(3, bool)), small > 0),
        (lambda a, b: np.rint(b) + 1, np.float32(np.rint(small) + 1)),
        (lambda a, b: np.fmod(b, 3), np.fmod(small, 3)),
        (lambda a, b: np.fmod(b, -128), np.fmod(small, -128)),
        (lambda a, b: np.cumulative_sum(b[1:]), np.int32([127, 126, 226])),
        (lambda a, b: np.cumulative_prod(b), narrowed(np.cumulative_prod(small))),
        (lambda a, b: np.average(b[1:], weights=b[1:]), narrowed(np.average(small[1:], weights=small[1:]))),
    ]
    check(INTERPRETER, (large, small), cases)


def test_floor_divide_and_argsort_at_special_values():
    values = np.array([1, 0.1, 0.0, -0.0, -2.5, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        functions = lambda x: np.floor_divide(x[:, None], x), lambda x: np.argsort(x, stable=True).astype(np.int32)
        check(INTERPRETER, (values,), [(function, function(values)) for function in functions])


def test_reductions_and_products(run):
    like_numpy(
        run,
        lambda x, y, n: np.max(x, axis=1) + np.nanmin(x, 1) + np.argmax(x, 1) + np.ptp(y, 1),
        lambda x, y, n: y.mean() + y.std(0, ddof=1) + np.nanmean(x) + np.nansum(x, 0) + y.var(),
        lambda x, y, n: (n * 40).astype(np.int8).sum(dtype=np.int32) + np.sum((n * 40).astype(np.int8)),
        lambda x, y, n: (x > 5).any() & (y != 0).all(axis=0) & np.max(x > 2, 0) | np.allclose(x, y),
        lambda x, y, n: y.cumsum() + np.cumprod(y) + np.sort(y, None) + y.ravel().argsort(),
        lambda x, y, n: np.dot(y, y.T) + y.dot(y[0]) + np.vdot(y, y) + np.trace(y) + np.outer(y[:, 0], y[:, 1]),
        lambda x, y, n: np.matmul(np.outer(n, n), n) + np.linalg.norm(y, axis=0) + np.linalg.norm(n, np.inf),
        lambda x, y, n: np.fft.ifft(np.fft.fft(y) * 2).real + np.diff(y, prepend=0),
    )


def test_making_and_shaping(run):
    like_numpy(
        run,
        lambda x, y, n: np.arange(1, 9, 2) + np.linspace(0, 1, 4) + np.array([1, 2, 3, 4.5]) + np.ones_like(y),
        lambda x, y, n: np.eye(2, 4, 1) + np.triu(y, 1) + np.tril(y) + np.zeros(4) + np.full((2, 1), 3),
        lambda x, y, n: np.diag(np.diag(y)) + np.meshgrid(n[:2], n[2:])[0] + np.finfo(y.dtype).eps * 2**20,
        lambda x, y, n: np.moveaxis(y.reshape(2, 2, 2).transpose(2, 0, 1), 0, 1).transpose().squeeze().flatten(),
        lambda x, y, n: np.concatenate([np.vstack([y, n, n]), np.hstack([swapped(y).mT, y.T])], axis=1),
        lambda x, y, n: np.tile(n[:2], (2, 2)) + np.repeat(y[:, :2], 2, axis=1) + np.roll(y, (1, -1), (0, 1)),
        lambda x, y, n: np.split(y, 2, axis=1)[1] + np.take(y, n[:2]) + y[:, n[2:]] + np.expand_dims(n[:2], (0, 1)),
    )


def test_tiles_of_integers_index_a_tile(run):
    like_numpy(
        run,
        lambda x, y, n: y[np.arange(2), np.argmin(y, 1)] + y[-1, n[:2]] + y[n[1:3, None], n[2:]],
        lambda x, y, n: y.reshape(2, 2, 2)[0, :, n[1:] % 2],
        lambda x, y, n: y.reshape(2, 2, 2)[::-1, None, n[1:] % 2, -1],
        lambda x, y, n: y.reshape(2, 2, 2)[:, n[1:] % 2, ..., n[1:] // 2],
    )


def test_lists_offsets_and_math_on_scalars():
    like_numpy(
        INTERPRETER,
        lambda x, y, n: np.dot(y, [1, 2, 3, 0.5]) + np.tensordot(y, y, ([1], [1])) + np.searchsorted([0, 2], n[:2]),
        lambda x, y, n: np.diag(n[:2], 1) + np.diag(n[2:], -1) + np.trace(y, 1) + np.diagonal(y.T, -2, 0, 1).sum(),
        lambda x, y, n: np.angle(y + 1j, deg=True) * math.sqrt(n[0]) + math.atan2(y[0, 1], 3),
    )


def test_contractions():
    like_numpy(
        INTERPRETER,
        lambda x, y, n: np.einsum("ij,kj", y, y + 1) + np.inner(y, y - 1) + np.einsum("ii", y[:, 2:]),
        lambda x, y, n: np.einsum("...ab,...bc,c->a...", y.reshape(2, 2, 2), y[:, 1:3], n[:2]),
        lambda x, y, n: np.einsum("bij,bkj->kbi", y.reshape(2, 2, 2), y[::-1].reshape(2, 2, 2)),
        lambda x, y, n: np.tensordot(y, y.T, ((1, 0), (0, 1))) + np.tensordot(y, n, 1) + np.tensordot(n, n[:2], 0),
        lambda x, y, n: np.kron(y[:, :3], n[:1]) + np.cross(y[:, 1:], n[:3]) + np.kron(n[:2, None], y[:1, :3]),
    )


def test_statistics_tables_and_padding():
    like_numpy(
        INTERPRETER,
        lambda x, y, n: np.median(x, 1) + np.median(y) + np.median(n[1:]) + np.average(y, 1, weights=[1, 2, 3, 4]),
        lambda x, y, n: np.interp(x, [-1, 0.5, 3], [1, 2, 9]) + np.interp(y, np.sort(n), y[0], left=20, right=40),
        lambda x, y, n: np.select([x < 0, x < 1], [y, n], 5) + special.logit(1 / (abs(y) + 1.5)),
        lambda x, y, n: special.logsumexp(y * 99, 0) + special.softmax(y, 1) + special.log_softmax(y),
        lambda x, y, n: np.pad(y, ((0, 1), (2, 0)), constant_values=(7, 8)),
        lambda x, y, n: sum(np.pad(y, (3, 1), mode) for mode in ("edge", "wrap", "reflect", "symmetric")),
    )


def test_transforms():
    like_numpy(
        INTERPRETER,
        lambda x, y, n: np.fft.irfft(np.fft.rfft(y, 5) * np.exp(1j * np.fft.rfftfreq(5, 0.5)), 5) + 9,
        lambda x, y, n: abs(np.fft.fftshift(np.fft.fft2(y[:, :3]))) + np.fft.ifftshift(np.fft.fftfreq(3)),
    )


def test_transforms_of_several_axes():
    like_numpy(
        INTERPRETER,
        lambda x, y, n: np.fft.irfft2(np.fft.rfft2(y, (3, 5)) + 9, (3, 5)) + 9,
        lambda x, y, n: np.fft.rfftn(y.reshape(2, 2, 2), axes=(2, 0)) + np.fft.ifftn(y, (1, 2), (1, 0)),
    )


def test_signals(run):
    like_numpy(
        run,
        lambda x, y, n: np.convolve(y[0], [1, 2], "same") + np.convolve(n[:2], y[1], "same") + np.correlate(n, n),
        lambda x, y, n: np.correlate(n[:2] + 1j, y[1] * 2j, "same") + np.correlate(y[0], n[:3], "full")[1:-1],
        lambda x, y, n: np.gradient(y, 0.5)[0] + np.gradient(y, [0, 1, 3, 4], axis=1) + np.gradient(n),
        lambda x, y, n: np.trapezoid(y, n) + np.trapezoid(y.T, dx=0.5, axis=0),
        lambda x, y, n: np.unwrap(y, period=4) + np.hanning(4) + np.hamming(4) * np.blackman(4) + np.hanning(1),
    )


def test_covariances_and_quantiles():
    like_numpy(
        INTERPRETER,
        lambda x, y, n: np.cov(y) + np.corrcoef(y[0], n) + np.cov(y.T, rowvar=False, bias=True) + np.cov(n, ddof=2),
        lambda x, y, n: np.quantile(y, [0, 0.3, 1], 1) + np.percentile(n, 80) + np.median(y.reshape(2, 2, 2), (0, 2)),
        lambda x, y, n: np.nanmedian(x, 0) + np.nanpercentile(x, 40, 1, keepdims=True) + np.nanstd(x, ddof=1),
        lambda x, y, n: np.quantile(x, 0.1, 1),
    )


def test_solvers(run):
    a, b = np.random.default_rng(0).standard_normal((2, 2, 3, 3))
    a[0, 0, 0] = 0  # so that rows must be swapped
    functions = (
        lambda a, b: np.linalg.solve(a, b[0]) + np.linalg.inv(a + 1j * b) + np.linalg.solve(a[0], b[1, 0]),
        lambda a, b: np.linalg.det(a) + np.multiply(*np.linalg.slogdet(b)) + np.linalg.det(a * np.arange(3)),
        lambda a, b: linalg.cho_solve(linalg.cho_factor(a[0] @ a[0].T), b[0, 0]) + linalg.cholesky(b[0] @ b[0].T),
        lambda a, b: linalg.solve_triangular(b[0], a[1]) + linalg.solve_triangular(b[1] * 1j, a[0], "C", True),
    )
    check(run, (a, b), [(function, function(a, b)) for function in functions], rtol=1e-12)


def test_more_shapes_and_special_functions():
    like_numpy(
        INTERPRETER,
        lambda x, y, n: np.rot90(y) + np.rot90(y, -1) + np.column_stack([n, y[0]]) + np.stack(np.fliplr(y), 1),
        lambda x, y, n: np.dstack([y, np.indices(y.shape)[1]]).reshape(np.prod(y.shape), -1) + np.append(n[:1], 0.5),
        lambda x, y, n: np.linspace(y[0], n, 3) + np.logspace(0, 1, 4) + np.divmod(y[0], 0.75)[0] + y.trace(),
        lambda x, y, n: special.entr(x) + special.log_expit(-y * 50) + special.xlog1py(n, abs(y)),
        lambda x, y, n: np.where(n > 0, [1, 2, 3, 4], np.exp([0, 1, 2, 3])) + np.any([x > 1, y < 0], axis=0),
        lambda x, y, n: n.astype("float32", copy=False) + np.ndim([1, 2]) + np.size([[1, 2]]) + np.size(y, 1),
    )


def test_methods_of_ufuncs(run):
    like_numpy(
        run,
        lambda x, y, n: np.subtract.outer(y[0], n) + np.maximum.outer(n, n) + np.hypot.outer(x, n).sum((0, 1)),
        lambda x, y, n: np.add.reduce(y) + np.multiply.reduce(y, None) + np.maximum.reduce(x) + np.minimum.reduce(x),
        lambda x, y, n: np.maximum.accumulate(x, 1) + np.minimum.accumulate(-y, -1) + np.add.accumulate(y),
        lambda x, y, n: np.logaddexp.accumulate(y, 1) - np.logaddexp.reduce(y, 1, keepdims=True) / 2,
        lambda x, y, n: np.bitwise_and.accumulate(n) + np.bitwise_or.reduce(n) * 8 + np.bitwise_xor.accumulate(n) * 64,
        lambda x, y, n: np.logical_or.accumulate(x > 1, 1) ^ np.logical_and.reduce(x) ^ np.logical_xor.reduce(y, None),
        lambda x, y, n: np.maximum.accumulate(-abs(n) - 1) + np.multiply.accumulate(n),
    )


def test_methods_of_ufuncs_skip_absent_lanes(run):
    @ct.kernel
    def kernel(x, out):
        t = ct.load(x, 0, 8)
        ct.store(out, 0, np.maximum.accumulate(t) + np.logaddexp.reduce(t))

    x, out = np.float32([-3, -5, -1, -2, -4]), np.zeros(5, np.float32)
    run(kernel, 1, x, out)
    np.testing.assert_allclose(out, np.maximum.accumulate(x) + np.logaddexp.reduce(x), rtol=2e-6)


def answers_about(t):
    d = t.dtype
    answers = (d == float, float != d, d == "f4", d == "float64", d in (int, bool, complex), d == np.dtype("i4"))  # noqa: E721
    kinds = (np.floating, np.integer, np.signedinteger, np.number, np.inexact, float, np.float32)
    facts = (d.kind == "f", d.kind in "iu", d.kind == "b", d.itemsize == 4, d.type(3) == 3, d == "no such dtype")
    return np.array(answers + tuple(np.issubdtype(d, kind) for kind in kinds) + facts)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, int, np.float32, float, complex])
def test_questions_about_dtypes(dtype):
    x = np.ones(2, dtype)
    check(INTERPRETER, (x,), [(answers_about, answers_about(x))])


def test_a_dtype_equals_its_own_name():
    check(INTERPRETER, (X,), [(lambda x: np.array([x.astype(ct.bfloat16).dtype == "bfloat16"]), np.array([True]))])


def quiet_ratio(x, y):
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(x != 0, y / x, round(2.5) + round(0.1234, 2))


def test_errstate_and_round():
    like_numpy(
        INTERPRETER,
        lambda x, y, n: quiet_ratio(x, y),
        lambda x, y, n: y * np.round(1.5 + 2.5j) + np.round(0.26j, 1) + np.heaviside(True, 0.5),
    )


def test_axes_count_in_each_operand_of_vecdot():
    like_numpy(INTERPRETER, lambda x, y, n: np.vecdot(y.reshape(2, 2, 2), y[:, 1:3], axis=0))


def test_tables_and_bounds_of_narrow_integers_do_not_wrap():
    pixels = np.uint8([10, 200, 250, 30])
    functions = (
        lambda u: np.interp(np.arange(3) * 100.0, u[:3], u[1:]),
        lambda u: np.linspace(u[1], u[0], 5),
        lambda u: np.polyval([1, -2, 3], u),
        lambda u: sum(u, 0.5) + sum(u, np.uint32(0)),
        lambda u: np.diff(u, prepend=0) + np.diff(u.astype(np.uint32), append=-1).astype(np.int32),
        lambda u: np.diff(u * 1.0, 0, prepend=0),
        lambda u: np.linspace(-5, 5, 4, dtype=np.int32),
    )
    check(INTERPRETER, (pixels,), [(function, narrowed(function(pixels))) for function in functions], rtol=2e-6)


def test_nanmean_sums_and_counts_in_a_wide_float():
    large, halves = np.int32([2**30] * 4), np.float16([60000, np.nan, 60000])
    cases = [(lambda n, h: np.nanmean(n), np.float32(2**30)), (lambda n, h: np.nanmean(h), np.float16(60000))]
    check(INTERPRETER, (large, halves), cases)


def test_operands_are_promoted_before_any_is_computed_on():
    inputs = np.uint8([10, 200, 250]), np.float32([0.1, 2.3, 7]), np.float64([1.5, 2, -3])
    functions = (
        lambda u, x, d: np.einsum("i,i,i", u, u, d),
        lambda u, x, d: np.einsum("i,j->j", u, d) + np.einsum("i,i,i", x, x, d),
        lambda u, x, d: special.xlogy(d, x) + special.xlog1py(d, x),
        lambda u, x, d: np.isnan(special.logit(u)),
    )
    check(INTERPRETER, inputs, [(function, function(*inputs)) for function in functions], rtol=1e-14)


def test_evenly_spaced_points_in_a_coarse_dtype(run):
    functions = (
        lambda n: np.linspace(-1, 1, 7, dtype=np.int32) + np.linspace(n[1], n[2] + 1, 7, dtype=np.int32),
        lambda n: np.linspace(-1, 1, 6, endpoint=False, dtype=np.int32),
        lambda n: np.arange(-3, 3, 0.5, dtype=np.int32),
        lambda n: np.linspace(-256, 256, 4097, dtype=np.float16)[2040:2056],
    )
    check(run, (N,), [(function, function(N)) for function in functions])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_integer_coordinates_are_subtracted_before_they_are_rounded(dtype):
    times = np.array([1, 3, 7, 8], dtype) + 10**9
    functions = (
        lambda y, t: np.gradient(y, t),
        lambda y, t: np.trapezoid(y, t),
        lambda y, t: np.interp(t + 1, t, y) + np.interp(t - 1, t, y, left=9),
    )
    check(INTERPRETER, (Y[0], times), [(function, narrowed(function(Y[0], times))) for function in functions], 2e-6)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_interp_over_the_whole_range_of_an_integer(dtype):
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    check(
        INTERPRETER,
        (ends,),
        [(lambda ends: np.interp(ends // 2, ends, [0, 4]), narrowed(np.interp(ends // 2, ends, [0, 4])))],
        2e-6,
    )


def test_interp_beside_values_that_are_not_finite():
    like_numpy(
        INTERPRETER,
        lambda x, y, n: np.interp(np.arange(7) / 2, [0, 1, 2, 3], [1, np.nan, 3, 4]),
        lambda x, y, n: np.interp(np.arange(7) / 2, [0, 1, 2, 3], [np.inf, np.inf, 3, -np.inf]),
    )


def test_tiles_and_ranges_are_sequences():
    def horner(rows):
        total = 0.0
        for row in rows:
            total = total * 2 + row
        return total

    like_numpy(
        INTERPRETER,
        lambda x, y, n: horner(y) + sum(y) + max(n) + min(n[0], n[1], n[2]) + np.add(*y),
        lambda x, y, n: np.array([[a * i for a in n] for i in reversed(range(2))]),
        lambda x, y, n: sum(row * k for k, row in zip(range(1, 3), y, strict=True)),
    )


def test_array_subscripts_gather_and_scatter(run):
    @ct.kernel
    def spmv(starts, columns, values, x, y):
        i, total = ct.bid(0), 0.0
        for k in range(starts[i], starts[i + 1], 4):
            places = k + ct.arange(4)
            total += ct.sum(ct.where(places < starts[i + 1], values[places] * x[columns[places], 1], 0))
        y[i] += total + len(x) + x.size + x[-1, -2] + x[i - 9, 0]

    starts, columns, values = np.int32([0, 5, 6]), np.int32([0, 1, 2, 3, 1, 2]), np.arange(6, dtype=np.float32)
    x, y = Y.T.copy(), np.ones(2, np.float32)
    run(spmv, (2,), starts, columns, values, x, y)
    assert y.tolist() == (np.add.reduceat(values * x[columns, 1], starts[:-1]) + 1 + 4 + 8 + 5).tolist()


def test_the_function_of_a_scan_may_branch(run):
    def restart(a, a_starts, b, b_starts):
        return b if b_starts else a + b, a_starts or b_starts

    check(run, (N,), [(lambda n: ct.scan((n, n < 0), 0, restart, (0, False))[0], np.int32([3, -1, -1, 1]))])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[0], "one integer or tile of integers for each axis"),
        (lambda x: x[0, :], "use `ct.arange`, `ct.load` or `.slice`"),
        (lambda x: x[x[0, 0] > 0, 0], "must be an integer"),
        (lambda x: np.exp(x), "read it with `ct.load`"),
        (lambda x: np.sum(x[0, 0], where=True), "unexpected keyword argument 'where'"),
        (lambda x: np.arange(x.shape[0]), "must be a constant"),
        (lambda x: np.arange(2j), "must be a constant real number"),
        (lambda x: np.unique(x[0, 0]), r"cannot call unique\(\)"),
        (lambda x: np.tril(x), "read it with `ct.load`"),
        (lambda x: np.einsum("ij,j->k", np.eye(2), ct.arange(2)), "do not fit the shapes"),
        (lambda x: np.pad(ct.arange(2), 1, "mean"), "has the modes"),
        (lambda x: tuple(ct.arange(512)), "At most 256 rows"),
        (lambda x: np.zeros(2, ct.arange(2)), "Expected a dtype"),
        (lambda x: np.percentile(ct.arange(2), 150), "this one is 150%"),
        (lambda x: np.linalg.solve(np.eye(2), np.ones(3)), "needs 2 rows"),
        (lambda x: np.convolve(np.eye(2), [1]), "takes two vectors"),
        (lambda x: np.gradient(np.ones(3), [1, 2]), "do not fit axis 0"),
        (lambda x: np.zeros(2, "single float"), "Expected a dtype"),
        (lambda x: np.subtract.reduce(np.ones(2)), "take an associative function"),
        (lambda x: np.exp.outer(np.ones(2), 1), "of two operands"),
        (lambda x: np.bitwise_or.accumulate(np.ones(2)), "float32"),
        (lambda x: np.errstate(over="raise"), "can only 'ignore' or 'warn'"),
        (lambda x: round(x[0, 0]), "use ct.round"),
        (lambda x: np.matmul(ct.arange(2)[:, None], np.eye(3, dtype=int)), "inner extents"),
        (lambda x: np.matmul(ct.arange(2), ct.arange(1)), "inner extents"),
        (lambda x: np.matmul(2, ct.arange(2)), "inner extents"),
        (lambda x: np.vecdot(1, 2), "out of range for rank 0"),
        (lambda x: np.median(np.ones(2), keepdims=x[0, 0] > 0), "must be a constant bool"),
        (lambda x: np.prod((2, 3), keepdims=x[0, 0] > 0), "must be a constant bool"),
        (lambda x: special.logsumexp(np.ones(2), keepdims=x[0, 0] > 0), "must be a constant bool"),
        (lambda x: np.append(np.ones(2, np.uint8), -1), "out of the range of uint8"),
        (lambda x: np.array([ct.bid(0), 2**40]), "out of the range of int32"),
        (lambda x: ct.diff(np.ones(2, np.uint8), prepend=300), "out of the range of uint8"),
    ],
)
def test_what_has_no_meaning_on_tiles_is_refused(function, message):
    with pytest.raises(ct.TileError, match=message) as caught:
        trace(function, X)
    assert not isinstance(caught.value, ct.TileInternalError)
