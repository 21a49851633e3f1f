import pytest

from cutile.base.dtypes import bool_, float16, float32, int32, pointer_to
from cutile.base.enums import MemoryOrder
from cutile.base.errors import TileInternalError
from cutile.ir import ArrayRef, Block, Builder, Fn, Kernel, Parameter, TileType, Value, ops
from cutile.ir.printer import format_kernel
from cutile.ir.verifier import verify


class Sample:
    """A valid kernel that tests add to."""

    def __init__(self):
        pointer, self.n = Value(TileType(pointer_to(float32))), Value(TileType(int32), "n")
        self.build = build = Builder(Block())
        self.kernel = Kernel("sample", (Parameter(pointer, "x", 16, alias_set=0), Parameter(self.n, "n")), build.block)
        one = build.constant(1, int32)
        self.place = {"array": ArrayRef(pointer, (self.n,), (one,)), "index": (one,), "steps": (8,)}
        self.tile = build.value(ops.Load(**self.place), float32, (8,))
        body = Block((Value(self.n.type, "i"), Value(self.tile.type, "total")))
        with build.inside(body):
            self.inner = build.apply(Fn.MUL, body.arguments[1], self.tile, flush_to_zero=True)
            body.yields = (self.inner,)
        total = build.value(ops.For(one, self.n, one, (self.tile,), body), float32, (8,))
        total.name = "total"
        build.add(ops.Store(**self.place, value=total))


def test_a_valid_kernel_passes_and_prints():
    kernel = Sample().kernel
    verify(kernel)
    assert format_kernel(kernel).splitlines() == [
        "kernel sample(%x: pointer[float32] [divisible_by=16, alias_set=0], %n: int32) {",
        "  %0: int32 = constant 1",
        "  %1: float32[8] = load array=%x[%n : %0], index=(%0), steps=(8)",
        "  %total: float32[8] = for start=%0, stop=%n, step=%0, initial=(%1) body(%i: int32, %total.1: float32[8]) {",
        "    %2: float32[8] = mul %total.1, %1, flush_to_zero=True",
        "    yield %2",
        "  }",
        "  store array=%x[%n : %0], index=(%0), steps=(8), value=%total",
        "}",
    ]


@pytest.mark.parametrize(
    "mistake, rule",
    [
        (lambda s: s.build.apply(Fn.NEG, s.inner), "defined before they are used"),
        (lambda s: s.build.block.ops.append(s.tile.producer), "defined only once"),
        (lambda s: s.build.constant(0, int32, (0,)), "positive"),
        (lambda s: s.build.constant(0.1, float16), "holds the constant exactly"),
        (lambda s: s.build.constant(1 << 31, int32), "holds the constant exactly"),
        (lambda s: s.build.apply(Fn.ADD, s.tile, s.n), r"operands are \(float32\[8\], float32\[8\]\)"),
        (lambda s: s.build.apply(Fn.EXP, s.n), "not defined on int32"),
        (lambda s: s.build.value(ops.Cast(s.tile), float16, (4,)), r"results are \(float16\[8\]\)"),
        (lambda s: s.build.reshape(s.tile, (4,)), "number of elements"),
        (lambda s: s.build.broadcast(s.tile, (16,)), "only 1s grow"),
        (lambda s: s.build.reduce(Fn.ADD, s.tile, 1, 0.0), "axis exists"),
        (lambda s: s.build.value(ops.Mma(s.tile, s.tile, s.tile), float32, (8,)), "rank 2 or 3"),
        (lambda s: s.build.add(ops.Store(**s.place, value=s.build.cast(s.tile, float16))), "the data is float32"),
        (lambda s: s.build.add(ops.Store(**s.place, value=s.tile, order=MemoryOrder.RELEASE)), "scope"),
        (lambda s: s.build.add(ops.If(s.n, Block(), Block())), "bool scalar"),
        (lambda s: s.build.add(ops.If(s.build.cast(s.n, bool_), Block(yields=(s.n,)), Block())), "block yields"),
        (lambda s: s.build.add(ops.Loop((), Block())), r"block yields \(bool_\)"),
    ],
)
def test_each_mistake_is_named(mistake, rule):
    sample = Sample()
    mistake(sample)
    with pytest.raises(TileInternalError, match=f"Invalid IR after a pass: .*{rule}"):
        verify(sample.kernel, "a pass")
