"""Runs the lowerings that a kernel needs."""

from __future__ import annotations

from cutile.base.dtypes import DType, float4_e2m1fn_unpacked, int4, uint4
from cutile.ir import Kernel, ops
from cutile.language.lowering.doubles import Doubles, keep_doubles
from cutile.language.lowering.nibbles import widen_nibbles
from cutile.language.lowering.pairs import split_complex_tiles


def lower_to_plain_ir(kernel: Kernel, doubles: Doubles) -> None:
    dtypes: set[DType] = set()
    for op in kernel.body.walk():
        dtypes.update(result.dtype for result in op.results)
        if isinstance(op, ops.Access):
            dtypes.add(op.array.dtype)
    if dtypes & {int4, uint4, float4_e2m1fn_unpacked}:
        widen_nibbles(kernel)
    keep_doubles(kernel, doubles)
    if any(dtype.is_complex for dtype in dtypes):
        split_complex_tiles(kernel)
