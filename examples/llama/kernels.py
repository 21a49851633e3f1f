"""The operations of the model. None has a backward, and all run on the arrays of any framework."""

import math

import cutile as ct

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
LOG2_E = math.log2(math.e)


def load(x, index, shape, padding=ZERO):
    return ct.load(x, index, shape, padding_mode=padding)


@ct.kernel
def embed_kernel(tokens, table, out, width: Int):
    row = ct.bid(0)
    ct.store(out, (row, 0), load(table, (ct.load(tokens, row, ()), 0), (1, width)))


def embed(tokens, table):
    count, width = len(tokens), table.shape[1]
    return ct.call(count, embed_kernel, (tokens, table, ct.Output((count, width), table.dtype), width))


@ct.kernel
def rms_norm_kernel(x, weight, out, eps: float, width: Int):
    row = load(x, (ct.bid(0), 0), (1, width)).astype(ct.float32)
    normal = row * ct.rsqrt(ct.sum(row * row) / width + eps)
    ct.store(out, (ct.bid(0), 0), (normal * load(weight, 0, width)).astype(out.dtype))


def rms_norm(x, weight, eps):
    return ct.call(len(x), rms_norm_kernel, (x, weight, ct.Output.like(x), eps, x.shape[1]))


@ct.kernel
def linear_kernel(x, weight, residuals, out, tm: Int, tn: Int, tk: Int):
    i, j = ct.bid(1), ct.bid(0)
    y = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.cdiv(x.shape[1], tk)):
        y = ct.mma(load(x, (i, k), (tm, tk)), load(weight, (j, k), (tn, tk)).T, y)
    for residual in residuals:
        y += load(residual, (i, j), (tm, tn))
    ct.store(out, (i, j), y.astype(out.dtype))


def linear(x, weight, *residuals):
    """`x @ weight.T + sum(residuals)`."""
    shape = len(x), len(weight)
    tm, tn = (min(ct.next_power_of_2(extent), 128) for extent in shape)
    grid = ct.cdiv(shape[1], tn), ct.cdiv(shape[0], tm)
    return ct.call(grid, linear_kernel, (x, weight, residuals, ct.Output(shape, x.dtype), tm, tn, 64))


@ct.kernel
def rope_kernel(x, out, theta: float, heads: Int, half: Int):
    position, sequence = ct.bid(0), ct.bid(1)
    angles = position * ct.exp2(ct.arange(half) * (-ct.log2(theta) / half))
    cos, sin = ct.cos(angles), ct.sin(angles)
    first = load(x, (sequence, position, 0, 0), (1, 1, heads, half)).astype(ct.float32)
    second = load(x, (sequence, position, 0, 1), (1, 1, heads, half)).astype(ct.float32)
    ct.store(out, (sequence, position, 0, 0), (first * cos - second * sin).astype(out.dtype))
    ct.store(out, (sequence, position, 0, 1), (second * cos + first * sin).astype(out.dtype))


def rope(x, theta):
    batch, length, heads, dim = x.shape
    return ct.call((length, batch), rope_kernel, (x, ct.Output.like(x), theta, ct.next_power_of_2(heads), dim // 2))


@ct.kernel
def attention_kernel(q, k, v, out, tile: Int, dim: Int):
    i, head, sequence = ct.num_blocks(0) - 1 - ct.bid(0), ct.bid(1), ct.bid(2)  # the longest rows start first
    kv_head = head // (q.shape[2] // k.shape[2])

    def rows(x, index, head):
        return load(x, (sequence, index, head, 0), (1, tile, 1, dim)).reshape((tile, dim))

    query, scale = rows(q, i, head), LOG2_E / dim**0.5
    top, total = ct.full((tile, 1), -math.inf, ct.float32), ct.zeros((tile, 1), ct.float32)
    result = ct.zeros((tile, dim), ct.float32)
    for j in range(i + 1):
        scores = ct.mma(query, rows(k, j, kv_head).T, ct.zeros((tile, tile), ct.float32))
        if j == i:
            scores = ct.where(ct.arange(tile)[None, :] <= ct.arange(tile)[:, None], scores, -math.inf)
        new_top = ct.maximum(top, ct.max(scores, axis=1, keepdims=True) * scale)
        weights, fade = ct.exp2(scores * scale - new_top), ct.exp2(top - new_top)
        total = total * fade + ct.sum(weights, axis=1, keepdims=True)
        result = ct.mma(weights.astype(v.dtype), rows(v, j, kv_head), result * fade)
        top = new_top
    ct.store(out, (sequence, i, head, 0), (result / total).astype(out.dtype).reshape((1, tile, 1, dim)))


def attention(q, k, v):
    """Causal, with grouped queries. Arrays are (batch, length, heads, dim)."""
    batch, length, heads, dim = q.shape
    tile = min(ct.next_power_of_2(length), 128)
    return ct.call((ct.cdiv(length, tile), heads, batch), attention_kernel, (q, k, v, ct.Output.like(q), tile, dim))


@ct.kernel
def swiglu_kernel(gate, up, out, tile: Int):
    g = load(gate, ct.bid(0), tile).astype(ct.float32)
    ct.store(out, ct.bid(0), (g * ct.sigmoid(g) * load(up, ct.bid(0), tile)).astype(out.dtype))


def swiglu(gate, up, tile=2048):
    flat = gate.reshape(-1)
    args = flat, up.reshape(-1), ct.Output.like(flat), tile
    return ct.call(ct.cdiv(len(flat), tile), swiglu_kernel, args).reshape(gate.shape)


@ct.kernel
def cross_entropy_kernel(logits, targets, mean, chunk: Int):
    row = ct.bid(0)
    top, total = ct.float32(-math.inf), ct.float32(0)
    for j in range(ct.cdiv(logits.shape[1], chunk)):
        values = load(logits, (row, j), (1, chunk), ct.PaddingMode.NEG_INF).astype(ct.float32)
        new_top = ct.maximum(top, ct.max(values))
        total = total * ct.exp(top - new_top) + ct.sum(ct.exp(values - new_top))
        top = new_top
    loss = top + ct.log(total) - ct.load(logits, (row, ct.load(targets, row, ())), ())
    ct.atomic_add(mean, 0, loss / logits.shape[0], memory_order=ct.MemoryOrder.RELAXED)


def cross_entropy(logits, targets):
    """The mean over the rows."""
    chunk, mean = min(ct.next_power_of_2(logits.shape[1]), 8192), ct.Output(1, ct.float32, fill=0)
    return ct.call(len(logits), cross_entropy_kernel, (logits, targets, mean, chunk)).reshape(())
