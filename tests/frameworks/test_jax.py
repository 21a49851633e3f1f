import gc
import os
import weakref

import numpy as np
import pytest

import cutile as ct
from cutile.jax import InputOutput, OutputPlaceholder, cutile_call
from tests.frameworks import kernels
from tests.frameworks.kernels import accumulate, blocks, scale, scaled
from tests.runtime.support import output_of

jax = pytest.importorskip("jax")
jnp = jax.numpy
equal = np.testing.assert_array_equal


def numbers(*shape, dtype=np.float32):
    return jnp.asarray(np.arange(np.prod(shape)).reshape(shape) % 61, dtype)


def like(x):
    return OutputPlaceholder(x.shape, x.dtype)


def add(total, x):
    return cutile_call(blocks(x), accumulate, (InputOutput(total), x))


def operations(function, *args):
    """How many launches and loops the compiled function has."""
    text = jax.jit(function).lower(*args).as_text()
    return text.count("custom_call @cutile_launch"), text.count("stablehlo.while")


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_outputs_and_updates(transform):
    x, total = numbers(20), numbers(20) + 1
    equal(transform(lambda x: cutile_call(3, scale, (x, like(x), 2.0)))(x), 2 * x)
    equal(transform(add)(total, x), 2 * x + 1)
    equal(total, x + 1)


def test_several_outputs_come_in_argument_order():
    @ct.kernel
    def kernel(first, pair, last):
        for value, array in ct.static_iter(enumerate((first, *pair, last))):
            ct.store(array, 0, ct.full(4, value, array.dtype))

    zeros = jnp.zeros(4, jnp.int8)
    outputs = cutile_call(1, kernel, (InputOutput(zeros), (like(zeros), InputOutput(zeros)), like(numbers(4))))
    assert [(int(each[0]), each.dtype.name) for each in outputs] == [*enumerate(["int8"] * 3 + ["float32"])]


def test_an_array_passed_twice_is_one_buffer():
    @ct.kernel
    def kernel(target, source):
        ct.store(target, 0, ct.full(8, 5, target.dtype))
        ct.store(target, 1, ct.load(source, 0, 8) + 1)

    x = numbers(16)
    equal(jax.jit(lambda x: cutile_call(1, kernel, (InputOutput(x), x)))(x), [5] * 8 + [6] * 8)
    equal(x, np.arange(16))


def test_a_donated_buffer_is_updated_in_place():
    total = numbers(64) + 1
    address = total.unsafe_buffer_pointer()
    assert jax.jit(add, donate_argnums=0)(total, numbers(64)).unsafe_buffer_pointer() == address


def test_tuples_dataclasses_constants_and_numpy_arrays():
    x = numbers(10)
    args = (x, like(x)), kernels.Affine(np.full(10, 0.5, np.float32), 1.0), jnp.int32
    equal(cutile_call(2, kernels.apply_affine, args), np.floor(x / 2 + 1))


def test_static_numbers_that_compare_equal_are_told_apart():
    assert not np.signbit(scaled(jnp.ones(1), 0.0))[0]
    assert np.signbit(scaled(jnp.ones(1), -0.0))[0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int8", "bool"])
def test_narrow_dtypes(dtype):
    @ct.kernel
    def copy(x, out):
        ct.store(out, 0, ct.load(x, 0, 16))

    x = numbers(11).astype(dtype)
    equal(cutile_call(1, copy, (x, like(x))), x)


def test_empty_arrays_grids_and_batches():
    assert scaled(jnp.zeros(0), 2.0).shape == (0,)
    assert jax.vmap(lambda x: scaled(x, 2.0))(jnp.zeros((0, 8))).shape == (0, 8)
    assert jax.vmap(lambda x: scaled(x, 2.0))(jnp.zeros((3, 0))).shape == (3, 0)


def test_a_traced_scalar_compiles_once():
    x, function = numbers(9), jax.jit(scaled)
    for factor in (2.0, 3.0):
        equal(function(x, factor), x * factor)
    assert function._cache_size() == 1


def test_an_array_with_no_axes_is_what_the_kernel_takes_it_for():
    @ct.kernel
    def kernel(array, scalar, flag, out):
        ct.store(out, (), ct.load(array, (), ()) * (scalar if flag else -scalar))

    for two, three in [(jnp.array(2.0), jnp.array(3.0)), (jnp.float32(2), jnp.bfloat16(3))]:
        assert cutile_call(1, kernel, (two, three, jnp.array(False), OutputPlaceholder((), jnp.float32))) == -6


def test_wide_scalars():
    @ct.kernel
    def kernel(out, n: ct.ScalarInt64):
        ct.store(out, (), n + 1)

    with jax.enable_x64():
        assert cutile_call(1, kernel, (OutputPlaceholder((), jnp.int64), jnp.int64(2**40))) == 2**40 + 1
        with pytest.raises(TypeError, match=r"'factor'.*traced int64.*ct.ScalarInt64"):
            scaled(numbers(4), jnp.int64(2**40))


def test_scan_carries_an_updated_array_and_passes_its_counter():
    x = numbers(12)
    total, _ = jax.lax.scan(lambda total, i: (add(total, scaled(x, i)), None), jnp.zeros(12), jnp.arange(5))
    equal(total, 10 * x)


@pytest.mark.parametrize("width", [16, 13])  # rows of 13 are not aligned
@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0), (1, 0)])
def test_vmap_is_one_launch(in_axes, width):
    x, y = (numbers(width) if axis is None else jnp.moveaxis(numbers(3, width), 0, axis) for axis in in_axes)
    mapped = jax.vmap(add, in_axes)
    equal(mapped(x, y), jax.vmap(jnp.add, in_axes)(x, y))
    assert operations(mapped, x, y) == (1, 0)


def test_nested_vmap_over_arrays_and_scalars():
    x, factors = numbers(2, 11), numbers(3) + 1
    mapped = jax.vmap(jax.vmap(scaled, (0, None)), (None, 0))
    equal(mapped(x, factors), factors[:, None, None] * x)
    assert operations(mapped, x, factors) == (1, 0)


def test_under_vmap_a_block_sees_the_grid_of_its_own_example():
    @ct.kernel
    def kernel(x, out):
        ct.scatter(out, (ct.bid(0), ct.bid(1), ct.bid(2)), ct.gather(x, ct.bid(2)) + 100 * ct.num_blocks(2))

    x = numbers(4, 3, dtype=np.int32)
    result = jax.vmap(lambda x: cutile_call((2, 1, 3), kernel, (x, OutputPlaceholder((2, 1, 3), x.dtype))))(x)
    equal(result, np.broadcast_to(x[:, None, None] + 300, (4, 2, 1, 3)))


def test_vmap_of_atomics_and_of_products():
    keys = numbers(3, 10, dtype=np.int32) % 4
    counts = jax.vmap(lambda keys: ct.call(10, kernels.count, (keys, ct.Output(4, ct.int32, fill=0))))(keys)
    equal(counts, [np.bincount(row) for row in keys])
    a, b = numbers(3, 72, 128, dtype=np.float16) % 3, numbers(128, 64, dtype=np.float16) % 2
    equal(jax.vmap(kernels.matrix_product, (0, None))(a, b), np.float32(a) @ np.float32(b))


def test_vmap_takes_another_axis_or_loops_when_the_grid_is_full(monkeypatch):
    def function(grid):
        return jax.vmap(lambda x: cutile_call(grid, scale, (x, like(x), 2.0)))

    x = numbers(2, 8)
    assert operations(function((1, 1, 65535)), x) == (1, 0)
    assert operations(function((1, 65535, 65535)), x) == (1, 0)
    assert operations(function((2**24 - 1, 65535, 65535)), x) == (1, 1)
    monkeypatch.setattr("cutile.portable.wrappers.batched", lambda *_: None)
    equal(jax.vmap(add, (None, 0))(x[0], x), x[0] + x)


def test_an_autotuned_kernel_under_jit_and_vmap():
    x = numbers(2, 40)
    equal(jax.jit(jax.vmap(kernels.tuned_scaled, (0, None)))(x, 3.0), 3 * x)


def test_an_output_starts_as_zeros_if_any_configuration_reads_it():
    @ct.autotune({"splits": [1, 2, 4]})
    @ct.kernel
    def row_sums(x, out, splits: ct.Constant[int]):
        part = ct.sum(ct.load(x, (ct.bid(0), ct.bid(1)), (1, 64 // splits)))
        if splits == 1:
            ct.store(out, ct.bid(0), part)
        else:
            ct.atomic_add(out, ct.bid(0), part)

    def sums(x):
        return cutile_call(lambda config: (8, config.splits), row_sums, (x, OutputPlaceholder((8,), x.dtype)))

    x = numbers(8, 64)
    with pytest.warns(RuntimeWarning, match=r"will not use \(splits=1\)"):
        equal(jax.jit(sums)(x), x.sum(1))
    assert len(jax.make_jaxpr(sums)(x).eqns[-1].invars) == 2  # x and the zeros; fresh memory may be zero by chance


def test_no_configuration_may_write_an_input():
    @ct.autotune({"in_place": [False, True]}, ignore="x")
    @ct.kernel
    def double(x, out, in_place: ct.Constant[bool]):
        ct.store(out, 0, 2 * ct.load(x, 0, 8))
        if in_place:
            ct.store(x, 0, ct.load(out, 0, 8))

    with pytest.raises(ValueError, match=r"'x'.*is an input, but the kernel writes it"):
        cutile_call(1, double, (numbers(8), like(numbers(8))))


@ct.kernel
def triple_then_add(total, x):
    """It reads `x` after it has written `total`, so it shows whether the two are one buffer."""
    ct.store(total, 0, 3 * ct.load(total, 0, 4))
    ct.store(total, 0, ct.load(total, 0, 4) + ct.load(x, 0, 4))


def triple_and_add(total, x):
    return cutile_call(1, triple_then_add, (InputOutput(total), x))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
class TestObjectsThatJaxShares:
    def test_cotangents(self, transform):
        op = kernels.with_rules(lambda x: (3 * x, 1 * x), lambda gradients, x: triple_and_add(*gradients))
        equal(transform(jax.grad(lambda x: jnp.add(*op(x)).sum()))(numbers(4)), 4)

    def test_tangents(self, transform):
        op = kernels.with_rules(lambda x, y: 3 * x + y, jvp=lambda tangents, x, y: triple_and_add(*tangents))
        equal(transform(lambda x, t: jax.jvp(op, (x, x + 1), (t, t))[1])(numbers(4), jnp.ones(4)), 4)

    def test_a_cotangent_that_is_an_argument(self, transform):
        op, x = kernels.with_rules(lambda x: 1 * x, triple_and_add), numbers(4)
        equal(transform(lambda x: jax.vjp(op, x)[1](x)[0])(x), 4 * x)

    def test_operands(self, transform):
        x, both = numbers(4), jax.value_and_grad(lambda total, x: triple_and_add(total, x).sum(), (0, 1))
        value, gradients = transform(lambda x: both(x, x))(x)
        assert value == 4 * x.sum()
        equal(gradients, [[3] * 4, [1] * 4])


def test_a_kernel_with_no_outputs_is_kept():
    @ct.kernel
    def check(x):
        ct.assert_(ct.load(x, 0, 4) < 100, "too large")

    with jax.default_device(jax.devices("cpu")[0]):  # on a GPU a failed assertion ends the context
        function = jax.jit(lambda x: (cutile_call(1, check, (x,)), x + 1)[1])
        equal(function(numbers(4)), numbers(4) + 1)
        with pytest.raises(Exception, match="too large"):
            function(numbers(4) + 100).block_until_ready()


@pytest.mark.parametrize(
    ("make_args", "error", "message"),
    [
        (lambda x: (x, x + 1, 2.0), ValueError, r"'out'.*is an input, but the kernel writes it.*InputOutput"),
        (lambda x: (x, like(x)), TypeError, "takes 4 arguments"),
        (lambda x: x, TypeError, "must be a tuple"),
        (lambda x: ([x], like(x), 2.0), TypeError, "cannot take a list; pass a tuple"),
        (lambda x: (x, InputOutput(1.0), 2.0), TypeError, "InputOutput takes an array"),
        (lambda x: (x, like(x), 2**40), OverflowError, "'factor'.*does not fit"),
        (lambda x: (x, like(x), 2.0, jnp.int32(8)), TypeError, "'tile'.*its value is traced.*static_argnums"),
        (lambda x: (x, like(x), 2.0, x), TypeError, "'tile'.*a constant must be"),
        (lambda x: (x, like(x), jnp.float32(2), -3), ct.TileTypeError, "must be positive"),
        (lambda x: (x, OutputPlaceholder((8,), jnp.float64), 2.0), TypeError, "jax_enable_x64"),
        (lambda x: (x, OutputPlaceholder((-1,), x.dtype), 2.0), ValueError, "cannot be negative"),
        (lambda x: (x, OutputPlaceholder((8,), "text"), 2.0), TypeError, "needs a dtype"),
        (lambda x: (ct.ArrayView(1 << 20, (8,), None, ct.float32, "cpu"), like(x), 2.0), TypeError, "a JAX array"),
    ],
)
def test_bad_arguments(make_args, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda x: cutile_call(1, scale, make_args(x)), numbers(8))


def test_what_must_be_static():
    x = numbers(8)
    with pytest.raises(TypeError, match="grid or a shape cannot be traced"):
        jax.jit(lambda grid: cutile_call(grid, scale, (x, like(x), 2.0)))(1)
    with pytest.raises(TypeError, match=r"tracer.*use cutile.jax.cutile_call"):
        jax.jit(lambda x: ct.launch(None, 1, scale, (x, x, 2.0)))(x)


def test_shard_map_over_four_devices():
    code = """
        import cutile.jax, jax, numpy as np
        from examples.rms_norm import rms_norm
        from tests.frameworks.kernels import scaled
        jax.config.update("jax_num_cpu_devices", 4)
        x, weight = np.sin(np.arange(96.0)).reshape(8, 12), np.linspace(1, 2, 12)
        def gradients(norm, *args):
            return jax.jit(jax.grad(lambda *args: (norm(*args) ** 3).sum(), (0, 1)))(*args)
        expected = gradients(lambda x, weight: x * ((x * x).mean(1)[:, None] + 1e-5) ** -0.5 * weight, x, weight)
        for kind, check_vma in [("Auto", True), ("Explicit", True), ("Auto", False)]:
            mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType[kind],))
            rows = jax.P("rows")
            with jax.set_mesh(mesh):
                norm = jax.shard_map(rms_norm, in_specs=(rows, jax.P()), out_specs=rows, check_vma=check_vma)
                for ours, theirs in zip(gradients(norm, jax.device_put(x, rows), weight), expected):
                    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
                by_device = jax.shard_map(
                    lambda x: scaled(x, jax.lax.axis_index("rows")), in_specs=rows, out_specs=rows, check_vma=check_vma
                )
                ones = jax.device_put(np.ones(8, np.float32), rows)
                print(*by_device(ones).astype(int).tolist(), *jax.jit(scaled)(ones, 2).astype(int).tolist(), sep="")
    """
    assert output_of(code, env=os.environ | {"JAX_PLATFORMS": "cpu"}).split() == ["0011223322222222"] * 3


def test_the_persistent_cache_serves_a_second_process(tmp_path):
    code = f"""
        import jax, numpy as np
        from tests.frameworks.kernels import scaled
        jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        result = np.asarray(jax.jit(jax.vmap(lambda x: scaled(x, 3.0)))(np.ones((2, 9), np.float32)))
        print(result.sum(), sum(event.endswith("cache_hits") for event in events))
    """
    assert [output_of(code).split() for _ in range(2)] == [["54.0", "0"], ["54.0", "1"]]


def test_a_traced_complex_scalar():
    x = numbers(10, dtype=np.complex64)
    equal(jax.jit(scaled)(x, 1 + 2j), x * (1 + 2j))


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4, jnp.float4_e2m1fn])
def test_four_bit_arrays_are_packed(dtype):
    @ct.kernel
    def convert(x, out):
        ct.store(out, 0, ct.load(x, 0, 8).astype(jnp.float32).astype(out.dtype))

    def converted(x, dtype):
        return cutile_call(1, convert, (x, OutputPlaceholder(x.shape, dtype)))

    x = numbers(3, 6) % 5
    equal(jax.jit(jax.vmap(lambda x: converted(x.astype(dtype), jnp.float32)))(x), x)
    if jnp.issubdtype(dtype, jnp.integer):
        equal(converted(x[0], dtype).astype(jnp.float32), x[0])


def test_many_operands_with_no_axes_need_no_search():
    def read(array):
        return array.tiled_view(()).load(())

    @ct.kernel
    def kernel(arrays, scalars, out):
        total = 0.0
        for array, scalar in ct.static_iter(zip(arrays, scalars, strict=True)):
            total += read(array) * scalar
        ct.store(out, (), total)

    twos = tuple(jnp.float32(2) + 0 for _ in range(6))
    assert cutile_call(1, kernel, (twos, twos, OutputPlaceholder((), jnp.float32))) == 24


def test_arrays_with_no_axes_that_a_kernel_chooses_between():
    @ct.kernel
    def kernel(first, second, flag, out):
        ct.store(out, (), ct.load(first if flag else second, (), ()))

    choose = jax.jit(lambda flag: cutile_call(1, kernel, (jnp.int32(1), jnp.int32(2), flag, like(jnp.int32(0)))))
    assert (choose(True), choose(False)) == (1, 2)


@pytest.mark.parametrize("make", [jnp.float32, jnp.array], ids=["typed", "weak"])
def test_a_choice_between_arrays_with_no_axes_beside_scalars_of_their_dtype(make):
    @ct.kernel
    def kernel(factor, first, limit, second, third, out):
        chosen = first if factor > limit else second
        ct.store(out, (), ct.load(chosen, (), ()) * factor + ct.load(third, (), ()))

    def choose(factor):
        return cutile_call(1, kernel, (factor, *map(make, (2.0, 4.0, 3.0, 100.0)), like(factor)))

    assert (choose(make(5.0)), jax.jit(choose)(make(1.0))) == (110, 103)


def test_a_fault_after_a_choice_between_arrays_with_no_axes_is_the_one_reported():
    @ct.kernel
    def kernel(first, second, factor, out):
        value = ct.load(first if factor > 0 else second, (), ())
        ct.store(out, (), value.misspelt)

    with pytest.raises(ct.TileError, match="misspelt"):
        cutile_call(1, kernel, (*map(jnp.float32, (1, 2, 3)), like(jnp.float32(0))))


def test_a_traced_scalar_keeps_its_bits():
    with jax.enable_x64():
        assert scaled(jnp.ones(8, "float64"), jnp.float64(0.1))[0] == 0.1
    assert jax.jit(scaled)(jnp.ones(8, "complex64"), 2 + 3j)[0] == 2 + 3j


def test_no_integer_is_truncated():
    with pytest.raises(TypeError, match="would truncate"):
        ct.call(1, accumulate, (InputOutput(jnp.zeros(8, "int32")), np.arange(8) << 32))
    with pytest.raises(OverflowError, match="fill"):
        ct.call(1, accumulate, (ct.Output(8, ct.int8, fill=300), jnp.zeros(8, "int8")))
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):  # on a GPU a failed assertion ends the context
        assert jax.jit(scaled)(jnp.ones(8, "int32"), -5)[0] == -5
        with pytest.raises(jax.errors.JaxRuntimeError, match="'factor' does not fit in int32"):
            jax.jit(scaled)(jnp.ones(8, "int64"), 2**32 + 5).block_until_ready()


def test_a_random_key_is_a_seed():
    @ct.kernel
    def dropout(x, seed, out):
        ct.store(out, 0, ct.load(x, 0, 8) * (ct.random_uniform(seed, ct.arange(8)) < 0.5))

    def dropped(x, seed):
        return ct.call(1, dropout, (x, seed, ct.Output.like(x)))

    x, keys = numbers(8) + 1, jax.random.split(jax.random.key(7), 3)
    equal(jax.jit(dropped)(x, jax.random.key(7)), dropped(np.asarray(x), 7))
    equal(jax.vmap(dropped, (None, 0))(x, keys), [dropped(x, key) for key in keys])
    equal(jax.grad(lambda x: dropped(x, keys[0]).sum())(x), dropped(jnp.ones(8), keys[0]))
    assert len({tuple(dropped(x, key).tolist()) for key in (*keys, jax.random.key(7, impl="rbg"))}) == 4


def test_a_changed_global_is_noticed_and_never_mixed_into_a_gradient():
    @ct.kernel
    def kernel(x, out):
        ct.store(out, 0, ct.load(x, 0, 8) * factor)

    def function(x):
        return ct.call(1, kernel, (x, ct.Output.like(x)))

    factor = 2
    result, pull_back = jax.vjp(function, jnp.ones(8))
    factor = 3
    assert (result[0], function(jnp.ones(8))[0]) == (2, 3)
    with pytest.raises(RuntimeError, match="has changed since"):
        pull_back(result)


def test_only_jaxs_own_caches_keep_a_kernel():
    kernel = ct.kernel(scale.definition.function)
    ct.call(1, kernel, (numbers(8), ct.Output(8, ct.float32), jnp.float32(2)))
    reference = weakref.ref(kernel)
    del kernel
    jax.clear_caches()
    gc.collect()
    assert reference() is None


def test_checked_execution_reaches_xlas_threads():
    @ct.kernel
    def race(x, out):
        ct.store(out, 0, ct.load(x, 0, 8) + ct.bid(0))

    with (
        jax.default_device(jax.devices("cpu")[0]),
        ct.checked_execution(),
        pytest.raises(Exception, match="KernelFault"),
    ):
        x = numbers(1 << 20)  # XLA runs a small program on the caller's thread
        jax.jit(lambda x: ct.call(2, race, (jnp.sin(x), ct.Output.like(x))))(x).block_until_ready()


@pytest.mark.filterwarnings("ignore:Kernel 'total' will not use")
def test_a_derivative_that_cannot_be_timed_takes_the_forward_kernels_configuration():
    @ct.autotune({"tile": [16, 2, 4]})  # the first drops the tail
    @ct.kernel
    def total(x, out, tile: ct.Constant[int]):
        sums, k = ct.zeros(tile, x.dtype), 0
        while (k + 1) * tile <= x.shape[0]:
            sums, k = sums + ct.load(x, k, tile), k + 1
        ct.store(out, (), ct.sum(sums))

    gradient = jax.jit(jax.grad(lambda x: ct.call(1, total, (x, ct.Output((), x.dtype)))))
    assert gradient(np.ones(24, np.float32)).tolist() == [1] * 24
