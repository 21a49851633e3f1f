import numpy as np
import pytest
from hypothesis import find, given, settings

import cutile as ct
from cutile import testing

ZERO = ct.PaddingMode.ZERO
QUICK = settings(max_examples=300, derandomize=True, database=None, deadline=None)


def tiles_of_output(*arrays):
    return (ct.cdiv(len(arrays[-1]), 16),)


@ct.kernel
def add(x, y, out, tile: ct.Constant[int]):
    ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), tile) + ct.load(y, ct.bid(0), tile))


@pytest.mark.parametrize("framework", ["numpy", "torch-cpu", "jax-cpu"])
def test_a_right_kernel_passes(framework):
    dtype = testing.dtypes("float", "signed", framework=framework)
    options = {"args": [16], "dtype": dtype, "framework": framework, "examples": 15}
    testing.check_kernel(add, np.add, ["n", "n"], grid=tiles_of_output, **options)


def test_several_outputs_that_accumulate():
    @ct.kernel
    def sums(x, of_columns, total):
        row = ct.load(x, (ct.bid(0), 0), (1, 16), padding_mode=ZERO).reshape((16,))
        ct.atomic_add(of_columns, ct.arange(16), row)
        ct.atomic_add(total, 0, ct.sum(row))

    def check(**options):
        def reference(x):
            return x.sum(0), x.sum()

        options |= {"max_extent": 16, "fill": range(-4, 5), "examples": 10}
        testing.check_kernel(sums, reference, ["mn"], grid=lambda x, *_: (len(x),), **options)

    check(zeroed_outputs=True)
    with pytest.raises(AssertionError, match="output 0 differs"):
        check()


def test_a_forgotten_edge_shrinks_to_the_smallest_case():
    with pytest.raises(AssertionError, match="output 0 differs") as caught:
        testing.check_kernel(add, np.add, ["n", "n"], grid=lambda x, *_: (max(len(x) // 16, 1),), args=[16])
    assert "input 0: float32 of shape (17,) and strides (1,), at address 0 modulo 16" in "".join(caught.value.__notes__)


def test_a_store_outside_the_view_is_found():
    @ct.kernel
    def fills_the_gaps(x, out):
        ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), 16))
        if ct.bid(0) == 0 and out.strides[0] > 1 and out.shape[0] > 1:
            out.get_raw_memory().store_offset(1, 7.0)

    with pytest.raises(AssertionError, match="wrote outside output 0"):
        testing.check_kernel(fills_the_gaps, np.copy, ["n"], grid=tiles_of_output, examples=200)


def test_reliance_on_padding_is_found_although_the_result_is_right():
    @ct.kernel
    def total(x, out):
        ct.store(out, 0, ct.sum(ct.load(x, 0, 16)))

    with pytest.raises(ct.KernelFault, match="padding"):
        testing.check_kernel(total, np.sum, ["n"], grid=lambda *_: (1,), max_extent=16)


@pytest.mark.parametrize(
    "awkward",
    [
        lambda x: x.strides[0] < 0,
        lambda x: x.strides[1] == 0,
        lambda x: 0 < x.strides[0] < x.strides[1],
        lambda x: x.strides[0] > 7 * x.strides[1] > 0,
        lambda x: x.strides == (28, 4) and x.ctypes.data % 16,
    ],
    ids=["reversed", "broadcast", "permuted", "padded", "misaligned"],
)
def test_arrays_reach_each_awkward_layout(awkward):
    assert find(testing.arrays("float32", (5, 7)), awkward, settings=QUICK).shape == (5, 7)


@settings(QUICK, max_examples=60)
@given(testing.arrays(testing.dtypes("signed"), testing.shapes(3, min_extent=0, max_extent=4), writable=True))
def test_writable_arrays_never_overlap_themselves(array):
    numbers = np.arange(array.size).reshape(array.shape)
    array[...] = numbers
    assert np.array_equal(array, numbers)


@pytest.mark.parametrize(("framework", "module"), [("torch-cpu", "torch"), ("jax-cpu", "jax")])
def test_arrays_belong_to_their_framework(framework, module):
    strategy = testing.arrays("bfloat16", (3,), fill=range(2, 3), framework=framework)
    array = find(strategy, lambda _: True, settings=QUICK)
    assert type(array).__module__.startswith(module) and array.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: testing.dtypes("complex"), "kind of dtype"),
        (lambda: testing.shapes(2, min_extent=5, max_extent=4), "no shapes"),
        (lambda: testing.arrays("int8", (2,), fill="ones"), "fill must be"),
        (lambda: testing.arrays("int8", (2,), framework="keras"), "framework must be"),
        (lambda: find(testing.arrays("complex64", (2,)), bool), "dtype must be"),
        (lambda: testing.check_kernel(add, np.add, "nn", grid=tiles_of_output), "inputs must be"),
    ],
)
def test_bad_input(call, phrase):
    with pytest.raises((TypeError, ValueError), match=phrase):
        call()
