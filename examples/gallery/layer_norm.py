"""Layer normalisation of each row of a matrix, and its gradients. A row is one tile, of at least its width."""

import cutile as ct

Int = ct.Constant[int]


def load_row(x: ct.Array, row: int, width: int) -> ct.Tile:
    return ct.load(x, (row, 0), (1, width)).astype(ct.float32)


def load_vector(x: ct.Array, width: int) -> ct.Tile:
    return ct.load(x, 0, width).astype(ct.float32)


@ct.kernel
def layer_norm(
    x: ct.Array, weight: ct.Array, bias: ct.Array, out: ct.Array, means: ct.Array, scales: ct.Array, eps: float,
    width: Int,
) -> None:  # fmt: skip
    """Grid: rows. The backward pass needs each row's mean, and its scale: one over the standard deviation."""
    row, columns = ct.bid(0), x.shape[1]
    values = load_row(x, row, width)
    mean = ct.sum(values) / columns
    centred = values - mean
    scale = ct.rsqrt(ct.sum(centred * centred) / columns + eps)
    result = centred * scale * load_vector(weight, width) + load_vector(bias, width)
    ct.store(out, (row, 0), result.astype(out.dtype))
    ct.store(means, row, mean)
    ct.store(scales, row, scale)


@ct.kernel
def layer_norm_backward(
    x: ct.Array, weight: ct.Array, means: ct.Array, scales: ct.Array, d_out: ct.Array, d_x: ct.Array,
    d_weight_parts: ct.Array, d_bias_parts: ct.Array, width: Int,
) -> None:  # fmt: skip
    """Grid: a few blocks for each SM. Each takes many rows, and leaves one row of the parts for `column_sums`."""
    block, columns = ct.bid(0), x.shape[1]
    weights = load_vector(weight, width)
    d_weight = d_bias = ct.zeros((1, width), ct.float32)
    for row in range(block, x.shape[0], ct.num_blocks(0)):
        scale = ct.load(scales, row, ())
        normal = (load_row(x, row, width) - ct.load(means, row, ())) * scale
        d_result = load_row(d_out, row, width)
        d_normal = d_result * weights
        drift = (normal * ct.sum(normal * d_normal) + ct.sum(d_normal)) * (1 / columns)
        ct.store(d_x, (row, 0), ((d_normal - drift) * scale).astype(d_x.dtype))
        d_weight += d_result * normal
        d_bias += d_result
    ct.store(d_weight_parts, (block, 0), d_weight)
    ct.store(d_bias_parts, (block, 0), d_bias)


@ct.kernel
def column_sums(parts: ct.Array, out: ct.Array, height: Int, width: Int) -> None:
    """Grid: cdiv(columns, width)."""
    total = ct.zeros((height, width), ct.float32)
    for i in range(ct.cdiv(parts.shape[0], height)):
        total += ct.load(parts, (i, ct.bid(0)), (height, width))
    ct.store(out, ct.bid(0), ct.sum(total, axis=0).astype(out.dtype))
