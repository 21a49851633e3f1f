"""The field's cases with products. Their peer in torch is cuBLAS or cuDNN, where one of those does the same work."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.case import SMS, Case, bf16, big, f16, f32, f64, fp8, multiplying, randn, zeros
from benchmarks.implementations import load_kernels

kernels = load_kernels("benchmarks.field.product_kernels")


def product_case(kernel, grid, args, out, answer, library=None, multiplications=0, dtype=bf16, **options):
    work = multiplying(multiplications, dtype, *filter(torch.is_tensor, args))
    return Case(work, [out], answer, [(kernel, grid, args)], torch=[library] if library else [], **options)


def gemm(kernel, tiles, m=4096, n=4096, k=4096, dtype=bf16, grid=None, **hints):
    m, n, k = big(m, 256), big(n, 256), big(k, 256)
    a, b, c, spare = (
        randn(m, k, dtype=dtype),
        randn(k, n, dtype=dtype),
        zeros(m, n, dtype=dtype),
        zeros(m, n, dtype=dtype),
    )
    operands = (a.view(torch.int16), b.view(torch.int16)) if kernel is kernels.from_bits else (a, b)
    library = partial(spare.addmm_, a, b) if kernel is kernels.into_output else partial(torch.mm, a, b, out=spare)
    return product_case(
        kernel,
        (grid or m // tiles[0] * (n // tiles[1]),),
        (*operands, c, *tiles),
        c,
        lambda: a @ b,
        library,
        multiplications=m * n * k,
        dtype=dtype,
        hints=hints,
        initial=0,
    )


def four_bit(m, n, k, tiles):
    m, n, k = big(m, tiles[0]), big(n, 128), big(k, 128)
    x, scales, c = randn(m, k, dtype=f16), randn(k // 128, n, dtype=f16) / 16, zeros(m, n, dtype=f16)
    words = torch.randint(-(2**31), 2**31, (k // 8, n), dtype=torch.int32)
    nibbles = (words[:, None] >> 4 * torch.arange(8, dtype=torch.int32)[:, None] & 15).view(k, n)
    weights = (nibbles.to(f16) - 8) * scales.repeat_interleave(128, 0)
    return product_case(
        kernels.four_bit_weights,
        (m // tiles[0] * (n // tiles[1]),),
        (x, words, scales, c, *tiles),
        c,
        lambda: x.float() @ weights.float(),
        lambda: x @ weights,
        multiplications=m * n * k,
    )


def block_scaled():
    n = big(4096, 256)
    a, b, c = randn(n, n, dtype=fp8), randn(n, n, dtype=fp8), zeros(n, n)
    a_scales, b_scales = randn(n, n // 128, dtype=f32), randn(n // 128, n // 128, dtype=f32)

    def answer():
        right = b.float() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return (a.float() * a_scales.repeat_interleave(128, 1)) @ right.T

    return product_case(
        kernels.block_scaled,
        ((n // 128) ** 2,),
        (a, b, a_scales, b_scales, c, 128),
        c,
        answer,
        multiplications=n**3,
        dtype=fp8,
    )


def normalised_projection():
    m, k = big(16384, 64), big(8192, 64)
    x, w, c = randn(m, k), randn(k, 32, dtype=f32), zeros(m, 32, dtype=f32)
    return product_case(
        kernels.normalised_projection, (m // 64,), (x, w, c, 64, 32, 64), c, lambda: F.rms_norm(x.float(), (k,)) @ w
    )


def convolution():
    n, h = big(16), big(128)
    x, w, out = randn(n, h + 2, 130, 128), randn(3, 3, 128, 128), zeros(n, h, 128, 128)
    filters = w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)

    def library():
        return F.conv2d(x.permute(0, 3, 1, 2), filters).permute(0, 2, 3, 1)

    return product_case(
        kernels.convolution,
        (1, h, n),
        (x, w, out, 128, 128),
        out,
        library,
        library,
        multiplications=out.numel() * 9 * 128,
    )


def attend(q, k, v):
    return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]


def log2_scale(head_size):
    return head_size**-0.5 / math.log(2)


def latent_decode():
    b, s = big(SMS), big(2048, 128)
    q, k, v, out = randn(b, 16, 512), randn(b, s, 512), randn(b, s, 512), zeros(b, 16, 512)
    return product_case(
        kernels.latent_decode, (b,), (q, k, v, out, log2_scale(512), 16, 128, 512), out, lambda: attend(q, k, v)
    )


def packed_attention(head_size):
    lengths, heads = [big(n) for n in (3000, 1777, 4096, 901, 2500, 3333)], big(32)
    q, k, v, out = (randn(sum(lengths), heads, head_size) for _ in range(4))
    starts = torch.tensor([0, *lengths]).cumsum(0).int()

    def answer():
        sequences = zip(*(x.transpose(0, 1).split(lengths, 1) for x in (q, k, v)), strict=True)
        return torch.cat([attend(*sequence).transpose(0, 1) for sequence in sequences])

    return product_case(
        kernels.packed_attention,
        (-(-max(lengths) // 128), heads, len(lengths)),
        (q, k, v, starts, out, log2_scale(head_size), 128, 128, 128),
        out,
        answer,
        multiplications=2 * heads * head_size * sum(n * n for n in lengths),
    )


def key_gradients():
    heads, s = big(64), big(2048, 64)
    q, k, v, d_out, d_k, d_v = (randn(heads, s, 128) for _ in range(6))
    log_total = (q.float() @ k.float().mT / 128**0.5).logsumexp(-1) / math.log(2)
    delta = (attend(q, k, v).float() * d_out).sum(-1)

    def answer():
        key = k.clone().requires_grad_()
        return torch.autograd.grad(attend(q, key, v), key, d_out)[0]

    return product_case(
        kernels.key_gradients,
        (s // 64, heads),
        (q, k, v, d_out, log_total, delta, d_k, d_v, log2_scale(128), 64, 64, 128),
        d_k,
        answer,
        multiplications=4 * heads * s * s * 128,
        tolerance=2e-2,
    )


CASES = {
    "added_products": partial(gemm, kernels.added_products, (128, 256, 64), num_worker_warps=8),
    "into_output": partial(gemm, kernels.into_output, (128, 256, 64), 8192, 8192, 1024, num_worker_warps=8),
    "from_bits": partial(gemm, kernels.from_bits, (128, 256, 64), num_worker_warps=8),
    "two_ctas_256x128": partial(gemm, kernels.persistent, (256, 128, 64), grid=SMS // 2, num_ctas=2),
    "two_ctas_256x256": partial(gemm, kernels.persistent, (256, 256, 64), grid=SMS // 2, num_ctas=2),
    "float32_gemm": partial(gemm, kernels.plain, (128, 128, 32), dtype=f32),
    "float64_gemm": partial(gemm, kernels.plain, (128, 64, 32), dtype=f64),
    "four_bit_decode": partial(four_bit, 16, 28672, 8192, (16, 64, 128)),
    "four_bit_prefill": partial(four_bit, 4096, 4096, 4096, (128, 128, 128)),
    "block_scaled_fp8": block_scaled,
    "normalised_projection": normalised_projection,
    "convolution": convolution,
    "latent_decode": latent_decode,
    "packed_attention": partial(packed_attention, 128),
    "packed_attention_80": partial(packed_attention, 80),
    "key_gradients": key_gradients,
}
