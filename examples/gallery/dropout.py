"""Dropout that stores no mask: the same seed makes it again, so the kernel is its own backward pass."""

import cutile as ct


@ct.kernel
def dropout(x: ct.Array, out: ct.Array, rate: float, seed: ct.ScalarInt64, tile: ct.Constant[int]) -> None:
    """Grid: cdiv(elements, tile). Which elements are dropped does not depend on `tile`."""
    offsets = ct.bid(0) * tile + ct.arange(tile)
    kept = ct.random_uniform(seed, offsets) >= rate
    scaled = ct.gather(x, offsets).astype(ct.float32) * (1 / (1 - rate))
    ct.scatter(out, offsets, ct.where(kept, scaled, 0).astype(out.dtype))
