"""What a pass has made, as text for `CUDA_TILE_LOGS=PASSES`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cutile.backends.cuda.layouts.assigned import Layouts
from cutile.backends.cuda.memory.allocation import SharedMemory
from cutile.ir import Kernel, Op
from cutile.ir.printer import format_kernel, op_name


def describe(kernel: Kernel, result: object) -> str:
    """The kernel, and below it the pass's result. A layout shows as the flat bits that a thread's number selects."""
    match result:
        case None:
            return format_kernel(kernel)
        case Layouts():
            return format_kernel(kernel, lambda value: f" @{result[value].threads}" * result.needs_layout(value))
        case list():  # the producers
            return "\n".join(map(format_kernel, (kernel, *result)))
        case SharedMemory():
            spans = {op: [span for _, span in exchanges] for op, exchanges in result.exchanges.items()}
            staged = {value.producer: span for value, span in result.buffers.items()}
            return "\n".join([f"{result.size_bytes} bytes", _table(result.rings), _table(staged), _table(spans)])
        case Mapping():
            return _table(result)
    return f"{format_kernel(kernel)}\n{result}"


def _table(rows: Mapping[Any, object]) -> str:
    def label(key: object) -> object:
        return f"{op_name(key)} at line {key.location.line}" if isinstance(key, Op) else key

    return "\n".join(f"{label(key)}: {entry}" for key, entry in rows.items())
