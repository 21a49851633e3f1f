"""The forward kernels that the gallery lacks, and hand-written backward kernels to compare with."""

import math

import cutile as ct

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


def block_of(x, tile):
    return ct.load(x, ct.bid(0), tile, padding_mode=ZERO).astype(ct.float32)


def row_of(x, width, padding=ZERO):
    return ct.load(x, (ct.bid(0), 0), (1, width), padding_mode=padding).astype(ct.float32)


@ct.kernel
def swiglu(gate, up, out, tile: Int):
    g = block_of(gate, tile)
    ct.store(out, ct.bid(0), (g * ct.sigmoid(g) * block_of(up, tile)).astype(out.dtype))


@ct.kernel
def swiglu_backward(gate, up, d_out, d_gate, d_up, tile: Int):
    g, d = block_of(gate, tile), block_of(d_out, tile)
    s = ct.sigmoid(g)
    ct.store(d_gate, ct.bid(0), (d * block_of(up, tile) * s * (1 + g * (1 - s))).astype(d_gate.dtype))
    ct.store(d_up, ct.bid(0), (d * g * s).astype(d_up.dtype))


@ct.kernel
def softmax(x, out, width: Int):
    row = row_of(x, width, ct.PaddingMode.NEG_INF)
    weights = ct.exp(row - ct.max(row))
    ct.store(out, (ct.bid(0), 0), (weights / ct.sum(weights)).astype(out.dtype))


@ct.kernel
def softmax_backward(out, d_out, d_x, width: Int):
    y, d = row_of(out, width), row_of(d_out, width)
    ct.store(d_x, (ct.bid(0), 0), (y * (d - ct.sum(y * d))).astype(d_x.dtype))


@ct.kernel
def rms_norm(x, weight, out, eps: float, width: Int):
    row = row_of(x, width)
    normal = row * ct.rsqrt(ct.sum(row * row) / x.shape[1] + eps)
    ct.store(out, (ct.bid(0), 0), (normal * ct.load(weight, 0, width, padding_mode=ZERO)).astype(out.dtype))


@ct.kernel
def linear(x, weight, bias, out, tm: Int, tn: Int, tk: Int):
    """With GELU. Blocks go down bands of eight rows of tiles, for the cache's sake."""
    rows, columns = ct.cdiv(x.shape[0], tm), ct.cdiv(weight.shape[1], tn)
    band, within = divmod(ct.bid(0), 8 * columns)
    height = min(rows - 8 * band, 8)
    i, j = 8 * band + within % height, within // height
    y = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.cdiv(x.shape[1], tk)):
        left = ct.load(x, (i, k), (tm, tk), padding_mode=ZERO)
        y = ct.mma(left, ct.load(weight, (k, j), (tk, tn), padding_mode=ZERO), y)
    y += ct.load(bias, j, tn, padding_mode=ZERO)
    y = 0.5 * y * (1 + ct.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)))
    ct.store(out, (i, j), y.astype(out.dtype))


@ct.kernel
def clear(x, tile: Int):
    ct.store(x, ct.bid(0), ct.zeros(tile, x.dtype))
