"""RMS normalisation of each row of a matrix, and its gradients, in the style of a port from Triton."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def rms_norm(x: ct.Array, weight: ct.Array, out: ct.Array, scales: ct.Array, eps: float, chunk: Int) -> None:
    """Grid: rows. A row may be of any length: it is read twice, in chunks."""
    row, length = ct.bid(0), x.shape[1]
    squares = ct.zeros(chunk, ct.float32)
    for start in range(0, length, chunk):
        values = ct.gather(x, (row, start + ct.arange(chunk))).astype(ct.float32)
        squares += values * values
    scale = ct.rsqrt(ct.sum(squares) / length + eps)
    ct.scatter(scales, row, scale)
    for start in range(0, length, chunk):
        columns = start + ct.arange(chunk)
        values = ct.gather(x, (row, columns)).astype(ct.float32)
        ct.scatter(out, (row, columns), (values * scale * ct.gather(weight, columns)).astype(out.dtype))


@ct.kernel
def rms_norm_backward(
    x: ct.Array, weight: ct.Array, scales: ct.Array, d_out: ct.Array, d_x: ct.Array, d_weight_parts: ct.Array,
    width: Int,
) -> None:  # fmt: skip
    """Grid: a few blocks for each SM. Each takes many rows, and leaves one row of the parts for `column_sums`."""
    block, columns = ct.bid(0), ct.arange(width)
    inside = columns < x.shape[1]
    weights = ct.gather(weight, columns, mask=inside).astype(ct.float32)
    d_weight = ct.zeros(width, ct.float32)
    for row in range(block, x.shape[0], ct.num_blocks(0)):
        scale = ct.gather(scales, row)
        normal = ct.gather(x, (row, columns), mask=inside).astype(ct.float32) * scale
        d_result = ct.gather(d_out, (row, columns), mask=inside).astype(ct.float32)
        d_normal = d_result * weights
        drift = normal * (ct.sum(normal * d_normal) / x.shape[1])
        ct.scatter(d_x, (row, columns), ((d_normal - drift) * scale).astype(d_x.dtype), mask=inside)
        d_weight += d_result * normal
    ct.scatter(d_weight_parts, (block, columns), d_weight, mask=inside)
