"""The yardstick's kernels in Triton, as the peer."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, T: tl.constexpr):
    at = tl.program_id(0) * T + tl.arange(0, T)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def softmax(x, out, n, N: tl.constexpr):
    col = tl.arange(0, N)
    at = tl.program_id(0) * n + col
    row = tl.load(x + at, col < n, float("-inf")).to(tl.float32)
    e = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, e / tl.sum(e, 0), col < n)


@triton.jit
def rms_norm(x, w, out, eps, n, N: tl.constexpr):
    col = tl.arange(0, N)
    at = tl.program_id(0) * n + col
    row = tl.load(x + at, col < n, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, 0) / n + eps)
    tl.store(out + at, row * scale * tl.load(w + col, col < n, 0.0).to(tl.float32), col < n)


@triton.jit
def transpose(x, out, m, n, TM: tl.constexpr, TN: tl.constexpr):
    i = (tl.program_id(0) * TM + tl.arange(0, TM))[:, None]
    j = (tl.program_id(1) * TN + tl.arange(0, TN))[None, :]
    inside = (i < m) & (j < n)
    tl.store(out + j * m + i, tl.load(x + i * n + j, inside), inside)


@triton.jit
def cumsum(x, out, n, N: tl.constexpr):
    col = tl.arange(0, N)
    at = tl.program_id(0) * n + col
    tl.store(out + at, tl.cumsum(tl.load(x + at, col < n, 0.0), 0), col < n)


@triton.jit
def histogram(keys, bins, n_bins, T: tl.constexpr):
    k = tl.load(keys + tl.program_id(0) * T + tl.arange(0, T))
    tl.atomic_add(bins + k, 1, (k >= 0) & (k < n_bins), sem="relaxed")


@triton.jit
def embedding(table, ids, out, R: tl.constexpr, D: tl.constexpr):
    r = tl.program_id(0) * R + tl.arange(0, R)
    col = tl.arange(0, D)[None, :]
    tl.store(out + r[:, None] * D + col, tl.load(table + tl.load(ids + r)[:, None] * D + col))


@triton.jit
def swiglu(x, out, n, T: tl.constexpr):
    r = tl.program_id(0)
    for start in range(0, n, T):
        col = start + tl.arange(0, T)
        gate = tl.load(x + r * 2 * n + col, col < n).to(tl.float32)
        up = tl.load(x + r * 2 * n + n + col, col < n).to(tl.float32)
        tl.store(out + r * n + col, gate * up / (1 + tl.exp(-gate)), col < n)


@triton.jit
def _banded(m, n, TM: tl.constexpr, TN: tl.constexpr):
    rows, cols = tl.cdiv(m, TM), tl.cdiv(n, TN)
    band, within = tl.program_id(0) // (8 * cols), tl.program_id(0) % (8 * cols)
    height = tl.minimum(rows - band * 8, 8)
    return (band * 8 + within % height) * TM, within // height * TN


@triton.jit
def matmul(a, b, c, m, n, depth, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, NT: tl.constexpr):
    """a, b and c are TMA descriptors; with NT, b is stored transposed."""
    i, j = _banded(m, n, TM, TN)
    acc = tl.zeros((TM, TN), tl.float32)
    for k in range(0, depth, TK):
        acc = tl.dot(a.load([i, k]), b.load([j, k]).T if NT else b.load([k, j]), acc)
    c.store([i, j], acc.to(c.dtype))


@triton.jit
def typed_matmul(a, b, c, n, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, IMPRECISE: tl.constexpr):
    """a, b and c are TMA descriptors of square matrices; b is stored transposed."""
    i, j = _banded(n, n, TM, TN)
    acc = tl.zeros((TM, TN), tl.int32 if c.dtype == tl.int32 else tl.float32)
    for k in range(0, n, TK):
        acc = tl.dot(a.load([i, k]), b.load([j, k]).T, acc, max_num_imprecise_acc=IMPRECISE, out_dtype=acc.dtype)
    c.store([i, j], acc.to(c.dtype))


@triton.jit
def gathered_matmul(a, ids, b, c, n, depth, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    i = tl.program_id(0) * TM + tl.arange(0, TM)
    j = tl.program_id(1) * TN + tl.arange(0, TN)
    rows = tl.load(ids + i)
    acc = tl.zeros((TM, TN), tl.float32)
    for start in range(0, depth, TK):
        k = start + tl.arange(0, TK)
        acc = tl.dot(tl.load(a + rows[:, None] * depth + k[None, :]), tl.load(b + k[:, None] * n + j[None, :]), acc)
    tl.store(c + i[:, None] * n + j[None, :], acc)


@triton.jit
def attend(acc, total, top, query, k, v, base, row, start, stop, scale2, TN: tl.constexpr, MASK: tl.constexpr):
    for j in range(start, stop, TN):
        s = tl.dot(query, k.load([base + j, 0]).T)
        if MASK:
            s = tl.where(row[:, None] >= j + tl.arange(0, TN)[None, :], s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1) * scale2)
        p = tl.exp2(s * scale2 - new_top[:, None])
        fade = tl.exp2(top - new_top)
        total = total * fade + tl.sum(p, 1)
        acc = tl.dot(p.to(query.dtype), v.load([base + j, 0]), acc * fade[:, None])
        top = new_top
    return acc, total, top


@triton.jit
def attention(q, k, v, out, scale, length, TM: tl.constexpr, TN: tl.constexpr, D: tl.constexpr, CAUSAL: tl.constexpr):
    """q, k, v and out are TMA descriptors over (heads * length, D)."""
    first, base = tl.program_id(0) * TM, tl.program_id(1) * length
    row = first + tl.arange(0, TM)
    query = q.load([base + first, 0])
    acc = tl.zeros((TM, D), tl.float32)
    total = tl.zeros((TM,), tl.float32)
    top = tl.full((TM,), float("-inf"), tl.float32)
    scale2 = scale * 1.4426950408889634
    unmasked = first if CAUSAL else length
    acc, total, top = attend(acc, total, top, query, k, v, base, row, 0, unmasked, scale2, TN, False)
    if CAUSAL:
        acc, total, top = attend(acc, total, top, query, k, v, base, row, first, first + TM, scale2, TN, True)
    out.store([base + first, 0], (acc / total[:, None]).to(query.dtype))
