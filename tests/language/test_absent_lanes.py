"""Default padding takes no part in reductions, scans, sorts or products."""

import contextlib
import math

import numpy as np
import pytest
from scipy import linalg

import cutile as ct
from tests.language.absent_lanes import check, folded, normal, tile

Int, f32 = ct.Constant[int], ct.float32


def softmax(t):
    e = ct.exp(t - ct.max(t, 1, keepdims=True))
    return e / ct.sum(e, 1, keepdims=True)


def test_reductions_scans_and_sorts(run):
    x = -np.abs(normal(5, 11)) - 1
    e = np.exp(x)
    check(run, (x,), [
        (lambda x: softmax(tile(x)), e / e.sum(1, keepdims=True)),
        (lambda x: ct.max(tile(x)), x.max()),
        (lambda x: ct.min(ct.sum(tile(x) + 9, 1)), (x + 9).sum(1).min()),
        (lambda x: ct.prod(tile(x), 0), x.prod(0)),
        (lambda x: ct.argmax(tile(x), 1), x.argmax(1)),
        (lambda x: ct.cumsum(tile(x) + 1, 1, reverse=True), (x + 1)[:, ::-1].cumsum(1)[:, ::-1]),
        (lambda x: ct.reduce(tile(x), 1, ct.maximum, -math.inf), x.max(1)),
        (lambda x: ct.sort(tile(x), 0, descending=True), -np.sort(-x, 0)),
        (lambda x: ct.topk(tile(x)[0], 3)[1], np.argsort(-x[0])[:3]),
        (lambda x: ct.sum(ct.sort(ct.flip(tile(x)[0])) + 1), (x[0] + 1).sum()),
    ])  # fmt: skip


def test_absence_follows_the_lanes(run):
    x, ids = -np.abs(normal(5, 11)) - 1, np.int32([3, 1, 4])
    check(run, (x, ids), [
        (lambda x, _: ct.max(tile(x).T, 0), x.max(1)),
        (lambda x, _: ct.max(ct.max(tile(x).reshape((8, 8, 2)), 2), 1), x.max(1)),
        (lambda x, _: ct.max(ct.cat((tile(x), tile(x) - 1), 1), 1), x.max(1)),
        (lambda x, _: ct.max(tile(x)[:, 3:], 1), x[:, 3:].max(1)),
        (lambda x, _: ct.max(ct.roll(tile(x), 7, 1), 1), x.max(1)),
        (lambda x, _: ct.max(ct.load(x, (0, 0), (8, 6), offset=(0, -2)), 1), x[:, :4].max(1)),
        (lambda x, ids: ct.sum(ct.gather(x, (0, ct.load(ids, 0, 8)))), x[0, ids].sum()),
        (lambda x, ids: ct.max(ct.load_advanced_indexing(x, (ct.load(ids, 0, 4), ct.Slice(2, 16)))), x[ids, 2:].max()),
        (lambda x, _: ct.max(tile(x) if ct.bid(0) == 0 else ct.zeros((8, 16), f32)), x.max()),
        (lambda x, _: ct.sum(tile(x) if ct.bid(0) == 1 else ct.ones((8, 16), f32)), 128),
    ])  # fmt: skip


def test_padding_that_was_chosen_takes_part(run):
    x = -np.abs(normal(8, 11)) - 1
    check(run, (x,), [
        (lambda x: ct.max(ct.load(x, (0, 0), (8, 16), padding_mode=ct.PaddingMode.ZERO)), 0),
        (lambda x: ct.sum(ct.where(ct.arange(16) < 11, tile(x), 7), 1), x.sum(1) + 35),
        (lambda x: ct.sum(ct.where((ct.arange(16) < 11) & (tile(x) < 0), 0, 1)), 40),
        (lambda x: ct.max(ct.gather(x, (0, ct.arange(16)))), 0),
    ])  # fmt: skip


@ct.kernel
def attention(q, k, v, out, tm: Int, tn: Int, dim: Int, causal: ct.Constant[bool]):
    i = ct.bid(0)
    query, top = ct.load(q, (i, 0), (tm, dim)), ct.full((tm, 1), -math.inf, f32)
    total, result = ct.zeros((tm, 1), f32), ct.zeros((tm, dim), f32)
    for j in range(ct.cdiv(k.shape[0], tn)):
        scores = ct.mma(query, ct.load(k, (j, 0), (tn, dim)).T, ct.zeros((tm, tn), f32))
        if causal and (j + 1) * tn > i * tm:
            scores = ct.where(i * tm + ct.arange(tm)[:, None] >= j * tn + ct.arange(tn), scores, -math.inf)
        new_top = ct.maximum(top, ct.max(scores, 1, keepdims=True))
        weights, fade = ct.exp(scores - new_top), ct.exp(top - new_top)
        total, top = total * fade + ct.sum(weights, 1, keepdims=True), new_top
        result = ct.mma(weights.astype(v.dtype), ct.load(v, (j, 0), (tn, dim)), result * fade)
    ct.store(out, (i, 0), result / total)


@pytest.mark.parametrize(("dim", "causal"), [(32, True), (48, False)])
def test_plain_attention_is_right_at_a_ragged_length(run, dim, causal):
    q, k = np.abs(normal(100, dim, dtype=np.float16)), -np.abs(normal(75, dim, dtype=np.float16))
    v, out = normal(75, dim, dtype=np.float16), np.zeros((100, dim), np.float32)
    with ct.checked_execution():
        run(attention, 2, q, k, v, out, 64, 32, dim, causal)
    weights = np.exp(q.astype(float) @ k.T) * (np.tri(100, 75) if causal else 1)
    np.testing.assert_allclose(out, weights / weights.sum(1, keepdims=True) @ v, atol=3e-3)


def test_other_uses_see_zero_and_are_reported(monkeypatch):
    @ct.kernel
    def shifted(x, out):
        ct.store(out, 0, ct.load(x, 0, 4) + 1)

    monkeypatch.delenv("CUTILE_CHECKED", raising=False)
    x, out = np.float32([5, 2]), np.zeros(4, np.float32)
    ct.launch(None, 1, shifted, (x, out))
    assert out.tolist() == [6, 3, 1, 1]
    with ct.checked_execution(), pytest.raises(ct.KernelFault, match="padding"):
        ct.launch(None, 1, shifted, (x, out))


def test_statistics_solvers_and_transforms_leave_absent_lanes_out(run):
    @ct.kernel
    def kernel(a, z, out):
        matrix, row = ct.load(a, (0, 0), (8, 8)), ct.load(z, 0, 8)
        results = (
            matrix.mean(0) + matrix.var() + matrix.all(1),
            ct.solve_triangular(ct.cholesky(matrix), matrix[0]),
            ct.fft(row) + row.prod() + row.std(),
            ct.searchsorted(ct.sort(matrix[0]), ct.arange(8)),
        )
        for i, result in enumerate(results):
            ct.store(out, (i, 0), result[None])

    a, z, out = 1 + 4 * np.eye(5), np.exp(1j * np.arange(5)), np.zeros((4, 5), complex)
    run(kernel, (1,), a, z, out)
    expected = (
        a.mean(0) + a.var() + 1,
        np.linalg.solve(np.linalg.cholesky(a), a[0]),
        np.fft.fft(z, 8)[:5] + z.prod() + z.std(),
        np.searchsorted(np.sort(a[0]), np.arange(5)),
    )
    np.testing.assert_allclose(out, expected, atol=1e-13)


def test_a_sort_carries_no_masks_and_its_absent_rows_stay_absent(run):
    @ct.kernel
    def least_ranks(x, out):
        ct.store(out, 0, ct.min(ct.argsort(ct.load(x, (0, 0), (4, 64))), 0))

    x, out = -np.tile(np.arange(64, dtype=np.float32), (3, 1)), np.zeros(64, np.int32)
    (loop,) = (line for line in least_ranks.inspect((x, out)).ir.splitlines() if "= for " in line)
    assert "bool_" not in loop
    run(least_ranks, 1, x, out)
    np.testing.assert_array_equal(out, np.arange(64)[::-1])


def test_a_result_that_ignores_its_operands_value_is_absent_all_the_same(run):
    x = normal(5, 11)
    functions = (
        lambda t: np.ones_like(t).sum() + np.full_like(t, 2).prod(0).sum() + (t.imag + 1).sum(),
        lambda t: (t.astype(np.int32) ** 0).sum() + np.isfinite(t.astype(np.int32)).sum(),
        lambda t: np.cumulative_prod(t, axis=1, include_initial=True).sum(0).mean(),
        lambda t: np.triu(t + 1).mean() + np.tril(t).std() + np.diag(t[0]).mean(),
    )
    check(run, (x,), [(lambda x, function=function: function(tile(x)), function(x)) for function in functions])


BINARY = {f for f in vars(np).values() if isinstance(f, np.ufunc) and (f.nin, f.nout, f.signature) == (2, 1, None)}
SETTLED_BY_ONE_OPERAND = {np.logical_and, np.logical_or}


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex64])
def test_no_value_of_one_operand_makes_the_others_absent_lanes_present(dtype):
    """Functions that are written with `where` might, as in `x ** 0` or `nextafter(x, nan)`."""

    def count(ragged, special, counts):
        x, y = ct.load(ragged, (0, 0), (8, 4)), ct.load(special, 0, 8)[:, None]
        results = function(x, y), function(y, x)
        for i, result in ct.static_iter(enumerate(results)):
            ct.store(counts, i, ct.sum(ct.where(result == result, 1, 1)))

    ragged, counts, tried = np.ones((8, 3), dtype), np.zeros(2, np.int32), set()
    special = np.array(
        [0, 1, -1, 2, *([-2, 3, 31, 32] if dtype is np.int32 else [-0.0, np.inf, -np.inf, np.nan])], dtype
    )
    for function in BINARY - SETTLED_BY_ONE_OPERAND | {np.isclose}:
        with contextlib.suppress(ct.TileTypeError, ct.UnsupportedCallError):  # kernels lack it, for this dtype
            ct.launch(None, 1, ct.kernel(count, backend="interpreter"), (ragged, special, counts))
            assert counts.tolist() == [24, 24], function
            tried.add(function)
    assert {np.power, np.isclose} < tried


def test_statistics_slopes_and_solvers_end_at_the_edge(run):
    x = normal(5, 11)
    functions = (
        lambda t: np.gradient(t, axis=1) + np.quantile(t, 0.3, 0) + np.trapezoid(t[0]),
        lambda t: np.linalg.det(np.cov(t)) + np.linalg.solve(np.cov(t), t[:, 0]),
    )
    check(run, (x,), [(lambda x, function=function: function(tile(x)), function(x)) for function in functions])


def test_diagonals_grids_and_coefficients_end_at_the_edge(run):
    x = normal(5, 11)
    functions = (
        lambda t: np.trace(np.exp(t)) + np.trace(np.exp(t.T)) + np.diagonal(t.T + 9, 1).min() + np.diag(t.T).mean(),
        lambda t: np.meshgrid(t[0], t[:, 0])[0].sum() + np.broadcast_arrays(t[:, :1], t[0])[0].sum(),
        lambda t: np.polyval(t[:, 0] + 1, t) + np.polyval(t[::-1, 0] + 1, t) + np.polyval(t, 0.5),
    )
    check(run, (x,), [(lambda x, function=function: function(tile(x)), function(x)) for function in functions])


def test_the_extremum_of_nothing_but_nans_is_nan(run):
    x = normal(5, 11)
    x[1], x[:, 3] = np.nan, np.nan
    check(run, (x,), [
        (lambda x: np.nanmax(tile(x), 1), np.fmax.reduce(x, 1)),
        (lambda x: np.nanmean(np.nanmin(tile(x), 0)), np.nanmean(np.fmin.reduce(x, 0))),
        (lambda x: np.isnan(np.nanmin(tile(x), 1)).sum(), 1),
    ])  # fmt: skip


def test_no_absent_lane_beats_a_nan(run):
    x, nans = normal(5, 11), np.full(37, np.nan, np.float32)
    x[1], x[:, 3] = np.nan, np.nan
    check(run, (x, nans), [
        (lambda x, _: ct.max(tile(x), 1), np.fmax.reduce(x, 1)),
        (lambda x, _: ct.min(tile(x).astype(ct.float16), 0), np.fmin.reduce(x.astype(np.float16), 0)),
        (lambda x, _: ct.max(ct.flip(tile(x), 1), 1), np.fmax.reduce(x, 1)),
        (lambda x, _: ct.max(ct.where(ct.arange(16) < 9, tile(x), math.nan), 1), np.fmax.reduce(x[:, :9], 1)),
        (lambda x, _: ct.max(ct.load(x, (0, 0), (8, 16), offset=(0, -2)), 1), np.fmax.reduce(x, 1)),
        (lambda x, _: ct.scan(tile(x), 1, ct.maximum, -math.inf, reverse=True)[:, 0], np.fmax.reduce(x, 1)),
        (lambda x, _: ct.argmax(tile(x), 1)[1], 0),
        (lambda _, nans: ct.max(ct.load(nans, 0, 64).reshape(8, 8)), np.nan),
        (lambda _, nans: folded(nans, ct.maximum, math.nan, False), nans[:16]),
        (lambda _, nans: folded(nans, ct.minimum, math.nan, True), nans[:16]),
    ])  # fmt: skip


def test_the_extremum_of_no_lanes_is_its_identity(run):
    @ct.kernel
    def extrema(x, out):
        i = ct.bid(0)
        ct.store(out, (i, 0), ct.max(ct.load(x, i, 8)))
        ct.store(out, (i, 1), ct.min(ct.load(x, 0, 8, offset=-8 * i)))

    run(extrema, 2, np.float32([-3, -2, -4]), out := np.zeros((2, 2), np.float32))
    assert out.tolist() == [[-2, -4], [-np.inf, np.inf]]


def test_a_ragged_softmax_reduces_no_mask():
    @ct.kernel
    def kernel(x):
        ct.store(x, (0, 0), softmax(tile(x)))

    assert kernel.inspect((normal(5, 11),)).ir.count("= reduce") == 2


def test_numpys_solvers_leave_absent_rows_absent(run):
    def matrix(a):
        return ct.load(a, (0, 0), (4, 4))

    a = np.float32([[4, 1, 2], [1, 5, 1], [2, 1, 6]])
    functions = (
        lambda a: np.trace(np.linalg.inv(a)) + np.linalg.inv(a).mean(),
        lambda a: np.linalg.solve(a, np.ones(len(a))).min() + np.linalg.solve(a, a[:, :2]).mean(),
        lambda a: np.diag(np.linalg.cholesky(a)).sum() + linalg.cholesky(a).mean(),
        lambda a: linalg.cho_solve(linalg.cho_factor(a), a[0] + 1).mean() + linalg.solve_triangular(a, a).mean(),
    )
    check(run, (a,), [(lambda a, function=function: function(matrix(a)), function(a)) for function in functions])


def test_slopes_start_at_the_first_lane_that_is_present(run):
    x = normal(7)
    check(run, (x,), [
        (lambda x: np.gradient(ct.load(x, 0, 6, offset=-1))[1:5], np.gradient(x)[:4]),
        (lambda x: np.gradient(ct.load(x, 0, 8)[::-1], np.arange(8) ** 2)[1:], np.gradient(x[::-1], np.r_[1:8] ** 2)),
    ])  # fmt: skip


def test_both_parts_of_a_complex_tile_are_absent(run):
    x = normal(5, 11)
    check(run, (x,), [
        (lambda x: (tile(x) + 1j).sum().imag, x.size),
        (lambda x: (2 + 1j * tile(x)).sum().real, 2 * x.size),
        (lambda x: (1j * tile(x)).mean().imag, x.mean()),
        (lambda x: ct.complex(3.0, tile(x)).cumsum(1).real[:5, -1], np.full(5, 33)),
        (lambda x: ((tile(x) + 1j) @ ct.ones((16, 2), f32)).imag[:5], np.full((5, 2), 11)),
    ])  # fmt: skip
