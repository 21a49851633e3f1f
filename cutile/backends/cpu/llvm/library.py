"""All that is asked of llvmlite: the host's description, optimising, assembling and linking."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from cutile.backends.cpu.llvm.machine import Machine
from cutile.base import forks

_in_llvm = forks.Lock(delays_forks=True, shared=llvm.ffi.lib._lock._lock)
"""A forked child must find LLVM at rest. It is llvmlite's own lock, since finalisers enter LLVM on any thread."""

_library_numbers = itertools.count()


class Linked(NamedTuple):
    address: int
    tracker: object  # the code is unloaded when this is freed


def version() -> str:
    return f"llvmlite {llvmlite.__version__}, LLVM {'.'.join(map(str, llvm.llvm_version_info))}"


@functools.cache
def host_machine() -> Machine:
    with _in_llvm:
        return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def compile_module(text: str, machine: Machine) -> bytes:
    """An object file."""
    with _in_llvm, _optimized(text, machine) as module:
        return bytes(_target_machine(machine).emit_object(module))


def assembly_of(text: str, machine: Machine) -> str:
    with _in_llvm, _optimized(text, machine) as module:
        return str(_target_machine(machine).emit_assembly(module))


def link(object_file: bytes, symbol: str, imports: Mapping[str, int]) -> Linked:
    """Loads an object file into this process. It may also use the C library."""
    with _in_llvm:
        library = llvm.JITLibraryBuilder().add_object_img(object_file).add_current_process().export_symbol(symbol)
        for name, address in imports.items():
            library.import_symbol(name, address)
        tracker = library.link(_jit(), f"cutile{next(_library_numbers)}")
        return Linked(tracker[symbol], tracker)


def _optimized(text: str, machine: Machine) -> Any:
    """The text is already vectorised and fused, so a few passes do.

    InstCombine must not be among them. That of LLVM 22 takes two selects on comparisons of floats for a minimum and a
    maximum, and drops one, so that `where(v > 0, v, 0)` may keep a NaN.
    """
    target = _target_machine(machine)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.data_layout = str(target.target_data)
    module.verify()
    with llvm.create_new_module_pass_manager() as passes:
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_aggressive_dce_pass()
        passes.add_simplify_cfg_pass()
        with llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()) as builder:
            passes.run(module, builder)
    return module


@functools.cache
def _target_machine(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=2, reloc="pic", codemodel="small")


@functools.cache
def _jit() -> Any:
    llvm.initialize_native_target()
    return llvm.create_lljit_compiler(use_jit_link=True)
