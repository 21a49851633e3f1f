"""Runs a kernel on the CPU before and after one pass."""

import numpy as np

import cutile as ct
from cutile.backends.cuda.cuda_ops import Prefetch, SchedulingBarrier
from cutile.backends.cuda.decisions import Report
from cutile.ir.rewriting import all_blocks
from cutile.ir.verifier import verify
from cutile.passes import optimize


def after(transform, kernel, grid, *args):
    """Checks that `transform(ir, report)` changes no bit of any array. Gives its decisions and the IR."""
    report, results = Report(), []

    def transformed(constraints):
        ir = kernel.build_ir(constraints)
        optimize(ir)
        transform(ir, report)
        verify(ir)
        for block in all_blocks(ir.body):
            block.ops = [op for op in block.ops if not isinstance(op, SchedulingBarrier | Prefetch)]  # only hints
        results.append(ir)
        return ir

    outcomes = []
    for version in kernel, kernel.derive("transformed", transformed):
        outcomes.append([x.copy() if isinstance(x, np.ndarray) else x for x in args])
        ct.launch(None, grid, version, tuple(outcomes[-1]))
    for expected, actual in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(actual, expected)
        assert not isinstance(expected, np.ndarray) or (np.signbit(actual) == np.signbit(expected))[actual == 0].all()
    return {f"{d.choice} ({d.reason})" if d.reason else d.choice for d in report.decisions}, results[0]


def integers(*shape, dtype=np.float32):
    """Small enough that sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)
