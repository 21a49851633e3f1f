"""What `ct.call` and `ct.op` do only on a GPU. The tests in tests/frameworks run there too."""

import numpy as np
import pytest

import cutile as ct
from examples.rms_norm import rms_norm
from tests.frameworks import kernels

X = np.sin(np.arange(4000, dtype=np.float32)).reshape(4, 1000)
WEIGHT = np.linspace(1, 2, 1000, dtype=np.float32)


@ct.kernel
def slow_fill(out, rounds):
    tile = ct.zeros(kernels.TILE, ct.float32)
    for _ in range(rounds):
        tile = tile * 0.5 + 1  # it ends at 2
    ct.store(out, 0, tile)


def test_one_op_in_every_framework(framework):
    x = framework.array(X)
    result = rms_norm(x, framework.array(WEIGHT))
    assert type(result) is type(x)
    np.testing.assert_allclose(framework.host(result), rms_norm(X, WEIGHT), 1e-5)


def test_a_filled_output(framework):
    counts = ct.call(3, kernels.count, (framework.array(np.int32([1, 1, 3])), ct.Output(4, ct.int32, fill=5)))
    assert framework.host(counts).tolist() == [5, 7, 5, 6]


def test_an_autotuned_kernel(framework):
    np.testing.assert_array_equal(framework.host(kernels.tuned_scaled(framework.array(WEIGHT), 2.0)), 2 * WEIGHT)


def test_a_call_follows_the_work_on_its_frameworks_stream(writable):
    stream = writable.new_stream()
    with writable.array_on(stream, np.zeros(kernels.TILE, np.float32)) as x:
        kernels.product(x, x)
        ct.launch(stream, 1, slow_fill, (x, 10**7))
        assert writable.host(kernels.product(x, x)).tolist() == [4] * kernels.TILE


def test_cuda_graphs_under_torch_compile(torch):
    from torch._dynamo.utils import counters

    pytest.importorskip("cutile.torch")

    def function(x):
        out = torch.empty_like(x)
        ct.launch(torch.cuda.current_stream(), kernels.blocks(x), kernels.scale, (x, out, 2.0))
        return kernels.tuned_scaled(kernels.product(out, x), 0.5)

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    for step in range(5):
        x = torch.arange(100.0, device="cuda") + step
        assert torch.equal(compiled(x), x * x)
    assert not counters["inductor"]["cudagraph_skips"]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        compiled(x)
    assert "cutile::launch" not in [event.name for event in profile.events()]  # the graph is replayed


def test_a_cuda_graph_does_not_freeze_a_float(torch):
    pytest.importorskip("cutile.torch")
    compiled = torch.compile(lambda x, factor: kernels.scaled(x, factor), fullgraph=True, mode="reduce-overhead")
    x = torch.arange(100.0, device="cuda")
    for step in range(7):
        assert torch.equal(compiled(x, step + 0.5), x * (step + 0.5))


def test_jax_runs_no_python_once_it_is_warm(jax, monkeypatch):
    from cutile.runtime import xla_plans

    function = jax.jit(lambda a: jax.lax.fori_loop(0, 3, lambda _, a: kernels.matrix_product(a, identity), a))
    identity = 2 * jax.numpy.eye(128, dtype=np.float16)
    function(identity).block_until_ready()
    monkeypatch.setattr(xla_plans, "load", None)
    for step in range(5):
        np.testing.assert_array_equal(function(identity + step), 8 * (identity + step))


def test_jax_may_capture_a_call_in_a_graph(jax):
    options = {"xla_gpu_graph_min_graph_size": 1}
    function = jax.jit(lambda a, b: kernels.matrix_product(a + 1, b) - 1, compiler_options=options)
    identity, kept = jax.numpy.eye(128, dtype=np.float16), []
    for step in range(5):
        kept.append(identity * step)  # so that the addresses change
        np.testing.assert_array_equal(function(kept[-1], identity), kept[-1])


def test_an_output_that_the_kernel_reads_starts_as_zeros(framework):
    keys = framework.array(np.int32([1, 1, 3]))
    for fill in (9, None, None):  # the allocator hands the same memory out again
        counts = framework.host(ct.call(3, kernels.count, (keys, ct.Output(4, ct.int32, fill)))).tolist()
    assert counts == [0, 2, 0, 1]


def test_an_update_in_every_framework(framework):
    x = framework.array(WEIGHT)
    np.testing.assert_array_equal(framework.host(kernels.times_in_place(framework.array(WEIGHT), x)), WEIGHT * WEIGHT)


def test_a_program_of_torch_export_runs_at_another_size(torch):
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: kernels.tuned_scaled(x, 2.0)})()
    program = torch.export.export(
        module, (torch.ones(32, device="cuda"),), dynamic_shapes=({0: torch.export.Dim("n")},)
    )
    assert program.module()(torch.ones(77, device="cuda")).tolist() == [2] * 77


def test_a_function_of_jax_export_is_tuned_and_captured_at_each_size(jax):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: kernels.times_in_place(kernels.tuned_scaled(x, 2.0), x)))(shape)
    function = jax.jit(exported.call, compiler_options={"xla_gpu_graph_min_graph_size": 1})
    for size in (32, 77, 32):
        np.testing.assert_array_equal(function(WEIGHT[:size]), 2 * WEIGHT[:size] ** 2)
