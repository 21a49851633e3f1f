"""What makes the benchmark's kernels fast, as far as that shows without a GPU."""

import numpy as np
import pytest

from tests.backends.cuda.support import paths, planned, small_integers, yardstick
from tests.backends.cuda.yardstick_arguments import MEMORY_BOUND, PRODUCTS, array, arrays

KERNELS = MEMORY_BOUND | PRODUCTS


@pytest.mark.parametrize("name", KERNELS)
def test_no_spills_and_no_serialised_products(name):
    kernel, args = KERNELS[name]
    compiled = kernel.inspect(args, arch="sm_90")
    assert (compiled.spill_bytes, compiled.warnings) == (0, ())
    choices = {decision.choice for decision in compiled.decisions}
    if name in PRODUCTS:
        assert {"wgmma", "pipelined, TMA", "TMA"} <= choices
    else:
        widths = {choice for choice in choices if choice.endswith("accesses")}
        assert widths - {"4-byte accesses" * (name in ("embedding", "histogram"))} == {"16-byte accesses"}  # by index


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_100", "sm_120"])
def test_other_gpus(arch):
    for kernel, args in MEMORY_BOUND.values():
        assert kernel.inspect(args, arch=arch).spill_bytes == 0
    assert "product: mma.sync" in paths(yardstick.matmul, (*arrays(3, np.float16, 512, 512), 128, 128, 32), arch)
    attention = (*arrays(4, np.float16, 16, 512, 64), 0.1, 64, 32, 64, True)
    assert "product: mma.sync" in paths(yardstick.attention, attention, arch)


@pytest.mark.parametrize("tile", [(64, 256, 16), (256, 256, 16)], ids=str)
def test_the_widest_tiles_still_get_wgmma(tile):
    assert "product: wgmma" in paths(yardstick.matmul, (*arrays(3, np.float16, 512, 512), *tile))


def test_loops_of_products_are_overlapped():
    assert "loop: products overlap the next iteration" in paths(*PRODUCTS["matmul_128"])
    assert "loop: rotated" in paths(yardstick.attention, (*arrays(4, np.float16, 16, 512, 32), 0.1, 64, 32, 32, True))


@pytest.mark.parametrize(
    ("length", "tile", "shares"),
    [
        (512, (64, 64, 64), True),  # 256 cycles of loads, and 128 of products
        (512, (128, 128, 64), False),  # 512 of each
        (512, (128, 256, 64), False),  # 768 and 1024
        (520, (128, 256, 64), True),  # rows that straddle cache lines double the loads
    ],
)
def test_blocks_share_loads_only_where_those_take_longer_than_the_products(length, tile, shares):
    compiled = yardstick.matmul.inspect((*arrays(3, np.float16, length, length), *tile), arch="sm_90")
    assert ("multicast" in compiled.ptx) == shares


def test_hints_change_no_code():
    args = (*arrays(3, np.float16, 512, 512), 64, 64, 64)
    hinted = yardstick.matmul.replace_hints(occupancy=2, num_ctas=2, num_worker_warps=8, opt_level=1)
    assert hinted.inspect(args, arch="sm_90").cubin == yardstick.matmul.inspect(args, arch="sm_90").cubin


def test_the_switch_forces_the_portable_path(monkeypatch):
    monkeypatch.setenv("CUTILE_PORTABLE_MMA", "1")
    assert {"product: mma.sync", "load: pipelined, cp.async"} <= paths(*PRODUCTS["matmul_128"])


def test_a_fast_path_that_declines_says_why():
    a, b, c = array(np.float16, 64, 68), array(np.float16, 68, 64), array(np.float32, 64, 64)
    summary = str(yardstick.matmul.inspect((a, b, c, 32, 32, 32), arch="sm_90"))
    assert (
        "load: pipelined, through the producer's registers (a stride of the array is not a multiple of 16 bytes)"
        in summary
    )
    assert "product: mma.sync (wgmma needs at least 64 rows" in summary


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
def test_a_transposition_wastes_no_sector_and_meets_no_bank_conflict(emulator, dtype):
    x, out = arrays(2, dtype, 64, 64)
    x[:] = small_integers(x.shape, dtype)
    traffic = emulator.traffic(yardstick.transpose, (1, 1), x, out, 64, 64)
    assert (out == x.T).all()
    assert (traffic.global_sectors, traffic.bank_conflicts) == (2 * x.nbytes // 32, 0)


@pytest.mark.parametrize("choices", [{"portable": True}, {"tma_store": False}, {}], ids=str)
def test_a_product_meets_no_bank_conflict(emulator, choices):
    with planned(yardstick.matmul, **choices) as kernel:
        assert emulator.traffic(kernel, (1,), *arrays(3, np.float16, 128, 128), 128, 128, 64).bank_conflicts == 0
