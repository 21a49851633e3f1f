"""The scalars that a kernel can compute before its body, such as the integers that follow from its arguments."""

from __future__ import annotations

from cutile.backends.cuda.structure import contains
from cutile.ir import Builder, Fn, Kernel, Op, Value, ops
from cutile.ir.rewriting import recompute, rewrite


def computed_first(top: Builder, kernel: Kernel, value: Value) -> Value | None:
    """A copy of `value` that `top` computes from the parameters, ahead of the kernel's body, if that is safe."""
    parameters = {parameter.value for parameter in kernel.parameters}
    return recompute(top, value, lambda each: each not in parameters)


def integer_arguments(kernel: Kernel) -> list[Value]:
    """Without the extents and strides of arrays, of which the signature has facts."""
    arrays = {parameter.argument for parameter in kernel.parameters if parameter.value.dtype.pointee}
    return [p.value for p in kernel.parameters if p.argument not in arrays and p.value.dtype.is_integer]


def invariants_of(kernel: Kernel) -> set[Value]:
    """Each is a scalar that may be computed first: it is always defined, or the kernel computes it in any case."""
    found = {parameter.value for parameter in kernel.parameters if parameter.value.dtype.is_integer}
    unguarded = set() if contains(kernel.body, ops.Assert) else set(kernel.body.ops)
    for op in kernel.body.walk():
        is_arithmetic = isinstance(op, ops.Constant | ops.Elementwise | ops.Cast | ops.Assume)
        if is_arithmetic and op.result.dtype.is_integer and not op.result.shape and found.issuperset(op.operands()):
            found.update(op.results if op.is_speculatable or op in unguarded else ())
    return found


def group_invariant_factors(kernel: Kernel) -> None:
    """Turns `row * height * width` into `row * (height * width)`, whose divisors can be tested. Leaves dead code."""
    invariants = invariants_of(kernel)

    def split(product: Value) -> tuple[Value, Value] | None:
        """Into a factor that varies, and a scalar one that is known only at run time."""
        match product.producer:
            case ops.Elementwise(Fn.MUL, inputs) if product.dtype.is_integer and product not in invariants:
                for varying, fixed in (inputs, inputs[::-1]):
                    if (scalar := ops.unviewed(fixed)) in invariants and ops.constant_of(scalar) is None:
                        return varying, scalar
        return None

    def group(builder: Builder, op: Op) -> Value | None:
        if not (isinstance(op, ops.Elementwise) and (outer := split(op.result)) and (inner := split(outer[0]))):
            return None
        invariants.add(factor := builder.apply(Fn.MUL, inner[1], outer[1]))
        return builder.apply(Fn.MUL, inner[0], builder.broadcast(factor, op.result.shape))

    rewrite(kernel.body, group)
