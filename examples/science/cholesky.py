"""Solves many small positive definite systems."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def solve_kernel(a, b, x, batch: Int, n: Int):
    factor = ct.cholesky(ct.load(a, (ct.bid(0), 0, 0), (batch, n, n)))
    halfway = ct.solve_triangular(factor, ct.load(b, (ct.bid(0), 0), (batch, n)))
    ct.store(x, (ct.bid(0), 0), ct.solve_triangular(factor.mT, halfway, lower=False))


@ct.op
def solve(a, b):
    """`a` has the shape (count, n, n), and `b` the shape (count, n)."""
    count, n = b.shape
    return ct.call(ct.cdiv(count, 2), solve_kernel, (a, b, ct.Output.like(b), 2, n))
