"""The CUDA back end: from optimised tile IR to header-free CUDA C++, and the recipe for launching it."""

from __future__ import annotations

import dataclasses
from typing import Any

from cutile.backends.cuda import options, prelude
from cutile.backends.cuda.cuda_ops import Stage
from cutile.backends.cuda.emit import CudaProgram, emit_entry, source_of
from cutile.backends.cuda.emit.code import identifier
from cutile.backends.cuda.options import Overrides
from cutile.backends.cuda.plan import OutOfSharedMemory, make_plan
from cutile.backends.cuda.products.deferring import defer_store
from cutile.backends.cuda.products.legalize import legalize_products
from cutile.backends.cuda.products.operands import feed_products
from cutile.backends.cuda.products.persistence import consider_persistence
from cutile.backends.cuda.products.roles import split_off_producer
from cutile.backends.cuda.products.schedule import schedule_products
from cutile.backends.cuda.target import Target
from cutile.base.errors import UnsupportedFeatureError
from cutile.ir import Kernel, ops
from cutile.ir.rewriting import clone_block

__all__ = ["CudaProgram", "generate", "is_reserved", "source_of"]

# What to give up, in turn, while the kernel does not fit in shared memory.
_ECONOMIES: tuple[dict[str, Any], ...] = (
    {},
    {"blocks_per_sm": 1},
    {"tma_store": False},
    {"stages": 2},
    {"pipeline": False},
    {"hoist": False},
)


def generate(kernel: Kernel, capability: tuple[int, int], symbol: str | None = None) -> CudaProgram:
    """Leaves `kernel` as it is. It takes no hints: the planner decides from the kernel alone."""
    target, overrides = Target(capability), options.overrides()
    for economy in _ECONOMIES:
        overrides = dataclasses.replace(overrides, **economy)
        copy = dataclasses.replace(kernel, body=clone_block(kernel.body, {}))
        try:
            return _attempt(copy, target, overrides, symbol or _symbol_for(kernel.name))
        except OutOfSharedMemory:
            continue
    message = (
        f"The operands of the kernel's products do not fit in the shared memory of {target.name}: use smaller tiles"
    )
    raise UnsupportedFeatureError(message, kernel.location)


def _attempt(kernel: Kernel, target: Target, overrides: Overrides, symbol: str) -> CudaProgram:
    if not any(isinstance(op, ops.Mma) for op in kernel.body.walk()):
        return emit_entry(kernel, None, make_plan(kernel.body, target, overrides), symbol)
    legalize_products(kernel.body, target)
    plan = make_plan(kernel.body, target, overrides)
    producer = None
    if rings := feed_products(kernel, plan):
        plan.size_rings(rings, sum(op.layout.size_bytes for op in kernel.body.walk() if isinstance(op, Stage)))
        consider_persistence(kernel, plan)
        producer = split_off_producer(kernel.body)
    schedule_products(kernel.body, plan)
    if plan.persistent and overrides.defer_store:
        defer_store(kernel, plan)
    return emit_entry(kernel, producer, plan, symbol)


def _symbol_for(name: str) -> str:
    """Profilers show it, so it is the kernel's own name where C++ allows."""
    symbol = identifier(name)
    return f"{symbol}_kernel" if is_reserved(symbol) else symbol


def is_reserved(symbol: str) -> bool:
    """Whether C++, CUDA or the generated code has its own use for a name."""
    return symbol in prelude.reserved_names() or symbol.startswith("ptx_")
