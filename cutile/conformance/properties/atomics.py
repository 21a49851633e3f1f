"""Atomics that collide, and the locks and messages that are built from them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from random import Random
from typing import Any

from cutile.conformance.atomic_options import ORDERS, SCOPES, dtypes_for, is_in_scope, ordering
from cutile.conformance.case import Case, call, kernel_source, random_hints
from cutile.conformance.judges import SomeSerialOrder
from cutile.conformance.model.memory import ATOMIC_DTYPES, WORDS
from cutile.conformance.target import Target
from cutile.conformance.views import dense_view, random_view
from cutile.testing import values
from cutile.testing.values import Fill

# From one element, which every thread holds, to several elements for each thread.
_TILE_SIZES = (1, 4, 32, 64, 256, 1024)


def sweep(target: Target) -> Iterator[Case]:
    """Each operation on each dtype, and in each order and scope."""
    random = Random(0)
    for operation in ATOMIC_DTYPES:
        for dtype in target.dtypes:
            if is_in_scope(target, operation, dtype):
                yield _collision(random, target, operation, dtype, "ACQ_REL", "DEVICE")
        for order, scope in itertools.product(ORDERS, SCOPES):
            yield _collision(random, target, operation, random.choice(dtypes_for(target, operation)), order, scope)


def collision(random: Random, target: Target) -> Case:
    operation = random.choice(list(ATOMIC_DTYPES))
    dtype, order, scope = map(random.choice, (dtypes_for(target, operation), ORDERS, SCOPES))
    return _collision(random, target, operation, dtype, order, scope)


def _collision(random: Random, target: Target, operation: str, dtype: str, order: str, scope: str) -> Case:
    """Many blocks update a few elements, through indices of which some are out of range."""
    blocks, size = 1 if scope == "BLOCK" else random.randint(2, 6), random.choice(_TILE_SIZES)
    shape = random.choice([(1,), (5,), (37,), (3, 4)])
    fill: Fill = range(1, 4) if operation in ("add", "cas") else range(-3, 4)
    if dtype in values.INTEGERS and operation != "cas" and random.random() < 0.5:
        fill = "bits"
    may_reverse, seed = target.takes_negative_strides, random.randrange(2**16)
    arguments: dict[str, Any] = {
        "memory": random_view(random, dtype, shape, fill, seed, may_reverse=may_reverse, writable=True),
        "old": dense_view(dtype, (blocks * size,), "bits", seed + 1, writable=True),
    }
    indices, operands = (
        [f"indices{axis}" for axis in range(len(shape))],
        ["operands0", "operands1"][: 1 + (operation == "cas")],
    )
    for name, extent in zip(indices, shape, strict=True):
        arguments[name] = dense_view(
            random.choice(values.INTEGERS), (blocks * size,), range(-1, extent + 1), seed + len(arguments)
        )
    for name in operands:
        arguments[name] = dense_view(dtype, (blocks * size,), fill, seed + len(arguments))

    def loaded(name: str) -> str:
        return call("ct.load", name, "ct.bid(0)", () if size == 1 else size)

    atomic = call(
        f"ct.atomic_{operation}",
        "memory",
        tuple(map(loaded, indices)),
        *map(loaded, operands),
        **ordering(order, scope),
    )
    source = kernel_source(arguments, [f"seen = {atomic}", "ct.store(old, ct.bid(0), seen)"])
    return Case(source, (blocks,), arguments, random_hints(random), SomeSerialOrder(operation))


def synchronisation(random: Random, target: Target) -> Case:
    """Blocks update one tile with plain accesses: each under a lock, or each when the one before it says so.

    They read it in another shape than they write it in, so that each thread relies on what other threads did.
    """
    size, blocks = random.choice(_TILE_SIZES), random.randint(2, 8)
    scope, flag_dtype = random.choice(SCOPES[:2]), random.choice(WORDS)
    acquire, release = (ordering(random.choice((order, "ACQ_REL")), scope) for order in ("ACQUIRE", "RELEASE"))
    update = [
        f"mirrored = ct.gather(data, {size - 1} - ct.arange({size}, dtype=ct.int32))",
        "ct.store(data, 0, mirrored + ct.bid(0) + 1)",
    ]
    if random.random() < 0.4:
        wait = f"while {call('ct.atomic_cas', 'flag', 0, 0, 1, **acquire)} != 0:"
        signal = call("ct.atomic_xchg", "flag", 0, 0, **release)
    elif random.random() < 0.4:
        wait = f"while {call('ct.atomic_add', 'flag', 0, 0, **acquire)} != turn:"
        signal = call("ct.atomic_add", "flag", 0, 1, **release)
    else:
        wait = f"while {call('ct.load', 'flag', 0, (), **ordering('ACQUIRE', scope))} != turn:"
        signal = call("ct.store", "flag", 0, "turn + 1", **ordering("RELEASE", scope))
    arguments = {
        "flag": dense_view(flag_dtype, (1,), range(1), 0, writable=True),
        "data": dense_view("int32", (size,), range(100), 1, writable=True),
    }
    lines = [f"turn = ct.bid(0).astype(ct.{flag_dtype})", wait, "    pass", *update, signal]
    return Case(kernel_source(arguments, lines), (blocks,), arguments, random_hints(random))
