"""One step of decoding with latent attention, in which all heads share one wide cache as both keys and values."""

import math

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def latent_decoding(q: ct.Array, cache: ct.Array, out: ct.Array, scale: float, heads: Int, tn: Int, dim: Int) -> None:
    """Grid: sequences. `q` and `out` are (sequences, heads, dim), and `cache` is (sequences, length, dim).

    There are few heads, so the cache is the first operand of both products, and its rows fill the tensor cores.
    """
    sequence = ct.bid(0)
    query = ct.load(q, (sequence, 0, 0), (1, heads, dim))[0]
    top, total = ct.full((1, heads), -math.inf, ct.float32), ct.zeros((1, heads), ct.float32)
    result = ct.zeros((dim, heads), ct.float32)
    for j in range(ct.cdiv(cache.shape[1], tn)):
        latent = ct.load(cache, (sequence, j, 0), (1, tn, dim))[0]
        scores = ct.mma(latent, query.T, ct.zeros((tn, heads), ct.float32)) * scale
        new_top = ct.maximum(top, ct.max(scores, axis=0, keepdims=True))
        weights, fade = ct.exp(scores - new_top), ct.exp(top - new_top)
        total = total * fade + ct.sum(weights, axis=0, keepdims=True)
        result = ct.mma(latent.T, weights.astype(latent.dtype), result * fade)
        top = new_top
    ct.store(out, (sequence, 0, 0), (result / total).T.astype(out.dtype)[None])
