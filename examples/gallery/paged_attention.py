"""One step of decoding: each sequence's newest query attends to keys and values that lie in scattered pages."""

import math

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def paged_attention(
    q: ct.Array, k_pages: ct.Array, v_pages: ct.Array, page_table: ct.Array, lengths: ct.Array, out: ct.Array,
    scale: float, group: Int, page_size: Int, dim: Int,
) -> None:  # fmt: skip
    """Grid: (heads of keys, sequences).

    `q` and `out` are (sequences, heads of keys, at most `group`, dim), and the pages (pages, heads of keys, page_size,
    dim). Every length is positive, and the unused end of a page holds finite numbers.
    """
    head, sequence = ct.bid(0), ct.bid(1)
    length = ct.load(lengths, sequence, ()).item()
    query = ct.load(q, (sequence, head, 0, 0), (1, 1, group, dim))[0, 0]
    top, total = ct.full((group, 1), -math.inf, ct.float32), ct.zeros((group, 1), ct.float32)
    result = ct.zeros((group, dim), ct.float32)
    for j in range(ct.cdiv(length, page_size)):
        page = ct.load(page_table, (sequence, j), ())
        key = ct.load(k_pages, (page, head, 0, 0), (1, 1, page_size, dim))[0, 0]
        value = ct.load(v_pages, (page, head, 0, 0), (1, 1, page_size, dim))[0, 0]
        scores = ct.mma(query, key.T, ct.zeros((group, page_size), ct.float32)) * scale
        scores = ct.where(j * page_size + ct.arange(page_size) < length, scores, -math.inf)
        new_top = ct.maximum(top, ct.max(scores, axis=1, keepdims=True))
        weights, fade = ct.exp(scores - new_top), ct.exp(top - new_top)
        total = total * fade + ct.sum(weights, axis=1, keepdims=True)
        result = ct.mma(weights.astype(value.dtype), value, result * fade)
        top = new_top
    ct.store(out, (sequence, head, 0, 0), (result / total).astype(out.dtype)[None, None])
