"""Loads a kernel for host arrays, and runs it: as machine code on the pool of threads, or else in the interpreter."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from cutile.base import forks
from cutile.base.execution import KernelFault, is_checked
from cutile.runtime.native import host

if TYPE_CHECKING:
    from cutile.compiler.backend import CpuKernel, HostBinary, Interpreted


class NativeKernel:
    def __init__(self, binary: HostBinary) -> None:
        with forks.importing:
            from cutile.backends.cpu.llvm import library

        self._fault_sites = binary.fault_sites
        self._linked = library.link(binary.object_file, binary.recipe.symbol, host.SERVICES)
        self.program = host.Program(self._linked.address, binary.recipe)

    def fault_from(self, report: bytes) -> KernelFault:
        """`report` is a `Fault` of `native/host_abi.pxi`."""
        site, x, y, z, element, *numbers = memoryview(report).cast("q").tolist()
        return self._fault_sites[site]((x, y, z), element, numbers)


class HostKernel:
    """One variant of a kernel."""

    def __init__(self, compiled: CpuKernel) -> None:
        self.array_uses, self.narrowed_doubles = compiled.array_uses, compiled.narrowed_doubles
        self._compiled = compiled
        self._loading = forks.Lock()
        self._is_built = False
        self._native: NativeKernel | None = None
        self._interpreted: Interpreted | None = None
        self.native()  # an empty grid compiles too

    def native(self) -> NativeKernel | None:
        """What a launch by this thread would now run, or None for the interpreter."""
        if is_checked():
            return None
        if not self._is_built:
            with self._loading:
                if not self._is_built and (binary := self._compiled.build()):
                    self._native = NativeKernel(binary)
                self._is_built = True
        return self._native

    def run(self, grid: tuple[int, int, int], parameters: bytes) -> None:
        """`parameters` has a 64-bit word for each binary parameter, whose low bytes are its value."""
        if (native := self.native()) is None:
            self._interpreted = self._interpreted or self._compiled.interpret()
            host.run_interpreted(self._interpreted, grid, parameters)
        elif report := native.program.run(grid, parameters, threading.get_ident() == threading.main_thread().ident):
            raise native.fault_from(report)
