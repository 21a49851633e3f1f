"""What the CPU back end defines where the language leaves a choice, and what only it can report."""

import ctypes
import pickle

import numpy as np
import pytest

import cutile as ct
from cutile.backends.interpreter.memory import Elements


def test_tiles_of_views_with_any_strides_are_padded_with_zeros():
    @ct.kernel
    def copy(source, padded, clipped):
        index = ct.bid(0), ct.bid(1)
        tile = ct.load(source, index, (2, 4))
        ct.store(padded, index, tile)
        ct.store(clipped, index, tile)

    base = np.arange(1, 121, dtype=np.int16).reshape(10, 12)
    for source in (base[::-2, 10:0:-2], base.T[:5, :5], np.broadcast_to(base[0, :5], (5, 5))):
        padded, guarded = np.full((6, 8), -1, np.int16), np.zeros((7, 7), np.int16)
        with ct.checked_execution(False):
            ct.launch(None, (3, 2), copy, (source, padded, guarded[5:0:-1, 1:6]))
        np.testing.assert_array_equal(padded, np.pad(source, ((0, 1), (0, 3))))
        np.testing.assert_array_equal(guarded, np.pad(source[::-1], 1))


def test_duplicate_atomics_apply_in_row_major_order():
    @ct.kernel
    def add(bins, keys, previous):
        ct.store(previous, 0, ct.atomic_add(bins, ct.load(keys, 0, 8), ct.arange(8, dtype=ct.int32) + 1))

    bins, previous = np.int32([100, 200]), np.zeros(8, np.int32)
    with ct.checked_execution(False):
        ct.launch(None, (1,), add, (bins, np.int32([1, 0, 1, -1, 1, 2, 0, 1]), previous))
    assert previous.tolist() == [200, 100, 201, 0, 204, 0, 102, 209]
    assert bins.tolist() == [109, 217]


def test_nibbles_are_written_without_their_neighbours():
    memory = (ctypes.c_uint8 * 3)(0x21, 0x43, 0x65)
    elements = Elements(ctypes.addressof(memory) + 1, ct.float4_e2m1fn, np.array([-1, 1, 0, 2]))
    assert elements.read().tolist() == [2, 4, 3, 5]
    elements.write(np.uint8([0xA, 0xB, 0xC, 0xD]))
    assert list(memory) == [0xA1, 0xBC, 0x6D]


def test_combinations_keep_lower_indices_on_the_left():
    def compose(a1, b1, a2, b2):
        return a1 * a2, b1 * a2 + b2

    @ct.kernel
    def recurrence(a, b, out):
        pair = ct.load(a, 0, 8), ct.load(b, 0, 8)
        ct.store(out, (0, 0), ct.scan(pair, 0, compose, (1, 0))[1][None])
        ct.store(out, (1, 0), ct.scan(pair, 0, compose, (1, 0), reverse=True)[1][None])
        ct.store(out, (2, 0), ct.reduce(pair, 0, compose, (1, 0))[1])

    def states(a, b):
        return np.tril(np.outer(np.cumprod(a), b) // np.cumprod(a)).sum(axis=1).tolist()

    a, b, out = np.int32([2, 3, 1, 2, 5, 1, 3, 2]), np.arange(8, dtype=np.int32), np.zeros((3, 8), np.int32)
    ct.launch(None, (1,), recurrence, (a, b, out))
    assert out[0].tolist() == states(a, b)
    assert out[1].tolist() == states(a[::-1], b[::-1])[::-1]
    assert out[2, 0] == out[0, -1]


def test_float_reductions_keep_the_sign_of_zero():
    @ct.kernel
    def reduce(x, out):
        rows = ct.load(x, (0, 0), (4, 2))
        for i, function in ct.static_iter(enumerate((ct.sum, ct.min, ct.max))):
            ct.store(out, (i, 0), function(rows, axis=1)[None])

    out = np.ones((3, 4), np.float32)
    ct.launch(None, (1,), reduce, (np.float32([[-0.0, -0.0], [-0.0, 0.0], [0.0, -0.0], [np.nan, -0.0]]), out))
    assert str(out.tolist()) == "[[-0.0, 0.0, 0.0, nan], [-0.0, -0.0, -0.0, -0.0], [-0.0, 0.0, 0.0, -0.0]]"


def test_printing_follows_c(capfd):
    @ct.kernel
    def show(n, x):
        print(ct.arange(4, dtype=ct.int32).reshape((2, 2)) > n, x, "100%")
        ct.printf("%x %#o %a %08.2f|%-4d|%llu", ct.int8(n - 2), n + 7, x, x / (x - x), n, ct.uint64(n - 2))

    ct.launch(None, (1,), show, (1, 1.5))
    expected = "[[0, 0], [1, 1]] 1.500000 100%\nffffffff 010 0x1.8p+0      inf|1   |18446744073709551615"
    assert capfd.readouterr().out == expected


def test_a_false_assertion_names_its_line_block_and_element():
    @ct.kernel
    def positive(x):
        ct.assert_(ct.load(x, (ct.bid(1), 0), (2, 2)) > 0, "must be positive")

    with pytest.raises(ct.KernelFault, match="Assertion failed: must be positive") as caught:
        ct.launch(None, (1, 2), positive, (np.int32([[1, 1], [1, 1], [1, 0], [0, 1]]),))
    fault = pickle.loads(pickle.dumps(caught.value))
    assert (fault.kind, fault.block, fault.element) == ("assertion", (0, 1, 0), (0, 1))
    assert "ct.assert_(" in str(fault)
