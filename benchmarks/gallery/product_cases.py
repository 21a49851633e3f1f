"""The cases that use the tensor cores."""

from functools import partial

import torch
import triton.language as tl
from torch.nn.functional import scaled_dot_product_attention
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks.case import SMS, Work, moving, multiplying, randn
from benchmarks.gallery import triton_kernels as tk
from benchmarks.gallery.case import gallery_case
from examples.gallery.attention import attention, attention_backward_keys, attention_backward_queries
from examples.gallery.grouped_matmul import grouped_matmul
from examples.gallery.moe import moe_matmul, sort_slots
from examples.gallery.paged_attention import paged_attention
from examples.gallery.split_k import split_k_matmul

# Tiles, and Triton's options for them.
MATMUL_TILES = {
    (128, 256, 64): [{"num_warps": 8, "num_stages": 3}, {"num_warps": 8, "num_stages": 4}],
    (128, 128, 64): [{"num_warps": 4, "num_stages": 3}, {"num_warps": 8, "num_stages": 4}],
}
ATTENTION_TILES = {
    (128, 128): [{"num_warps": 8, "num_stages": 2}, {"num_warps": 8, "num_stages": 3}],
    (64, 64): [{"num_warps": 4, "num_stages": 2}, {"num_warps": 4, "num_stages": 3}],
    (128, 64): [{"num_warps": 8, "num_stages": 3}],
}
BACKWARD_TILES = {
    (64, 64): [{"num_warps": 4, "num_stages": 2}],
    (128, 64): [{"num_warps": 8, "num_stages": 2}, {"num_warps": 8, "num_stages": 3}],
    (128, 32): [{"num_warps": 8, "num_stages": 3}],
}


def boxes(rows, *tensors):
    """TMA descriptors that read whole rows."""
    return [TensorDescriptor.from_tensor(each.flatten(0, -2), [rows, each.shape[-1]]) for each in tensors]


def split_k_case(m=512, n=512, depth=131072):
    a, b, out = randn(m, depth), randn(depth, n), torch.empty(m, n)
    in_cutile, in_triton = [], []
    for (tm, tn, tk_), choices in MATMUL_TILES.items():
        descriptors = TensorDescriptor.from_tensor(a, [tm, tk_]), TensorDescriptor.from_tensor(b, [tk_, tn])
        for blocks in (128, 256):
            grid = m // tm, n // tn, blocks * tm * tn // (m * n)
            in_cutile.append([(split_k_matmul, grid, (a, b, out, tm, tn, tk_))])
            args = *descriptors, out, m, n, depth, tm, tn, tk_
            in_triton += [[partial(tk.split_k_matmul[grid], *args, **options)] for options in choices]
    return gallery_case(multiplying(m * n * depth), [out], in_cutile, in_triton, lambda: [a @ b], initial=0.0)


def grouped_case(heights=(3000, 512, 1800, 4096, 77, 2500, 1024, 3333), n=4096, depth=2048):
    lefts, rights = [randn(m, depth) for m in heights], [randn(depth, n) for _ in heights]
    outs = [randn(m, n) for m in heights]
    groups = list(zip(lefts, rights, outs, strict=True))
    table = torch.tensor([[a.data_ptr(), b.data_ptr(), out.data_ptr(), len(a), n, depth] for a, b, out in groups])
    shapes = [(tiles, blocks) for tiles in MATMUL_TILES for blocks in (SMS, 2 * SMS)]
    return gallery_case(
        multiplying(sum(heights) * n * depth),
        outs,
        [[(grouped_matmul, blocks, (lefts, rights, outs, *tiles))] for tiles, blocks in shapes],
        [
            [partial(tk.grouped_matmul[(blocks,)], table, len(groups), tl.bfloat16, *tiles, **options)]
            for tiles, blocks in shapes
            for options in MATMUL_TILES[tiles]
        ],
        lambda: [a @ b for a, b, _ in groups],
    )


def moe_case(tokens=8192, experts=8, choices=2, n=4096, depth=2048):
    x, weights, out = randn(tokens, depth), randn(experts, n, depth), randn(tokens * choices, n)
    gates, chosen = (each.flatten() for each in torch.rand(tokens, experts).topk(choices))
    slots, tile_experts = map(torch.tensor, sort_slots(chosen.cpu().numpy(), 128))
    rows_by_expert = [(chosen == expert).nonzero()[:, 0] for expert in range(experts)]

    def in_torch():
        result = torch.empty_like(out)
        for rows, matrix in zip(rows_by_expert, weights, strict=True):
            result[rows] = x[rows // choices] @ matrix.T * gates[rows, None].to(x.dtype)
        return [result]

    args = x, weights, gates, slots, tile_experts, out
    grids = {tiles: (n // tiles[1], len(tile_experts)) for tiles in MATMUL_TILES}
    return gallery_case(
        multiplying(tokens * choices * n * depth),
        [out],
        [[(moe_matmul, grid, (*args, choices, *tiles))] for tiles, grid in grids.items()],
        [
            [partial(tk.moe_matmul[grid], *args, n, depth, choices, *tiles, **options)]
            for tiles, grid in grids.items()
            for options in MATMUL_TILES[tiles]
        ],
        in_torch,
    )


def causal_attention(q, k, v):
    return scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True, enable_gqa=True)[0]


def attention_case(heads=64, group=4, length=4096, dim=128):
    q, out, k, v = (randn(count, length, dim) for count in (heads, heads, heads // group, heads // group))
    log_totals, scale = torch.empty(heads, length), dim**-0.5
    in_cutile, in_triton = [], []
    for (tm, tn), choices in ATTENTION_TILES.items():
        grid = length // tm, heads
        in_cutile.append([(attention, grid, (q, k, v, out, log_totals, scale, tm, tn, dim))])
        args = *boxes(tm, q), *boxes(tn, k, v), *boxes(tm, out), log_totals, scale, length, group, tm, tn, dim
        in_triton += [[partial(tk.attention[grid], *args, **options)] for options in choices]
    return gallery_case(
        multiplying(heads * length**2 * dim), [out], in_cutile, in_triton, lambda: [causal_attention(q, k, v)]
    )


def attention_backward_case(heads=64, group=4, length=4096, dim=128):
    q, d_out, d_q = (randn(heads, length, dim) for _ in range(3))
    k, v, d_k, d_v = (randn(heads // group, length, dim) for _ in range(4))
    leaves, scale = [each.detach().requires_grad_() for each in (q, k, v)], dim**-0.5
    result = causal_attention(*leaves)
    future = torch.full((length, length), -torch.inf).triu(1)
    scores = (q[head].float() @ k[head // group].float().T * scale + future for head in range(heads))
    log_totals = torch.stack([each.logsumexp(1) for each in scores]) * tk.LOG2_E.value
    out, drifts = result.detach().contiguous(), torch.empty(heads, length)

    in_cutile, in_triton = [], []
    for (kept, swept), choices in BACKWARD_TILES.items():
        by_queries, by_keys = (length // kept, heads), (length // kept, heads // group)
        for_queries = q, k, v, out, log_totals, d_out, d_q, drifts, scale, kept, swept, dim
        for_keys = q, k, v, log_totals, drifts, d_out, d_k, d_v, scale, swept, kept, dim
        in_cutile.append(
            [(attention_backward_queries, by_queries, for_queries), (attention_backward_keys, by_keys, for_keys)]
        )
        arrays = *boxes(kept, q), *boxes(swept, k, v), *boxes(kept, out), log_totals, *boxes(kept, d_out, d_q), drifts
        queries = partial(tk.attention_backward_queries[by_queries], *arrays, scale, length, group, kept, swept, dim)
        arrays = *boxes(swept, q), *boxes(kept, k, v), log_totals, drifts, *boxes(swept, d_out), *boxes(kept, d_k, d_v)
        keys = partial(tk.attention_backward_keys[by_keys], *arrays, scale, length, group, swept, kept, dim)
        in_triton += [[partial(queries, **options), partial(keys, **options)] for options in choices]
    in_torch = partial(torch.autograd.grad, result, leaves, d_out, retain_graph=True)
    return gallery_case(multiplying(2.5 * heads * length**2 * dim), [d_q, d_k, d_v], in_cutile, in_triton, in_torch)


def paged_case(sequences=128, heads=8, queries=4, pages=32, page_size=64, dim=128):
    q, out = (randn(sequences, heads, queries, dim) for _ in range(2))
    k_pages, v_pages = (randn(sequences * pages, heads, page_size, dim) for _ in range(2))
    page_table = torch.randperm(sequences * pages, dtype=torch.int32).view(sequences, pages)
    lengths = torch.randint(pages * page_size // 2, pages * page_size, (sequences,), dtype=torch.int32)

    def in_torch():
        k, v = (each[page_table].transpose(1, 2).flatten(2, 3) for each in (k_pages, v_pages))
        return [
            scaled_dot_product_attention(
                q, k, v, torch.arange(pages * page_size, device=q.device) < lengths[:, None, None, None]
            )
        ]

    args, grid = (q, k_pages, v_pages, page_table, lengths, out, dim**-0.5), (heads, sequences)
    in_triton = partial(tk.paged_attention[grid], *args, pages, queries, 16, page_size, dim)
    return gallery_case(
        Work(lengths.sum().item() * moving(k_pages[0, :, 0], v_pages[0, :, 0]).moved_bytes),
        [out],
        [[(paged_attention, grid, (*args, 16, page_size, dim))]],
        [[partial(in_triton, num_warps=warps, num_stages=stages)] for warps in (2, 4) for stages in (2, 3)],
        in_torch,
    )


CASES = {
    "split_k": split_k_case,
    "grouped_matmul": grouped_case,
    "moe": moe_case,
    "attention": attention_case,
    "attention_backward": attention_backward_case,
    "paged_attention": paged_case,
}
