"""Rotary position embedding, which turns each pair of elements that lie half a head apart."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def rope(x: ct.Array, positions: ct.Array, cosines: ct.Array, sines: ct.Array, heads: Int, half: Int) -> None:
    """Grid: (tokens, cdiv(all heads, heads)). Updates `x`, of shape (tokens, all heads, 2 * half), in place."""
    token, group = ct.bid(0), ct.bid(1)
    position = ct.load(positions, token, ())
    cos, sin = ct.load(cosines, (position, 0), (1, half)), ct.load(sines, (position, 0), (1, half))
    first = ct.load(x, (token, group, 0), (1, heads, half)).astype(ct.float32)
    second = ct.load(x, (token, group, 1), (1, heads, half)).astype(ct.float32)
    ct.store(x, (token, group, 0), (first * cos - second * sin).astype(x.dtype))
    ct.store(x, (token, group, 1), (second * cos + first * sin).astype(x.dtype))
