"""The gallery's kernels that use the tensor cores."""

import numpy as np
import pytest
import torch
from ml_dtypes import float8_e4m3fn

import cutile as ct
from examples.gallery.attention import attention, attention_backward_keys, attention_backward_queries
from examples.gallery.grouped_matmul import grouped_matmul
from examples.gallery.latent_decoding import latent_decoding
from examples.gallery.moe import moe_matmul, sort_slots
from examples.gallery.packed_attention import packed_attention
from examples.gallery.paged_attention import paged_attention
from examples.gallery.quantised import block_scaled_matmul, four_bit_matmul
from examples.gallery.split_k import split_k_matmul
from tests.gallery.support import assert_close, bfloat16, blank, exact, normals

# Large aligned tiles take Hopper's own instructions, and small ragged ones the portable path.
large_and_small = pytest.mark.parametrize(
    ("dtype", "tiles", "n", "k"), [(bfloat16, (128, 128, 64), 144, 464), (np.float16, (32, 32, 16), 45, 99)]
)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@large_and_small
def test_split_k_matmul(run, dtype, tiles, n, k):
    a, b = normals(dtype, (70, k), (k, n))
    out = np.ones((70, n), np.float32)

    run(split_k_matmul, (ct.cdiv(70, tiles[0]), ct.cdiv(n, tiles[1]), 3), a, b, out, *tiles)

    assert_close(out, 1 + product(a, b))


@large_and_small
def test_grouped_matmul(run, dtype, tiles, n, k):
    sizes = [(130, n, k), (0, 16, 16), (5, 2 * n, 32), (40, 16, k - 16)]
    lefts = normals(dtype, *((m, k) for m, _, k in sizes))
    rights = normals(dtype, *((k, n) for _, n, k in sizes))
    outs = [blank((m, n), dtype) for m, n, _ in sizes]

    run(grouped_matmul, 3, lefts, rights, outs, *tiles)

    for a, b, out in zip(lefts, rights, outs, strict=True):
        assert_close(out, product(a, b))


@large_and_small
def test_moe_matmul(run, dtype, tiles, n, k):
    tokens, choices = 75, 2
    x, weights = normals(dtype, (tokens, k), (4, n, k))
    random = np.random.default_rng(1)
    chosen, gates = random.choice([0, 1, 3], (tokens, choices)), random.random(tokens * choices, np.float32)
    slots, tile_experts = sort_slots(chosen, tiles[0])
    out = blank((tokens * choices, n), dtype)

    grid = ct.cdiv(n, tiles[1]), len(tile_experts)
    run(moe_matmul, grid, x, weights, gates, slots, tile_experts, out, choices, *tiles)

    assert_close(out, gates[:, None] * product(weights[chosen], x[:, None, :, None]).reshape(-1, n))


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "tm", "tn", "dim"),
    [(bfloat16, 208, 208, 128, 64, 128), (np.float16, 37, 70, 16, 32, 32)],
)
def test_attention_and_its_gradients(run, dtype, queries, keys, tm, tn, dim):
    heads, kv_heads, scale = 4, 2, dim**-0.5
    q, d_out, k, v = normals(dtype, *[(heads, queries, dim)] * 2, *[(kv_heads, keys, dim)] * 2)
    out, d_q, d_k, d_v = (blank(like.shape, dtype) for like in (q, q, k, v))
    log_totals, drifts = blank((heads, queries)), blank((heads, queries))

    by_queries, by_keys = (ct.cdiv(queries, tm), heads), (ct.cdiv(keys, tm), kv_heads)
    run(attention, by_queries, q, k, v, out, log_totals, scale, tm, tn, dim)
    run(attention_backward_queries, by_queries, q, k, v, out, log_totals, d_out, d_q, drifts, scale, tm, tn, dim)
    run(attention_backward_keys, by_keys, q, k, v, log_totals, drifts, d_out, d_k, d_v, scale, tn, tm, dim)

    inputs, visible = exact(q, k, v), torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, visible, enable_gqa=True)
    assert_close(out, expected, roundings=2)
    for result, gradient in zip((d_q, d_k, d_v), torch.autograd.grad(expected, inputs, exact(d_out)), strict=True):
        assert_close(result, gradient, roundings=6)  # it uses the rounded result, weights and gradients of scores


@pytest.mark.parametrize(("dtype", "page_size", "dim"), [(bfloat16, 64, 128), (np.float16, 16, 32)])
def test_paged_attention(run, dtype, page_size, dim):
    lengths = np.array([1, 2 * page_size, 4 * page_size - 3], np.int32)
    q, k_pages, v_pages = normals(dtype, (3, 2, 5, dim), *[(12, 2, page_size, dim)] * 2)
    page_table = np.random.default_rng(1).permutation(12).astype(np.int32).reshape(3, 4)
    out = blank(q.shape, dtype)

    run(paged_attention, (2, 3), q, k_pages, v_pages, page_table, lengths, out, dim**-0.5, 16, page_size, dim)

    for query, pages, length, result in zip(q, page_table, lengths, out, strict=True):
        key, value = (np.concatenate(each[pages], axis=1)[:, :length] for each in (k_pages, v_pages))
        assert_close(result, torch.nn.functional.scaled_dot_product_attention(*exact(query, key, value)), roundings=2)


def test_four_bit_matmul(run):
    x, scales = normals(np.float16, (19, 192), (3, 80))
    words = np.random.default_rng(1).integers(-(2**31), 2**31, (24, 80)).astype(np.int32)
    out = blank((19, 80), np.float16)

    run(four_bit_matmul, (2, 2), x, words, scales, out, 16, 64, 64)

    nibbles = (words[:, None] >> 4 * np.arange(8)[:, None] & 15).reshape(192, 80)
    assert_close(out, product(x, (nibbles - 8).astype(np.float16) * scales.repeat(64, 0)))


def test_block_scaled_matmul(run):
    a, b = normals(float8_e4m3fn, (70, 192), (80, 192))
    a_scales, b_scales = normals(np.float32, (70, 3), (2, 3))
    out = blank((70, 80), bfloat16)

    run(block_scaled_matmul, (2, 2), a, b, a_scales, b_scales, out, 64)

    right = b.astype(np.float64) * b_scales.repeat(64, 0).repeat(64, 1)[:80]
    assert_close(out, product(a.astype(np.float64) * a_scales.repeat(64, 1), right.T))


def test_latent_decoding(run):
    q, cache = normals(np.float16, (2, 16, 128), (2, 150, 128))
    out = blank(q.shape, np.float16)

    run(latent_decoding, 2, q, cache, out, 128**-0.5, 16, 64, 128)

    assert_close(out, torch.nn.functional.scaled_dot_product_attention(*exact(q, cache, cache)), roundings=2)


def test_packed_attention(run):
    starts = np.int32([0, 70, 70, 73, 201])
    q, k, v = normals(np.float16, *[(201, 2, 32)] * 3)
    out = blank(q.shape, np.float16)

    run(packed_attention, (2, 2, 4), q, k, v, starts, out, 32**-0.5, 64, 32, 32)

    sequences = zip(*(x.transpose(0, 1).split(np.diff(starts).tolist(), 1) for x in exact(q, k, v)), strict=True)
    expected = torch.cat([torch.nn.functional.scaled_dot_product_attention(*each) for each in sequences], 1)
    assert_close(out, expected.transpose(0, 1), roundings=2)
