"""The peer in torch is cuBLAS or cuDNN for a product, and otherwise `torch.compile` of the same formula."""

from functools import partial

import torch

from benchmarks.case import Case, Work, bf16, big, compiled, f32, moving, multiplying, randn, zeros
from benchmarks.implementations import load_kernels
from cutile import cdiv

kernels = load_kernels("benchmarks.ports.kernels")


def gemm(*, is_flat, tile=(128, 128, 64)):
    n = big(4096, 128)
    a, b, c = randn(n, n), randn(n, n), zeros(n, n)
    args = (a.view(-1), b.view(-1), c.view(-1), n, n, n, *a.stride(), *b.stride()) if is_flat else (a, b, c)
    launch = kernels.strided_gemm if is_flat else kernels.widened_gemm, (n // tile[0], n // tile[1]), (*args, *tile)
    return Case(multiplying(n**3, bf16, a, b, c), [c], lambda: a @ b, [launch], torch=[lambda: a @ b])


def linear_attention(*, is_chunked, size=128):
    heads, length = big(132), big(2048, 64)
    q, k, v, out = (randn(heads, length, size) for _ in range(4))
    kernel, tile = (
        (kernels.chunked_linear_attention, (64, size, 64))
        if is_chunked
        else (kernels.recurrent_linear_attention, (size, 32))
    )

    def answer():
        return torch.stack([(a.float() @ b.float().T).tril() @ c.float() for a, b, c in zip(q, k, v, strict=True)])

    work = multiplying(2 * heads * length * size**2, bf16 if is_chunked else f32, q, k, v, out)
    return Case(work, [out], answer, [(kernel, (heads, size // tile[-1]), (q, k, v, out, *tile))])


def nearest_centre(size=16):
    points, centres = randn(big(1 << 20, 64), size, dtype=f32), randn(256, size, dtype=f32)
    out = zeros(len(points), dtype=f32)

    def answer():
        return torch.cdist(points, centres).square().amin(1)

    work = Work(points.nbytes, 3 * points.numel() * len(centres), "float32")
    launch = kernels.nearest_centre, (len(points) // 64,), (points, centres, out, 64, 8, size)
    return Case(work, [out], answer, [launch], torch=[compiled(answer)])


def scale_channels(side):
    x, out = (randn(big(1 << 17) // side**2 + 1, 256, side, side) for _ in range(2))
    gain = randn(256, dtype=f32)

    def answer():
        return (x * gain[:, None, None]).to(bf16)

    args = x.view(-1), gain, out.view(-1), x.numel(), *x.shape[1:], 1024
    launch = kernels.scale_channels, (cdiv(x.numel(), 1024),), args
    return Case(moving(x, out), [out], answer, [launch], torch=[compiled(answer)])


def look_up_rows(width=768):
    table, out = randn(big(65536), width), zeros(big(65536), width)
    ids = torch.randperm(len(table), dtype=torch.int32)
    launch = kernels.look_up_rows, (cdiv(out.numel(), 1024),), (table.view(-1), ids, out.view(-1), width, 1024)
    return Case(moving(table, out), [out], lambda: table[ids], [launch], torch=[compiled(lambda: table[ids])])


def implicit_convolution(channels=64, filters=128):
    images, side = big(32), big(64, 16) + 2
    x, w = randn(images, channels, side, side), randn(filters, channels, 3, 3)
    out = zeros(images, filters, side - 2, side - 2)
    args = x.view(-1), w.view(-1), out.view(-1), channels, side, filters, 128, 32
    launch = kernels.implicit_convolution, (out.numel() // filters // 128,), args
    answer = partial(torch.conv2d, x, w)
    return Case(multiplying(out.numel() * channels * 9, bf16, x, out), [out], answer, [launch], torch=[answer])


CASES = {
    "strided_gemm": partial(gemm, is_flat=True),
    "widened_gemm": partial(gemm, is_flat=False),
    "chunked_linear_attention": partial(linear_attention, is_chunked=True),
    "recurrent_linear_attention": partial(linear_attention, is_chunked=False),
    "nearest_centre": nearest_centre,
    "scale_channels_28": partial(scale_channels, 28),
    "scale_channels_7": partial(scale_channels, 7),
    "look_up_rows": look_up_rows,
    "implicit_convolution": implicit_convolution,
}
