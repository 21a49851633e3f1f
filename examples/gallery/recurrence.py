"""The linear recurrence of state-space models, `h[t] = gate[t] * h[t - 1] + x[t]`, by a parallel scan."""

import cutile as ct


def compose(gate: ct.Tile, x: ct.Tile, next_gate: ct.Tile, next_x: ct.Tile) -> tuple[ct.Tile, ct.Tile]:
    """Two steps in a row are one step."""
    return gate * next_gate, x * next_gate + next_x


@ct.kernel
def linear_recurrence(gates: ct.Array, x: ct.Array, out: ct.Array, chunk: ct.Constant[int]) -> None:
    """Grid: channels. Arrays are (channels, time), and the state starts at zero."""
    channel = ct.bid(0)
    state = ct.zeros((1, 1), ct.float32)
    for i in range(ct.cdiv(x.shape[1], chunk)):
        gate = ct.load(gates, (channel, i), (1, chunk)).astype(ct.float32)
        value = ct.load(x, (channel, i), (1, chunk)).astype(ct.float32)
        decay, fresh = ct.scan((gate, value), 1, compose, (1.0, 0.0))
        states = decay * state + fresh
        ct.store(out, (channel, i), states.astype(out.dtype))
        state = states[:, -1:]
