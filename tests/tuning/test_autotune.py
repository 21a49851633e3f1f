import json
import pickle
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from cutile_adapters.calls import numpy as numpy_calls

import cutile as ct
from cutile.backends import tileir
from cutile.tune import answers
from tests.frameworks import kernels
from tests.runtime.support import floats, output_of

Int = ct.Constant[int]
TILES = {"tile": [8, 32]}


def over(x):
    return lambda config: ct.cdiv(x.shape[0], config.tile)


def launch_scale(tuned, x, out=None, stream=None):
    out = np.zeros_like(x) if out is None else out
    ct.launch(stream, over(x), tuned, (x, out, 2.0))
    return out


@ct.kernel
def row_sum(x, total, tile: Int):
    """It is right only if one tile covers the array."""
    ct.store(total, 0, ct.sum(ct.load(x, 0, tile, padding_mode=ct.PaddingMode.ZERO)))


def test_the_fastest_wins_and_a_warm_launch_is_one_launch(on_gpu, stand_in_driver):
    tuned = ct.autotune({"tile": [8, 2**25, 32], "occupancy": [1, 2]})(kernels.scale)
    x, out, stream = on_gpu(floats(64)), on_gpu(floats(64)), stand_in_driver.new_stream()
    assert vars(tuned.best_config(stream, over(x), (x, out, 2.0))) == {"tile": 32, "occupancy": 1}
    np.testing.assert_array_equal(out.like, floats(64))
    stand_in_driver.calls = []
    launch_scale(tuned, x, out, stream)
    np.testing.assert_array_equal(out.like, 2 * x.like)
    assert [name for name, _ in stand_in_driver.calls].count("cuLaunchKernelEx") == 1


def test_both_back_ends_are_tried(on_gpu):
    """The stand-in driver refuses what tileiras makes, so that configuration is dropped."""
    tuned = ct.autotune({"tile": [32], "backend": ["tileir", "cuda"]})(kernels.scale)
    x, out = on_gpu(floats(64)), on_gpu(floats(64))
    with mock.patch.object(tileir, "assemble", wraps=tileir.assemble) as assemble:
        assert tuned.best_config(None, over(x), (x, out, 2.0)).backend == "cuda"
    assert assemble.call_count == 1


def test_tuning_leaves_no_trace_in_the_arrays(place):
    @ct.autotune(TILES)
    @ct.kernel
    def add(total, tile: Int, x):
        ct.store(total, ct.bid(0), ct.load(total, ct.bid(0), tile) + ct.load(x, ct.bid(0), tile))

    whole = floats(80)
    expected = whole.copy()
    expected[::-2] += expected[::2]
    ct.launch(None, over(whole[::2]), add, (place(whole[::-2]), place(whole[::2])))
    np.testing.assert_array_equal(whole, expected)


def test_every_run_starts_from_the_callers_values():
    @ct.autotune({"tile": [1, 2]})
    @ct.kernel
    def take_ticket(counter, tile: Int):
        ct.assert_(ct.atomic_add(counter, 0, 1) == 5)

    counter = np.int32([5])
    ct.launch(None, 1, take_ticket, (counter,))
    assert counter == 6


def test_trial_runs_of_a_call_start_from_zeros_as_its_launch_does(monkeypatch):
    @ct.autotune({"tile": [16, 32, 64]})
    @ct.kernel
    def locked_sum(x, lock, out, tile: Int):
        while ct.atomic_cas(lock, 0, 0, 1) != 0:
            pass
        ct.store(out, 0, ct.load(out, 0, ()) + ct.sum(ct.load(x, ct.bid(0), tile)))
        ct.atomic_xchg(lock, 0, 0)

    monkeypatch.setattr(numpy_calls, "allocate", lambda output: np.full(output.shape, 7, output.dtype))
    x = np.ones(128, np.float32)
    assert ct.call(over(x), locked_sum, (x, ct.Output(1, np.int32), ct.Output(1, x.dtype)))[1] == 128


def test_a_candidate_that_disagrees_is_dropped(place, tuning_directory):
    tuned, total = ct.autotune({"tile": [8, 32, 64]})(row_sum), floats(1)
    with pytest.warns(RuntimeWarning, match=r"will not use \(tile=8\): its values in 'total' disagree"):
        ct.launch(None, 1, tuned, (place(floats(20)), place(total)))
    assert total == 190
    (file,) = tuning_directory.iterdir()
    assert list(json.loads(file.read_text())["dropped"]) == ["tile=8"]


def test_a_candidate_that_writes_too_little_is_dropped_even_if_the_output_was_right():
    x = floats(32)
    with pytest.warns(RuntimeWarning, match="tile=8"):
        ct.launch(None, 1, ct.autotune({"tile": [8, 32, 64]})(kernels.scale), (x, 2 * x, 2.0))


def test_with_no_majority_the_author_must_decide():
    args = floats(20), floats(1)
    with pytest.raises(ValueError, match=r"different values to 'total' with \(tile=8\) and with \(tile=32\)"):
        ct.launch(None, 1, ct.autotune(TILES)(row_sum), args)
    assert args[1] == 0
    for options in ({"ignore": ["total"]}, {"tolerance": 10}):
        ct.launch(None, 1, ct.autotune(TILES, **options)(row_sum), args)
        assert args[1] in (28, 190)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_rounding_agrees_but_a_wrong_element_does_not(dtype):
    tolerance = float(ml_dtypes.finfo(dtype).eps) ** 0.5 / 2
    values = np.array([1, -2, 0, np.nan, 3], dtype)
    bits = f"u{values.itemsize}"
    assert answers.agree(values, (values.view(bits) + np.array([1, 1, 1, 0, 0], bits)).view(dtype), tolerance)
    for position, wrong in [(0, 2), (2, 1), (3, 0), (4, np.nan)]:
        other = values.copy()
        other[position] = wrong
        assert not answers.agree(values, other, tolerance)
    assert not answers.agree(np.int32([10**6]), np.int32([10**6 + 1]), tolerance)


def test_what_is_tuned_again(tunings):
    tuned = ct.autotune(TILES)(kernels.scale)
    for x, count in [(floats(40), 1), (floats(40) + 1, 1), (floats(41), 2), (np.arange(40.0), 3), (floats(40), 3)]:
        np.testing.assert_array_equal(launch_scale(tuned, x), 2 * x)
        assert len(tunings) == count


def test_a_key_makes_shapes_share(tunings):
    tuned = ct.autotune(TILES, key=lambda x, out, factor: ct.next_power_of_2(x.shape[0]))(kernels.scale)
    for size, count in [(40, 1), (44, 1), (68, 2)]:
        launch_scale(tuned, floats(size), floats(size))
        assert len(tunings) == count
    with pytest.raises(TypeError, match="must give numbers, strings or tuples"):
        launch_scale(ct.autotune(TILES, key=lambda *_: object())(kernels.scale), floats(8))


def test_a_second_process_does_no_tuning(tuning_directory):
    launch_scale(kernels.tuned_scale, floats(72), floats(72))
    (file,) = tuning_directory.iterdir()
    record = json.loads(file.read_text())
    assert (record["cutile_tuning"], list(record["mean_us"])) == (2, ["tile=8", "tile=16"])
    code = """
        from cutile.tune import benches
        from tests.frameworks.kernels import tuned_scale
        from tests.runtime.support import floats
        benches.bench_for = None
        print(f"tile={tuned_scale.best_config(None, 9, (floats(72), floats(72), 3.0)).tile}")
    """
    assert output_of(code).strip() == record["winner"]


def test_jax_finds_what_was_tuned_on_real_arrays(checks):
    jax = pytest.importorskip("jax")
    tuned, x = ct.autotune(TILES)(kernels.scale), floats(40)
    launch_scale(tuned, x, floats(40))
    with jax.default_device(jax.devices("cpu")[0]):
        result = jax.jit(lambda x, factor: ct.call(over(x), tuned, (x, ct.Output.like(x), factor)))(x, 3.0)
    np.testing.assert_array_equal(result, 3 * x)
    assert len(checks) == 1


def test_a_changed_kernel_or_space_or_device_is_tuned_again(tunings, on_gpu):
    def tuned(shift, configs=TILES):
        @ct.kernel
        def kernel(x, out, factor, tile: Int):
            ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), tile) * factor + shift)

        return ct.autotune(configs)(kernel)

    x, out = floats(32), floats(32)
    for kernel, count in [(tuned(0), 1), (tuned(0), 1), (tuned(1), 2), (tuned(0, {"tile": [8]}), 3), (tuned(0), 3)]:
        launch_scale(kernel, x, out)
        assert len(tunings) == count
    launch_scale(tuned(0), on_gpu(floats(32)), on_gpu(floats(32)))
    assert len(tunings) == 4


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:50],
        lambda text: b"\xff\0",
        lambda text: b"[]",
        lambda text: text.replace(b'"cutile_tuning": 2', b'"cutile_tuning": 9'),
        lambda text: text.replace(b'"winner": "tile=', b'"winner": "tile=7'),
    ],
)
def test_a_corrupt_file_is_reported_and_replaced(spoil, tuning_directory, tunings):
    x, out = floats(32), floats(32)
    launch_scale(ct.autotune(TILES)(kernels.scale), x, out)
    (file,) = tuning_directory.iterdir()
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.warns(RuntimeWarning, match=f"{file.name} is corrupt.*tuned again"):
        launch_scale(ct.autotune(TILES)(kernels.scale), x, out)
    launch_scale(ct.autotune(TILES)(kernels.scale), x, out)
    assert len(tunings) == 2


def test_a_directory_that_cannot_be_written(tuning_directory, caplog):
    tuning_directory.write_text("a file")
    np.testing.assert_array_equal(launch_scale(ct.autotune(TILES)(kernels.scale), floats(8)), 2 * floats(8))
    assert "cannot be stored" in caplog.text


def test_a_capture_needs_the_winner_in_advance(on_gpu, stand_in_driver):
    tuned, stream = ct.autotune(TILES)(kernels.scale), stand_in_driver.new_stream()
    x, out = on_gpu(floats(64)), on_gpu(floats(64))
    with stand_in_driver.capture(stream), pytest.raises(RuntimeError, match="launch it once before the capture"):
        launch_scale(tuned, x, out, stream)
    launch_scale(tuned, x, out, stream)
    with stand_in_driver.capture(stream) as graph:
        launch_scale(ct.autotune(TILES)(kernels.scale), x, out, stream)
    assert len(graph) == 1


def test_a_list_of_configurations_falls_back_on_defaults():
    tuned = ct.autotune([{"occupancy": 2}, {"tile": 2**25}])(kernels.scale)
    assert vars(tuned.best_config(None, 1, (floats(8), floats(8), 2.0))) == {"occupancy": 2, "tile": 8}


def test_one_that_has_no_name_pickles_by_value():
    copy = pickle.loads(pickle.dumps(ct.autotune(TILES)(kernels.tuned_scale.base)))
    np.testing.assert_array_equal(launch_scale(copy, floats(40)), 2 * floats(40))


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: ct.autotune(row_sum), TypeError, "a dict of lists or a list of dicts"),
        (lambda: ct.autotune({"tile": 8}), TypeError, "'tile' must be in a list"),
        (lambda: ct.autotune({"tile": []}), ValueError, "at least one"),
        (lambda: ct.autotune(TILES, key=["x"]), TypeError, "key must be a function"),
        (lambda: ct.autotune(TILES)(over), TypeError, "must go above @ct.kernel"),
        (lambda: ct.autotune({"tiles": [8]})(row_sum), ValueError, "cannot tune 'tiles'"),
        (lambda: ct.autotune({"occupancy": [0]})(row_sum), ValueError, "occupancy should be"),
        (lambda: ct.autotune([{"tile": 8}, {}])(row_sum), ValueError, "lacks 'tile'"),
        (lambda: ct.autotune(TILES, ignore=["y"])(row_sum), ValueError, "no parameter 'y'"),
        (lambda: kernels.tuned_scale(), TypeError, "cannot be called directly"),
        (lambda: launch_scale(ct.autotune(TILES)(row_sum), floats(8)), TypeError, r"takes 2 arguments \(x, total\)"),
        (
            lambda: launch_scale(ct.autotune({"tile": [2**25, 2**26]})(kernels.scale), floats(8)),
            ct.TileTypeError,
            "tile=67108864",
        ),
        (lambda: launch_scale(kernels.tuned_scale, floats(8), np.frombuffer(bytes(32), "f4")), ValueError, "read-only"),
    ],
)
def test_mistakes(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
