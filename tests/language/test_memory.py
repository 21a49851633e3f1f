"""Loads and stores, views, gathers and scatters, and lists of arrays."""

import numpy as np
from numpy.testing import assert_array_equal

import cutile as ct

X = np.arange(60, dtype=np.float32).reshape(6, 10)
PADDED = np.pad(X, (0, 10))
ZERO = ct.PaddingMode.ZERO


def read(run, array, cases):
    """Each case is a function of the array, and the tile that it must give."""
    functions, expected = zip(*cases, strict=True)

    @ct.kernel
    def kernel(x, outputs):
        for i in ct.static_iter(range(len(functions))):
            ct.store(outputs[i], ct.static_eval((0,) * outputs[i].ndim), functions[i](x))

    outputs = tuple(np.full(np.shape(want), -99, np.float32) for want in expected)
    run(kernel, (1,), array, outputs)
    for function, got, want in zip(functions, outputs, expected, strict=True):
        assert_array_equal(got, want, err_msg=f"the case at line {function.__code__.co_firstlineno}")


def written(run, array, cases):
    """Each case is a function that writes to a copy of the array, a subscript, and what must change there."""
    functions = tuple(function for function, _, _ in cases)

    @ct.kernel
    def kernel(copies):
        for i in ct.static_iter(range(len(functions))):
            functions[i](copies[i])

    copies = tuple(array.copy() for _ in cases)
    run(kernel, (1,), copies)
    for got, (function, key, value) in zip(copies, cases, strict=True):
        want = array.copy()
        want[key] = value
        assert_array_equal(got, want, err_msg=f"the case at line {function.__code__.co_firstlineno}")


def test_loads(run):
    one = np.int32(1)
    cases = [
        (lambda x: ct.load(x, (1, 2), (4, 4), padding_mode=ZERO), PADDED[4:8, 8:12]),
        (lambda x: ct.load(x, (0, 1), (1, 8), padding_mode="NEG_INF"), [[8, 9] + [-np.inf] * 6]),
        (lambda x: ct.load(x, (1, 0), (8, 2), order="F", padding_mode=ZERO), PADDED.T[8:16, :2]),
        (lambda x: ct.load(x, (ct.int8(5), ct.int64(9)), (), memory_order="ACQUIRE", memory_scope="DEVICE"), 59),
        (lambda x: ct.load(x, (0, one), (2, 4), check_bounds=False, latency=3, allow_tma=False), X[:2, 4:8]),
        (
            lambda x: ct.load(x.slice(1, ct.bid(0) + 3, 6).slice(0, 2, 5), (0, 0), (4, 4), padding_mode=ZERO),
            np.pad(X[2:5, 3:6], (0, 1)),
        ),
        (lambda x: x.tiled_view((2, 4), traversal_steps=(1, 7), padding_mode=ZERO).load((3, 1)), PADDED[3:5, 7:11]),
        (lambda x: x.tiled_view(()).load((2, 3)), 23),
        (lambda x: x.tiled_view((2, 4), traversal_steps=(5, 3)).num_tiles(1), 4),
        (lambda x: ct.num_tiles(x, 0, (4, 1), order=(1, 0)), 3),
        (
            lambda x: ct.load(ct.Array.from_foreign(x.foreign_pointer, (x.shape[0],), (ct.int64(11),)), 0, 4),
            X.diagonal()[:4],
        ),
    ]
    read(run, X, cases)


def test_gathers(run):
    cases = [
        (lambda x: ct.gather(x, (ct.arange(4, start=-1, step=3), 2), padding_value=-1), [-1, 22, 52, -1]),
        (lambda x: ct.gather(x, (ct.arange(2, dtype=ct.uint8)[:, None], ct.arange(4, dtype=ct.int64))), X[:2, :4]),
        (lambda x: ct.gather(x, (1, ct.arange(4)), mask=ct.arange(4) < 2, padding_value=ct.arange(4)), [10, 11, 2, 3]),
        (lambda x: ct.gather(x, (6, 0), padding_value=0.5), 0.5),
        (
            lambda x: ct.load_advanced_indexing(x, (ct.arange(4, step=2), ct.Slice(7, 4)), padding_mode=ZERO),
            PADDED[:8:2, 7:11],
        ),
        (lambda x: x.slice(0, 1, 6).get_raw_memory().load_offset(ct.arange(4, step=15)), [10, 25, 40, 55]),
    ]
    read(run, X, cases)


def test_stores_and_scatters(run):
    cases = [
        (lambda x: ct.store(x, (1, 2), ct.full((4, 4), -1, ct.int8)), np.s_[4:, 8:], -1),
        (lambda x: ct.store(x, (3, 1), ct.arange(2)[None], order="F"), np.s_[2:4, 3], [0, 1]),
        (lambda x: ct.store(x, (1, 2), -1.5, memory_order="RELEASE", memory_scope="SYS"), (1, 2), -1.5),
        (lambda x: ct.store(x.slice(1, 3, 5), (0, 0), ct.zeros((2, 8), ct.float16)), np.s_[:2, 3:5], 0),
        (lambda x: x.tiled_view((2, 2), traversal_steps=(3, 3)).store((1, 2), -1), np.s_[3:5, 6:8], -1),
        (lambda x: ct.scatter(x, (ct.arange(8) - 1, 4), -1, mask=ct.arange(8) != 2), ([0, 2, 3, 4, 5], 4), -1),
        (
            lambda x: ct.store_advanced_indexing(x, (ct.Slice(5, 2), ct.arange(2, step=9)), ct.zeros((2, 2), ct.int32)),
            (5, [0, 9]),
            0,
        ),
        (lambda x: x.get_raw_memory().store_offset(ct.arange(2, step=11), -1, mask=True), ([0, 1], [0, 1]), -1),
    ]
    written(run, X, cases)


def test_arrays_of_rank_zero(run):
    @ct.kernel
    def kernel(x, y):
        ct.store(y, (), ct.load(x, (), ()) + ct.gather(x, ()))
        ct.atomic_add(y, (), 1)

    y = np.zeros((), np.int32)
    run(kernel, (1,), np.array(20, np.int32), y)
    assert y == 41


def test_lists_and_arrays_pass_through_control_flow(run):
    @ct.kernel
    def kernel(arrays, fallback, out):
        longest = fallback
        for i in range(len(arrays)):
            if arrays[i].shape[0] > longest.shape[0]:
                longest = arrays[i]
        view = longest.tiled_view(8, padding_mode=ZERO) if ct.bid(0) else fallback.tiled_view(8, padding_mode=ZERO)
        ct.store(out, (ct.bid(0), 0), view.load(0)[None])

    out = np.zeros((2, 8), np.float32)
    run(kernel, (2,), [X[0, :3].copy(), X[:, 1].copy(), X[1, :4].copy()], X[5, :1].copy(), out)
    assert_array_equal(out, [[50] + [0] * 7, PADDED[:8, 1]])


def test_a_view_of_single_elements_takes_a_step_for_each_axis(run):
    @ct.kernel
    def pick(table):
        view = table.tiled_view((), traversal_steps=(3, 2))
        view.store((0, 1), view.load((1, 2)) + view.num_tiles(0))
        view.atomic_store_add((2, 1), 100)

    table = np.arange(64, dtype=np.int32).reshape(8, 8)
    run(pick, (1,), table)
    assert (table[0, 2], table[6, 2]) == (28 + 3, 150)
