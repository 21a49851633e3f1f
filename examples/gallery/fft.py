"""Many short Fourier transforms, by Stockham's radix-2 method, which needs no reordering at the end."""

import numpy as np
from numpy.typing import NDArray

import cutile as ct

Int = ct.Constant[int]


def twiddle_factors(n: int) -> NDArray[np.float32]:
    """The cosines, and then the sines."""
    angles = -2 * np.pi * np.arange(n // 2) / n
    return np.array([np.cos(angles), np.sin(angles)], np.float32)


@ct.kernel
def fft(x: ct.Array, twiddles: ct.Array, out: ct.Array, batch: Int, n: Int) -> None:
    """Grid: cdiv(signals, batch). `x` and `out` are (signals, 2 * n): complex64 arrays, viewed as float32."""
    signals = ct.load(x, (ct.bid(0), 0), (batch, 2 * n)).reshape((batch, n, 2))
    real, imag = signals[:, :, :1], signals[:, :, 1:]
    for stage in ct.static_iter(range(n.bit_length() - 1)):  # each halves axis 1 and doubles axis 2
        half = n >> (stage + 1)
        turns = ct.arange(half)[:, None] << stage
        cos, sin = ct.gather(twiddles, (0, turns)), ct.gather(twiddles, (1, turns))
        real_gap, imag_gap = real[:, :half] - real[:, half:], imag[:, :half] - imag[:, half:]
        real = ct.cat((real[:, :half] + real[:, half:], real_gap * cos - imag_gap * sin), 2)
        imag = ct.cat((imag[:, :half] + imag[:, half:], real_gap * sin + imag_gap * cos), 2)
    pairs = ct.cat((real.reshape((batch, n, 1)), imag.reshape((batch, n, 1))), 2)
    ct.store(out, (ct.bid(0), 0), pairs.reshape((batch, 2 * n)))
