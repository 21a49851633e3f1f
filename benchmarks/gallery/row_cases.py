"""The cases that use no matrix product. Their work is the least traffic that the algorithm could have."""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.case import SMS, moving, randn
from benchmarks.gallery import triton_kernels as tk
from benchmarks.gallery.case import gallery_case
from examples.gallery.cross_entropy import cross_entropy
from examples.gallery.dropout import dropout
from examples.gallery.fft import fft, twiddle_factors
from examples.gallery.layer_norm import column_sums, layer_norm, layer_norm_backward
from examples.gallery.recurrence import linear_recurrence
from examples.gallery.rms_norm import rms_norm, rms_norm_backward
from examples.gallery.rope import rope
from examples.gallery.stencil import heat_step

EPS = 1e-5


def layer_norm_case(m=32768, n=4096):
    x, weight, bias, out = randn(m, n), randn(n), randn(n), randn(m, n)
    args = x, weight, bias, out, torch.empty(m), torch.empty(m), EPS
    return gallery_case(
        moving(x, out),
        [out],
        [[(layer_norm, m, (*args, n))]],
        [[partial(tk.layer_norm[(m,)], *args, n, n, num_warps=warps)] for warps in (4, 8)],
        lambda: [functional.layer_norm(x, (n,), weight, bias, EPS)],
    )


def rms_norm_case(m=32768, n=5120):
    x, weight, out = randn(m, n), randn(n), randn(m, n)
    args, chunks = (x, weight, out, torch.empty(m), EPS), (1024, 2048)
    return gallery_case(
        moving(x, out),
        [out],
        [[(rms_norm, m, (*args, chunk))] for chunk in chunks],
        [[partial(tk.rms_norm[(m,)], *args, n, chunk, num_warps=warps)] for chunk in chunks for warps in (4, 8)],
        lambda: [functional.rms_norm(x, (n,), weight, EPS)],
    )


def norm_backward_case(centred, m=32768, n=4096):
    x, d_out, d_x = randn(m, n), randn(m, n), randn(m, n)
    parameters = [randn(n) for _ in range(2 if centred else 1)]
    d_parameters = [randn(n) for _ in parameters]
    leaves = [each.detach().requires_grad_() for each in (x, *parameters)]
    out = (functional.layer_norm if centred else functional.rms_norm)(leaves[0], (n,), *leaves[1:], EPS)
    means = [x.float().mean(1)] if centred else []
    scales = ((x.float().var(1, correction=0) if centred else x.float().square().mean(1)) + EPS).rsqrt()
    ours, theirs = (
        (layer_norm_backward, tk.layer_norm_backward) if centred else (rms_norm_backward, tk.rms_norm_backward)
    )

    in_cutile, in_triton = [], []
    for blocks in (2 * SMS, 4 * SMS):
        parts = [torch.empty(blocks, n) for _ in parameters]
        args, pairs = (
            (x, parameters[0], *means, scales, d_out, d_x, *parts),
            list(zip(parts, d_parameters, strict=True)),
        )
        in_cutile.append([(ours, blocks, (*args, n)), *((column_sums, n // 32, (*pair, 128, 32)) for pair in pairs)])
        sums = [partial(tk.column_sums[(n // 32,)], *pair, blocks, n, 128, 32) for pair in pairs]
        in_triton += [[partial(theirs[(blocks,)], *args, m, n, n, num_warps=warps), *sums] for warps in (8, 16)]
    in_torch = partial(torch.autograd.grad, out, leaves, d_out, retain_graph=True)
    return gallery_case(moving(x, d_out, d_x), [d_x, *d_parameters], in_cutile, in_triton, in_torch)


def cross_entropy_case(m=4096, n=32000):
    logits, targets, losses, d_logits = randn(m, n), torch.randint(n, (m,)), torch.empty(m), randn(m, n)
    args, leaf = (logits, targets, losses, d_logits), logits.detach().requires_grad_()

    def in_torch():
        loss = functional.cross_entropy(leaf, targets, reduction="none")
        return loss, *torch.autograd.grad(loss.sum(), leaf)

    shapes = (8192, 16), (4096, 8), (16384, 32), (32768, 32)
    return gallery_case(
        moving(logits, d_logits),
        [losses, d_logits],
        [[(cross_entropy, m, (*args, chunk))] for chunk, _ in shapes],
        [[partial(tk.cross_entropy[(m,)], *args, n, chunk, num_warps=warps)] for chunk, warps in shapes],
        in_torch,
    )


def rope_case(tokens=32768, heads=32, half=64):
    x, positions = randn(tokens, heads, 2 * half), torch.arange(tokens, dtype=torch.int32) % 4096
    angles = torch.outer(torch.arange(4096), 1e4 ** -(torch.arange(half) / half))
    cosines, sines, turned = angles.cos(), angles.sin(), x.clone()

    def in_torch():
        cos, sin, (first, second) = cosines[positions, None], sines[positions, None], x.chunk(2, dim=2)
        return [torch.cat([first * cos - second * sin, second * cos + first * sin], dim=2).to(x.dtype)]

    args = turned, positions, cosines, sines
    return gallery_case(
        moving(x, turned),
        [turned],
        [[(rope, (tokens, heads // each), (*args, each, half))] for each in (32, 16)],
        [[partial(tk.rope[tokens, heads // each], *args, heads, each, half)] for each in (16, 32)],
        in_torch,
        initial=x,
    )


def dropout_case(n=1 << 27):
    x, out, tiles = randn(n), randn(n), (1024, 4096)

    def expected():
        """torch draws another mask, but Triton the same."""
        tk.dropout[(n // 1024,)](x, result := torch.empty_like(x), 0.1, 1234, n, 1024)
        return result

    return gallery_case(
        moving(x, out),
        [out],
        [[(dropout, n // tile, (x, out, 0.1, 1234, tile))] for tile in tiles],
        [[partial(tk.dropout[(n // tile,)], x, out, 0.1, 1234, n, tile)] for tile in tiles],
        lambda: [functional.dropout(x, 0.1)],
        expected=expected,
    )


def recurrence_case(channels=8192, n=8192):
    gates, x, out = torch.rand(channels, n) ** 0.1, torch.randn(channels, n), torch.empty(channels, n)

    def in_torch():
        """It has no such scan, so this doubles the span of each element in turn."""
        decay, states = gates.clone(), x.clone()
        for span in (1 << step for step in range(n.bit_length() - 1)):
            states[:, span:] += decay[:, span:] * states[:, :-span]
            decay[:, span:] = decay[:, span:] * decay[:, :-span]
        return [states]

    shapes = (1024, 4), (2048, 4), (4096, 8)
    return gallery_case(
        moving(gates, x, out),
        [out],
        [[(linear_recurrence, channels, (gates, x, out, chunk))] for chunk, _ in shapes],
        [[partial(tk.linear_recurrence[(channels,)], gates, x, out, n, chunk, num_warps=w)] for chunk, w in shapes],
        in_torch,
        tolerance=1e-5,
    )


def stencil_case(n=8192):
    u, out, tiles = torch.randn(n, n), torch.empty(n, n), ((4, 256), (8, 128), (16, 128))

    def in_torch():
        wide = functional.pad(u, (1, 1, 1, 1))
        return [u + 0.2 * (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * u)]

    return gallery_case(
        moving(u, out),
        [out],
        [[(heat_step, (n // width, n // height), (u, out, 0.2, height, width))] for height, width in tiles],
        [[partial(tk.heat_step[n // width, n // height], u, out, 0.2, n, n, height, width)] for height, width in tiles],
        in_torch,
        tolerance=1e-5,
    )


def fft_case(signals=1 << 19, n=64):
    x, out, batches = torch.randn(signals, 2 * n), torch.empty(signals, 2 * n), (8, 16, 32)
    args = x, torch.tensor(twiddle_factors(n)), out
    return gallery_case(
        moving(x, out),
        [out],
        [[(fft, signals // batch, (*args, batch, n))] for batch in batches],
        [[partial(tk.fft[(signals // batch,)], *args, signals, batch, n, n.bit_length() - 1)] for batch in batches],
        lambda: [torch.fft.fft(x.view(torch.complex64)).view(torch.float32)],
        tolerance=1e-5,
    )


CASES = {
    "layer_norm": layer_norm_case,
    "layer_norm_backward": partial(norm_backward_case, True),
    "rms_norm": rms_norm_case,
    "rms_norm_backward": partial(norm_backward_case, False),
    "cross_entropy": cross_entropy_case,
    "rope": rope_case,
    "dropout": dropout_case,
    "recurrence": recurrence_case,
    "stencil": stencil_case,
    "fft": fft_case,
}
