"""The functions that `Elementwise` and `Atomic` ops apply."""

import enum

from cutile.base.dtypes import Category, DType


class Domain(enum.Flag):
    """The operand dtypes that a function takes. Restricted floats and pointers are only ever selected."""

    BOOL = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    OPAQUE = enum.auto()
    NUMBER = INTEGER | FLOAT
    BITS = BOOL | INTEGER
    ORDERED = BOOL | NUMBER
    ANY = ORDERED | OPAQUE


_DOMAINS = {
    Category.BOOL: Domain.BOOL,
    Category.SIGNED: Domain.INTEGER,
    Category.UNSIGNED: Domain.INTEGER,
    Category.FLOAT: Domain.FLOAT,
}


class Fn(enum.Enum):
    """An elementwise function: its name, its number of operands and their domain.

    Operands and result share one dtype, except where a comment says otherwise. Integers wrap.
    16-bit floats are computed in float32 and rounded back, except that FMA rounds only once.
    """

    ADD = "add", 2, Domain.NUMBER
    SUB = "sub", 2, Domain.NUMBER
    MUL = "mul", 2, Domain.NUMBER
    FMA = "fma", 3, Domain.FLOAT  # a * b + c
    DIV = "div", 2, Domain.FLOAT
    FLOORDIV = "floordiv", 2, Domain.INTEGER
    CEILDIV = "ceildiv", 2, Domain.INTEGER
    MOD = "mod", 2, Domain.NUMBER  # takes the divisor's sign
    POW = "pow", 2, Domain.FLOAT
    POWI = "powi", 2, Domain.FLOAT  # the exponent is int32
    ATAN2 = "atan2", 2, Domain.FLOAT
    MIN = "min", 2, Domain.NUMBER  # these two ignore a NaN operand; -0 is below +0
    MAX = "max", 2, Domain.NUMBER
    MIN_NAN = "min_nan", 2, Domain.FLOAT  # in these two any NaN wins
    MAX_NAN = "max_nan", 2, Domain.FLOAT

    AND = "and", 2, Domain.BITS
    OR = "or", 2, Domain.BITS
    XOR = "xor", 2, Domain.BITS
    NOT = "not", 1, Domain.BITS
    SHL = "shl", 2, Domain.INTEGER
    SHR = "shr", 2, Domain.INTEGER  # arithmetic if signed

    EQ = "eq", 2, Domain.ORDERED  # comparisons give bool_
    NE = "ne", 2, Domain.ORDERED
    LT = "lt", 2, Domain.ORDERED
    LE = "le", 2, Domain.ORDERED
    GT = "gt", 2, Domain.ORDERED
    GE = "ge", 2, Domain.ORDERED
    SELECT = "select", 3, Domain.ANY  # the first operand is bool_

    NEG = "neg", 1, Domain.NUMBER
    ABS = "abs", 1, Domain.NUMBER
    FLOOR = "floor", 1, Domain.FLOAT
    CEIL = "ceil", 1, Domain.FLOAT
    ROUND = "round", 1, Domain.FLOAT  # ties to even
    SQRT = "sqrt", 1, Domain.FLOAT
    RSQRT = "rsqrt", 1, Domain.FLOAT
    EXP = "exp", 1, Domain.FLOAT
    EXP2 = "exp2", 1, Domain.FLOAT
    EXPM1 = "expm1", 1, Domain.FLOAT
    LOG = "log", 1, Domain.FLOAT
    LOG2 = "log2", 1, Domain.FLOAT
    LOG1P = "log1p", 1, Domain.FLOAT
    SIN = "sin", 1, Domain.FLOAT
    COS = "cos", 1, Domain.FLOAT
    TAN = "tan", 1, Domain.FLOAT
    SINH = "sinh", 1, Domain.FLOAT
    COSH = "cosh", 1, Domain.FLOAT
    TANH = "tanh", 1, Domain.FLOAT
    ERF = "erf", 1, Domain.FLOAT

    # A back end that lacks one of the rest takes it from `cutile.ir.expansions`.
    TRUNC = "trunc", 1, Domain.FLOAT
    COPYSIGN = "copysign", 2, Domain.FLOAT
    HYPOT = "hypot", 2, Domain.FLOAT
    CBRT = "cbrt", 1, Domain.FLOAT
    LOG10 = "log10", 1, Domain.FLOAT
    ASIN = "asin", 1, Domain.FLOAT
    ACOS = "acos", 1, Domain.FLOAT
    ATAN = "atan", 1, Domain.FLOAT
    ASINH = "asinh", 1, Domain.FLOAT
    ACOSH = "acosh", 1, Domain.FLOAT
    ATANH = "atanh", 1, Domain.FLOAT
    SINPI = "sinpi", 1, Domain.FLOAT  # sin(pi * x), with no rounding of the angle
    COSPI = "cospi", 1, Domain.FLOAT
    ERFC = "erfc", 1, Domain.FLOAT
    ERFINV = "erfinv", 1, Domain.FLOAT
    LGAMMA = "lgamma", 1, Domain.FLOAT
    J0 = "j0", 1, Domain.FLOAT  # Bessel functions
    J1 = "j1", 1, Domain.FLOAT
    I0 = "i0", 1, Domain.FLOAT
    I1 = "i1", 1, Domain.FLOAT
    POPCOUNT = "popcount", 1, Domain.INTEGER  # of the two's complement bits
    CLZ = "clz", 1, Domain.INTEGER  # zero gives the dtype's width
    MULHI = "mulhi", 2, Domain.INTEGER  # the high half of the full product

    def __init__(self, label: str, arity: int, domain: Domain) -> None:
        self.label = label
        self.arity = arity
        self.domain = domain

    def takes(self, dtype: DType) -> bool:
        return _DOMAINS.get(dtype.category, Domain.OPAQUE) in self.domain


COMPARISONS = frozenset({Fn.EQ, Fn.NE, Fn.LT, Fn.LE, Fn.GT, Fn.GE})
MIRRORED = {Fn.LT: Fn.GT, Fn.LE: Fn.GE, Fn.GT: Fn.LT, Fn.GE: Fn.LE}  # the same order, with the operands swapped
DIVISIONS = frozenset({Fn.FLOORDIV, Fn.CEILDIV, Fn.MOD})
COMMUTATIVE = frozenset({Fn.ADD, Fn.MUL, Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN, Fn.AND, Fn.OR, Fn.XOR})


class AtomicFn(enum.Enum):
    """MAX and MIN of floats order their bit patterns by sign and magnitude, so -0 is below +0."""

    ADD = "add"
    MAX = "max"
    MIN = "min"
    AND = "and"
    OR = "or"
    XOR = "xor"
    XCHG = "xchg"
    CAS = "cas"  # compares bit patterns
