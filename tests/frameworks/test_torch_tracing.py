"""Kernels under PyTorch's autograd, modes and tracers: the right answer or a refusal, and never a silent one."""

import functools
import gc
import types
import weakref

import numpy as np
import pytest

import cutile as ct
from tests.frameworks import kernels
from tests.frameworks.kernels import multiply, product, scale, scaled, times, times_in_place, with_rules

torch = pytest.importorskip("torch")
pytest.importorskip("cutile.torch")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
equal = functools.partial(torch.testing.assert_close, rtol=0, atol=0)


@pytest.fixture(autouse=True)
def _forget_graphs():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True} | options)


eagerly_and_compiled = pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])


def ramp(requires_grad=False):
    return torch.arange(1.0, 9, device=DEVICE).requires_grad_(requires_grad)


def launched(x, y):
    out = torch.empty_like(x)
    ct.launch(None, 1, multiply, (x, y, out))
    return out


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


def test_an_ops_result_can_be_changed_in_place():
    x = ramp(True)
    identity = with_rules(lambda x: x, lambda gradient, x: gradient)
    (product(x, x).mul_(3) + identity(x).add_(1)).sum().backward()
    equal((x, x.grad), (ramp(), 6 * ramp() + 1))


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


@pytest.mark.parametrize("kind", ["ParameterDict", "ParameterList"])
@eagerly_and_compiled
def test_parameter_containers(kind, transform):
    weight, is_dict = torch.nn.Parameter(ramp()), kind == "ParameterDict"
    key, wrap = ("w", lambda w: {"w": w}) if is_dict else (0, lambda w: [w])
    op = with_rules(lambda x, p: times(x, p[key]), lambda gradient, x, p: (None, wrap(7 * gradient)))
    transform(lambda x, p: op(x, p).sum())(ramp(), getattr(torch.nn, kind)(wrap(weight))).backward()
    assert weight.grad.tolist() == [7] * 8


@pytest.mark.parametrize("multiply", [times, product, launched, times_in_place])
def test_dual_tensors(multiply):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        x = forward_ad.make_dual(ramp(), torch.ones_like(ramp()))
        equal(forward_ad.unpack_dual(multiply(x + 0, x) + x).tangent, 2 * ramp() + 1)


@pytest.mark.parametrize("multiply", [product, times, ct.op(launched)])
def test_selective_checkpointing_that_saves_kernels(multiply):
    from torch.utils import checkpoint

    def policy(context, operator, *args, **kwargs):
        policies = checkpoint.CheckpointPolicy
        return policies.PREFER_RECOMPUTE if operator.namespace == "aten" else policies.MUST_SAVE

    x, contexts = ramp(True), functools.partial(checkpoint.create_selective_checkpoint_contexts, policy)
    cube = checkpoint.checkpoint(lambda x: multiply(multiply(x, x), x), x, use_reentrant=False, context_fn=contexts)
    cube.sum().backward()
    equal(x.grad, 3 * ramp() ** 2)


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


def test_a_clone_stays_apart_from_its_source_under_inductor():
    @ct.kernel
    def mirror(source, target):
        for i in range(8):
            ct.store(target, 7 - i, ct.load(source, i, 1))

    x = ramp()
    torch.compile(lambda x: ct.launch(None, 1, mirror, (x.clone(), x)), fullgraph=True)(x)
    equal(x, ramp().flip(0))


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


@pytest.mark.parametrize("multiply", [times, product])
def test_forward_mode_inside_a_compiled_function(multiply):
    def by_dual(x):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x, x + 1)
            return torch.autograd.forward_ad.unpack_dual(multiply(dual, dual) + dual).tangent

    for function in by_dual, lambda x: torch.func.jvp(lambda x: multiply(x, x) + x, (x,), (x + 1,))[1]:
        equal(compiled(function)(x := ramp()), (2 * x + 1) * (x + 1))


@pytest.mark.parametrize("multiply", [times, product])
@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_a_vectorized_hessian(multiply, strategy):
    hessian = torch.autograd.functional.hessian(
        lambda x: multiply(x, x * x).sum(), ramp(), vectorize=True, outer_jacobian_strategy=strategy
    )
    equal(hessian, torch.diag(6 * ramp()))


def test_an_update_by_an_empty_grid_has_a_gradient():
    x = ramp(True)
    ct.call(0, kernels.multiply_in_place, (ct.InputOutput(2 * x), x)).sum().backward()
    equal(x.grad, torch.full_like(x, 2))


def test_vmap_is_one_launch_unless_there_is_a_list():
    from torch.fx.experimental.proxy_tensor import make_fx

    from tests.runtime.support import add_up

    def launches(function):
        equal(torch.vmap(torch.vmap(function))(batch), 2 * batch)
        return make_fx(torch.vmap(torch.vmap(function)))(batch).code.count("torch.ops.cutile.call")

    batch = torch.arange(48.0, device=DEVICE).reshape(2, 3, 8)
    assert launches(lambda x: kernels.tuned_scaled(x, 2.0)) == 1
    assert launches(lambda x: ct.call(1, add_up, ([x, x], ct.Output.like(x)))) == 6


@pytest.mark.parametrize("multiply", [times, product, ct.op(launched)])
def test_meta_tensors_give_shapes_and_gradients(multiply):
    x = torch.empty(8, device="meta", requires_grad=True)
    multiply(x, x).sum().backward()
    assert (x.grad.shape, x.grad.is_meta) == ((8,), True)


@eagerly_and_compiled
@pytest.mark.parametrize(("policy", "dtype"), [(True, torch.bfloat16), (ct.float32, torch.float32)])
def test_autocast(transform, policy, dtype):
    op, x = with_rules(times, kernels.product_backward, autocast=policy), ramp(True)
    with torch.autocast(DEVICE, torch.bfloat16):
        result = transform(lambda x: op(x, x.bfloat16()))(x)
    result.sum().backward()
    assert (result.dtype, op(x, x).dtype) == (dtype, torch.float32)
    equal(x.grad, 2 * ramp())


def test_a_backward_runs_under_the_autocast_of_its_forward():
    seen = []
    op = with_rules(lambda x: x + 0, lambda gradient, x: seen.append(torch.is_autocast_enabled(DEVICE)))
    with torch.autocast(DEVICE):
        result = op(ramp(True))
    result.sum().backward()
    assert seen == [True]


def test_the_profiler_shows_an_ops_own_name():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        product(ramp(True), ramp()).sum().backward()
    assert {"product", "product_backward"} <= {event.name for event in profile.events()}


def test_a_compiled_launch_that_overwrites_an_input_with_a_history_makes_backward_raise():
    y = ramp(True) + 0
    compiled(lambda y: ct.launch(None, 1, scale, (y, y, 3.0)))(y)
    with pytest.raises(RuntimeError, match=r"ct\.launch overwrote"):
        y.sum().backward()


def test_a_global_that_changes_before_the_backward_is_refused():
    @ct.kernel
    def amplify(x, out):
        ct.store(out, 0, ct.load(x, 0, 8) * factor)

    factor = 2
    result = ct.call(1, amplify, (ramp(True), ct.Output(8, ct.float32)))
    factor = 3
    with pytest.raises(RuntimeError, match="has changed since"):
        result.sum().backward()


def test_derived_gradients_with_dynamic_shapes_share_one_graph():
    function = compiled(lambda x: times(x, x).sum(), dynamic=True)
    for size, stance in [(11, "default"), (20, "fail_on_recompile")]:
        x = torch.arange(float(size), device=DEVICE, requires_grad=True)
        with torch.compiler.set_stance(stance):
            function(x).backward()
        equal(x.grad, 2 * x.detach())


@pytest.mark.parametrize("multiply", [product, times_in_place])
def test_vmap_in_inference_mode(multiply):
    with torch.inference_mode():
        batch = torch.stack([ramp(), ramp() + 1])
        equal(torch.vmap(multiply, (0, None))(batch + 0, ramp()), batch * ramp())


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_graph_of_make_fx_is_differentiated_as_its_function_is(requires_grad):
    from torch.fx.experimental.proxy_tensor import make_fx

    sevenfold, x = with_rules(times, lambda gradient, x, y: (7 * gradient, None)), ramp(True)
    graph = make_fx(lambda x: times(x, x) + times_in_place(x + 0, x) + sevenfold(x, x))(ramp(requires_grad) + 1)
    graph(x).sum().backward()
    equal(x.grad, 4 * ramp() + 7)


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
    equal(torch.autograd.grad(transform(function)(x, 4), x)[0], 2 * x * (x > 4))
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


def test_a_compiled_op_notices_a_new_forward_rule():
    layer = ct.op(lambda x: times(x, x))
    function = compiled(lambda x: layer(x).sum())
    for factor in 5, 7:
        layer.jvp(lambda tangents, x, factor=factor: tangents[0] * factor)
        function(x := ramp(True)).backward()
        assert x.grad[0] == factor


def test_an_eager_call_under_vmap_leaves_nothing_behind():
    def use():
        kernel = ct.kernel(scale.__wrapped__)
        torch.vmap(lambda x: ct.call(1, kernel, (x, ct.Output.like(x), 2.0)))(ramp()[None])
        return weakref.ref(kernel)

    reference = use()
    gc.collect()
    assert reference() is None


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


def test_a_backward_has_the_grid_and_shapes_of_its_forward():
    x = source = torch.ones(64, device=DEVICE, requires_grad=True)
    grid, shape = [8], [64]
    x = ct.call(grid, scale, (x, ct.Output(shape, x.dtype), 2.0))
    x = ct.call(lambda config: ct.cdiv(len(x), config.tile), kernels.tuned_scale, (x, ct.Output.like(x), 3.0))
    grid[0], shape[0], x = 1, 8, x.view(8, 8).sum(0)
    x.sum().backward()
    equal(source.grad, 6 * source.detach())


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
@pytest.mark.parametrize(
    "views",
    [parts, lambda y: (y, y.detach()), lambda y: (y.view(torch.int32)[4:], y[:4])],
    ids=["complex", "alike", "bits"],
)
def test_no_write_through_a_view_is_lost(transform, views):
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


def test_a_numpy_array_beside_tensors():
    x, y = torch.arange(8.0, requires_grad=True), np.full(8, 2, np.float32)
    equal(compiled(times, fullgraph=False)(x, y), 2 * x)
    with pytest.raises(TypeError, match="InputOutput takes only a tensor"):
        times_in_place(y, x)


def test_a_complex_nan_under_compile():
    assert compiled(scaled)(ramp().cfloat(), complex("nan")).isnan().all()


def test_vmap_of_no_examples_with_a_list():
    @ct.kernel
    def first(arrays, out):
        ct.store(out, 0, ct.load(arrays[0], 0, 8))

    assert torch.vmap(lambda x: ct.call(1, first, ([x], ct.Output.like(x))))(ramp()[None][:0]).shape == (0, 8)


def test_vmap_of_a_kernel_with_no_outputs():
    @ct.kernel
    def require_positive(x):
        ct.assert_(ct.load(x, 0, 4) > 0)

    checked = torch.vmap(lambda x: (ct.call(1, require_positive, (x,)), x)[1])
    checked(torch.ones(2, 4))
    with pytest.raises(ct.KernelFault):
        checked(torch.tensor([[1.0] * 4, [0.0] * 4]))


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
