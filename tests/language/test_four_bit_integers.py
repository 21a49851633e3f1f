"""int4 and uint4 in arrays, a byte or half a byte to each element."""

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from tests.language.support import trace


@ct.kernel
def reverse(x, out, wide):
    tile = ct.load(x, (0, 0), (2, 16), padding_mode=ct.PaddingMode.ZERO)
    ct.store(wide, (0, 0), tile.astype(ct.float32))
    ct.store(out, (0, 0), (tile.astype(ct.float32)[::-1] * 1).astype(out.dtype))
    out[0, 1] = x[1, 2]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn])
def test_arrays_of_ml_dtypes(run, dtype):
    x = (np.arange(26, dtype=np.uint8) * 3 % 16).reshape(2, 13).view(dtype)
    out, wide = np.zeros_like(x), np.ones((2, 16), np.float32)
    run(reverse, (1,), x, out, wide)
    expected = x[::-1].copy()
    expected[0, 1] = x[1, 2]
    assert wide.tolist() == np.pad(x.astype(np.float32), ((0, 0), (0, 3))).tolist()
    assert out.tobytes() == expected.tobytes()


@pytest.mark.parametrize("columns", [32, 13])  # rows of whole bytes, and rows that share one
def test_packed_arrays(columns):
    memory, wide = np.random.default_rng(0).integers(256, size=(2, 32), dtype=np.uint8), np.ones((2, 16), np.float32)

    def elements():
        nibbles = np.stack([memory & 15, memory >> 4], -1).view(ml_dtypes.int4).astype(int)
        return nibbles.reshape(2, 64)[:, : 2 * columns].reshape(2, 2, columns)

    x, expected = elements()
    expected[:, :16], expected[0, 1] = x[::-1, :16], x[1, 2]
    views = [ct.ArrayView(half.ctypes.data, (2, columns), None, ct.int4, "cpu") for half in memory]
    ct.launch(None, 1, reverse, (*views, wide))
    assert wide[:, :columns].tolist() == x[:, :16].tolist()
    assert elements()[1].tolist() == expected.tolist()


def test_words_unpack_low_nibble_first(run):
    @ct.kernel
    def unpack(words, out):
        nibbles = ct.unpack_from_bytes(ct.pack_to_bytes(ct.load(words, 0, 2)), ct.int4)
        ct.store(out, 0, nibbles.astype(ct.int32))
        ct.store(out, 1, ct.bitcast(nibbles, ct.uint4).astype(ct.int32))

    out = np.zeros(32, np.int32)
    run(unpack, (1,), np.uint32([0x76543210, 0xFEDCBA98]), out)
    assert out.tolist() == [*range(8), *range(-8, 0), *range(16)]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[0] + x[1], ct.TileTypeError, r"convert with `.astype\(ct.int32\)`"),
        (lambda x: ct.store(x, 0, ct.int8(1)), ct.TileTypeError, "cannot implicitly cast"),
        (lambda x: ct.store(x, 0, 8), ct.TileValueError, "out of the range of int4"),
    ],
)
def test_they_are_only_stored_and_cast(function, error, message):
    with pytest.raises(error, match=message):
        trace(function, np.zeros(4, ml_dtypes.int4))


def test_the_gradient_of_a_dequantization():
    @ct.kernel
    def dequantize(codes, scales, out):
        ct.store(out, 0, ct.load(codes, 0, 8).astype(ct.float32) * ct.load(scales, 0, 8))

    codes = np.arange(-4, 4).astype(ml_dtypes.int4)
    gradient = ct.grad(lambda scales: ct.call(1, dequantize, (codes, scales, ct.Output.like(scales))).sum())
    assert gradient(np.ones(8, np.float32)).tolist() == codes.tolist()
