"""Matrix products of quantised operands: 4-bit weights, and fp8 with a scale for each block."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def four_bit_matmul(
    x: ct.Array, words: ct.Array, scales: ct.Array, out: ct.Array, tm: Int, tn: Int, group: Int
) -> None:
    """Grid: (cdiv(m, tm), cdiv(n, tn)). Gives `x @ ((nibbles - 8) * scales)`.

    `words` is int32 of shape (k / 8, n), with eight weights along k in each, the first in the lowest bits. `scales` has
    a row for each `group` of weights along k.
    """
    i, j = ct.bid(0), ct.bid(1)
    shifts = 4 * ct.arange(8)[None, :, None]
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.cdiv(x.shape[1], group)):
        nibbles = (ct.load(words, (k, j), (group // 8, tn))[:, None, :] >> shifts) & 15
        weights = (nibbles.reshape((group, tn)).astype(x.dtype) - 8) * ct.load(scales, (k, j), (1, tn))
        total = ct.mma(ct.load(x, (i, k), (tm, group)), weights, total)
    ct.store(out, (i, j), total.astype(out.dtype))


@ct.kernel
def block_scaled_matmul(
    a: ct.Array, b: ct.Array, a_scales: ct.Array, b_scales: ct.Array, out: ct.Array, size: Int
) -> None:
    """Grid: (cdiv(m, size), cdiv(n, size)). Gives `a @ b.T` for fp8 operands.

    `a` has a float32 scale for each `size` elements of a row, and `b` one for each square of that size.
    """
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((size, size), ct.float32)
    for k in range(ct.cdiv(a.shape[1], size)):
        left, right = ct.load(a, (i, k), (size, size)), ct.load(b, (j, k), (size, size))
        scale = ct.load(a_scales, (i, k), (size, 1)) * ct.load(b_scales, (j, k), ())
        total += ct.mma(left, right.T, ct.zeros((size, size), ct.float32)) * scale
    ct.store(out, (i, j), total.astype(out.dtype))
