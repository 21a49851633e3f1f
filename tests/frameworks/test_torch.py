import gc
import pickle

import pytest

import cutile as ct
from tests.frameworks import kernels
from tests.frameworks.kernels import accumulate, blocks, scale, scaled
from tests.frameworks.with_torch import DEVICE, equal, torch

pytestmark = pytest.mark.usefixtures("forget_graphs")


def numbers(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device=DEVICE).reshape(shape)


def compiled(function, graphs=None, **options):
    """Through every stage but Inductor's C++, which is slow. `graphs` collects what Inductor would be given."""
    from torch._dynamo.backends.common import aot_autograd

    def keep(graph, inputs):
        if graphs is not None:
            graphs.append(graph)
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    return torch.compile(function, backend=aot_autograd(fw_compiler=keep), fullgraph=True, **options)


def current_stream():
    return torch.cuda.current_stream() if DEVICE == "cuda" else None


def double(x):
    out = torch.empty_like(x)
    ct.launch(current_stream(), ct.cdiv(x.shape[0], 8), scale, (x, out, 2.0))
    return out


def test_a_launch_traces_with_no_graph_break():
    x = numbers(20)
    equal(compiled(lambda x: double(x + 1) - 1)(x), 2 * x + 1)
    equal(torch.compile(double, backend="eager", fullgraph=True)(x), 2 * x)


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("mode", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_no_tensor_waits_for_the_garbage_collector(mode, needs_gradient):
    function = mode(lambda x: kernels.tuned_scaled(kernels.product(double(x.detach()), x), 0.5))

    def step():
        result = function(numbers(100).requires_grad_(needs_gradient))
        if needs_gradient:
            result.sum().backward()

    step()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        step()
        gc.collect()
        assert not [each for each in gc.garbage if type(each) is torch.Tensor]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_only_what_the_kernel_writes_is_mutated():
    def twice(total, x):
        before = total.clone()
        for _ in range(2):
            ct.launch(None, blocks(x), accumulate, (total, x))
        return before, total + 0

    total, x = numbers(12) + 1, numbers(12)
    versions = total._version, x._version
    before, after = compiled(twice)(total, x)
    equal(before, x + 1)
    equal(after, 3 * x + 1)
    equal(total, after)
    assert (total._version > versions[0], x._version) == (True, versions[1])


def test_inductor_launches_in_place():
    from torch._inductor.utils import run_and_get_code

    def function(total, x):
        ct.launch(None, blocks(x), accumulate, (total, double(x)))

    total, x = numbers(12), numbers(12)
    _, (code,) = run_and_get_code(torch.compile(function, fullgraph=True), total, x)
    equal(total, 3 * x)
    assert code.count("torch.ops.cutile.launch.default(") == 2
    assert "_fused" not in code  # it would be a copy


def test_views_of_one_tensor_overlap_as_they_do_eagerly():
    @ct.kernel
    def kernel(target, source):
        ct.store(target, 0, ct.full(4, 7, target.dtype))
        ct.store(target, 1, ct.load(source, 0, 4))

    def function(x):
        x = x + 1
        ct.launch(None, 1, kernel, (x[2:], x[:4]))
        return x

    assert compiled(function)(numbers(10)).tolist() == [1, 2, 7, 7, 7, 7, 1, 2, 7, 7]


def test_dynamic_shapes_and_integers_share_one_graph():
    def function(x, factor):
        out = torch.empty_like(x)
        ct.launch(None, (blocks(x),), scale, (x, out, factor))
        return kernels.product(out, scaled(x, x.shape[0]))

    graphs = []
    function = compiled(function, graphs, dynamic=True)
    for size, factor in [(5, 2), (16, 3), (33, 4)]:
        equal(function(numbers(size), factor), numbers(size) ** 2 * factor * size)
    assert len(graphs) == 1


def test_a_constant_from_a_dynamic_shape_guards_the_graph():
    def whole(x):
        return ct.call(1, scale, (x, ct.Output.like(x), 2.0, ct.next_power_of_2(x.shape[0])))

    for function in (whole, ct.op(whole)):
        graphs = []
        function = compiled(lambda x, function=function: function(x), graphs, dynamic=True)
        for size in (5, 7, 20, 6):
            equal(function(numbers(size)), 2 * numbers(size))
        assert len(graphs) == 2


def test_a_changed_float_kernel_or_constant_is_noticed():
    @ct.kernel
    def shift(x, out, amount, tile: ct.Constant[int]):
        ct.store(out, 0, ct.load(x, 0, tile) + amount)

    x = numbers(8)
    function = compiled(lambda kernel, x, number, tile: ct.call(1, kernel, (x, ct.Output(8, x.dtype, 0), number, tile)))
    equal(function(scale, x, 2.0, 8), x * 2)
    equal(function(shift, x, 2.0, 8), x + 2)
    equal(function(scale, x, 3.0, 8), x * 3)
    equal(function(scale, x, 0.5, 8), x * 0.5)
    equal(function(scale, x, 0.5, 4), x * 0.5 * (x < 4))


def test_a_float_that_keeps_changing_stops_costing_graphs():
    x, graphs = numbers(8), []
    function = compiled(scaled, graphs)
    for step in range(12):
        equal(function(x, step + 0.5), x * (step + 0.5))
    assert len(graphs) == 2


def test_tuples_dataclasses_lists_and_dtypes():
    from tests.runtime.support import add_up

    def function(x, dtype):
        out = ct.call(1, kernels.apply_affine, ((x, ct.Output.like(x)), kernels.Affine(x / 4, 0.5), dtype))
        return ct.call(1, add_up, ([x, out], ct.Output.like(x)))

    x, function = numbers(8), compiled(function)
    equal(function(x, ct.int32), x + (x * x / 4 + 0.5).floor())
    equal(function(x, ct.float32), x + x * x / 4 + 0.5)
    equal(function(x, torch.int32), x + (x * x / 4 + 0.5).floor())


def test_an_autotuned_kernel():
    def function(x):
        out = torch.empty_like(x)
        ct.launch(None, lambda config: ct.cdiv(x.shape[0], config.tile), kernels.tuned_scale, (x, out, 2.0))
        return kernels.tuned_scaled(out, 3.0)

    function = compiled(function, dynamic=True)
    for size in (40, 50):
        equal(function(numbers(size)), 6 * numbers(size))


def test_an_eager_launch_does_not_use_the_operator():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        kernels.product(double(numbers(8)), numbers(8))
    assert [event.name for event in profile.events() if "cutile" in event.name] == []


def test_errors_are_raised_while_tracing():
    with pytest.raises(Exception, match="must be positive"):
        compiled(lambda x: ct.launch(None, 1, scale, (x, x, 2.0, -3)))(numbers(8))
    with pytest.raises(Exception, match=r"must be decorated with @ct.kernel"):
        compiled(lambda x: ct.launch(None, 1, double, (x,)))(numbers(8))


def test_kernels_and_ops_pickle():
    for each in (scale, kernels.tuned_scale, kernels.product):
        assert pickle.loads(pickle.dumps(each)) is each
    unnamed = ct.op(scaled)
    unnamed.backward(kernels.product_backward)
    copy = pickle.loads(pickle.dumps(unnamed))
    assert (copy.function, copy.backward_rule.function) == (scaled, kernels.product_backward)
