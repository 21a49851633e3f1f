"""Kernels on flat arrays with run-time sizes, with default padding, or made of broadcasts. The runner supplies `ct`."""

# ruff: noqa: F821
import math

Int, f32 = ct.Constant[int], ct.float32


def lanes(block, size):
    return block * size + ct.arange(size, dtype=ct.int32)


@ct.kernel
def strided_gemm(a, b, c, m, n, k, a_rows, a_columns, b_rows, b_columns, TM: Int, TN: Int, TK: Int):
    rows, columns, depths = lanes(ct.bid(0), TM)[:, None], lanes(ct.bid(1), TN)[None, :], lanes(0, TK)
    a_at = rows % m * a_rows + depths[None, :] * a_columns
    b_at = depths[:, None] * b_rows + columns % n * b_columns
    acc = ct.zeros((TM, TN), f32)
    for step in range(ct.cdiv(k, TK)):
        inside = depths < k - step * TK
        acc = ct.mma(ct.gather(a, a_at, mask=inside[None, :]), ct.gather(b, b_at, mask=inside[:, None]), acc)
        a_at, b_at = a_at + TK * a_columns, b_at + TK * b_rows
    ct.scatter(c, rows * n + columns, acc.astype(c.dtype), mask=(rows < m) & (columns < n))


@ct.kernel
def widened_gemm(a, b, c, TM: Int, TN: Int, TK: Int):
    i, j, acc = ct.bid(0), ct.bid(1), ct.zeros((TM, TN), f32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        acc = ct.mma(ct.load(a, (i, k), (TM, TK)).astype(f32), ct.load(b, (k, j), (TK, TN)).astype(f32), acc)
    ct.store(c, (i, j), acc.astype(c.dtype))


@ct.kernel
def chunked_linear_attention(q, k, v, out, T: Int, D: Int, TV: Int):
    head, part, state = ct.bid(0), ct.bid(1), ct.zeros((D, TV), f32)
    is_past = lanes(0, T)[:, None] >= lanes(0, T)[None, :]
    for chunk in range(ct.cdiv(q.shape[1], T)):
        query = ct.load(q, (head, chunk, 0), (1, T, D)).reshape((T, D))
        keys = ct.transpose(ct.load(k, (head, chunk, 0), (1, T, D)).reshape((T, D)))
        values = ct.load(v, (head, chunk, part), (1, T, TV)).reshape((T, TV))
        scores = ct.where(is_past, ct.mma(query, keys, ct.zeros((T, T), f32)), 0.0)
        result = ct.mma(scores.astype(v.dtype), values, ct.mma(query, state.astype(q.dtype), ct.zeros((T, TV), f32)))
        ct.store(out, (head, chunk, part), result.astype(out.dtype).reshape((1, T, TV)))
        state = ct.mma(keys, values, state)


@ct.kernel
def recurrent_linear_attention(q, k, v, out, D: Int, TV: Int):
    head, part, state = ct.bid(0), ct.bid(1), ct.zeros((D, TV), f32)
    for t in range(q.shape[1]):
        query = ct.load(q, (head, t, 0), (1, 1, D)).reshape((D, 1)).astype(f32)
        key = ct.load(k, (head, t, 0), (1, 1, D)).reshape((D, 1)).astype(f32)
        state = state + key * ct.load(v, (head, t, part), (1, 1, TV)).reshape((1, TV)).astype(f32)
        ct.store(out, (head, t, part), ct.sum(state * query, 0).astype(out.dtype).reshape((1, 1, TV)))


@ct.kernel
def nearest_centre(points, centres, out, TM: Int, TN: Int, D: Int):
    own, least = ct.load(points, (ct.bid(0), 0), (TM, D)), ct.full((TM,), math.inf, f32)
    for j in range(ct.cdiv(centres.shape[0], TN)):
        gaps = own[:, None, :] - ct.load(centres, (j, 0), (TN, D))[None, :, :]
        least = ct.minimum(least, ct.min(ct.sum(gaps * gaps, 2), 1))
    ct.store(out, (ct.bid(0),), least)


@ct.kernel
def scale_channels(x, gain, out, size, channels, height, width, T: Int):
    at = lanes(ct.bid(0), T)
    scale = ct.gather(gain, at // (height * width) % channels, mask=at < size)
    ct.scatter(out, at, (ct.gather(x, at, mask=at < size) * scale).astype(out.dtype), mask=at < size)


@ct.kernel
def look_up_rows(table, ids, out, width, T: Int):
    at = lanes(ct.bid(0), T)
    ct.scatter(out, at, ct.gather(table, ct.gather(ids, at // width) * width + at % width))


@ct.kernel
def implicit_convolution(x, w, out, C: Int, SIDE: Int, FILTERS: Int, TM: Int, TK: Int):
    """A 3 x 3 window over channels-first images, with no padding."""
    side, pixels, filters = SIDE - 2, lanes(ct.bid(0), TM), lanes(0, FILTERS)
    image, place = pixels // (side * side), pixels % (side * side)
    corners = image * (C * SIDE * SIDE) + place // side * SIDE + place % side
    acc = ct.zeros((TM, FILTERS), f32)
    for k in range(C * 9 // TK):
        taps = lanes(k, TK)
        windows = ct.gather(x, corners[:, None] + (taps // 9 * (SIDE * SIDE) + taps // 3 % 3 * SIDE + taps % 3))
        acc = ct.mma(windows, ct.gather(w, filters * (C * 9) + taps[:, None]), acc)
    ct.scatter(out, (image * (FILTERS * side * side) + place)[:, None] + filters * (side * side), acc.astype(out.dtype))
