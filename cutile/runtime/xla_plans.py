"""A plan is all that XLA's handler needs for one call, as bytes that are compiled into the executable.

For the GPU it is a SHA-256 of the rest, a line of JSON with the format's version, and the cubin. Such an executable
runs in any process that has the handler. For the CPU it is only a digest, which names a program of this process.
Equal calls give equal bytes, or JAX's persistent cache would never hit.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from cutile.base.execution import KernelFault, checked_execution, is_checked
from cutile.base.recipe import FromParameter, LaunchRecipe, TensorMapRecipe
from cutile.runtime import driver, loading
from cutile.runtime.host_launch import HostKernel
from cutile.runtime.native import host

if TYPE_CHECKING:
    from cutile.compiler.backend import CpuKernel, GpuKernel

_FORMAT_VERSION = 2  # version 1 lacks the fields of a recipe that have been added with defaults
_DIGEST_BYTES = 32

NO_BUFFER = -1


class Binding(NamedTuple):
    """A launch, but for the addresses of its arrays."""

    grid: tuple[int, int, int]
    words: Sequence[int]
    """The binary parameters."""
    buffers: Sequence[int]
    """For each word, the buffer whose address it is. XLA's operands are counted first, and then its results."""


class TensorMap(NamedTuple):
    position: int
    dtype: int
    swizzle: int
    extents: Sequence[int]
    strides_bytes: Sequence[int]
    box: Sequence[int]


class Loaded(NamedTuple):
    function: int
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    spread: int
    binding: Binding
    tensor_maps: list[TensorMap]


_cpu_programs: dict[bytes, tuple[HostKernel, Binding]] = {}
"""None is ever replaced or removed, since the handler keeps the address of its code."""

_checked_plans: set[bytes] = set()
"""Those that were made under `checked_execution`, which does not reach XLA's threads."""


def for_cpu(compiled: CpuKernel, binding: Binding, program_text: str) -> bytes:
    kernel = HostKernel(compiled)
    plan = hashlib.sha256(json.dumps([program_text, binding, kernel.native() is None, is_checked()]).encode()).digest()
    _cpu_programs.setdefault(plan, (kernel, binding))
    if is_checked():
        _checked_plans.add(plan)
    return plan


def load_for_cpu(plan: bytes) -> Loaded:
    """The function is the `host.Program`, or zero if the handler is to call `run_on_cpu`."""
    if plan not in _cpu_programs:
        raise LookupError("This executable's kernel was compiled for the CPU by another process; trace it here again")
    kernel, binding = _cpu_programs[plan]
    host.count_threads()
    native = None if plan in _checked_plans else kernel.native()
    return Loaded(native.program.address if native else 0, binding.grid, 1, 0, 1, binding, [])


def run_on_cpu(plan: bytes, addresses: Sequence[int]) -> None:
    kernel, (grid, words, buffers) = _cpu_programs[plan]
    words = [word if buffer == NO_BUFFER else addresses[buffer] for word, buffer in zip(words, buffers, strict=True)]
    with checked_execution(plan in _checked_plans or is_checked()):
        kernel.run(grid, struct.pack(f"<{len(words)}Q", *words))


def fault_on_cpu(plan: bytes, report: bytes) -> KernelFault:
    native = _cpu_programs[plan][0].native()
    assert native
    return native.fault_from(report)


def for_gpu(compiled: GpuKernel, binding: Binding) -> bytes:
    facts = {
        "cutile_plan": _FORMAT_VERSION,
        "recipe": vars(compiled.recipe) | {"tensor_maps": ()},
        "binding": binding,
        "tensor_maps": [_resolve(recipe, binding.words) for recipe in compiled.recipe.tensor_maps],
    }
    body = json.dumps(facts).encode() + b"\n" + compiled.cubin
    return hashlib.sha256(body).digest() + body


def _resolve(recipe: TensorMapRecipe, words: Sequence[int]) -> TensorMap:
    def number(source: int | FromParameter) -> int:
        return source if isinstance(source, int) else words[source.position]

    extents = [number(extent) for extent in recipe.extents]
    strides_bytes = [number(stride) * recipe.dtype.size_bytes for stride in recipe.strides]
    return TensorMap(recipe.address.position, *loading.driver_codes(recipe), extents, strides_bytes, recipe.box)


def load(plan: bytes, context_handle: int) -> Loaded:
    line, _, cubin = plan[_DIGEST_BYTES:].partition(b"\n")
    facts = json.loads(line)
    if facts["cutile_plan"] not in (1, _FORMAT_VERSION):
        raise ValueError("This executable was compiled by another version of cutile; compile it again")
    recipe, binding = LaunchRecipe(**facts["recipe"] | {"tensor_maps": ()}), Binding(*facts["binding"])
    function = loading.load(cubin, recipe, driver.context_with_handle(context_handle))
    tensor_maps = [TensorMap(*fields) for fields in facts["tensor_maps"]]
    return Loaded(*function.launch_of(binding.grid), binding, tensor_maps)
