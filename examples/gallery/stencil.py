"""A five-point stencil: one explicit step of the heat equation, on a plate whose surroundings are at zero."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def heat_step(u: ct.Array, out: ct.Array, rate: float, height: Int, width: Int) -> None:
    """Grid: (cdiv(columns, width), cdiv(rows, height)). A gather reads zero beyond any edge."""
    i = ct.bid(1) * height + ct.arange(height)[:, None]
    j = ct.bid(0) * width + ct.arange(width)
    centre = ct.gather(u, (i, j))
    around = ct.gather(u, (i - 1, j)) + ct.gather(u, (i + 1, j)) + ct.gather(u, (i, j - 1)) + ct.gather(u, (i, j + 1))
    ct.scatter(out, (i, j), centre + rate * (around - 4 * centre))
