"""Causal attention with grouped queries, and its gradients, by the method of FlashAttention-2.

Arrays are (heads, length, dim), with any batch folded into the heads. Keys and values may have fewer heads than the
queries, and be longer: the last query is at the position of the last key. `scale` is positive.
"""

import math

import cutile as ct

Int = ct.Constant[int]
LOG2_E = math.log2(math.e)


def load_rows(x: ct.Array, head: int, index: int, rows: int, dim: int) -> ct.Tile:
    return ct.load(x, (head, index, 0), (1, rows, dim)).reshape((rows, dim))


def load_vector(x: ct.Array, head: int, index: int, rows: int) -> ct.Tile:
    return ct.load(x, (head, index), (1, rows)).reshape((rows,))


def store_rows(x: ct.Array, head: int, index: int, tile: ct.Tile) -> None:
    ct.store(x, (head, index, 0), tile[None].astype(x.dtype))


def dots(a: ct.Tile, b: ct.Tile) -> ct.Tile:
    """Of each row of `a` with each row of `b`."""
    return ct.mma(a, b.T, ct.zeros((a.shape[0], b.shape[0]), ct.float32))


def hide_future(scores: ct.Tile, first_query: int, first_key: int, *, query_axis: int = 0) -> ct.Tile:
    queries, keys = scores.shape[query_axis], scores.shape[1 - query_axis]
    if first_key + keys - 1 > first_query:  # only the tiles on the diagonal pay for a mask
        query_positions = ct.expand_dims(first_query + ct.arange(queries), 1 - query_axis)
        key_positions = ct.expand_dims(first_key + ct.arange(keys), query_axis)
        scores = ct.where(key_positions <= query_positions, scores, -math.inf)
    return scores


@ct.kernel
def attention(
    q: ct.Array, k: ct.Array, v: ct.Array, out: ct.Array, log_totals: ct.Array, scale: float, tm: Int, tn: Int, dim: Int
) -> None:
    """Grid: (cdiv(queries, tm), heads). `log_totals`, of shape (heads, queries), is for the backward pass."""
    i, head = ct.num_blocks(0) - 1 - ct.bid(0), ct.bid(1)  # the longest rows start first
    kv_head, position = head // (q.shape[0] // k.shape[0]), i * tm + k.shape[1] - q.shape[1]
    query = load_rows(q, head, i, tm, dim)
    top, total = ct.full((tm, 1), -math.inf, ct.float32), ct.zeros((tm, 1), ct.float32)
    result = ct.zeros((tm, dim), ct.float32)
    for j in range(ct.cdiv(min(position + tm, k.shape[1]), tn)):
        scores = hide_future(dots(query, load_rows(k, kv_head, j, tn, dim)), position, j * tn)
        new_top = ct.maximum(top, ct.max(scores, axis=1, keepdims=True) * (scale * LOG2_E))
        weights = ct.exp2(scores * (scale * LOG2_E) - new_top, flush_to_zero=True)
        fade = ct.exp2(top - new_top, flush_to_zero=True)
        total = total * fade + ct.sum(weights, axis=1, keepdims=True)
        result = ct.mma(weights.astype(v.dtype), load_rows(v, kv_head, j, tn, dim), result * fade)
        top = new_top
    store_rows(out, head, i, result / total)
    ct.store(log_totals, (head, i), (top + ct.log2(total)).reshape((1, tm)))


@ct.kernel
def attention_backward_queries(
    q: ct.Array, k: ct.Array, v: ct.Array, out: ct.Array, log_totals: ct.Array, d_out: ct.Array, d_q: ct.Array,
    drifts: ct.Array, scale: float, tm: Int, tn: Int, dim: Int,
) -> None:  # fmt: skip
    """Grid: (cdiv(queries, tm), heads). It runs first, and leaves `drifts`, shaped like `log_totals`, for the keys."""
    i, head = ct.num_blocks(0) - 1 - ct.bid(0), ct.bid(1)
    kv_head, position = head // (q.shape[0] // k.shape[0]), i * tm + k.shape[1] - q.shape[1]
    query, d_result = load_rows(q, head, i, tm, dim), load_rows(d_out, head, i, tm, dim)
    log_total = load_vector(log_totals, head, i, tm)[:, None]
    drift = ct.sum(load_rows(out, head, i, tm, dim).astype(ct.float32) * d_result, axis=1, keepdims=True)
    ct.store(drifts, (head, i), drift.reshape((1, tm)))
    d_query = ct.zeros((tm, dim), ct.float32)
    for j in range(ct.cdiv(min(position + tm, k.shape[1]), tn)):
        key, value = load_rows(k, kv_head, j, tn, dim), load_rows(v, kv_head, j, tn, dim)
        scores = hide_future(dots(query, key), position, j * tn)
        weights = ct.exp2(scores * (scale * LOG2_E) - log_total, flush_to_zero=True)
        d_scores = weights * (dots(d_result, value) - drift)
        d_query = ct.mma(d_scores.astype(k.dtype), key, d_query)
    store_rows(d_q, head, i, d_query * scale)


@ct.kernel
def attention_backward_keys(
    q: ct.Array, k: ct.Array, v: ct.Array, log_totals: ct.Array, drifts: ct.Array, d_out: ct.Array, d_k: ct.Array,
    d_v: ct.Array, scale: float, tm: Int, tn: Int, dim: Int,
) -> None:  # fmt: skip
    """Grid: (cdiv(keys, tn), heads of keys). Its scores are transposed: a row for each key."""
    j, kv_head = ct.bid(0), ct.bid(1)
    group, past = q.shape[0] // k.shape[0], k.shape[1] - q.shape[1]
    key, value = load_rows(k, kv_head, j, tn, dim), load_rows(v, kv_head, j, tn, dim)
    d_key = d_value = ct.zeros((tn, dim), ct.float32)
    for head in range(kv_head * group, (kv_head + 1) * group):
        for i in range(max(j * tn - past, 0) // tm, ct.cdiv(q.shape[1], tm)):
            query, d_result = load_rows(q, head, i, tm, dim), load_rows(d_out, head, i, tm, dim)
            scores = hide_future(dots(key, query), i * tm + past, j * tn, query_axis=1)
            weights = ct.exp2(scores * (scale * LOG2_E) - load_vector(log_totals, head, i, tm), flush_to_zero=True)
            d_value = ct.mma(weights.astype(v.dtype), d_result, d_value)
            d_scores = weights * (dots(value, d_result) - load_vector(drifts, head, i, tm))
            d_key = ct.mma(d_scores.astype(q.dtype), query, d_key)
    store_rows(d_k, kv_head, j, d_key * scale)
    store_rows(d_v, kv_head, j, d_value)
