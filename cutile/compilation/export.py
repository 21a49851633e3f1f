"""Compiles a kernel for given signatures, and writes the result to a file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Literal

from cutile.base.constraints import check_type
from cutile.base.signature import KernelSignature, mangle_kernel_name
from cutile.compilation.annotation_check import check_annotation
from cutile.runtime.kernel import kernel as Kernel


def export_kernel(
    kernel: Kernel,
    signatures: Sequence[KernelSignature],
    output_file: str | bytes | os.PathLike[str] | IO[bytes],
    *,
    gpu_code: str | None = None,
    output_format: Literal["cubin", "tileir_bytecode"],
    bytecode_version: str | None = None,
    debug_info: Literal["line", "none", "full"] = "line",
) -> None:
    """Writes one entry point for each signature, under its symbol or else its mangled name. Needs no GPU.

    A "cubin" is for the `gpu_code` given, such as "sm_90", and comes from the back end that a launch would use.
    For "tileir_bytecode", `bytecode_version` runs from "13.1" to "13.5" and defaults to the newest that the
    installed assembler reads; `gpu_code` is optional from 13.3. `debug_info="full"` disables optimisation.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"`kernel` must be a function decorated with @ct.kernel, got {kernel!r}")
    if not isinstance(output_file, str | bytes | os.PathLike) and not hasattr(output_file, "write"):
        raise TypeError(f"`output_file` must be a path or a binary file, got {output_file!r}")
    if output_format not in ("cubin", "tileir_bytecode"):
        raise ValueError(f"`output_format` must be 'cubin' or 'tileir_bytecode', got {output_format!r}")
    if debug_info not in ("line", "none", "full"):
        raise ValueError(f"`debug_info` must be 'line', 'none' or 'full', got {debug_info!r}")
    if gpu_code is not None:
        check_type("gpu_code", gpu_code, str)
    entries = _by_symbol(kernel, signatures)

    from cutile.compilation import formats  # with the compiler behind it, which `import cutile` must not load

    write = formats.cubin if output_format == "cubin" else formats.bytecode
    content = write(kernel, entries, formats.request(kernel, gpu_code, debug_info, bytecode_version))

    if isinstance(output_file, str | bytes | os.PathLike):
        Path(os.fsdecode(output_file)).write_bytes(content)
    else:
        output_file.write(content)


def _by_symbol(kernel: Kernel, signatures: Sequence[KernelSignature]) -> dict[str, KernelSignature]:
    if not isinstance(signatures, Sequence):
        raise TypeError(f"`signatures` must be a list of KernelSignature, got {signatures!r}")
    parameters = kernel.definition.parameters
    entries: dict[str, KernelSignature] = {}
    for position, signature in enumerate(signatures):
        check_type(f"signatures[{position}]", signature, KernelSignature)
        if len(signature.parameters) != len(parameters):
            raise TypeError(
                f"Kernel {kernel.__name__} has {len(parameters)} parameters, but the signature has"
                f" {len(signature.parameters)}"
            )
        for parameter, constraint in zip(parameters, signature.parameters, strict=True):
            check_annotation(parameter.name, parameter.annotation, constraint)
        symbol = signature.symbol or mangle_kernel_name(kernel.__name__, signature)
        if entries.setdefault(symbol, signature) != signature:
            raise ValueError(f"Two different signatures have the symbol {symbol!r}")
    return entries
