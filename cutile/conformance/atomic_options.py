"""The orders, scopes and dtypes that an atomic may have on a target."""

from __future__ import annotations

from cutile.conformance.model.memory import ATOMIC_DTYPES
from cutile.conformance.target import Target

ORDERS = ("RELAXED", "ACQUIRE", "RELEASE", "ACQ_REL")
SCOPES = ("DEVICE", "SYS", "BLOCK")


def ordering(order: str, scope: str) -> dict[str, str]:
    return {"memory_order": f"ct.MemoryOrder.{order}", "memory_scope": f"ct.MemoryScope.{scope}"}


def is_in_scope(target: Target, operation: str, dtype: str) -> bool:
    """The extremes of floats are cutile's own addition, and only sm_90 and later add bfloat16 atomically."""
    if operation in ("max", "min") and dtype in ("float32", "float64"):
        return target.is_cutile
    return (operation, dtype) != ("add", "bfloat16") or target.is_hopper_or_later


def dtypes_for(target: Target, operation: str) -> list[str]:
    return [dtype for dtype in target.having(ATOMIC_DTYPES[operation]) if is_in_scope(target, operation, dtype)]
