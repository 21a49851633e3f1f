"""Each test states a derivative once, and checks it in every framework that differentiates."""

import collections
import dataclasses
import types

import numpy as np
import pytest

import cutile as ct
from tests.frameworks import kernels
from tests.frameworks.kernels import product, scaled, times, times_in_place, with_rules

jax = pytest.importorskip("jax")
torch = pytest.importorskip("torch")

X, Y = np.linspace(1, 2, 10, dtype=np.float32), np.linspace(3, 5, 10, dtype=np.float32)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def close(found, expected):
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-5)


def host(tensor):
    return tensor.detach().cpu().numpy()


class Jax:
    array, grad, jvp, vmap, hessian = map(staticmethod, (jax.numpy.asarray, jax.grad, jax.jvp, jax.vmap, jax.hessian))
    jacfwd, host = staticmethod(jax.jacfwd), staticmethod(np.asarray)


class TorchFunc:
    grad, jvp, vmap, hessian = map(staticmethod, (torch.func.grad, torch.func.jvp, torch.vmap, torch.func.hessian))
    jacfwd, host = staticmethod(torch.func.jacfwd), staticmethod(host)

    @staticmethod
    def array(values):
        return torch.tensor(values, device=DEVICE)


@pytest.fixture(params=[Jax, TorchFunc], ids=["jax", "torch.func"])
def transforms(request):
    return request.param


def in_autograd(loss, *arrays, transform=lambda f: f):
    tensors = [torch.tensor(array, device=DEVICE, requires_grad=True) for array in arrays]
    return [host(each) for each in torch.autograd.grad(transform(loss)(*tensors), tensors, materialize_grads=True)]


def in_compiled_autograd(loss, *arrays):
    torch.compiler.reset()
    return in_autograd(loss, *arrays, transform=torch.compile(backend="aot_eager", fullgraph=True))


def in_jax(loss, *arrays):
    return jax.grad(loss, range(len(arrays)))(*map(jax.numpy.asarray, arrays))


@pytest.fixture(params=[in_autograd, in_compiled_autograd, in_jax])
def gradients(request):
    return request.param


def test_a_call_is_differentiable_with_no_backward(gradients):
    close(gradients(lambda x, y: times(times(x, x), y).sum(), X, Y), [2 * X * Y, X * X])


def test_an_autotuned_call_with_nested_arguments(gradients):
    def loss(x, y):
        args = (x, ct.Output.like(x)), kernels.Affine(kernels.tuned_scaled(y, 2.0), 1.0), ct.float32
        return ct.call(2, kernels.apply_affine, args).sum()

    close(gradients(loss, X, Y), [2 * Y, 2 * X])


def test_a_hand_written_backward_wins(gradients):
    op = with_rules(times, lambda gradient, x, y: (7 * gradient, None))
    close(gradients(lambda x, y: op(x, y).sum(), X, Y), [7 + 0 * X, 0 * X])


def test_a_forward_rule_alone_gives_the_gradient(gradients):
    op = with_rules(times, jvp=lambda tangents, x, y: 7 * tangents[0] + times(tangents[1], x))
    close(gradients(lambda x, y: op(x, y).sum(), X, Y), [7 + 0 * X, X])


@pytest.mark.parametrize("backward", [None, lambda gradient, x, y: (gradient * y, gradient * x)])
def test_an_updated_argument_gives_the_gradient_of_its_old_value(gradients, backward):
    op = with_rules(times_in_place, backward)
    close(gradients(lambda x, y: op(op(x + 0, y), y).sum(), X, Y), [Y * Y, 2 * X * Y])


def test_an_argument_that_is_updated_and_also_read(gradients):
    def loss(x):
        x = x + 0
        return times_in_place(x, x).sum()

    close(gradients(loss, X), [2 * X])


Pair = collections.namedtuple("Pair", "w b")


@dataclasses.dataclass
class Record:
    w: object
    b: object


class Attributes(dict):
    def __init__(self, w, b):
        super().__init__(b=b, w=w)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, Attributes, Pair, Record])
@pytest.mark.parametrize("gradients", [in_autograd, in_jax])
def test_gradients_follow_a_container_by_key(gradients, kind):
    def part(p, name):
        assert type(p) is kind
        return p[name] if isinstance(p, dict) else getattr(p, name)

    def backward(gradient, p):
        return {"b": gradient * part(p, "w"), "w": gradient * part(p, "b")}

    op = with_rules(lambda p: times(part(p, "w"), part(p, "b")), backward)
    close(gradients(lambda w, b: op(kind(w=w, b=b)).sum(), X, Y), [Y, X])


def test_containers_under_compile():
    op = with_rules(lambda p, q: times(p.w, q["w"]), lambda g, p, q: (Pair(g * q["w"], None), {"w": g * p.w}))
    close(in_compiled_autograd(lambda x, y: op(Pair(x, 1), collections.OrderedDict(w=y)).sum(), X, Y), [Y, X])
    op = with_rules(lambda p: times(p.w, p.b), lambda g, p: Record(b=g * p.w, w=g * p.b))
    close(in_compiled_autograd(lambda x, y: op(Record(x, y)).sum(), X, Y), [Y, X])


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda g: {"w": g}, r"no gradient for 'p\['b'\]'"),
        (lambda g: {"w": g, "b": g, "c": g}, "a part 'c' for 'p'"),
        (lambda g: [g, g], "a sequence for 'p', whose parts have keys"),
    ],
)
def test_gradients_that_do_not_match_their_container_are_refused(returned, message):
    op = with_rules(lambda p: times(p["w"], p["b"]), lambda gradient, p: returned(gradient))
    with pytest.raises(TypeError, match=message):
        in_autograd(lambda w, b: op({"w": w, "b": b}).sum(), X, Y)


@pytest.mark.parametrize("gradients", [in_autograd, in_compiled_autograd])
def test_a_closed_over_tensor_gets_a_derived_gradient(gradients):
    holder = Record(None, None)
    op = with_rules(lambda x: times(x, holder.w), lambda gradient, x: 7 * gradient)
    holder.w = torch.tensor(Y, device=DEVICE, requires_grad=True)
    x = torch.tensor(X, device=DEVICE, requires_grad=True)
    transform = torch.compile(backend="aot_eager", fullgraph=True) if gradients is not in_autograd else lambda f: f
    transform(lambda x: op(x).sum())(x).backward()
    close([host(x.grad), host(holder.w.grad)], [7 + 0 * X, X])


def loss_with_closure(x, w):
    return with_rules(lambda x: times(x, w), lambda gradient, x: 7 * gradient)(x).sum()


@pytest.mark.parametrize(
    "gradient",
    [
        jax.grad(loss_with_closure, (0, 1)),
        jax.grad(jax.jit(loss_with_closure), (0, 1)),
        jax.grad(jax.checkpoint(loss_with_closure)),
        jax.jit(jax.grad(loss_with_closure, 1)),
    ],
)
def test_jax_never_drops_the_gradient_of_a_closed_over_array(gradient):
    with pytest.raises(TypeError, match="closes over a traced array"):
        gradient(X, Y)


def test_jax_lets_an_op_close_over_a_tracer_that_outlives_its_derivative():
    close(jax.jit(jax.grad(loss_with_closure))(X, Y), 7 + 0 * X)
    close(jax.jit(lambda x, w: jax.grad(jax.jit(lambda x: loss_with_closure(x, w)))(x))(X, Y), 7 + 0 * X)
    close(jax.jit(lambda x: jax.lax.map(lambda w: loss_with_closure(x, w), Y[None]))(X), [X @ Y])
    close(jax.jit(jax.vmap(loss_with_closure, (None, 0)))(X, Y[None]), [X @ Y])


@pytest.mark.parametrize("wrap", [types.SimpleNamespace, lambda w: {"inner": types.SimpleNamespace(w=w)}])
def test_a_gradient_for_what_an_op_cannot_open_is_not_ignored(wrap):
    x, w = (torch.tensor(each, device=DEVICE, requires_grad=True) for each in (X, Y))
    op = with_rules(lambda x, p: times(x, w), lambda gradient, x, p: (gradient, wrap(w=7 * gradient)))
    with pytest.raises(TypeError, match=r"for 'p', but an op does not look into a SimpleNamespace"):
        op(x, wrap(w=w)).sum().backward()


@pytest.mark.parametrize("gradients", [in_autograd, in_compiled_autograd])
def test_a_gradient_beside_packed_four_bit_weights(gradients):
    @ct.kernel
    def weigh(x, weights, out):
        ct.store(out, 0, ct.load(x, 0, 16) * ct.load(weights, 0, 16).astype(ct.float32))

    one_and_two = torch.full((5,), 0x42, dtype=torch.uint8, device=DEVICE).view(torch.float4_e2m1fn_x2)
    close(gradients(lambda x: ct.call(1, weigh, (x, one_and_two, ct.Output.like(x))).sum(), X), [[1, 2] * 5])
    out = ct.call(1, weigh, (torch.tensor(X, device=DEVICE), one_and_two.requires_grad_(), ct.Output(10, ct.float32)))
    with pytest.raises(TypeError, match="cannot have a gradient"):
        out.sum().backward()


def test_what_has_no_derivative_is_refused_at_its_line(gradients):
    with pytest.raises((ct.NotDifferentiableError, NotImplementedError), match=r"ct\.bitcast"):
        gradients(lambda x: ct.call(2, kernels.flip_last_bit, (x, ct.Output.like(x))).sum(), X)


def cube_by(multiply):
    return lambda x: multiply(multiply(x, x), x)


by_jvp = with_rules(times, jvp=lambda tangents, x, y: by_jvp(tangents[0], y) + by_jvp(x, tangents[1]))


@pytest.mark.parametrize("multiply", [times, product, by_jvp], ids=["derived", "backward", "jvp"])
def test_every_transform(transforms, multiply):
    t, cube = transforms, cube_by(multiply)
    x, y, batch = t.array(X), t.array(Y), t.array(np.stack([X, Y]))

    def loss(x):
        return cube(x).sum()

    close(t.host(t.jvp(cube, (x,), (y,))[1]), 3 * X**2 * Y)
    close(t.host(t.vmap(t.grad(loss))(batch)), [3 * X**2, 3 * Y**2])
    close(t.host(t.grad(lambda y: t.vmap(multiply, (0, None))(batch, y).sum())(y)), X + Y)
    close(t.host(t.grad(lambda x: t.grad(loss)(x).sum())(x)), 6 * X)
    close(t.host(t.hessian(loss)(x)), np.diag(6 * X))
    close(t.host(t.jvp(lambda x: t.jvp(cube, (x,), (y,))[1], (x,), (y,))[1]), 6 * X * Y**2)
    close(t.host(t.grad(lambda x: t.jvp(loss, (x,), (y,))[1])(x)), 6 * X * Y)


def test_forward_mode_follows_a_hand_written_backward(transforms):
    op = with_rules(times, lambda gradient, x, y: (7 * gradient, None))
    x, y = transforms.array(X), transforms.array(Y)
    close(transforms.host(transforms.jvp(op, (x, y), (y, x))[1]), 7 * Y)


def test_each_mode_takes_its_own_rule(transforms):
    op = with_rules(times, lambda g, x, y: (7 * g, None), lambda tangents, x, y, *, result: tangents[0] * result)
    x, y = transforms.array(X), transforms.array(Y)
    close(transforms.host(transforms.jvp(lambda x: op(x, y), (x,), (y,))[1]), X * Y * Y)
    close(transforms.host(transforms.grad(lambda x: op(x, y).sum())(x)), 7 + 0 * X)


def test_an_update_under_transforms(transforms):
    t = transforms
    x, y, batch = t.array(X), t.array(Y), t.array(np.stack([X, Y]))
    close(t.host(t.vmap(lambda row: times_in_place(row + 0, y))(batch)), [X * Y, Y * Y])
    close(t.host(t.grad(lambda y: times_in_place(x + y, y).sum())(y)), X + 2 * Y)
    close(t.host(t.jvp(lambda y: times_in_place(x + y, y), (y,), (x,))[1]), (X + 2 * Y) * X)


def test_jax_differentiates_a_traced_scalar_and_through_its_control_flow():
    close(jax.grad(lambda factor: scaled(jax.numpy.asarray(X), factor).sum())(2.0), X.sum())

    def power(x):
        return jax.lax.scan(jax.checkpoint(lambda y, _: (times(product(y, x), x), None)), x, length=2)[0].sum()

    close(jax.jit(jax.grad(power))(X), 5 * X**4)
    close(jax.jit(jax.grad(lambda x: jax.grad(power)(x).sum()))(X), 20 * X**3)
    close(jax.linearize(power, X)[1](Y), (5 * X**4 * Y).sum())


def _conjugating_backward(gradient, x, y):
    return gradient * y.conj(), gradient * x.conj()


@pytest.mark.parametrize("gradients", [in_autograd, in_jax])
@pytest.mark.parametrize("op", [times, with_rules(times, _conjugating_backward)], ids=["derived", "hand-written"])
def test_complex_gradients_follow_the_frameworks_convention(gradients, op):
    x, y = X + 1j * Y, Y - 2j * X
    close(gradients(lambda x, y: op(x, y).imag.sum(), x, y), gradients(lambda x, y: (x * y).imag.sum(), x, y))
