"""Kernels that write PyTorch's tensors in place: no write is lost, and each gradient is right or refused."""

import functools

import pytest

import cutile as ct
from tests.frameworks import kernels
from tests.frameworks.kernels import multiply, scale, times, times_in_place, with_rules
from tests.frameworks.with_torch import DEVICE, compiled, eagerly_and_compiled, equal, ramp, torch

pytestmark = pytest.mark.usefixtures("forget_graphs")


@eagerly_and_compiled
def test_an_op_that_launches_in_place_rewrites_its_arguments_history(transform):
    def square(x):
        ct.launch(None, 1, multiply, (x, x, x))
        return x

    def loss(x):
        y = x + 0
        op(y)
        return y.sum()

    op, x = with_rules(square, lambda gradient, x: 2 * gradient * x), ramp(True)
    transform(loss)(x).backward()
    equal(x.grad, 2 * ramp())


def test_an_op_that_overwrites_what_its_backward_reads():
    def forward(x, state):
        result = times(x, state)
        ct.launch(None, 1, scale, (state, state, 2.0))
        return result

    x, state = ramp(True), ramp()
    with_rules(forward, lambda gradient, x, state: gradient * state)(x, state).sum().backward()
    equal((x.grad, state), (ramp(), 2 * ramp()))
    with pytest.raises(RuntimeError, match="overwrote an argument of its backward"):
        with_rules(lambda x: x.mul_(x), lambda gradient, x: 2 * gradient * x)(x + 0).sum().backward()


def test_an_update_is_in_place():
    x, y = ramp(True), ramp()
    for target in (x + 0, y + 0):
        assert times_in_place(target, y) is target
        equal(target, y * y)
    view = (x + 0).reshape(2, 4)
    times_in_place(view[0], y[:4])
    view.sum().backward()
    assert x.grad.tolist() == [1, 2, 3, 4, 1, 1, 1, 1]


@eagerly_and_compiled
@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[:4]], ids=["whole", "view"])
def test_a_plain_launch_that_overwrites_a_tensor_of_the_graph_makes_backward_raise(transform, part):
    def function(x):
        y = x + 0
        ct.launch(None, 1, scale, (part(y), part(y), 3.0))
        return y

    result = transform(function)(ramp(True))
    assert result[0] == 3
    with pytest.raises(RuntimeError, match=r"ct\.launch overwrote"):
        result.sum().backward()


def test_an_optimisers_launch_leaves_a_parameter_trainable():
    weight = ramp(True)
    for target in (weight, weight.view(-1)):
        ct.launch(None, 1, scale, (target, target, 2.0))
    (weight * weight).sum().backward()
    equal(weight.grad, 8 * ramp())


def test_a_clone_stays_apart_from_its_source_under_inductor():
    @ct.kernel
    def mirror(source, target):
        for i in range(8):
            ct.store(target, 7 - i, ct.load(source, i, 1))

    x = ramp()
    torch.compile(lambda x: ct.launch(None, 1, mirror, (x.clone(), x)), fullgraph=True)(x)
    equal(x, ramp().flip(0))


def test_an_update_by_an_empty_grid_has_a_gradient():
    x = ramp(True)
    ct.call(0, kernels.multiply_in_place, (ct.InputOutput(2 * x), x)).sum().backward()
    equal(x.grad, torch.full_like(x, 2))


def test_a_compiled_launch_that_overwrites_an_input_with_a_history_makes_backward_raise():
    y = ramp(True) + 0
    compiled(lambda y: ct.launch(None, 1, scale, (y, y, 3.0)))(y)
    with pytest.raises(RuntimeError, match=r"ct\.launch overwrote"):
        y.sum().backward()


@pytest.mark.parametrize("transform", [lambda f: f, functools.partial(compiled, fullgraph=False)])
def test_a_write_that_is_read_back_through_another_view_has_no_gradient(transform):
    @ct.kernel
    def kernel(target, source):
        ct.store(target, 0, ct.load(target, 0, 4) * 2)
        ct.store(target, 0, ct.load(source, 0, 4) ** 2)

    def function(x, start):
        y = x + 0
        return ct.call(1, kernel, (ct.InputOutput(y[:4]), y[start : start + 4])).sum()

    x = ramp(True)
    for run in compiled(function), transform(function):
        equal(torch.autograd.grad(run(x, 4), x)[0], 2 * x * (x > 4))
    with pytest.raises((ct.NotDifferentiableError, NotImplementedError), match="'source' after it writes 'target'"):
        transform(function)(x, 2).backward()


def test_a_compiled_backward_of_an_autotuned_update():
    @ct.autotune({"tile": [8, 16]})
    @ct.kernel
    def update(x, y, unused, factor, tile: ct.Constant[int]):
        ct.store(x, 0, ct.load(x, 0, tile) * ct.load(y, 0, tile) * factor)

    function = compiled(lambda x, y: ct.call(1, update, (ct.InputOutput(x + 1), x, y, 2.0)).sum())
    x, y = ramp(True), ramp(True)
    equal(torch.autograd.grad(function(x, y), (x, y)), (4 * x + 2, 0 * y))


def by_autograd_over_vmap(function):
    def gradients(*tensors):
        batches = [each[None].requires_grad_() for each in tensors]
        return [each[0] for each in torch.autograd.grad(torch.vmap(function)(*batches).sum(), batches)]

    return gradients


@pytest.mark.parametrize("differentiate", [lambda f: torch.func.grad(f, (0, 1)), by_autograd_over_vmap])
@pytest.mark.parametrize("forward", [times_in_place, lambda x, y: (times_in_place(x.view(-1), y), x)[1]])
def test_a_transform_sees_that_an_op_with_a_rule_updates_its_argument(differentiate, forward):
    op = with_rules(forward, lambda gradient, x, y: (gradient * y, gradient * x))

    def function(x, y):
        op(z := x + 0, y)
        return z.sum()

    equal(differentiate(function)(ramp(), ramp() + 1), (ramp() + 1, ramp()))


@ct.kernel
def mark_both(first, second):
    ct.store(first, 0, ct.load(first, 0, 2) + 1)
    ct.store(second, 1, ct.load(second, 1, 2) + 10)


def marked(views):
    def function(x):
        y = torch.complex(x, x) if views is parts else x + 0
        ct.call(1, mark_both, [ct.InputOutput(each) for each in views(y)])
        return y + 0

    return function


def parts(z):
    return torch.view_as_real(z).view(-1)[:4], z.imag[4:]


def bits(y):
    return y.view(torch.int32)[4:], y[:4]


def decomposed(function):
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    return torch.export.export(module, (ramp(),)).run_decompositions().module()


def mapped(function):
    return lambda x: torch.vmap(function)(x[None])[0]


@pytest.mark.parametrize(
    "transform",
    [
        compiled,
        lambda f: torch.inference_mode()(compiled(f)),
        lambda f: lambda x: compiled(f)(x.requires_grad_()).detach(),
        decomposed,
        mapped,
    ],
    ids=["compiled", "inference", "tracked", "decomposed", "mapped"],
)
@pytest.mark.parametrize("views", [parts, lambda y: (y, y.detach()), bits], ids=["complex", "alike", "bits"])
def test_no_write_through_a_view_is_lost(transform, views):
    if (transform, views) == (mapped, bits) and torch.__version__ < "2.13":
        pytest.skip("this PyTorch cannot map a view of another dtype")
    equal(transform(marked(views))(ramp()), marked(views)(ramp()))


def test_overlapping_views_that_would_be_copied_apart_are_refused():
    function = marked(lambda y: (y[1:], y.detach()))
    with pytest.raises(NotImplementedError, match="overlaps another argument"):
        mapped(function)(ramp())
    equal(compiled(function, fullgraph=False)(ramp()), function(ramp()))


def test_a_backward_may_update_gradients_that_are_expanded_or_shared():
    def backward(gradients, x, y, w):
        return times_in_place(gradients[0], w), times_in_place(gradients[1], w)

    op, x, y = with_rules(lambda x, y, w: (times(x, w), times(y, w)), backward), ramp(True), ramp(True)
    equal(torch.autograd.grad(torch.add(*op(x, y, ramp())).sum(), (x, y)), (ramp(), ramp()))
    equal(torch.autograd.grad(op(x, y, w := ramp()), (x, y), (w, w)), (w * w, w * w))
    hessian = torch.autograd.functional.hessian(lambda x: ((op(x, y, w)[0] + x * x) ** 2).sum(), x)
    equal(hessian, torch.diag(24 * w * w + 2 * w * w))


def test_a_forward_rule_may_update_its_tangent():
    op = with_rules(times, jvp=lambda tangents, x, y: times_in_place(tangents[0], y))
    with torch.autograd.forward_ad.dual_level():
        x = torch.autograd.forward_ad.make_dual(ramp(), ramp())
        equal(torch.autograd.forward_ad.unpack_dual(op(x, ramp()) + x).tangent, ramp() ** 2 + ramp())


@pytest.mark.parametrize(
    "transform", [lambda f: f, torch.inference_mode(), mapped, functools.partial(compiled, fullgraph=False)]
)
def test_an_update_of_what_autocast_has_copied_is_refused(transform):
    op, x, y = with_rules(times_in_place, autocast=True), ramp().bfloat16(), ramp()
    with torch.autocast(DEVICE, torch.bfloat16):
        transform(lambda x: op(x, y))(x)
        equal(x.float(), ramp() ** 2)
        with pytest.raises(NotImplementedError, match="autocast has copied"):
            transform(lambda x: op(x, y))(ramp())


@pytest.mark.parametrize("use", [lambda result, weight: result[:4], lambda result, weight: result * weight])
def test_a_compiled_update_of_a_parameter_has_the_eager_gradients(use):
    def function(weight, x):
        return use(ct.call(1, multiply, (weight, x, ct.InputOutput(weight))), weight)

    def gradients(run):
        arguments = ramp(True), ramp(True)
        return torch.stack(torch.autograd.grad(run(*arguments).sum(), arguments))

    with pytest.raises(Exception, match=r"only under torch\.no_grad"):
        gradients(compiled(function))
    equal(gradients(compiled(function, fullgraph=False)), gradients(function))
    with torch.no_grad():
        equal(compiled(function)(ramp(True), ramp()), function(ramp(True), ramp()))
