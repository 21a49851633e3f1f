"""The kernels, written as they would be for a GPU."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def softmax(x, out, width: Int):
    row = ct.load(x, (ct.bid(0), 0), (1, width))
    weights = ct.exp(row - ct.max(row))
    ct.store(out, (ct.bid(0), 0), weights / ct.sum(weights))


@ct.kernel
def layer_norm(x, weight, bias, out, width: Int):
    row = ct.load(x, (ct.bid(0), 0), (1, width))
    centred = row - ct.sum(row) / width
    scale = ct.rsqrt(ct.sum(centred * centred) / width + 1e-5)
    ct.store(out, (ct.bid(0), 0), centred * scale * ct.load(weight, 0, width) + ct.load(bias, 0, width))


@ct.kernel
def cross_entropy(logits, labels, losses, width: Int):
    i = ct.bid(0)
    row = ct.load(logits, (i, 0), (1, width))
    top = ct.max(row)
    chosen = ct.gather(logits, (i, ct.gather(labels, i)))
    ct.scatter(losses, i, ct.log(ct.sum(ct.exp(row - top))) + top - chosen)


@ct.kernel
def stencil(x, out, rows: Int, columns: Int):
    i = ct.bid(1) * rows + ct.arange(rows)[:, None]
    j = ct.bid(0) * columns + ct.arange(columns)[None, :]
    around = ct.gather(x, (i - 1, j)) + ct.gather(x, (i + 1, j)) + ct.gather(x, (i, j - 1)) + ct.gather(x, (i, j + 1))
    ct.store(out, (ct.bid(1), ct.bid(0)), 0.5 * ct.gather(x, (i, j)) + 0.125 * around)


@ct.kernel
def n_body(positions, masses, out, own: Int, others: Int):
    """`positions` and `out` have a row for each coordinate."""
    x = ct.load(positions, (0, ct.bid(0)), (1, own)).T
    y = ct.load(positions, (1, ct.bid(0)), (1, own)).T
    z = ct.load(positions, (2, ct.bid(0)), (1, own)).T
    ax = ay = az = ct.zeros((own,), ct.float32)
    for k in range(ct.cdiv(masses.shape[0], others)):
        dx = ct.load(positions, (0, k), (1, others)) - x
        dy = ct.load(positions, (1, k), (1, others)) - y
        dz = ct.load(positions, (2, k), (1, others)) - z
        inverse = ct.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
        pull = ct.load(masses, k, others) * inverse * inverse * inverse
        ax += ct.sum(dx * pull, axis=1)
        ay += ct.sum(dy * pull, axis=1)
        az += ct.sum(dz * pull, axis=1)
    for axis, total in ct.static_iter(enumerate((ax, ay, az))):
        ct.store(out, (axis, ct.bid(0)), total[None])


@ct.kernel
def spmv(starts, columns, values, x, out, tile: Int):
    row = ct.bid(0)
    stop = ct.gather(starts, row + 1)
    sums = ct.zeros((tile,), ct.float32)
    for first in range(ct.gather(starts, row), stop, tile):
        entry = first + ct.arange(tile)
        inside = entry < stop
        sums += ct.gather(values, entry, mask=inside) * ct.gather(
            x, ct.gather(columns, entry, mask=inside), mask=inside
        )
    ct.scatter(out, row, ct.sum(sums))


@ct.kernel
def histogram(keys, counts, tile: Int):
    ct.atomic_add(counts, ct.load(keys, ct.bid(0), tile), 1)


@ct.kernel
def matmul(a, b, out, tm: Int, tn: Int, tk: Int):
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.cdiv(a.shape[1], tk)):
        total = ct.mma(ct.load(a, (i, k), (tm, tk)), ct.load(b, (k, j), (tk, tn)), total)
    ct.store(out, (i, j), total)


@ct.kernel
def attention(q, k, v, out, scale: float, tm: Int, tn: Int, dim: Int):
    i, head = ct.bid(0), ct.bid(1)
    query = ct.load(q, (head, i, 0), (1, tm, dim)).reshape((tm, dim)) * scale
    top, total = ct.full((tm, 1), -float("inf"), ct.float32), ct.zeros((tm, 1), ct.float32)
    result = ct.zeros((tm, dim), ct.float32)
    for j in range(ct.cdiv(k.shape[1], tn)):
        keys = ct.load(k, (head, j, 0), (1, tn, dim)).reshape((tn, dim))
        scores = ct.mma(query, keys.T, ct.zeros((tm, tn), ct.float32))
        new_top = ct.maximum(top, ct.max(scores, axis=1, keepdims=True))
        weights, fading = ct.exp(scores - new_top), ct.exp(top - new_top)
        total = total * fading + ct.sum(weights, axis=1, keepdims=True)
        result = ct.mma(weights, ct.load(v, (head, j, 0), (1, tn, dim)).reshape((tn, dim)), result * fading)
        top = new_top
    ct.store(out, (head, i, 0), (result / total)[None])
