"""Each case whose name ends in `_padded` is the same kernel on the same data, at the next power of two."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.case import Case, bf16, big, f32, moving, multiplying, randn, zeros
from benchmarks.implementations import load_kernels
from cutile import cdiv, next_power_of_2

kernels = load_kernels("benchmarks.extents.kernels")
yardstick = load_kernels("benchmarks.yardstick.tile_kernels")


def attention(dim, tile_dim, length=4096):
    heads, length = big(64), big(length)
    q, k, v, out = (randn(heads, length, dim) for _ in range(4))
    tiles = [(128, 128), (128, 64)] if tile_dim <= 128 else [(128, 64), (128, 96), (128, 128)]

    def in_torch(backend):
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]

    return Case(
        multiplying(2 * heads * length**2 * dim),
        [out],
        partial(in_torch, SDPBackend.FLASH_ATTENTION),
        [
            (yardstick.attention, (cdiv(length, tm), heads), (q, k, v, out, dim**-0.5, tm, tn, tile_dim, False))
            for tm, tn in tiles
        ],
        torch=[partial(in_torch, SDPBackend.CUDNN_ATTENTION)],
    )


def matmul(tn):
    m, n, k = big(8448, 128), 3072, big(4096, 64)  # a whole number of waves with either tile
    a, b, c = randn(m, k), randn(k, n), zeros(m, n)
    launch = yardstick.matmul, (m // 128 * (n // tn),), (a, b, c, 128, tn, 64)
    return Case(multiplying(m * n * k), [c], lambda: a @ b, [launch], torch=[lambda: a @ b])


def layer_norm(width, tile_width):
    count = big(2**27 // width, 16)
    x, weight, bias, out = randn(count, width), randn(width), randn(width), zeros(count, width)
    heights = (4, 1) if width < 1024 else (1,)
    return Case(
        moving(x, out),
        [out],
        lambda: F.layer_norm(x.float(), (width,), weight.float(), bias.float()),
        [(kernels.layer_norm, (count // rows,), (x, weight, bias, out, rows, tile_width)) for rows in heights],
        torch=[partial(F.layer_norm, x, (width,), weight, bias)],
    )


def softmax(width, tile_width):
    x, out = randn(big(32768), width), zeros(big(32768), width)
    launch = kernels.softmax, (len(x),), (x, out, tile_width)
    return Case(moving(x, out), [out], lambda: x.float().softmax(1), [launch], torch=[partial(torch.softmax, x, 1)])


def sum_of_positions(rows=2048):
    x, parts = randn(big(2**25, rows), 3, dtype=f32), zeros(big(2**25, rows) // rows, 3, dtype=f32)

    def answer():
        return x.view(-1, rows, 3).sum(1)

    return Case(
        moving(x), [parts], answer, [(kernels.sum_of_positions, (len(parts),), (x, parts, rows))], torch=[answer]
    )


def move_positions(dtype=f32):
    x, v, out = (randn(big(2**24, 1024), 3, dtype=dtype) for _ in range(3))
    launches = [(kernels.move_positions, (len(x) // rows,), (x, v, out, 0.5, rows)) for rows in (256, 1024)]
    return Case(moving(x, v, out), [out], lambda: x + 0.5 * v, launches, torch=[partial(torch.add, x, v, alpha=0.5)])


def grey_levels():
    x = torch.randint(0, 256, (big(2**27, 4096), 3), dtype=torch.uint8)
    out = zeros(len(x), dtype=torch.uint8)
    launches = [(kernels.grey_levels, (len(x) // rows,), (x, out, rows)) for rows in (1024, 4096)]
    return Case(
        moving(x, out), [out], lambda: (77 * x[:, 0].int() + 150 * x[:, 1].int() + 29 * x[:, 2].int()) >> 8, launches
    )


def squared_lengths():
    x, out = randn(big(2**26, 4096), 2), zeros(big(2**26, 4096))
    launches = [(kernels.squared_lengths, (len(x) // rows,), (x, out, rows)) for rows in (1024, 4096)]
    return Case(moving(x, out), [out], lambda: x.float().square().sum(1), launches)


def laplacian():
    n = big(8192, 128)
    u, out = randn(n + 2, n + 2, dtype=f32), zeros(n, n, dtype=f32)
    return Case(
        moving(u, out),
        [out],
        lambda: u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1],
        [
            (kernels.laplacian, (n // width, n // height), (u, out, height, width))
            for height, width in [(8, 128), (32, 64)]
        ],
    )


def _with_padded_twins(function, extents):
    cases = {}
    for extent in extents:
        cases[f"{function.__name__}_{extent}"] = partial(function, extent, extent)
        cases[f"{function.__name__}_{extent}_padded"] = partial(function, extent, next_power_of_2(extent))
    return cases


CASES = {
    **_with_padded_twins(attention, (80, 96, 192)),
    "attention_length_4000": partial(attention, 128, 128, 4000),
    "matmul_192_columns": partial(matmul, 192),
    **_with_padded_twins(layer_norm, (576, 3072, 5120)),
    **_with_padded_twins(softmax, (3000,)),
    **{case.__name__: case for case in (sum_of_positions, move_positions, grey_levels, squared_lengths, laplacian)},
    "move_positions_bfloat16": partial(move_positions, bf16),
}
