"""Many matrix products of different sizes in one launch, over lists of arrays."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def grouped_matmul(
    lefts: list[ct.Array], rights: list[ct.Array], outs: list[ct.Array], tm: Int, tn: Int, tk: Int
) -> None:
    """Grid: one or two blocks for each SM. The tiles of all the results are dealt to them in turn."""
    tile = ct.bid(0)  # counts from the start of the current product
    for group in range(len(outs)):
        a, b, out = lefts[group], rights[group], outs[group]
        columns = ct.cdiv(out.shape[1], tn)
        tiles = ct.cdiv(out.shape[0], tm) * columns
        while tile < tiles:
            i, j = tile // columns, tile % columns
            total = ct.zeros((tm, tn), ct.float32)
            for k in range(ct.cdiv(a.shape[1], tk)):
                left = ct.load(a, (i, k), (tm, tk))
                right = ct.load(b, (k, j), (tk, tn))
                total = ct.mma(left, right, total)
            ct.store(out, (i, j), total.astype(out.dtype))
            tile += ct.num_blocks(0)
        tile -= tiles
