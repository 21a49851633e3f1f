"""The gallery's kernels that use no matrix product."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import cutile as ct
from examples.gallery.cross_entropy import cross_entropy
from examples.gallery.dropout import dropout
from examples.gallery.fft import fft, twiddle_factors
from examples.gallery.layer_norm import column_sums, layer_norm, layer_norm_backward
from examples.gallery.recurrence import linear_recurrence
from examples.gallery.rms_norm import rms_norm, rms_norm_backward
from examples.gallery.rope import rope
from examples.gallery.stencil import heat_step
from tests.gallery.support import assert_close, bfloat16, blank, exact, normals

# Aligned rows take the vector instructions, and the others cannot.
aligned_and_ragged = pytest.mark.parametrize(("dtype", "columns"), [(bfloat16, 4000), (np.float32, 301)])


def summed(run, parts):
    out = blank(parts.shape[1])
    run(column_sums, ct.cdiv(len(out), 32), parts, out, 32, 32)
    return out


@aligned_and_ragged
def test_layer_norm_and_its_gradients(run, dtype, columns):
    rows, blocks, width = 7, 3, columns
    x, d_out, weight, bias = normals(dtype, (rows, columns), (rows, columns), columns, columns)
    x += 2
    out, d_x, means, scales = blank(x.shape, dtype), blank(x.shape, dtype), blank(rows), blank(rows)
    parts = blank((blocks, columns)), blank((blocks, columns))

    run(layer_norm, rows, x, weight, bias, out, means, scales, 1e-5, width)
    run(layer_norm_backward, blocks, x, weight, means, scales, d_out, d_x, *parts, width)

    inputs = exact(x, weight, bias)
    expected = functional.layer_norm(inputs[0], (columns,), *inputs[1:], 1e-5)
    assert_close(out, expected)
    gradients = torch.autograd.grad(expected, inputs, exact(d_out))
    for result, gradient in zip([d_x, *(summed(run, part) for part in parts)], gradients, strict=True):
        assert_close(result, gradient)


@aligned_and_ragged
def test_rms_norm_and_its_gradients(run, dtype, columns):
    rows, blocks, width = 7, 3, ct.next_power_of_2(columns)
    x, d_out, weight = normals(dtype, (rows, columns), (rows, columns), columns)
    out, d_x, scales, parts = blank(x.shape, dtype), blank(x.shape, dtype), blank(rows), blank((blocks, columns))

    run(rms_norm, rows, x, weight, out, scales, 1e-5, width // 4)
    run(rms_norm_backward, blocks, x, weight, scales, d_out, d_x, parts, width)

    inputs = exact(x, weight)
    expected = functional.rms_norm(inputs[0], (columns,), inputs[1], 1e-5)
    assert_close(out, expected)
    gradients = torch.autograd.grad(expected, inputs, exact(d_out))
    assert_close(d_x, gradients[0])
    assert_close(summed(run, parts), gradients[1])


@aligned_and_ragged
@pytest.mark.parametrize("in_place", [False, True])
def test_cross_entropy_and_its_gradient(run, dtype, columns, in_place):
    (logits,) = normals(dtype, (5, columns))
    logits[1] += 100  # overflows a softmax that does not subtract the maximum
    logits[4, :-20] = -np.inf  # whole chunks of forbidden classes
    targets = np.array([0, columns - 1, -100, 17, columns - 11])
    (reference,) = exact(logits)
    losses, d_logits = blank(5), logits if in_place else blank(logits.shape, dtype)

    run(cross_entropy, 5, logits, targets, losses, d_logits, ct.next_power_of_2(columns) // 4)

    expected = functional.cross_entropy(reference, torch.tensor(targets), reduction="none")
    assert_close(losses, expected)
    assert_close(d_logits, torch.autograd.grad(expected.sum(), reference)[0])


@pytest.mark.parametrize(("dtype", "heads", "half"), [(bfloat16, 16, 64), (np.float32, 11, 8)])
def test_rope(run, dtype, heads, half):
    (x,) = normals(dtype, (4, heads, 2 * half))
    positions = np.array([0, 9, 3, 3], np.int32)
    angles = np.outer(np.arange(10), 1e4 ** -(np.arange(half) / half))
    first, second = np.split(x.astype(np.float64), 2, axis=2)
    turned = (first + 1j * second) * np.exp(1j * angles[positions, None])

    run(rope, (4, ct.cdiv(heads, 8)), x, positions, *np.float32([np.cos(angles), np.sin(angles)]), 8, half)

    assert_close(x, np.concatenate([turned.real, turned.imag], axis=2))


def test_dropout_follows_its_seed_and_not_its_tiles(run):
    (x,) = normals(np.float32, 10_000)

    def dropped(launch, seed, tile):
        out = blank(x.shape)
        launch(dropout, ct.cdiv(x.size, tile), x, out, 0.25, seed, tile)
        return out

    out = dropped(run, 7, 1024)
    kept = out != 0
    assert_close(out[kept], x[kept] / 0.75)
    assert kept.mean() == pytest.approx(0.75, abs=0.015)
    on_the_cpu = dropped(lambda kernel, grid, *args: ct.launch(None, grid, kernel, args), 7, 256)
    np.testing.assert_array_equal(out, on_the_cpu)
    agreement = (dropped(run, 7 + 2**40, 1024) != 0) == kept
    assert agreement.mean() == pytest.approx(0.75**2 + 0.25**2, abs=0.015)


@aligned_and_ragged
def test_linear_recurrence(run, dtype, columns):
    noise, x = normals(dtype, (3, columns), (3, columns))
    gates, out = (1 - abs(noise) / 32).astype(dtype), blank(x.shape, dtype)

    run(linear_recurrence, 3, gates, x, out, ct.next_power_of_2(columns) // 4)

    expected = x.astype(np.float64)
    for t in range(1, columns):
        expected[:, t] += gates[:, t].astype(np.float64) * expected[:, t - 1]
    assert_close(out, expected)


@pytest.mark.parametrize("shape", [(16, 256), (19, 131)])
def test_heat_step(run, shape):
    (u,) = normals(np.float32, shape)
    out = blank(shape)

    run(heat_step, (ct.cdiv(shape[1], 128), ct.cdiv(shape[0], 8)), u, out, 0.2, 8, 128)

    wide = np.pad(u.astype(np.float64), 1)
    assert_close(out, 0.2 * u + 0.2 * (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]))


@pytest.mark.parametrize(("batch", "n"), [(16, 64), (4, 8), (2, 512)])
def test_fft(run, batch, n):
    (x,) = normals(np.float32, (21, 2 * n))
    out = blank(x.shape)

    run(fft, ct.cdiv(len(x), batch), x, twiddle_factors(n), out, batch, n)

    assert_close(out, np.fft.fft(x.astype(np.float64).view(np.complex128), axis=1).view(np.float64))
