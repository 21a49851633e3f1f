"""Decides when the consumers wait for each `wgmma`, and when they hand back its operands.

By default a product is awaited within its iteration. Overlap and rotation keep the tensor cores busy across iterations.
"""

from __future__ import annotations

from cutile.backends.cuda.cuda_ops import Product
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.pipelining.overlap import Overlap
from cutile.backends.cuda.pipelining.rotation import Rotation
from cutile.backends.cuda.pipelining.waits import place_releases, place_waits
from cutile.backends.cuda.plan import Plan
from cutile.ir import Block, Builder, Kernel, LoopLike, Op, Value
from cutile.ir.rewriting import all_blocks, rewrite


def schedule_products(kernel: Kernel, plan: Plan, report: Report) -> None:
    transforms = _choose_transforms(kernel.body, plan, report)
    scheduled: set[Op] = set()  # the products, and the waits for rings, whose ends a transform has placed

    def transform(builder: Builder, op: Op) -> list[Value] | None:
        return transforms[op].apply(builder, scheduled) if op in transforms else None

    rewrite(kernel.body, transform)
    for block in all_blocks(kernel.body):
        running = [op for op in block.ops if isinstance(op, Product) and op.form.is_asynchronous]
        place_waits(block, [product for product in running if product not in scheduled], plan)
        place_releases(block, scheduled)


def _choose_transforms(block: Block, plan: Plan, report: Report) -> dict[Op, Overlap | Rotation]:
    """Finds each loop's transform. Outer loops come first, since a nest that overlaps as a whole never has to drain."""
    transforms: dict[Op, Overlap | Rotation] = {}
    for op in block.ops:
        if isinstance(op, LoopLike) and (transform := _transform_for(op, plan, report)):
            transforms[op] = transform
        else:
            for inner in op.blocks:
                transforms |= _choose_transforms(inner, plan, report)
    return transforms


def _transform_for(loop: LoopLike, plan: Plan, report: Report) -> Overlap | Rotation | None:
    products = [op for op in loop.body.walk() if isinstance(op, Product)]
    reasons = []
    for kind in (Overlap, Rotation) if products else ():
        try:
            if any(product.form.promotes_partial_sums for product in products):
                raise Declined("an fp8 product runs beside other work only with use_fast_acc")
            if not all(product.form.is_asynchronous for product in products):
                raise Declined("only wgmma runs beside other work")
            transform = kind.of(loop, products, plan)
        except Declined as declined:
            reasons.append(str(declined))
        else:
            report.add(loop, "loop", kind.CHOICE)
            return transform
    if not any(isinstance(op, LoopLike) and set(products) <= set(op.body.walk()) for op in loop.body.walk()):
        for choice, reason in zip(("no overlap with the next iteration", "not rotated"), reasons, strict=False):
            report.add(loop, "loop", choice, reason)
    return None
