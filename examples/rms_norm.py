"""RMS norm and its backward, defined once for CuPy, JAX, Numba, NumPy and PyTorch."""

import cutile as ct


def normalized_row(x, eps, width):
    """This block's row over its root mean square, and the reciprocal of that. Narrow floats are widened."""
    row = ct.load(x, (ct.bid(0), 0), (1, width)) * ct.ones((), ct.float32)
    scale = ct.rsqrt(ct.sum(row * row) / x.shape[1] + eps)
    return row * scale, scale


@ct.kernel
def forward(x, weight, out, eps: float, width: ct.Constant[int]):
    normalized, _ = normalized_row(x, eps, width)
    ct.store(out, (ct.bid(0), 0), (normalized * ct.load(weight, 0, width)).astype(out.dtype))


@ct.kernel
def backward(d_out, x, weight, d_x, d_weight, eps: float, width: ct.Constant[int]):
    normalized, scale = normalized_row(x, eps, width)
    d_row = ct.load(d_out, (ct.bid(0), 0), (1, width)).astype(normalized.dtype)
    d_normalized = d_row * ct.load(weight, 0, width)
    along_row = normalized * ct.sum(d_normalized * normalized) / x.shape[1]
    ct.store(d_x, (ct.bid(0), 0), ((d_normalized - along_row) * scale).astype(d_x.dtype))
    share = (d_row * normalized).reshape((width,)).astype(d_weight.dtype)
    ct.atomic_add(d_weight, ct.arange(width), share, memory_order=ct.MemoryOrder.RELAXED)


@ct.op(axes="rows _, _ -> rows _")
def rms_norm(x, weight, eps=1e-5):
    """Normalises each row of the matrix `x`, and scales each column by its weight."""
    return ct.call(x.shape[0], forward, (x, weight, ct.Output.like(x), eps, x.shape[1]))


@rms_norm.backward
def rms_norm_backward(d_out, x, weight, eps):
    d_x = ct.Output.like(x)
    d_weight = ct.Output(weight.shape, ct.float64 if x.dtype.itemsize == 8 else ct.float32, fill=0)
    return ct.call(x.shape[0], backward, (d_out, x, weight, d_x, d_weight, eps, x.shape[1]))
