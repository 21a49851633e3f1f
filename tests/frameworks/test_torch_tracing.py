"""Kernels under `torch.compile` and PyTorch's other tracers: the right answer or a refusal, and never a silent one."""

import gc
import types
import weakref

import numpy as np
import pytest

import cutile as ct
from tests.frameworks.kernels import product, scale, scaled, times, times_in_place, with_rules
from tests.frameworks.with_torch import DEVICE, compiled, equal, launched, ramp, torch
from tests.runtime.support import output_of

pytestmark = pytest.mark.usefixtures("forget_graphs")


def test_a_grid_is_traced_before_any_call_has_loaded_the_adapter():
    code = """
        import torch
        import cutile as ct
        from tests.frameworks.kernels import scale

        @torch.compile(backend="aot_eager", fullgraph=True)
        def doubled(x):
            tile = ct.next_power_of_2(len(x) // 2)
            return ct.call(ct.cdiv(len(x), tile), scale, (x, ct.Output.like(x), 2.0, tile))

        print(doubled(torch.ones(7)).sum().item())
    """
    assert output_of(code).split() == ["14.0"]


def test_an_op_inside_a_compiled_checkpoint():
    from torch.utils.checkpoint import checkpoint

    x = ramp(True)
    compiled(lambda x: checkpoint(lambda x: product(x, times(x, x)), x, use_reentrant=False).sum())(x).backward()
    equal(x.grad, 3 * ramp() ** 2)


@pytest.mark.parametrize("multiply", [times, launched])
@pytest.mark.parametrize("options", [{}, {"tracing_mode": "symbolic"}, {"pre_dispatch": True}], ids=str)
def test_make_fx_records_a_kernel(multiply, options):
    from torch.fx.experimental.proxy_tensor import make_fx

    equal(make_fx(lambda x: multiply(x, x), **options)(ramp())(ramp() + 1), (ramp() + 1) ** 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("multiply", [times, product, launched])
def test_jit_trace_is_refused(multiply):
    with pytest.raises(NotImplementedError, match=r"use torch\.export"):
        torch.jit.trace(lambda x: multiply(x, x), (ramp(),))


def test_a_compiled_op_notices_all_that_changes():
    settings = types.SimpleNamespace(in_kernel=1.0, in_op=1.0, in_backward=1.0)

    @ct.kernel
    def amplify(x, out):
        ct.store(out, 0, ct.load(x, 0, 8) * ct.static_eval(settings.in_kernel))

    def amplified(x):
        return ct.call(1, amplify, (x, ct.Output.like(x)))

    def observed():
        x = ramp(True)
        result = function(x)
        result.sum().backward()
        return result[0].item(), x.grad[0].item()

    op = with_rules(lambda x: x * settings.in_op, lambda gradient, x: gradient * settings.in_backward)
    function = compiled(lambda x: amplified(op(x)))
    assert observed() == (1, 1)
    settings.in_kernel = 2.0
    assert observed() == (2, 2)
    settings.in_op = 3.0
    assert observed() == (6, 2)
    settings.in_backward = 5.0
    assert observed() == (6, 10)
    op.backward(lambda gradient, x: -gradient)
    assert observed() == (6, -2)


def test_an_op_with_a_graph_break_runs_eagerly():
    def forward(x):
        torch._dynamo.graph_break()
        return launched(x, x)

    op, x = ct.op(forward), ramp(True)
    compiled(lambda x: op(x + 0).sum(), fullgraph=False)(x).backward()
    equal(x.grad, 2 * ramp())


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_numpy_scalar_under_compile(fullgraph):
    equal(compiled(lambda x: scaled(x, 1 / np.sqrt(16)), fullgraph=fullgraph)(ramp()), ramp() / 4)


def test_replace_hints_under_compile():
    function = compiled(lambda x: ct.call(1, scale.replace_hints(occupancy=2), (x, ct.Output.like(x), 2.0)))
    equal(function(ramp()), 2 * ramp())


def test_transforms_under_compile():
    batch = torch.stack([ramp(), ramp() + 1])
    equal(compiled(torch.vmap(torch.func.grad(lambda x: product(x, times(x, x)).sum())))(batch), 3 * batch**2)


@pytest.mark.parametrize("changed", ["closure", "argument"])
@pytest.mark.parametrize("use", ["forward rule", "vmap", "grad"])
def test_compile_notices_a_change_in_an_op_that_is_one_node(use, changed):
    holders = {"closure": types.SimpleNamespace(factor=1.0), "argument": torch.nn.Module()}
    closure, module = holders.values()
    module.factor = 1.0

    def forward(x, module):
        return times(x, x) * closure.factor * module.factor

    def backward(gradient, x, module):
        return 2 * gradient * x * closure.factor * module.factor

    op = with_rules(forward, jvp=lambda t, x, module: t[0]) if use == "forward rule" else with_rules(forward, backward)
    function = {
        "forward rule": lambda x: op(x, module),
        "vmap": lambda x: torch.vmap(lambda row: op(row, module))(x[None]),
        "grad": torch.func.grad(lambda x: op(x, module).sum()),
    }[use]
    fast = compiled(function)
    for holders[changed].factor in (1.0, 3.0, 1.0):
        equal(fast(ramp()), function(ramp()))


def test_compile_does_not_keep_a_module_that_an_op_was_given():
    op = with_rules(lambda x, module: times(x, x), jvp=lambda t, x, module: t[0])
    module = torch.nn.Module()
    equal(compiled(lambda x, module: op(x, module))(ramp(), module), ramp() ** 2)
    module = weakref.ref(module)
    torch.compiler.reset()
    gc.collect()
    assert module() is None


class Scaler:
    """Its kernel and its ops close over it."""

    def __init__(self):
        self.factor = 3.0

        @ct.kernel
        def kernel(x, out):
            ct.store(out, 0, ct.load(x, 0, 8) * ct.static_eval(self.factor))

        def call(x):
            return ct.call(1, kernel, (x, ct.Output.like(x)))

        self.kernel, self.call, self.with_backward, self.with_jvp = kernel, call, ct.op(call), ct.op(call)
        self.with_backward.backward(lambda gradient, x: (call(gradient),))
        self.with_jvp.jvp(lambda tangents, x: call(tangents[0]))

    def hinted(self, x):
        return ct.call(1, self.kernel.replace_hints(occupancy=2), (x, ct.Output.like(x)))


@pytest.mark.parametrize("use", ["call", "hinted", "with_backward", "with_jvp"])
def test_compile_keeps_a_kernel_only_while_a_graph_or_a_backward_may_run(use):
    owner, x = Scaler(), ramp(True)
    loss = compiled(lambda x, owner: getattr(owner, use)(x).sum())(x, owner)
    owner = weakref.ref(owner)
    torch.compiler.reset()
    gc.collect()
    loss.backward()
    equal(x.grad, torch.full_like(x, 3))
    del loss
    for _ in range(3):  # Dynamo's own finalizers free more
        gc.collect()
    assert owner() is None


def test_compile_keeps_a_kernel_that_only_the_graph_refers_to():
    op = with_rules(lambda x: Scaler().call(x), jvp=lambda t, x: t[0])
    fast = compiled(lambda x: op(x))
    for _ in range(2):
        equal(fast(ramp()), 3 * ramp())
        gc.collect()


@pytest.mark.filterwarnings("ignore:Kernel 'total' will not use")
@pytest.mark.parametrize("by_transform", [False, True])
def test_a_dynamic_graph_is_not_differentiated_in_a_wrong_configuration(by_transform):
    @ct.autotune({"tile": [16, 2, 4]})  # the first drops the tail
    @ct.kernel
    def total(x, out, tile: ct.Constant[int]):
        sums = ct.zeros(tile, x.dtype)
        for k in range(x.shape[0] // tile):
            sums += ct.load(x, k, tile)
        ct.store(out, 0, ct.sum(sums))

    def loss(x):
        return ct.call(1, total, (x, ct.Output(1, x.dtype))).sum()

    function = compiled(torch.func.grad(loss) if by_transform else loss, dynamic=True)
    for length in 32, 24:
        x = torch.ones(length, device=DEVICE, requires_grad=not by_transform)
        with torch.compiler.set_stance("default" if by_transform or length == 32 else "fail_on_recompile"):
            equal(function(x) if by_transform else torch.autograd.grad(function(x), x)[0], torch.ones_like(x))


@pytest.mark.parametrize("multiply", [times, product])
def test_forward_mode_inside_a_compiled_function(multiply):
    def by_dual(x):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x, x + 1)
            return torch.autograd.forward_ad.unpack_dual(multiply(dual, dual) + dual).tangent

    for function in by_dual, lambda x: torch.func.jvp(lambda x: multiply(x, x) + x, (x,), (x + 1,))[1]:
        equal(compiled(function)(x := ramp()), (2 * x + 1) * (x + 1))


def test_derived_gradients_with_dynamic_shapes_share_one_graph():
    function = compiled(lambda x: times(x, x).sum(), dynamic=True)
    for size, stance in [(11, "default"), (20, "fail_on_recompile")]:
        x = torch.arange(float(size), device=DEVICE, requires_grad=True)
        with torch.compiler.set_stance(stance):
            function(x).backward()
        equal(x.grad, 2 * x.detach())


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_graph_of_make_fx_is_differentiated_as_its_function_is(requires_grad):
    from torch.fx.experimental.proxy_tensor import make_fx

    sevenfold, x = with_rules(times, lambda gradient, x, y: (7 * gradient, None)), ramp(True)
    graph = make_fx(lambda x: times(x, x) + times_in_place(x + 0, x) + sevenfold(x, x))(ramp(requires_grad) + 1)
    graph(x).sum().backward()
    equal(x.grad, 4 * ramp() + 7)


def test_a_compiled_op_notices_a_new_forward_rule():
    layer = ct.op(lambda x: times(x, x))
    function = compiled(lambda x: layer(x).sum())
    for factor in 5, 7:
        layer.jvp(lambda tangents, x, factor=factor: tangents[0] * factor)
        function(x := ramp(True)).backward()
        assert x.grad[0] == factor


def test_a_numpy_array_beside_tensors():
    x, y = torch.arange(8.0, requires_grad=True), np.full(8, 2, np.float32)
    equal(compiled(times, fullgraph=False)(x, y), 2 * x)
    with pytest.raises(TypeError, match="InputOutput takes only a tensor"):
        times_in_place(y, x)


def test_a_complex_nan_under_compile():
    assert compiled(scaled)(ramp().cfloat(), complex("nan")).isnan().all()
