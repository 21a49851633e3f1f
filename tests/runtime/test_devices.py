"""Where a launch runs, and the driver calls that order it, seen through the stand-in driver."""

import os
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cuda.bindings import driver as cuda
from numpy.testing import assert_array_equal

import cutile as ct
from cutile.runtime import list_tables, loading
from tests.device_arrays import DeviceArray, checked
from tests.emulator.driver import Refusal
from tests.runtime.support import (
    Interface,
    add_up,
    aligned,
    copy,
    fill,
    floats,
    fresh,
    launch_copy,
    output_of,
    variants,
)

SECOND_SM_90, SM_80 = 3, 1  # ordinals of the emulated GPUs


def zeros():
    return 0 * floats(8)


def stream_calls(driver, launch):
    """What a warm launch enqueues, as (what, stream)."""
    launch()
    driver.calls = []
    launch()
    positions = {"cuEventRecord": ("record", 1), "cuStreamWaitEvent": ("wait", 0), "cuLaunchKernelEx": ("launch", 0)}
    return [(positions[name][0], words[positions[name][1]]) for name, words in driver.calls if name in positions]


def both_ways(producer, stream):
    return [("record", producer), ("wait", stream), ("launch", stream), ("record", stream), ("wait", producer)]


def test_a_producers_stream_is_ordered_both_ways(stand_in_driver, on_gpu):
    producer, other = stand_in_driver.new_stream(), stand_in_driver.new_stream()
    x, out = on_gpu(floats(8), stream=producer), on_gpu(zeros(), stream=producer)
    assert stream_calls(stand_in_driver, lambda: launch_copy(x, out, other)) == both_ways(producer, other)
    assert stream_calls(stand_in_driver, lambda: launch_copy(x, out, producer)) == [("launch", producer)]


@pytest.mark.parametrize("stream", [None, 0, 1])
def test_the_legacy_stream_is_one_stream_by_any_name(stand_in_driver, on_gpu, stream):
    x, out = on_gpu(floats(8), stream=1), on_gpu(zeros(), stream=None)
    assert stream_calls(stand_in_driver, lambda: launch_copy(x, out, stream)) == [("launch", 0)]


def test_an_adapters_current_stream_is_ordered_both_ways(stand_in_driver, on_gpu):
    class Own:
        shape = (8,)

    current, other, out = stand_in_driver.new_stream(), stand_in_driver.new_stream(), on_gpu(zeros())
    view = ct.ArrayView(on_gpu(floats(8)).like.ctypes.data, (8,), None, np.float32, 0)
    ct.register_adapter(Own, lambda _: view, current_stream={0: current}.get)
    assert stream_calls(stand_in_driver, lambda: launch_copy(Own(), out, other)) == both_ways(current, other)


def test_a_stream_object_is_asked_on_every_launch(stand_in_driver, on_gpu):
    class Stream:
        def __cuda_stream__(self):
            return self.reply

    stream, x, out = Stream(), on_gpu(floats(8)), on_gpu(zeros())
    for handle in (stand_in_driver.new_stream(), stand_in_driver.new_stream(), 2):
        stream.reply = 0, handle
        assert stream_calls(stand_in_driver, lambda: launch_copy(x, out, stream)) == [("launch", handle)]
    stream.reply = 1, 0
    with pytest.raises(TypeError, match=r"must return \(0, handle\)"):
        launch_copy(x, out, stream)


class Recording(DeviceArray):
    def __dlpack__(self, *, stream, **options):
        self.stream = stream
        return super().__dlpack__()


def test_dlpack_is_told_the_launch_stream(stand_in_driver, on_gpu):
    host, side = on_gpu(floats(8)).like, stand_in_driver.new_stream()
    x, out = Recording(host, host.ctypes.data), on_gpu(zeros())
    for stream, told in ((None, 1), (0, 1), (2, 2), (side, side)):
        launch_copy(x, out, stream)
        assert x.stream == told
    with stand_in_driver.capture(side):
        launch_copy(x, out, side)
    assert x.stream == -1


def test_a_capsule_is_held_until_the_kernel_is_over(stand_in_driver, on_gpu, monkeypatch):
    class Owner:
        """Its capsule alone keeps the memory alive, as that of a deleted JAX array does."""

        shape = (8,)

        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, **options):
            memory = pinned[:]
            self.memory = weakref.ref(memory)
            return memory.__dlpack__(**options)

    def not_ready(event):
        raise Refusal("NOT_READY")

    x, pinned = Owner(), on_gpu(floats(8), kind="pinned").like
    launch_copy(x, on_gpu(zeros()))
    with monkeypatch.context() as patch:
        patch.setattr(stand_in_driver, "cuEventQuery", not_ready)
        launch_copy(x, on_gpu(zeros()))
        time.sleep(0.05)
        assert x.memory() is not None
    while x.memory() is not None:  # the test's time limit bounds this
        time.sleep(0.002)


def test_a_first_call_is_captured_and_orders_nothing_outside(stand_in_driver, on_gpu):
    loading.load.cache_clear()
    stream, outside = stand_in_driver.new_stream(), stand_in_driver.new_stream()
    x, out = on_gpu(floats(8), stream=outside), on_gpu(zeros(), stream=1)
    with stand_in_driver.capture(stream) as graph:
        launch_copy(x, out, stream, fresh(copy))
    assert not out.like.any()
    for work in graph:
        work()
    assert_array_equal(out.like, x.like)


def test_the_table_of_a_captured_list_outlives_the_others(stand_in_driver, on_gpu, monkeypatch):
    monkeypatch.setattr(list_tables, "MAX_TABLES", 4)
    stream, x, total = stand_in_driver.new_stream(), on_gpu(floats(8)), on_gpu(zeros())
    with stand_in_driver.capture(stream) as graph:
        ct.launch(stream, 1, add_up, ([x, x], total))
    allocations = len(stand_in_driver.allocations)
    for length in range(3, 20):
        ct.launch(stream, 1, add_up, ([x] * length, total))
        assert_array_equal(total.like, length * x.like)
    assert len(stand_in_driver.allocations) <= allocations + 4
    for work in graph:
        work()
    assert_array_equal(total.like, 2 * x.like)


def test_many_lists_leave_another_streams_capture_alone(stand_in_driver, on_gpu, monkeypatch):
    monkeypatch.setattr(list_tables, "MAX_TABLES", 4)
    captured, stream = stand_in_driver.new_stream(), stand_in_driver.new_stream()
    x, total = on_gpu(floats(8)), on_gpu(zeros())
    stand_in_driver.calls = []
    with stand_in_driver.capture(captured):
        for length in range(1, 12):
            ct.launch(stream, 1, add_up, ([x] * length, total))
            assert_array_equal(total.like, length * x.like)
    calls = stand_in_driver.calls
    assert not [name for name, _ in calls if name in ("cuCtxSynchronize", "cuMemFree")]
    recorded = [words[0] for name, words in calls if name == "cuEventRecord" and words[1] == stream]
    assert [words[0] for name, words in calls if name == "cuEventSynchronize"][-5:] == recorded[-9:-4]


@pytest.mark.parametrize("kind", ["managed", "pinned"])
def test_a_producers_stream_may_be_another_gpus(stand_in_driver, on_gpu, kind):
    producer = stand_in_driver.new_stream(SECOND_SM_90)
    x, out = on_gpu(floats(8), SECOND_SM_90, kind, stream=producer), on_gpu(zeros())
    assert stream_calls(stand_in_driver, lambda: launch_copy(x, out))[-5:] == both_ways(producer, 0)
    assert_array_equal(out.like, x.like)


def test_a_dlpack_producer_that_takes_no_stream_is_on_the_default_one(stand_in_driver, on_gpu):
    class Tensor(DeviceArray):
        def __dlpack__(self, *, stream=None, **options):
            if stream is not None:
                raise RuntimeError("no export with a stream")
            return super().__dlpack__()

    host, out, side = on_gpu(floats(8)).like, on_gpu(zeros()), stand_in_driver.new_stream()
    calls = stream_calls(stand_in_driver, lambda: launch_copy(Tensor(host, host.ctypes.data), out, side))
    assert calls[:5] == both_ways(0, side)
    assert_array_equal(out.like, host)


def awaited_streams(driver, *arguments):
    driver.calls = []
    launch_copy(*arguments)
    return {words[0] for name, words in driver.calls if name == "cuStreamSynchronize"}


def test_the_cpu_waits_for_the_streams_of_a_pinned_array(stand_in_driver, on_gpu):
    class Own:
        shape = (8,)

    producer, current, given = (stand_in_driver.new_stream(device) for device in (SECOND_SM_90, 0, 0))
    pinned = on_gpu(floats(8), kind="pinned", stream=producer)
    view = ct.ArrayView(pinned.like.ctypes.data, (8,), None, np.float32, "cpu")
    ct.register_adapter(Own, lambda _: view, current_stream=lambda ordinal: current)
    assert awaited_streams(stand_in_driver, pinned, zeros()) == {0, producer}
    assert awaited_streams(stand_in_driver, Own(), zeros()) == {0, current}
    assert awaited_streams(stand_in_driver, zeros(), pinned.like, given) == {given}
    assert awaited_streams(stand_in_driver, floats(8), zeros(), given) == set()
    with stand_in_driver.capture(producer):
        assert awaited_streams(stand_in_driver, pinned, zeros()) == {0}


def test_a_persistent_kernel_refuses_more_blocks_than_it_can_count(emulator):
    @ct.kernel
    def product(a, c):
        total = ct.zeros((64, 64), ct.float32)
        for k in range(a.shape[1] // 32):
            total = ct.mma(ct.load(a, (ct.bid(0), k), (64, 32)), ct.load(a, (k, ct.bid(1)), (32, 64)), total)
        ct.store(c, (ct.bid(0), ct.bid(1)), total)

    with pytest.raises(ValueError, match="2,147,483,648 of them would overflow"):
        emulator(product, (65536, 256, 128), aligned(np.ones((64, 64), np.float16)), floats(64, 64))


def current_context():
    return int(checked(cuda.cuCtxGetCurrent()))


def test_arrays_on_a_gpu_that_is_not_current(stand_in_driver, on_gpu):
    kernel = fresh(copy)
    with stand_in_driver.current_device(0):
        before = current_context()
        for device, compiled in ((0, 1), (SECOND_SM_90, 1), (SM_80, 2)):
            x, out = on_gpu(floats(8), device), on_gpu(zeros(), device)
            launch_copy(x, out, kernel=kernel)
            assert_array_equal(out.like, x.like)
            assert (variants(kernel), current_context()) == (compiled, before)
        with pytest.raises(RuntimeError, match="on the same GPU as the arrays"):
            launch_copy(x, out, stand_in_driver.new_stream(0), kernel)
        assert current_context() == before


def test_a_first_call_on_a_thread_with_no_context(on_gpu):
    x, out = on_gpu(floats(8)), on_gpu(zeros())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(launch_copy, x, out, kernel=fresh(copy)).result()
        assert pool.submit(current_context).result() == 0
    assert_array_equal(out.like, x.like)


def test_arrays_that_cannot_share_a_launch(on_gpu):
    out = on_gpu(zeros())
    with pytest.raises(ValueError, match="'source' is on GPU 3 and 'target' is on GPU 0"):
        launch_copy(on_gpu(floats(8), SECOND_SM_90), out)
    for host in (floats(8), torch.ones(8)):
        with pytest.raises(ValueError, match=r"'source' of kernel 'copy' is in host memory, but 'target' is on a GPU"):
            launch_copy(host, out)
    with pytest.raises(ValueError, match="'source' of kernel 'copy' claims to be CUDA memory"):
        launch_copy(Interface(floats(8)), out)
    with pytest.raises(ValueError, match="There is no GPU 99"):
        ct.launch(None, 1, fill, (DeviceArray(out.like, out.like.ctypes.data, 99), 1))
    assert not out.like.any()


def test_managed_memory_goes_to_the_gpu_of_the_stream_or_the_other_arrays(stand_in_driver, on_gpu):
    x, out = on_gpu(floats(8), kind="managed"), on_gpu(zeros(), kind="managed")
    launch_copy(x, out, stand_in_driver.new_stream(SECOND_SM_90))
    last = on_gpu(zeros(), SECOND_SM_90)
    launch_copy(out, last)
    assert_array_equal(last.like, x.like)
    assert [ct.describe(each).device for each in (x, last)] == ["cuda", "cuda:3"]


def test_pinned_memory_goes_with_the_other_arrays(stand_in_driver, on_gpu):
    pinned, on_host, on_device = on_gpu(floats(8), kind="pinned"), zeros(), on_gpu(zeros())
    assert stream_calls(stand_in_driver, lambda: launch_copy(pinned, on_host)) == []
    assert stream_calls(stand_in_driver, lambda: launch_copy(pinned.like, on_device)) == [("launch", 0)]
    assert on_host.tolist() == on_device.like.tolist() == list(range(8))


def test_an_empty_host_tensor_goes_with_device_arrays(on_gpu):
    @ct.kernel
    def measure(x, out):
        ct.store(out, 0, x.shape[1])

    out = on_gpu(zeros())
    ct.launch(None, 1, measure, (torch.ones(0, 5), out))
    assert out.like[0] == 5


def test_a_warm_launch_makes_nothing(stand_in_driver, on_gpu):
    producer = stand_in_driver.new_stream()
    x, total = on_gpu(floats(8), stream=producer), on_gpu(zeros())
    stream_calls(stand_in_driver, lambda: ct.launch(None, 1, add_up, ([x, x], total)))
    assert not [name for name, _ in stand_in_driver.calls if any(word in name for word in ("Create", "Alloc", "Load"))]


def test_without_a_driver_the_error_says_what_to_do():
    code = """
        import cutile as ct
        from tests.runtime.support import fill
        try:
            ct.launch(None, 1, fill, (ct.ArrayView(1 << 20, (8,), None, ct.float32, 0), 1))
        except RuntimeError as error:
            print(error)
    """
    message = output_of(code, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert "driver did not start" in message
    assert "pass host arrays to run on the CPU" in message
