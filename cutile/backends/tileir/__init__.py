"""The Tile IR back end: NVIDIA's portable bytecode, which `tileiras` turns into a cubin.

our IR --expansion--> our IR, less what Tile IR lacks --ordering, lowering--> bytecode --assembler--> cubin
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass

from cutile.backends.tileir import assembler
from cutile.backends.tileir.assembler import assemble, assembler_version, disassemble
from cutile.backends.tileir.bytecode import BytecodeVersion, Module
from cutile.backends.tileir.emitter import Target
from cutile.backends.tileir.lowering import HintsByTarget, add_entry
from cutile.backends.tileir.precautions import with_precautions
from cutile.base.hints import Hints
from cutile.base.options import format_sm_arch
from cutile.base.recipe import LaunchRecipe
from cutile.ir import Kernel

__all__ = [
    "BytecodeVersion",
    "Target",
    "TileIrProgram",
    "assemble",
    "assembler_version",
    "disassemble",
    "generate",
    "write_bytecode",
]


@dataclass(frozen=True)
class TileIrProgram:
    bytecode: bytes
    recipe: LaunchRecipe  # one thread and no dynamic shared memory: the cubin records what it really needs
    gpu_name: str


def generate(kernel: Kernel, capability: tuple[int, int], hints: Hints, symbol: str | None = None) -> TileIrProgram:
    """What a launch needs of an optimised kernel, in the newest bytecode that the assembler reads."""
    symbol = symbol or re.sub("[^0-9A-Za-z]", "_", kernel.name) + "_tileir"
    target = Target(assembler.newest_bytecode_version(), capability)
    kernel = with_precautions(kernel, target.version)
    bytecode = write_bytecode({symbol: kernel}, target, {"default": dataclasses.asdict(hints)})
    return TileIrProgram(bytecode, LaunchRecipe(symbol), format_sm_arch(*capability))


def write_bytecode(
    kernels: Mapping[str, Kernel], target: Target, hints: HintsByTarget, *, with_locations: bool = True
) -> bytes:
    """One file, with an entry point for each symbol. The kernels are left as they are."""
    module = Module(target.version)
    for symbol, kernel in kernels.items():
        add_entry(module, kernel, symbol, target, hints, with_locations)
    return module.finish()
