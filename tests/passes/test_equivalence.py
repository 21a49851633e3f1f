"""Random IR gives the same results on the CPU back end before and after the passes."""

import math
import random

import numpy as np
import pytest

from cutile.backends.interpreter import compile_kernel
from cutile.base import dtypes, floats
from cutile.base.dtypes import bool_, int32
from cutile.ir import Block, Builder, Fn, Kernel, Parameter, TileType, Value, ops
from cutile.ir.functions import Domain
from cutile.ir.printer import format_kernel
from cutile.passes import optimize
from cutile.passes.dead_code import remove_dead_code
from cutile.passes.fusion import fuse_multiply_adds

DTYPES = [bool_, dtypes.int8, dtypes.uint8, int32, dtypes.uint64, dtypes.float16, dtypes.bfloat16, dtypes.float32]
SHAPES = [(), (), (1,), (4,), (1, 1), (1, 4), (4, 1), (2, 2), (2, 4), (2, 1, 2), (2, 2, 2)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.1, 300.0, 1e-7, math.inf, math.nan]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.parameters = [Value(TileType(dtype)) for dtype in DTYPES]
        self.visible = list(self.parameters)
        self.builder = Builder(Block())

    def kernel(self):
        self.fill(40, depth=0)
        for value in self.random.sample(self.visible, 12):
            self.builder.add(ops.Print(("", "\n"), (value,), ("%a" if value.dtype.is_float else "%d",)))
        return Kernel("generated", tuple(Parameter(value, "p") for value in self.parameters), self.builder.block)

    def fill(self, count, depth):
        for _ in range(count):
            makers = [self.elementwise] * 4 + [self.rearranged] * 3 + [self.branch, self.loop] * (depth < 2)
            self.visible += self.random.choice(makers)(depth)

    def of_type(self, dtype, shape=()):
        """A constant, or an earlier value that is cast and broadcast to fit."""
        if self.random.random() < 0.3:
            if dtype.is_float:
                return self.builder.constant(floats.round_to(self.random.choice(FLOATS), dtype), dtype, shape)
            return self.builder.constant(
                dtypes.wrap_integer(self.random.choice([0, 1, -1, 3, 128]), dtype), dtype, shape
            )
        fitting = [
            value
            for value in self.visible
            if len(value.shape) <= len(shape)
            and all(old in (1, new) for old, new in zip(value.shape[::-1], shape[::-1], strict=False))
            and not (value.dtype.is_float and dtype.is_integer)  # undefined out of range
        ]
        return self.builder.cast(self.builder.broadcast(self.random.choice(fitting[-6:]), shape), dtype)

    def elementwise(self, depth):
        dtype, shape = self.random.choice(DTYPES), self.random.choice(SHAPES)
        domain = Domain.BOOL if dtype is bool_ else Domain.FLOAT if dtype.is_float else Domain.INTEGER
        fn = self.random.choice([fn for fn in list(Fn)[: list(Fn).index(Fn.EXP2)] if domain in fn.domain])
        operands = {Fn.SELECT: [bool_, dtype, dtype], Fn.POWI: [dtype, int32]}.get(fn, [dtype] * fn.arity)
        return [self.builder.apply(fn, *(self.of_type(operand, shape) for operand in operands))]

    def rearranged(self, depth):
        value = self.of_type(self.random.choice(DTYPES), self.random.choice(SHAPES))
        for _ in range(3):
            value = self.builder.permute(value, tuple(self.random.sample(range(len(value.shape)), len(value.shape))))
            if self.random.random() < 0.5:
                shapes = [shape for shape in SHAPES if math.prod(shape) == value.type.size]
                value = self.builder.reshape(value, self.random.choice(shapes))
        return [value]

    def block(self, arguments, types, depth):
        outer = len(self.visible)
        with self.builder.inside(Block(tuple(map(Value, arguments)))) as block:
            self.visible += block.arguments
            self.fill(self.random.randrange(3), depth + 1)
            block.yields = tuple(self.of_type(t.dtype, t.shape) for t in types)
        del self.visible[outer:]
        return block

    def branch(self, depth):
        types = [TileType(bool_), self.random.choice(self.visible).type]
        op = ops.If(self.of_type(bool_), self.block([], types, depth), self.block([], types, depth))
        return self.builder.add(op, *types)

    def loop(self, depth):
        initial = tuple(self.random.choices(self.visible, k=2))
        types = [value.type for value in initial]
        start, step = self.builder.constant(0, int32), self.builder.constant(1, int32)
        stop = self.builder.apply(Fn.AND, self.of_type(int32), 3)
        body = self.block([TileType(int32), *types], types, depth)
        return self.builder.add(ops.For(start, stop, step, initial, body), *types)


@pytest.mark.parametrize("first_seed", range(0, 150, 50))
def test_passes_change_no_result(first_seed, capsys, monkeypatch):
    monkeypatch.delenv("CUTILE_CHECKED", raising=False)

    def output(kernel):
        compile_kernel(kernel).run((1,), [True, -7, 200, 5, 2**63 + 9, 1.5, -0.0, 0.3])
        return capsys.readouterr().out

    for seed in range(first_seed, first_seed + 50):
        kernel = Generator(seed).kernel()
        remove_dead_code(kernel.body)
        fuse_multiply_adds(kernel.body)
        expected = output(kernel)
        optimize(kernel)
        assert output(kernel) == expected, f"seed {seed}\n{format_kernel(kernel)}"


@pytest.mark.parametrize("batch", [(), (2,)])
def test_expanding_a_scaled_product_changes_no_result(batch, capsys):
    builder = Builder(Block())

    def tile(shape, dtype, lowest_code, code_count):
        codes = builder.apply(Fn.MOD, builder.apply(Fn.MUL, builder.iota((math.prod(shape),)), 5), code_count)
        codes = builder.cast(builder.apply(Fn.ADD, codes, lowest_code), dtypes.uint8)
        return builder.reshape(builder.bitcast(codes, dtype), shape)

    a, b = (tile((*batch, *shape), dtypes.float8_e4m3fn, 48, 23) for shape in ((2, 64), (64, 4)))
    a_scale, b_scale = (tile((*batch, *shape), dtypes.float8_e8m0fnu, 126, 3) for shape in ((2, 2), (2, 4)))
    acc = builder.constant(1, dtypes.float32, (*batch, 2, 4))
    product = builder.value(ops.ScaledMma(a, a_scale, b, b_scale, acc), acc.dtype, acc.shape)
    builder.add(ops.Print(("", "\n"), (product,), ("%a",)))
    kernel = Kernel("scaled", (), builder.block)

    compile_kernel(kernel).run((1,), [])
    optimize(kernel)
    compile_kernel(kernel).run((1,), [])
    direct, expanded = capsys.readouterr().out.splitlines()
    assert direct == expanded
    assert np.ptp([float.fromhex(word.strip("[],")) for word in direct.split()]) > 0
