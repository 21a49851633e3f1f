"""The content of an exported file, in each format."""

from __future__ import annotations

import re
from collections.abc import Mapping

from cutile import ir
from cutile.backends import tileir
from cutile.backends.tileir import BytecodeVersion, Target, assembler
from cutile.base.options import parse_sm_arch
from cutile.base.signature import KernelSignature
from cutile.compilation.launch_facts import define_launch_facts
from cutile.frontend import build_ir
from cutile.passes import optimize
from cutile.runtime import settings
from cutile.runtime.compiler import faults_reported_as_ours
from cutile.runtime.kernel import kernel as Kernel

Entries = Mapping[str, KernelSignature]  # by symbol


def parse_version(text: str | None) -> BytecodeVersion | None:
    return None if text is None else BytecodeVersion.parse(text)


def bytecode(
    kernel: Kernel, entries: Entries, gpu_code: str | None, version: BytecodeVersion | None, debug_info: str
) -> bytes:
    target = Target(
        version or assembler.newest_bytecode_version(), None if gpu_code is None else parse_sm_arch(gpu_code)
    )
    with faults_reported_as_ours():
        kernels = _optimized(kernel, entries, keep_scaled_mma=True)
        hints = kernel._options.hints_by_target()
        return tileir.write_bytecode(kernels, target, hints, with_locations=debug_info != "none")


def cubin(kernel: Kernel, entries: Entries, gpu_code: str, version: BytecodeVersion | None, debug_info: str) -> bytes:
    for symbol in entries:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", symbol):
            raise ValueError(f"A cubin's symbols must be ASCII identifiers, got {symbol!r}; use `with_symbol`")
    environment, hints = settings.current(), kernel._options.hints_for_target(gpu_code)
    if (kernel._options.backend or environment.backend) == "tileir":
        code = bytecode(kernel, entries, gpu_code, version, debug_info)
        return tileir.assemble(
            code, gpu_code, opt_level=hints.opt_level, debug_info=debug_info, timeout_sec=environment.timeout_sec
        )

    from cutile.backends import cuda
    from cutile.backends.cuda import nvrtc

    for symbol in filter(cuda.is_reserved, entries):
        raise ValueError(f"The symbol {symbol!r} is reserved in CUDA C++; choose another with `with_symbol`")
    capability = parse_sm_arch(gpu_code)
    with faults_reported_as_ours():
        kernels = _optimized(kernel, entries, keep_scaled_mma=False)
        programs = [cuda.generate(each, capability, symbol) for symbol, each in kernels.items()]
    facts = define_launch_facts([(kernels[program.recipe.symbol], program.recipe) for program in programs])
    source = "\n".join([cuda.source_of(programs), facts])
    gpu_name = max((program.gpu_name for program in programs), default=gpu_code)  # "sm_90a" if any needs it
    return nvrtc.compile_source(source, gpu_name, line_info=debug_info != "none").cubin


def _optimized(kernel: Kernel, entries: Entries, keep_scaled_mma: bool) -> dict[str, ir.Kernel]:
    kernels = {symbol: build_ir(kernel._pyfunc, signature.parameters) for symbol, signature in entries.items()}
    for each in kernels.values():
        optimize(each, keep_scaled_mma=keep_scaled_mma)
    return kernels
