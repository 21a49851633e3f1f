import numpy as np

import cutile as ct
from tests.language.support import check


def stable_order(x, axis=-1):
    return np.argsort(x, axis, kind="stable").astype(np.int32)


def test_sorting_integers(run):
    x = np.random.default_rng(0).integers(-20, 20, (4, 32)).astype(np.int32)  # with many ties
    cases = [
        (lambda x: ct.sort(x), np.sort(x)),
        (lambda x: ct.sort(x.astype(ct.uint64), 0, descending=True), np.sort(x.astype(np.uint64), 0)[::-1]),
        (lambda x: ct.sort(x > 0, 0), np.sort(x > 0, 0)),
        (lambda x: ct.argsort(x, descending=True), stable_order(-x)),
        (lambda x: ct.argsort(x[None], 0), np.zeros((1, 4, 32), np.int32)),
        (lambda x: ct.topk(x, 4)[1], stable_order(-x)[:, :4]),
        (lambda x: ct.topk(x, 1, 0, largest=False)[0], x.min(0, keepdims=True)),
    ]
    check(run, (x,), cases)


def test_sorting_floats(run):
    x = np.float32([2.5, -np.nan, -np.inf, 0.0, np.inf, -0.0, np.nan, -1e-40])
    cases = [
        (lambda x: ct.sort(x), np.sort(x)),
        (lambda x: ct.sort(x.astype(ct.float16), descending=True), np.sort(x.astype(np.float16))[::-1]),
        (lambda x: ct.argsort(x.astype(ct.float64)), np.int32([2, 7, 5, 3, 0, 4, 1, 6])),
        (lambda x: ct.topk(x, 2, largest=False)[0], np.sort(x)[:2]),
    ]
    check(run, (x,), cases)


def test_top_of_a_long_vector(run):
    x = np.random.default_rng(0).standard_normal(512, np.float32)
    check(run, (x,), [(lambda x: ct.topk(x, 8)[1], stable_order(-x)[:8])])


def test_long_rows_are_sorted_by_a_loop(run):
    x = np.random.default_rng(0).integers(-99, 99, (2, 512)).astype(np.float32)
    x[0, :3] = np.nan, np.inf, -np.inf
    cases = [
        (lambda x: ct.sort(x), np.sort(x)),
        (lambda x: ct.argsort(x[1], descending=True), stable_order(-x[1])),
        (lambda x: ct.topk(x, 64, largest=False)[1], stable_order(x)[:, :64]),
    ]
    check(run, (x,), cases)
