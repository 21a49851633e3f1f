"""The arrays of each framework, and every kind of memory."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutile as ct
from tests.gpu import frameworks
from tests.runtime.support import DLPack, add_up, copy, fill, floats, fresh, launch_copy, variants


def copied_by_kernel(array, like, kernel=copy):
    cupy = frameworks.named("cupy")
    out = cupy.array(np.zeros(like.shape, like.dtype))
    launch_copy(array, out, kernel=kernel)
    return cupy.host(out)


def test_every_pair_of_frameworks(framework, writable):
    x = floats(20, 48)
    out = writable.array(np.zeros_like(x))
    launch_copy(framework.array(x), out)
    assert_array_equal(writable.host(out), x)


def test_one_layout_is_one_variant_whoever_made_it():
    kernel, x = fresh(copy), floats(32, 1, 16)
    for name in frameworks.ALL:
        assert_array_equal(copied_by_kernel(frameworks.named(name).array(x), x, kernel), x)
    assert variants(kernel) == 1


def test_a_list_from_all_frameworks(cupy):
    x, total = floats(8), cupy.zeros(8, np.float32)
    ct.launch(None, 1, add_up, ([frameworks.named(name).array(x) for name in frameworks.ALL], total))
    assert_array_equal(total.get(), 4 * x)


@pytest.mark.parametrize("dtype", [np.bool_, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_narrow_dtypes(framework, dtype, cupy):
    @ct.kernel
    def widen(x, out):
        ct.store(out, 0, ct.load(x, 0, 16).astype(ct.float32))

    x, out = (floats(16) / 4).astype(dtype), cupy.zeros(16, np.float32)
    ct.launch(None, 1, widen, (framework.array(x), out))
    assert_array_equal(out.get(), x.astype(np.float32))


@pytest.mark.parametrize("view", [np.s_[:, 4:], np.s_[::2], np.s_[1:, 1:], np.s_[3]], ids=str)
def test_slices_are_read_and_written(writable, view):
    x, expected = floats(12, 20), np.zeros((12, 20), np.float32)
    out = writable.array(expected)
    launch_copy(writable.array(x)[view], out[view])
    expected[view] = x[view]
    assert_array_equal(writable.host(out), expected)


def test_reversed_transposed_and_broadcast_views(cupy, torch):
    x = floats(12, 20)
    out = cupy.zeros_like(cupy.asarray(x))
    launch_copy(cupy.asarray(x)[::-1], out[:, ::-1])
    assert_array_equal(out.get(), x[::-1, ::-1])
    assert_array_equal(copied_by_kernel(torch.tensor(x, device="cuda").T, x.T), x.T)
    assert_array_equal(copied_by_kernel(cupy.broadcast_to(cupy.asarray(x[0]), x.shape), x), x[[0] * 12])


def test_empty_and_zero_dimensional_arrays(framework, cupy):
    @ct.kernel
    def count(x, out):
        ct.store(out, (), ct.astype(x.shape[0] + 7, out.dtype))

    out = cupy.zeros((), np.int32)
    ct.launch(None, 1, count, (framework.array(np.zeros((0, 4), np.float32)), out))
    assert out.get() == 7


def test_the_protocols_alone(framework):
    class InterfaceOnly:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    x = floats(20, 48)
    array = framework.array(x)
    if hasattr(array, "__dlpack__"):
        assert_array_equal(copied_by_kernel(DLPack(array), x), x)
    framework.host(array)  # waits, since version 2 of the interface names no stream
    assert_array_equal(copied_by_kernel(InterfaceOnly(array), x), x)


def test_an_extent_beyond_int32(torch):
    @ct.kernel
    def mark_the_end(x):
        ct.store(x, x.shape[0] // 16 - 1, ct.full(16, 9, x.dtype))

    x = torch.zeros(2**31 + 64, dtype=torch.uint8, device="cuda")
    ct.launch(None, 1, mark_the_end, (x,))
    assert x[-17:].tolist() == [0] + [9] * 16
    assert_array_equal(copied_by_kernel(x[63 :: 2**30], np.zeros(3, np.uint8)), [0, 0, 9])


def test_managed_and_pinned_memory(cupy, torch):
    x = floats(64)
    managed = cupy.ndarray(64, np.float32, cupy.cuda.malloc_managed(x.nbytes))
    pinned = torch.tensor(x).pin_memory()
    launch_copy(pinned, managed)
    assert_array_equal(copied_by_kernel(DLPack(managed), x), x)
    ct.launch(None, 8, fill, (managed, 3))
    launch_copy(managed, pinned)
    torch.cuda.synchronize()
    assert pinned.tolist() == [3] * 64
    ct.launch(None, 8, fill, (pinned, 4))  # alone it runs on the CPU, so nothing need be waited for
    assert pinned.tolist() == [4] * 64


def test_memory_from_a_stream_ordered_pool(cupy):
    x = floats(64)
    with cupy.cuda.using_allocator(cupy.cuda.malloc_async):
        array = cupy.asarray(x)
    view = ct.ArrayView(array.data.ptr, array.shape, None, array.dtype, "cuda")
    assert ct.describe(view).device == "cuda:0"
    assert_array_equal(copied_by_kernel(view, x), x)


def test_host_and_device_arrays_do_not_mix(framework):
    with pytest.raises(ValueError, match=r"'target'.* is in host memory, but 'source' is on a GPU"):
        launch_copy(framework.array(floats(8)), floats(8))


def test_a_jax_array_is_never_written(jax):
    x = jax.device_put(floats(8))
    with pytest.raises(ValueError, match="JAX arrays are immutable"):
        ct.launch(None, 1, fill, (x, 1))
    assert ct.describe(x).device == "cuda:0"


def test_a_first_call_on_a_new_thread(framework, cupy):
    x = floats(64)
    array, out = framework.array(x), cupy.zeros(64, np.float32)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(launch_copy, array, out, kernel=fresh(copy)).result()
    assert_array_equal(out.get(), x)


def test_a_first_call_in_backward(torch):
    kernel = fresh(fill)

    class Stamp(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            out = torch.empty(8, device="cuda")
            ct.launch(torch.cuda.current_stream(), 1, kernel, (out, 5))
            return out

    x = torch.zeros(8, device="cuda", requires_grad=True)
    Stamp.apply(x).sum().backward()
    assert x.grad.tolist() == [5] * 8
