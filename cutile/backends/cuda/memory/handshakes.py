"""How the producer and the consumers of each ring signal one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cutile.backends.cuda.cuda_ops import Copy, Ring, RingWait
from cutile.backends.cuda.layouts.registers import WARP_THREADS
from cutile.backends.cuda.role import Role


@dataclass(frozen=True)
class Handshake:
    fillers: int  # the arrivals that make a stage full
    readers: int  # and those that make it empty
    read_by_wgmma: bool
    read_by_threads: bool
    is_multicast: bool
    released_by_each_thread: bool  # and not by one lane of each warp


def choose_handshakes(consumers: Role, producers: Sequence[Role]) -> dict[Ring, Handshake]:
    waits = [op for op in consumers.kernel.body.walk() if isinstance(op, RingWait)]
    handshakes = {}
    for ring in consumers.rings:
        stages = [wait.result for wait in waits if wait.ring is ring]
        by_threads = not consumers.read_by_threads.isdisjoint(stages)
        # One lane could speak for its warp, but compute-sanitizer would then report a race with plain stores.
        by_each = by_threads and ring.copy is Copy.THROUGH_REGISTERS
        blocks = 2 if any(wait.peer_rank for wait in waits if wait.ring is ring) else 1
        handshakes[ring] = Handshake(
            fillers=1 if ring.copy is Copy.TMA else producers[-1].layouts.threads,
            readers=blocks * consumers.layouts.threads // (1 if by_each else WARP_THREADS),
            read_by_wgmma=not consumers.read_by_wgmma.isdisjoint(stages),
            read_by_threads=by_threads,
            is_multicast=blocks > 1,
            released_by_each_thread=by_each,
        )
    return handshakes
