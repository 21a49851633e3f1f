"""A layer of a mixture of experts: each token is multiplied by the matrices of the experts that it chose.

A *slot* is one choice: `token * choices + choice`. Slots are sorted by expert, so a tile's rows share a matrix.
"""

import numpy as np
from numpy.typing import NDArray

import cutile as ct

Int = ct.Constant[int]


def sort_slots(chosen: NDArray[np.integer], tm: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """From each token's experts, the slots in tiles of `tm` that are padded with -1, and the expert of each tile."""
    experts = np.unique(chosen)
    groups = [np.flatnonzero(chosen == expert) for expert in experts]
    slots = np.concatenate([np.pad(group, (0, -len(group) % tm), constant_values=-1) for group in groups])
    return slots.astype(np.int32), experts.repeat([ct.cdiv(len(group), tm) for group in groups]).astype(np.int32)


@ct.kernel
def moe_matmul(
    x: ct.Array, weights: ct.Array, gates: ct.Array, slots: ct.Array, tile_experts: ct.Array, out: ct.Array,
    choices: Int, tm: Int, tn: Int, tk: Int,
) -> None:  # fmt: skip
    """Grid: (cdiv(n, tn), tiles of slots). `out[slot] = gates[slot] * weights[expert] @ x[token]`."""
    j, i = ct.bid(0), ct.bid(1)
    rows, expert = ct.load(slots, i, tm)[:, None], ct.load(tile_experts, i, ())
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.cdiv(x.shape[1], tk)):
        tokens = ct.gather(x, (rows // choices, k * tk + ct.arange(tk)))  # a negative row is outside, and reads zeros
        matrix = ct.load(weights, (expert, j, k), (1, tn, tk))
        total = ct.mma(tokens, matrix.reshape((tn, tk)).T, total)
    ct.scatter(out, (rows, j * tn + ct.arange(tn)), (total * ct.gather(gates, rows)).astype(out.dtype))
