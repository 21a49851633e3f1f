"""What PyTorch's autograd saves of a call or an op, hands to its rules, and takes from them."""

import numpy as np
import pytest

import cutile as ct
from tests.frameworks import kernels
from tests.frameworks.kernels import product, scale, scaled, times, with_rules
from tests.frameworks.with_torch import DEVICE, eagerly_and_compiled, equal, launched, ramp, torch

pytestmark = pytest.mark.usefixtures("forget_graphs")


@eagerly_and_compiled
@pytest.mark.parametrize("backward", [None, lambda gradient, x: launched(2 * gradient, x)])
def test_autograd_sees_a_launch_inside_an_op(transform, backward):
    square, x = with_rules(lambda x: launched(x, x), backward), ramp(True)
    transform(lambda x: product(square(x), ramp()).sum())(x).backward()
    equal(x.grad, 2 * ramp() ** 2)


def test_a_second_derivative_through_a_backward_that_launches():
    square, x = with_rules(lambda x: launched(x, x), lambda gradient, x: launched(2 * gradient, x)), ramp(True)
    (first,) = torch.autograd.grad((square(x) + x**3).sum(), x, create_graph=True)
    equal(torch.autograd.grad(first.sum(), x)[0], 2 + 6 * ramp())


def test_an_ops_result_can_be_changed_in_place():
    x = ramp(True)
    identity = with_rules(lambda x: x, lambda gradient, x: gradient)
    (product(x, x).mul_(3) + identity(x).add_(1)).sum().backward()
    equal((x, x.grad), (ramp(), 6 * ramp() + 1))


@pytest.mark.parametrize("kind", ["ParameterDict", "ParameterList"])
@eagerly_and_compiled
def test_parameter_containers(kind, transform):
    weight, is_dict = torch.nn.Parameter(ramp()), kind == "ParameterDict"
    key, wrap = ("w", lambda w: {"w": w}) if is_dict else (0, lambda w: [w])
    op = with_rules(lambda x, p: times(x, p[key]), lambda gradient, x, p: (None, wrap(7 * gradient)))
    transform(lambda x, p: op(x, p).sum())(ramp(), getattr(torch.nn, kind)(wrap(weight))).backward()
    assert weight.grad.tolist() == [7] * 8


@eagerly_and_compiled
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_result_that_is_returned_twice_is_two_tensors(transform, requires_grad):
    fork = with_rules(lambda x: (y := scaled(x, 2.0), y, y[:4]), lambda gradients, x: gradients[0] + 10 * gradients[1])

    def function(x):
        first, second, part = fork(x)
        return first.mul_(3) + second + part.sum()

    x = ramp(requires_grad)
    equal(result := transform(function)(x), 8 * x + 20)
    if requires_grad:
        equal(torch.autograd.grad(result.sum(), x)[0], torch.full_like(x, 13))


def test_the_parts_of_a_split_result_are_not_copied():
    split = with_rules(lambda x: scaled(x, 2.0).view(2, 4).chunk(2, 1), lambda gradients, x: None)
    left, right = split(ramp(True))
    assert right.data_ptr() == left.data_ptr() + 8


def test_a_derivative_that_a_rule_returns_twice_is_two_tensors():
    x, y = ramp(True), ramp(True)
    add = with_rules(lambda x, y: x + y, lambda gradient, x, y: ((own := gradient + 0).view(8), own.view(8)))
    add(x, y).sum().backward()
    x.grad.zero_()
    equal(y.grad, torch.ones_like(y))

    def function(x):
        first, second = with_rules(lambda x: (x + 1, x + 2), jvp=lambda tangents, x: 2 * tangents)(x)
        return first.mul_(3) + second + x

    equal(torch.func.jvp(function, (ramp(),), (ramp(),))[1], 5 * ramp())


def test_a_global_that_changes_before_the_backward_is_refused():
    @ct.kernel
    def amplify(x, out):
        ct.store(out, 0, ct.load(x, 0, 8) * factor)

    factor = 2
    result = ct.call(1, amplify, (ramp(True), ct.Output(8, ct.float32)))
    factor = 3
    with pytest.raises(RuntimeError, match="has changed since"):
        result.sum().backward()


@pytest.mark.parametrize("multiply", [times, product])
def test_gradients_that_have_no_memory_or_are_sparse(multiply):
    x, first = ramp(True), torch.zeros(1, dtype=torch.int64, device=DEVICE)
    equal(torch.autograd.grad(multiply(x, x).sgn().sum() + x.sum(), x)[0], torch.ones_like(x))
    equal(torch.autograd.grad(multiply(x, x).gather(0, first, sparse_grad=True), x)[0], 2.0 * (x == 1))


def test_a_numpy_argument_may_change_before_the_backward():
    x, factors = torch.ones(8, requires_grad=True), np.full(8, 2, np.float32)
    result = times(x, factors)
    factors *= 5
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [2] * 8


def test_a_backward_has_the_grid_and_shapes_of_its_forward():
    x = source = torch.ones(64, device=DEVICE, requires_grad=True)
    grid, shape = [8], [64]
    x = ct.call(grid, scale, (x, ct.Output(shape, x.dtype), 2.0))
    x = ct.call(lambda config: ct.cdiv(len(x), config.tile), kernels.tuned_scale, (x, ct.Output.like(x), 3.0))
    grid[0], shape[0], x = 1, 8, x.view(8, 8).sum(0)
    x.sum().backward()
    equal(source.grad, 6 * source.detach())
