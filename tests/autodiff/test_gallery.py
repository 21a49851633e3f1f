"""The derivatives of the gallery's forward kernels, on ragged shapes."""

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from cutile.autodiff.summing import coarsening
from cutile.ir import ops
from examples.gallery.attention import attention
from examples.gallery.cross_entropy import cross_entropy
from examples.gallery.layer_norm import layer_norm
from examples.gallery.recurrence import linear_recurrence
from examples.gallery.rms_norm import rms_norm
from examples.gallery.rope import rope
from tests.autodiff.support import blank, check, normal, softmax

F32 = np.float32


@pytest.mark.parametrize(("dtype", "rtol"), [(F32, 1e-4), (ml_dtypes.bfloat16, 3e-2)])
def test_attention_needs_no_tape(run_natively, dtype, rtol):
    def reference(q, k, v):
        scores = np.where(np.tri(40, 56, 16), q @ k.repeat(2, 0).mT * 0.25, -np.inf)
        return softmax(scores) @ v.repeat(2, 0), np.log2(np.exp(scores).sum(-1))

    q, k, v = (normal(heads, length, 16, dtype=dtype) for heads, length in ((4, 40), (2, 56), (2, 56)))
    args = q, k, v, np.zeros_like(q), blank(4, 40, dtype=F32), 0.25, 16, 16, 16
    backward = check(run_natively, attention, (3, 4), args, reference, inputs=(0, 1, 2), outputs=(3, 4), rtol=rtol)
    assert not [name for name in backward.parameters if name.startswith(("tape", "log_"))]


def test_layer_norm(run_natively):
    def reference(x, weight, bias):
        means, scales = x.mean(1), 1 / np.sqrt(x.var(1) + 1e-5)
        return (x - means[:, None]) * scales[:, None] * weight + bias, means, scales

    x, statistics = normal(7, 50, dtype=F32), [blank(7, dtype=F32) for _ in range(2)]
    args = x, normal(50, dtype=F32), normal(50, dtype=F32), np.zeros_like(x), *statistics, 1e-5, 64
    check(run_natively, layer_norm, 7, args, reference, inputs=(0, 1, 2), outputs=(3, 4, 5), rtol=1e-5)


def test_a_layer_norms_backward_holds_few_enough_tiles_for_256_threads():
    x, weight = (np.empty(shape, ml_dtypes.bfloat16) for shape in [(8192, 4096), 4096])
    args = x, weight, weight.copy(), ct.Output.like(x), *[ct.Output(len(x), F32)] * 2, 1e-5, 4096
    _, kernel, arguments = ct.derived_launches(len(x), layer_norm, args)[0]
    report = kernel.inspect(arguments, arch="sm_90")
    assert (report.threads, report.spill_bytes) == (256, 0)


def test_rms_norm_in_chunks_sums_each_chunk_of_its_weight_in_registers(run_natively, monkeypatch):
    def reference(x, weight):
        scales = 1 / np.sqrt((x * x).mean(1) + 1e-5)
        return x * scales[:, None] * weight, scales

    x = normal(5, 100, dtype=F32)
    args = x, normal(100, dtype=F32), np.zeros_like(x), blank(5, dtype=F32), 1e-5, 32
    monkeypatch.setattr(coarsening, "BLOCKS", range(2, 3))
    backward = check(run_natively, rms_norm, 5, args, reference, inputs=(0, 1), outputs=(2, 3), rtol=1e-5)
    assert len(backward.ops(ops.Atomic)) == 4
    assert len(backward.ops(ops.Reduce)) == 2  # as for a row that is one tile
    assert not any(isinstance(op, ops.Atomic) for loop in backward.ops(ops.For) for op in loop.body.walk())


def test_cross_entropy_and_its_own_gradient(run_natively):
    targets = np.int32([3, -1, 69, 0])

    def reference(logits):
        chances, counts = softmax(logits), (targets >= 0)[:, None]
        return -np.log(chances[range(4), targets]) * counts[:, 0], (chances - np.eye(70)[targets]) * counts

    args = normal(4, 70, dtype=F32), targets, blank(4, dtype=F32), blank(4, 70, dtype=F32), 32
    check(run_natively, cross_entropy, 4, args, reference, inputs=(0,), outputs=(2, 3), rtol=1e-5)


def test_rope_in_place(run_natively):
    positions = np.int32([2, 0, 2])

    def reference(x, cosines, sines):
        cos, sin, (first, second) = cosines[positions, None], sines[positions, None], np.split(x, 2, -1)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    args = normal(3, 6, 16, dtype=F32), positions, normal(4, 8, dtype=F32), normal(4, 8, dtype=F32), 4, 8
    backward = check(run_natively, rope, (3, 2), args, reference, inputs=(0, 2, 3), outputs=(0,), rtol=1e-5)
    assert backward.names == ["rope_vjp"]


def test_a_linear_recurrence_by_scans(run_natively):
    def reference(gates, x):
        states = [np.zeros(len(x))]
        for gate, value in zip(gates.T, x.T, strict=True):
            states.append(gate * states[-1] + value)
        return np.stack(states[1:], 1)

    args = np.cos(normal(3, 45, dtype=F32)), normal(3, 45, dtype=F32), blank(3, 45, dtype=F32), 16
    check(run_natively, linear_recurrence, 3, args, reference, inputs=(0, 1), outputs=(2,), rtol=1e-5)
