"""Misuse is a `TileTypeError` that names the cause, and where there is one the fix."""

import numpy as np
import pytest

import cutile as ct
from tests.language.support import trace


def branching(a, b):
    if a > b:
        ct.print(a)
    return a


def indexing_a_tuple_in_a_loop(x, n, t):
    for i in range(2):
        ct.store(n, i, (t, -t)[1 - i])


def fp8(shape):
    return ct.ones(shape, ct.float8_e4m3fn)


# Each takes `x`, a float32 array of rank 2; `n`, an int32 array of rank 1; and `t`, an int32 tile of shape (4,).
MISUSES = {
    "no common dtype": lambda x, n, t: t + t.astype(ct.uint8),
    "do not broadcast": lambda x, n, t: t + ct.arange(8),
    "read it with `ct.load`": lambda x, n, t: ct.add(t, x),
    "'add' is not defined for the boolean": lambda x, n, t: (t > 0) + (t > 1),
    "'lt' is not defined for the restricted float": lambda x, n, t: fp8(4) < fp8(4),
    "'floor' is not defined": lambda x, n, t: ct.floor(t),
    "'floordiv' is not defined": lambda x, n, t: divmod(t, 2.0),
    "'add' is not defined for the pointer": lambda x, n, t: x.foreign_pointer + x.foreign_pointer,
    "Pointers cannot be cast": lambda x, n, t: x.foreign_pointer.astype(ct.int64),
    "needs integer operands": lambda x, n, t: 1.5 & 1,
    "needs operands of one dtype": lambda x, n, t: t & t.astype(ct.int64),
    "write `not`": lambda x, n, t: ~True,
    "int32 has no NaN": lambda x, n, t: ct.isnan(t),
    "exactly one integer dtype": lambda x, n, t: ct.wrapping_add(1, 2),
    "RN applies only to floats": lambda x, n, t: ct.add(t, t, rounding_mode="RN"),
    "APPROX applies only to float32": lambda x, n, t: ct.exp(t.astype(ct.float16), rounding_mode="APPROX"),
    "RA is not supported for mul; use one of RN, RZ, RM, RP": lambda x, n, t: ct.mul(t, 1.0, rounding_mode="RA"),
    "`flush_to_zero` applies only to float32": lambda x, n, t: ct.sum(t[:1], flush_to_zero=True),
    "to float8_e8m0fnu; use one of RZ, RP": lambda x, n, t: (t * 1.0).astype(ct.float8_e8m0fnu),
    "applies only between floats": lambda x, n, t: t.astype(ct.float32, rounding_mode="RZ"),
    "Expected a dtype": lambda x, n, t: t.astype(str),
    "converts scalars": lambda x, n, t: ct.int8(t),
    "widths differ": lambda x, n, t: ct.bitcast(t, ct.int8),
    "cannot be reinterpreted": lambda x, n, t: ct.pack_to_bytes(t > 0),
    "do not fill one int64": lambda x, n, t: ct.unpack_from_bytes(t.astype(ct.uint8), ct.int64),
    "must be 0, 1 or 2": lambda x, n, t: ct.bid(-1),
    "not divisible by 4": lambda x, n, t: ct.assume_divisible_by(6, 4),
    "positive, but the shape is (2, 0)": lambda x, n, t: ct.zeros((2, 0), ct.int32),
    "positive, but the shape is (-3,)": lambda x, n, t: ct.arange(-3),
    "more than 16777216 elements": lambda x, n, t: ct.arange(8192)[:, None] + ct.arange(4096),
    "int8 cannot count 256": lambda x, n, t: ct.arange(256, dtype=ct.int8),
    "fill value must be a scalar": lambda x, n, t: ct.full(4, t, ct.int32),
    "evenly nested": lambda x, n, t: ct.astile((1, (2, 3)), dtype=ct.int32),
    "missing a required argument: 'dtype'": lambda x, n, t: ct.zeros(4),
    "unexpected keyword argument 'dim'": lambda x, n, t: t.sum(dim=0),
    "did you mean 'reshape'": lambda x, n, t: t.reshap((4,)),
    "did you mean 'astype'": lambda x, n, t: t.to(ct.float16),
    "did you mean 'bid'": lambda x, n, t: ct.program_id(0),
    "did you mean 'axis'": lambda x, n, t: ct.sum(t, dim=0),
    "did you mean 'keepdims'": lambda x, n, t: ct.sum(t, keepdim=True),
    "'value'; did you mean 'tile'": lambda x, n, t: ct.store(n, 0, value=t),
    "for any other mask, use `ct.gather`": lambda x, n, t: ct.load(n, 0, 4, mask=t > 0),
    "zeros(shape, dtype)": lambda x, n, t: ct.zeros(),
    "(size, /, *, dtype, start, step): too many positional arguments; it takes": lambda x, n, t: ct.arange(0, 4),
    "pass `shape` as one tuple": lambda x, n, t: ct.reshape(t, 2, 2),
    "use the function `ct.exp`": lambda x, n, t: t.exp(),
    "use the function `ct.expand_dims`": lambda x, n, t: t.unsqueeze(0),
    "take it from `math`": lambda x, n, t: ct.inf,
    "use `ct.load` first": lambda x, n, t: x.T,
    "neither a tile nor a pointer": lambda x, n, t: n + t,
    "use `ct.maximum`": lambda x, n, t: ct.max(t, 0.0),
    "divide with `//` or `ct.cdiv`": lambda x, n, t: ct.arange(8 / 2),
    "or divide with `//`": lambda x, n, t: ct.load(n, ct.bid(0) / 2, 4),
    "a named tuple loses its names": lambda x, n, t: x.shape.rows,
    "to make `i` a constant, unroll its loop": indexing_a_tuple_in_a_loop,
    "Cannot reshape": lambda x, n, t: t.reshape((8, -1)),
    "Only one extent may be -1": lambda x, n, t: t.reshape((-1, -1)),
    "which has 4 elements": lambda x, n, t: t.item(),
    "does not broadcast to": lambda x, n, t: ct.broadcast_to(t, (2,)),
    "name one axis twice": lambda x, n, t: t[None].permute((0, -2)),
    "both axes": lambda x, n, t: ct.transpose(t),
    "tuple of one or more tiles": lambda x, n, t: ct.cat((), 0),
    "differ only along axis 0": lambda x, n, t: ct.cat((t[None], t[None, :2]), 0),
    "cut into pieces of shape (3,)": lambda x, n, t: t.extract(0, 3),
    "out of range for the 2 pieces": lambda x, n, t: t.extract(2, 2),
    "Cannot insert float32": lambda x, n, t: t.insert(0, 1.0),
    "Too many indices": lambda x, n, t: t[:, :],
    "Index 4 is out of range": lambda x, n, t: t[4],
    "is empty, but a tile cannot be": lambda x, n, t: t[2:2],
    "for a mask, use `ct.where`": lambda x, n, t: t[t > 0],
    "use `ct.where`": lambda x, n, t: 1 if t > 0 else 2,
    "Axis 1 is out of range": lambda x, n, t: ct.sum(t, 1),
    "An axis must be a constant integer, not True": lambda x, n, t: ct.cumsum(t, True),
    "`keepdims` must be a constant bool": lambda x, n, t: ct.max(t, keepdims=1),
    "identity must be a constant": lambda x, n, t: ct.reduce(t, 0, ct.add, t[0]),
    "each of the 2 input tiles": lambda x, n, t: ct.scan((t, t), 0, lambda a, b, c, d: a, (0, 0)),
    "`func`: cannot implicitly cast float32": lambda x, n, t: ct.reduce(t, 0, lambda a, b: a / b, 1),
    "has only 4 elements": lambda x, n, t: ct.topk(t, 8),
    "do not take int32": lambda x, n, t: t @ t,
    "Cannot multiply the shapes": lambda x, n, t: fp8((2, 4)) @ fp8((2, 4)),
    "must have the product's shape": lambda x, n, t: ct.mma(fp8((2, 4)), fp8((4, 2)), ct.zeros((1, 2), ct.float32)),
    "cannot scale": lambda x, n, t: ct.mma_scaled(fp8((1, 32)), fp8((1, 1)), fp8((32, 1)), fp8((1, 1)), t * 1.0),
    "Expected an array": lambda x, n, t: ct.load(t, 0, 4),
    "one item for each of the 2 axes": lambda x, n, t: ct.load(x, 0, (4, 4)),
    "takes tiles of that rank": lambda x, n, t: ct.store(x, (0, 0), t),
    "must be a signed integer": lambda x, n, t: ct.load(n, ct.uint32(0), 4),
    "'C', 'F' or a permutation": lambda x, n, t: ct.load(n, 0, 4, order="K"),
    "NAN is not supported for an array of int32": lambda x, n, t: ct.load(n, 0, 4, padding_mode="NAN"),
    "RELEASE is not supported for loads": lambda x, n, t: ct.load(n, 0, 4, memory_order="RELEASE"),
    "NONE is not supported for MemoryOrder.RELAXED": lambda x, n, t: ct.store(n, 0, t, memory_order="RELAXED"),
    "CLUSTER is not supported": lambda x, n, t: ct.atomic_add(n, t, 1, memory_scope="CLUSTER"),
    "cannot implicitly cast float32 to int32; convert it": lambda x, n, t: ct.store(n, 0, 1.5),
    "cannot implicitly cast int64 to int32": lambda x, n, t: ct.scatter(n, t, t.astype(ct.int64)),
    "exactly matches the array dtype": lambda x, n, t: ct.atomic_or(n, t, ct.int8(1)),
    "An index must be an integer": lambda x, n, t: n.get_raw_memory().load_offset(t * 1.0),
    "mask must hold bools": lambda x, n, t: ct.gather(n, t, mask=t),
    "The stored value has the shape": lambda x, n, t: ct.scatter(n, 0, t),
    "cannot be less than its start": lambda x, n, t: n.slice(0, 3, 2),
    "cannot be negative": lambda x, n, t: n.slice(0, -1, 2),
    "positive integers": lambda x, n, t: n.tiled_view(4, traversal_steps=0),
    "Expected a scalar pointer": lambda x, n, t: ct.Array.from_foreign(0, (4,), (1,)),
    "a `ct.Slice` for each other axis": lambda x, n, t: ct.load_advanced_indexing(x, (t, t)),
    "indices select the shape": lambda x, n, t: ct.store_advanced_indexing(x, (t, ct.Slice(0, 4)), t),
    "'f' does not apply to int32": lambda x, n, t: print(f"{t:f}"),
    "is not of the form": lambda x, n, t: print(f"{t:,}"),
    "may hold only %%": lambda x, n, t: ct.printf("%s", t),
    "2 conversions, but 1 values": lambda x, n, t: ct.printf("%d %d", t),
    "condition must hold bools": lambda x, n, t: ct.assert_(t),
}


def attempt(function):
    trace(lambda x, n: function(x, n, ct.arange(4)), np.zeros((4, 4), np.float32), np.zeros(4, np.int32))


@pytest.mark.parametrize("message", MISUSES)
def test_misuse(message):
    with pytest.raises(ct.TileTypeError) as caught:
        attempt(MISUSES[message])
    assert message in caught.value.message


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, n, t: ct.load(n, 0, 4, latency=11), ct.TileValueError, "from 1 to 10"),
        (lambda x, n, t: ct.store(n, 0, 1 << 31), ct.TileValueError, "out of the range of int32"),
        (lambda x, n, t: ct.reduce(t, 0, branching, 0), ct.TileSyntaxError, "cannot branch"),
        (lambda x, n, t: ct.scan(t, 0, lambda a, b: ct.gather(n, a), 0), ct.TileSyntaxError, "access memory"),
        (lambda x, n, t: ct.static_eval(ct.sum(t)), ct.TileStaticEvalError, "inside static_eval"),
        (lambda x, n, t: ct.multicast_store(n, 0, t), ct.TileUnsupportedFeatureError, "multicast"),
    ],
)
def test_other_errors(function, error, message):
    with pytest.raises(error, match=message):
        attempt(function)
