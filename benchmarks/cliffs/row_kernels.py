"""Kernels without products, whose constants choose among spellings. The runner supplies `ct`."""

# ruff: noqa: F821
import math

Int, Bool, f32 = ct.Constant[int], ct.Constant[bool], ct.float32
LOAD, GATHER, GATHER_64 = range(3)
ACCESSES = {"load": LOAD, "gather": GATHER, "gather64": GATHER_64}


def lanes(i, size, access):
    dtype = ct.int64 if access == GATHER_64 else ct.int32
    return ct.astype(i, dtype) * size + ct.arange(size, dtype=dtype)


def read(x, i, j, R, C, access, padding=0):
    if access == LOAD:
        return ct.load(x, (i, j), (R, C), padding_mode=ct.PaddingMode.NEG_INF if padding else ct.PaddingMode.ZERO)
    return ct.gather(x, (lanes(i, R, access)[:, None], lanes(j, C, access)[None, :]), padding_value=padding)


def write(out, i, j, tile, access):
    R, C = tile.shape
    if access == LOAD:
        ct.store(out, (i, j), tile.astype(out.dtype))
    else:
        ct.scatter(out, (lanes(i, R, access)[:, None], lanes(j, C, access)[None, :]), tile.astype(out.dtype))


def add_tile(x, y, out, i, T, access):
    if access == LOAD:
        ct.store(out, (i,), ct.load(x, (i,), (T,)) + ct.load(y, (i,), (T,)))
    else:
        at = lanes(i, T, access)
        ct.scatter(out, at, ct.gather(x, at) + ct.gather(y, at))


@ct.kernel
def add(x, y, out, T: Int, access: Int, persistent: Bool):
    if persistent:
        for i in range(ct.bid(0), ct.cdiv(x.shape[0], T), ct.num_blocks(0)):
            add_tile(x, y, out, i, T, access)
    else:
        add_tile(x, y, out, ct.bid(0), T, access)


@ct.kernel
def bias_relu(x, bias, out, R: Int, C: Int, access: Int, grid_axes: Int):
    across = ct.cdiv(x.shape[1], C)
    i, j = (ct.bid(0), ct.bid(1)) if grid_axes == 2 else (ct.bid(0) // across, ct.bid(0) % across)
    write(out, i, j, ct.maximum(read(x, i, j, R, C, access).astype(f32) + read(bias, 0, j, 1, C, access), 0.0), access)


@ct.kernel
def transpose(x, out, R: Int, C: Int, access: Int):
    across = ct.cdiv(x.shape[1], C)
    i, j = ct.bid(0) // across, ct.bid(0) % across
    write(out, j, i, ct.transpose(read(x, i, j, R, C, access)), access)


@ct.kernel
def swap_axes(x, out, S: Int, D: Int):
    s, h = ct.bid(0), ct.bid(1)
    ct.store(out, (h, s, 0), ct.load(x, (s, h, 0), (S, 1, D)).reshape((1, S, D)))


def softmax_rows(x, out, i, R, C, access):
    t = read(x, i, 0, R, C, access, -math.inf).astype(f32)
    e = ct.exp(t - ct.max(t, 1, keepdims=True))
    write(out, i, 0, e / ct.sum(e, 1, keepdims=True), access)


@ct.kernel
def softmax(x, out, R: Int, C: Int, access: Int, persistent: Bool):
    if persistent:
        for i in range(ct.bid(0), ct.cdiv(x.shape[0], R), ct.num_blocks(0)):
            softmax_rows(x, out, i, R, C, access)
    else:
        softmax_rows(x, out, ct.bid(0), R, C, access)


def summed_squares(x, R, C, access, reduces_in_loop):
    total = ct.zeros((R, 1 if reduces_in_loop else C), f32)
    for j in range(ct.cdiv(x.shape[1], C)):
        t = read(x, ct.bid(0), j, R, C, access).astype(f32)
        total = total + (ct.sum(t * t, 1, keepdims=True) if reduces_in_loop else t * t)
    return ct.sum(total, 1, keepdims=True)


@ct.kernel
def row_squares(x, out, R: Int, C: Int, access: Int, reduces_in_loop: Bool):
    write(out, ct.bid(0), 0, summed_squares(x, R, C, access, reduces_in_loop), access)


@ct.kernel
def two_pass_norm(x, out, R: Int, C: Int, access: Int, reduces_in_loop: Bool):
    scale = ct.rsqrt(summed_squares(x, R, C, access, reduces_in_loop) / x.shape[1])
    for j in range(ct.cdiv(x.shape[1], C)):
        write(out, ct.bid(0), j, read(x, ct.bid(0), j, R, C, access).astype(f32) * scale, access)


@ct.kernel
def row_maxima(x, out, R: Int, C: Int, access: Int):
    write(out, ct.bid(0), 0, ct.max(read(x, ct.bid(0), 0, R, C, access, -math.inf), 1, keepdims=True), access)


@ct.kernel
def column_sums(x, out, R: Int, C: Int, access: Int, reduces_in_loop: Bool):
    total = ct.zeros((1 if reduces_in_loop else R, C), f32)
    for i in range(ct.cdiv(x.shape[0], R)):
        t = read(x, i, ct.bid(0), R, C, access).astype(f32)
        total = total + (ct.sum(t, 0, keepdims=True) if reduces_in_loop else t)
    write(out, 0, ct.bid(0), ct.sum(total, 0, keepdims=True), access)


@ct.kernel
def running_sums(x, out, R: Int, C: Int, access: Int):
    carry = ct.zeros((R, 1), f32)
    for j in range(ct.cdiv(x.shape[1], C)):
        t = read(x, ct.bid(0), j, R, C, access).astype(f32)
        write(out, ct.bid(0), j, ct.cumsum(t, 1) + carry, access)
        carry = carry + ct.sum(t, 1, keepdims=True)


def scale_channels(x, gain, out, channels, plane, T, access):
    at = lanes(ct.bid(0), T, access)
    y = ct.gather(x, at).astype(f32) * ct.gather(gain, at // plane % channels)
    ct.scatter(out, at, y.astype(out.dtype))


@ct.kernel
def flat_channels(x, gain, out, channels: Int, plane: Int, T: Int, access: Int):
    scale_channels(x, gain, out, channels, plane, T, access)


@ct.kernel
def flat_channels_at_run_time(x, gain, out, channels, plane, T: Int, access: Int):
    scale_channels(x, gain, out, channels, plane, T, access)


@ct.kernel
def neighbours(x, out, width: Int, step: Int, T: Int, access: Int):
    """Adds to each element of flat rows those `step` before and after it."""
    at = lanes(ct.bid(0), T, access)
    column = at % width
    before, after = ct.gather(x, at - step, mask=column >= step), ct.gather(x, at + step, mask=column < width - step)
    ct.scatter(out, at, (before.astype(f32) + ct.gather(x, at).astype(f32) + after.astype(f32)).astype(out.dtype))


@ct.kernel
def embedding(table, ids, out, R: Int, C: Int, access: Int):
    if access == LOAD:
        for r in range(ct.bid(0) * R, min(ct.bid(0) * R + R, out.shape[0])):
            write(out, r, 0, read(table, ct.load(ids, (r,), ()), 0, 1, C, access), access)
    else:
        rows = ct.gather(ids, lanes(ct.bid(0), R, access))
        write(out, ct.bid(0), 0, ct.gather(table, (rows[:, None], lanes(0, C, access)[None, :])), access)
