"""Cross entropy and its gradient in one launch, in the style of a port from Triton."""

import math

import cutile as ct


@ct.kernel
def cross_entropy(
    logits: ct.Array, targets: ct.Array, losses: ct.Array, d_logits: ct.Array, chunk: ct.Constant[int]
) -> None:
    """Grid: rows. A row whose target is negative has no loss. `d_logits` may be `logits` itself."""
    row, classes = ct.bid(0), logits.shape[1]
    target = ct.gather(targets, row)
    top, total = ct.float32(-1e38), ct.float32(0)  # finite, in case a whole chunk is masked with minus infinity
    for start in range(0, classes, chunk):
        values = ct.gather(logits, (row, start + ct.arange(chunk)), padding_value=-math.inf).astype(ct.float32)
        new_top = ct.maximum(top, ct.max(values))
        total = total * ct.exp(top - new_top) + ct.sum(ct.exp(values - new_top))
        top = new_top
    log_total = top + ct.log(total)
    loss = log_total - ct.gather(logits, (row, target)).astype(ct.float32)
    ct.scatter(losses, row, ct.where(target >= 0, loss, 0))

    for start in range(0, classes, chunk):
        columns = start + ct.arange(chunk)
        chances = ct.exp(ct.gather(logits, (row, columns)).astype(ct.float32) - log_total)
        gradient = ct.where(columns == target, chances - 1, chances)
        ct.scatter(d_logits, (row, columns), ct.where(target >= 0, gradient, 0).astype(d_logits.dtype))
