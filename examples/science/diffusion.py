"""One step of the heat equation on a 3-D grid, by the 7-point stencil. The grid is zero beyond its faces."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def diffuse_kernel(u, out, rate, tz: Int, ty: Int, tx: Int):
    index = ct.bid(2), ct.bid(1), ct.bid(0)

    def at(*offset):
        return ct.load(u, index, (tz, ty, tx), offset=offset, padding_mode=ct.PaddingMode.ZERO)

    neighbours = at(-1, 0, 0) + at(1, 0, 0) + at(0, -1, 0) + at(0, 1, 0) + at(0, 0, -1) + at(0, 0, 1)
    ct.store(out, index, at(0, 0, 0) * (1 - 6 * rate) + neighbours * rate)


@ct.op
def diffuse(u, rate):
    tile = 8, 4, 128
    grid = tuple(ct.cdiv(extent, part) for extent, part in zip(u.shape, tile, strict=True))
    return ct.call(grid[::-1], diffuse_kernel, (u, ct.Output.like(u), rate, *tile))
