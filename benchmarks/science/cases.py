"""The peers are CuPy's calls on the same memory, and PyTorch's where it reaches the same library by a shorter way."""

import functools
import importlib

import torch

from benchmarks.case import Case, Work, big, f32, moving, randn, zeros
from cutile import cdiv
from examples.science import cholesky, convolution, diffusion, nbody, spmv

_PULL_IN_CUDA = r"""
extern "C" __global__ void pull(const float4* bodies, float* out, int count, float softening) {
  extern __shared__ float4 others[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 own = bodies[i];
  float ax = 0, ay = 0, az = 0;
  for (int start = 0; start < count; start += blockDim.x) {
    others[threadIdx.x] = bodies[start + threadIdx.x];
    __syncthreads();
#pragma unroll 32
    for (int j = 0; j < blockDim.x; j++) {
      const float4 other = others[j];
      const float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
      const float closeness = rsqrtf(softening + dx * dx + dy * dy + dz * dz);
      const float strength = other.w * closeness * closeness * closeness;
      ax += dx * strength, ay += dy * strength, az += dz * strength;
    }
    __syncthreads();
  }
  out[3 * i] = ax, out[3 * i + 1] = ay, out[3 * i + 2] = az;
}
"""


def in_cupy(prepare, *tensors):
    """`prepare(cupy, *arrays)` gives a call, and runs once. Both libraries use the default stream."""

    @functools.cache
    def prepared():
        cupy = importlib.import_module("cupy")
        return prepare(cupy, *map(cupy.from_dlpack, tensors))

    def call():
        result = torch.from_dlpack(prepared()())
        return torch.view_as_real(result) if result.is_complex() else result

    return call


def n_body():
    count, softening = big(132 * 1024, 512), 0.01
    bodies, out = torch.rand(count, 4), zeros(count, 3, dtype=f32)

    def pull_on(some):
        gaps = bodies[:, :3] - some[:, None, :3]
        return (gaps * (bodies[:, 3] * (gaps.square().sum(2) + softening) ** -1.5)[..., None]).sum(1)

    def raw_kernel(threads, cupy, bodies, out):
        kernel = cupy.RawKernel(_PULL_IN_CUDA, "pull", options=("--use_fast_math",))
        arguments = bodies, out, cupy.int32(count), cupy.float32(softening)
        return lambda: kernel((count // threads,), (threads,), arguments, shared_mem=16 * threads) or out

    return Case(
        Work(bodies.nbytes, 20 * count**2, "float32"),
        [out],
        lambda: torch.cat([pull_on(some) for some in bodies.split(512)]),
        [
            (nbody.pull_kernel, (count // tm,), (bodies, out, softening, tm, tn))
            for tm, tn in [(1024, 8), (256, 8), (512, 4), (32, 32)]
        ],
        torch=[in_cupy(functools.partial(raw_kernel, threads), bodies, out) for threads in (256, 512)],
        tolerance=1e-4,
    )


def heat_3d():
    n, rate = big(512, 128), 0.1
    u, out = randn(n, n, n, dtype=f32), zeros(n, n, n, dtype=f32)

    def step(padded):
        inner = slice(1, -1)
        shifts = (
            tuple(side if i == axis else inner for i in range(3))
            for axis in range(3)
            for side in (slice(-2), slice(2, None))
        )
        return padded[inner, inner, inner] * (1 - 6 * rate) + sum(padded[shift] for shift in shifts) * rate

    return Case(
        moving(u, out),
        [out],
        lambda: step(torch.nn.functional.pad(u, (1,) * 6)),
        [
            (diffusion.diffuse_kernel, (n // tx, n // ty, n // tz), (u, out, rate, tz, ty, tx))
            for tz, ty, tx in [(8, 4, 128), (4, 8, 128), (16, 2, 128), (4, 4, 128)]
        ],
        torch=[in_cupy(lambda cupy, u: lambda: step(cupy.pad(u, 1)), u)],
        tolerance=1e-5,
    )


def sparse_product(longest, reach):
    """Rows have from 1 to `longest` entries, which lie at most `reach` columns after the diagonal."""
    count = big(2**26 // longest, 256)
    lengths = torch.randint(1, longest + 1, (count,))
    starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    rows = torch.arange(count).repeat_interleave(lengths)
    keys = rows * count + (rows + torch.randint(reach, rows.shape)) % count
    columns = (keys.sort().values % count).int()
    values, x, y = randn(len(rows), dtype=f32), randn(count, dtype=f32), zeros(count, dtype=f32)
    matrix = torch.sparse_csr_tensor(starts, columns, values, (count, count))

    def csr_matrix(cupy, values, columns, starts, x):
        matrix = importlib.import_module("cupyx.scipy.sparse").csr_matrix((values, columns, starts), (count, count))
        return lambda: matrix @ x

    return Case(
        moving(starts, columns, values, x, y),
        [y],
        lambda: torch.zeros_like(y).index_add_(0, rows, values * x[columns]),
        [
            (spmv.spmv_kernel, (cdiv(count, height),), (starts, columns, values, x, y, height, width))
            for height, width in [(32, 16), (64, 8), (4, 32)]
        ],
        torch=[in_cupy(csr_matrix, values, columns, starts, x), lambda: matrix @ x],
        tolerance=1e-5,
    )


def cholesky_solve():
    count, n = big(65536, 4), 32
    a, b, x = randn(count, n, n, dtype=f32), randn(count, n, dtype=f32), zeros(count, n, dtype=f32)
    a = a @ a.mT / n + torch.eye(n)

    def posv(cupy, a, b):
        return lambda: importlib.import_module("cupyx.lapack").posv(a, b)

    def in_torch():
        return torch.cholesky_solve(b[..., None], torch.linalg.cholesky_ex(a).L)

    return Case(
        moving(a, b, x),
        [x],
        in_torch,
        [(cholesky.solve_kernel, (count // batch,), (a, b, x, batch, n)) for batch in (2, 1)],
        torch=[in_cupy(posv, a, b), in_torch],
        tolerance=1e-4,
    )


def fft_convolution():
    count, n = big(32768, 4), 1024
    x, out, spectrum = (torch.randn(shape, dtype=torch.complex64) for shape in ((count, n), (count, n), (n,)))

    def convolve(library, x, spectrum):
        return library.fft.ifft(library.fft.fft(x) * spectrum)

    def in_torch():
        """With the scale folded into the filter, since cuFFT needs a further pass to apply it."""
        return torch.view_as_real(torch.fft.ifft(torch.fft.fft(x).mul_(scaled), norm="forward"))

    scaled = spectrum / n
    return Case(
        moving(x, out),
        [torch.view_as_real(out)],
        in_torch,
        [(convolution.convolve_kernel, (count // rows,), (x, spectrum, out, rows, n)) for rows in (1, 2)],
        torch=[in_cupy(lambda *arrays: functools.partial(convolve, *arrays), x, spectrum), in_torch],
        tolerance=1e-5,
    )


CASES = {
    **{case.__name__: case for case in (n_body, heat_3d, cholesky_solve, fft_convolution)},
    "spmv_banded": functools.partial(sparse_product, 64, 2048),
    "spmv_scattered": functools.partial(sparse_product, 16, 2**22),
}
