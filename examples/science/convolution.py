"""The circular convolution of each row with one filter. A row's spectrum never reaches memory."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def convolve_kernel(x, spectrum, out, rows: Int, n: Int):
    signal = ct.load(x, (ct.bid(0), 0), (rows, n))
    ct.store(out, (ct.bid(0), 0), ct.ifft(ct.fft(signal) * ct.load(spectrum, 0, n)))


@ct.op
def convolve(x, spectrum):
    """`x` is complex, and `spectrum` is the filter's Fourier transform."""
    count, n = x.shape
    return ct.call(count, convolve_kernel, (x, spectrum, ct.Output.like(x), 1, n))
