"""Kernels with no padding, mask or rounding of their own. The runner supplies `ct`."""
# ruff: noqa: F821

Int = ct.Constant[int]


@ct.kernel
def layer_norm(x, weight, bias, out, rows: Int, width: Int):
    t = ct.load(x, (ct.bid(0), 0), (rows, width)).astype(ct.float32)
    centred = t - ct.sum(t, 1, keepdims=True) * (1 / x.shape[1])
    scale = ct.rsqrt(ct.sum(centred * centred, 1, keepdims=True) * (1 / x.shape[1]) + 1e-5)
    result = centred * scale * ct.load(weight, 0, width) + ct.load(bias, 0, width)
    ct.store(out, (ct.bid(0), 0), result.astype(out.dtype))


@ct.kernel
def softmax(x, out, width: Int):
    row = ct.load(x, (ct.bid(0), 0), (1, width)).astype(ct.float32)
    weights = ct.exp(row - ct.max(row))
    ct.store(out, (ct.bid(0), 0), (weights / ct.sum(weights)).astype(out.dtype))


@ct.kernel
def sum_of_positions(positions, parts, rows: Int):
    ct.store(parts, (ct.bid(0), 0), ct.sum(ct.load(positions, (ct.bid(0), 0), (rows, 3)), 0, keepdims=True))


@ct.kernel
def move_positions(positions, velocities, out, step: float, rows: Int):
    index = ct.bid(0), 0
    moved = ct.load(positions, index, (rows, 3)) + step * ct.load(velocities, index, (rows, 3))
    ct.store(out, index, moved.astype(out.dtype))


@ct.kernel
def grey_levels(pixels, out, rows: Int):
    t = ct.load(pixels, (ct.bid(0), 0), (rows, 3)).astype(ct.int32)
    ct.store(out, ct.bid(0), ((77 * t[:, 0] + 150 * t[:, 1] + 29 * t[:, 2]) >> 8).astype(out.dtype))


@ct.kernel
def squared_lengths(points, out, rows: Int):
    t = ct.load(points, (ct.bid(0), 0), (rows, 2)).astype(ct.float32)
    ct.store(out, ct.bid(0), ct.sum(t * t, 1).astype(out.dtype))


@ct.kernel
def laplacian(u, out, height: Int, width: Int):
    index = ct.bid(1), ct.bid(0)
    t = u.tiled_view((height + 2, width + 2), traversal_steps=(height, width)).load(index)
    ct.store(out, index, t[:-2, 1:-1] + t[2:, 1:-1] + t[1:-1, :-2] + t[1:-1, 2:] - 4 * t[1:-1, 1:-1])
