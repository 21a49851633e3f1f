"""Selections do not hide contiguous indices."""

import pytest

import cutile as ct
from cutile.analysis.facts import Facts
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.mapping.gathers import unselect_indices
from cutile.ir import ops
from cutile.passes.dead_code import remove_dead_code
from tests.backends.cuda.mapping.transformed import after, integers


@ct.kernel
def guarded_copy(x, out, n, form: ct.Constant[str]):
    rows, columns = ct.arange(4, dtype=ct.int32)[:, None], ct.arange(32, dtype=ct.int32)[None, :] - 8
    inside = (columns >= 0) & (columns < n)
    if form == "masked":
        tile = ct.gather(x, rows * 32 + ct.where(inside, columns, 0), mask=(rows < 3) & inside, padding_value=5)
    elif form == "unmasked":
        tile = ct.gather(x, ct.where(inside, rows * 32 + columns, 7), mask=rows < 3, padding_value=5)
    elif form == "inverted":
        tile = ct.gather(x, ct.where(inside, 3, rows * 32 + columns), padding_value=5)
    else:
        tile = ct.gather(x, rows * 32 + ct.minimum(ct.maximum(columns, 0), n - 1), check_bounds=False)
    ct.scatter(out, ct.where(inside, rows * 32 + columns, 0), tile, mask=inside)
    ct.store(out, (1,), tile.reshape((128,)))


@pytest.mark.parametrize(("form", "gathers"), [("masked", 1), ("unmasked", 2), ("inverted", 2), ("clamped", 3)])
def test_guarded_indices_move_whole_vectors(form, gathers):
    _, ir = after(lambda ir, report: unselect_indices(ir), guarded_copy, 1, integers(128), integers(256), 13, form)
    remove_dead_code(ir.body)
    facts, accesses = Facts(ir), [op for op in ir.body.walk() if isinstance(op, ops.IndexedAccess)]
    assert len(accesses) == gathers + 1
    assert [len(Footprint.of(op, facts).vector) for op in (accesses[0], accesses[-1])] == [2, 2]
