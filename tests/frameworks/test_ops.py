import dataclasses
import runpy
import types
from pathlib import Path

import numpy as np
import pytest

import cutile as ct
from examples.rms_norm import rms_norm
from tests.frameworks import kernels
from tests.frameworks.kernels import product, scale, scaled, with_rules
from tests.runtime.support import DLPack, output_of

jax = pytest.importorskip("jax")
torch = pytest.importorskip("torch")

X = np.linspace(1, 2, 10, dtype=np.float32)
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def gradients_in_torch(loss, *arrays, transform=lambda f: f):
    tensors = [torch.tensor(array, device=TORCH_DEVICE, requires_grad=True) for array in arrays]
    found = torch.autograd.grad(transform(loss)(*tensors), tensors, materialize_grads=True)
    return [each.cpu().numpy() for each in found]


def gradients_in_compiled_torch(loss, *arrays):
    pytest.importorskip("cutile.torch")
    torch.compiler.reset()
    return gradients_in_torch(loss, *arrays, transform=torch.compile(backend="aot_eager", fullgraph=True))


def gradients_in_jax(loss, *arrays):
    return jax.grad(loss, range(len(arrays)))(*arrays)


def gradients_in_numpy(loss, *arrays):
    return ct.grad(loss, tuple(range(len(arrays))))(*arrays)


@pytest.fixture(params=[gradients_in_torch, gradients_in_compiled_torch, gradients_in_jax])
def gradients(request):
    return request.param


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, jax.numpy.asarray])
def test_outputs_belong_to_the_inputs_framework(convert):
    x, keys = convert(X), convert(np.int32([1, 1, 3]))
    result, counts = product(x, x), ct.call(3, kernels.count, (keys, ct.Output(4, ct.int32, fill=5)))
    assert type(result) is type(counts) is type(x)
    assert (result.tolist(), counts.tolist()) == ((X * X).tolist(), [5, 7, 5, 6])


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, jax.numpy.asarray])
def test_an_output_that_the_kernel_reads_starts_as_zeros(convert):
    keys = convert(np.int32([1, 1, 3]))
    for fill in (9, None, None):  # the allocator hands the same memory out again
        counts = ct.call(3, kernels.count, (keys, ct.Output(4, ct.int32, fill))).tolist()
    assert counts == [0, 2, 0, 1]


@pytest.mark.parametrize("dtype", [ct.bfloat16, torch.bfloat16, jax.numpy.bfloat16, np.dtype(jax.numpy.bfloat16)])
def test_an_output_takes_any_frameworks_dtype(dtype):
    @ct.kernel
    def nothing(x, out):
        pass

    assert ct.call(1, nothing, (X, ct.Output((), dtype))).dtype.name == "bfloat16"
    assert ct.call(1, nothing, (torch.ones(1), ct.Output((2, 3), dtype))).dtype is torch.bfloat16


def test_a_call_reads_a_numpy_array_that_is_not_aligned():
    x = np.frombuffer(bytearray(1) + X.tobytes(), np.float32, offset=1)
    np.testing.assert_array_equal(product(x, x), X * X)
    with pytest.raises(ValueError, match="read-only"):
        ct.call(2, kernels.accumulate, (x, X))


def test_bad_calls():
    with pytest.raises(TypeError, match=r"cannot tell where to make its outputs.*use ct.launch"):
        ct.call(1, scale, (DLPack(X), ct.Output.like(X), 2.0))
    with pytest.raises(TypeError, match=r"decorated with @ct.kernel"):
        ct.call(1, product, (X,))
    with pytest.raises(TypeError, match="shape must be an int or a sequence of ints"):
        ct.call(1, scale, (X, ct.Output((2.5,), X.dtype), 2.0))
    with pytest.raises(TypeError, match=r"ct.op must be applied to a Python function"):
        ct.op(scale)
    with pytest.raises(TypeError, match=r"'out'.*use ct.call"):
        ct.launch(None, 1, scale, (X, ct.Output.like(X), 2.0))


def test_gradcheck():
    torch.manual_seed(0)
    x, weight = (torch.randn(s, dtype=torch.float64, device=TORCH_DEVICE, requires_grad=True) for s in ((3, 5), 5))
    assert torch.autograd.gradcheck(rms_norm, (x, weight), nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(product, (x[0], weight))


def test_check_grads():
    from jax.test_util import check_grads

    with jax.enable_x64():
        x = jax.numpy.asarray(np.random.default_rng(0).standard_normal((3, 5)))
        check_grads(jax.jit(rms_norm), (x, x[0]), order=1, modes=["rev"])
        check_grads(jax.jit(product), (x[1], x[2]), order=2, modes=["rev"])


def test_gradients_for_each_example_by_vmap():
    x, weight = np.sin(np.arange(60, dtype=np.float32)).reshape(2, 3, 10), X
    gradient = jax.grad(lambda x, weight: (rms_norm(x, weight) ** 3).sum(), 1)
    np.testing.assert_allclose(jax.vmap(gradient, (0, None))(x, weight), [gradient(row, weight) for row in x], 1e-4)


def test_keywords_defaults_and_the_result_reach_the_backward(gradients):
    def forward(x, power=1, *, factor=1.0):
        return scaled(product(x, x), factor)

    op = with_rules(forward, lambda gradient, x, power, *, factor, result: gradient * 2 * result / x * power)
    np.testing.assert_allclose(gradients(lambda x: op(x=x, factor=3.0).sum(), X), [6 * X], 1e-6)


def test_several_results_and_nested_arguments(gradients):
    def backward(gradient, pair):
        of_product, of_mask, of_unused = gradient
        assert of_mask is None
        return ((of_product * pair[1] + of_unused, None),)

    op = with_rules(lambda pair: (product(*pair), pair[0] > 0, scaled(pair[0], 1.0)), backward)
    np.testing.assert_array_equal(gradients(lambda x, y: op((x, y))[0].sum(), X, X + 1), [X + 1, 0 * X])


def test_a_rule_holds_for_numpy_arrays_and_numbers_that_jax_differentiates():
    layer = ct.op(lambda x: x * 2)
    layer.backward(lambda gradient, x: 7 * gradient)
    assert jax.grad(layer)(1.0) == jax.grad(lambda x: layer(x).sum())(X)[0] == jax.jvp(layer, (X,), (X,))[1][0] == 7


def test_a_result_that_numpy_made_is_no_constant_to_jax():
    layer = ct.op(lambda x: scaled(np.asarray(x), 2.0))
    layer.backward(lambda gradient, x: 2 * gradient)
    with pytest.raises(TypeError, match="must return JAX's arrays"):
        gradients_in_jax(lambda x: (layer(x) + x).sum(), X)


def test_a_backward_may_update_its_gradient_in_place(gradients):
    layer = ct.op(lambda x: scaled(x, 2.0))
    layer.backward(lambda gradient, x: ct.call(2, kernels.accumulate, (ct.InputOutput(gradient), gradient)))
    found = gradients(lambda x, y, w: ((x * 1 + layer(y)) * w).sum(), X, X, X)
    np.testing.assert_array_equal(found[:2], [X, 2 * X])


def test_a_backward_may_return_a_list(gradients):
    layer = ct.op(lambda x, y: kernels.times(x, y))
    layer.backward(lambda gradient, x, y: [gradient * y, gradient * x])
    np.testing.assert_array_equal(gradients(lambda x, y: layer(x, y).sum(), X, 2 * X), [2 * X, X])


def test_a_dataclass_keeps_what_its_post_init_added(gradients):
    @dataclasses.dataclass
    class Weights:
        w: object
        factor = 1.0

        def __post_init__(self):
            self.factor = 5.0

    layer = ct.op(lambda p: (scaled(p.w, p.factor), (1, "two")))
    layer.backward(lambda gradient, p: {"w": scaled(gradient[0], p.factor)})
    assert (gradients(lambda w: layer(Weights(w))[0].sum(), X)[0] == 5).all()


@jax.tree_util.register_pytree_node_class
class Layer:
    def __init__(self, weight, bias, factor=2.0):
        self.weight, self.bias, self.factor = weight, bias, factor

    def tree_flatten(self):
        return (self.weight, self.bias), self.factor

    @classmethod
    def tree_unflatten(cls, factor, children):
        return cls(*children, factor)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_rule_holds_for_arrays_in_a_registered_pytree(transform):
    def forward(layer):
        return Layer(scaled(layer.weight, layer.factor), None)

    def loss(op):
        return transform(lambda w: op(Layer(w, w + 1, 3.0)).weight.sum())

    reverse = with_rules(forward, lambda gradient, layer: Layer(7 * layer.factor * gradient.weight, None))
    ahead = with_rules(forward, jvp=lambda tangents, layer: Layer(7 * layer.factor * tangents[0].weight, None))
    for op in reverse, ahead:
        assert jax.grad(loss(op))(X).tolist() == jax.jacfwd(loss(op))(X).tolist() == [21] * 10
    assert not jax.grad(loss(with_rules(forward, lambda gradient, layer: Layer(None, None))))(X).any()
    with pytest.raises(TypeError, match="for 'layer', which is a Layer"):
        jax.grad(loss(with_rules(forward, lambda gradient, layer: gradient.weight)))(X)


@pytest.mark.parametrize("make", [dict, lambda **items: types.SimpleNamespace(**items)], ids=["dict", "namespace"])
@pytest.mark.parametrize("differentiate", [gradients_in_torch, gradients_in_jax])
def test_a_rule_gets_its_settings_as_they_were(differentiate, make):
    def items(settings):
        return getattr(settings, "__dict__", settings)

    def backward(gradient, x, settings, log):
        log.append(None)
        return scaled(gradient, items(settings)["factors"][0] * float(items(settings)["table"][0]))

    layer, log = ct.op(lambda x, settings, log: scaled(x, items(settings)["factors"][0])), []
    layer.backward(backward)

    def loss(x):
        settings = make(factors=(factors := [2.0]), table=(table := np.ones(1)))
        first = layer(x, settings, log)
        factors[0], table[0] = 3.0, 10.0
        return (first + layer(x, settings, log)).sum()

    assert (differentiate(loss, X)[0] == 32).all() and len(log) == 2


def test_a_rule_gets_its_settings_as_they_were_in_numpy():
    layer = ct.op(lambda x, factors: scaled(x, factors[0]))
    layer.backward(lambda gradient, x, factors: scaled(gradient, factors[0]))
    factors = [2.0]
    _, pull_back = ct.vjp(lambda x: layer(x, factors), X)
    factors[0] = 3.0
    assert (pull_back(np.ones_like(X))[0] == 2).all()


def test_arrays_that_would_escape_a_rule_are_refused():
    def cached(x, cache):
        cache["last"] = x * 2
        return x

    boxed, caching = ct.op(lambda x: types.SimpleNamespace(y=scaled(x, 2.0))), ct.op(cached)
    boxed.backward(lambda gradient, x: 2 * gradient.y)
    caching.backward(lambda gradient, x, cache: (gradient, None))
    for differentiate in gradients_in_torch, gradients_in_jax, gradients_in_numpy:
        with pytest.raises(TypeError, match="returns arrays in a SimpleNamespace"):
            differentiate(lambda x: (boxed(x).y + x).sum(), X)
        with pytest.raises(TypeError, match="puts an array into 'cache'"):
            differentiate(lambda x: caching(x, {"last": x}).sum(), X)


@pytest.mark.parametrize("fill", [2.0**33, 2.5, -np.inf, np.array(2**33)])
def test_a_fill_that_an_integer_cannot_hold(fill):
    with pytest.raises(OverflowError, match="does not fit in int32"):
        ct.call(1, scale, (jax.numpy.ones(8, "int32"), ct.Output(16, np.int32, fill), 1))


def test_no_derivative_is_needed_until_a_gradient_is():
    def flipped(x):
        return ct.call(2, kernels.flip_last_bit, (x, ct.Output.like(x)))

    x = torch.tensor(X, requires_grad=True)
    assert torch.compile(flipped, backend="aot_eager", fullgraph=True)(x).tolist() == flipped(X).tolist()
    np.testing.assert_array_equal(jax.grad(lambda x: (x * flipped(jax.lax.stop_gradient(x))).sum())(X), flipped(X))


@pytest.mark.parametrize("gradients", [gradients_in_torch, gradients_in_jax])
@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda gradient, x, y: gradient, "no gradient for 'y'"),
        (lambda gradient, x, y: (gradient,) * 3, "3 gradients for 2 arguments"),
        (lambda gradient, x, y: (gradient[:2], None), "gradient of shape .* for 'x'"),
    ],
)
def test_a_faulty_backward_is_named(gradients, backward, message):
    op = with_rules(product.function, backward)
    with pytest.raises(TypeError, match=f"backward of op 'product' returned .*{message}"):
        gradients(lambda x, y: op(x, y).sum(), X, X)


def test_a_saved_tensor_that_a_kernel_overwrites_is_noticed():
    x, y = torch.tensor(X, requires_grad=True), torch.tensor(X)
    result = product(x, y)
    ct.launch(None, 2, scale, (y, y, 2.0))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_missing_framework_says_what_to_install():
    code = """
        import logging, sys
        logging.basicConfig(stream=sys.stdout)
        sys.modules["jax"] = sys.modules["torch"] = None
        import cutile.jax
        for attempt in (lambda: cutile.jax.cutile_call(1, None, ()), lambda: __import__("cutile.torch")):
            try:
                attempt()
            except ModuleNotFoundError as error:
                print(error)
    """
    extras = [line.partition("pip install ")[2] for line in output_of(code).splitlines()]
    assert extras == ["'cutile[jax]'", "'cutile[jax]'", "'cutile[torch]'"]


def test_the_training_example(monkeypatch, capsys):
    """In this process, which has the frameworks loaded already."""
    pytest.importorskip("jax")
    inductor = pytest.importorskip("torch._inductor.config")
    examples = Path(__file__).parents[2] / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.setattr("sys.argv", ["train_rms_norm.py", "torch", "jax", "numpy"])
    # Inductor would spend most of the time on finding out which vector instructions the C++ compiler has.
    with inductor.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        runpy.run_path(str(examples / "train_rms_norm.py"), run_name="__main__")
    assert capsys.readouterr().out.count("matches") == 4
