"""What the analyses claim of random integer expressions is true of their values."""

import ast
import random

import numpy as np
import pytest

from cutile.analysis.facts import Facts
from cutile.backends.interpreter import compile_kernel
from cutile.base import dtypes
from cutile.ir import ops
from tests.analysis.indices import ARGUMENTS, IndexExpressions


@pytest.mark.parametrize("first_seed", [0, 60])
def test_facts_and_ranges_hold(first_seed, capsys):
    for seed in range(first_seed, first_seed + 60):
        expressions = IndexExpressions(random.Random(seed))
        for value in expressions.tiles:
            expressions.builder.add(ops.Print(("", "\n"), (expressions.builder.reshape(value, (32,)),), ("%d",)))
        facts = Facts(expressions.kernel)
        compile_kernel(expressions.kernel).run((1, 1, 1), ARGUMENTS)
        for value, line in zip(expressions.tiles, capsys.readouterr().out.splitlines(), strict=True):
            modulus, fact, span = 1 << value.dtype.bitwidth, facts[value], facts.ranges[value]
            elements = np.array([dtypes.wrap_integer(x, value.dtype) for x in ast.literal_eval(line)], object)
            assert span.low <= elements.min() <= elements.max() <= span.high, seed
            index = np.arange(32)
            for bit, step in fact.steps.items():
                assert not ((elements[index | bit] - elements[index & ~bit] - step) % modulus).any(), seed
            assert not (elements[index & sum(fact.steps) == 0] % min(fact.divisor, modulus)).any(), seed
