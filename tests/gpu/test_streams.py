"""Ordering between streams, and CUDA graphs."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutile as ct
from cutile.runtime import loading
from tests.gpu import frameworks
from tests.runtime.support import add_up, copy, fill, floats, fresh, launch_copy, output_of

STALL_CYCLES = 50_000_000
ROUNDS = 3  # the first loads kernels, which waits for the GPU and would hide a race


def handle_of(stream):
    return stream.__cuda_stream__()[1]


def capturing(torch, graph):
    """JAX's threads query their streams at any time, which would end a capture in the global mode."""
    return torch.cuda.graph(graph, capture_error_mode="thread_local")


def stall(stream):
    torch = frameworks.named("torch").library
    with torch.cuda.stream(torch.cuda.ExternalStream(handle_of(stream))):
        torch.cuda._sleep(STALL_CYCLES)


@pytest.fixture(autouse=True)
def _nothing_is_loaded():
    """Equal binaries share a module, so a fresh kernel alone does not make a first call."""
    loading.load.cache_clear()
    gc.collect()  # freeing an earlier array in the middle of a capture would end it


def test_the_streams_of_each_framework(writable, cupy):
    stream, out = writable.new_stream(), cupy.zeros(8, np.float32)
    for value, spelling in enumerate([stream, handle_of(stream), None, 0, 1, 2], start=1):
        ct.launch(spelling, 1, fill, (out, value))
        assert out.get().tolist() == [value] * 8


def test_a_launch_waits_for_a_slow_producer(writable):
    producer, other = writable.new_stream(), writable.new_stream()
    with writable.array_on(producer, floats(8)) as x, writable.array_on(producer, floats(8)) as out:
        for value in range(ROUNDS):
            stall(producer)
            ct.launch(producer, 1, fill, (x, value))
            launch_copy(x, out, other)
            assert writable.host(out).tolist() == [value] * 8


def test_the_producer_waits_for_a_slow_launch(writable):
    producer, other = writable.new_stream(), writable.new_stream()
    with writable.array_on(producer, np.zeros(8, np.float32)) as x, writable.array_on(producer, floats(8)) as out:
        for value in range(ROUNDS):
            stall(other)
            launch_copy(x, out, other)
            ct.launch(producer, 1, fill, (x, value + 1))
            assert writable.host(out).tolist() == [value] * 8


def test_a_pending_jax_result_that_is_deleted_at_once(jax, cupy):
    @jax.jit
    def slowly(value):
        identity = jax.numpy.eye(2048)
        return jax.lax.fori_loop(0, 50, lambda _, x: x @ identity, jax.numpy.full((2048, 2048), value))[0]

    stream, out = cupy.cuda.Stream(non_blocking=True), cupy.zeros(2048, np.float32)
    for value in range(1, 2 * ROUNDS):
        if value % 2:
            stall(stream)
        result = slowly(float(value))
        launch_copy(result, out, stream)
        del result
        usurpers = [jax.numpy.full(2048, -1.0) for _ in range(8)]
        assert_array_equal(out.get(), value)
        del usurpers


def test_a_first_call_is_captured_with_any_frameworks_array(framework, torch):
    x = floats(64)
    array, out, graph = framework.array(x), torch.zeros(64, device="cuda"), torch.cuda.CUDAGraph()
    framework.host(array)
    with capturing(torch, graph):
        launch_copy(array, out, torch.cuda.current_stream(), fresh(copy))
    assert not out.any()
    graph.replay()
    assert_array_equal(out.cpu(), x)


def test_a_list_is_captured(torch):
    arrays = [torch.full((8,), 2.0**i, device="cuda") for i in range(3)]
    total, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    with capturing(torch, graph):
        ct.launch(torch.cuda.current_stream(), 1, fresh(add_up), (arrays, total))
    arrays[0].fill_(10)
    graph.replay()
    assert total.tolist() == [16] * 8


@pytest.mark.parametrize("non_blocking", [False, True])
def test_cupy_captures_a_launch_on_torch_tensors(cupy, torch, non_blocking):
    x, stream = torch.zeros(8, device="cuda"), cupy.cuda.Stream(non_blocking=non_blocking)
    torch.cuda.synchronize()
    stream.begin_capture()
    ct.launch(stream, 1, fresh(fill), (x, 6))
    graph = stream.end_capture()
    assert not x.any()
    graph.launch(stream)
    stream.synchronize()
    assert x.tolist() == [6] * 8


def test_a_chain_of_dependent_launches(torch):
    @ct.kernel
    def increment(x):
        ct.grid_dependency_control_launch_dependents()
        ct.grid_dependency_control_wait()
        ct.store(x, ct.bid(0), ct.load(x, ct.bid(0), 128) + 1)

    x = torch.zeros(128 * 64, device="cuda")
    for _ in range(200):
        ct.launch(None, 64, increment, (x,), programmatic_dependent_launch=True)
    assert (x == 200).all()


def test_the_cpu_waits_for_a_pending_jax_result_in_pinned_memory(jax):
    def slowly(m, value):
        m = jax.lax.fori_loop(0, 30, lambda _, m: jax.numpy.tanh(m @ m), m)
        return jax.numpy.minimum(abs(m[0, :8]), 0) + value

    pinned = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
    compute, m, out = jax.jit(slowly, out_shardings=pinned), jax.numpy.ones((4096, 4096)), floats(8)
    for value in range(ROUNDS):
        launch_copy(compute(m, float(value)), out)
        assert out.tolist() == [value] * 8


@pytest.mark.parametrize("through", ["torch", "numpy"])
def test_the_cpu_waits_for_a_copy_into_pinned_memory(torch, through):
    pinned, out, stream = torch.zeros(8, pin_memory=True), floats(8), torch.cuda.Stream()
    for value in range(ROUNDS):
        with torch.cuda.stream(stream):
            on_device = torch.full((8,), float(value), device="cuda")
            stall(stream)
            pinned.copy_(on_device, non_blocking=True)
            launch_copy(pinned, out) if through == "torch" else launch_copy(pinned.numpy(), out, stream)
        assert out.tolist() == [value] * 8


def test_many_lists_leave_another_streams_capture_alone(cupy):
    x, total = cupy.arange(1 << 14, dtype=np.float32), cupy.zeros(8, np.float32)
    captured, other = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with other:
        ct.launch(other, 1, add_up, ([x[:8]], total))
        captured.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
        try:
            for start in range(0, 12_000, 4):
                ct.launch(other, 1, add_up, ([x[start : start + 8]], total))
        finally:
            captured.end_capture()
        assert total[0] == start


def test_pytorchs_accelerator_stream(torch):
    x, stream = torch.zeros(8, device="cuda"), torch.Stream("cuda")
    for value, each in enumerate([torch.accelerator.current_stream(), stream], start=1):
        ct.launch(each, 1, fill, (x, value))
        assert x.tolist() == [value] * 8


def test_jax_alone_shows_that_a_host_array_may_be_pinned(jax):
    """In this process, earlier launches have started the driver."""
    code = """
        from tests.gpu import frameworks, test_streams
        test_streams.test_the_cpu_waits_for_a_pending_jax_result_in_pinned_memory(frameworks.named("jax").library)
    """
    assert output_of(code) == ""
