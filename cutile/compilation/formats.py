"""The content of an exported file, in each format."""

from __future__ import annotations

import re
from collections.abc import Mapping

from cutile import ir
from cutile.backends.tileir import BytecodeVersion
from cutile.base.signature import KernelSignature
from cutile.base.target import GpuTarget
from cutile.compiler import pipeline, settings, tileir
from cutile.compiler.backend import Backend, Export
from cutile.runtime.kernel import kernel as Kernel

Entries = Mapping[str, KernelSignature]  # by symbol


def request(kernel: Kernel, gpu_code: str | None, debug_info: str, bytecode_version: str | None) -> Export:
    target = None if gpu_code is None else GpuTarget.named(gpu_code)
    version = None if bytecode_version is None else BytecodeVersion.parse(bytecode_version)
    return Export(target, kernel.options, settings.current(), debug_info, version)


def bytecode(kernel: Kernel, entries: Entries, export: Export) -> bytes:
    return tileir.export_bytecode(_optimized(kernel, entries, tileir, export), export)


def cubin(kernel: Kernel, entries: Entries, export: Export) -> bytes:
    if export.target is None:
        raise ValueError("A cubin needs a `gpu_code`, such as 'sm_90'")
    for symbol in entries:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", symbol):
            raise ValueError(f"A cubin's symbols must be ASCII identifiers, got {symbol!r}; use `with_symbol`")
    backend = pipeline.gpu_backend(export.target, export.options, export.settings)
    return backend.export(_optimized(kernel, entries, backend, export), export)


def _optimized(kernel: Kernel, entries: Entries, backend: Backend, export: Export) -> dict[str, ir.Kernel]:
    return {
        symbol: pipeline.optimized(kernel.definition, signature, backend, export.settings)
        for symbol, signature in entries.items()
    }
