"""The same work as parallel loops. `fastmath` lets Numba vectorise their sums."""

import numba
import numpy as np
from numba import float32, prange

parallel = numba.njit(parallel=True, fastmath=True)


@parallel
def softmax(x, out):
    for i in prange(x.shape[0]):
        top, total = x[i, 0], float32(0)
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total


@parallel
def layer_norm(x, weight, bias, out):
    width = x.shape[1]
    for i in prange(x.shape[0]):
        total, squares = float32(0), float32(0)
        for j in range(width):
            total += x[i, j]
        mean = total / float32(width)
        for j in range(width):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = float32(1) / np.sqrt(squares / float32(width) + float32(1e-5))
        for j in range(width):
            out[i, j] = (x[i, j] - mean) * scale * weight[j] + bias[j]


@parallel
def cross_entropy(logits, labels, losses):
    for i in prange(logits.shape[0]):
        top, total = logits[i, 0], float32(0)
        for j in range(logits.shape[1]):
            top = max(top, logits[i, j])
        for j in range(logits.shape[1]):
            total += np.exp(logits[i, j] - top)
        losses[i] = np.log(total) + top - logits[i, labels[i]]


@parallel
def stencil(x, out):
    rows, columns = x.shape
    nothing = np.zeros(columns, np.float32)
    for i in prange(rows):
        above, row = x[i - 1] if i else nothing, x[i]
        below = x[i + 1] if i + 1 < rows else nothing
        out[i, 0] = float32(0.5) * row[0] + float32(0.125) * (above[0] + below[0] + row[1])
        for j in range(columns - 2):
            around = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
            out[i, j + 1] = float32(0.5) * row[j + 1] + float32(0.125) * around
        out[i, -1] = float32(0.5) * row[-1] + float32(0.125) * (above[-1] + below[-1] + row[-2])


@parallel
def n_body(positions, masses, out):
    x, y, z = positions[0], positions[1], positions[2]
    for i in prange(len(masses)):
        ax, ay, az = float32(0), float32(0), float32(0)
        for j in range(len(masses)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            inverse = float32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01))
            pull = masses[j] * inverse * inverse * inverse
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        out[0, i], out[1, i], out[2, i] = ax, ay, az


@parallel
def spmv(starts, columns, values, x, out):
    for row in prange(len(out)):
        total = float32(0)
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        out[row] = total


@parallel
def histogram(keys, counts, parts):
    private, share = np.zeros((parts, len(counts)), counts.dtype), -(-len(keys) // parts)
    for part in prange(parts):
        own = private[part]
        for key in keys[part * share : (part + 1) * share]:
            own[key] += 1
    for part in range(parts):
        for key in range(len(counts)):
            counts[key] += private[part, key]


@parallel
def matmul(a, b, out):
    for i in prange(a.shape[0]):
        for j in range(b.shape[1]):
            out[i, j] = 0
        for k in range(a.shape[1]):
            factor = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += factor * b[k, j]


@parallel
def attention(q, k, v, out, scale):
    heads, length, dim = q.shape
    for item in prange(heads * length):
        head, i = item // length, item % length
        scores, top, total = np.empty(length, np.float32), float32(-3e38), float32(0)
        for j in range(length):
            score = float32(0)
            for d in range(dim):
                score += q[head, i, d] * k[head, j, d]
            scores[j] = score * scale
            top = max(top, scores[j])
        result = np.zeros(dim, np.float32)
        for j in range(length):
            weight = np.exp(scores[j] - top)
            total += weight
            for d in range(dim):
                result[d] += weight * v[head, j, d]
        for d in range(dim):
            out[head, i, d] = result[d] / total
