"""Kernels with products, whose constants choose among spellings. The runner supplies `ct`."""

# ruff: noqa: F821
import math

Int, Bool, ZERO, f32 = ct.Constant[int], ct.Constant[bool], ct.PaddingMode.ZERO, ct.float32
SPELLINGS = {
    "plain": (PLAIN := 0),
    "added": (ADDED := 1),  # the product starts from zeros, and is added to the accumulator
    "rescaled": (RESCALED := 2),  # and the accumulator is multiplied first
    "into_output": (INTO_OUTPUT := 3),
    "bitcast": (BITCAST := 4),
    "computed": (COMPUTED := 5),  # one operand is scaled
    "under_if": (UNDER_IF := 6),
    "in_while": (IN_WHILE := 7),
    "sliced": (SLICED := 8),  # at a run-time offset
    "found": (FOUND := 9),  # the position comes from a reduction
    "persistent": (PERSISTENT := 10),
    "two_axes": (TWO_AXES := 11),  # the blocks are not grouped: they lie along the grid's axes, the heads first
    "divided": (DIVIDED := 12),  # or row by row along one
}


def tile_of(number, c, TM, TN, spelling):
    rows, columns = ct.cdiv(c.shape[0], TM), ct.cdiv(c.shape[1], TN)
    if spelling == TWO_AXES:
        return number, ct.bid(1)
    if spelling == DIVIDED:
        return number // columns, number % columns
    band, within = number // (8 * columns), number % (8 * columns)
    height = min(rows - band * 8, 8)
    return band * 8 + within % height, within // height


def operand(x, i, j, R, C, transposed, spelling):
    if transposed:
        t = ct.transpose(ct.load(x, (j, i), (C, R), padding_mode=ZERO))
    else:
        t = ct.load(x, (i, j), (R, C), padding_mode=ZERO)
    if spelling == BITCAST:
        return ct.bitcast(t, ct.bfloat16)
    return t.astype(ct.tfloat32) if x.dtype == f32 else t


def step(a, b, i, j, k, acc, one, TK, a_transposed, b_transposed, spelling):
    left = operand(a, i, k, acc.shape[0], TK, a_transposed, spelling)
    right = operand(b, k, j, TK, acc.shape[1], b_transposed, spelling)
    if spelling == ADDED:
        return acc + ct.mma(left, right, ct.zeros(acc.shape, acc.dtype))
    if spelling == RESCALED:
        return acc * one + ct.mma(left, right, ct.zeros(acc.shape, acc.dtype))
    if spelling == COMPUTED:
        return ct.mma((left.astype(f32) * one).astype(left.dtype), right, acc)
    return ct.mma(left, right, acc)


def one_tile(a, b, c, zeros, one, number, TM, TN, TK, a_transposed, b_transposed, spelling):
    i, j = tile_of(number, c, TM, TN, spelling)
    acc = ct.zeros((TM, TN), ct.int32 if c.dtype == ct.int32 else f32)
    steps = ct.cdiv(a.shape[0 if a_transposed else 1], TK)
    if spelling == FOUND:
        i = i + ct.sum(ct.load(zeros, (0,), (32,)))
    if spelling == SLICED:
        a = a.slice(0, ct.load(zeros, (0,), ()), a.shape[0])
    if spelling == IN_WHILE:
        k = 0
        while k < steps:
            acc = step(a, b, i, j, k, acc, one, TK, a_transposed, b_transposed, spelling)
            k += 1
    else:
        for k in range(steps):
            if spelling != UNDER_IF or ct.gather(zeros, k) == 0:
                acc = step(a, b, i, j, k, acc, one, TK, a_transposed, b_transposed, spelling)
    if spelling == INTO_OUTPUT:
        acc = acc + ct.load(c, (i, j), (TM, TN), padding_mode=ZERO).astype(acc.dtype)
    ct.store(c, (i, j), acc.astype(c.dtype))


@ct.kernel
def gemm(a, b, c, zeros, one, TM: Int, TN: Int, TK: Int, a_transposed: Bool, b_transposed: Bool, spelling: Int):
    """`zeros` and `one` change no result, but the compiler cannot know that."""
    if spelling == PERSISTENT:
        for number in range(ct.bid(0), ct.cdiv(c.shape[0], TM) * ct.cdiv(c.shape[1], TN), ct.num_blocks(0)):
            one_tile(a, b, c, zeros, one, number, TM, TN, TK, a_transposed, b_transposed, spelling)
    else:
        one_tile(a, b, c, zeros, one, ct.bid(0), TM, TN, TK, a_transposed, b_transposed, spelling)


@ct.kernel
def attention(q, k, v, zeros, out, scale: float, TM: Int, TN: Int, D: Int, causal: Bool, spelling: Int):
    heads_first, length = int(spelling == TWO_AXES), k.shape[1]
    i, h = ct.bid(heads_first), ct.bid(1 - heads_first)
    if spelling == SLICED:
        k, v = k.slice(1, ct.load(zeros, (0,), ()), length), v.slice(1, ct.load(zeros, (0,), ()), length)

    def rows(x, j, R):
        return ct.load(x, (h, j, 0), (1, R, D), padding_mode=ZERO).reshape((R, D))

    query = rows(q, i, TM)
    if spelling == COMPUTED:
        query = (query.astype(f32) * scale).astype(q.dtype)
    top, total, acc = ct.full((TM, 1), -math.inf, f32), ct.zeros((TM, 1), f32), ct.zeros((TM, D), f32)
    last = (i * TM + ct.arange(TM, dtype=ct.int32))[:, None] if causal else length - 1
    for j in range(ct.cdiv(min((i + 1) * TM, length) if causal else length, TN)):
        scores = ct.mma(query, ct.transpose(rows(k, j, TN)), ct.zeros((TM, TN), f32))
        scores = scores if spelling == COMPUTED else scores * scale
        scores = ct.where((j * TN + ct.arange(TN, dtype=ct.int32))[None, :] <= last, scores, -math.inf)
        new_top = ct.maximum(top, ct.max(scores, 1, keepdims=True))
        p, fade = ct.exp2(scores - new_top, flush_to_zero=True), ct.exp2(top - new_top, flush_to_zero=True)
        top, total = new_top, total * fade + ct.sum(p, 1, keepdims=True)
        if spelling == RESCALED:
            acc = acc * fade + ct.mma(p.astype(v.dtype), rows(v, j, TN), ct.zeros((TM, D), f32))
        else:
            acc = ct.mma(p.astype(v.dtype), rows(v, j, TN), acc * fade)
    ct.store(out, (h, i, 0), (acc / total).astype(out.dtype).reshape((1, TM, D)))
