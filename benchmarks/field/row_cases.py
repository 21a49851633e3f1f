"""The field's cases without products. Their peer in torch is `torch.compile` of the same formula."""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.case import SMS, Case, bf16, big, compiled, f32, moving, randn, zeros
from benchmarks.implementations import load_kernels

kernels = load_kernels("benchmarks.field.row_kernels")


def row_case(kernel, grid, args, out, answer):
    return Case(moving(*filter(torch.is_tensor, args)), [out], answer, [(kernel, grid, args)], torch=[compiled(answer)])


def small_planes():
    n = big(128)
    x, gain, shift, out = randn(n * 1024, 49), randn(1024, dtype=f32), randn(1024, dtype=f32), zeros(n * 1024, 49)
    return row_case(
        kernels.scale_planes,
        (len(x),),
        (x, gain, shift, out, 64),
        out,
        lambda: (x.view(n, 1024, 49) * gain[:, None] + shift[:, None]).relu().to(bf16),
    )


def swap_heads():
    x, out = randn(big(64), 512, 16, 64), zeros(big(64), 16, 512, 64)
    return row_case(kernels.swap_heads, tuple(out.shape[:3]), (x, out, 64), out, lambda: x.transpose(1, 2).contiguous())


def short_softmax():
    x, out = randn(big(393216), 128), zeros(big(393216), 128)
    return row_case(kernels.softmax, (len(x),), (x, out, 128), out, lambda: x.softmax(1))


def layer_norm(m, n, block_rows=None):
    x, w, out, tile = randn(big(m), n), randn(n), zeros(big(m), n), 1 << (n - 1).bit_length()
    launch = (
        (kernels.persistent_layer_norm, (SMS,), (x, w, out, block_rows, tile))
        if block_rows
        else (kernels.layer_norm, (len(x),), (x, w, out, tile))
    )
    return row_case(*launch, out, lambda: F.layer_norm(x, (n,), w))


def column_sums(kernel, m, n, tile_rows, tile_columns):
    x, out = randn(big(m, tile_rows), n), zeros(n, dtype=f32)
    return row_case(kernel, (n // tile_columns,), (x, out, tile_rows, tile_columns), out, lambda: x.sum(0, dtype=f32))


def long_rows():
    x, out = randn(64, big(600_000)), zeros(64, dtype=f32)
    return row_case(kernels.row_sums, (64,), (x, out, 4096), out, lambda: x.sum(1, dtype=f32))


def vocabulary():
    x, out = randn(big(4096), 50257), zeros(big(4096), 50257)
    return row_case(kernels.chunked_log_softmax, (len(x),), (x, out, 4096), out, lambda: x.log_softmax(1))


def flat_batch_norm():
    x, mean, variance = randn(big(1 << 18), 192), randn(192, dtype=f32), randn(192, dtype=f32).abs()
    out = torch.zeros_like(x)
    return row_case(
        kernels.flat_batch_norm,
        (-(-x.numel() // 1024),),
        (x.view(-1), mean, variance, out.view(-1), 192, 1024),
        out,
        lambda: ((x - mean) * (variance + 1e-3).rsqrt()).to(bf16),
    )


def flat_pool():
    x, out = randn(big(128), 17, 17, 768), zeros(big(128), 17, 17, 768)
    return row_case(
        kernels.flat_pool,
        (-(-x.numel() // 512),),
        (x.view(-1), out.view(-1), 17, 17, 768, 512),
        out,
        lambda: F.avg_pool2d(x.permute(0, 3, 1, 2), 3, 1, 1).permute(0, 2, 3, 1),
    )


def strided_channels():
    x, out = randn(big(4096), 512, 24), zeros(big(4096), 24, dtype=f32)
    return row_case(
        kernels.channel_partial_sums, (24, len(x)), (x.view(-1), out, 24, 512), out, lambda: x.sum(1, dtype=f32)
    )


def wide_gate():
    x, out = randn(big(8192), 16384, dtype=f32), zeros(big(8192), 8192, dtype=f32)
    return row_case(kernels.gate_rows, (len(x),), (x, out, 8192), out, lambda: F.silu(x[:, :8192]) * x[:, 8192:])


def sort_rows():
    x, out = randn(big(4096), 4096, dtype=f32), zeros(big(4096), 4096, dtype=f32)

    def answer():
        return x.sort()[0]

    return Case(
        moving(x, out), [out], answer, [(kernels.sort_rows, (len(x),), (x, out, 4096))], torch=[answer], tolerance=0
    )


CASES = {
    "small_planes": small_planes,
    "swap_heads": swap_heads,
    "short_softmax": short_softmax,
    "short_layer_norm": partial(layer_norm, 401408, 96),
    "strided_channels": strided_channels,
    "persistent_narrow_norm": partial(layer_norm, 128000, 256, 32),
    "persistent_wide_norm": partial(layer_norm, 16384, 10000, 1),
    "column_sums": partial(column_sums, kernels.column_sums, 131072, 432, 512, 16),
    "column_sums_at_once": partial(column_sums, kernels.column_sums_at_once, 16384, 1024, 16384, 64),
    "long_rows": long_rows,
    "vocabulary": vocabulary,
    "flat_batch_norm": flat_batch_norm,
    "flat_pool": flat_pool,
    "wide_gate": wide_gate,
    "sort_rows": sort_rows,
}
