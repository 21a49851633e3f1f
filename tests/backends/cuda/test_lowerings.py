from cutile.backends.cuda.printer.printer import lower
from cutile.ir import Op, ops


def test_every_op_has_a_lowering():
    rewritten_earlier = {ops.Mma, ops.ScaledMma}  # into the back end's own products
    assert {op for op in ops.ALL_OPS if lower.dispatch(op) is lower.dispatch(Op)} == rewritten_earlier
