"""What a launch writes, so as to avoid the faults that test_miscompilations.py shows on a GPU."""

import re

import numpy as np
import pytest

import cutile as ct
from cutile.backends import tileir
from cutile.base.hints import Hints
from tests.backends.tileir.sample import optimized
from tests.runtime.support import aligned


def launched_text(kernel, *args):
    lowered = optimized(kernel, *kernel.constraints_for(args))
    return tileir.disassemble(tileir.generate(lowered, (9, 0), Hints()).bytecode)


@ct.kernel
def store_and_read(x, source, out, gathers: ct.Constant[bool]):
    ct.store(x, 0, ct.arange(256))
    ct.store(out, 0, ct.gather(source, ct.arange(256)) if gathers else ct.load(source, 0, 256))


@pytest.mark.parametrize(
    ("source", "gathers", "forgoes_tma"),
    [(np.asarray, True, True), (np.flip, False, True), (np.asarray, False, False), (aligned, True, False)],
    ids=["gathered", "reversed", "loaded", "another array"],
)
def test_tma_is_off_only_for_a_written_array_that_pointers_reach(source, gathers, forgoes_tma):
    x, out = (aligned(np.zeros(256, np.int32)) for _ in range(2))
    stores = re.findall("store_view_tko.*", launched_text(store_and_read, x, source(x), out, gathers))
    assert ["allow_tma = false" in store for store in stores] == [forgoes_tma, False]


@ct.kernel
def copy_permuted(x, out):
    ct.store(out, 0, ct.load(x, (0, 0, 0), (1, 1, 4), order=(1, 2, 0)).reshape(4))


def test_a_permuted_view_has_no_extent_in_its_type():
    text = launched_text(copy_permuted, aligned(np.zeros((1, 1, 1))), aligned(np.zeros(4)))
    assert re.search(r"tensor_view<\?x\?x\?xf64.*dim_map", text)


@pytest.mark.parametrize(("length", "divisors"), [(12, []), (32, ["16"])])
def test_an_extent_is_promised_to_be_a_multiple_of_16_or_of_nothing(length, divisors):
    @ct.kernel
    def fill(x):
        ct.store(x, 0, ct.arange(4))

    text = launched_text(fill, aligned(np.zeros(length, np.int32)))
    assert re.findall(r"div_by<(\d+)>.*tile<i32>", text) == divisors
