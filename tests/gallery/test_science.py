"""The science gallery, on ragged sizes, against NumPy and SciPy in double precision."""

import numpy as np
import pytest
from scipy import ndimage, sparse

from examples.science import cholesky, convolution, diffusion, nbody, spmv
from tests.gallery.support import assert_close, blank, normals


def pulls():
    bodies = abs(normals(np.float32, (45, 4))[0])
    gaps = bodies[:, :3].astype(float) - bodies[:, None, :3]
    expected = (gaps * (bodies[:, 3] * ((gaps**2).sum(2) + 0.01) ** -1.5)[..., None]).sum(1)
    return nbody.accelerations, (bodies, 0.01), expected


def heat():
    (u,) = normals(np.float32, (3, 6, 130))
    return diffusion.diffuse, (u, 0.1), u + 0.1 * ndimage.laplace(u.astype(float), mode="constant")


def sparse_product():
    dense, x = normals(np.float32, (70, 90), 90)
    dense *= abs(dense) > np.linspace(0, 4, 70)[:, None]  # from full rows to empty ones
    x[0], dense[1:, 0] = np.inf, 0
    matrix = sparse.csr_array(dense)
    return spmv.spmv, (matrix.indptr, matrix.indices, matrix.data, x), matrix @ x.astype(float)


def systems():
    a, b = normals(np.float32, (3, 8, 8), (3, 8))
    a = a @ a.mT / 8 + np.eye(8, dtype=np.float32)
    return cholesky.solve, (a, b), np.linalg.solve(a.astype(float), b[..., None])[..., 0]


def filtered():
    x, spectrum = (parts.view(np.complex64) for parts in normals(np.float32, (3, 128), 128))
    return convolution.convolve, (x, spectrum), np.fft.ifft(np.fft.fft(x.astype(complex)) * spectrum)


PROBLEMS = [pulls, heat, sparse_product, systems, filtered]


def assert_solved(result, expected):
    np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_under_jax_jit(problem):
    jax = pytest.importorskip("jax")
    op, arguments, expected = problem()
    assert_solved(jax.jit(op)(*arguments), expected)


def test_a_stencil_a_solver_and_a_transform_on_the_cuda_back_end(run_cuda):
    (u,) = normals(np.float32, (3, 6, 48))
    run_cuda(diffusion.diffuse_kernel, (2, 2, 2), u, out := blank(u.shape), 0.1, 2, 4, 32)
    assert_solved(out, u + 0.1 * ndimage.laplace(u, mode="constant"))
    _, (a, b), expected = systems()
    run_cuda(cholesky.solve_kernel, (2,), a, b, x := blank(b.shape), 2, 8)
    assert_close(x, expected, roundings=2)
    _, (x, spectrum), expected = filtered()
    run_cuda(convolution.convolve_kernel, (2,), x, spectrum, out := np.zeros_like(x), 2, 64)
    assert_solved(out, expected)
