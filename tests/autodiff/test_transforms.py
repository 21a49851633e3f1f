"""`ct.grad`, `ct.vjp` and `ct.jvp`."""

import contextlib
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from tests.autodiff.support import ZERO, normal


@ct.kernel
def scaled_sine_kernel(x, out, scale: ct.ScalarFloat64):
    ct.store(out, ct.bid(0), ct.sin(ct.load(x, ct.bid(0), 8) * scale))


def scaled_sine(x, scale=1.0):
    return ct.call(ct.cdiv(len(x), 8), scaled_sine_kernel, (x, ct.Output.like(x), scale))


def test_the_gradient_by_an_array_and_by_a_float():
    x = normal(11)
    d_x, d_scale = ct.grad(lambda x, scale: scaled_sine(x, scale).sum(), (0, 1))(x, 0.7)
    np.testing.assert_allclose(d_x, 0.7 * np.cos(0.7 * x))
    assert type(d_scale) is float
    assert d_scale == pytest.approx((x * np.cos(0.7 * x)).sum())


def test_both_modes_take_and_give_containers():
    def function(pair, count):
        return {"sine": scaled_sine(pair[0] * pair[1]), "count": count, "constant": np.ones(2)}

    a, b, u, counts = normal(5), normal(5), normal(5), np.int32([3])
    result, tangent = ct.jvp(function, ([a, b], counts), ([u, None], None))
    np.testing.assert_allclose(result["sine"], np.sin(a * b))
    np.testing.assert_allclose(tangent["sine"], np.cos(a * b) * b * u)
    assert (tangent["count"], tangent["constant"].tolist()) == (None, [0, 0])

    _, pull_back = ct.vjp(function, [a, b], counts)
    for scale in 1, 2:
        (d_a, d_b), d_counts = pull_back({"sine": scale * u, "count": None, "constant": None})
        np.testing.assert_allclose([d_a, d_b], scale * np.cos(a * b) * u * [b, a])
        assert d_counts is None


def test_arithmetic_and_views_between_kernels():
    def function(x, s):
        return (-(1 - x.T.reshape(6) * s) / (2 + scaled_sine(x.reshape(-1)))).astype(np.float32).mean() * (s / 3 + 1)

    def in_numpy(x, s):
        return (-(1 - x.T.reshape(6) * s) / (2 + np.sin(x.reshape(-1)))).mean() * (s / 3 + 1)

    x, v = normal(2, 3), normal(2, 3)
    slope = (in_numpy(x + 1e-6 * v, 0.5 + 1e-6) - in_numpy(x - 1e-6 * v, 0.5 - 1e-6)) / 2e-6
    d_x, d_s = ct.grad(function, (0, 1))(x, 0.5)
    assert (d_x * v).sum() + d_s == pytest.approx(slope, 1e-5)
    assert ct.jvp(function, (x, 0.5), (v, 1.0))[1] == pytest.approx(slope, 1e-5)


@ct.kernel
def recurrence_kernel(x, out):
    state = ct.float64(0.5)
    for t in range(x.shape[0]):
        state = ct.sin(state * ct.load(x, t, ()))
    ct.store(out, (), state)


@ct.kernel
def log_sum_exp_kernel(x, out):
    top, total = ct.float64(-np.inf), ct.float64(0)
    for j in range(ct.cdiv(x.shape[0], 2)):
        chunk = ct.load(x, j, 2)
        new_top = ct.maximum(top, ct.max(chunk))
        top, total = new_top, total * ct.exp(top - new_top) + ct.sum(ct.exp(chunk - new_top))
    ct.store(out, (), top + ct.log(total))


@ct.kernel
def read_back_kernel(x, out):
    ct.store(out, (), 1)
    t = 0
    while t < x.shape[0]:
        ct.store(out, (), ct.cos(ct.load(out, (), ()) * ct.load(x, t, ())))
        t += 1


@pytest.mark.parametrize("kernel", [recurrence_kernel, log_sum_exp_kernel, read_back_kernel], ids=lambda k: k.__name__)
def test_second_derivatives_in_every_order(kernel):
    def function(x):
        return ct.call(1, kernel, (x, ct.Output((), x.dtype)))

    x, v, gradient = normal(5), normal(5), ct.grad(function)
    expected = (gradient(x + 1e-6 * v) - gradient(x - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(ct.jvp(gradient, (x,), (v,))[1], expected, atol=1e-8)
    np.testing.assert_allclose(ct.vjp(gradient, x)[1](v)[0], expected, atol=1e-8)
    np.testing.assert_allclose(ct.grad(lambda x: ct.jvp(function, (x,), (v,))[1])(x), expected, atol=1e-8)


def test_the_second_derivative_is_right_where_the_first_is_zero():
    def squared_error(x):
        error = scaled_sine(x) / scaled_sine(x + 1) - np.sin(0.5) / np.sin(1.5)
        return (error * error).sum()

    x, slope = np.float64([0.5]), np.sin(1) / np.sin(1.5) ** 2
    assert ct.jvp(ct.grad(squared_error), (x,), (np.ones(1),))[1] == pytest.approx([2 * slope**2])


def test_second_derivatives_respect_stop_gradient_and_pass_through_a_sort():
    @ct.kernel
    def kernel(x, out):
        tile = ct.load(x, 0, 4)
        ct.store(out, (), ct.sum(ct.stop_gradient(tile) * tile * tile) + ct.sum(ct.topk(tile, 2)[0] ** 3))

    x, gradient = np.float64([3, 1, 4, 2]), ct.grad(lambda x: ct.call(1, kernel, (x, ct.Output((), x.dtype))))
    np.testing.assert_allclose(ct.jvp(gradient, (x,), (np.ones(4),))[1], 2 * x + 6 * x * (x > 2))


def test_a_third_derivative_by_a_float():
    third = ct.grad(ct.grad(ct.grad(lambda scale: scaled_sine(np.float64([2]), scale).sum())))
    assert third(0.3) == pytest.approx(-8 * np.cos(0.6))


def test_hand_written_rules_win():
    sine = ct.op(lambda x: scaled_sine(x))
    x, ones = normal(3), np.ones(3)
    np.testing.assert_allclose(ct.grad(lambda x: sine(x).sum())(x), np.cos(x))
    sine.backward(lambda d_out, x: d_out * 7)
    assert ct.grad(lambda x: sine(x).sum())(x).tolist() == [7] * 3
    np.testing.assert_allclose(ct.jvp(sine, (x,), (ones,))[1], np.cos(x))
    sine.jvp(lambda tangents, x: tangents[0] * 5)
    assert ct.jvp(sine, (x,), (ones,))[1].tolist() == [5] * 3


@ct.kernel
def square_in_place(x, calls):
    ct.store(x, 0, ct.load(x, 0, 4) ** 2)
    ct.atomic_add(calls, 0, 1)


def test_an_update_in_place_leaves_the_callers_array_and_earlier_calls_alone():
    def function(x):
        before = scaled_sine(x)
        ct.call(1, square_in_place, (ct.InputOutput(x), ct.InputOutput(calls)))
        return (before + x).sum()

    x, calls = np.float64([1, 2, 3, 4, 5]), np.zeros(1, np.int32)
    np.testing.assert_allclose(ct.grad(function)(x), np.cos(x) + np.float64([2, 4, 6, 8, 1]))
    assert (x.tolist(), calls.tolist()) == ([1, 2, 3, 4, 5], [1])


@pytest.mark.parametrize(
    "misuse",
    [np.sin, np.asarray, lambda x: x[0], lambda x: ct.launch(None, 1, scaled_sine_kernel, (x, np.zeros(3), 1.0))],
)
def test_nothing_reads_an_array_behind_the_gradients_back(misuse):
    with pytest.raises(TypeError, match=r"being differentiated|ufunc"):
        ct.grad(misuse)(normal(3))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ct.grad(scaled_sine)(normal(3)), "returns one float, not an array of float64"),
        (lambda: ct.grad(scaled_sine)(np.int32([1])), "differentiates by floats"),
        (lambda: ct.grad(scaled_sine, 1)(normal(3)), "argnums is 1"),
        (lambda: ct.jvp(scaled_sine, normal(3), normal(3)), "as tuples"),
        (lambda: ct.jvp(scaled_sine, (normal(3),), (normal(4),)), r"shape \(3,\), got \(4,\)"),
        (lambda: ct.jvp(scaled_sine, (normal(3),), ()), "tangent"),
    ],
)
def test_bad_arguments_are_refused(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


@ct.kernel
def times(x, y, out):
    ct.store(out, 0, ct.load(x, 0, 8) * ct.load(y, 0, 8).astype(x.dtype))


@pytest.mark.parametrize("dtype", [np.float64, np.uint8, ml_dtypes.int4, ml_dtypes.float4_e2m1fn])
def test_a_buffer_may_be_filled_again_before_the_backward_pass(dtype):
    def loss(x):
        batch, total = np.empty(8, dtype), 0.0
        for number in (2, 3):
            batch[:] = number
            total = total + ct.call(1, times, (x, batch, ct.Output.like(x))).sum()
        return total

    assert ct.grad(loss)(np.ones(8)).tolist() == [5] * 8


def test_a_global_that_changes_before_the_backward_pass_is_noticed():
    @ct.kernel
    def kernel(x, out):
        ct.store(out, 0, ct.load(x, 0, 8) * factor)

    factor = 2.0
    _, pull_back = ct.vjp(lambda x: ct.call(1, kernel, (x, ct.Output.like(x))), np.ones(8))
    factor = 3.0
    with pytest.raises(RuntimeError, match="has changed since this call"):
        pull_back(np.ones(8))


def test_numpys_scalars_are_numbers():
    assert ct.grad(lambda x: (np.int64(3) * x / np.float32(2)).sum())(np.ones(2)).tolist() == [1.5] * 2


@pytest.mark.parametrize("test", [lambda x: x == 1, lambda x: np.float32(1) != x, lambda x: x == x * 1])
def test_a_branch_on_equality_is_refused(test):
    with pytest.raises(TypeError):
        ct.grad(lambda x: x * 2 if test(x) else x * 3)(1.0)


def test_a_differentiated_kernel_is_freed():
    kernel = times.replace_hints()
    ct.grad(lambda x, kernel: ct.call(1, kernel, (x, x, ct.Output.like(x))).sum())(np.ones(8), kernel)
    reference, kernel = weakref.ref(kernel), None
    gc.collect()
    assert reference() is None


def test_an_array_that_escapes_is_refused():
    kept = []
    ct.vjp(kept.append, normal(3))
    with pytest.raises(RuntimeError, match="kept from inside"):
        scaled_sine(kept[0])


def test_a_changed_global_changes_the_gradient(monkeypatch):
    @ct.kernel
    def kernel(x, out):
        ct.store(out, 0, ct.load(x, 0, 4, padding_mode=ZERO) * FACTOR)

    gradient = ct.grad(lambda x: ct.call(1, kernel, (x, ct.Output.like(x))))
    for factor in 2, 3:
        monkeypatch.setitem(globals(), "FACTOR", factor)
        assert gradient(normal(1)) == factor


FACTOR = 1


def test_the_derived_kernels_can_be_inspected():
    x = normal(64)
    (launch,) = ct.derived_launches(8, scaled_sine_kernel, (x, ct.Output.like(x), 2.0))
    assert (launch.kernel.__name__, launch.grid) == ("scaled_sine_kernel_vjp", (8, 1, 1))
    assert "cos" in launch.kernel.inspect(launch.args, arch="sm_90").cuda
    (launch,) = ct.derived_launches(8, scaled_sine_kernel, (x, ct.Output.like(x), 2.0), mode="jvp")
    assert launch.kernel.parameter_names == ("x", "d_x", "scale", "d_out")


def test_the_derivative_of_an_autotuned_kernel_is_tuned_once(caplog):
    @ct.autotune({"tile": [0, 4, 16]})  # the first does not compile
    @ct.kernel
    def cube(x, out, tile: ct.Constant[int]):
        ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), tile) ** 3)

    x = normal(40)
    _, pull_back = ct.vjp(
        lambda x: ct.call(lambda config: ct.cdiv(40, config.tile or 1), cube, (x, ct.Output.like(x))), x
    )
    with caplog.at_level("INFO", "cutile"):
        for _ in range(2):
            np.testing.assert_allclose(pull_back(x)[0], 3 * x**3)
    assert caplog.text.count("Tuned the derivative of kernel 'cube'") == 1


@pytest.mark.filterwarnings("ignore:Kernel 'total' will not use")
@pytest.mark.parametrize("loop", ["for", "while"])
def test_a_configuration_that_fails_the_check_gives_no_derivative(loop):
    @ct.autotune({"tile": [1024, 2, 4]})  # the first is the fastest, and drops the tail
    @ct.kernel
    def total(x, out, tile: ct.Constant[int]):
        sums, k = ct.zeros(tile, x.dtype), 0
        if loop == "for":
            for j in range(x.shape[0] // tile):
                sums += ct.sin(ct.load(x, j, tile))
        else:
            while (k + 1) * tile <= x.shape[0]:
                sums, k = sums + ct.sin(ct.load(x, k, tile)), k + 1
        ct.store(out, 0, ct.sum(sums))

    x = normal(8 * 1024 + 512)
    np.testing.assert_allclose(ct.grad(lambda x: ct.call(1, total, (x, ct.Output(1, x.dtype))).sum())(x), np.cos(x))


def test_second_derivatives_through_the_kernels_of_a_product():
    @ct.kernel
    def kernel(a, out):
        total = ct.zeros((2, 2), a.dtype)
        for k in range(ct.cdiv(a.shape[1], 2)):
            left = ct.load(a, (ct.bid(0), k), (2, 2), padding_mode=ZERO)
            total = ct.mma(left, ct.full((2, 2), 0.1 * k + ct.bid(1), a.dtype), total)
        ct.store(out, (ct.bid(0), ct.bid(1)), ct.sin(total))

    gradient = ct.grad(lambda a: ct.call((2, 2), kernel, (a, ct.Output((4, 4), a.dtype))).sum())
    a, v = normal(4, 5), normal(4, 5)
    assert len(ct.derived_launches((2, 2), kernel, (a, ct.Output((4, 4), a.dtype)))) == 3
    expected = (gradient(a + 1e-6 * v) - gradient(a - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(ct.vjp(gradient, a)[1](v)[0], expected, atol=1e-7)


def test_higher_derivatives_of_a_scatter_whose_places_come_from_memory():
    @ct.kernel
    def kernel(x, places, out):
        ct.scatter(out, ct.load(places, ct.bid(0), 2), ct.load(x, ct.bid(0), 2) ** 2)

    def function(x):
        squares = ct.call(2, kernel, (x, np.int32([2, 0, 3, 1]), ct.Output.like(x, fill=0)))
        return (squares * squares).sum()

    x = normal(4)
    for expected in 4 * x**3, 12 * x**2, 24 * x:
        gradient = ct.grad(function)
        np.testing.assert_allclose(gradient(x), expected)
        function = lambda x, gradient=gradient: gradient(x).sum()  # noqa: E731


def test_a_complex_array_that_is_used_twice():
    z, w = (normal(3) + 1j * normal(3) for _ in range(2))
    np.testing.assert_allclose(ct.vjp(lambda z: z * z + z, z)[1](w)[0], w * np.conj(2 * z + 1))
    assert ct.jvp(lambda z: z.sum(), (z,), (w,))[1] == pytest.approx(w.sum())


@ct.kernel
def scale_by_step(x, step):
    step[0] += 1
    ct.store(x, 0, ct.load(x, 0, 4) ** 2 * step[0])


def stepped(x, step):
    return ct.call(1, scale_by_step, (ct.InputOutput(x), ct.InputOutput(step)))


stepped_by_hand = ct.op(stepped)


@ct.op
def stepped_by_launch(x, step):
    ct.launch(None, 1, scale_by_step, (x, step))
    return x, step


for by_hand in stepped_by_hand, stepped_by_launch:
    by_hand.backward(lambda d, x, step: 2 * d[0] * x * (step[0] + 1))


@pytest.mark.parametrize("update", [stepped, stepped_by_hand, stepped_by_launch])
def test_a_derivative_sees_updated_arrays_as_they_were(update):
    def function(x):
        update(update(x, step)[0], step)
        return x.sum()  # of 2 x ** 4

    x, step = np.float64([1, 2, 3]), np.zeros(1, np.int32)
    assert ct.grad(function)(x).tolist() == [8, 64, 216]
    assert (x.tolist(), step.tolist()) == ([1, 2, 3], [2])


@ct.kernel
def triple_in_place(x):
    ct.store(x, 0, ct.load(x, 0, 4) * 3)


def tripled(x):
    return ct.call(1, triple_in_place, (ct.InputOutput(x),))


@ct.kernel
def product(x, y, out):
    ct.store(out, 0, ct.load(x, 0, 4) * ct.load(y, 0, 4))


def test_each_gradient_has_its_own_memory():
    plus = ct.op(lambda a, b: a + b)
    plus.backward(lambda d, a, b: (d, d))
    first, second = ct.grad(lambda a, b: plus(a, b).sum(), (0, 1))(normal(4), normal(4))
    first *= 3
    assert second.tolist() == [1] * 4


def test_a_rule_may_update_a_derivative_that_others_share():
    times_three, plus = ct.op(lambda x: x * 3), ct.op(lambda a, b: a + b)
    times_three.backward(lambda d, x: tripled(d))
    times_three.jvp(lambda tangents, x: tripled(tangents[0]))
    plus.backward(lambda d, a, b: (d, d))

    def function(x):
        return plus(x, times_three(x))

    x, ones = normal(4), np.ones(4)
    assert ct.jvp(function, (x,), (ones,))[1].tolist() == [4] * 4
    assert ct.vjp(function, x)[1](ones)[0].tolist() == [4] * 4
    assert ones.tolist() == [1] * 4
    assert ct.jvp(lambda d: ct.vjp(function, x)[1](d)[0], (x,), (ones,))[1].tolist() == [4] * 4


def test_a_forward_rule_sees_an_updated_constant_as_it_was():
    by_hand = ct.op(stepped)
    by_hand.jvp(lambda tangents, x, step: (2 * tangents[0] * x * (step[0] + 1), None))
    _, tangent = ct.jvp(lambda x: by_hand(x, np.zeros(1, np.int32))[0], (np.float64([1, 2]),), (np.ones(2),))
    assert tangent.tolist() == [2, 4]


def test_a_backward_sees_an_integer_result_as_the_op_left_it():
    doubled = ct.op(lambda x: (x * 2, np.array([2])))
    doubled.backward(lambda d, x, *, result: d[0] * result[1][0])

    def function(x):
        y, factor = doubled(x)
        factor[0] = 7
        return y.sum()

    assert ct.grad(function)(normal(2)).tolist() == [2, 2]


@pytest.mark.parametrize("is_primal", [False, True])
def test_an_inner_derivative_sees_the_outer_ones_arrays_as_they_were(is_primal):
    def outer(y):
        inner = y if is_primal else np.ones(4)
        _, gradients = ct.vjp(lambda x: ct.call(1, product, (x, x if is_primal else y, ct.Output.like(x))), inner)
        tripled(y)
        return gradients(np.ones(4))[0].sum()

    assert ct.grad(outer)(normal(4)).tolist() == [2 if is_primal else 1] * 4


def test_augmented_assignment_updates_an_array_in_place_but_not_a_scalar():
    def normalise(array, by):
        array *= by
        array += 1
        array /= 2
        array -= by

    def function(x):
        y = (x * x).astype(np.float32)
        normalise(y, x)
        assert y.dtype == np.float32
        first = total = y.sum()
        total += 1
        return first * total

    x = np.float64([1, 2, 3])
    assert ct.vjp(function, x)[0] == function(x) == 13.5 * 14.5
    assert ct.grad(function)(x).tolist() == (28 * (1.5 * x**2 - 1)).tolist()
    assert ct.jvp(function, (x,), (np.ones(3),))[1] == 28 * 18


def test_a_view_of_an_array_that_was_updated_is_refused():
    def function(x):
        stepped(x.reshape(4), np.zeros(1, np.int32))
        return x.sum()

    with pytest.raises(RuntimeError, match="updated in place through another view"):
        ct.grad(function)(normal(2, 2))


def test_an_op_with_a_rule_changes_only_what_it_updates_and_must_return_that():
    reversed_gradient, forgetful = ct.op(lambda x: x), ct.op(lambda x: stepped(x, np.zeros(1, np.int32))[1])
    for each in reversed_gradient, forgetful:
        each.backward(lambda d, x: d * -3)
    assert ct.grad(lambda x: (reversed_gradient(x) + x).sum())(normal(2)).tolist() == [-2, -2]
    with pytest.raises(RuntimeError, match="op that did not return it"):
        ct.grad(lambda x: (forgetful(x), x.sum())[1])(normal(2))


@pytest.mark.parametrize("x", [np.float32([[1, np.nan], [3, 0]]).T, np.float16(2)[...], np.complex64([1j, 0])], ids=str)
@pytest.mark.parametrize("factor", [1, 2])
def test_an_update_by_an_arrays_own_method_is_noticed(x, factor):
    @ct.op
    def scaled(x):
        x *= factor
        return np.zeros(1)

    scaled.backward(lambda d, x: None)
    with pytest.raises(RuntimeError, match="did not return it") if factor > 1 else contextlib.nullcontext():
        ct.vjp(lambda x: (scaled(x), x.sum())[1], x)


@ct.kernel
def multiply_twice(x, factor):
    for _ in range(2):
        ct.store(x, 0, ct.load(x, 0, 4) * ct.load(factor, 0, 4))


def test_two_arguments_that_are_given_one_array_are_updated_apart():
    def function(x, factor):
        return ct.call(1, multiply_twice, (ct.InputOutput(x), factor)).sum()

    x = normal(4)
    np.testing.assert_allclose(ct.grad(function, (0, 1))(x, x), [x**2, 2 * x**2])
    assert ct.jvp(lambda y: function(y, x), (x,), (np.ones(4),)) == pytest.approx(((x**3).sum(), (x**2).sum()))


def test_a_read_through_a_view_of_what_the_kernel_has_written_is_refused():
    with pytest.raises(ct.NotDifferentiableError, match="may read 'factor' after it writes 'x'"):
        ct.grad(lambda x: ct.call(1, multiply_twice, (ct.InputOutput(x), x.reshape(4))).sum())(normal(4))


def test_updates_of_two_views_of_one_array_are_refused():
    @ct.kernel
    def kernel(target, source):
        ct.store(target, 0, ct.load(source, 0, 4) ** 2)

    with pytest.raises(ct.NotDifferentiableError, match="updates both 'target' and 'source'"):
        ct.grad(lambda x: ct.call(1, kernel, (ct.InputOutput(x), ct.InputOutput(x.reshape(4))))[1].sum())(normal(4))
