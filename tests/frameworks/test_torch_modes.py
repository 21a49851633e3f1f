"""Kernels under PyTorch's modes: `vmap`, dual and meta tensors, checkpointing, autocast and the profiler."""

import functools
import gc
import weakref

import pytest

import cutile as ct
from tests.frameworks import kernels
from tests.frameworks.kernels import product, scale, times, times_in_place, with_rules
from tests.frameworks.with_torch import DEVICE, eagerly_and_compiled, equal, launched, ramp, torch

pytestmark = pytest.mark.usefixtures("forget_graphs")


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


@pytest.mark.parametrize("multiply", [times, product])
@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_a_vectorized_hessian(multiply, strategy):
    hessian = torch.autograd.functional.hessian(
        lambda x: multiply(x, x * x).sum(), ramp(), vectorize=True, outer_jacobian_strategy=strategy
    )
    equal(hessian, torch.diag(6 * ramp()))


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


@pytest.mark.parametrize("multiply", [product, times_in_place])
def test_vmap_in_inference_mode(multiply):
    with torch.inference_mode():
        batch = torch.stack([ramp(), ramp() + 1])
        equal(torch.vmap(multiply, (0, None))(batch + 0, ramp()), batch * ramp())


def test_an_eager_call_under_vmap_leaves_nothing_behind():
    def use():
        kernel = ct.kernel(scale.__wrapped__)
        torch.vmap(lambda x: ct.call(1, kernel, (x, ct.Output.like(x), 2.0)))(ramp()[None])
        return weakref.ref(kernel)

    reference = use()
    gc.collect()
    assert reference() is None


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
