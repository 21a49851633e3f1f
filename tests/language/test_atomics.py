import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutile as ct
from tests.language.support import table, trace


def test_every_way_to_update(run):
    @ct.kernel
    def kernel(x, previous):
        i = ct.arange(4)
        ct.atomic_add(x, (0, i // 2), i + 1, mask=i != 1, memory_order="RELAXED", memory_scope="BLOCK")
        ct.store(previous, 0, ct.atomic_cas(x, (1, i * 2), ct.astile((5, 0, 7, 8), dtype=ct.int32), -1))
        ct.store(previous, 1, x.get_raw_memory().atomic_xchg_offset(8 + i, i))
        x.get_raw_memory().atomic_xor_offset(8 + i, 8, mask=i > 1)
        x.tiled_view((2, 2), traversal_steps=(3, 3)).atomic_store_max((1, 1), 9)
        x.tiled_view(()).atomic_store_min((3, 0), -9)

    x, previous = np.full((4, 4), 5, np.int32), np.zeros(8, np.int32)
    run(kernel, (1,), x, previous)
    assert_array_equal(x, [[6, 12, 5, 5], [-1, 5, 5, 5], [0, 1, 10, 11], [-9, 5, 5, 9]])
    assert_array_equal(previous, [5, 5, 7, 8, 5, 5, 5, 5])


def test_float_extrema(run):
    @ct.kernel
    def kernel(values, highest, lowest):
        row = ct.load(values, (ct.bid(0), 0), (1, 4)).reshape((4,))
        ct.atomic_max(highest, ct.arange(4), row)
        ct.atomic_min(lowest, ct.arange(4), row)

    values = np.float32([[1, -1, -3, np.inf], [2.5, -2, 3, 0], [-4, -0.5, 1, -np.inf]])
    highest, lowest = np.full(4, -np.inf, np.float32), np.full(4, np.inf, np.float64)
    run(kernel, (3,), values, highest, lowest)
    assert_array_equal(highest, values.max(0))
    assert_array_equal(lowest, values.min(0))


def accepts(name, dtype):
    owner, _, method = name.rpartition(".")
    operand_count = 2 if "cas" in name else 1

    def update(x):
        target = x.tiled_view(1) if owner == "TiledView" else x.get_raw_memory() if owner else ct
        operands = (
            ct.static_eval((0,) if owner else (x, 0)) + (ct.zeros((), x.dtype), ct.zeros((), x.dtype))[:operand_count]
        )
        getattr(target, method)(*operands)

    try:
        trace(update, np.zeros(1, ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype))
    except ct.TileTypeError as error:
        assert "Unsupported array dtype" in error.message
        return False
    return True


@pytest.mark.parametrize("name", [name for name in table("atomics") if not name.startswith("multicast")])
def test_array_dtypes_follow_the_table(name):
    dtypes = {*table("atomics")["atomic_add"], "bool", "int8", "uint16"}
    additions = {"float32", "float64"} if "max" in name or "min" in name else set()
    assert {dtype for dtype in dtypes if accepts(name, dtype)} == {*table("atomics")[name], *additions}
