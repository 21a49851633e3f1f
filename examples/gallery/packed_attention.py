"""Attention within each of many sequences of different lengths, which lie end to end."""

import math

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def packed_attention(
    q: ct.Array, k: ct.Array, v: ct.Array, starts: ct.Array, out: ct.Array, scale: float, tm: Int, tn: Int, dim: Int
) -> None:
    """Grid: (cdiv(the greatest length, tm), heads, sequences).

    The arrays are (tokens, heads, dim). Sequence `s` has the tokens from `starts[s]` up to `starts[s + 1]`.
    """
    i, head, sequence = ct.bid(0), ct.bid(1), ct.bid(2)
    start, stop = starts[sequence], starts[sequence + 1]
    if i * tm >= stop - start:
        return

    def rows(x: ct.Array, index: ct.Tile | int, count: int) -> ct.Tile:
        return ct.load(x.slice(0, start, stop), (index, head, 0), (count, 1, dim))[:, 0]

    query, scale = rows(q, i, tm), scale / math.log(2)
    top, total = ct.full((tm, 1), -math.inf, ct.float32), ct.zeros((tm, 1), ct.float32)
    result = ct.zeros((tm, dim), ct.float32)
    for j in range(ct.cdiv(stop - start, tn)):
        scores = ct.mma(query, rows(k, j, tn).T, ct.zeros((tm, tn), ct.float32))
        new_top = ct.maximum(top, ct.max(scores, axis=1, keepdims=True) * scale)
        weights = ct.exp2(scores * scale - new_top, flush_to_zero=True)
        fade = ct.exp2(top - new_top, flush_to_zero=True)
        total = total * fade + ct.sum(weights, axis=1, keepdims=True)
        result = ct.mma(weights.astype(v.dtype), rows(v, j, tn), result * fade)
        top = new_top
    ct.store(out.slice(0, start, stop), (i, head, 0), (result / total).astype(out.dtype)[:, None])
