"""NumPy, PyTorch and JAX on the host, and adapters for other libraries."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import cutile as ct
from cutile.runtime.adapters import adapter_for
from tests.runtime.support import DLPack, LegacyDLPack, copy, fill, floats, fresh, launch_copy, output_of, variants


def in_torch(host):
    return torch.tensor(host.view(f"i{host.itemsize}")).view(getattr(torch, host.dtype.name))


def in_jax(host):
    return jax.device_put(host, jax.devices("cpu")[0], may_alias=False)


def test_one_layout_is_one_variant_whoever_made_it():
    kernel, x = fresh(copy), floats(32, 1, 16)
    for source in (x, in_torch(x), in_jax(x), DLPack(x), LegacyDLPack(x), DLPack(in_torch(x))):
        out = torch.zeros(x.shape)
        launch_copy(source, out, kernel=kernel)
        assert_array_equal(out, x)
    assert variants(kernel) == 1


@pytest.mark.parametrize("convert", [np.array, in_torch, in_jax])
@pytest.mark.parametrize("name", ["bool", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "uint16"])
def test_narrow_dtypes_are_exact(convert, name):
    x = np.float32([0.5, 1, 2, 4]).astype(getattr(ml_dtypes, name, name))
    out = np.zeros_like(x)
    launch_copy(convert(x), out)
    assert ct.describe(convert(x)).dtype is getattr(ct, name.replace("bool", "bool_"))
    assert out.tobytes() == x.tobytes()


def test_torch_packs_fp4_in_pairs():
    @ct.kernel
    def widen(x, out):
        ct.store(out, (0, 0), ct.load(x, (0, 0), (2, 4)).astype(ct.float32))

    pairs, out = torch.tensor([[0x21, 0x43], [0x65, 0xF7]], dtype=torch.uint8), floats(2, 4)
    ct.launch(None, 1, widen, (pairs.view(torch.float4_e2m1fn_x2), out))
    assert out.tolist() == [[0.5, 1, 1.5, 2], [3, 4, 6, -6]]


def test_a_store_to_a_saved_tensor_is_noticed_by_autograd():
    weight, read = torch.nn.Parameter(torch.ones(8)), torch.ones(8, requires_grad=True)
    loss = (weight * weight).sum()
    launch_copy(read, weight)
    assert (read._version, weight._version) == (0, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_written_tensors_are_marked_among_other_arrays():
    x, out = torch.ones(8), torch.zeros(8)
    launch_copy(x, floats(8))
    launch_copy(floats(8), out)
    assert (x._version, out._version) == (0, 1)


def test_an_inference_tensor_is_written():
    with torch.inference_mode():
        out = torch.zeros(8)
        ct.launch(None, 1, fill, (out, 2))
    assert out.tolist() == [2] * 8


def test_a_tensor_is_read_afresh_on_every_launch():
    x = torch.arange(12.0).reshape(3, 4)
    for change in (lambda: None, lambda: x.transpose_(0, 1), lambda: x.resize_(2, 5), lambda: x.set_(torch.ones(9, 9))):
        change()
        out = torch.zeros(x.shape)
        launch_copy(x, out)
        assert torch.equal(out, x)
    x.data = torch.full((9, 9), 5.0)
    launch_copy(x, out)
    assert torch.equal(out, x)


def freed_tensor():
    tensor = torch.ones(8)[2:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(8, dtype=torch.complex64).conj().imag, r"resolve_neg\(\)"),
        (lambda: torch.ones(8).to_sparse(), r"to_dense\(\)"),
        (lambda: torch.ones(8, device="meta"), "meta tensor"),
        (freed_tensor, "no memory"),
        (lambda: torch._efficientzerotensor(8), "no memory"),
    ],
)
def test_tensors_that_cannot_be_read(make, message):
    tensor = make()
    with pytest.raises((TypeError, ValueError), match=f"Argument 'source' of kernel 'copy': .*{message}"):
        launch_copy(tensor, floats(8))


def test_a_first_call_on_a_new_thread():
    out = torch.zeros(8)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(launch_copy, torch.ones(8), out, kernel=fresh(copy)).result()
    assert out.all()


def test_a_pending_jax_result_is_waited_for():
    slowly = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: x @ jnp.eye(256) + 1, x)[0])
    out = floats(256)
    launch_copy(slowly(in_jax(np.zeros((256, 256), np.float32))), out)
    assert (out == 20).all()


def test_jax_arrays_that_cannot_be_used():
    x = in_jax(floats(8))
    with pytest.raises(ValueError, match=r"(?s)'target' of kernel 'fill' is read-only.*JAX arrays are immutable"):
        ct.launch(None, 1, fill, (x, 1))
    with pytest.raises(TypeError, match=r"'source'.*JAX tracer.*cutile_call"):
        jax.jit(lambda traced: launch_copy(traced, floats(8)))(x)
    jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    with pytest.raises(ValueError, match=r"'source'.*deleted, or donated"):
        launch_copy(x, floats(8))


def test_a_sharded_jax_array():
    code = """
        import jax, numpy as np, cutile as ct
        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.sharding.Mesh(jax.devices("cpu"), ("x",))
        try:
            ct.describe(jax.device_put(np.ones(8), jax.NamedSharding(mesh, jax.P("x"))))
        except ValueError as error:
            print(error)
    """
    assert "sharded over 2 devices; launch on each of its addressable_shards" in output_of(code)


def test_importing_loads_no_framework_compiler_or_driver():
    loaded = set(output_of("import sys, cutile; print(*sys.modules)").split())
    assert not loaded & {"torch", "jax", "cupy", "numba", "cuda.bindings", "cutile.frontend", "cutile.backends"}


def test_an_adapter_that_describes_memory():
    class Buffer:
        def __init__(self, host):
            self.host, self.shape = host, host.shape

    written = []
    x, out = Buffer(floats(8)), Buffer(np.zeros(8, np.float32))
    with pytest.raises(TypeError, match="kernels cannot take a Buffer"):
        launch_copy(x, out)
    ct.register_adapter(
        Buffer,
        lambda buffer: ct.ArrayView(buffer.host.ctypes.data, buffer.shape, None, ct.float32, "cpu"),
        mark_written=written.extend,
    )
    launch_copy(x, out)
    assert_array_equal(out.host, x.host)
    assert written == [out]


def test_an_adapter_that_unwraps_another_array():
    class Wrapper:
        def __init__(self, inner):
            self.inner, self.shape = inner, (8,)

    out = Wrapper(torch.zeros(8))
    ct.register_adapter(Wrapper, lambda wrapper: wrapper.inner, mark_written=print)
    with pytest.raises(TypeError, match="so it must return an ArrayView"):
        launch_copy(floats(8), out)
    ct.register_adapter(Wrapper, lambda wrapper: wrapper.inner)
    launch_copy(Wrapper(floats(8)), out)
    assert (out.inner.tolist(), out.inner._version) == (list(range(8)), 1)
    for inner in (1, Wrapper(None), (1, 2)):
        with pytest.raises(TypeError, match="'source' of kernel 'copy': its adapter returned"):
            launch_copy(Wrapper(inner), out)
    with pytest.raises(TypeError, match="takes a class and a function"):
        ct.register_adapter(out, print)


@pytest.mark.parametrize("stream", [torch.Stream(device="cpu"), torch.cpu.current_stream()], ids=["generic", "cpu"])
def test_pytorchs_other_streams(stream):
    x = torch.zeros(8)
    ct.launch(stream, 1, fill, (x, 1))
    assert x.tolist() == [1] * 8


def test_a_pytorch_without_the_exchange_api():
    code = """
        import torch
        del torch.Tensor.__dlpack_c_exchange_api__
        from cutile.runtime.adapters import adapter_for
        from tests.runtime.support import launch_copy
        x, out = torch.arange(32.0).bfloat16()[4::4], torch.zeros(7, dtype=torch.bfloat16, requires_grad=True)
        with torch.no_grad():
            launch_copy(x, out)
        print(out.tolist() == x.tolist(), out._version)
    """
    assert output_of(code) == "True 1\n"


def test_a_tensor_far_into_a_storage_that_has_no_memory():
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(100_000)[50_000:]
    freed = torch.ones(100_000)[50_000:]
    freed.untyped_storage().resize_(0)
    for tensor in fake, freed:
        with pytest.raises(ValueError, match="no memory"):
            ct.launch(None, 1, fill, (tensor, 1))


def test_the_flags_of_a_tensor_are_found_where_it_keeps_them():
    def is_set(field, tensor):
        words = ctypes.POINTER(ctypes.c_uint64).from_address(id(tensor) + 8 * field.pointer_word)
        return bool(words[field.word] & field.mask)

    adapter, plain, weight = adapter_for(torch.Tensor), torch.ones(2, 3).T, torch.nn.Parameter(torch.ones(2))
    negated = torch.ones(2, dtype=torch.complex64).conj().imag
    assert [is_set(adapter.suspect_field, each) for each in (plain, weight, negated)] == [False, False, True]
    tracked = adapter.supervision.tracked_field
    assert [is_set(tracked, each) for each in (torch.ones(2), weight, weight * 2, weight[1:])] == [False, *[True] * 3]
