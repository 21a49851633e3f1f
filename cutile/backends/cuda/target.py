"""What each GPU offers (CUDA C++ Programming Guide, "Technical Specifications per Compute Capability")."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.base.errors import TileUnsupportedFeatureError

REGISTERS_PER_SM = 65536
MAX_THREAD_REGISTERS = 255
SCALAR_REGISTERS = 24  # that ptxas wants for addresses and counters, beside those of tiles
MAX_BLOCK_THREADS = 1024
MAX_SM_THREADS, MAX_SM_BLOCKS = 2048, 32  # on any GPU
WARPGROUP_THREADS = 128

_SHARED_KIB = {(7, 5): 64, (8, 0): 163, (8, 7): 163, (9, 0): 227, (10, 0): 227, (10, 3): 227, (11, 0): 227}
_SHARED_KIB_ELSEWHERE = 99


@dataclass(frozen=True)
class Target:
    capability: tuple[int, int]
    portable: bool = False  # makes Hopper use only what Ampere has

    def __post_init__(self) -> None:
        if self.capability < (7, 5):
            raise TileUnsupportedFeatureError(f"{self.name} is too old: kernels need compute capability 7.5 or later")

    @property
    def name(self) -> str:
        return "sm_{}{}".format(*self.capability)

    @property
    def shared_bytes(self) -> int:
        """The most that one block can have."""
        return 1024 * _SHARED_KIB.get(self.capability, _SHARED_KIB_ELSEWHERE)

    def multiplies_fp8(self, *, precisely: bool) -> bool:
        """An fp8 instruction may keep only 13 bits of its sum. Hopper's `mma.sync` and our use of `wgmma` keep all."""
        return self.capability == (9, 0) if precisely else self.capability >= (8, 9)

    @property
    def has_async_copy(self) -> bool:
        """Whether the GPU has `cp.async` and `mbarrier`."""
        return self.capability >= (8, 0)

    @property
    def has_clusters(self) -> bool:
        return self.capability >= (9, 0) and not self.portable

    @property
    def is_hopper(self) -> bool:
        """Only Hopper has `wgmma`, and only there are TMA, `stmatrix` and `setmaxnreg` put to use."""
        return self.capability == (9, 0) and not self.portable
