"""The variants with products. Small tiles cannot reach the limit, so compare them with `--impl cutile,cuda.tile`."""

import math

import torch
import torch.nn.functional as F

from benchmarks.case import SMS, Case, bf16, big, f16, f32, fp8, multiplying, randn, zeros
from benchmarks.cliffs.family import family
from benchmarks.implementations import load_kernels
from cutile import cdiv, next_power_of_2

kernels = load_kernels("benchmarks.cliffs.product_kernels")

SPELLINGS = kernels.SPELLINGS
TILES = (64, 64, 32), (64, 128, 64), (128, 128, 32), (128, 128, 64), (128, 256, 64), (256, 128, 64), (128, 128, 256)
LAYOUTS = "nn", "nt", "tn", "tt"  # whether each operand is stored transposed


def gemm(shape, tile, layout, dtype, spelling):
    (m, n, k), (a_transposed, b_transposed) = (big(extent, 8) for extent in shape), (each == "t" for each in layout)
    a = (4 * randn(*((k, m) if a_transposed else (m, k)))).to(dtype)
    b = (4 * randn(*((n, k) if b_transposed else (k, n)))).to(dtype)
    c = zeros(m, n, dtype={torch.int8: torch.int32, f32: f32}.get(dtype, bf16))
    operands = (a.view(torch.int16), b.view(torch.int16)) if spelling == "bitcast" else (a, b)
    args = *operands, c, zeros(1024, dtype=torch.int32), 1.0, *tile, a_transposed, b_transposed, SPELLINGS[spelling]
    tiles = cdiv(m, tile[0]), cdiv(n, tile[1])
    grid = {"persistent": (SMS,), "two_axes": tiles}.get(spelling, (math.prod(tiles),))
    return Case(
        multiplying(m * n * k, "tfloat32" if dtype is f32 else dtype, a, b, c),
        [c],
        lambda: (a.T if a_transposed else a).float() @ (b.T if b_transposed else b).float(),
        [(kernels.gemm, grid, args)],
        initial=0,
    )


@family(spelling=SPELLINGS, tile=((64, 128, 64), (128, 128, 64), (128, 256, 64)), layout=("nn", "nt"))
def gemm_spellings(spelling, tile, layout):
    return gemm((4096, 4096, 4096), tile, layout, bf16, spelling)


@family(
    lambda choice: choice.spelling == "plain" or choice.layout == "nt",
    dtype=(f16, fp8, torch.int8, f32),
    layout=LAYOUTS,
    tile=((64, 128, 64), (128, 128, 64), (128, 128, 128), (128, 256, 128)),
    spelling=("plain", "added"),
)
def gemm_dtypes(dtype, layout, tile, spelling):
    return gemm((4096, 4096, 4096), tile, layout, dtype, spelling)


@family(
    lambda choice: (choice.shape[0] <= 64) == (choice.tile[0] <= 32),
    shape=((4096, 4096, 4096), (4000, 4104, 4040), (16384, 8192, 256), (2048, 2048, 16384), (16, 28672, 8192)),
    tile=(*TILES, (256, 256, 64), (16, 64, 128), (16, 128, 256), (32, 64, 64)),
    layout=LAYOUTS,
    spelling=("plain", "two_axes", "divided"),
)
def gemm_tiles(shape, tile, layout, spelling):
    return gemm(shape, tile, layout, bf16, spelling)


@family(
    tile=((64, 32), (64, 64), (128, 64), (128, 128), (256, 64)),
    size=(64, 80, 128, 256),
    length=(2000, 2048),
    causal=(False, True),
    spelling=("plain", "rescaled", "computed", "sliced", "two_axes"),
)
def attention(tile, size, length, causal, spelling):
    heads, length = big(64), big(length)
    q, k, v, out = (randn(heads, length, size) for _ in range(4))
    constants = *tile, next_power_of_2(size), causal, SPELLINGS[spelling]
    grid = cdiv(length, tile[0]), heads
    args = q, k, v, zeros(16, dtype=torch.int32), out, size**-0.5 / math.log(2), *constants
    return Case(
        multiplying(heads * length**2 * size * (1 if causal else 2), bf16, q, k, v, out),
        [out],
        lambda: F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal),
        [(kernels.attention, grid[::-1] if spelling == "two_axes" else grid, args)],
    )
