"""Training in PyTorch, and the model's operations as PyTorch's own, to compare with."""

import torch
from torch.nn import functional

from examples.llama.model import loss_of


def trainer(weights, batch, config, ops, learning_rate, dtype="float32", compiled=False):
    """A function that takes one step of gradient descent, and gives the loss before it."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    weights = {name: torch.tensor(w, device=device).to(getattr(torch, dtype)) for name, w in weights.items()}
    optimizer = torch.optim.SGD([w.requires_grad_() for w in weights.values()], learning_rate)
    tokens, targets = (torch.tensor(each, device=device) for each in batch)
    forward = torch.compile(loss_of, fullgraph=True) if compiled else loss_of

    def step():
        optimizer.zero_grad()
        loss = forward(weights, tokens, targets, config, ops)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def embed(tokens, table):
    return functional.embedding(tokens, table)


def rms_norm(x, weight, eps):
    return functional.rms_norm(x, weight.shape, weight, eps)


def linear(x, weight, *residuals):
    return sum(residuals, x @ weight.T)


def rope(x, theta):
    half = x.shape[3] // 2
    angles = torch.arange(x.shape[1], device=x.device)[:, None, None] * theta ** -(
        torch.arange(half, device=x.device) / half
    )
    cos, sin, (first, second) = angles.cos(), angles.sin(), x.chunk(2, dim=3)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=3).to(x.dtype)


def attention(q, k, v):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(*heads_first, is_causal=True, enable_gqa=True).transpose(1, 2)


def swiglu(gate, up):
    return functional.silu(gate) * up


def cross_entropy(logits, targets):
    return functional.cross_entropy(logits.float(), targets.long())
