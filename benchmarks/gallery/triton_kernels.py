"""The gallery's algorithms in Triton, as the peer. Arrays are contiguous."""

import triton
import triton.language as tl

from benchmarks.yardstick.triton_kernels import attend

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def layer_norm(x, weight, bias, out, means, scales, eps, n, WIDTH: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, WIDTH)
    values = tl.load(x + row * n + col, col < n, 0.0).to(tl.float32)
    mean = tl.sum(values, 0) / n
    centred = tl.where(col < n, values - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / n + eps)
    result = centred * scale * tl.load(weight + col, col < n) + tl.load(bias + col, col < n)
    tl.store(out + row * n + col, result, col < n)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)


@triton.jit
def layer_norm_backward(x, weight, means, scales, d_out, d_x, d_weight_parts, d_bias_parts, m, n, WIDTH: tl.constexpr):
    block, col = tl.program_id(0), tl.arange(0, WIDTH)
    weights = tl.load(weight + col, col < n, 0.0).to(tl.float32)
    d_weight, d_bias = tl.zeros((WIDTH,), tl.float32), tl.zeros((WIDTH,), tl.float32)
    for row in range(block, m, tl.num_programs(0)):
        scale = tl.load(scales + row)
        normal = (tl.load(x + row * n + col, col < n, 0.0).to(tl.float32) - tl.load(means + row)) * scale
        d_result = tl.load(d_out + row * n + col, col < n, 0.0).to(tl.float32)
        d_normal = d_result * weights
        drift = (normal * tl.sum(normal * d_normal, 0) + tl.sum(d_normal, 0)) * (1.0 / n)
        tl.store(d_x + row * n + col, (d_normal - drift) * scale, col < n)
        d_weight += d_result * normal
        d_bias += d_result
    tl.store(d_weight_parts + block * n + col, d_weight, col < n)
    tl.store(d_bias_parts + block * n + col, d_bias, col < n)


@triton.jit
def column_sums(parts, out, m, n, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    col = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for start in range(0, m, HEIGHT):
        row = start + tl.arange(0, HEIGHT)[:, None]
        total += tl.load(parts + row * n + col[None, :], (row < m) & (col[None, :] < n), 0.0)
    tl.store(out + col, tl.sum(total, 0), col < n)


@triton.jit
def rms_norm(x, weight, out, scales, eps, n, CHUNK: tl.constexpr):
    row = tl.program_id(0)
    squares = tl.zeros((CHUNK,), tl.float32)
    for start in range(0, n, CHUNK):
        col = start + tl.arange(0, CHUNK)
        values = tl.load(x + row * n + col, col < n, 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares, 0) / n + eps)
    tl.store(scales + row, scale)
    for start in range(0, n, CHUNK):
        col = start + tl.arange(0, CHUNK)
        values = tl.load(x + row * n + col, col < n).to(tl.float32)
        tl.store(out + row * n + col, values * scale * tl.load(weight + col, col < n), col < n)


@triton.jit
def rms_norm_backward(x, weight, scales, d_out, d_x, d_weight_parts, m, n, WIDTH: tl.constexpr):
    block, col = tl.program_id(0), tl.arange(0, WIDTH)
    weights = tl.load(weight + col, col < n, 0.0).to(tl.float32)
    d_weight = tl.zeros((WIDTH,), tl.float32)
    for row in range(block, m, tl.num_programs(0)):
        scale = tl.load(scales + row)
        normal = tl.load(x + row * n + col, col < n, 0.0).to(tl.float32) * scale
        d_result = tl.load(d_out + row * n + col, col < n, 0.0).to(tl.float32)
        d_normal = d_result * weights
        drift = normal * (tl.sum(normal * d_normal, 0) / n)
        tl.store(d_x + row * n + col, (d_normal - drift) * scale, col < n)
        d_weight += d_result * normal
    tl.store(d_weight_parts + block * n + col, d_weight, col < n)


@triton.jit
def cross_entropy(logits, targets, losses, d_logits, n, CHUNK: tl.constexpr):
    row = tl.program_id(0)
    target = tl.load(targets + row)
    top, total = -1e38, 0.0
    for start in range(0, n, CHUNK):
        col = start + tl.arange(0, CHUNK)
        values = tl.load(logits + row * n + col, col < n, float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(values, 0))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(values - new_top), 0)
        top = new_top
    log_total = top + tl.log(total)
    loss = log_total - tl.load(logits + row * n + target, target >= 0).to(tl.float32)
    tl.store(losses + row, tl.where(target >= 0, loss, 0.0))
    for start in range(0, n, CHUNK):
        col = start + tl.arange(0, CHUNK)
        chances = tl.exp(tl.load(logits + row * n + col, col < n).to(tl.float32) - log_total)
        gradient = tl.where(col == target, chances - 1, chances)
        tl.store(d_logits + row * n + col, tl.where(target >= 0, gradient, 0.0), col < n)


@triton.jit
def rope(x, positions, cosines, sines, all_heads, HEADS: tl.constexpr, HALF: tl.constexpr):
    token, col = tl.program_id(0), tl.arange(0, HALF)[None, :]
    head = tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    angle = tl.load(positions + token) * HALF + col
    cos, sin = tl.load(cosines + angle), tl.load(sines + angle)
    at, inside = x + (token * all_heads + head) * 2 * HALF + col, head < all_heads
    first, second = tl.load(at, inside).to(tl.float32), tl.load(at + HALF, inside).to(tl.float32)
    tl.store(at, first * cos - second * sin, inside)
    tl.store(at + HALF, second * cos + first * sin, inside)


@triton.jit
def dropout(x, out, rate, seed, n, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    uniform = (tl.randint(seed, at).to(tl.uint32, bitcast=True) >> 8).to(tl.float32) * (1.0 / (1 << 24))
    scaled = tl.load(x + at, at < n).to(tl.float32) * (1 / (1 - rate))
    tl.store(out + at, tl.where(uniform >= rate, scaled, 0.0), at < n)


@triton.jit
def _compose(gate, x, next_gate, next_x):
    return gate * next_gate, x * next_gate + next_x


@triton.jit
def linear_recurrence(gates, x, out, n, CHUNK: tl.constexpr):
    base, state = tl.program_id(0) * n, 0.0
    for start in range(0, n, CHUNK):
        t = start + tl.arange(0, CHUNK)
        gate = tl.load(gates + base + t, t < n, 0.0).to(tl.float32)
        value = tl.load(x + base + t, t < n, 0.0).to(tl.float32)
        decay, fresh = tl.associative_scan((gate, value), 0, _compose)
        states = decay * state + fresh
        tl.store(out + base + t, states, t < n)
        state = tl.sum(tl.where(tl.arange(0, CHUNK) == CHUNK - 1, states, 0.0), 0)


@triton.jit
def _cells(u, i, j, m, n):
    return tl.load(u + i * n + j, (i >= 0) & (i < m) & (j >= 0) & (j < n), 0.0)


@triton.jit
def heat_step(u, out, rate, m, n, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    i = tl.program_id(1) * HEIGHT + tl.arange(0, HEIGHT)[:, None]
    j = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)[None, :]
    centre = _cells(u, i, j, m, n)
    around = _cells(u, i - 1, j, m, n) + _cells(u, i + 1, j, m, n)
    around = around + _cells(u, i, j - 1, m, n) + _cells(u, i, j + 1, m, n)
    tl.store(out + i * n + j, centre + rate * (around - 4 * centre), (i < m) & (j < n))


@triton.jit
def _fft_stage(real, imag, twiddles, BATCH: tl.constexpr, N: tl.constexpr, RUN: tl.constexpr):
    HALF: tl.constexpr = N // 2 // RUN
    turns = tl.arange(0, HALF)[None, :, None] * RUN
    cos, sin = tl.load(twiddles + turns), tl.load(twiddles + N // 2 + turns)
    real_low, real_high = tl.split(real.reshape(BATCH, 2, HALF, RUN).permute(0, 2, 3, 1))
    imag_low, imag_high = tl.split(imag.reshape(BATCH, 2, HALF, RUN).permute(0, 2, 3, 1))
    real_gap, imag_gap = real_low - real_high, imag_low - imag_high
    real = tl.join(real_low + real_high, real_gap * cos - imag_gap * sin).permute(0, 1, 3, 2).reshape(BATCH, N)
    imag = tl.join(imag_low + imag_high, real_gap * sin + imag_gap * cos).permute(0, 1, 3, 2).reshape(BATCH, N)
    return real, imag


@triton.jit
def fft(x, twiddles, out, signals, BATCH: tl.constexpr, N: tl.constexpr, STAGES: tl.constexpr):
    row = tl.program_id(0) * BATCH + tl.arange(0, BATCH)[:, None]
    at = row * 2 * N + tl.arange(0, 2 * N)[None, :]
    real, imag = tl.split(tl.load(x + at, row < signals).reshape(BATCH, N, 2))
    for stage in tl.static_range(STAGES):
        real, imag = _fft_stage(real, imag, twiddles, BATCH, N, 1 << stage)
    tl.store(out + at, tl.join(real, imag).reshape(BATCH, 2 * N), row < signals)


@triton.jit
def split_k_matmul(a, b, out, m, n, depth, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    """`a` and `b` are TMA descriptors."""
    i, j = tl.program_id(0) * TM, tl.program_id(1) * TN
    total = tl.zeros((TM, TN), tl.float32)
    for k in range(tl.program_id(2) * TK, depth, tl.num_programs(2) * TK):
        total = tl.dot(a.load([i, k]), b.load([k, j]), total)
    row, col = i + tl.arange(0, TM)[:, None], j + tl.arange(0, TN)[None, :]
    tl.atomic_add(out + row * n + col, total, (row < m) & (col < n), sem="relaxed")


@triton.jit
def _matrix(table, DTYPE: tl.constexpr):
    return tl.multiple_of(tl.load(table).to(tl.pointer_type(DTYPE)), 16)


@triton.jit
def grouped_matmul(table, groups, DTYPE: tl.constexpr, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    """A row of `table` holds three addresses, m, n and k. The last two are multiples of 16."""
    tile = tl.program_id(0)
    for group in range(groups):
        entry = table + group * 6
        a, b, out = _matrix(entry, DTYPE), _matrix(entry + 1, DTYPE), _matrix(entry + 2, DTYPE)
        m = tl.load(entry + 3).to(tl.int32)
        n = tl.multiple_of(tl.load(entry + 4).to(tl.int32), 16)
        depth = tl.multiple_of(tl.load(entry + 5).to(tl.int32), 16)
        columns = tl.cdiv(n, TN)
        tiles = tl.cdiv(m, TM) * columns
        while tile < tiles:
            row = tile // columns * TM + tl.arange(0, TM)[:, None]
            col = tile % columns * TN + tl.arange(0, TN)[None, :]
            total = tl.zeros((TM, TN), tl.float32)
            for start in range(0, depth, TK):
                k = start + tl.arange(0, TK)
                left = tl.load(a + row * depth + k[None, :], (row < m) & (k[None, :] < depth), 0.0)
                right = tl.load(b + k[:, None] * n + col, (k[:, None] < depth) & (col < n), 0.0)
                total = tl.dot(left, right, total)
            tl.store(out + row * n + col, total, (row < m) & (col < n))
            tile += tl.num_programs(0)
        tile -= tiles


@triton.jit
def moe_matmul(
    x, weights, gates, slots, tile_experts, out, n, depth,
    CHOICES: tl.constexpr, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr,
):  # fmt: skip
    j, i = tl.program_id(0), tl.program_id(1)
    row, col = tl.load(slots + i * TM + tl.arange(0, TM))[:, None], j * TN + tl.arange(0, TN)[None, :]
    matrix = weights + tl.load(tile_experts + i).to(tl.int64) * n * depth
    total = tl.zeros((TM, TN), tl.float32)
    for start in range(0, depth, TK):
        k = start + tl.arange(0, TK)
        tokens = tl.load(x + row // CHOICES * depth + k[None, :], (row >= 0) & (k[None, :] < depth), 0.0)
        total = tl.dot(tokens, tl.load(matrix + col * depth + k[:, None], (col < n) & (k[:, None] < depth), 0.0), total)
    tl.store(out + row * n + col, total * tl.load(gates + row, row >= 0), (row >= 0) & (col < n))


# In attention, matrices are TMA descriptors over (heads * length, DIM), and the length is a multiple of the tiles.
# As in Triton's tutorial, the tiles on the diagonal have a loop of their own.


@triton.jit
def attention(q, k, v, out, log_totals, scale, length, group, TM: tl.constexpr, TN: tl.constexpr, DIM: tl.constexpr):
    first, head = (tl.num_programs(0) - 1 - tl.program_id(0)) * TM, tl.program_id(1)
    row, base = first + tl.arange(0, TM), head // group * length
    query = q.load([head * length + first, 0])
    top, total = tl.full((TM,), float("-inf"), tl.float32), tl.zeros((TM,), tl.float32)
    result, scale2 = tl.zeros((TM, DIM), tl.float32), scale * LOG2_E
    result, total, top = attend(result, total, top, query, k, v, base, row, 0, first, scale2, TN, False)
    result, total, top = attend(result, total, top, query, k, v, base, row, first, first + TM, scale2, TN, True)
    out.store([head * length + first, 0], (result / total[:, None]).to(query.dtype))
    tl.store(log_totals + head * length + row, top + tl.log2(total))


@triton.jit
def _sum_d_query(
    d_query, query, d_result, log_total, drift, k, v, base, row, start, stop, scale,
    TN: tl.constexpr, MASK: tl.constexpr,
):  # fmt: skip
    for j in range(start, stop, TN):
        key, value = k.load([base + j, 0]), v.load([base + j, 0])
        weights = tl.exp2(tl.dot(query, key.T) * scale - log_total[:, None])
        if MASK:
            weights = tl.where(row[:, None] >= j + tl.arange(0, TN)[None, :], weights, 0.0)
        d_scores = weights * (tl.dot(d_result, value.T) - drift[:, None])
        d_query = tl.dot(d_scores.to(key.dtype), key, d_query)
    return d_query


@triton.jit
def attention_backward_queries(
    q, k, v, out, log_totals, d_out, d_q, drifts, scale, length, group,
    TM: tl.constexpr, TN: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    first, head = (tl.num_programs(0) - 1 - tl.program_id(0)) * TM, tl.program_id(1)
    row, base, at = first + tl.arange(0, TM), head // group * length, head * length + first
    query, d_result = q.load([at, 0]), d_out.load([at, 0])
    log_total = tl.load(log_totals + head * length + row)
    drift = tl.sum(out.load([at, 0]).to(tl.float32) * d_result, 1)
    tl.store(drifts + head * length + row, drift)
    total, scale2 = tl.zeros((TM, DIM), tl.float32), scale * LOG2_E
    total = _sum_d_query(total, query, d_result, log_total, drift, k, v, base, row, 0, first, scale2, TN, False)
    total = _sum_d_query(total, query, d_result, log_total, drift, k, v, base, row, first, first + TM, scale2, TN, True)
    d_q.store([at, 0], (total * scale).to(query.dtype))


@triton.jit
def _sum_d_key(
    d_key, d_value, key, value, q, d_out, log_totals, drifts, base, row, start, stop, scale,
    TM: tl.constexpr, MASK: tl.constexpr,
):  # fmt: skip
    for i in range(start, stop, TM):
        col = i + tl.arange(0, TM)
        query, d_result = q.load([base + i, 0]), d_out.load([base + i, 0])
        weights = tl.exp2(tl.dot(key, query.T) * scale - tl.load(log_totals + base + col)[None, :])
        if MASK:
            weights = tl.where(row[:, None] <= col[None, :], weights, 0.0)
        d_value = tl.dot(weights.to(key.dtype), d_result, d_value)
        d_scores = weights * (tl.dot(value, d_result.T) - tl.load(drifts + base + col)[None, :])
        d_key = tl.dot(d_scores.to(key.dtype), query, d_key)
    return d_key, d_value


@triton.jit
def attention_backward_keys(
    q, k, v, log_totals, drifts, d_out, d_k, d_v, scale, length, group,
    TM: tl.constexpr, TN: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    first, kv_head = tl.program_id(0) * TN, tl.program_id(1)
    row, at, scale2 = first + tl.arange(0, TN), kv_head * length + first, scale * LOG2_E
    key, value = k.load([at, 0]), v.load([at, 0])
    d_key, d_value = tl.zeros((TN, DIM), tl.float32), tl.zeros((TN, DIM), tl.float32)
    for head in range(kv_head * group, (kv_head + 1) * group):
        base, past = head * length, first + TN
        d_key, d_value = _sum_d_key(
            d_key, d_value, key, value, q, d_out, log_totals, drifts, base, row, first, past, scale2, TM, True
        )
        d_key, d_value = _sum_d_key(
            d_key, d_value, key, value, q, d_out, log_totals, drifts, base, row, past, length, scale2, TM, False
        )
    d_k.store([at, 0], (d_key * scale).to(key.dtype))
    d_v.store([at, 0], d_value.to(key.dtype))


@triton.jit
def paged_attention(
    q, k_pages, v_pages, page_table, lengths, out, scale, table_width, queries,
    GROUP: tl.constexpr, PAGE: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    head, sequence, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    length, row, col = tl.load(lengths + sequence), tl.arange(0, GROUP)[:, None], tl.arange(0, DIM)[None, :]
    at = ((sequence * heads + head) * queries + row) * DIM + col
    query = tl.load(q + at, row < queries, 0.0)
    top, total = tl.full((GROUP,), float("-inf"), tl.float32), tl.zeros((GROUP,), tl.float32)
    result = tl.zeros((GROUP, DIM), tl.float32)
    for j in range(tl.cdiv(length, PAGE)):
        page = tl.load(page_table + sequence * table_width + j)
        within = ((page * heads + head) * PAGE + tl.arange(0, PAGE)[:, None]) * DIM + col
        key, value = tl.load(k_pages + within), tl.load(v_pages + within)
        scores = tl.dot(query, key.T) * scale
        scores = tl.where(j * PAGE + tl.arange(0, PAGE)[None, :] < length, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(weights, 1)
        result = tl.dot(weights.to(value.dtype), value, result * fade[:, None])
        top = new_top
    tl.store(out + at, result / total[:, None], row < queries)
