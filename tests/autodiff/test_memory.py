"""Reads and writes, and how gradients are summed in memory."""

import dataclasses
import functools
from typing import Annotated

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from cutile.autodiff import calls
from cutile.autodiff.calculus import scratch
from cutile.autodiff.inspection.inspector import Sizes
from cutile.autodiff.summing import coarsening
from cutile.ir import ops
from cutile.testing.gradients import Differentiated
from tests.autodiff.support import ZERO, Int, blank, check, normal, on_cpu, softmax


def test_disjoint_blocks_store_their_gradients_in_one_launch(run_natively):
    @ct.kernel
    def shuffled(x, out):
        i = ct.bid(0) * 7 % ct.num_blocks(0)
        ct.store(out, ct.bid(0), ct.sin(ct.load(x, i, 8)))

    def reference(x):
        return np.sin(x.reshape(5, 8)[np.arange(5) * 7 % 5].ravel())

    backward = check(run_natively, shuffled, 5, (normal(40), blank(40)), reference, inputs=(0,), outputs=(1,))
    assert (backward.names, backward.ops(ops.Atomic)) == (["shuffled_vjp"], [])


@ct.kernel
def strided_windows(x, out, step: int):
    ct.store(out, ct.bid(0), ct.sum(ct.sin(ct.gather(x, ct.bid(0) * step + ct.arange(4)))))


@pytest.mark.parametrize(("step", "is_atomic"), [(4, False), (6, False), (3, True), (4, False)])
def test_the_sizes_of_each_launch_decide_whether_blocks_overlap(step, is_atomic):
    def reference(x):
        return np.sin(x[np.arange(3)[:, None] * step + np.arange(4)]).sum(1)

    backward = check(on_cpu, strided_windows, 3, (normal(16), blank(3), step), reference, inputs=(0,), outputs=(1,))
    assert bool(backward.ops(ops.Atomic)) == is_atomic


def test_repeated_rows_of_a_narrow_table_are_summed_in_float32(run_natively):
    @ct.kernel
    def embed(ids, table, out):
        ct.store(out, (ct.bid(0), 0), ct.gather(table, (ct.load(ids, ct.bid(0), 64)[:, None], ct.arange(8))))

    table, out = blank(2, 8, dtype=ml_dtypes.bfloat16), blank(512, 8, dtype=ml_dtypes.bfloat16)
    launch = Differentiated(run_natively, embed, 8, (np.zeros(512, np.int32), table, out), [2])
    assert launch.vjp({2: np.ones_like(out)}, [1])[1].tolist() == [[512] * 8, [0] * 8]  # bfloat16 would stop at 256


def test_a_value_that_every_block_stores_counts_once(run_natively):
    @ct.kernel
    def kernel(x, out):
        ct.store(out, 0, ct.exp(ct.load(x, 0, 8)))

    check(run_natively, kernel, 3, (normal(8), blank(8)), np.exp, inputs=(0,), outputs=(1,))


def test_an_update_of_part_of_an_array_passes_the_rest_through(run):
    @ct.kernel
    def square_one_tile(x):
        ct.store(x, 1, ct.load(x, 1, 4) ** 2)

    check(run, square_one_tile, 1, (normal(12),), lambda x: x ** np.repeat([1, 2, 1], 4), inputs=(0,), outputs=(0,))


@ct.kernel
def through_memory(x, counts):
    for t in range(1, ct.load(counts[0], 0, ()) if counts else x.shape[1]):
        ct.store(x, (ct.bid(0), t), ct.sin(ct.load(x, (ct.bid(0), t - 1), ()) * ct.load(x, (ct.bid(0), t), ())))


@pytest.mark.parametrize("counts", [(), (np.int32([6]),)])
def test_a_recurrence_that_reads_back_what_it_wrote(run_natively, counts):
    def reference(x):
        x = x.copy()
        for t in range(1, 6):
            x[:, t] = np.sin(x[:, t - 1] * x[:, t])
        return x

    backward = check(run_natively, through_memory, 2, (normal(2, 6), counts), reference, inputs=(0,), outputs=(0,))
    assert "through_memory_record" in backward.names


def test_a_log_that_is_too_short_is_an_error():
    x = normal(1, length := scratch.MOST_UNCOUNTED_SLOTS + 2)
    with pytest.raises(ct.KernelFault, match="runs too long for its gradient"):
        Differentiated(on_cpu, through_memory, 1, (x, (np.int32([length]),)), [0]).vjp({0: x}, [0])


def test_an_array_that_is_passed_twice_is_one_array():
    @ct.kernel
    def kernel(source, target):
        ct.store(target, 0, ct.load(source, 0, 4) * 2)
        ct.store(target, 1, ct.load(source, 0, 4) ** 2)

    x = normal(8)
    check(on_cpu, kernel, 1, (x, x), lambda x: np.concatenate([2 * x[:4], 4 * x[:4] ** 2]), inputs=(1,), outputs=(1,))


def test_atomic_additions(run_natively):
    @ct.kernel
    def histogram(x, bins, totals):
        ct.atomic_add(totals, ct.load(bins, ct.bid(0), 8), ct.load(x, ct.bid(0), 8) ** 2)

    bins = np.arange(24, dtype=np.int32) % 5
    args = normal(24), bins, normal(4)
    check(run_natively, histogram, 3, args, lambda x, t: t + np.bincount(bins, x**2)[:4], inputs=(0, 2), outputs=(2,))


def test_slices_of_arrays_in_any_layout(run_natively):
    @ct.kernel
    def kernel(x: Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(1,))], starts, out):
        rows = x.slice(0, ct.load(starts, ct.bid(0), ()), ct.load(starts, ct.bid(0) + 1, ()))
        ct.store(out, (ct.bid(0), 0), ct.sum(ct.load(rows, (0, 0), (8, x.shape[1]), padding_mode=ZERO) ** 2, 0)[None])

    args = normal(4, 20).T[::-2], np.int32([0, 3, 10]), blank(2, 4)
    check(run_natively, kernel, 2, args, lambda x: np.add.reduceat(x**2, [0, 3]), inputs=(0,), outputs=(2,))


def test_lists_and_dataclasses_of_arrays():
    @dataclasses.dataclass(frozen=True)
    class Pair:
        gain: object
        power: int

    @ct.kernel
    def kernel(xs, pair, outs):
        i = ct.bid(0)
        ct.store(outs[i], 0, ct.load(xs[i], 0, 8, padding_mode=ZERO) ** pair.power * ct.load(pair.gain, 0, 8))

    args = [normal(8), normal(5)], Pair(normal(8), 3), [blank(8), blank(5)]
    check(on_cpu, kernel, 2, args, lambda a, b, g: (a**3 * g, b**3 * g[:5]), inputs=(0, 1, 2), outputs=(4, 5))


@ct.kernel
def diagonal(x, out):
    view = ct.Array.from_foreign(x.foreign_pointer, (x.shape[0],), (x.strides[0] + x.strides[1],))
    ct.store(out, 0, ct.exp(ct.load(view, 0, 4)))


def test_computed_addresses_need_a_contiguous_array():
    check(on_cpu, diagonal, 1, (normal(4, 4), blank(4)), lambda x: np.exp(np.diag(x)), inputs=(0,), outputs=(1,))
    with pytest.raises(ct.NotDifferentiableError, match="computes addresses in 'x'"):
        Differentiated(on_cpu, diagonal, 1, (normal(4, 8)[:, :4], blank(4)), [1]).vjp({1: normal(4)}, [0])


def test_blocks_that_share_a_weight_sum_its_gradient_in_registers(run_natively, monkeypatch):
    @ct.kernel
    def scale_rows(x, weight, out):
        row, columns = ct.bid(0), ct.arange(8)
        if row >= x.shape[0]:
            return
        scaled = ct.gather(x, (row, columns)) * ct.gather(weight, columns, mask=columns <= row)
        ct.scatter(out, (row, columns), scaled)

    monkeypatch.setattr(coarsening, "BLOCKS", range(3, 4))
    args = normal(10, 7), normal(7), blank(10, 7)
    backward = check(run_natively, scale_rows, 11, args, lambda x, w: np.tril(x * w), inputs=(0, 1), outputs=(2,))
    ((loop,), (atomic,)) = backward.ops(ops.For), backward.ops(ops.Atomic)
    assert loop.initial and atomic.value.shape == (8,)


@pytest.mark.parametrize(("is_transposed", "rows", "tile"), [(False, 70, 32), (True, 250, 128), (False, 520, 32)])
def test_the_gradients_of_a_product_are_products(run_natively, is_transposed, rows, tile):
    """Only a gradient with few tiles and a long sum is split among blocks."""

    @ct.kernel
    def swizzled(a, b, c, tile: Int):
        i, j = divmod(ct.bid(0) * 7 % ct.num_blocks(0), ct.cdiv(c.shape[1], tile))
        total = ct.zeros((tile, tile), ct.float32)
        for k in range(ct.cdiv(a.shape[1], 16)):
            right = ct.load(b, (k, j), (16, tile), order=(1, 0) if is_transposed else (0, 1), padding_mode=ZERO)
            total = ct.mma(ct.load(a, (i, k), (tile, 16), padding_mode=ZERO), right, total)
        ct.store(c, (i, j), ct.tanh(total / 8).astype(c.dtype))

    def reference(a, b):
        return np.tanh(a @ (b.T if is_transposed else b) / 8)

    a, b = normal(rows, 40, dtype=np.float16), normal(*(40, 50)[:: -1 if is_transposed else 1], dtype=np.float16)
    args = a, b, blank(rows, 50, dtype=np.float16), tile
    backward = check(
        run_natively,
        swizzled,
        ct.cdiv(rows, tile) * ct.cdiv(50, tile),
        args,
        reference,
        inputs=(0, 1),
        outputs=(2,),
        rtol=5e-3,
    )
    assert len(backward.ops(ops.Atomic)) == (rows > 500)
    assert {product.result.shape for product in backward.ops(ops.Mma)} == {
        (tile, tile),
        (tile, 64),
        (64, tile),
    } or is_transposed


def test_default_padding_is_absent_from_derivatives_too(run_natively):
    @ct.kernel
    def kernel(x, out, ranked):
        row = ct.load(x, (ct.bid(0), 0), (1, 8))
        weights = ct.exp(row - ct.max(row))
        ct.store(out, (ct.bid(0), 0), weights / ct.sum(weights))
        ct.store(ranked, (ct.bid(0), 0), ct.cumsum(ct.exp(ct.sort(row)), 1))

    def reference(x):
        return softmax(x), np.exp(np.sort(x)).cumsum(1)

    check(run_natively, kernel, 3, (normal(3, 5), blank(3, 5), blank(3, 5)), reference, inputs=(0,), outputs=(1, 2))


def test_complex_arrays_are_differentiated_as_pairs_of_reals(run_natively):
    @ct.kernel
    def kernel(x, y, out, factor):
        tile = ct.load(x.slice(0, 1, 4), (ct.bid(0), 0), (1, 4), padding_mode=ZERO)
        ct.scatter(out, (ct.bid(0), ct.arange(4)[None]), ct.exp(tile) * ct.conj(ct.gather(y, ct.arange(4))) * factor)

    x, y, u, v, w = (normal(*shape) + 1j * normal(*shape) for shape in ((4, 4), (4,), (4, 4), (4,), (3, 4)))
    launch, slope = Differentiated(run_natively, kernel, 3, (x.T, y, np.zeros_like(w), 2j), [2]), np.exp(x.T[1:]) * 2j
    np.testing.assert_allclose(launch.jvp({0: u, 1: v})[2], slope * (u[1:] * y.conj() + v.conj()))
    gradients = launch.vjp({2: w}, [0, 1])
    np.testing.assert_allclose(gradients[0], np.vstack([np.zeros(4), w * slope.conj() * y]))
    np.testing.assert_allclose(gradients[1], (w.conj() * slope).sum(0))


def test_the_many_blocks_of_a_batch_of_small_products_are_listed_in_linear_time(run_natively):
    @ct.kernel
    def batched(a, b, c):
        j, n, total = ct.bid(0), ct.bid(1), ct.zeros((1, 2, 2), a.dtype)
        for k in range(ct.cdiv(a.shape[2], 2)):
            left, right = ct.load(a, (n, 0, k), (1, 2, 2)), ct.load(b, (n, k, j), (1, 2, 2))
            total = ct.mma(left.reshape((2, 2)), right.reshape((2, 2)), total.reshape((2, 2)))[None]
        ct.store(c, (n, 0, j), total)

    args = normal(600, 2, 5), normal(600, 5, 4), blank(600, 2, 4)
    backward = check(run_natively, batched, (2, 600), args, np.matmul, inputs=(0, 1), outputs=(2,))
    assert [atomic.result.dtype for atomic in backward.ops(ops.Atomic)] == [ct.int32]


def test_tiles_that_a_block_and_its_counter_index_are_stored_whatever_the_trip_count():
    @ct.kernel
    def kernel(x, counts, out):
        for j in range(ct.load(counts, ct.bid(0), ())):
            ct.store(out, (ct.bid(0), j), ct.sin(ct.load(x, (ct.bid(0), j), (1, 2))))

    args, is_reached = (normal(2, 6), np.int32([1, 3]), blank(2, 6)), np.arange(6) < [[2], [6]]
    backward = check(on_cpu, kernel, 2, args, lambda x: np.sin(x) * is_reached, inputs=(0,), outputs=(2,))
    assert (backward.names, backward.ops(ops.Atomic)) == (["kernel_vjp"], [])


def test_a_single_element_joins_the_tile_that_covers_it():
    @ct.kernel
    def kernel(x, picks, out):
        picked = ct.gather(x, (ct.bid(0), ct.load(picks, ct.bid(0), ())))
        ct.store(out, ct.bid(0), picked * ct.sum(ct.exp(ct.load(x, (ct.bid(0), 0), (1, 8)))))

    def reference(x):
        return np.float64([x[0, 4], 0, 0]) * np.exp(x).sum(1)

    args = normal(3, 5), np.int32([4, 6, -1]), blank(3)
    backward = check(on_cpu, kernel, 3, args, reference, inputs=(0,), outputs=(2,))
    assert (len(backward.ops(ops.Store)), backward.ops(ops.Scatter | ops.Atomic)) == (1, [])


@pytest.mark.parametrize("by_counter", [True, False])
def test_an_offset_whose_step_grows(by_counter):
    @ct.kernel
    def kernel(x, out):
        step, offset = 0, 0
        for j in range(len(x)):
            ct.store(out, offset, ct.sin(ct.load(x, j, ())))
            step, offset = step + 1, offset + (j if by_counter else step)

    def reference(x):
        return np.float64([*np.sin(x[1:3]), 0, np.sin(x[3]), *[0] * 8])

    check(on_cpu, kernel, 1, (normal(4), blank(12)), reference, inputs=(0,), outputs=(1,))


def test_a_product_whose_grid_is_unknown_sums_the_terms_of_all_blocks(monkeypatch):
    """As for a weight of a fixed shape under a symbolic batch size."""

    @ct.kernel
    def kernel(a, b, c):
        total = ct.zeros((2, 4), a.dtype)
        for k in range(ct.cdiv(b.shape[0], 4)):
            total = ct.mma(ct.load(a, (ct.bid(0), k), (2, 4)), ct.load(b, (k, 0), (4, 4)), total)
        ct.store(c, (ct.bid(0), 0), total)

    monkeypatch.setattr(Sizes, "grid", None)
    check(on_cpu, kernel, 9, (normal(18, 8), normal(8, 4), blank(18, 4)), np.matmul, inputs=(0, 1), outputs=(2,))


def test_the_tiles_of_a_product_are_not_widened_if_a_branch_uses_the_counter():
    @ct.kernel
    def kernel(a, b, c, is_banked: bool):
        total = ct.zeros((4, 4), a.dtype)
        for k in range(ct.cdiv(a.shape[1], 4)):
            right = ct.load(b, (k // 2 if is_banked else 0, k, ct.bid(0)), (1, 4, 4)).reshape((4, 4))
            total = ct.mma(ct.load(a, (0, k), (4, 4)), right, total)
        ct.store(c, (0, ct.bid(0)), total)

    b = normal(2, 16, 8)
    args = normal(4, 16), b, blank(4, 8), True
    check(on_cpu, kernel, 2, args, lambda a: a @ np.vstack([b[0, :8], b[1, 8:]]), inputs=(0,), outputs=(2,))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_an_array_that_is_updated_at_two_positions_is_one_array(dtype):
    """PyTorch counts both as updated if the kernel writes either."""

    @ct.kernel
    def kernel(target, source: ct.IndexedWithInt64):
        ct.store(target, 0, ct.load(source, 0, 4) * ct.load(source, 0, 4))

    x = np.arange(4).astype(dtype)
    launch, ones = Differentiated(on_cpu, kernel, 1, (x, x), [0, 1]), np.ones_like(x)
    np.testing.assert_array_equal(list(launch.jvp({0: ones, 1: ones}).values()), [2 * x, 2 * x])
    np.testing.assert_array_equal(sum(launch.vjp({1: ones}, [0, 1]).values()), 2 * x)
    np.testing.assert_array_equal(sum(launch.vjp({0: ones, 1: 2 * ones}, [0, 1]).values()), 6 * x)


@pytest.mark.parametrize("place", [0, 1])
def test_a_list_that_holds_the_array_that_is_updated(place):
    @ct.kernel
    def kernel(terms, total):
        result = ct.zeros(4, total.dtype)
        for i in range(len(terms)):
            result += ct.sin(ct.load(terms[i], 0, 4)) * (i + 1)
        ct.store(total, 0, result)

    def reference(*terms):
        return sum(np.sin(term) * (i + 1) for i, term in enumerate(terms))

    terms, inputs = [normal(4) for _ in range(3)], [3 if i == place else i for i in range(3)]
    check(on_cpu, kernel, 1, (terms, terms[place]), reference, inputs=inputs, outputs=(3,))


# Several values for one element


@ct.kernel
def scattered(x, places, out, is_atomic: ct.Constant[bool] = False):
    at, values = ct.load(places, (ct.bid(0), 0), (4, 32)), ct.sin(ct.load(x, (ct.bid(0), 0), (4, 32)))
    if is_atomic:
        ct.atomic_xchg(out, at, values, mask=at != 1)
    else:
        ct.scatter(out, at, values, mask=at != 1)


def in_row_major_order(places):
    def reference(x, out):
        out = out.copy()
        for place, value in zip(places.flat, np.sin(x).flat, strict=True):
            if place != 1 and place < len(out):
                out[place] = value
        return out

    return reference


@pytest.mark.parametrize("is_atomic", [False, True])
@pytest.mark.parametrize(("backend", "blocks"), [("cpu", 1), ("interpreter", 3)])
def test_on_the_cpu_the_value_that_landed_gets_the_gradient(backend, blocks, is_atomic):
    def run(kernel, grid, *args):
        ct.launch(None, grid, kernel.replace_hints(backend=backend), args)

    places = np.random.default_rng(0).integers(0, 50, (4 * blocks, 32), np.int32)
    x, old, reference = normal(*places.shape), normal(45), in_row_major_order(places)
    run(scattered, blocks, x, places, out := old.copy(), is_atomic)
    np.testing.assert_allclose(out, reference(x, old))
    check(run, scattered, blocks, (x, places, old, is_atomic), reference, inputs=(0, 2), outputs=(2,))


def test_the_value_that_landed_gets_the_second_derivative():
    def loss(x):
        out = ct.call(1, scattered, (x, np.zeros((4, 32), np.int32), ct.Output(1, x.dtype, 0)))
        return (out * out).sum()

    x, is_last = normal(4, 32), np.arange(128).reshape(4, 32) == 127
    np.testing.assert_allclose(ct.grad(lambda x: ct.grad(loss)(x).sum())(x), 2 * np.cos(2 * x) * is_last)
    np.testing.assert_allclose(ct.jvp(ct.grad(loss), (x,), (np.ones_like(x),))[1], 2 * np.cos(2 * x) * is_last)


def test_a_later_statement_or_iteration_takes_the_gradient_on_any_device(run_natively):
    @ct.kernel
    def kernel(x, places, out):
        for i in range(len(places)):
            ct.store(out, ct.load(places, i, ()), ct.sin(ct.load(x, i, 4)))
        ct.scatter(out, ct.arange(2, step=4), ct.load(x, 0, 2) ** 2)

    def reference(x):
        return np.concatenate([x[:1] ** 2, np.sin(x[13:]), x[1:2] ** 2, np.sin(x[9:12])])

    with ct.checked_execution():
        args = normal(16), np.int32([0, 1, 1, 0]), blank(8)
        check(run_natively, kernel, 1, args, reference, inputs=(0,), outputs=(2,))


@pytest.mark.parametrize("is_atomic", [False, True])
def test_checked_execution_reports_a_gradient_that_a_gpu_may_misplace(is_atomic):
    x, places = normal(4, 32), np.arange(128, dtype=np.int32).reshape(4, 32)
    places[0, :4], x[0, 2:4] = [1, 1, 2, 2], 0.5  # two are masked, and two are equal
    launch, ones = Differentiated(on_cpu, scattered, 1, (x, places, blank(100), is_atomic), [2]), np.ones(100)
    with ct.checked_execution():
        assert launch.vjp({2: ones}, [0])[0][0, :4].tolist() == [0, 0, 0, pytest.approx(np.cos(0.5))]
        x[0, 2] = 0.25
        for derivative in (lambda: launch.vjp({2: ones}, [0]), lambda: launch.jvp({0: x})):
            with pytest.raises(ct.KernelFault, match="different values are written to one element"):
                derivative()


def test_checked_execution_reports_blocks_that_exchange_one_element():
    places = np.tile(np.arange(128, dtype=np.int32).reshape(4, 32), (2, 1))
    launch = Differentiated(on_cpu, scattered, 2, (normal(8, 32), places, blank(128), True), [2])
    with ct.checked_execution(), pytest.raises(ct.KernelFault) as caught:
        launch.vjp({2: np.ones(128)}, [0])
    assert caught.value.kind == "race"


def test_only_the_cpu_pays_for_the_order_of_lanes(monkeypatch):
    def takes():
        args = normal(4, 32), np.zeros((4, 32), np.int32), ct.Output(1, np.float64, 0)
        programs = (k.build_ir(k.constraints_for(a)) for _, k, a in ct.derived_launches(1, scattered, args))
        return [op for program in programs for op in program.body.walk() if isinstance(op, ops.Take)]

    assert takes()
    monkeypatch.setattr(calls, "KernelCall", functools.partial(calls.KernelCall, gpu=0))
    assert not takes()
