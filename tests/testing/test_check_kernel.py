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


@pytest.mark.parametrize("framework", ["numpy", "torch-cpu"])
def test_dtypes_may_be_complex_cutiles_own_and_a_list(framework):
    seen = set()

    def reference(x, y):
        seen.add(x.dtype.name)
        return x + y

    dtype = [ct.complex64, "complex128", ct.bfloat16]
    check_add(reference=reference, dtype=dtype, framework=framework, max_extent=16, examples=12)
    assert seen == {"complex64", "complex128", "bfloat16"}


def test_a_wrong_imaginary_part_is_found():
    with pytest.raises(AssertionError, match="output 0 differs"):
        check_add(reference=lambda x, y: (x + y).conj(), dtype=testing.dtypes("complex"))


def test_a_gradient_is_checked_against_the_reference():
    def check(square):
        @ct.kernel
        def kernel(x, out):
            ct.store(out, ct.bid(0), square(ct.load(x, ct.bid(0), 16)))

        testing.check_kernel(kernel, np.square, ["n"], grid=tiles_of_output, gradient=True, examples=4)

    check(lambda x: x * x)
    with pytest.raises(AssertionError, match="the JVP differs from finite differences"):
        check(lambda x: x * ct.stop_gradient(x))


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


@ct.kernel
def unpack_rows(words, scales, order, out, tile: ct.Constant[int]):
    row = ct.load(order, ct.bid(0), ())
    packed = ct.load(words, (row, 0), (1, tile // 8), padding_mode=ZERO)
    nibbles = (packed[:, :, None] >> 4 * ct.arange(8, dtype=ct.uint32)) & 15
    ct.store(out, (ct.bid(0), 0), nibbles.reshape((1, tile)).astype(ct.float32) * ct.load(scales, (row, 2), ()))


def test_inputs_with_their_own_dtypes_values_and_axes():
    seen = []

    def reference(words, scales, order):
        seen.append((words.shape[1], words.dtype, scales.min(), scales.max()))
        nibbles = (words[:, :, None] >> 4 * np.arange(8, dtype=np.uint32)) & 15
        return (nibbles.reshape(len(words), -1).astype(np.float32) * scales[:, 2:])[order]

    testing.check_kernel(
        unpack_rows,
        reference,
        [
            testing.Input(["n", lambda e: e.k // 8], "uint32", range(2**32)),
            testing.Input(["n", 3], fill=(0.5, 2.0)),
            testing.Input("n", "int32", lambda e: np.arange(e.n)[::-1]),
        ],
        extents={"k": range(8, 33, 8), "n": 3},
        grid=3,
        args=lambda words, *_: [8 * ct.next_power_of_2(words.shape[1])],
        examples=12,
    )
    assert 1 < len({each[0] for each in seen}) <= 4
    assert all(dtype == np.uint32 and 0.5 <= low <= high <= 2 for _, dtype, low, high in seen)


def test_indices_reach_the_end_of_their_range():
    @ct.kernel
    def forgets_the_last(table, ids, out):
        at = ct.load(ids, 0, 16, padding_mode=ZERO)
        ct.store(out, 0, ct.gather(table, at, mask=at < table.shape[0] - 1))

    with pytest.raises(AssertionError, match="output 0 differs"):
        inputs = ["v", testing.Input("n", "int32", lambda e: range(e.v))]
        testing.check_kernel(forgets_the_last, np.take, inputs, grid=1, extents={"v": 4, "n": 16})


def check_add(kernel=add, reference=np.add, inputs=("n", "n"), **options):
    testing.check_kernel(kernel, reference, inputs, **{"grid": 1, "args": [16], "max_extent": 1} | options)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"kernel": np.add}, "decorated with @ct.kernel"),
        ({"reference": add}, "function of NumPy arrays"),
        ({"reference": lambda x, y: None}, "must return an array"),
        ({"args": 16}, "args must be a list"),
        ({"args": []}, r"takes 4 arguments.*the inputs \(2\).*results \(1\), and then 0 from args"),
        ({"args": lambda *_: 16}, "args must give a list"),
        ({"grid": lambda x: 1}, "grid must take the inputs"),
        ({"extents": {"m": 4}}, "extents names 'm'"),
        ({"extents": {"n": (1, 4)}}, "a range or list"),
        ({"dtype": "floaty"}, "dtype must be one of"),
        ({"dtype": []}, "dtype must be one of"),
        ({"dtype": "complex64", "gradient": True}, "cannot be checked with complex"),
        ({"rtol": -1}, "rtol must be"),
        ({"examples": 0}, "must be positive"),
        ({"dtype": "int8", "fill": range(200)}, "int8 cannot hold"),
        ({"dtype": "int8", "fill": (0, 9)}, "give a range"),
        ({"inputs": ["n", testing.Input("n", fill=lambda e: np.ones(7))]}, r"gave an array of shape \(7,\)"),
        ({"inputs": ["n", testing.Input([lambda e: e.n / 2])]}, "has the extent 0.5"),
    ],
)
def test_a_wrong_call(options, phrase):
    with pytest.raises((TypeError, ValueError), match=phrase):
        check_add(**options)


def test_a_forgotten_edge_shrinks_to_the_smallest_case():
    with pytest.raises(AssertionError, match="output 0 differs") as caught:
        testing.check_kernel(add, np.add, ["n", "n"], grid=lambda x, *_: (max(len(x) // 16, 1),), args=[16])
    assert "input 0: float32 of shape (17,) and strides (1,), at address 0 modulo 16" in "".join(caught.value.__notes__)


def test_a_store_outside_the_view_is_found(monkeypatch):
    @ct.kernel
    def fills_the_gaps(x, out):
        ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), 16))
        if ct.bid(0) == 0 and out.strides[0] > 1 and out.shape[0] > 1:
            out.get_raw_memory().store_offset(1, 7.0)

    def unguarded_launch(stream, grid, kernel, args):
        """As on a GPU, where nothing stops the store."""
        x, out = args
        out[...], out.base[0] = x, 7

    with pytest.raises(ct.KernelFault, match="outside the memory"):
        testing.check_kernel(fills_the_gaps, np.copy, ["n"], grid=tiles_of_output, examples=200)
    monkeypatch.setattr(ct, "launch", unguarded_launch)
    with pytest.raises(AssertionError, match="wrote outside output 0"):
        testing.check_kernel(fills_the_gaps, np.copy, ["n"], grid=tiles_of_output)


def test_reliance_on_padding_is_found_although_the_result_is_right():
    @ct.kernel
    def total(x, out):
        tile = ct.load(x, 0, 16)
        ct.store(out, 0, ct.sum(tile[:15]) + tile[15])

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
        (lambda: testing.dtypes("decimal"), "kind of dtype"),
        (lambda: testing.shapes(2, min_extent=5, max_extent=4), "no shapes"),
        (lambda: testing.arrays("int8", (2,), fill="ones"), "fill must be"),
        (lambda: testing.arrays("int8", (2,), framework="keras"), "framework must be"),
        (lambda: testing.arrays("datetime64", (2,)), "dtype must be"),
        (lambda: testing.check_kernel(add, np.add, "nn", grid=tiles_of_output), "inputs must be"),
    ],
)
def test_bad_input(call, phrase):
    with pytest.raises((TypeError, ValueError), match=phrase):
        call()
