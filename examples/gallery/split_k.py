"""A matrix product whose result has too few tiles to fill a GPU, so that blocks share out the inner axis too."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def split_k_matmul(a: ct.Array, b: ct.Array, out: ct.Array, tm: Int, tn: Int, tk: Int) -> None:
    """Grid: (cdiv(m, tm), cdiv(n, tn), splits). Adds `a @ b` to `out`, which is float32."""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.bid(2), ct.cdiv(a.shape[1], tk), ct.num_blocks(2)):
        left = ct.load(a, (i, k), (tm, tk))
        right = ct.load(b, (k, j), (tk, tn))
        total = ct.mma(left, right, total)
    out.tiled_view((tm, tn)).atomic_store_add((i, j), total)
