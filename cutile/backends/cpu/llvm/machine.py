"""The processor that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str = ""  # in LLVM's form, "+avx2,-sse4a"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return self.has("avx512bw") and self.has("avx512vl")

    @property
    def vector_bits(self) -> int:
        return 512 if self.has_avx512 else 256 if self.has("avx2") else 128

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has_avx512 else 32

    @property
    def lanes(self) -> int:
        """The elements that one step of a loop handles, in whatever number of registers their dtype needs."""
        return self.vector_bits // 32

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))

    def masks_accesses(self, element_bits: int) -> bool:
        """Whether one instruction loads or stores some of a vector's elements."""
        return self.has_avx512 or (self.has("avx2") and element_bits in (32, 64))
