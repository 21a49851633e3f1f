"""The yardstick's cases: the same work for the tile language, for Triton and for torch's vendor libraries."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks import case
from benchmarks.case import Case, bf16, f32, moving, multiplying
from benchmarks.implementations import load_kernels
from benchmarks.yardstick import triton_kernels as tk

kernels = load_kernels("benchmarks.yardstick.tile_kernels")
randn = partial(case.randn, dtype=f32)
OCCUPIED = [{"occupancy": 8}]


def add():
    n = 1 << 27
    x, y, out = randn(n), randn(n), randn(n)
    return Case(
        moving(x, y, out),
        [out],
        lambda: x + y,
        [(kernels.add, (n // t,), (x, y, out, t)) for t in (1024, 4096)],
        [partial(tk.add[(n // t,)], x, y, out, n, t) for t in (1024, 4096)],
        [partial(torch.add, x, y, out=out)],
        tolerance=0,
    )


def softmax(n):
    m = 32768
    x, out = randn(m, n, dtype=bf16), randn(m, n, dtype=bf16)
    return Case(
        moving(x, out),
        [out],
        lambda: x.float().softmax(1),
        [(kernels.softmax, (m,), (x, out, 4096))],
        [partial(tk.softmax[(m,)], x, out, n, 4096, num_warps=w) for w in (4, 8)],
        [partial(torch.softmax, x, 1)],
        tileiras_hints=OCCUPIED,
    )


def rms_norm():
    m, n = 32768, 4096
    x, w, out = randn(m, n, dtype=bf16), randn(n, dtype=bf16), randn(m, n, dtype=bf16)
    return Case(
        moving(x, out),
        [out],
        lambda: F.rms_norm(x.float(), (n,), w.float(), 1e-5),
        [(kernels.rms_norm, (m,), (x, w, out, 1e-5, n))],
        [partial(tk.rms_norm[(m,)], x, w, out, 1e-5, n, n, num_warps=k) for k in (4, 8)],
        [partial(F.rms_norm, x, (n,), w, 1e-5)],
        tileiras_hints=OCCUPIED,
    )


def transpose():
    n = 8192
    x, out = randn(n, n), randn(n, n)
    return Case(
        moving(x, out),
        [out],
        lambda: x.T,
        [(kernels.transpose, (n // t, n // t), (x, out, t, t)) for t in (64, 32)],
        [partial(tk.transpose[(n // t, n // t)], x, out, n, n, t, t) for t in (32, 64)],
        [partial(out.copy_, x.T)],
        tolerance=0,
    )


def cumsum():
    m, n = 16384, 4096
    x, out = randn(m, n), randn(m, n)
    return Case(
        moving(x, out),
        [out],
        lambda: x.double().cumsum(1),
        [(kernels.cumsum, (m,), (x, out, n))],
        [partial(tk.cumsum[(m,)], x, out, n, n, num_warps=w) for w in (4, 8)],
        [partial(torch.cumsum, x, 1, out=out)],
        tolerance=1e-5,
        tileiras_hints=OCCUPIED,
    )


def histogram():
    n, size = 1 << 25, 1 << 16
    keys = torch.randint(size, (n,), dtype=torch.int32)
    bins, ones = torch.zeros(size, dtype=torch.int32), torch.ones_like(keys)
    return Case(
        moving(keys),
        [bins],
        lambda: keys.bincount(minlength=size),
        [(kernels.histogram, (n // 1024,), (keys, bins, 1024))],
        [partial(tk.histogram[(n // 1024,)], keys, bins, size, 1024)],
        [partial(bins.index_add_, 0, keys, ones)],
        tolerance=0,
    )


def embedding():
    n, d = 1 << 19, 256
    table, out = randn(1 << 20, d, dtype=bf16), randn(n, d, dtype=bf16)
    ids = torch.randint(1 << 20, (n,), dtype=torch.int32)
    return Case(
        moving(out, out),
        [out],
        lambda: table[ids],
        [(kernels.embedding, (n // r,), (table, ids, out, r, d)) for r in (8, 32)],
        [partial(tk.embedding[(n // r,)], table, ids, out, r, d) for r in (8, 32)],
        [partial(torch.index_select, table, 0, ids, out=out)],
        tolerance=0,
    )


def swiglu():
    m, n = 16384, 5504
    x, out = randn(m, 2 * n, dtype=bf16), randn(m, n, dtype=bf16)
    return Case(
        moving(x, out),
        [out],
        lambda: F.silu(x[:, :n].float()) * x[:, n:],
        [(kernels.swiglu, (m,), (x, out, t)) for t in (1024, 2048)],
        [partial(tk.swiglu[(m,)], x, out, n, t) for t in (1024, 2048)],
        [lambda: F.silu(x[:, :n]) * x[:, n:]],
        tileiras_hints=OCCUPIED,
    )


def matmul(m, n, k, nt=False):
    a, c = randn(m, k, dtype=bf16), randn(m, n, dtype=bf16)
    b = randn(n, k, dtype=bf16).T if nt else randn(k, n, dtype=bf16)
    tiles = [(128, 128, 64), (128, 256, 64)]
    hints = [{"occupancy": 2}, {"num_ctas": 2}, {"num_worker_warps": 8}]

    def grid(t):
        return (cdiv(m, t[0]) * cdiv(n, t[1]),)

    def in_triton(t, warps, stages):
        boxes = (a, [t[0], t[2]]), (b.T, [t[1], t[2]]) if nt else (b, [t[2], t[1]]), (c, [t[0], t[1]])
        return partial(
            tk.matmul[grid(t)],
            *(TensorDescriptor.from_tensor(*x) for x in boxes),
            m,
            n,
            k,
            *t,
            nt,
            num_warps=warps,
            num_stages=stages,
        )

    return Case(
        multiplying(m * n * k),
        [c],
        lambda: a.float() @ b.float(),
        [(kernels.matmul, grid(t), (a, b, c, *t)) for t in tiles[::-1]],
        [in_triton(tiles[0], 4, 3), in_triton(tiles[1], 8, 3), in_triton(tiles[1], 8, 4)],
        [partial(torch.matmul, a, b, out=c)],
        tileiras_hints=hints,
    )


def in_tfloat32(a, b):
    """Other cases share the process, and need the default precision."""
    torch.set_float32_matmul_precision("high")
    try:
        return a @ b
    finally:
        torch.set_float32_matmul_precision("highest")


def typed_matmul(dtype, fast=False):
    """Both operands have K contiguous, as the tensor cores need for all but 16-bit dtypes."""
    n, depth = 4096, 128 // dtype.itemsize
    a, b = ((4 * randn(n, n)).to(dtype) for _ in range(2))
    c = randn(n, n).to({torch.int8: torch.int32, f32: f32}.get(dtype, bf16))
    tiles = [(128, 128, depth), (128, 256, depth)]
    one = torch.ones(())

    def in_triton(t, warps, stages):
        boxes = (a, [t[0], t[2]]), (b, [t[1], t[2]]), (c, [t[0], t[1]])
        # Triton's default for fp8 is the fast sum; this is how often the precise one leaves the tensor core.
        imprecise = None if fast or dtype.itemsize > 1 or dtype is torch.int8 else depth
        descriptors = (TensorDescriptor.from_tensor(*x) for x in boxes)
        return partial(
            tk.typed_matmul[(n // t[0] * n // t[1],)],
            *descriptors,
            n,
            *t,
            imprecise,
            num_warps=warps,
            num_stages=stages,
        )

    def in_torch():
        if dtype is torch.int8:
            return torch._int_mm(a, b.T)
        if dtype is f32:
            return in_tfloat32(a, b.T)
        return torch._scaled_mm(a, b.T, one, one, out_dtype=bf16, use_fast_accum=fast)

    return Case(
        multiplying(n**3, "tfloat32" if dtype is f32 else dtype),
        [c],
        lambda: a.double() @ b.double().T,
        [(kernels.typed_matmul, (n // t[0] * n // t[1],), (a, b.T, c, *t, fast)) for t in tiles[::-1]],
        [in_triton(tiles[0], 4, 3), in_triton(tiles[0], 8, 4), in_triton(tiles[1], 8, 3)],
        [in_torch],
        tolerance=0 if dtype is torch.int8 else 1e-2,
    )


def gathered_matmul():
    m = n = k = 4096
    a, b, c = randn(2 * m, k, dtype=bf16), randn(k, n, dtype=bf16), randn(m, n, dtype=bf16)
    ids = torch.randint(2 * m, (m,), dtype=torch.int32)
    tiles = [(128, 128, 64), (128, 256, 64)]

    def in_triton(t, warps, stages):
        return partial(
            tk.gathered_matmul[(m // t[0], n // t[1])], a, ids, b, c, n, k, *t, num_warps=warps, num_stages=stages
        )

    return Case(
        multiplying(m * n * k),
        [c],
        lambda: a[ids].float() @ b.float(),
        [(kernels.gathered_matmul, (m // t[0], n // t[1]), (a, ids, b, c, *t)) for t in tiles[::-1]],
        [in_triton(tiles[0], 4, 3), in_triton(tiles[1], 8, 3), in_triton(tiles[1], 8, 4)],
        [lambda: a[ids] @ b],
    )


def attention(causal, d=128):
    h, s = 64, 4096
    q, k, v, out = (randn(h, s, d, dtype=bf16) for _ in range(4))
    tiles = [(64, 64), (128, 64), (128, 128)]
    hints = [{"occupancy": 2}, {"num_worker_warps": 8}]

    def in_torch(backend):
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal)[0]

    def in_triton(t, warps, stages):
        boxes = [
            TensorDescriptor.from_tensor(x.view(-1, d), [rows, d])
            for x, rows in ((q, t[0]), (k, t[1]), (v, t[1]), (out, t[0]))
        ]
        return partial(
            tk.attention[(s // t[0], h)], *boxes, d**-0.5, s, *t, d, causal, num_warps=warps, num_stages=stages
        )

    return Case(
        multiplying(h * s * s * d * (1 if causal else 2)),
        [out],
        lambda: in_torch(SDPBackend.FLASH_ATTENTION),
        [(kernels.attention, (s // t[0], h), (q, k, v, out, d**-0.5, *t, d, causal)) for t in tiles[::-1]],
        [
            in_triton(tiles[0], 4, 3),
            in_triton(tiles[1], 8, 3),
            in_triton(tiles[1], 4, 2),
            in_triton(tiles[2], 8, 2),
            in_triton(tiles[2], 8, 3),
        ],
        [partial(in_torch, b) for b in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION)],
        tileiras_hints=hints,
    )


CASES = {
    "add": add,
    "softmax": partial(softmax, 4096),
    "softmax_ragged": partial(softmax, 4001),
    "rms_norm": rms_norm,
    "transpose": transpose,
    "cumsum": cumsum,
    "histogram": histogram,
    "embedding": embedding,
    "swiglu_gather": swiglu,
    "matmul_4096": partial(matmul, 4096, 4096, 4096),
    "matmul_8192": partial(matmul, 8192, 8192, 8192),
    "matmul_linear": partial(matmul, 8192, 14336, 4096, nt=True),
    "matmul_ragged": partial(matmul, 4000, 4104, 4040),
    "attention": partial(attention, False),
    "attention_causal": partial(attention, True),
    "fp8_matmul": partial(typed_matmul, torch.float8_e4m3fn),
    "fp8_fast_matmul": partial(typed_matmul, torch.float8_e4m3fn, fast=True),
    "tf32_matmul": partial(typed_matmul, f32),
    "int8_matmul": partial(typed_matmul, torch.int8),
    "gathered_matmul": gathered_matmul,
    "head_64_attention": partial(attention, False, 64),
}
