"""Blocks that run in lockstep give, bit for bit, what they give one after another."""

import numpy as np
import pytest

import cutile as ct
from cutile.backends.interpreter import lockstep

BLOCKS = lockstep.MAX_BLOCKS + 3


def rows(x, out):
    tile = ct.load(x, (ct.bid(0), 0), (2, 256), padding_mode="NEG_INF")
    e = ct.exp(tile - ct.max(tile, axis=1, keepdims=True))
    ct.store(out, (ct.bid(0), 0), e / ct.sum(e, axis=1, keepdims=True) + ct.sum(e, axis=0) + ct.num_blocks(0))


def columns(x, out):
    i, j = ct.bid(0), ct.bid(1)
    tile = ct.load(x, (j, i), (32, 2), padding_mode="ZERO")
    joined = ct.cat((ct.cumsum(tile, 0, reverse=True), tile * i + ct.argmax(tile)), 0)
    ct.store(out, (i, j), joined.transpose())


def same_tile(x, out):
    ct.store(out, (0, ct.bid(0)), ct.load(x, (1, 1), (4, 2)))


def indexed(x, out):
    lanes = ct.arange(8, dtype=ct.int32)
    found = ct.gather(x, (ct.bid(0) * 3 - 2, lanes), mask=lanes != ct.bid(0), padding_value=ct.bid(0))
    ct.scatter(out, (lanes, ct.bid(0)), found)


def shifted(x, out):
    ct.store(out, (ct.bid(0) + 1, 0), ct.load(x, (ct.bid(0), 0), (1, 8)))


def diagonal(x, out):
    ct.store(out, (ct.bid(0), ct.bid(0)), 1)


def with_gaps(x, out):
    out.tiled_view((1, 8), traversal_steps=(2, 8)).store((ct.bid(0), 0), 1)


def captured(x, out):
    i = ct.bid(0)
    ct.store(out, (i, 0), ct.reduce(ct.arange(4, dtype=ct.int32), 0, lambda a, b: a + b + i, 0))


@pytest.mark.parametrize(
    "function, merges",
    [(f, True) for f in (rows, columns, same_tile, indexed)]
    + [(f, False) for f in (shifted, diagonal, with_gaps, captured)],
)
def test_lockstep_changes_nothing(function, merges, monkeypatch):
    x = np.random.default_rng(0).standard_normal((2 * BLOCKS - 1, 200), np.float32)
    outcomes, in_lockstep = [], lockstep.in_lockstep

    def result(merge):
        monkeypatch.setattr(lockstep, "in_lockstep", merge)
        out = np.zeros_like(x)
        with ct.checked_execution(False):
            ct.launch(None, (BLOCKS, 2), ct.kernel(function), (x, out))
        return out

    together = result(lambda body: outcomes.append(in_lockstep(body)) or outcomes[0])
    assert (outcomes[0] is not None) == merges
    assert together.any()
    np.testing.assert_array_equal(together, result(lambda body: None))
