import time

import numpy as np
import pytest

import cutile as ct
from cutile import testing
from tests.frameworks.kernels import accumulate, scale, tuned_scale
from tests.runtime.support import floats


def test_a_kernels_traffic_is_what_it_reads_and_what_it_writes():
    x, out = floats(64), floats(64)
    assert testing.benchmark(scale, (x, out, 2.0), grid=8, seconds=0).moved_bytes == 2 * 256
    np.testing.assert_array_equal(out, 2 * x)
    assert testing.benchmark(accumulate, (floats(8), floats(8)), grid=1, seconds=0).moved_bytes == 3 * 32


def test_a_gpu_is_timed_by_its_events(on_gpu):
    """The stand-in's clock gains a microsecond for each block."""
    timing = testing.benchmark(scale, (on_gpu(floats(64)), on_gpu(floats(64)), 2.0), grid=8, flop=64, seconds=0)
    assert (timing.median_us, len(timing.samples_us)) == (pytest.approx(8), 5)
    assert (timing.gb_per_s, timing.tflop_per_s) == pytest.approx((512 / 8e3, 64 / 8e6))
    assert str(timing).startswith("8.0 µs (8.0 to 8.0 in 5 runs), 0.064 GB/s, 8e-06 TFLOP/s, on ")


def test_a_function_is_timed_where_its_arrays_are(on_gpu):
    arrays = on_gpu(floats(64)), on_gpu(floats(64))
    timing = testing.benchmark(lambda x, out: ct.launch(None, 8, scale, (x, out, 2.0)), arrays, seconds=0)
    assert (timing.median_us, timing.moved_bytes) == (pytest.approx(8), 512)
    with pytest.raises(ValueError, match="say where it works"):
        testing.benchmark(lambda: None)


def test_a_function_on_the_cpu():
    timing = testing.benchmark(lambda x, name: time.sleep(0.002) or {name: x + 1}, (floats(8), "sum"), seconds=0.02)
    assert timing.median_us >= 2000 and timing.moved_bytes == 64 and timing.tflop_per_s is None


def test_jaxs_results_are_awaited():
    jax = pytest.importorskip("jax")

    def slowly(x):
        return jax.pure_callback(lambda x: time.sleep(0.005) or x, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    x = jax.device_put(floats(8), jax.devices("cpu")[0])
    assert min(testing.benchmark(jax.jit(slowly), (x,), seconds=0).samples_us) >= 5000


def test_an_autotuned_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTILE_TUNING_DIR", str(tmp_path))
    args = floats(32), floats(32), 2.0
    assert testing.benchmark(tuned_scale, args, grid=lambda config: 32 // config.tile, seconds=0).moved_bytes == 256


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda x: testing.benchmark(x), "a kernel or a function"),
        (lambda x: testing.benchmark(np.sum, x), r"write \(x,\)"),
        (lambda x: testing.benchmark(scale, (x, x, 2.0)), "needs a grid"),
        (lambda x: testing.benchmark(np.sum, (x,), grid=1), "Only a kernel"),
        (lambda x: testing.benchmark(np.sum, (x,), device="gpu"), "device must be"),
        (lambda x: testing.benchmark(np.sum, (x,), flop=-1), "cannot be negative"),
        (lambda x: testing.benchmark(np.sum, (x,), flop="2n"), "flop must be a number"),
    ],
)
def test_a_wrong_call(call, phrase):
    with pytest.raises((TypeError, ValueError), match=phrase):
        call(floats(8))
