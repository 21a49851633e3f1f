"""A wrong configuration must not win because the values on which it was checked hid its fault."""

import os
import signal
import threading
import types

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from cutile.tune import answers, benches, contest

pytestmark = pytest.mark.filterwarnings("ignore:Kernel '.*' will not use")

Int, ZERO = ct.Constant[int], ct.PaddingMode.ZERO
TILES = {"tile": [1024, 8, 16, 32]}  # the first is the fastest, and drops the end of most arrays


@pytest.fixture(autouse=True)
def _larger_tiles_are_faster(monkeypatch):
    def time_us(self, prepare, runs):
        *_, args = prepare(None).args
        return [1e4 / args[-1]] * runs

    monkeypatch.setattr(benches._Cpu, "time_us", time_us)


@ct.kernel
def total(x, out, tile: Int):
    sums = ct.zeros(tile, ct.float32 if out.dtype == ct.bfloat16 else out.dtype)
    for k in range(x.shape[0] // tile):
        sums += ct.load(x, k, tile).astype(sums.dtype)
    ct.store(out, 0, ct.sum(sums).astype(out.dtype))


@ct.kernel
def gathered_total(x, ids, out, tile: Int):
    sums = ct.zeros(tile, out.dtype)
    for k in range(ids.shape[0] // tile):
        at = ct.load(ids, k, tile)
        sums += ct.gather(x, at) - ct.gather(x, 0)
    ct.store(out, 0, ct.sum(sums))


@ct.kernel
def scaled_prefix(x, out, count, factor, tile: Int):
    sums = ct.zeros(tile, out.dtype)
    for k in range(count // tile):
        sums += ct.load(x, k, tile) * factor
    ct.store(out, 0, ct.sum(sums))


@ct.kernel
def waiting_prefix(x, count, out, tile: Int):
    """No count can be made up for a `while` loop, which might never end."""
    sums, k = ct.zeros(tile, out.dtype), 0
    while (k + 1) * tile <= ct.load(count, 0, ()):
        sums += ct.load(x, k, tile)
        k += 1
    ct.store(out, 0, ct.sum(sums))


def result(tuned, *inputs, dtype=np.float32, scalars=(), place=lambda host: host):
    out = np.zeros(1, dtype)
    ct.launch(None, 1, tuned, (*map(place, inputs), place(out), *scalars))
    return out[0]


def ones(size, dtype=np.float32):
    return np.ones(size, dtype)


@pytest.mark.parametrize(("dtype", "size"), [(ml_dtypes.float8_e4m3fn, 1536), (ml_dtypes.bfloat16, 1056)])
def test_a_coarse_input_does_not_loosen_the_tolerance(dtype, size):
    assert result(ct.autotune(TILES)(total), ones(size, dtype)) == size


def test_a_coarse_output_hides_no_missing_terms():
    assert result(ct.autotune(TILES)(total), ones(1056), dtype=ml_dtypes.bfloat16) == 1056


def test_rounding_after_a_sum_does_loosen_it(recwarn):
    @ct.kernel
    def rounded_sums(x, out, tile: Int):
        running = ct.zeros((), ct.float16)
        for k in range(ct.cdiv(x.shape[0], tile)):
            running += ct.sum(ct.load(x, k, tile, padding_mode=ZERO)).astype(ct.float16)
        ct.store(out, 0, running.astype(out.dtype))

    x = np.random.default_rng(0).random(1000, np.float32)
    assert result(ct.autotune({"tile": [64, 128]})(rounded_sums), x) == pytest.approx(x.sum(), rel=0.01)
    assert not recwarn


@pytest.mark.parametrize(
    "first",
    [np.zeros(1536), np.r_[np.ones(1024), np.zeros(512)], np.r_[1e30, np.ones(1535)], np.full(1536, np.nan)],
    ids=["zeros", "padded", "huge", "nan"],
)
def test_a_warm_up_on_values_that_hide_the_fault(first):
    tuned = ct.autotune(TILES)(total)
    result(tuned, first.astype(np.float32))
    assert result(tuned, ones(1536)) == 1536


def test_probes_on_a_gpu_change_none_of_the_callers_arrays(on_gpu):
    tuned, x = ct.autotune({"tile": [64, 16, 32]})(total), np.zeros(96, np.float32)
    assert result(tuned, x, place=on_gpu) == 0 and not x.any()
    assert result(tuned, ones(96), place=on_gpu) == 96


def test_a_warm_up_on_an_empty_grid(place, tunings):
    tuned = ct.autotune({"tile": [2**25, 64, 8, 16, 32]})(total)
    ct.launch(None, (1, 0), tuned, (place(ones(96)), place(ones(1))))
    assert not tunings
    assert result(tuned, ones(96), place=place) == 96


def test_a_warm_up_on_zero_indices():
    tuned, x = ct.autotune(TILES)(gathered_total), np.arange(2000, dtype=np.float32)
    result(tuned, x, np.zeros(1536, np.int32))
    assert result(tuned, x, ones(1536, np.int32)) == 1536


def test_with_no_majority_on_the_probes_it_waits_for_telling_values():
    tuned = ct.autotune({"tile": [1024, 8]})(total)
    with pytest.warns(RuntimeWarning, match="will be checked at each launch"):
        assert result(tuned, np.zeros(1536, np.float32)) == 0
    with pytest.raises(ValueError, match="no answer is clearly the right one"):
        result(tuned, ones(1536))


def test_a_probe_that_suits_the_kernel_badly_is_outweighed_by_telling_values(checks, recwarn):
    @ct.kernel
    def assumes_negatives(x, out, tile: Int):
        ct.store(out, 0, ct.sum(ct.maximum(ct.load(x, 0, 64), 0.0) * tile + ct.load(x, 0, 64)))

    tuned, x = ct.autotune({"tile": [1, 2]})(assumes_negatives), -1 - np.arange(64, dtype=np.float32)
    assert result(tuned, x) == result(tuned, x) == x.sum()
    assert len(checks) == 1 and not recwarn


def test_zeros_that_cannot_be_made_up_settle_nothing(checks, tunings):
    tuned = ct.autotune(TILES)(waiting_prefix)
    with pytest.warns(RuntimeWarning, match="'count' steers it"):
        result(tuned, ones(2048), np.int32([0]))
    assert [result(tuned, ones(2048), np.int32([1536])) for _ in range(2)] == [1536, 1536]
    assert (len(checks), len(tunings)) == (2, 1)


def test_a_capture_may_follow_a_blind_warm_up(on_gpu, stand_in_driver):
    tuned, stream = ct.autotune({"tile": [8, 16]})(waiting_prefix), stand_in_driver.new_stream()
    args = on_gpu(ones(64)), on_gpu(np.int32([0])), on_gpu(ones(1))
    with pytest.warns(RuntimeWarning, match="steers it"):
        ct.launch(stream, 1, tuned, args)
    with stand_in_driver.capture(stream) as graph:
        ct.launch(stream, 1, tuned, args)
    assert len(graph) == 1


def test_each_shape_under_a_key_is_checked_but_not_timed(checks, tunings):
    tuned = ct.autotune(TILES, key=lambda x, out: 0)(total)
    assert [result(tuned, ones(size)) for size in (2048, 1536, 4096, 1536)] == [2048, 1536, 4096, 1536]
    assert (len(checks), len(tunings)) == (3, 1)
    assert tuned.best_config(None, 1, (ones(4096), ones(1))).tile == 1024
    assert result(ct.autotune(TILES, key=lambda x, out: 0)(total), ones(1536)) == 1536 and len(checks) == 3


@pytest.mark.parametrize("first", [(2048, 1.0), (0, 1.0), (1536, 0.0)])
def test_scalars_that_hide_the_fault(first, checks):
    tuned = ct.autotune(TILES)(scaled_prefix)
    result(tuned, ones(2048), scalars=first)
    assert [result(tuned, ones(2048), scalars=(count, 2.0)) for count in (1536, 1568)] == [3072, 3136]
    assert len(checks) == 2


def test_a_changed_closure_is_checked_again():
    settings, body = types.ModuleType("settings"), scaled_prefix.__wrapped__
    settings.count = 2048

    @ct.autotune(TILES)
    @ct.kernel
    def prefix(x, out, tile: Int):
        body(x, out, settings.count, 1.0, tile)

    assert result(prefix, ones(2048)) == 2048
    settings.count = 1536
    assert result(prefix, ones(2048)) == 1536


@pytest.mark.parametrize("first", [1e-30, np.nan, 0j])
def test_a_float_that_drowns_the_fault(first):
    @ct.kernel
    def blended(x, out, weight, tile: Int):
        sums = ct.zeros(tile, out.dtype)
        for k in range(x.shape[0] // tile):
            sums += ct.load(x, k, tile)
        ct.store(out, 0, ct.sum(sums) * abs(weight) + 1)

    tuned = ct.autotune(TILES)(blended)
    result(tuned, ones(1536), scalars=(first,))
    assert result(tuned, ones(1536), scalars=(type(first)(1),)) == 1537


@pytest.mark.parametrize(("combine", "reduce", "sign"), [(ct.maximum, ct.max, 1), (ct.minimum, ct.min, -1)])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_an_extreme_hides_no_missing_edge(combine, reduce, sign, dtype):
    @ct.kernel
    def extreme(x, out, tile: Int):
        best = ct.zeros(tile, out.dtype)
        for k in range(x.shape[0] // tile):
            best = combine(best, ct.load(x, k, tile))
        ct.store(out, 0, reduce(best))

    tuned = ct.autotune(TILES)(extreme)
    result(tuned, np.zeros(8224, dtype), dtype=dtype)
    assert result(tuned, sign * np.arange(8224, dtype=dtype), dtype=dtype) == sign * 8223


def test_a_long_sum_of_squares_hides_no_missing_edge():
    @ct.kernel
    def squares(x, out, tile: Int):
        sums = ct.zeros(tile, out.dtype)
        for k in range(x.shape[0] // tile):
            sums += ct.load(x, k, tile) ** 2
        ct.store(out, 0, ct.sum(sums))

    assert result(ct.autotune(TILES)(squares), ones(2**18 + 32)) == 2**18 + 32


def test_a_warm_up_whose_mask_hides_the_edge():
    @ct.kernel
    def masked(x, mask, out, tile: Int):
        sums = ct.zeros(tile, out.dtype)
        for k in range(x.shape[0] // tile):
            sums += ct.where(ct.load(mask, k, tile) != 0, ct.load(x, k, tile), 0)
        ct.store(out, 0, ct.sum(sums))

    tuned = ct.autotune(TILES)(masked)
    result(tuned, ones(1056), np.int32(np.arange(1056) < 500))
    assert result(tuned, ones(1056), ones(1056, np.int32)) == 1056


def test_a_made_up_length_is_not_only_a_round_one():
    body = scaled_prefix.__wrapped__

    @ct.autotune(TILES)
    @ct.kernel
    def tuned(x, count, out, tile: Int):
        body(x, out, ct.load(count, 0, ()), 1.0, tile)

    result(tuned, ones(2048), np.int32([0]))
    assert result(tuned, ones(2048), np.int32([1056])) == 1056


def test_a_stored_check_does_not_vouch_for_an_edited_runner_up():
    def tuned(least_faulty):
        @ct.autotune({"tile": [8, 16, 32, 512, 1024]}, key=lambda x, out: 0)
        @ct.kernel
        def summed(x, out, tile: Int):
            sums = ct.zeros(tile, out.dtype)
            for k in range(x.shape[0] // tile if tile >= least_faulty else ct.cdiv(x.shape[0], tile)):
                sums += ct.load(x, k, tile)
            ct.store(out, 0, ct.sum(sums))

        return summed

    assert [result(tuned(1024), ones(size)) for size in (2048, 1056)] == [2048, 1056]
    assert result(tuned(512), ones(1056)) == 1056


def test_many_loops_that_stop_short_alike_are_no_majority():
    with pytest.raises(ValueError, match=r"with \(tile=256\) and with \(tile=8\)"):
        result(ct.autotune({"tile": [8, 256, 512, 1024]})(total), ones(1056))


def test_one_that_reads_too_far_is_outvoted():
    @ct.kernel
    def prefix(x, out, count, tile: Int):
        sums = ct.zeros(tile, out.dtype)
        for k in range(ct.cdiv(count, tile)):
            sums += ct.load(x, k, tile)
        ct.store(out, 0, ct.sum(sums))

    assert result(ct.autotune(TILES)(prefix), ones(2048), scalars=(1536,)) == 1536


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_many_grids_that_stop_short_alike_are_no_majority(dtype):
    @ct.kernel
    def copy(x, out, tile: Int):
        ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), tile))

    with pytest.raises(ValueError, match=r"with \(tile=32\) and with \(tile=4\)"):
        tuned = ct.autotune({"tile": [32, 64, 4]})(copy)
        ct.launch(None, lambda config: 68 // config.tile, tuned, (ones(68, dtype), ones(68, dtype)))


@pytest.mark.parametrize("outliers", [[1e30], [-1e9] * 20])
def test_huge_elements_do_not_excuse_the_others(outliers):
    right = np.float32([*outliers, 1, 2, 3, 4])
    assert not answers.agree(right, np.float32([*outliers, 1, 2, 3, 4.1]), 1e-3)
    assert answers.agree(right, right * np.float32(1.0005), 1e-3)


def test_complex_arrays():
    tuned = ct.autotune(TILES)(total)
    assert [result(tuned, n * ones(1536, np.complex64), dtype=np.complex64) for n in (0, 1j)] == [0, 1536j]


def test_arguments_that_nest():
    @ct.kernel
    def nested(pair, out, tile: Int):
        sums = ct.zeros(tile, out.dtype)
        for k in range(pair[0].shape[0] // tile):
            sums += ct.load(pair[0], k, tile) + ct.load(pair[1][0], k, tile)
        ct.store(out, 0, ct.sum(sums))

    tuned = ct.autotune(TILES)(nested)
    assert [result(tuned, (n * ones(1536), [n * ones(1536)])) for n in (0, 1)] == [0, 3072]


class TestUnderJax:
    @pytest.fixture(autouse=True)
    def _on_the_cpu(self):
        self.jax = pytest.importorskip("jax")
        with self.jax.default_device(self.jax.devices("cpu")[0]):
            yield

    def result(self, tuned, *inputs, dtype=np.float32, scalars=()):
        def call(inputs, scalars):
            return ct.call(1, tuned, (*inputs, ct.Output(1, dtype), *scalars))

        return self.jax.jit(call)(inputs, scalars)[0]

    def test_integers(self):
        assert self.result(ct.autotune(TILES)(total), ones(1536, np.int32), dtype=np.int32) == 1536

    def test_an_empty_grid(self):
        tuned, x = ct.autotune(TILES)(total), self.jax.numpy.ones(1536)
        assert [ct.call(grid, tuned, (x, ct.Output(1, x.dtype, 0)))[0] for grid in (0, 1)] == [0, 1536]

    def test_indices(self):
        x = np.arange(2000, dtype=np.float32)
        assert self.result(ct.autotune(TILES)(gathered_total), x, ones(1536, np.int32)) == 1536

    def test_a_traced_count(self):
        assert self.result(ct.autotune(TILES)(scaled_prefix), ones(1536), scalars=(1536, 1.0)) == 1536

    def test_a_count_in_an_array(self):
        body = total.__wrapped__

        @ct.kernel
        def sliced_total(x, count, out, tile: Int):
            body(x.slice(0, 0, ct.load(count, 0, ())), out, tile)

        assert self.result(ct.autotune(TILES)(sliced_total), ones(1536), np.int32([1536])) == 1536

    def test_a_valid_scatter_is_not_refused(self):
        @ct.autotune({"tile": [16, 32]})
        @ct.kernel
        def permute(x, places, out, tile: Int):
            i = ct.arange(tile, dtype=ct.int32) * ct.num_blocks(0) + ct.bid(0)
            ct.scatter(out, ct.gather(places, i, padding_value=-1), ct.gather(x, i))

        x, places = self.jax.numpy.arange(100.0), self.jax.numpy.arange(100)[::-1]
        found = ct.call(lambda config: ct.cdiv(100, config.tile), permute, (x, places, ct.Output.like(x)))
        np.testing.assert_array_equal(found, x[::-1])

    def test_what_cannot_be_checked_is_not_tuned(self):
        with pytest.warns(RuntimeWarning, match="is not tuned, since 'count' steers it"):
            assert self.result(ct.autotune({"tile": [8, 1024]})(waiting_prefix), ones(2048), np.int32([1536])) == 1536

    def test_a_check_on_real_arrays_serves(self):
        tuned = ct.autotune(TILES)(waiting_prefix)
        assert result(tuned, ones(2048), np.int32([1536])) == self.result(tuned, ones(2048), np.int32([1536])) == 1536


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_tune_although_a_thread_was_tuning_at_the_fork():
    tuning, forked = threading.Event(), threading.Event()

    def hold_the_lock():
        with contest.one_at_a_time:
            tuning.set()
            forked.wait(20)

    (thread := threading.Thread(target=hold_the_lock)).start()
    tuning.wait(20)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(int(result(ct.autotune({"tile": [8, 16]})(total), ones(64)) != 64))
        finally:
            os._exit(2)
    forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
