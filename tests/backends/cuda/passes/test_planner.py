"""The estimate of registers, and what the planner gives up."""

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from cutile.backends import cuda
from cutile.backends.cuda.planner import Price
from cutile.backends.cuda.target import SCALAR_REGISTERS
from cutile.passes import optimize
from tests.backends.cuda.passes.lowering import chosen, lowered, matrices
from tests.backends.cuda.support import yardstick
from tests.backends.cuda.test_matmul import typed
from tests.backends.cuda.yardstick_arguments import PRODUCTS, attention


def test_the_estimate_follows_live_tiles():
    def for_tiles(name, **choices):
        return lowered(*PRODUCTS[name], **choices).registers.needed - SCALAR_REGISTERS

    assert for_tiles("matmul", defer_store=False) == 128  # the accumulator
    assert for_tiles("matmul") == 128 + 64  # and a tile of bfloat16 that waits
    assert 64 + 64 + 32 <= for_tiles("attention") <= 64 + 64 + 32 + 16  # scores, sums, weights and some columns


@pytest.mark.parametrize("name", ["matmul", "attention"])
def test_a_kernel_that_fits_gives_up_nothing(name):
    best, given_up = chosen(*PRODUCTS[name])
    assert (Price.of(best), given_up) == (Price(0, 0, 0), [])


def test_only_what_saves_the_scarce_resource_is_given_up():
    assert chosen(*PRODUCTS["tf32"])[1] == ["stores are not deferred"]
    best, given_up = chosen(*attention(128, 128, 256, False))
    assert Price.of(best).memory == 0
    assert "no load is pipelined" not in given_up


@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (8, 9), (9, 0)], ids=str)
def test_a_huge_product_fits_the_gpu(capability):
    best, _ = chosen(typed, (*matrices(2), *matrices(1, np.float32), 1024, 512, 16, ct.float16, False), capability)
    assert best.plan.block_threads <= 1024
    assert best.memory.size_bytes <= best.plan.target.shared_bytes


@pytest.mark.parametrize(("fast", "dtype"), [(False, ct.float16), (True, ct.float8_e4m3fn)])
def test_ada_sums_fp8_coarsely_only_if_told_to(fast, dtype):
    a, b = matrices(2, ml_dtypes.float8_e4m3fn)
    found = lowered(typed, (a, b.T, *matrices(1, np.float32), 128, 128, 128, ct.float8_e4m3fn, fast), (8, 9))
    assert [product.form.a.dtype for product in found.consumers.products] == [dtype]


def test_every_pass_can_be_dumped():
    kernel, dumps = yardstick.matmul, {}
    program = kernel.build_ir(kernel.constraints_for(PRODUCTS["matmul"][1]))
    optimize(program)
    cuda.generate(program, (9, 0), dump=dumps.__setitem__)
    assert "ring_wait" in dumps["feed_products"]
    assert "wgmma_wait" in dumps["schedule_products"]
    assert "stages=4" in dumps["allocate_shared_memory"]
