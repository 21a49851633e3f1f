"""Each case is a backward pass. `cutile` is derived from the forward kernel, and is given only that kernel's inputs.

`by-hand` and `torch` also have whatever their forward passes saved.
"""

from functools import partial

import torch
from torch.nn import functional

import cutile as ct
from benchmarks.case import SMS, Case, big, f32, moving, multiplying, randn
from benchmarks.gradients import kernels
from cutile.autodiff.calls import KernelCall, vjp
from cutile.runtime import leaves
from examples.gallery.attention import attention, attention_backward_keys, attention_backward_queries
from examples.gallery.cross_entropy import cross_entropy
from examples.gallery.layer_norm import column_sums, layer_norm, layer_norm_backward
from examples.gallery.rms_norm import rms_norm, rms_norm_backward
from examples.gallery.rope import rope

EPS = 1e-5


def derived(kernel, grid, args, cotangents, gradients, updated=()):
    """The launches of a VJP, the clearing of sums included. `gradients` has the tensor to fill for each position."""
    launches = []

    def launch(grid, kernel, values, updated):
        tensors = [_allocated(value, launches) if isinstance(value, ct.Output) else value for value in values]
        launches.append((kernel, grid, tensors))
        return [tensors[i] for i, value in enumerate(values) if isinstance(value, ct.Output) or i in updated]

    values, skeleton = leaves.flatten_arguments(args, whole=(ct.Output,))
    call = KernelCall(grid, kernel, skeleton, values, frozenset(updated))
    found = vjp(call, cotangents, [i in gradients for i in range(len(values))], launch)
    for position, gradient in gradients.items():
        found[position].set_(gradient)
    return [
        (kernel, grid, [_flat(x) if kernel is kernels.clear else x for x in args]) for kernel, grid, args in launches
    ]


def _allocated(output, launches):
    tensor = torch.empty(output.shape, dtype=getattr(torch, output.dtype.name.removesuffix("_")))
    if output.fill is not None:
        launches.append((kernels.clear, ct.cdiv(tensor.numel(), 4096), [tensor, 4096]))
    return tensor


def _flat(x):
    return x.view(-1) if isinstance(x, torch.Tensor) else x


def by_autograd(function, inputs, cotangent):
    leaves = [each.detach().requires_grad_() for each in inputs]
    return partial(torch.autograd.grad, function(*leaves), leaves, cotangent, retain_graph=True)


def swiglu_case():
    gate, up, d_out, d_gate, d_up = tensors = [randn(n := big(1 << 26, 4096)) for _ in range(5)]
    in_torch, tiles = by_autograd(lambda g, u: functional.silu(g) * u, (gate, up), d_out), (2048, 1024)
    args = gate, up, ct.Output.like(gate)
    return Case(
        moving(*tensors),
        [d_gate, d_up],
        in_torch,
        [derived(kernels.swiglu, n // tile, (*args, tile), [d_out], {0: d_gate, 1: d_up}) for tile in tiles],
        torch=[in_torch],
        by_hand=[(kernels.swiglu_backward, n // tile, (*tensors, tile)) for tile in tiles],
    )


def rope_case(heads=32, half=64):
    """The transpose of a rotation is the rotation back, so the gallery's kernel is its own backward."""
    tokens, angles = big(32768), torch.outer(torch.arange(4096), 1e4 ** -(torch.arange(half) / half))
    x, d_out, d_x = (randn(tokens, heads, 2 * half) for _ in range(3))
    positions, cosines, sines = torch.arange(tokens, dtype=torch.int32) % 4096, angles.cos(), angles.sin()

    def turned(x):
        cos, sin, (first, second) = cosines[positions, None], sines[positions, None], x.chunk(2, dim=2)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=2).to(x.dtype)

    grids = {each: (tokens, heads // each) for each in (16, 32)}
    return Case(
        moving(d_out, d_x),
        [d_x],
        by_autograd(turned, [x], d_out),
        [
            derived(rope, grid, (x, positions, cosines, sines, n, half), [d_out], {0: d_x}, [0])
            for n, grid in grids.items()
        ],
        by_hand=[(rope, grid, (d_x, positions, cosines, -sines, n, half)) for n, grid in grids.items()],
        initial=d_out,
    )


def softmax_case(n=4096):
    x, d_out, d_x = (randn(m := big(32768), n) for _ in range(3))
    in_torch = by_autograd(partial(torch.softmax, dim=1), [x], d_out)
    return Case(
        moving(x, d_out, d_x),
        [d_x],
        in_torch,
        [derived(kernels.softmax, m, (x, ct.Output.like(x), n), [d_out], {0: d_x})],
        torch=[in_torch],
        by_hand=[(kernels.softmax_backward, m, (x.softmax(1), d_out, d_x, n))],
    )


def norm_case(kind, n=4096):
    m, is_centred = big(32768), kind == "layer"
    x, d_out, parameters = randn(m, n), randn(m, n), [randn(n) for _ in range(1 + is_centred)]
    gradients = [torch.empty_like(each) for each in (x, *parameters)]
    norm = functional.layer_norm if is_centred else functional.rms_norm
    in_torch = by_autograd(lambda x, *rest: norm(x, (n,), *rest, EPS), (x, *parameters), d_out)

    out, statistic = ct.Output.like(x), ct.Output(m, f32)
    kernel, choices = {
        "layer": (layer_norm, [(out, statistic, statistic, EPS, n)]),
        "rms": (kernels.rms_norm, [(out, EPS, n)]),
        "rms in chunks": (rms_norm, [(out, statistic, EPS, chunk) for chunk in (2048, 1024)]),
    }[kind]
    cotangents, wanted = [d_out] + [None] * choices[0].count(statistic), dict(enumerate(gradients))
    in_cutile = [derived(kernel, m, (x, *parameters, *rest), cotangents, wanted) for rest in choices]

    means = [x.float().mean(1)] * is_centred
    scales = ((x.float().var(1, correction=0) if is_centred else x.float().square().mean(1)) + EPS).rsqrt()
    by_hand = []
    for blocks in (2 * SMS, 4 * SMS):
        parts = [torch.empty(blocks, n) for _ in parameters]
        args = x, parameters[0], *means, scales, d_out, gradients[0], *parts, n
        sums = [(column_sums, n // 32, (*pair, 128, 32)) for pair in zip(parts, gradients[1:], strict=True)]
        by_hand.append([(layer_norm_backward if is_centred else rms_norm_backward, blocks, args), *sums])
    return Case(moving(x, d_out, x), gradients, in_torch, in_cutile, torch=[in_torch], by_hand=by_hand)


def cross_entropy_case(n=32000):
    """The gallery's kernel gives the losses too, which costs it next to nothing."""
    logits, d_logits, chunks = randn(m := big(4096), n), randn(m, n), (16384, 8192, 4096)
    targets, losses, ones = torch.randint(n, (m,)), torch.empty(m), torch.ones(m)
    in_torch = by_autograd(lambda x: functional.cross_entropy(x, targets, reduction="none"), [logits], ones)
    args = logits, targets, ct.Output.like(losses), ct.Output.like(logits)
    return Case(
        moving(logits, d_logits),
        [d_logits],
        in_torch,
        [derived(cross_entropy, m, (*args, chunk), [ones, None], {0: d_logits}) for chunk in chunks],
        torch=[in_torch],
        by_hand=[(cross_entropy, m, (logits, targets, losses, d_logits, chunk)) for chunk in chunks],
    )


def linear_case():
    m, n = big(8192, 128), big(4096, 256)
    inputs, d_out = (randn(m, n), randn(n, n) / n**0.5, randn(n)), randn(m, n)
    in_torch = by_autograd(lambda x, w, b: functional.gelu(torch.addmm(b, x, w), approximate="tanh"), inputs, d_out)
    gradients, args = [torch.empty_like(each) for each in inputs], (*inputs, ct.Output.like(d_out))
    choices = [
        derived(kernels.linear, m // tm * (n // tn), (*args, tm, tn, tk), [d_out], dict(enumerate(gradients)))
        for tm, tn, tk in ((128, 128, 64), (128, 256, 64), (128, 128, 128))
    ]
    return Case(multiplying(2 * m * n * n), gradients, in_torch, choices, torch=[in_torch])


def attention_case(dim, group=4):
    heads, length, scale = big(64, group), big(4096, 128), dim**-0.5
    q, d_out, d_q, out = (randn(heads, length, dim) for _ in range(4))
    k, v, d_k, d_v = (randn(heads // group, length, dim) for _ in range(4))
    attend = partial(functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    in_torch = by_autograd(lambda *inputs: attend(*(each[None] for each in inputs))[0], (q, k, v), d_out)

    args, wanted = (q, k, v, ct.Output.like(q), ct.Output((heads, length), f32), scale), {0: d_q, 1: d_k, 2: d_v}
    in_cutile = [
        derived(attention, (length // tm, heads), (*args, tm, tn, dim), [d_out, None], wanted)
        for tm, tn in ((64, 128), (128, 128), (128, 64))
    ]
    log_totals, drifts = torch.empty(heads, length), torch.empty(heads, length)
    ct.launch(None, (length // 128, heads), attention, (q, k, v, out, log_totals, scale, 128, 128, dim))
    for_queries = q, k, v, out, log_totals, d_out, d_q, drifts, scale, 128, 64, dim
    for_keys = q, k, v, log_totals, drifts, d_out, d_k, d_v, scale, 64, 128, dim
    by_hand = [
        (attention_backward_queries, (length // 128, heads), for_queries),
        (attention_backward_keys, (length // 128, heads // group), for_keys),
    ]
    work = multiplying(2.5 * heads * length**2 * dim)
    return Case(work, [d_q, d_k, d_v], in_torch, in_cutile, torch=[in_torch], by_hand=[by_hand])


CASES = {
    "d_swiglu": swiglu_case,
    "d_rope": rope_case,
    "d_softmax": softmax_case,
    "d_rms_norm": partial(norm_case, "rms"),
    "d_rms_norm_in_chunks": partial(norm_case, "rms in chunks"),
    "d_layer_norm": partial(norm_case, "layer"),
    "d_cross_entropy": cross_entropy_case,
    "d_linear_gelu": linear_case,
    "d_attention_64": partial(attention_case, 64),
    "d_attention_128": partial(attention_case, 128),
}
