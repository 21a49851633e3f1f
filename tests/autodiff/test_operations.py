"""The derivative of each operation."""

import math

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from cutile.autodiff.calculus import linearization, partials
from cutile.ir import ControlFlow, Fn, ops
from cutile.ir.functions import COMPARISONS, Domain
from cutile.testing.gradients import Differentiated
from tests.autodiff.support import ZERO, Int, blank, check, normal, on_cpu


def check_against_itself(run, function, *arrays, shape=None, rtol=1e-6):
    """Of `function` on whole arrays as tiles, against finite differences of the kernel itself on the CPU."""

    @ct.kernel
    def kernel(inputs, out, shapes: ct.Constant[tuple]):
        tiles = tuple(ct.load(x, (0,) * x.ndim, shape) for x, shape in ct.static_iter(zip(inputs, shapes, strict=True)))
        ct.store(out, (0,) * out.ndim, function(*tiles))

    shapes, count = tuple(array.shape for array in arrays), len(arrays)

    def reference(*inputs):
        on_cpu(kernel, 1, inputs, out := blank(*shape or shapes[0]), shapes)
        return out

    args = arrays, blank(*shape or shapes[0]), shapes
    return check(run, kernel, 1, args, reference, inputs=range(count), outputs=(count,), rtol=rtol)


def test_every_function_of_floats_has_its_partial_derivatives():
    of_floats = {fn for fn in Fn if Domain.FLOAT in fn.domain} - COMPARISONS - {Fn.SELECT}
    assert {fn: len(each) for fn, each in partials.PARTIALS.items()} == {fn: fn.arity for fn in of_floats}


def test_every_op_has_a_rule_or_gives_no_float_from_a_float():
    without_rule = {op for op in ops.ALL_OPS if op not in linearization.RULES}
    assert {op for op in without_rule if not issubclass(op, ops.Access | ControlFlow)} == {
        *(ops.Constant, ops.Iota, ops.BlockIndex, ops.GridExtent, ops.Assume, ops.OffsetPointer, ops.ListItem),
        *(ops.Print, ops.Assert, ops.WaitForPreviousGrid, ops.LaunchNextGrid),
        ops.ScaledMma,  # which is expanded first
    }


_FUNCTIONS = [fn for fn in partials.PARTIALS if fn is not Fn.POWI]


@pytest.mark.parametrize("fn", _FUNCTIONS, ids=lambda fn: fn.label)
def test_each_elementwise_function(fn):
    from cutile.language.context import builder, operation
    from cutile.language.operands import to_value

    @operation
    def apply(*tiles):
        return ct.Tile(builder().apply(fn, *map(to_value, tiles)))

    sizes = np.linspace(0.1, 0.9, 8) + (fn is Fn.ACOSH)
    is_signed = fn not in (Fn.POW, Fn.ACOSH, Fn.SQRT, Fn.RSQRT, Fn.LOG, Fn.LOG2, Fn.LOG10)
    operands = [np.roll(sizes, 3 * i) * np.sign(normal(8) if is_signed else 1) * (1 - 0.3 * i) for i in range(fn.arity)]
    check_against_itself(on_cpu, apply, *operands)


def test_atan2_far_from_the_origin_and_near_it():
    @ct.kernel
    def kernel(a, b, out):
        ct.store(out, 0, ct.atan2(ct.load(a, 0, 2), ct.load(b, 0, 2)))

    scale = np.float32([1e-25, 1e25])
    found = Differentiated(on_cpu, kernel, 1, (3 * scale, 4 * scale, 0 * scale), [2]).vjp({2: scale}, [0, 1])
    np.testing.assert_allclose([found[0], found[1]], [[0.16, 0.16], [-0.12, -0.12]], rtol=1e-6)


def test_a_quotient_by_a_huge_number():
    x = np.float32([-80, -60, -50, -20, -1, 0, 1, 8])
    found = gradient_of(of_eight(lambda x: ct.log(ct.sigmoid(x))), x)
    np.testing.assert_allclose(found, 1 / (1 + np.exp(x)), rtol=1e-5)


def welford(n, mean, squares, other_n, other_mean, other_squares):
    total, step = n + other_n, other_mean - mean
    share = ct.where(total > 0, other_n / total, 0)
    return total, mean + step * share, squares + other_squares + step * step * n * share


def variance(x):
    ones = ct.ones(x.shape, x.dtype)
    return ct.reduce((ones, x, ones * 0), 1, welford, (0, 0, 0), keepdims=True)[2] + x


def greatest_by_pairs(x):
    places = ct.broadcast_to(ct.arange(8), x.shape)
    choose = lambda a, i, b, j: (ct.where(a >= b, a, b), ct.where(a >= b, i, j))  # noqa: E731
    best, place = ct.scan((x, places), 1, choose, (-math.inf, 0))
    return best * place


def identity(n):
    return ct.arange(n)[:, None] == ct.arange(n)


_OF_ONE_TILE = {
    "integer powers": lambda x: x ** ct.arange(8, start=-2) + x**0 + x**3,
    "sigmoid of a wide range": lambda x: ct.sigmoid(x * 900) * 1e-3 + ct.sigmoid(x),
    "a product": lambda x: ct.prod(x, 1)[:, None] + x,
    "running products": lambda x: ct.cumprod(x, 1) + ct.cumprod(x, 0, reverse=True),
    "a running maximum": lambda x: ct.scan(x, 1, ct.maximum, -math.inf),
    "a variance by Welford's method": variance,
    "a scan that carries integers too": greatest_by_pairs,
    "sorting": lambda x: ct.sort(x, 1) * ct.arange(8) + ct.sort(x, 0, descending=True),
    "the top three": lambda x: ct.sum(ct.topk(x, 3)[0] * ct.arange(3), 1)[:, None] * x,
    "taking one element often": lambda x: ct.take_along_axis(x, ct.broadcast_to(ct.arange(8) // 3, x.shape), 1),
    "flips and rolls": lambda x: ct.flip(x, 1) * ct.roll(x, 3, 1) + ct.roll(x, -1, 0),
    "statistics": lambda x: ct.mean(x, 1, keepdims=True) * ct.std(x, 0) + ct.var(x) * x,
    "clips and signs": lambda x: (
        ct.clip(x, -0.5, 0.5) * ct.sign(x) + ct.logaddexp(x, x * x) + x // 0.37 + ct.reciprocal(x)
    ),
    "digamma": lambda x: ct.digamma(x * x + 0.5) + ct.digamma(x * 0.1 - 1.5),
    "a factorisation and a solve": lambda x: ct.solve_triangular(ct.cholesky(x @ x.T + identity(4)), x, lower=True),
    "Fourier transforms": lambda x: abs(ct.fft(x)) + ct.angle(ct.ifft(ct.exp(x * 1j) + 3) + 9),
    "complex functions": lambda x: ct.imag(ct.sqrt(ct.log(x + 2j)) / ct.tanh(x + 1j)),
    "random numbers": lambda x: x * ct.random_normal(1, ct.arange(8)),
    "inline code": ct.inline_cuda("sin(x)")(lambda x: ct.sin(x)),
    "unequal slices": lambda x: ct.cat((x[:, 3:] * 2, ct.exp(x[:, :3])), 1),
}


@pytest.mark.parametrize("name", _OF_ONE_TILE)
def test_operations_on_tiles(name):
    check_against_itself(on_cpu, _OF_ONE_TILE[name], normal(4, 8))


def test_a_take_from_a_long_tile_goes_in_pieces(run_natively):
    backward = check_against_itself(
        run_natively, lambda x: ct.take_along_axis(x, ct.arange(256) * 7 % 100, 0), normal(256)
    )
    assert backward.ops(ops.For)


def gradient_of(kernel, x, *others, run=on_cpu):
    """Of the sum of an output like `x`."""
    out = np.zeros_like(x)
    return Differentiated(run, kernel, 1, (x, out, *others), [1]).vjp({1: np.ones_like(out)}, [0])[0]


def of_eight(function):
    @ct.kernel
    def kernel(x, out):
        ct.store(out, 0, function(ct.load(x, 0, 8)).astype(out.dtype))

    return kernel


def test_a_product_has_a_gradient_at_a_zero():
    x = np.float64([2, 0, 3, 1, 1, 1, 1, 1])
    assert gradient_of(of_eight(lambda x: ct.prod(x) / 8 + x * 0), x).tolist() == [0, 6, 0, 0, 0, 0, 0, 0]


def test_ties_share_the_gradient():
    x = np.float64([5, 1, 5, 0, 0, 0, 0, 0])
    assert gradient_of(of_eight(lambda x: ct.max(x) + x * 0), x).tolist() == [4, 0, 4, 0, 0, 0, 0, 0]
    assert gradient_of(of_eight(lambda x: ct.maximum(x, 1)), x).tolist() == [1, 0.5, 1, 0, 0, 0, 0, 0]


def test_stop_gradient_gives_a_straight_through_estimator():
    rounded = of_eight(lambda x: x + ct.stop_gradient(ct.floor(x) - x))
    assert gradient_of(rounded, normal(8)).tolist() == [1] * 8
    assert gradient_of(of_eight(ct.floor), normal(8)).tolist() == [0] * 8


def test_narrow_floats_are_differentiated_in_float32(run_natively):
    x = np.linspace(2, 5, 8).astype(ml_dtypes.bfloat16)
    expected = 1 - np.tanh(x.astype(np.float64)) ** 2
    np.testing.assert_allclose(
        gradient_of(of_eight(ct.tanh), x, run=run_natively).astype(np.float64), expected, rtol=1e-2
    )


_LOGISTIC = [ct.sigmoid, lambda x: 2 / (ct.exp(math.log(2) - x) + 2), lambda x: 1 / (1 + ct.exp2(x / -math.log(2)))]


@pytest.mark.parametrize("logistic", _LOGISTIC)
def test_a_sigmoid_has_its_slope_where_the_tangent_of_its_exponential_overflows(run_natively, logistic):
    x = np.float32([-1000, -86, -80, -1, 0, 20, 80, 1000])
    small = np.exp(-np.abs(x, dtype=np.float64))
    launch = Differentiated(run_natively, of_eight(logistic), 1, (x, np.zeros_like(x)), [1])
    tangent = np.full_like(x, 1e6)
    for found in launch.jvp({0: tangent})[1], launch.vjp({1: tangent}, [0])[0]:
        np.testing.assert_allclose(found, 1e6 * small / (1 + small) ** 2, rtol=1e-4, atol=1e-40)


def test_the_branch_of_a_where_that_is_not_taken_may_be_nan():
    x = np.float64([-1, 0, 4, 1, 1, 1, 1, 1])
    assert gradient_of(of_eight(lambda x: ct.where(x > 0, ct.sqrt(x), 0)), x).tolist()[:3] == [0, 0, 0.25]


@pytest.mark.parametrize("by_mask", [False, True])
def test_missing_data_that_the_kernel_discards_reaches_no_gradient(run_natively, by_mask):
    @ct.kernel
    def squared_error(x, targets, out):
        target = ct.load(targets, 0, 4)
        error = (ct.load(x, 0, 4) - target) ** 2
        if by_mask:
            ct.scatter(out, ct.arange(4), error, mask=ct.isfinite(target))
        else:
            ct.store(out, 0, ct.where(ct.isfinite(target), error, 0))

    args = np.ones(4), np.float64([0, np.nan, np.inf, 3]), blank(4)
    found = Differentiated(run_natively, squared_error, 1, args, [2]).vjp({2: np.ones(4)}, [0])
    assert found[0].tolist() == [2, 0, 0, -4]


def test_a_nan_that_matters_is_kept():
    assert np.isnan(gradient_of(of_eight(ct.sqrt), np.float64([-1] * 8))).all()


def test_a_derived_kernel_sees_the_same_maximum_of_a_ragged_row_of_nans():
    @ct.kernel
    def scaled(weights, out, x):
        ct.store(out, 0, ct.load(weights, 0, 8) * ct.where(ct.isnan(ct.max(ct.load(x, 0, 8))), 2.0, 5.0))

    assert gradient_of(scaled, np.ones(8), np.full(5, np.nan)).tolist() == [2] * 8


@ct.kernel
def project_unit_rows(x, weight, gain, out, rows: Int):
    """Its rows of padding are 0 / 0."""
    tile = ct.load(x, (ct.bid(0), 0), (rows, 16), padding_mode=ZERO)
    unit = tile / ct.sqrt(ct.sum(tile * tile, 1, keepdims=True)) * ct.load(gain, 0, 16)
    ct.store(out, (ct.bid(0), 0), unit @ ct.load(weight, (0, 0), (16, 16)))


def test_nan_in_lanes_that_are_never_stored_reaches_no_gradient(run_natively):
    def reference(x, weight, gain):
        return x / np.linalg.norm(x, axis=1, keepdims=True) * gain @ weight

    args = normal(21, 16), normal(16, 16), normal(16), blank(21, 16), 16
    check(run_natively, project_unit_rows, 2, args, reference, inputs=(0, 1, 2), outputs=(3,))


@pytest.mark.parametrize("dtype", [ct.float16, ct.tfloat32, ct.float8_e4m3fn])
def test_products_on_tensor_cores(run_natively, dtype):
    @ct.kernel
    def product(a, b, out):
        left, right = ct.load(a, (0, 0, 0), (2, 32, 32)).astype(dtype), ct.load(b, (0, 0, 0), (2, 32, 32)).astype(dtype)
        ct.store(out, (0, 0, 0), ct.mma(left, right, ct.zeros((2, 32, 32), ct.float32)))

    a, b = (normal(2, 32, 32, dtype=np.float32).round() for _ in range(2))
    check(run_natively, product, 1, (a, b, np.zeros_like(a)), np.matmul, inputs=(0, 1), outputs=(2,), rtol=2e-2)


def test_a_small_multiple_of_a_maximum_keeps_its_derivative():
    x = np.linspace(-1, 1, 8, dtype=np.float32)
    gradient = gradient_of(of_eight(lambda x: ct.exp(x) / (ct.max(x) / 2**24 + 1e-20)), x)
    np.testing.assert_allclose(gradient / 2**24, np.exp(x) - (x == 1) * np.exp(x).sum(), rtol=1e-5)


def test_a_maximum_that_cancels_only_through_stop_gradient_keeps_its_derivative():
    def function(x):
        weights = ct.exp(x - ct.max(x))
        return weights / ct.stop_gradient(ct.sum(weights))

    x = np.linspace(-1, 1, 8)
    np.testing.assert_allclose(gradient_of(of_eight(function), x), np.exp(x) / np.exp(x).sum() - (x == 1))


def test_a_floor_for_masked_scores_depends_on_their_maximum():
    def function(x):
        scores = ct.where(ct.arange(8) < 5, x, -np.inf)
        scores -= ct.max(scores)
        weights = ct.exp(ct.where(scores == -np.inf, -3, scores))
        return weights / ct.sum(weights)

    check_against_itself(on_cpu, function, normal(8))
