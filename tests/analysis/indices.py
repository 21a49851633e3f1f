"""Random index arithmetic, as IR, with values near the ends of their dtypes."""

from cutile.base import dtypes
from cutile.base.dtypes import int32, int64
from cutile.ir import Block, Builder, Fn, Kernel, Parameter, TileType, Value, ops

SHAPE = (4, 8)
ARGUMENTS = [48, 2**31 - 16, -5, 2**40 + 32]
DTYPES = [int32, int32, int64, int64, dtypes.uint32, dtypes.int8, dtypes.uint16]
NUMBERS = [0, 1, 2, 3, 7, 8, 15, 16, 24, 32, 96, -1, -8, 2**27, 2**31 - 1, 2**33]
ARITHMETIC = [Fn.ADD, Fn.ADD, Fn.ADD, Fn.SUB, Fn.MUL, Fn.MUL, Fn.MIN, Fn.MAX, Fn.AND, Fn.OR, Fn.XOR]


class IndexExpressions:
    def __init__(self, random):
        self.random = random
        parameters = (
            Parameter(Value(TileType(int32)), "extent", divisible_by=16, minimum=1),
            Parameter(Value(TileType(int32)), "huge", divisible_by=16),
            Parameter(Value(TileType(int32)), "odd"),
            Parameter(Value(TileType(int64)), "wide", divisible_by=16, minimum=0),
        )
        self.builder = b = Builder(Block())
        self.kernel = Kernel("indices", parameters, b.block)
        self.scalars = [*(p.value for p in parameters), b.value(ops.BlockIndex(0), int32)]
        self.tiles = [b.iota(SHAPE, 0), b.iota(SHAPE, 1), b.reshape(b.iota((32,)), SHAPE)]
        for _ in range(14):
            self.tiles.append(self.expression(random.choice(DTYPES)))

    def tile(self, dtype):
        return self.builder.cast(self.random.choice(self.tiles[-4:] + self.tiles[1:3]), dtype)

    def constant(self, dtype, numbers):
        return self.builder.constant(dtypes.wrap_integer(self.random.choice(numbers), dtype), dtype, SHAPE)

    def operand(self, dtype):
        kind = self.random.randrange(3)
        if kind == 0:
            return self.builder.broadcast(self.builder.cast(self.random.choice(self.scalars), dtype), SHAPE)
        return self.constant(dtype, NUMBERS) if kind == 1 else self.tile(dtype)

    def expression(self, dtype):
        b, choice, x = self.builder, self.random.choice, self.tile(dtype)
        match self.random.randrange(8):
            case 0 | 1:
                extent = b.broadcast(b.cast(self.scalars[0], dtype), SHAPE)
                divisor = choice(
                    [extent, b.broadcast(b.cast(self.scalars[2], dtype), SHAPE), self.constant(dtype, [3, 8, 24, 96])]
                )
                return b.apply(choice([Fn.FLOORDIV, Fn.MOD, Fn.CEILDIV]), x, divisor)
            case 2:
                return b.apply(choice([Fn.SHL, Fn.SHR]), x, self.constant(dtype, [1, 2, 5]))
            case 3:
                test = b.apply(choice([Fn.LT, Fn.LE, Fn.GT, Fn.GE, Fn.EQ, Fn.NE]), x, self.operand(dtype))
                return choice([b.cast(test, dtype), b.apply(Fn.SELECT, test, self.tile(dtype), self.operand(dtype))])
        return b.apply(choice(ARITHMETIC), x, self.operand(dtype))
