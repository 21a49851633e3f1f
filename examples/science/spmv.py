"""A sparse matrix in CSR form times a vector."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def spmv_kernel(starts, columns, values, x, y, height: Int, width: Int):
    """A block takes `height` rows, and `width` entries of each at a time."""
    rows = ct.bid(0) * height + ct.arange(height)[:, None]
    first, last = starts[rows], starts[rows + 1]
    total = 0.0
    for k in range(0, ct.max(last - first), width):
        places = first + k + ct.arange(width)
        places = ct.where(places < last, places, -1)  # outside an array, a subscript reads zero
        total += values[places] * x[ct.gather(columns, places, padding_value=-1)]
    ct.store(y, ct.bid(0), total.sum(1))


@ct.op
def spmv(starts, columns, values, x):
    count = starts.shape[0] - 1
    return ct.call(ct.cdiv(count, 32), spmv_kernel, (starts, columns, values, x, ct.Output(count, x.dtype), 32, 16))
