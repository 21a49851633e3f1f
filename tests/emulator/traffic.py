"""How well a launch's loads and stores coalesce. TMA and wgmma are not counted."""

import collections
import ctypes
from dataclasses import dataclass

import numpy as np

SECTOR_BYTES, BANKS, BANK_BYTES = 32, 32, 4

_TRANSFER = np.dtype(
    [("address", "u8"), ("instruction", "u8"), *((name, "u4") for name in ("warp", "lane", "bytes", "space"))]
)
_GLOBAL = 0


@dataclass
class Traffic:
    global_requests: int = 0  # each is one instruction of one warp
    global_sectors: int = 0
    bank_conflicts: int = 0  # passes beyond the fewest that the requests' widths allow

    @classmethod
    def of_log(cls, address, count):
        """The n-th times that the lanes of a warp reach an instruction are taken to be one request."""
        log = np.frombuffer(ctypes.string_at(address, count * _TRANSFER.itemsize), _TRANSFER)
        visits, requests = collections.Counter(), collections.defaultdict(dict)
        for where, instruction, warp, lane, size, space in log.tolist():
            visits[instruction, warp, lane] += 1
            requests[space, size, instruction, warp, visits[instruction, warp, lane]][lane] = where
        traffic = cls()
        for (space, size, *_), addresses in requests.items():
            if space == _GLOBAL:
                traffic._add_global(addresses)
            else:
                traffic._add_shared(size, addresses)
        return traffic

    def _add_global(self, addresses):
        self.global_requests += 1
        self.global_sectors += len({address // SECTOR_BYTES for address in addresses.values()})

    def _add_shared(self, size, addresses):
        words_by_pass = collections.defaultdict(set)
        for lane, address in addresses.items():
            words_by_pass[lane * max(size, BANK_BYTES) // (BANKS * BANK_BYTES)].add(address // BANK_BYTES)
        for words in words_by_pass.values():
            self.bank_conflicts += max(collections.Counter(word % BANKS for word in words).values()) - 1
