"""Strides, alignment, spans and overlaps: the results, and which layouts share a variant."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import cutile as ct
from tests.executors import on_tileir
from tests.runtime.support import add_up, aligned, copy, fill, floats, fresh, grid_over, launch_copy, variants


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (lambda x: x.T, lambda x: x),
        (lambda x: x[:, 4:], lambda x: x[:, :-4]),
        (lambda x: x[::2], lambda x: x[:10, ::-1]),
        (lambda x: x[::-1, ::-1], lambda x: x.T),
        (lambda x: np.broadcast_to(x[3], x.shape), lambda x: x),
        (lambda x: x[2, 3, ...], lambda x: x[4, 5, ...]),
    ],
    ids=["transposed", "offset", "stepped", "reversed", "broadcast", "0-d"],
)
def test_views_are_read_and_written_in_place(run, source, target):
    x, out, expected = floats(20, 20), -floats(20, 20), -floats(20, 20)
    run(copy, grid_over(source(x)), source(x), target(out))
    target(expected)[...] = source(x)
    assert_array_equal(out, expected)


def test_a_misaligned_array_gets_its_own_variant(run):
    kernel, x = fresh(copy), floats(3, 1953)
    for count, source in enumerate([x[0, :1936], x[0, 1:1937], x[1, :1936]], start=1):
        out = floats(1936)
        run(kernel, grid_over(out), source, out)
        assert_array_equal(out, source)
        assert variants(on_tileir(kernel) if run.name == "tileir" else kernel) == min(count, 2)


def test_meaningless_strides_share_a_key():
    x = floats(64)
    assert len({ct.describe(as_strided(x, (1, 16), (4 * stride, 4))).facts for stride in (0, 1, 3, -5, 16)}) == 1
    assert len({ct.describe(as_strided(x, (16, 1), (4, stride))).facts for stride in (0, 4, 3, -20)}) == 1
    empty = [as_strided(x[1:], (0, 16), strides) for strides in ((0, 0), (4, 8), (-64, 3))]
    assert len({ct.describe(each).facts for each in [*empty, ct.ArrayView(0, (0, 16), None, x.dtype, "cpu")]}) == 1


def test_a_product_over_an_empty_axis_still_runs(run):
    @ct.kernel
    def matmul(a, b, out):
        total = ct.zeros((16, 16), ct.float32)
        for k in range(ct.num_tiles(a, 1, (16, 16))):
            total = ct.mma(ct.load(a, (ct.bid(0), k), (16, 16)), ct.load(b, (k, ct.bid(1)), (16, 16)), total)
        ct.store(out, (ct.bid(0), ct.bid(1)), total)

    out = floats(32, 32)
    run(matmul, (2, 2), np.zeros((32, 0), np.float16), np.zeros((0, 32), np.float16), out)
    assert not out.any()


@pytest.mark.parametrize("step", [1, -1])
def test_a_few_elements_that_span_more_than_int32(run, step):
    sparse = np.zeros(2**31 + 1, np.uint8)[:: step * 2**30]  # untouched pages take no memory
    run(copy, 1, np.uint8([1, 2, 3]), sparse)
    assert sparse.tolist() == [1, 2, 3]
    assert not ct.describe(sparse).facts.offsets_fit_int32


def test_the_span_and_the_extent_choose_the_index_widths():
    def facts(extent, stride):
        return ct.describe(ct.ArrayView(1 << 20, (extent,), (4 * stride,), ct.float32, "cpu")).facts

    assert (facts(2**29 - 1, 1).offsets_fit_int32, facts(2**29, 1).offsets_fit_int32) == (True, False)
    assert (facts(2**31 - 1, 1).index_dtype, facts(2**31, 1).index_dtype) == (ct.int32, ct.int64)
    assert facts(2, 2**31).index_dtype == ct.int64


def test_a_store_to_a_read_only_array_names_the_line(run):
    target = floats(8)
    target.flags.writeable = False
    with pytest.raises(ValueError, match=r"Argument 'target' of kernel 'fill' is read-only") as caught:
        run(fill, 1, target, 1)
    assert re.search(r'support\.py", line \d+.*\n +ct\.store\(target', str(caught.value))
    assert target.tolist() == list(range(8))


def test_a_warm_launch_checks_read_only_too():
    target = floats(8)
    ct.launch(None, 1, fill, (target, 1))
    target.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ct.launch(None, 1, fill, (target, 2))


def test_a_read_only_item_of_a_written_list_is_named():
    @ct.kernel
    def clear(arrays):
        ct.store(arrays[ct.bid(0)], 0, ct.zeros(8, ct.float32))

    with pytest.raises(ValueError, match=r"'arrays\[1\]' of kernel 'clear' is read-only"):
        ct.launch(None, 2, clear, ([floats(8), np.frombuffer(bytes(32), np.float32)],))


def test_a_broadcast_array_takes_atomics_but_no_stores(run):
    @ct.kernel
    def accumulate(target):
        ct.atomic_add(target, ct.arange(8), ct.arange(8))

    cell = np.zeros(1, np.int32)
    run(accumulate, 1, as_strided(cell, (8,), (0,)))
    with pytest.raises(ValueError, match=r"(?s)'target' of kernel 'fill' is broadcast.*ct\.store\(target"):
        run(fill, 1, as_strided(cell, (8,), (0,)), 1)
    assert cell[0] == 28


@ct.kernel
def write_then_read(first, second, out):
    before = ct.load(second, 0, 256)
    ct.store(first, 0, ct.arange(256))
    ct.store(out, 0, ct.load(second, 0, 256) - before)


@pytest.mark.parametrize("second", [np.s_[:256], np.s_[255::-1], np.s_[100:356], np.s_[256:]], ids=str)
def test_overlapping_arguments_keep_program_order(run, second):
    memory, out = aligned(np.zeros(512, np.int32)), aligned(np.zeros(256, np.int32))
    run(write_then_read, 1, memory[:256], memory[second], out)
    assert_array_equal(out, np.pad(np.arange(256), (0, 256))[second])


def test_only_an_overlap_with_a_written_array_makes_a_variant():
    kernel, x, total = fresh(copy), floats(16, 32), floats(8)
    launch_copy(x[:, :16], floats(16, 32)[:, :16], kernel=kernel)
    launch_copy(x[:, :16], x[:, 16:], kernel=kernel)  # interleaved, but they share no byte
    assert variants(kernel) == 1
    launch_copy(x[:, :16], x[:, :16], kernel=kernel)
    assert variants(kernel) == 2

    kernel, row = fresh(add_up), floats(8)
    ct.launch(None, 1, kernel, ([row, floats(8)], total))
    ct.launch(None, 1, kernel, ([row, row], total))
    assert variants(kernel) == 1
    ct.launch(None, 1, kernel, ([row, total], total))
    assert variants(kernel) == 2


def test_describe():
    x = floats(4, 32)
    view = ct.describe(x[::-1, 1:])
    assert (view.address, view.dtype, view.shape, view.strides) == (x.ctypes.data + 388, ct.float32, (4, 31), (-32, 1))
    assert (view.device, view.read_only) == ("cpu", False)
    assert (view.facts.stride_lower_bound_incl[0], view.facts.base_addr_divisible_by) == (None, 1)
    assert str(view).startswith(f"float32[4, 31], strides (-32, 1), at {view.address:#x} on cpu, writable\n")
    with pytest.raises(TypeError, match="This float cannot be an array argument"):
        ct.describe(1.5)
