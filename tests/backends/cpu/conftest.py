import pytest

from cutile.backends.cpu.llvm import library
from cutile.backends.cpu.llvm.machine import Machine

OLDER_X86 = {"avx2": ("haswell", "+avx2,+fma,+f16c"), "sse2": ("x86-64", "")}


@pytest.fixture(params=["host", *OLDER_X86])
def machine(request, monkeypatch):
    """Kernels that compile during the test get the code of this processor, or of an older one."""
    machine = library.host_machine()
    if request.param != "host":
        if not machine.has(request.param):
            pytest.skip(f"this processor cannot run {request.param}")
        machine = Machine(machine.triple, *OLDER_X86[request.param])
        monkeypatch.setattr(library, "host_machine", lambda: machine)
    return machine
